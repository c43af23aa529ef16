//! Any convolution or matrix product of `i16` inputs, in plain loops over weights as they come. The
//! results are the sums, which a later step rescales.

use bytemuck::Pod;

use super::{Extent, Strides, Taps, product};
use crate::memory::{Memory, Place};
use crate::simd::dispatch;

/// Each pixel of the result sums over `taps`, and over `depth` inputs at each. Distances are in
/// elements.
#[derive(Clone, Copy, Debug)]
pub struct Wide {
    /// The window of the first pixel starts here.
    pub input: Place,
    /// The elements of the whole input.
    pub input_len: usize,
    /// `[outputs, taps, depth]`, or `[taps, outputs]` for a depthwise layer.
    pub weights: Place,
    /// From one image's weights to the next one's, which is 0 unless it is a batched product.
    pub weight_step: usize,
    /// Of the type of the sums.
    pub bias: Place,
    /// An arena offset.
    pub output: usize,
    /// Of the result.
    pub pixels: Extent,
    /// How far the window moves from one of those to the next.
    pub strides: Strides,
    /// Where the first group's inputs are in a window.
    pub taps: Taps,
    /// The consecutive inputs that a group reads at each tap. The next group's follow them.
    pub depth: usize,
    /// The number of groups.
    pub groups: usize,
    /// The output channels of each.
    pub outputs_per_group: usize,
    /// Whether each group has one channel, and the weights are in the order for that.
    pub is_depthwise: bool,
}

macro_rules! kernels {
    ($($name:ident: $weight:ty => $sum:ty, block = $block:literal;)*) => {$(
        /// Runs a [`Wide`] layer. The name has the types of its weights and its sums.
        pub fn $name(layer: &Wide, memory: &mut Memory<'_>) {
            run::<$weight, $sum, $block>(layer, memory, |sum, part| sum.wrapping_add(part.into()));
        }
    )*};
}

// A block is the products that are first summed in an `i32`. Either they cannot overflow it, or the
// result is an `i32` that would wrap alike.
kernels! {
    wide_i8_i32: i8 => i32, block = 256;
    wide_i8_i64: i8 => i64, block = 256;
    wide_i16_i32: i16 => i32, block = 256;
    wide_i16_i64: i16 => i64, block = 1;
}

#[inline]
fn run<W: Pod + Into<i32>, S: Pod, const BLOCK: usize>(
    layer: &Wide,
    memory: &mut Memory<'_>,
    add: impl Fn(S, i32) -> S,
) {
    let &Wide {
        pixels,
        strides,
        depth,
        outputs_per_group,
        ..
    } = layer;
    let outputs = product([layer.groups, outputs_per_group]);
    let taps = layer.taps.get(memory);
    let (output, operands) = memory.split::<S>(layer.output, product([pixels.count(), outputs]));
    let input = operands.get::<i16>(layer.input, layer.input_len);
    let bias = operands.get::<S>(layer.bias, outputs);
    let weight_count = product([outputs, taps.len(), depth]);
    let last_weights = product([pixels.images.saturating_sub(1), layer.weight_step]);
    let all_weights = operands.get::<W>(layer.weights, last_weights.saturating_add(weight_count));
    dispatch(
        output,
        #[cfg_attr(optimized, inline(always))]
        move |output| {
            for (pixel, sums) in output.chunks_exact_mut(outputs).enumerate() {
                let column = pixel % pixels.columns;
                let row = pixel / pixels.columns % pixels.rows;
                let image = pixel / pixels.columns / pixels.rows;
                let window = &input[strides.offset([image, row, column])..];
                let weights = &all_weights[image * layer.weight_step..][..weight_count];
                sums.copy_from_slice(bias);
                if layer.is_depthwise {
                    for (&tap, weights) in taps.iter().zip(weights.chunks_exact(outputs)) {
                        add_products(sums, &window[tap as usize..], weights, &add);
                    }
                    continue;
                }
                let filters = weights.chunks_exact(taps.len() * depth);
                for (channel, (sum, filter)) in sums.iter_mut().zip(filters).enumerate() {
                    let group = &window[channel / outputs_per_group * depth..];
                    for (&tap, weights) in taps.iter().zip(filter.chunks_exact(depth)) {
                        let inputs = &group[tap as usize..];
                        for (inputs, weights) in inputs.chunks(BLOCK).zip(weights.chunks(BLOCK)) {
                            *sum = add(*sum, dot_product(inputs, weights));
                        }
                    }
                }
            }
        },
    );
}

/// Adds to each sum the product of its own input and weight.
#[cfg_attr(optimized, inline(always))]
fn add_products<W: Pod + Into<i32>, S: Pod>(
    sums: &mut [S],
    inputs: &[i16],
    weights: &[W],
    add: &impl Fn(S, i32) -> S,
) {
    for ((sum, &input), &weight) in sums.iter_mut().zip(inputs).zip(weights) {
        *sum = add(*sum, i32::from(input) * weight.into());
    }
}

#[cfg_attr(optimized, inline(always))]
fn dot_product<W: Pod + Into<i32>>(inputs: &[i16], weights: &[W]) -> i32 {
    let mut sum = 0_i32;
    for (&input, &weight) in inputs.iter().zip(weights) {
        sum = sum.wrapping_add(i32::from(input) * weight.into());
    }
    sum
}
