//! Softmax along the last axis.

use super::product;
use crate::memory::{Memory, Place, require};
use crate::scalar::sums::{is_long_sum, row_sum};
use crate::scalar::{float, multiply_fractions, shift_rounding};
use crate::simd::dispatch_widest;

/// A softmax over each of `rows` runs of `depth` elements.
#[derive(Clone, Copy, Debug)]
pub struct Softmax<E> {
    /// The logits.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of distributions.
    pub rows: usize,
    /// The length of each.
    pub depth: usize,
    /// How to exponentiate a logit's distance from the greatest: the factor `beta`, or a [`Table`].
    pub exponential: E,
}

/// `exp(-beta * scale * distance)` with 31 fraction bits, for each of the 256 distances.
#[derive(Clone, Copy, Debug)]
pub struct Table(pub Place);

/// Runs a [`Softmax`] over floats.
pub fn softmax_f32(layer: &Softmax<f32>, memory: &mut Memory<'_>) {
    /// As many elements as stay in the L1 cache.
    const BLOCK_LEN: usize = 2048;

    let depth = layer.depth;
    let beta = layer.exponential;
    let len = product([layer.rows, depth]);
    let (output, operands) = memory.split::<f32>(layer.output, len);
    let input = operands.get::<f32>(layer.input, len);
    let is_long = is_long_sum(depth, 1, false);
    dispatch_widest(
        output,
        #[cfg_attr(optimized, inline(always))]
        move |output| {
            // Each pass takes a block of rows, so that the CPU can overlap their dependency chains.
            let block_len = depth * (BLOCK_LEN / depth).max(1);
            for (block, logits) in output.chunks_mut(block_len).zip(input.chunks(block_len)) {
                for (row, logits) in block
                    .chunks_exact_mut(depth)
                    .zip(logits.chunks_exact(depth))
                {
                    write_exponents(row, logits, beta);
                }
                exponentiate(block);
                for row in block.chunks_exact_mut(depth) {
                    normalize(row, is_long);
                }
            }
        },
    );
}

/// Writes each logit's distance from the greatest, times `beta`.
#[cfg_attr(optimized, inline(always))]
fn write_exponents(exponents: &mut [f32], logits: &[f32], beta: f32) {
    let greatest = fold(logits, f32::MIN, |so_far, logit| float::max(logit, so_far));
    for (exponent, logit) in exponents.iter_mut().zip(logits) {
        *exponent = (logit - greatest) * beta;
    }
}

#[cfg_attr(optimized, inline(always))]
fn exponentiate(values: &mut [f32]) {
    /// Smaller exponents, as from attention masks, are negligible and would lead to slow denormals.
    const MIN_EXPONENT: f32 = -60.0;

    for value in values {
        *value = if *value < MIN_EXPONENT {
            0.0
        } else {
            float::exp(value.clamp(MIN_EXPONENT, 0.0))
        };
    }
}

/// Divides a row by its sum.
#[cfg_attr(optimized, inline(always))]
fn normalize(row: &mut [f32], is_long: bool) {
    let sum = if is_long {
        row_sum(row)
    } else {
        fold(row, 0.0, |sum, value| sum + value)
    };
    let scale = 1.0 / sum;
    for value in row {
        *value *= scale;
    }
}

/// Folds in eight independent lanes, so that it vectorizes.
#[cfg_attr(optimized, inline(always))]
fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (vectors, rest) = values.as_chunks::<8>();
    let mut lanes = [start; 8];
    for vector in vectors {
        unrolled!(lane < 8 => lanes[lane] = combine(lanes[lane], vector[lane]));
    }
    unrolled!(lane < 4 => lanes[lane] = combine(lanes[lane], lanes[lane + 4]));
    let all_lanes = combine(combine(lanes[0], lanes[1]), combine(lanes[2], lanes[3]));
    rest.iter().copied().fold(all_lanes, combine)
}

/// Runs a [`Softmax`] in TFLite's fixed point. The output has scale 1/256 and zero point -128.
pub fn softmax_i8(layer: &Softmax<Table>, memory: &mut Memory<'_>) {
    /// The sum of the exponentials has this many bits before the point.
    const INTEGER_BITS: u32 = 12;

    let len = product([layer.rows, layer.depth]);
    let (output, operands) = memory.split::<i8>(layer.output, len);
    let input = operands.get::<i8>(layer.input, len);
    let table = operands.array::<i32, 256>(layer.exponential.0);
    require(layer.depth > 0);
    for (probabilities, logits) in output
        .chunks_exact_mut(layer.depth)
        .zip(input.chunks_exact(layer.depth))
    {
        let greatest = logits.iter().copied().fold(i8::MIN, i8::max);
        let exponential = |&logit: &i8| table[usize::from(greatest.abs_diff(logit))];
        let terms = logits
            .iter()
            .map(|logit| shift_rounding(exponential(logit), INTEGER_BITS));
        let sum = terms.fold(0, i32::saturating_add).max(1);
        let headroom = sum.leading_zeros();
        let scale = reciprocal_of_one_plus((sum << headroom) & i32::MAX);
        let shift = INTEGER_BITS + 31 - 8 - headroom;
        for (probability, logit) in probabilities.iter_mut().zip(logits) {
            let steps = shift_rounding(multiply_fractions(scale, exponential(logit)), shift);
            *probability = (steps.clamp(0, 255) - 128) as i8;
        }
    }
}

/// `1 / (1 + x)` for `x` in [0, 1), both with 31 fraction bits.
///
/// It takes three Newton steps with 29 fraction bits. They start from the usual estimate
/// `48/17 - 32/17 d`, where `d` is half of the denominator.
fn reciprocal_of_one_plus(x: i32) -> i32 {
    let half_denominator = (x >> 1) + (1 << 30);
    let mut estimate = 1_515_870_810 + multiply_fractions(half_denominator, -1_010_580_540);
    for _ in 0..3 {
        let error = (1 << 29) - multiply_fractions(half_denominator, estimate);
        estimate += multiply_fractions(estimate, error).saturating_mul(4);
    }
    estimate.saturating_mul(2)
}
