//! Operators that take or give `complex64`. Such a tensor is floats, with a last axis for the real
//! and the imaginary part.

use super::shapes;
use crate::compose::x;
use crate::error::ensure;
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::{Less, Max};
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::{Abs, Sqrt};
use crate::ir::{Expr, Fourier, Size, TensorType, Value};
use crate::{Error, Result};

/// A complex input, and the type of each of its parts.
fn input(cx: &mut OperatorContext<'_, '_>, position: usize) -> Result<(Value, TensorType)> {
    let Contents::Complex(pairs) = cx.contents(position)? else {
        return Err(Error::new(format!(
            "input {position} has no complex numbers"
        )));
    };
    let mut sizes = cx.sizes(pairs);
    sizes.pop();
    Ok((pairs, TensorType::new(F32, sizes)))
}

fn part(operand: usize, last_axis: usize, index: impl Into<Expr>) -> Expr {
    Expr::pick(operand, last_axis, index.into())
}

/// The transform over the last two axes, of which the second keeps half of its bins.
pub(super) fn rfft_2d(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (signal, ty) = cx.input(0)?;
    let rank = ty.shape.len();
    let [rows, columns] = cx.counts(1)?[..] else {
        return Err(Error::new("it needs two lengths"));
    };
    ensure!(rank >= 2, "{ty} has no rows and columns");
    let forward = |is_real| Fourier {
        is_inverse: false,
        is_real,
    };
    let bins = cx.fourier(forward(true), signal, rank - 1, columns)?;
    let bins = cx.fourier(forward(false), bins, rank - 2, rows)?;
    Ok(vec![Contents::Complex(bins)])
}

/// A real function of the real and the imaginary part.
pub(super) fn to_real(
    cx: &mut OperatorContext<'_, '_>,
    function: fn([Expr; 2]) -> Expr,
) -> Result<Value> {
    let (pairs, ty) = input(cx, 0)?;
    let parts = [0, 1].map(|index| part(0, ty.shape.len(), index));
    let reals = cx.map_f32(&[pairs], function(parts))?;
    cx.reshape(reals, ty.sizes())
}

/// The parts are scaled where their squares would overflow or vanish.
pub(super) fn magnitude(parts: [Expr; 2]) -> Expr {
    const FAR: f32 = (1_u64 << 60) as f32;
    const FACTOR: f32 = (1_u128 << 90) as f32;

    let [real, imaginary] = parts;
    let larger = real
        .clone()
        .apply(Abs)
        .with(Max, imaginary.clone().apply(Abs));
    let if_small = larger.clone().with(Less, 1.0 / FAR).select(FACTOR, 1.0);
    let scale = larger.with(Less, FAR).select(if_small, 1.0 / FACTOR);
    let square = |part: Expr| (part.clone() * scale.clone()) * (part * scale.clone());
    (square(real) + square(imaginary)).apply(Sqrt) / scale
}

/// `sizes` works the new shape out from the type of a part.
pub(super) fn reshaped(
    cx: &mut OperatorContext<'_, '_>,
    sizes: shapes::NewSizes,
) -> Result<Vec<Contents>> {
    let (pairs, ty) = input(cx, 0)?;
    let mut sizes = sizes(cx, &ty)?;
    sizes.push(2.into());
    Ok(vec![Contents::Complex(cx.reinterpreted(pairs, &sizes)?)])
}

/// To the real part, or from it.
pub(super) fn cast(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    if !cx.output_info()?.is_complex() {
        return Ok(vec![Contents::Value(to_real(cx, |[real, _]| real)?)]);
    }
    let (reals, ty) = cx.input(0)?;
    let reals = cx.reshape(reals, [ty.sizes(), vec![Size::ONE]].concat())?;
    let is_imaginary = cx.table([0, 1], 0)?;
    let pairs = cx.map_f32(&[reals, is_imaginary], x(1).select(0.0, x(0)))?;
    Ok(vec![Contents::Complex(pairs)])
}

pub(super) fn mul(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    ensure!(
        cx.options.code("fused_activation_function")? == 0,
        "complex numbers cannot have an activation"
    );
    let (left, left_type) = input(cx, 0)?;
    let (right, right_type) = input(cx, 1)?;
    let is_imaginary = cx.table([0, 1], 0)?;
    let first = |index: i32| part(0, left_type.shape.len(), index);
    let second = |index: Expr| part(1, right_type.shape.len(), index);
    let sign = x(2).select(1.0, -1.0);
    let product = first(0) * second(x(2)) + sign * first(1) * second(Expr::from(1) - x(2));
    let pairs = cx.map_f32(&[left, right, is_imaginary], product)?;
    Ok(vec![Contents::Complex(pairs)])
}
