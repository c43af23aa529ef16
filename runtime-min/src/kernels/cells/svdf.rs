//! The part of an SVDF layer that runs over time.

use core::slice;

use crate::kernels::product;
use crate::memory::{Memory, Place, require};

/// Pushes the newest feature of each filter into its memory, and weights all that is in there.
#[derive(Clone, Copy, Debug)]
pub struct Svdf {
    /// The size of the batch.
    pub rows: usize,
    /// The filters of a row.
    pub filters: usize,
    /// The features that a filter remembers.
    pub memory: usize,
    /// `[rows, filters]`
    pub newest: Place,
    /// `[filters, memory]`
    pub weights: Place,
    /// `[rows, filters, memory]`, oldest first.
    pub past: Place,
    /// The arena offset of the sums, `[rows, filters]`.
    pub sums: usize,
    /// The arena offset of the next `past`.
    pub present: usize,
    /// Of integer features.
    pub zero_point: i32,
}

/// Runs an [`Svdf`] over floats.
pub fn svdf_f32(layer: &Svdf, memory: &mut Memory<'_>) {
    const PARTS: usize = 8;

    run(layer, memory, |features: &[f32], weights: &[f32]| {
        // Several partial sums let LLVM use vectors.
        let mut sums = [0.0; PARTS];
        for (features, weights) in features.chunks(PARTS).zip(weights.chunks(PARTS)) {
            for (sum, (feature, weight)) in sums.iter_mut().zip(features.iter().zip(weights)) {
                *sum += feature * weight;
            }
        }
        sums.iter().sum::<f32>()
    });
}

macro_rules! integer_kernels {
    ($($name:ident: $feature:ty, $weight:ty;)*) => {$(
        /// Runs an [`Svdf`] over the features and the weights that its name says.
        pub fn $name(layer: &Svdf, memory: &mut Memory<'_>) {
            run(layer, memory, |features: &[$feature], weights: &[$weight]| {
                let mut sum = 0_i32;
                for (&feature, &weight) in features.iter().zip(weights) {
                    let centred = i32::from(feature).wrapping_sub(layer.zero_point);
                    sum = sum.wrapping_add(centred.wrapping_mul(weight.into()));
                }
                sum
            });
        }
    )*};
}

integer_kernels! {
    svdf_i8_i8: i8, i8;
    svdf_i8_i16: i8, i16;
    svdf_i16_i8: i16, i8;
    svdf_i16_i16: i16, i16;
}

/// The memory of an [`Svdf`], checked for each filter of each row. There is at least one feature.
pub struct Operands<Feature, Weight, Sum> {
    pub newest: *const Feature,
    pub weights: *const Weight,
    pub past: *const Feature,
    pub present: *mut Feature,
    pub sums: *mut Sum,
}

impl<Feature, Weight, Sum> Operands<Feature, Weight, Sum> {
    #[inline(always)]
    pub fn new(layer: &Svdf, memory: &Memory<'_>) -> Self {
        let count = product([layer.rows, layer.filters]);
        let features = product([count, layer.memory]);
        require(features > 0);
        Self {
            newest: memory.aligned_source(layer.newest, count),
            weights: memory.aligned_source(layer.weights, product([layer.filters, layer.memory])),
            past: memory.aligned_source(layer.past, features),
            present: memory.aligned_target(layer.present, features),
            sums: memory.aligned_target(layer.sums, count),
        }
    }
}

#[inline(always)]
fn run<Feature: Copy, Weight, Sum>(
    layer: &Svdf,
    memory: &mut Memory<'_>,
    dot: impl Fn(&[Feature], &[Weight]) -> Sum,
) {
    let len = layer.memory;
    let Operands {
        newest,
        weights,
        past,
        present,
        sums,
    } = Operands::<Feature, Weight, Sum>::new(layer, memory);
    let count = layer.rows * layer.filters;
    let features = count * len;
    // SAFETY: all five were checked for each filter of each row. Nothing is written while the
    // slices are alive.
    unsafe {
        // One move shifts every filter. It leaves the next filter's oldest where the newest go.
        present.copy_from(past.add(1), features - 1);
        for index in 0..count {
            present
                .add((index + 1) * len - 1)
                .write(newest.add(index).read());
        }
        for row in 0..layer.rows {
            for filter in 0..layer.filters {
                let index = row * layer.filters + filter;
                let features = slice::from_raw_parts(present.add(index * len), len);
                let weights = slice::from_raw_parts(weights.add(filter * len), len);
                sums.add(index).write(dot(features, weights));
            }
        }
    }
}
