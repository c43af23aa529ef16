//! What differs between a product of floats and one of bytes.

use super::{Dot, DotOperand, DotScaling};
use crate::kernels::requantize::ByteRange;
use crate::memory::Memory;
use crate::scalar;
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{SIGNED_INPUT, Simd, VECTOR_BYTES};

pub(super) trait Arithmetic {
    type Element;
    /// A vector of elements, ready to multiply.
    type Operand<S: Simd>: Copy;

    /// The most bytes of a row that go into one running sum.
    const BLOCK_BYTES: usize;

    fn unpack_input<S: Simd>(&self, simd: S, stored: S::Vector) -> Self::Operand<S>;
    fn unpack_weights<S: Simd>(&self, simd: S, stored: S::Vector) -> Self::Operand<S>;

    /// `sum + input * weights`
    fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: Self::Operand<S>,
        weights: Self::Operand<S>,
    ) -> S::Vector;

    /// Adds the sums of two blocks.
    fn add<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector;

    /// What zero points add to every sum with this row of the input.
    #[cfg_attr(optimized, inline(always))]
    fn input_correction(&self, _row: &[u8]) -> i32 {
        0
    }

    /// What zero points add to every sum with this row of the weights.
    #[cfg_attr(optimized, inline(always))]
    fn weight_correction(&self, _row: &[u8]) -> i32 {
        0
    }

    /// The result for the lanes of one `sum`. `bias` has the bits of an `f32` or an `i32`.
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: S::Vector,
        channel: usize,
        bias: i32,
        correction: i32,
    ) -> Self::Element;
}

pub(super) struct Floats {
    pub clamp: [f32; 2],
}

impl Arithmetic for Floats {
    type Element = f32;
    type Operand<S: Simd> = S::Vector;

    /// A longer sum would drift.
    const BLOCK_BYTES: usize = PRODUCT_BLOCK * VECTOR_BYTES;

    #[cfg_attr(optimized, inline(always))]
    fn unpack_input<S: Simd>(&self, _: S, stored: S::Vector) -> S::Vector {
        stored
    }

    #[cfg_attr(optimized, inline(always))]
    fn unpack_weights<S: Simd>(&self, _: S, stored: S::Vector) -> S::Vector {
        stored
    }

    #[cfg_attr(optimized, inline(always))]
    fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: S::Vector,
        weights: S::Vector,
    ) -> S::Vector {
        simd.multiply_add(sum, input, weights)
    }

    #[cfg_attr(optimized, inline(always))]
    fn add<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        simd.add_floats(a, b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(&self, simd: S, sum: S::Vector, _: usize, bias: i32, _: i32) -> f32 {
        let value = simd.total_floats(sum) + f32::from_bits(bias.cast_unsigned());
        let [low, high] = self.clamp;
        // Comparisons rather than `max` and `min`, which would drop a NaN.
        let value = if value < low { low } else { value };
        if value > high { high } else { value }
    }
}

/// Multiplies bytes with their zero points still in them, and corrects the sum afterwards. For an
/// input `x` and weights `w` with the zero points `zx` and `zw`:
///
/// ```text
/// sum((x - zx) * (w - zw)) = sum(x * w) - zw * sum(x) - zx * sum(w - zw)
/// ```
pub(super) struct Bytes<'a> {
    input: SignFlip,
    weights: SignFlip,
    /// A mantissa and an exponent, once or for each channel.
    multipliers: &'a [[i32; 2]],
    /// What the padding of the rows to whole vectors adds to each sum.
    padding_sum: i32,
    output: ByteRange,
}

impl<'a> Bytes<'a> {
    pub fn new(layer: &Dot<DotScaling>, memory: &Memory<'a>) -> Self {
        let scaling = layer.epilogue;
        let multiplier_count = if scaling.per_channel {
            layer.channels
        } else {
            1
        };
        let input = SignFlip::new(scaling.input, SIGNED_INPUT);
        let weights = SignFlip::new(scaling.weights, true);
        // The padding is stored zeros, which the conversions shift like any other byte.
        let padding_len = (VECTOR_BYTES - layer.depth % VECTOR_BYTES) % VECTOR_BYTES;
        Self {
            input,
            weights,
            multipliers: memory.table(scaling.multipliers, multiplier_count),
            padding_sum: padding_len as i32 * input.shift * weights.shift,
            output: scaling.output,
        }
    }
}

