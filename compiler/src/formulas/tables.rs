//! TFLite's quantized activations that are worked out for each argument, or for each of 513.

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

/// A real function of `x0` at every 128th `i16`, each entry moved likewise.
pub fn sampled(function: &Expr, input: Affine, output: Affine) -> Vec<i16> {
    let ends = |(scale, zero_point): Affine| {
        [i16::MIN, i16::MAX].map(|end| scale * (i32::from(end) - zero_point) as f32)
    };
    let ([first, last], [low, high]) = (ends(input), ends(output));
    let step = (last - first) / 512.0;
    let steps = |real: f32| {
        evaluate_expr(function, &|_| Scalar::Float(real)).float() * (65536.0 / (high - low))
    };
    let entry = |index: i16| {
        let start = first + f32::from(index) * step;
        let (own, next) = (
            steps(start).round(),
            steps(first + f32::from(index + 1) * step),
        );
        own - ((((next + own) / 2.0).round() - steps(start + step / 2.0).round()) / 2.0).round()
    };
    (0..512)
        .map(entry)
        .chain([steps(last).round()])
        .map(|value| value as i16)
        .collect()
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
    // Reading it with one fraction bit less doubles it.
    let inverse =
        estimate_inverse(exp_of_negative(-argument.abs(), if is_tanh { 26 } else { 27 }).into());
    Ok(match (is_tanh, argument.signum()) {
        (_, 0) => 0,
        (true, sign) => shift_rounding(sign * (inverse - (1 << 29)).saturating_mul(4), 24),
        (false, 1) => shift_rounding(inverse.saturating_mul(2), 23) - 128,
        (false, _) => shift_rounding(i32::MAX - inverse.saturating_mul(2), 23) - 128,
    })
}

/// Hard swish in 16-bit fixed point, as the product of the input and a ramp from 0 to 1.
pub fn hard_swish_byte(byte: i32, input: Affine, output: Affine) -> Result<i32> {
    let (fine, fine_scale) = ((byte - input.1) * 128, input.0 / 128.0);
    let [scaling, ramp] =
        [output.0, 3.0 / 32768.0].map(|scale| Multiplier::nearest((fine_scale / scale).into()));
    let (scaling, ramp) = (scaling?, ramp?);
    ensure_supported!(
        scaling.exponent <= 0,
        "the output's scale {} is too fine for the input's",
        output.0
    );
    let times =
        |value: i32, multiplier| (value * super::short_mantissa(multiplier) + (1 << 14)) >> 15;
    let doubled =
        |value: i32, count: i32| (i64::from(value) << count.max(0)).clamp(-32768, 32767) as i32;
    let signed = doubled(
        times(doubled(fine, ramp.exponent - 1), ramp),
        ramp.exponent.min(1),
    );
    let share = (shift_rounding(signed, (-ramp.exponent).max(0)) + (1 << 15)) >> 1;
    Ok(shift_rounding(share * times(fine, scaling) / (1 << 15), -scaling.exponent) + output.1)
}
