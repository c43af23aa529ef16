//! Softmax over many short rows, with a row in each lane.

use core::f32::consts::LOG2_E;

use super::float_math::{FloatLanes, Floats};
use super::{Softmax, product};
use crate::memory::{Memory, require};
use crate::simd::{self, LANES, Simd, SimdTask};

/// The longest row of [`short_softmax_f32`].
pub const MAX_SHORT_DEPTH: usize = 32;

/// Vectors that go through the formula side by side.
const VECTORS: usize = 2;

/// The rows of a block.
const ROWS: usize = VECTORS * LANES;

/// Runs a [`Softmax`] over floats, whose `beta` is positive.
pub fn short_softmax_f32(layer: &Softmax<f32>, memory: &mut Memory<'_>) {
    require((1..=MAX_SHORT_DEPTH).contains(&layer.depth));
    let len = product([layer.rows, layer.depth]);
    let (output, operands) = memory.split(layer.output, len);
    simd::run(ShortRows {
        input: operands.get(layer.input, len),
        output,
        depth: layer.depth,
        beta: layer.exponential,
    });
}

struct ShortRows<'a> {
    input: &'a [f32],
    output: &'a mut [f32],
    depth: usize,
    beta: f32,
}

impl SimdTask for ShortRows<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let depth = self.depth;
        let mut columns = [[0.0; ROWS]; MAX_SHORT_DEPTH];
        let columns = &mut columns[..depth];
        let blocks = self.input.chunks(ROWS * depth);
        for (logits, results) in blocks.zip(self.output.chunks_mut(ROWS * depth)) {
            let rows = (logits.len() / depth).min(ROWS);
            for (index, column) in columns.iter_mut().enumerate() {
                for (row, logit) in column[..rows].iter_mut().enumerate() {
                    // SAFETY: the block has `rows` rows of `depth` elements.
                    *logit = unsafe { *logits.get_unchecked(row * depth + index) };
                }
            }
            normalize_columns(simd, columns, self.beta);
            for (index, column) in columns.iter().enumerate() {
                for (row, &result) in column[..rows].iter().enumerate() {
                    // SAFETY: the results are as long as the logits.
                    unsafe { *results.get_unchecked_mut(row * depth + index) = result };
                }
            }
        }
    }
}

/// Turns the logits of a transposed block into probabilities.
#[cfg_attr(optimized, inline(always))]
fn normalize_columns<S: Simd>(simd: S, columns: &mut [[f32; ROWS]], beta: f32) {
    let mut greatest = Floats::new(simd, [simd.splat_float(f32::MIN); VECTORS]);
    for column in &*columns {
        let logits = load(simd, column).vectors;
        for (greatest, logits) in greatest.vectors.iter_mut().zip(logits) {
            *greatest = simd.max_floats(logits, *greatest);
        }
    }
    let mut sum = greatest.constant(0.0);
    for column in &mut *columns {
        let exponent = (load(simd, column) - greatest) * sum.constant(beta);
        let power = exponent.decay(LOG2_E);
        store(simd, column, power);
        sum = sum + power;
    }
    let scale = sum.constant(1.0) / sum;
    for column in columns {
        let probabilities = load(simd, column) * scale;
        store(simd, column, probabilities);
    }
}

#[cfg_attr(optimized, inline(always))]
fn load<S: Simd>(simd: S, column: &[f32; ROWS]) -> Floats<S, VECTORS> {
    let [first, second] = bytemuck::cast(*column);
    Floats::new(simd, [simd.of_floats(first), simd.of_floats(second)])
}

#[cfg_attr(optimized, inline(always))]
fn store<S: Simd>(simd: S, column: &mut [f32; ROWS], floats: Floats<S, VECTORS>) {
    let [first, second] = floats.vectors;
    *column = bytemuck::cast([simd.floats(first), simd.floats(second)]);
}
