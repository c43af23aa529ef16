//! The entries of the lookup tables for TFLite's quantized activations.

use super::Affine;
use super::exponential::exp_of_negative;
use crate::Result;
use crate::error::ensure_supported;
use crate::eval::integer::{multiply_fractions, shift_rounding};
use crate::eval::{estimate_inverse, evaluate_expr};
use crate::ir::{Expr, Multiplier, Scalar};

/// The logistic function with 16 fraction bits, in steps of 1/24. Each entry is moved by half the
/// error of interpolating beside it.
pub fn logistic_table() -> impl Iterator<Item = i32> {
    let exact = |step: i32| 65536.0 / (1.0 + libm::exp(-f64::from(step) / 24.0));
    let entry =
        move |step| exact(step) + (exact(step) - (exact(step - 1) + exact(step + 1)) / 2.0) / 8.0;
    (0..255)
        .map(move |step| entry(step).round() as i32)
        .chain([65535])
}

/// A real function of `x0` at every 128th `i16`, which makes 513 entries. Each is moved by half the
/// error of interpolating to the next.
pub fn sampled(function: &Expr, input: Affine, output: Affine) -> Vec<i16> {
    let real_range = |(scale, zero_point): Affine| {
        [i16::MIN, i16::MAX].map(|end| scale * (i32::from(end) - zero_point) as f32)
    };
    let [first, last] = real_range(input);
    let [low, high] = real_range(output);
    let step = (last - first) / 512.0;
    let sample = |real: f32| {
        evaluate_expr(function, &|_| Scalar::Float(real)).float() * (65536.0 / (high - low))
    };
    let mut table = Vec::new();
    for index in 0..512_i16 {
        let start = first + f32::from(index) * step;
        let own = sample(start).round();
        let next = sample(first + f32::from(index + 1) * step);
        let interpolated_middle = ((next + own) / 2.0).round();
        let error = interpolated_middle - sample(start + step / 2.0).round();
        table.push((own - (error / 2.0).round()) as i16);
    }
    table.push(sample(last).round() as i16);
    table
}

/// The logistic function in steps of 1/256 from -128, or the hyperbolic tangent in steps of 1/128.
pub fn squashed_byte(byte: i32, (scale, zero_point): Affine, is_tanh: bool) -> Result<i32> {
    // Arguments have 27 fraction bits.
    let (mantissa, exponent) = Multiplier::split(f64::from(scale) * f64::from(1 << 27));
    ensure_supported!(
        (0..62).contains(&exponent),
        "its input cannot have the scale {scale}"
    );
    let centred = byte - zero_point;
    if i64::from(centred.abs()) >= (15_i64 << 27) >> exponent {
        return Ok(if centred > 0 { 127 } else { -128 });
    }
    let argument = multiply_fractions(centred << exponent, mantissa);
    // The tangent needs twice the argument, which is the same integer with one fraction bit less.
    let fraction_bits = if is_tanh { 26 } else { 27 };
    let inverse = estimate_inverse(exp_of_negative(-argument.abs(), fraction_bits).into());
    Ok(match (is_tanh, argument.signum()) {
        (_, 0) => 0,
        (true, sign) => shift_rounding(sign * (inverse - (1 << 29)).saturating_mul(4), 24),
        (false, 1) => shift_rounding(inverse.saturating_mul(2), 23) - 128,
        (false, _) => shift_rounding(i32::MAX - inverse.saturating_mul(2), 23) - 128,
    })
}

/// Hard swish in 16-bit fixed point, as the product of the input and a ramp from 0 to 1.
pub fn hard_swish_byte(byte: i32, input: Affine, output: Affine) -> Result<i32> {
    let (input_scale, input_zero) = input;
    let (output_scale, output_zero) = output;
    // The input with 7 more fraction bits.
    let fine = (byte - input_zero) * 128;
    let fine_scale = input_scale / 128.0;
    let to_output = Multiplier::nearest((fine_scale / output_scale).into())?;
    // On this scale, the ramp's ends at -3 and 3 are the ends of an `i16`.
    let to_ramp = Multiplier::nearest((fine_scale / (3.0 / 32768.0)).into())?;
    ensure_supported!(
        to_output.exponent <= 0,
        "the output's scale {output_scale} is too fine for the input's"
    );
    let times_mantissa =
        |value: i32, multiplier| (value * super::short_mantissa(multiplier) + (1 << 14)) >> 15;
    let shift_saturating =
        |value: i32, bits: i32| (i64::from(value) << bits.max(0)).clamp(-32768, 32767) as i32;

    // The last bit of a left shift comes after the product.
    let ramp = shift_saturating(fine, to_ramp.exponent - 1);
    let ramp = shift_saturating(times_mantissa(ramp, to_ramp), to_ramp.exponent.min(1));
    let ramp = shift_rounding(ramp, (-to_ramp.exponent).max(0));
    // From 0 to 1, with 15 fraction bits.
    let share = (ramp + (1 << 15)) >> 1;
    let product = share * times_mantissa(fine, to_output) / (1 << 15);
    Ok(shift_rounding(product, -to_output.exponent) + output_zero)
}
