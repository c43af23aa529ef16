//! Pools over the types that are too rare for a kernel of their own.

use bytemuck::Pod;

use super::{Pool, product};
use crate::memory::Memory;

/// Channels that are under way at once, which lets them share vectors.
const LANES: usize = 32;

macro_rules! kernels {
    ($($max:ident, $average:ident: $ty:ty;)*) => {$(
        /// Runs a [`Pool`] that takes the maximum.
        pub fn $max(layer: &Pool<$ty>, memory: &mut Memory<'_>) {
            pool(layer, memory, (i32::MIN, i32::max), |greatest, _| greatest as $ty);
        }

        /// Runs a [`Pool`] that takes the average, with ties away from zero.
        pub fn $average(layer: &Pool<$ty>, memory: &mut Memory<'_>) {
            pool(layer, memory, (0, i32::wrapping_add), |sum, taps| ((sum + sum.signum() * (taps / 2)) / taps) as $ty);
        }
    )*};
}

kernels! {
    max_pool_u8, average_pool_u8: u8;
    max_pool_i16, average_pool_i16: i16;
}

fn pool<T: Pod + Ord + Into<i32>>(
    layer: &Pool<T>,
    memory: &mut Memory<'_>,
    (start, combine): (i32, impl Fn(i32, i32) -> i32),
    finish: impl Fn(i32, i32) -> T,
) {
    let &Pool {
        shape: [images, height, width, channels],
        pixels: [rows, columns],
        clamp: [low, high],
        ..
    } = layer;
    let (output, operands) =
        memory.split::<T>(layer.output, product([images, rows, columns, channels]));
    let input = operands.get::<T>(layer.input, product(layer.shape));
    let inside = |axis: usize, position: usize, extent: usize| {
        let first = position * layer.stride[axis];
        first.saturating_sub(layer.padding[axis])
            ..extent.min(first + layer.window[axis] - layer.padding[axis])
    };
    for (pixel, results) in output.chunks_exact_mut(channels).enumerate() {
        let (image, ys, xs) = (
            pixel / columns / rows,
            inside(0, pixel / columns % rows, height),
            inside(1, pixel % columns, width),
        );
        for (first, results) in (0..).step_by(LANES).zip(results.chunks_mut(LANES)) {
            let mut pooled = [start; LANES];
            for tap in ys
                .clone()
                .flat_map(|y| xs.clone().map(move |x| (image * height + y) * width + x))
            {
                let values = &input[tap * channels + first..][..results.len()];
                pooled
                    .iter_mut()
                    .zip(values)
                    .for_each(|(pooled, &value)| *pooled = combine(*pooled, value.into()));
            }
            for (result, pooled) in results.iter_mut().zip(pooled) {
                *result = finish(pooled, (ys.len() * xs.len()) as i32).clamp(low, high);
            }
        }
    }
}
