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
    /// How to exponentiate a logit's distance from the greatest: its factor, or a [`Table`].
    pub exponential: E,
}

/// `exp(-beta * scale * distance)` with 31 fraction bits, for each of the 256 distances.
#[derive(Clone, Copy, Debug)]
pub struct Table(pub Place);

/// Runs a [`Softmax`] over floats.
pub fn softmax_f32(layer: &Softmax<f32>, memory: &mut Memory<'_>) {
    /// A smaller exponent counts for nothing, and would lead to slow denormals. Masks in attention have those.
    const LEAST: f32 = -60.0;
    /// Elements that stay in the nearest cache.
    const BLOCK: usize = 2048;

    let (len, depth, factor) = (
        product([layer.rows, layer.depth]),
        layer.depth,
        layer.exponential,
    );
    let (output, operands) = memory.split::<f32>(layer.output, len);
    let input = operands.get::<f32>(layer.input, len);
    let is_long = is_long_sum(depth, 1, false);
    dispatch_widest(
        output,
        #[cfg_attr(optimized, inline(always))]
        move |output| {
            // Each pass takes a block of rows, so that one row's chain of latencies overlaps the next one's.
            let block = depth * (BLOCK / depth).max(1);
            for (shares, logits) in output.chunks_mut(block).zip(input.chunks(block)) {
                for (exponents, logits) in shares
                    .chunks_exact_mut(depth)
                    .zip(logits.chunks_exact(depth))
                {
                    let greatest = fold(logits, f32::MIN, |greatest, logit| {
                        float::max(logit, greatest)
                    });
                    exponents
                        .iter_mut()
                        .zip(logits)
                        .for_each(|(it, logit)| *it = (logit - greatest) * factor);
                }
                for share in &mut *shares {
                    *share = if *share < LEAST {
                        0.0
                    } else {
                        float::exp(share.clamp(LEAST, 0.0))
                    };
                }
                for shares in shares.chunks_exact_mut(depth) {
                    let sum = if is_long {
                        row_sum(shares)
                    } else {
                        fold(shares, 0.0, |sum, share| sum + share)
                    };
                    let scale = 1.0 / sum;
                    shares.iter_mut().for_each(|share| *share *= scale);
                }
            }
        },
    );
}

/// In the order that suits vectors.
#[cfg_attr(optimized, inline(always))]
fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let ((vectors, rest), mut lanes) = (values.as_chunks::<8>(), [start; 8]);
    for vector in vectors {
        unrolled!(lane < 8 => lanes[lane] = combine(lanes[lane], vector[lane]));
    }
    unrolled!(lane < 4 => lanes[lane] = combine(lanes[lane], lanes[lane + 4]));
    let whole = combine(combine(lanes[0], lanes[1]), combine(lanes[2], lanes[3]));
    rest.iter().copied().fold(whole, combine)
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
    for (shares, logits) in output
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
        for (share, logit) in shares.iter_mut().zip(logits) {
            let steps = shift_rounding(multiply_fractions(scale, exponential(logit)), shift);
            *share = (steps.clamp(0, 255) - 128) as i8;
        }
    }
}

/// `1 / (1 + x)` for `x` in [0, 1), both with 31 fraction bits: three Newton steps with 29, from
/// the classic estimate `48/17 - 32/17 d` for the half denominator `d`.
fn reciprocal_of_one_plus(x: i32) -> i32 {
    let half_denominator = (x >> 1) + (1 << 30);
    let mut estimate = 1_515_870_810 + multiply_fractions(half_denominator, -1_010_580_540);
    for _ in 0..3 {
        let error = (1 << 29) - multiply_fractions(half_denominator, estimate);
        estimate += multiply_fractions(estimate, error).saturating_mul(4);
    }
    estimate.saturating_mul(2)
}
