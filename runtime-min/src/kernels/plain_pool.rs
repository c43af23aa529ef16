//! Pools over the types that are too rare for a tuned kernel.

use bytemuck::Pod;

use super::{Pool, product};
use crate::memory::{Memory, require};

/// The channels that are pooled together, in loops that LLVM vectorizes.
const BLOCK: usize = 32;

/// Runs a [`Pool`] that takes the maximum.
pub fn max_pool_i16(layer: &Pool<i16>, memory: &mut Memory<'_>) {
    pool(layer, memory, i32::MIN, i32::max, |greatest, _| {
        greatest as i16
    });
}

/// Runs a [`Pool`] that takes the average, with ties away from zero.
pub fn average_pool_i16(layer: &Pool<i16>, memory: &mut Memory<'_>) {
    pool(layer, memory, 0, i32::wrapping_add, |sum, count| {
        average(sum, count) as i16
    });
}

/// Runs a [`Pool`] that takes the average, with ties away from zero.
pub fn average_pool_u8(layer: &Pool<u8>, memory: &mut Memory<'_>) {
    pool(layer, memory, 0, i32::wrapping_add, |sum, count| {
        average(sum, count) as u8
    });
}

#[inline]
fn average(sum: i32, count: i32) -> i32 {
    (sum + sum.signum() * (count / 2)) / count
}

/// Folds each window from `start` with `combine`. `finish` gets that and the window's pixel count.
fn pool<T: Pod + Ord + Into<i32>>(
    layer: &Pool<T>,
    memory: &mut Memory<'_>,
    start: i32,
    combine: impl Fn(i32, i32) -> i32,
    finish: impl Fn(i32, i32) -> T,
) {
    let Pool {
        channels,
        vertical,
        horizontal,
        ..
    } = *layer;
    require(layer.pitches.is_none());
    let [low, high] = layer.clamp;
    let output_len = product([layer.output_pixels().count(), channels]);
    let (output, operands) = memory.split::<T>(layer.output, output_len);
    let input = operands.get::<T>(
        layer.input,
        product([layer.input_pixels().count(), channels]),
    );

    for (pixel, results) in output.chunks_exact_mut(channels).enumerate() {
        let output_row = pixel / horizontal.output_len;
        let image = output_row / vertical.output_len;
        let rows = vertical.covered(output_row % vertical.output_len);
        let columns = horizontal.covered(pixel % horizontal.output_len);
        let count = (rows.len() * columns.len()) as i32;
        for (first, results) in (0..).step_by(BLOCK).zip(results.chunks_mut(BLOCK)) {
            let mut pooled = [start; BLOCK];
            for row in rows.clone() {
                let row_start = (image * vertical.input_len + row) * horizontal.input_len;
                for column in columns.clone() {
                    let values = &input[(row_start + column) * channels + first..][..results.len()];
                    for (pooled, &value) in pooled.iter_mut().zip(values) {
                        *pooled = combine(*pooled, value.into());
                    }
                }
            }
            for (result, pooled) in results.iter_mut().zip(pooled) {
                *result = finish(pooled, count).clamp(low, high);
            }
        }
    }
}
