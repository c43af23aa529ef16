//! Maximum and average over a sliding window, a channel at a time. Padding counts for nothing.

use super::Sliding;
use crate::memory::{Memory, require};
use crate::scalar::sums::LongSum;
use crate::scalar::{float, int};

/// Each kernel takes the geometry, and the least and the greatest result.
macro_rules! kernels {
    ($($name:ident: $ty:ty as $domain:ident, $start:expr, $combine:expr, $finish:expr;)*) => {$(
        /// Runs a pool. The name has its kind and its type.
        pub fn $name((sliding, [low, high]): &(Sliding, [$ty; 2]), memory: &mut Memory<'_>) {
            let clamped = |value| $domain::min((*high).into(), $domain::max((*low).into(), value)) as $ty;
            let combine = |so_far, next: $ty| $combine(so_far, next.into());
            pool::<$ty, _>(sliding, memory, $start, combine, |pooled, taps| clamped($finish(pooled, taps)));
        }
    )*};
}

kernels! {
    max_pool_f32: f32 as float, f32::NEG_INFINITY, |so_far, next| float::max(next, so_far), greatest;
    max_or_nan_pool_f32: f32 as float, f32::NEG_INFINITY, float::max_or_nan, greatest;
    max_pool_i8: i8 as int, i32::MIN, int::max, greatest;
    max_pool_u8: u8 as int, i32::MIN, int::max, greatest;
    max_pool_i16: i16 as int, i32::MIN, int::max, greatest;
    average_pool_f32: f32 as float, 0.0, |sum: f32, next: f32| sum + next, |sum, taps| sum / taps as f32;
    long_average_pool_f32: f32 as float, LongSum::ZERO, LongSum::plus, |sum, taps| LongSum::total(sum) / taps as f32;
    average_pool_i8: i8 as int, 0, int::add, average;
    average_pool_u8: u8 as int, 0, int::add, average;
    average_pool_i16: i16 as int, 0, int::add, average;
}

fn greatest<T>(pooled: T, _: usize) -> T {
    pooled
}

/// With ties away from zero.
fn average(sum: i32, taps: usize) -> i32 {
    let magnitude = (sum.unsigned_abs() + taps as u32 / 2)
        .checked_div(taps as u32)
        .unwrap_or(0);
    magnitude.cast_signed() * sum.signum()
}

#[cfg_attr(optimized, inline(always))]
fn pool<T: Copy, N: Copy>(
    sliding: &Sliding,
    memory: &Memory<'_>,
    start: N,
    combine: impl Fn(N, T) -> N,
    finish: impl Fn(N, usize) -> T,
) {
    let (channels, steps) = (sliding.channels[0], sliding.tap_steps());
    require(channels == sliding.channels[1]);
    let input = sliding.source::<T>(memory, 0);
    let mut output = memory.aligned_target::<T>(sliding.output, sliding.output_len());
    sliding.for_each_window(|_, first, [rows, columns]| {
        for channel in 0..channels {
            let (mut pooled, mut row) = (start, input.wrapping_add(first).wrapping_add(channel));
            for _ in rows.clone() {
                let mut tap = row;
                for _ in columns.clone() {
                    // SAFETY: the tap is inside the checked image.
                    pooled = combine(pooled, unsafe { tap.read() });
                    tap = tap.wrapping_add(steps[1]);
                }
                row = row.wrapping_add(steps[0]);
            }
            // SAFETY: there is a checked element for each channel of each window.
            unsafe { output.write(finish(pooled, rows.len() * columns.len())) };
            output = output.wrapping_add(1);
        }
    });
}
