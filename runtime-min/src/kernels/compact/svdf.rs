//! The part of an integer SVDF layer that runs over time. It shifts each feature as it weights it,
//! since a microcontroller's `memmove` is slow between addresses that are not aligned alike.

use super::plain::{add_product, load_in_order};
use crate::kernels::Svdf;
use crate::kernels::cells::svdf::Operands;
use crate::memory::Memory;

macro_rules! kernels {
    ($($name:ident: $feature:ty, $weight:ty;)*) => {$(
        /// Runs an [`Svdf`] over the features and the weights that its name says.
        pub fn $name(layer: &Svdf, memory: &mut Memory<'_>) {
            run::<$feature, $weight>(layer, memory);
        }
    )*};
}

kernels! {
    svdf_i8_i8: i8, i8;
    svdf_i8_i16: i8, i16;
    svdf_i16_i8: i16, i8;
    svdf_i16_i16: i16, i16;
}

#[cfg_attr(optimized, inline(always))]
fn run<Feature: Copy + Into<i32>, Weight: Copy + Into<i32>>(layer: &Svdf, memory: &Memory<'_>) {
    let operands = Operands::<Feature, Weight, i32>::new(layer, memory);
    let len = layer.memory;
    let mut index = 0;
    for _ in 0..layer.rows {
        for filter in 0..layer.filters {
            // SAFETY: all five were checked for each filter of each row.
            unsafe {
                let weights = operands.weights.add(filter * len);
                let newest = operands.newest.add(index).read();
                let past = operands.past.add(index * len);
                let mut sum = push(
                    newest,
                    past,
                    operands.present.add(index * len),
                    weights,
                    len,
                );
                if layer.zero_point != 0 {
                    sum = sum.wrapping_sub(total(weights, len).wrapping_mul(layer.zero_point));
                }
                operands.sums.add(index).write(sum);
            }
            index += 1;
        }
    }
}

/// Writes a filter's `present` features, from the newest back, and gives their weighted sum.
///
/// # Safety
///
/// Each pointer is valid for `len` elements.
#[cfg_attr(optimized, inline(always))]
unsafe fn push<Feature: Copy + Into<i32>, Weight: Copy + Into<i32>>(
    newest: Feature,
    past: *const Feature,
    present: *mut Feature,
    weights: *const Weight,
    len: usize,
) -> i32 {
    const GROUP: usize = 8;

    let mut sum = 0;
    let mut feature = newest;
    let mut shift = |index: usize| {
        // SAFETY: the caller's promise.
        unsafe {
            let older = past.add(index).read();
            present.add(index).write(feature);
            add_product(&mut sum, feature, load_in_order(&*weights.add(index)));
            feature = older;
        }
    };
    let mut left = len;
    while !left.is_multiple_of(GROUP) {
        left -= 1;
        shift(left);
    }
    while left > 0 {
        left -= GROUP;
        unrolled!(step < GROUP => shift(left + GROUP - 1 - step));
    }
    sum
}

/// The sum of `len` weights.
///
/// # Safety
///
/// They are readable.
#[inline(never)]
unsafe fn total<Weight: Copy + Into<i32>>(weights: *const Weight, len: usize) -> i32 {
    // SAFETY: the caller's promise.
    let weight = |index| unsafe { weights.add(index).read() }.into();
    (0..len).map(weight).fold(0, i32::wrapping_add)
}
