//! The logistic function of a whole tensor. A generated loop waits for each step of its formula.

use core::f32::consts::LOG2_E;

use super::float_math::Floats;
use super::product;
use crate::memory::{Memory, Place};
use crate::simd::{self, Simd, SimdTask, VECTOR_BYTES};

/// `1 / (1 + e^-x)`. It may work in place.
#[derive(Clone, Copy, Debug)]
pub struct Logistic {
    /// The arguments. Up to a vector past them is read.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
}

/// Runs a [`Logistic`].
pub fn logistic_f32(layer: &Logistic, memory: &mut Memory<'_>) {
    simd::run((layer, memory));
}

impl SimdTask for (&Logistic, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let bytes = product([layer.len, size_of::<f32>()]);
        let input = memory.source(layer.input, bytes.saturating_add(VECTOR_BYTES));
        let output = memory.target(layer.output, bytes);
        for first in (0..bytes).step_by(2 * VECTOR_BYTES) {
            // A last vector that has no partner is its own.
            let has_partner = bytes - first > VECTOR_BYTES;
            let second = first + usize::from(has_partner) * VECTOR_BYTES;
            // SAFETY: both vectors start inside the tensors, and the input has one to spare.
            unsafe {
                let arguments = [simd.load(input.add(first)), simd.load(input.add(second))];
                let results = logistic(simd, arguments);
                unrolled!(turn < 2 => {
                    let start = [first, second][turn];
                    simd.store(output.add(start), results[turn], 0..VECTOR_BYTES, bytes - start);
                });
            }
        }
    }
}

/// Small results keep their relative precision, down to the least normal float.
#[cfg_attr(optimized, inline(always))]
fn logistic<S: Simd>(simd: S, x: [S::Vector; 2]) -> [S::Vector; 2] {
    /// Beyond, `e^-|x|` would be a slow denormal.
    const LIMIT: f32 = 87.33;

    let magnitudes = Floats::new(simd, x).abs();
    let zero = simd.splat(0);
    // `decay` has only half of the range that is needed.
    let mut roots = magnitudes.decay(-0.5 * LOG2_E);
    unrolled!(turn < 2 => {
        let is_beyond = simd.sub(simd.splat_float(LIMIT), magnitudes.vectors[turn]);
        roots.vectors[turn] = simd.select(is_beyond, zero, roots.vectors[turn]);
    });
    let odds = roots * roots;
    let one = odds.constant(1.0);
    let mut numerators = one;
    unrolled!(turn < 2 => {
        let numerator = simd.select(x[turn], odds.vectors[turn], one.vectors[turn]);
        // This changes nothing but for a NaN, which counted as beyond the limit.
        numerators.vectors[turn] = simd.max_floats(numerator, simd.min_floats(zero, x[turn]));
    });
    (numerators / (odds + one)).vectors
}
