//! From 32-bit sums to 8-bit outputs, a vector at a time, bit for bit as [`scalar::rescale`].

use crate::scalar::{self, Multiplier};
use crate::simd::{LANES, Narrowing, Simd};

/// The 8-bit values that a layer produces. All three numbers are those of the `i8` with the same
/// meaning, which for a `u8` is 128 less.
#[derive(Clone, Copy, Debug)]
pub struct ByteRange {
    /// Added before the clamp.
    pub zero_point: i8,
    /// The least and the greatest result.
    pub clamp: [i8; 2],
    /// Whether the result is stored as `u8`.
    pub unsigned: bool,
}

impl ByteRange {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn narrowing(self) -> Narrowing {
        let [low, high] = self.clamp;
        Narrowing {
            zero_point: self.zero_point,
            low,
            high,
            flip: if self.unsigned { 0x80 } else { 0 },
        }
    }

    /// The clamp as it applies before the zero point is added.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn centred(self) -> [i32; 2] {
        let zero_point = i32::from(self.zero_point);
        let [low, high] = self.clamp;
        [i32::from(low) - zero_point, i32::from(high) - zero_point]
    }

    /// Adds the zero point to a value, clamps it, and gives the byte to store.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn byte(self, value: i32) -> u8 {
        let [low, high] = self.centred();
        (value.max(low).min(high) + i32::from(self.zero_point)) as u8 ^ self.narrowing().flip
    }
}

/// Whether the vector form of rescaling is exact for values up to `magnitude`.
pub fn fits_vector_rescale(magnitude: u64, multiplier: Multiplier) -> bool {
    (-29..29).contains(&multiplier.exponent) && magnitude < 1 << (29 - multiplier.exponent.max(0))
}

/// A multiplier per lane, for values that pass [`fits_vector_rescale`].
///
/// With `t = floor(x * mantissa / 2^30)` and a right shift `s > 0`, the reference's two roundings
/// come to `(t + 1 + 2^s) >> (s + 1)`, with 2 less inside for a negative `x`. For `s = 0` they are
/// `(t + 1) >> 1`. And `t` is one high multiply of `4x`, which is why two bits must be spare.
#[derive(Clone, Copy)]
pub(super) struct Rescaler<S: Simd> {
    left_shift: S::Vector,
    mantissa: S::Vector,
    round_positive: S::Vector,
    round_negative: S::Vector,
    right_shift: S::Vector,
}

impl<S: Simd> Rescaler<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, mantissa: S::Vector, exponent: S::Vector) -> Self {
        let one = simd.splat(1);
        let two = simd.splat(2);
        let left = simd.max(exponent, simd.splat(0));
        let right = simd.sub(left, exponent);
        // 1 in the lanes that shift right, and 0 in the others.
        let shifts_right = simd.min(right, one);
        let round_positive = simd.add(simd.shift_left(shifts_right, right), one);
        let round_negative = simd.sub(round_positive, simd.add(shifts_right, shifts_right));
        Self {
            left_shift: simd.add(left, two),
            mantissa,
            round_positive,
            round_negative,
            right_shift: simd.add(right, one),
        }
    }

    /// The same multiplier in every lane, applied after a left shift by `bits`.
    #[cfg_attr(optimized, inline(always))]
    pub fn uniform(simd: S, multiplier: Multiplier, bits: i32) -> Self {
        let plain = Self::new(
            simd,
            simd.splat(multiplier.mantissa),
            simd.splat(multiplier.exponent),
        );
        Self {
            left_shift: simd.add(plain.left_shift, simd.splat(bits)),
            ..plain
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn apply(&self, simd: S, value: S::Vector) -> S::Vector {
        let product = simd.multiply_high(simd.shift_left(value, self.left_shift), self.mantissa);
        let rounding = simd.select(value, self.round_negative, self.round_positive);
        simd.shift_right(simd.add(product, rounding), self.right_shift)
    }
}

/// A rescale in one multiply-add, which the compiler has proved to give the same bits.
///
/// The integer accumulator starts at the bit pattern of `origin`. Read as a float, it is then
/// `origin` plus the true sum, so it needs no conversion. That holds while it stays where floats
/// are 1 apart. Beyond, it is still monotonic, which is enough since such results are clamped.
#[derive(Clone, Copy, Debug)]
pub struct FloatRescale {
    /// At most 1/2.
    pub slope: f32,
    /// At least [`Self::WHOLE`], and less than twice that.
    pub origin: f32,
}

impl FloatRescale {
    /// 2^23. Floats from here to twice as much are 1 apart, so adding it rounds to an integer.
    pub const WHOLE: f32 = scalar::float::WHOLE;

    /// A channel's words in a panel's header: the accumulator's start, the slope and the origin.
    pub fn header(self, bias: i32) -> [i32; 3] {
        let slope = self.slope.to_bits().cast_signed();
        let origin = self.origin.to_bits().cast_signed();
        [bias.wrapping_add(origin), slope, origin]
    }
}

/// A [`FloatRescale`] per lane.
#[derive(Clone, Copy)]
pub(super) struct FloatRescaler<S: Simd> {
    slope: S::Vector,
    origin: S::Vector,
    /// What the multiply-add gives for a sum of 0.
    zero: S::Vector,
}

impl<S: Simd> FloatRescaler<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, slope: S::Vector, origin: S::Vector) -> Self {
        let zero = simd.fused_multiply_add(simd.splat_float(FloatRescale::WHOLE), origin, slope);
        Self {
            slope,
            origin,
            zero,
        }
    }

    /// A negative sum gives minus the result of its magnitude. The compiler's proof covers that.
    #[cfg_attr(optimized, inline(always))]
    pub fn apply(&self, simd: S, sum: S::Vector) -> S::Vector {
        let mirrored = simd.sub(simd.add(self.origin, self.origin), sum);
        let whole = simd.splat_float(FloatRescale::WHOLE);
        let above = simd.fused_multiply_add(whole, sum, self.slope);
        let below = simd.fused_multiply_add(whole, mirrored, self.slope);
        simd.sub(simd.max(above, self.zero), simd.max(below, self.zero))
    }

    /// A cheaper form for a layer that clamps negative results away. Those are wrong here, but
    /// never above zero.
    #[cfg_attr(optimized, inline(always))]
    pub fn apply_rectified(&self, simd: S, sum: S::Vector) -> S::Vector {
        let whole = simd.splat_float(FloatRescale::WHOLE);
        simd.sub(simd.fused_multiply_add(whole, sum, self.slope), self.zero)
    }
}

/// Rescales values of any size, a lane at a time.
#[cold]
#[inline(never)]
pub(super) fn rescale_lanes(
    values: [i32; LANES],
    mantissas: [i32; LANES],
    exponents: [i32; LANES],
) -> [i32; LANES] {
    core::array::from_fn(|lane| scalar::rescale(values[lane], mantissas[lane], exponents[lane]))
}
