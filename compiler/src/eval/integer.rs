//! TFLite's integer roundings, spelled out as divisions. The runtime has its own, in shifts.

use crate::ir::Multiplier;

/// `a * b / 2^31`, with ties upward.
pub fn multiply_fractions(a: i32, b: i32) -> i32 {
    let nearest = (i64::from(a) * i64::from(b) + (1 << 30)).div_euclid(1 << 31);
    i32::try_from(nearest).unwrap_or(i32::MAX)
}

/// `dividend / divisor`, with ties away from zero.
pub fn divide_rounding(dividend: i64, divisor: i64) -> i32 {
    (dividend.signum() * ((dividend.abs() + divisor / 2) / divisor)) as i32
}

/// `value / 2^bits`, with ties away from zero.
pub fn shift_rounding(value: i32, bits: i32) -> i32 {
    divide_rounding(value.into(), 1 << bits)
}

pub fn rescale(value: i32, Multiplier { mantissa, exponent }: Multiplier) -> i32 {
    let lifted = value.wrapping_mul(1 << exponent.max(0));
    shift_rounding(multiply_fractions(lifted, mantissa), (-exponent).max(0))
}

pub fn scramble(number: i64) -> i64 {
    let mut bits = number.cast_unsigned();
    for (distance, factor) in [
        (30, 0xBF58_476D_1CE4_E5B9),
        (27, 0x94D0_49BB_1331_11EB),
        (31, 1),
    ] {
        bits = (bits ^ bits >> distance).wrapping_mul(factor);
    }
    bits.cast_signed()
}