impl Arithmetic for Bytes<'_> {
    type Element = u8;
    type Operand<S: Simd> = S::Quads;

    const BLOCK_BYTES: usize = usize::MAX;

    #[cfg_attr(optimized, inline(always))]
    fn unpack_input<S: Simd>(&self, simd: S, stored: S::Vector) -> S::Quads {
        simd.input_quads(self.input.apply(simd, stored))
    }

    #[cfg_attr(optimized, inline(always))]
    fn unpack_weights<S: Simd>(&self, simd: S, stored: S::Vector) -> S::Quads {
        simd.weight_quads(self.weights.apply(simd, stored))
    }

    #[cfg_attr(optimized, inline(always))]
    fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: S::Quads,
        weights: S::Quads,
    ) -> S::Vector {
        simd.dot_quads(sum, input, weights)
    }

    #[cfg_attr(optimized, inline(always))]
    fn add<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        simd.add(a, b)
    }

    /// `-zw * sum(x)`
    #[cfg_attr(optimized, inline(always))]
    fn input_correction(&self, row: &[u8]) -> i32 {
        if self.weights.zero_point == 0 {
            return 0;
        }
        let sum = self.input.sum(row, SIGNED_INPUT);
        sum.wrapping_mul(self.weights.zero_point).wrapping_neg()
    }

    /// `-zx * sum(w - zw)`
    #[cfg_attr(optimized, inline(always))]
    fn weight_correction(&self, row: &[u8]) -> i32 {
        if self.input.zero_point == 0 {
            return 0;
        }
        let zero_points = self.weights.zero_point.wrapping_mul(row.len() as i32);
        let sum = self.weights.sum(row, true).wrapping_sub(zero_points);
        sum.wrapping_mul(self.input.zero_point).wrapping_neg()
    }

    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: S::Vector,
        channel: usize,
        bias: i32,
        correction: i32,
    ) -> u8 {
        let [mantissa, exponent] = self.multipliers[channel.min(self.multipliers.len() - 1)];
        let products = simd.total(sum).wrapping_sub(self.padding_sum);
        let sum = products.wrapping_add(correction).wrapping_add(bias);
        self.output.byte(scalar::rescale(sum, mantissa, exponent))
    }
}

/// Turns an operand's bytes into the `i8` or `u8` that the instruction multiplies.
#[derive(Clone, Copy)]
struct SignFlip {
    /// What it adds to each value: 0, 128 or -128. The last two flip a byte's top bit.
    shift: i32,
    /// Of the converted bytes.
    zero_point: i32,
}

impl SignFlip {
    fn new(stored: DotOperand, to_signed: bool) -> Self {
        let shift = match (stored.unsigned, to_signed) {
            (true, true) => -128,
            (false, false) => 128,
            _ => 0,
        };
        Self {
            shift,
            zero_point: stored.zero_point.wrapping_add(shift),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn apply<S: Simd>(self, simd: S, stored: S::Vector) -> S::Vector {
        let flips = i32::from_ne_bytes([self.shift as u8; 4]);
        simd.xor(stored, simd.splat(flips))
    }

    /// The sum of some `stored` bytes once they are converted. `to_signed` is as it was for `new`.
    #[cfg_attr(optimized, inline(always))]
    fn sum(self, stored: &[u8], to_signed: bool) -> i32 {
        // CPUs sum `u8` fastest, so an `i8` is summed as the `u8` that is 128 more.
        let lift: u8 = if to_signed { 128 } else { 0 };
        let flip = self.shift as u8 ^ lift;
        let lifts = i32::from(lift).wrapping_mul(stored.len() as i32);
        let mut sum = lifts.wrapping_neg();
        for byte in stored {
            sum = sum.wrapping_add((byte ^ flip).into());
        }
        sum
    }
}
