//! The fixed-point exponential of TFLite's 8-bit softmax, worked out for every possible argument.

use crate::Result;
use crate::error::ensure_supported;
use crate::eval::integer::{multiply_fractions, shift_rounding};
use crate::ir::Multiplier;

/// Arguments have 5 bits before the point and this many after it.
const FRACTION_BITS: i32 = 26;

/// `exp(-1/4)`, `exp(-1/2)`, `exp(-1)` and so on to `exp(-16)`. These and the next two have 31 fraction bits.
pub(crate) const POWERS: [i32; 7] = [
    1_672_461_947,
    1_302_514_674,
    790_015_084,
    290_630_308,
    39_332_535,
    720_401,
    242,
];
pub(crate) const EXP_OF_MINUS_EIGHTH: i32 = 1_895_147_668;
pub(crate) const THIRD: i32 = 715_827_883;

/// `exp(-beta * scale * distance)` with 31 fraction bits, for distances from 0 to 255.
pub fn exponential_table(beta: f32, scale: f32) -> Result<Vec<i32>> {
    let factor = f64::from(beta) * f64::from(scale) * f64::from(1 << FRACTION_BITS);
    ensure_supported!(
        factor > 1.0,
        "beta {beta} times the input's scale {scale} must be above 2^-26"
    );
    let (mantissa, exponent) = Multiplier::split(factor.min(f64::from(i32::MAX)));
    // Beyond this distance the argument would not fit, and its exponential counts as zero.
    let furthest: i32 = (31 << FRACTION_BITS) >> exponent;
    let mut table = vec![0; 256];
    for (distance, entry) in (0..=furthest).zip(&mut table) {
        let argument = multiply_fractions(-distance << exponent, mantissa);
        *entry = exp_of_negative(argument, FRACTION_BITS);
    }
    Ok(table)
}

/// Splits the argument into whole quarters and a rest in [-1/4, 0), and multiplies their
/// exponentials.
pub(super) fn exp_of_negative(argument: i32, fraction_bits: i32) -> i32 {
    if argument == 0 {
        return i32::MAX;
    }
    let quarter = 1 << (fraction_bits - 2);
    let rest = argument.rem_euclid(quarter) - quarter;
    let quarters = (rest - argument) / quarter;
    let mut product = exp_near_zero(rest << (31 - fraction_bits));
    for (bit, power) in POWERS.into_iter().enumerate() {
        if quarters >> bit & 1 == 1 {
            product = multiply_fractions(product, power);
        }
    }
    product
}

/// Four terms of the Taylor series around -1/8, for an argument in [-1/4, 0) with 31 fraction bits.
fn exp_near_zero(argument: i32) -> i32 {
    let x = argument + (1 << 28);
    let square = multiply_fractions(x, x);
    let cube = multiply_fractions(square, x);
    let fourth = multiply_fractions(square, square);
    // x^2 / 2 + x^3 / 6 + x^4 / 24
    let higher_terms = shift_rounding(
        multiply_fractions(shift_rounding(fourth, 2) + cube, THIRD) + square,
        1,
    );
    EXP_OF_MINUS_EIGHTH + multiply_fractions(EXP_OF_MINUS_EIGHTH, x + higher_terms)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_close_to_the_true_exponential() {
        for scale in [0.003_f32, 0.1, 2.0, 100.0] {
            for (distance, entry) in super::exponential_table(1.0, scale)
                .unwrap()
                .into_iter()
                .enumerate()
            {
                let exact = (-f64::from(scale) * distance as f64).exp();
                assert!(
                    (f64::from(entry) / 2_f64.powi(31) - exact).abs() < 1e-6,
                    "{scale} * {distance}"
                );
            }
        }
    }
}
