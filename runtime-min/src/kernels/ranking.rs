//! Finds the greatest elements of rows, and the boxes that no better one overlaps.

use bytemuck::Pod;

use super::product;
use crate::memory::{Memory, Place};
use crate::simd::dispatch;

/// The indices of the `k` greatest of each row's `len` elements.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct TopK {
    pub input: Place,
    /// Arena offsets: of the result, and of [`TopK::scratch_bytes`].
    pub output: usize,
    pub scratch: usize,
    pub rows: usize,
    pub len: usize,
    pub k: usize,
}

/// The opposite of an element's key, then its index, so that the best comes first.
trait Candidate<Key>: Pod + Ord {
    fn new(key: Key, index: u32) -> Self;
    fn key(self) -> Key;
    fn index(self) -> u32;
}

/// One word sorts without branches.
impl Candidate<i32> for i64 {
    fn new(key: i32, index: u32) -> Self {
        i64::from(!key) << 32 | i64::from(index)
    }

    fn key(self) -> i32 {
        !(self >> 32) as i32
    }

    fn index(self) -> u32 {
        self as u32
    }
}

impl Candidate<i64> for [i64; 2] {
    fn new(key: i64, index: u32) -> Self {
        [!key, index.into()]
    }

    fn key(self) -> i64 {
        !self[0]
    }

    fn index(self) -> u32 {
        self[1] as u32
    }
}

impl TopK {
    /// The room for a row's candidates.
    pub fn scratch_bytes(len: usize, k: usize) -> usize {
        product([len.min(2 * k), size_of::<[i64; 2]>()])
    }
}

macro_rules! integer_kernels {
    ($($name:ident: $ty:ty),*) => {$(
        /// Runs a [`TopK`].
        pub fn $name(layer: &TopK, memory: &mut Memory<'_>) {
            top_k::<$ty, _, i64>(layer, memory, i32::from);
        }
    )*};
}

integer_kernels!(top_k_i8: i8, top_k_u8: u8, top_k_i16: i16, top_k_i32: i32);

/// Runs a [`TopK`].
pub fn top_k_i64(layer: &TopK, memory: &mut Memory<'_>) {
    top_k::<i64, _, [i64; 2]>(layer, memory, |value| value);
}

/// Runs a [`TopK`], with NaN above every number.
pub fn top_k_f32(layer: &TopK, memory: &mut Memory<'_>) {
    top_k::<f32, _, i64>(layer, memory, |value| {
        let magnitude = value
            .abs()
            .to_bits()
            .cast_signed()
            .min(f32::INFINITY.to_bits().cast_signed() + 1);
        if value < 0.0 { -magnitude } else { magnitude }
    });
}

fn top_k<T: Pod, Key: Pod + Ord, C: Candidate<Key>>(
    layer: &TopK,
    memory: &mut Memory<'_>,
    key: impl Fn(T) -> Key,
) {
    let &TopK { rows, len, k, .. } = layer;
    let mut parts = [
        (layer.output, product([rows, k, 4])),
        (layer.scratch, TopK::scratch_bytes(len, k)),
    ];
    let is_reversed = layer.scratch < layer.output;
    parts.rotate_left(is_reversed.into());
    let (mut lent, operands) = memory.lend(parts);
    lent.rotate_left(is_reversed.into());
    let [output, scratch] = lent;
    let (output, candidates): (&mut [u32], &mut [C]) = (
        bytemuck::cast_slice_mut(output),
        bytemuck::cast_slice_mut(scratch),
    );
    let input = operands.get::<T>(layer.input, product([rows, len]));
    for (best, row) in output.chunks_exact_mut(k).zip(input.chunks_exact(len)) {
        let (mut count, mut bar) = (
            0,
            first_bar(row, k, bytemuck::cast_slice_mut(candidates), &key),
        );
        // Candidates gather, and are cut down to the best `k` now and then. The last of those sets the bar.
        for (index, &value) in (0..).zip(row) {
            if Some(key(value)) >= bar {
                candidates[count] = C::new(key(value), index);
                count += 1;
                if count == 2 * k {
                    (count, bar) = (
                        k,
                        Some(candidates[..count].select_nth_unstable(k - 1).1.key()),
                    );
                }
            }
        }
        candidates[..count].select_nth_unstable(k - 1);
        candidates[..k].sort_unstable();
        best.iter_mut()
            .zip(&*candidates)
            .for_each(|(slot, candidate)| *slot = candidate.index());
    }
}

/// A key that `k` elements of a long row reach, and few more: the `k`th of the greatest of twice as many groups.
fn first_bar<T: Copy, Key: Copy + Ord>(
    row: &[T],
    k: usize,
    scratch: &mut [Key],
    key: impl Fn(T) -> Key,
) -> Option<Key> {
    let greatest = scratch
        .get_mut(..2 * k)
        .filter(|_| row.len() >= 8 * k && k >= 4)?;
    greatest
        .iter_mut()
        .zip(row)
        .for_each(|(greatest, &value)| *greatest = key(value));
    dispatch(
        greatest,
        #[cfg_attr(optimized, inline(always))]
        |greatest| {
            for part in row.chunks(2 * k) {
                greatest
                    .iter_mut()
                    .zip(part)
                    .for_each(|(greatest, &value)| *greatest = key(value).max(*greatest));
            }
        },
    );
    Some(*greatest.select_nth_unstable(k).1)
}

/// Non-maximum suppression over each of `rows` lists of `len` candidates, keeping at most `most`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Suppress {
    /// Where they are, and how many.
    pub boxes: (Place, usize),
    pub candidates: Place,
    /// An arena offset.
    pub output: usize,
    pub rows: usize,
    pub len: usize,
    pub most: usize,
    /// The greatest intersection over union that two kept boxes may have.
    pub overlap: f32,
}

/// Runs a [`Suppress`].
pub fn suppress(layer: &Suppress, memory: &mut Memory<'_>) {
    let (output, operands) = memory.split::<i32>(layer.output, product([layer.rows, layer.most]));
    let boxes = operands.get::<[f32; 4]>(layer.boxes.0, layer.boxes.1);
    let lists = operands.get::<i32>(layer.candidates, product([layer.rows, layer.len]));
    output.fill(-1);
    for (kept, candidates) in output
        .chunks_exact_mut(layer.most)
        .zip(lists.chunks_exact(layer.len))
    {
        let mut count = 0;
        for &index in candidates {
            let Some(candidate) = boxes.get(index as usize).filter(|_| count < layer.most) else {
                continue;
            };
            if !kept[..count]
                .iter()
                .any(|&other| overlap(&boxes[other as usize], candidate) > layer.overlap)
            {
                kept[count] = index;
                count += 1;
            }
        }
    }
}

fn overlap(a: &[f32; 4], b: &[f32; 4]) -> f32 {
    let area = |corners: &[f32; 4]| (corners[2] - corners[0]) * (corners[3] - corners[1]);
    let shared =
        (a[2].min(b[2]) - a[0].max(b[0])).max(0.0) * (a[3].min(b[3]) - a[1].max(b[1])).max(0.0);
    if area(a) > 0.0 && area(b) > 0.0 {
        shared / (area(a) + area(b) - shared)
    } else {
        0.0
    }
}
