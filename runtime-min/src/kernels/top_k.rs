//! Finds the greatest elements of each row.
//!
//! Elements that reach a *threshold* are collected as *candidates*. Whenever there are `2 * k` of
//! those, only the best `k` are kept, and the worst of them becomes the threshold.

use bytemuck::{Pod, cast_slice_mut};

use super::product;
use crate::memory::{Memory, Place};
use crate::simd::dispatch;

/// The indices of the `k` greatest of each row's elements, greatest first.
#[derive(Clone, Copy, Debug)]
pub struct TopK {
    /// The rows.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The arena offset of [`TopK::scratch_bytes`].
    pub scratch: usize,
    /// The number of rows.
    pub rows: usize,
    /// The elements of each row.
    pub len: usize,
    /// The indices to give for each row.
    pub k: usize,
}

impl TopK {
    /// The room for a row's candidates.
    pub fn scratch_bytes(len: usize, k: usize) -> usize {
        product([len.min(2 * k), size_of::<<i64 as Key>::Candidate>()])
    }
}

/// An integer that orders like the element that it stands for.
trait Key: Pod + Ord + Into<i64> + TryFrom<i64> {
    /// The complement of a key, then its element's index. So the best candidate sorts first.
    type Candidate: Pod + Ord;

    const MIN: Self;

    fn candidate(self, index: u32) -> Self::Candidate;
    fn key_of(candidate: Self::Candidate) -> Self;
    fn index_of(candidate: Self::Candidate) -> u32;
}

impl Key for i32 {
    /// One word sorts without branches.
    type Candidate = i64;

    const MIN: Self = i32::MIN;

    fn candidate(self, index: u32) -> i64 {
        i64::from(!self) << 32 | i64::from(index)
    }

    fn key_of(candidate: i64) -> Self {
        !(candidate >> 32) as i32
    }

    fn index_of(candidate: i64) -> u32 {
        candidate as u32
    }
}

impl Key for i64 {
    type Candidate = [i64; 2];

    const MIN: Self = i64::MIN;

    fn candidate(self, index: u32) -> [i64; 2] {
        [!self, index.into()]
    }

    fn key_of([complement, _]: [i64; 2]) -> Self {
        !complement
    }

    fn index_of([_, index]: [i64; 2]) -> u32 {
        index as u32
    }
}

macro_rules! integer_kernels {
    ($($name:ident: $element:ty => $key:ty;)*) => {$(
        /// Runs a [`TopK`].
        pub fn $name(layer: &TopK, memory: &mut Memory<'_>) {
            top_k::<$element, $key>(layer, memory, <$key>::from);
        }
    )*};
}

integer_kernels! {
    top_k_i8: i8 => i32;
    top_k_u8: u8 => i32;
    top_k_i16: i16 => i32;
    top_k_i32: i32 => i32;
    top_k_i64: i64 => i64;
}

/// Runs a [`TopK`], with NaN above every number.
pub fn top_k_f32(layer: &TopK, memory: &mut Memory<'_>) {
    top_k::<f32, i32>(layer, memory, float_key);
}

#[inline]
pub(super) fn float_key(value: f32) -> i32 {
    const NAN_KEY: i32 = f32::INFINITY.to_bits().cast_signed() + 1;

    let magnitude = value.abs().to_bits().cast_signed().min(NAN_KEY);
    if value < 0.0 { -magnitude } else { magnitude }
}

/// Like [`top_k_f32`].
pub fn top_k_f64(layer: &TopK, memory: &mut Memory<'_>) {
    const NAN_KEY: i64 = f64::INFINITY.to_bits().cast_signed() + 1;

    top_k::<f64, i64>(layer, memory, |value| {
        let magnitude = value.abs().to_bits().cast_signed().min(NAN_KEY);
        if value < 0.0 { -magnitude } else { magnitude }
    });
}

fn top_k<T: Pod, K: Key>(layer: &TopK, memory: &mut Memory<'_>, key: impl Fn(T) -> K) {
    let &TopK { rows, len, k, .. } = layer;
    let output = (layer.output, product([rows, k, size_of::<u32>()]));
    let scratch = (layer.scratch, TopK::scratch_bytes(len, k));
    let ([output, scratch], operands) = memory.split_two::<u8>([output, scratch]);
    let output: &mut [u32] = cast_slice_mut(output);
    let input = operands.get::<T>(layer.input, product([rows, len]));
    for (indices, row) in output.chunks_exact_mut(k).zip(input.chunks_exact(len)) {
        let threshold = first_threshold(row, k, cast_slice_mut(scratch), &key);
        let best = best_candidates(row, k, threshold, cast_slice_mut(scratch), &key);
        for (index, &candidate) in indices.iter_mut().zip(best) {
            *index = K::index_of(candidate);
        }
    }
}

/// The best `k` of a row, in order. At least that many elements reach `threshold`.
fn best_candidates<'a, T: Copy, K: Key>(
    row: &[T],
    k: usize,
    mut threshold: K,
    candidates: &'a mut [K::Candidate],
    key: impl Fn(T) -> K,
) -> &'a [K::Candidate] {
    let mut count = 0;
    for (index, &value) in (0..).zip(row) {
        if key(value) < threshold {
            continue;
        }
        candidates[count] = key(value).candidate(index);
        count += 1;
        if count == 2 * k {
            let (_, worst_kept, _) = candidates[..count].select_nth_unstable(k - 1);
            threshold = K::key_of(*worst_kept);
            count = k;
        }
    }
    candidates[..count].select_nth_unstable(k - 1);
    let best = &mut candidates[..k];
    best.sort_unstable();
    best
}

/// A key that `k` elements of the row reach, and in a long row few more.
///
/// The elements are dealt into `2 * k` groups, and this is the `k`th greatest of their maxima.
fn first_threshold<T: Copy, K: Key>(
    row: &[T],
    k: usize,
    scratch: &mut [i64],
    key: impl Fn(T) -> K,
) -> K {
    let is_worthwhile = k >= 4 && row.len() >= 8 * k;
    if !is_worthwhile {
        return K::MIN;
    }
    let groups = 2 * k;
    let (wide_maxima, rest) = scratch.split_at_mut(groups);
    let maxima = &mut cast_slice_mut::<i64, K>(rest)[..groups];
    maxima.fill(K::MIN);
    dispatch(
        maxima,
        #[cfg_attr(optimized, inline(always))]
        |maxima| {
            for part in row.chunks(groups) {
                for (maximum, &value) in maxima.iter_mut().zip(part) {
                    *maximum = key(value).max(*maximum);
                }
            }
        },
    );
    // Selecting among `i64` reuses the code that selects among candidates.
    for (wide, &maximum) in wide_maxima.iter_mut().zip(&*maxima) {
        *wide = maximum.into();
    }
    let (_, &mut threshold, _) = wide_maxima.select_nth_unstable(k);
    K::try_from(threshold).unwrap_or(K::MIN)
}
