//! Maximum and average over a sliding window, a channel at a time. Padding is ignored.

use super::Sliding;
use crate::memory::{Memory, require};
use crate::scalar::sums::LongSum;
use crate::scalar::{float, int};

/// A pool over elements of type `T`.
#[derive(Clone, Copy, Debug)]
pub struct SlidingPool<T> {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// The least and the greatest result.
    pub clamp: [T; 2],
}

/// Defines each kernel from its element type, the module of `scalar` that it computes in, and the
/// three last arguments of [`pool`].
macro_rules! kernels {
    ($($name:ident: $ty:ty as $domain:ident, $start:expr, $combine:expr, $finish:expr;)*) => {$(
        /// Runs a [`SlidingPool`]. The name has its kind and its element type.
        pub fn $name(layer: &SlidingPool<$ty>, memory: &mut Memory<'_>) {
            let [low, high] = &layer.clamp;
            let combine = |so_far, next: $ty| $combine(so_far, next.into());
            let finish = |pooled, taps| {
                let value = $domain::max((*low).into(), $finish(pooled, taps));
                $domain::min((*high).into(), value) as $ty
            };
            pool::<$ty, _>(&layer.sliding, memory, $start, combine, finish);
        }
    )*};
}

kernels! {
    max_pool_f32: f32 as float, f32::NEG_INFINITY, max_ignoring_nan, unchanged;
    max_or_nan_pool_f32: f32 as float, f32::NEG_INFINITY, float::max_or_nan, unchanged;
    max_pool_i8: i8 as int, i32::MIN, int::max, unchanged;
    max_pool_u8: u8 as int, i32::MIN, int::max, unchanged;
    max_pool_i16: i16 as int, i32::MIN, int::max, unchanged;
    average_pool_f32: f32 as float, 0.0, |sum: f32, next: f32| sum + next, float_average;
    long_average_pool_f32: f32 as float, LongSum::ZERO, LongSum::plus, long_average;
    average_pool_i8: i8 as int, 0, int::add, rounded_average;
    average_pool_u8: u8 as int, 0, int::add, rounded_average;
    average_pool_i16: i16 as int, 0, int::add, rounded_average;
}

#[inline]
fn max_ignoring_nan(so_far: f32, next: f32) -> f32 {
    float::max(next, so_far)
}

fn unchanged<T>(pooled: T, _taps: usize) -> T {
    pooled
}

#[inline]
fn float_average(sum: f32, taps: usize) -> f32 {
    sum / taps as f32
}

#[inline]
fn long_average(sum: LongSum, taps: usize) -> f32 {
    float_average(sum.total(), taps)
}

/// With ties away from zero.
pub(super) fn rounded_average(sum: i32, taps: usize) -> i32 {
    let taps = taps as u32;
    let magnitude = (sum.unsigned_abs() + taps / 2)
        .checked_div(taps)
        .unwrap_or(0);
    magnitude.cast_signed() * sum.signum()
}

/// Folds each channel of each window from `start` with `combine`. `finish` takes the result of that
/// and the number of taps.
#[cfg_attr(optimized, inline(always))]
fn pool<T: Copy, N: Copy>(
    sliding: &Sliding,
    memory: &Memory<'_>,
    start: N,
    combine: impl Fn(N, T) -> N,
    finish: impl Fn(N, usize) -> T,
) {
    let channels = sliding.input_channels;
    let steps = sliding.tap_steps();
    require(channels == sliding.output_channels);
    let input = sliding.source::<T>(memory, 0);
    let mut output = memory.aligned_target::<T>(sliding.output, sliding.output_len());
    sliding.for_each_window(|window| {
        for channel in 0..channels {
            let mut pooled = start;
            let mut row = input.wrapping_add(window.start).wrapping_add(channel);
            for _ in window.rows.clone() {
                let mut tap = row;
                for _ in window.columns.clone() {
                    // SAFETY: the tap is inside the checked image.
                    pooled = combine(pooled, unsafe { tap.read() });
                    tap = tap.wrapping_add(steps.across);
                }
                row = row.wrapping_add(steps.down);
            }
            let taps = window.rows.len() * window.columns.len();
            // SAFETY: there is a checked element for each channel of each window.
            unsafe { output.write(finish(pooled, taps)) };
            output = output.wrapping_add(1);
        }
    });
}
