//! Operators as formulas over the graph's primitives. Importers build them here, so each is written
//! once; a back end that has a tuned kernel for one recognizes it here.

mod activations;
mod addition;
pub(crate) mod exponential;
mod extremes;
pub mod resize;
mod sum_rescale;
mod tables;

pub use activations::{elu, gelu, hard_sigmoid, hard_swish, leaky_relu, rsqrt, silu, softplus};
pub use addition::{Addition, ScaledSum};
pub use exponential::exponential_table;
pub use extremes::candidate_index;
pub use sum_rescale::{SumRescale, SumRounding};
pub use tables::{hard_swish_byte, logistic_table, sampled, squashed_byte};

use crate::ir::BinaryOp::{Less, MultiplyFractions, ShiftLeft, ShiftRight};
use crate::ir::{BinaryOp, Bounds, ElementType, Expr, Multiplier, Scalar, TensorType, UnaryOp};
use crate::{Error, Result};

/// A scale and a zero point.
pub type Affine = (f32, i32);

/// The one scale and zero point that an activation must have.
pub fn affine(ty: &TensorType, role: &str) -> Result<Affine> {
    ty.per_tensor().ok_or_else(|| match ty.quantization {
        Some(_) => Error::unsupported(format!("its {role} has a scale per channel")),
        None => Error::new(format!(
            "its {role} is {ty}, but has no scale and zero point"
        )),
    })
}

/// The product of two numbers, of which one has 31 fraction bits.
pub fn times(a: Expr, b: impl Into<Expr>) -> Expr {
    a.with(MultiplyFractions, b)
}

/// Shifts a number that is not negative to the left, and saturates at `i32::MAX`.
pub fn saturating_shift(value: Expr, bits: impl Into<Expr>) -> Expr {
    let bits = bits.into();
    Expr::from(i32::MAX)
        .with(ShiftRight, bits.clone())
        .with(Less, value.clone())
        .select(i32::MAX, value.with(ShiftLeft, bits))
}

/// The low bits of an `i32`, where a store would saturate.
pub fn wrapped(value: Expr, element: ElementType) -> Expr {
    let spare = 32 - 8 * element.size() as i32;
    match element {
        ElementType::U8 => value.with(BinaryOp::And, 255),
        _ if spare > 0 => value.with(ShiftLeft, spare).with(ShiftRight, spare),
        _ => value,
    }
}

/// A mantissa with 15 fraction bits, as the kernels of `i16` have it.
pub fn short_mantissa(multiplier: Multiplier) -> i32 {
    multiplier.mantissa.saturating_add(1 << 15) >> 16
}

/// Rescales an `i64` by a [`short_mantissa`], and rounds once with ties upward.
pub fn narrow_rescale(sum: Expr, mantissa: Expr, exponent: Expr) -> Expr {
    let one = Scalar::Wide(1);
    let bits = (Expr::from(14) - exponent).apply(UnaryOp::ToWide);
    let doubled = (sum * mantissa.apply(UnaryOp::ToWide)).with(ShiftRight, bits);
    (doubled + one).with(ShiftRight, one)
}

/// From a real number to an integer, which the store saturates.
pub fn quantize(real: Expr, scale: Expr, zero_point: Expr) -> Expr {
    ((real / scale).apply(UnaryOp::Round) + zero_point).apply(UnaryOp::ToInt)
}

/// The scale and zero point, if `expr` is [`quantize`] of `x0` by two literals.
pub fn recognize_quantize(expr: &Expr) -> Option<Affine> {
    let [Scalar::Float(scale), Scalar::Float(zero_point)] = Numbers::of(expr).literals[..] else {
        return None;
    };
    let plain = scale > 0.0 && zero_point.fract() == 0.0 && zero_point.abs() < 256.0;
    (plain && *expr == quantize(Expr::Operand(0), scale.into(), zero_point.into()))
        .then_some((scale, zero_point as i32))
}

pub fn dequantize(integer: Expr, scale: Expr, zero_point: Expr) -> Expr {
    (integer - zero_point).apply(UnaryOp::ToFloat) * scale
}

/// An integer times a factor, for a result that is stored in at most 16 bits.
///
/// A tensor that was all zeros in calibration gets a tiny scale, and its factor may then be past
/// any [`Multiplier`]. TFLite's shift is undefined there. Every integer but 0 saturates the result.
pub fn rescaled(integer: Expr, factor: f64) -> Result<Expr> {
    if Multiplier::is_too_large(factor) {
        return Ok(integer.clamp((-1..=1).into()) * (1 << 30));
    }
    Ok(integer.rescale(Multiplier::nearest(factor)?))
}

/// From one quantization to another, in integers alone.
pub fn requantize(integer: Expr, from: Affine, to: Affine, result: ElementType) -> Result<Expr> {
    let (from_scale, from_zero) = from;
    let (to_scale, to_zero) = to;
    let centred = integer - from_zero;
    let factor = f64::from(from_scale) / f64::from(to_scale);
    let steps = if result.size() <= 2 {
        rescaled(centred, factor)?
    } else {
        centred.rescale(Multiplier::nearest(factor)?)
    };
    Ok(steps + to_zero)
}

/// From `i8` to `u8` or back, by flipping the top bit.
pub fn flip_sign(to: ElementType) -> Expr {
    if to == ElementType::U8 {
        Expr::Operand(0) + 128
    } else {
        Expr::Operand(0) - 128
    }
}

/// Real bounds as the integers nearest to them.
pub fn quantize_bounds(bounds: Bounds, (scale, zero_point): Affine) -> Bounds {
    let nearest = |real: f64| f64::from((real as f32 / scale).round()) + f64::from(zero_point);
    Bounds {
        low: nearest(bounds.low),
        high: nearest(bounds.high),
    }
}

/// The numbers in an expression, left to right. A formula is recognized by building it again from
/// them, so that no pattern can drift from its formula.
#[derive(Default)]
struct Numbers {
    literals: Vec<Scalar>,
    multipliers: Vec<Multiplier>,
}

impl Numbers {
    fn of(expr: &Expr) -> Self {
        let mut numbers = Self::default();
        expr.visit(&mut |part| match *part {
            Expr::Literal(literal) => numbers.literals.push(literal),
            Expr::Unary(UnaryOp::Rescale(multiplier), _) => numbers.multipliers.push(multiplier),
            _ => {}
        });
        numbers
    }
}
