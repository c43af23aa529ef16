//! Convolutions and matrix products of `i16` inputs, which leave their sums as they are.

use bytemuck::Pod;

use super::product;
use crate::memory::{Memory, Place};
use crate::simd::dispatch;

/// Each pixel of the result sums over taps and their channels. Distances are in elements.
#[derive(Clone, Copy, Debug)]
pub struct Wide {
    /// Where it is, and its length.
    pub input: (Place, usize),
    /// `[outputs, taps, depth]`, or `[taps, outputs]` for a depthwise layer.
    pub weights: Place,
    /// From one image's weights to the next one's, which is 0 unless it is a batched product.
    pub weight_step: usize,
    /// Of the type of the sums.
    pub bias: Place,
    /// An arena offset.
    pub output: usize,
    /// Images, rows and columns of the result.
    pub pixels: [usize; 3],
    /// How far the window moves along each of those.
    pub steps: [usize; 3],
    /// The offset among the constants of each tap's distance from the first as a `u32`, and their number.
    pub taps: (usize, usize),
    /// The groups, and the input and output channels of each.
    pub channels: [usize; 3],
    /// Whether each group has one channel, and the weights are in the order for that.
    pub is_depthwise: bool,
}

macro_rules! kernels {
    ($($name:ident: $weight:ty => $sum:ty, $run:literal;)*) => {$(
        /// Runs a [`Wide`] layer. The name has the types of its weights and its sums.
        pub fn $name(layer: &Wide, memory: &mut Memory<'_>) {
            sum::<$weight, $sum, $run>(layer, memory, |sum, part| sum.wrapping_add(part.into()));
        }
    )*};
}

// The number is how many products an `i32` can sum without a wrap that matters.
kernels! {
    wide_i8_i32: i8 => i32, 256;
    wide_i8_i64: i8 => i64, 256;
    wide_i16_i32: i16 => i32, 256;
    wide_i16_i64: i16 => i64, 1;
}

#[inline]
fn sum<W: Pod + Into<i32>, S: Pod, const RUN: usize>(
    layer: &Wide,
    memory: &mut Memory<'_>,
    add: impl Fn(S, i32) -> S,
) {
    let &Wide {
        pixels: [images, rows, columns],
        steps,
        channels: [groups, depth, each],
        ..
    } = layer;
    let (outputs, taps) = (
        product([groups, each]),
        memory.table::<u32>(layer.taps.0, layer.taps.1),
    );
    let (output, operands) =
        memory.split::<S>(layer.output, product([images, rows, columns, outputs]));
    let (input, bias) = (
        operands.get::<i16>(layer.input.0, layer.input.1),
        operands.get::<S>(layer.bias, outputs),
    );
    let weight_count = product([outputs, taps.len(), depth]);
    let last_weights = product([images.saturating_sub(1), layer.weight_step]);
    let all_weights = operands.get::<W>(layer.weights, last_weights.saturating_add(weight_count));
    dispatch(
        output,
        #[cfg_attr(optimized, inline(always))]
        move |output| {
            for (pixel, sums) in output.chunks_exact_mut(outputs).enumerate() {
                let (row, column) = (pixel / columns, pixel % columns);
                let window =
                    &input[row / rows * steps[0] + row % rows * steps[1] + column * steps[2]..];
                let weights = &all_weights[row / rows * layer.weight_step..][..weight_count];
                sums.copy_from_slice(bias);
                if layer.is_depthwise {
                    for (&tap, weights) in taps.iter().zip(weights.chunks_exact(outputs)) {
                        for ((sum, &x), &weight) in
                            sums.iter_mut().zip(&window[tap as usize..]).zip(weights)
                        {
                            *sum = add(*sum, i32::from(x) * weight.into());
                        }
                    }
                    continue;
                }
                for (channel, (sum, own)) in sums
                    .iter_mut()
                    .zip(weights.chunks_exact(taps.len() * depth))
                    .enumerate()
                {
                    let group = &window[channel / each * depth..];
                    for (&tap, weights) in taps.iter().zip(own.chunks_exact(depth)) {
                        for (xs, weights) in
                            group[tap as usize..].chunks(RUN).zip(weights.chunks(RUN))
                        {
                            let products = xs
                                .iter()
                                .zip(weights)
                                .map(|(&x, &weight)| i32::from(x) * weight.into());
                            *sum = add(*sum, products.fold(0, i32::wrapping_add));
                        }
                    }
                }
            }
        },
    );
}
