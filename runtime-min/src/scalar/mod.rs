//! Arithmetic on single values, for kernels and generated loops.

#![allow(
    missing_docs,
    reason = "the compiler's `UnaryOp` and `BinaryOp` define the operators"
)]

/// The operators that every domain has.
macro_rules! ordered {
    ($ty:ty) => {
        #[inline]
        pub fn min(a: $ty, b: $ty) -> $ty {
            if a < b { a } else { b }
        }

        #[inline]
        pub fn max(a: $ty, b: $ty) -> $ty {
            if a > b { a } else { b }
        }

        #[inline]
        pub fn less(a: $ty, b: $ty) -> i32 {
            (a < b).into()
        }

        #[inline]
        pub fn less_equal(a: $ty, b: $ty) -> i32 {
            (a <= b).into()
        }

        #[inline]
        pub fn equal(a: $ty, b: $ty) -> i32 {
            (a == b).into()
        }

        #[inline]
        pub fn select(condition: i32, chosen: $ty, otherwise: $ty) -> $ty {
            if condition != 0 { chosen } else { otherwise }
        }
    };
}

pub mod double;
pub mod float;
mod folds;
mod integers;
pub mod sums;

pub use folds::Folding;
pub use integers::{int, wide};

/// A positive real factor, `mantissa * 2^(exponent - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiplier {
    /// Between 2^30 and 2^31, or 0.
    pub mantissa: i32,
    /// Between -31 and 30.
    pub exponent: i32,
}

/// `value * mantissa * 2^(exponent - 31)`, rounded twice as in TFLite Micro: first the product's
/// high half with ties upward, then the shift with ties away from zero.
#[inline]
pub fn rescale(value: i32, mantissa: i32, exponent: i32) -> i32 {
    let left = exponent.clamp(0, 31);
    let right = -exponent.clamp(-31, 0);
    shift_rounding(multiply_fractions(value << left, mantissa), right as u32)
}

/// The product of two numbers with 31 fraction bits, with ties upward. At most one may be -1.
#[inline]
pub(crate) fn multiply_fractions(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32
}

/// `value / 2^bits` with ties away from zero.
#[inline]
pub(crate) fn shift_rounding(value: i32, bits: u32) -> i32 {
    // Vectors hold twice as many lanes of 32 bits, and AVX2 cannot shift signed ones of 64.
    if cfg!(any(x86_vectors, arm_vectors, wasm_vectors)) {
        let doubled = value.unsigned_abs().unbounded_shr(bits.wrapping_sub(1));
        let magnitude = ((doubled + 1) >> 1).cast_signed();
        let rounded = if value < 0 { -magnitude } else { magnitude };
        return if bits == 0 { value } else { rounded };
    }
    let half = (1_i64 << bits) >> 1;
    ((i64::from(value) + half - i64::from(value < 0 && bits > 0)) >> bits) as i32
}

/// The value of an IEEE half-precision float.
#[inline]
pub fn widen_f16(bits: u16) -> f32 {
    let sign = u32::from(bits & 0x8000) << 16;
    let magnitude = u32::from(bits & 0x7FFF);
    let widened = match magnitude >> 10 {
        // Zero or subnormal.
        0 => (magnitude as f32 / (1 << 24) as f32).to_bits(),
        // Infinite or NaN.
        31 => 0x7F80_0000 | magnitude << 13,
        _ => (magnitude + ((127 - 15) << 10)) << 13,
    };
    f32::from_bits(sign | widened)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f16_widens_exactly() {
        let expected = [
            1.0,
            -2.5,
            65504.0,
            5.9604645e-8,
            6.1035156e-5,
            f32::NEG_INFINITY,
        ];
        assert_eq!(
            [0x3C00, 0xC100, 0x7BFF, 0x0001, 0x0400, 0xFC00].map(widen_f16),
            expected
        );
        assert!(widen_f16(0x7E00).is_nan());
    }

    #[test]
    fn a_shift_rounds_ties_away_from_zero() {
        for bits in 0..=33 {
            let tie = ((1_i64 << bits) >> 1) as i32;
            for near in [0, tie, tie.wrapping_neg(), tie.wrapping_mul(3), i32::MIN] {
                for value in [-1, 0, 1].map(|step| near.wrapping_add(step)) {
                    let exact = libm::round(f64::from(value) / (1_i64 << bits) as f64);
                    assert_eq!(shift_rounding(value, bits), exact as i32, "{value} {bits}");
                }
            }
        }
    }

    #[test]
    fn rescale_rounds_twice() {
        let quarter = |value| rescale(value, 1 << 30, -1);
        // 5/4 is nearest to 1, but 5/2 rounds to 3 first, and 3/2 to 2.
        assert_eq!([5, 4, 2, -2, -5, -6].map(quarter), [2, 1, 1, -1, -1, -2]);
        assert_eq!(rescale(-7, 3 << 29, 2), -21);
        assert_eq!(rescale(i32::MAX, i32::MAX, -31), 1);
    }
}
