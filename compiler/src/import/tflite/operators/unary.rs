//! Unary elementwise operators.

use crate::Result;
use crate::compose::{AffineParts, ArgumentScale, Sigmoid, stored_zero, x};
use crate::error::ensure_supported;
use crate::formulas::{self, Affine, affine, dequantize, rescaled, times};
use crate::import::tflite::context::{OperatorContext, is_quantized, stored_bounds};
use crate::ir::BinaryOp::{Equal, Less, Max, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{I8, I16, U8};
use crate::ir::UnaryOp::{Abs, Logistic, Round, Sqrt, Tanh, ToInt};
use crate::ir::{Bounds, Data, Expr, Multiplier, Scalar, Value};

/// An expression of the stored numbers.
pub(super) fn plain(cx: &mut OperatorContext<'_, '_>, expr: Expr) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    cx.map(&[value], expr, input.element)
}

/// The quantization of the input and of the output, or `None` for plain numbers.
fn scales(cx: &mut OperatorContext<'_, '_>) -> Result<Option<(Affine, Affine)>> {
    let input = cx.input_type(0)?;
    if !is_quantized(&input) {
        return Ok(None);
    }
    Ok(Some((affine(&input, "input")?, cx.result_affine()?)))
}

fn ratio(from: Affine, to: Affine) -> f64 {
    f64::from(from.scale()) / f64::from(to.scale())
}

/// A function of real numbers. For quantized ones, it becomes a lookup table.
pub(super) fn real(cx: &mut OperatorContext<'_, '_>, function: Expr) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let Some((from, to)) = scales(cx)? else {
        return plain(cx, function);
    };
    if input.element == I16 {
        return cx.interpolate(value, &formulas::sampled(&function, from, to));
    }
    let argument = dequantize(x(0), from.scale().into(), from.zero_point().into());
    let scaled = function.substituted(0, &argument) * (1.0 / to.scale()).min(f32::MAX);
    // The maximum also turns a NaN into the lowest stored number.
    let rounded = scaled.apply(Round).with(Max, -1e9);
    plain(cx, (rounded + to.zero_point() as f32).apply(ToInt))
}

pub(super) fn gelu(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let is_approximate = cx.options.flag("approximate")?;
    real(cx, formulas::gelu(is_approximate))
}

/// Looks each stored byte up in a table of `function`.
fn tabulated(
    cx: &mut OperatorContext<'_, '_>,
    function: &dyn Fn(i32) -> Result<i32>,
) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let mut entries = Vec::new();
    for byte in input.element.range() {
        entries.push(Scalar::Int(function(byte)?));
    }
    let entries = Data::from_scalars(input.element, entries.into_iter());
    let table = cx.constant(input.element, &[256], entries.bytes())?;
    let index = x(0) - *input.element.range().start();
    let results = cx.map(&[value, table], Expr::pick(1, 0, index), input.element)?;
    cx.reshape(results, input.sizes())
}

pub(super) fn abs(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let needs_scales =
        cx.input_type(0)?.quantization.is_some() || cx.result_format()?.element == I8;
    if needs_scales && let Some((from, to)) = scales(cx)? {
        let magnitude = (x(0) - from.zero_point()).apply(Abs);
        return plain(cx, rescaled(magnitude, ratio(from, to))? + to.zero_point());
    }
    plain(cx, x(0).apply(Abs))
}

pub(super) fn neg(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let input = cx.input_type(0)?;
    let result = cx.result_format()?;
    // LiteRT negates the stored numbers.
    let is_plain = input.per_tensor() == result.per_tensor() && stored_zero(&input) == 0;
    ensure_supported!(
        is_plain,
        "its input and output need one scale, and a zero point of 0"
    );
    plain(
        cx,
        formulas::wrapped(x(0) * Scalar::of(input.element.domain(), -1), input.element),
    )
}

pub(super) fn sign(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let domain = cx.input_type(0)?.element.domain();
    let [below, zero, above] = [-1, 0, 1].map(|value| Expr::from(Scalar::of(domain, value)));
    plain(
        cx,
        x(0).with(Less, zero.clone())
            .select(below, zero.clone().with(Less, x(0)).select(above, zero)),
    )
}

pub(super) fn relu(cx: &mut OperatorContext<'_, '_>, low: f64, high: f64) -> Result<Value> {
    let bounds = stored_bounds(Bounds { low, high }, &cx.result_format()?)?;
    let value = match scales(cx)? {
        Some((from, to)) if from != to => {
            rescaled(x(0) - from.zero_point(), ratio(from, to))? + to.zero_point()
        }
        _ => x(0),
    };
    plain(cx, value.clamp(bounds))
}

pub(super) fn leaky_relu(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let slope = cx.options.float("alpha")?;
    let Some((from, to)) = scales(cx)? else {
        return plain(cx, formulas::leaky_relu(slope.into()));
    };
    let centered = || x(0) - from.zero_point();
    let sign = if slope < 0.0 { -1 } else { 1 };
    let negative = rescaled(
        centered(),
        f64::from(from.scale()) * f64::from(slope.abs()) / f64::from(to.scale()),
    )? * sign;
    plain(
        cx,
        centered()
            .with(Less, 0)
            .select(negative, rescaled(centered(), ratio(from, to))?)
            + to.zero_point(),
    )
}

pub(super) fn hard_swish(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    match scales(cx)? {
        None => plain(cx, formulas::hard_swish()),
        Some((from, to)) => tabulated(cx, &|byte| formulas::hard_swish_byte(byte, from, to)),
    }
}

pub(super) fn sigmoid(cx: &mut OperatorContext<'_, '_>, function: Sigmoid) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let is_tanh = function == Sigmoid::Tanh;
    let (from, to) = match scales(cx)? {
        Some(scales) if input.element != U8 => scales,
        _ => return real(cx, x(0).apply(if is_tanh { Tanh } else { Logistic })),
    };
    match (input.element, function) {
        (I16, _) => check_output(to, 32768.0, 0)?,
        (_, Sigmoid::Tanh) => check_output(to, 128.0, 0)?,
        (_, Sigmoid::Logistic) => check_output(to, 256.0, -128)?,
    }
    if input.element == I8 {
        return tabulated(cx, &|byte| formulas::squashed_byte(byte, from, is_tanh));
    }
    ensure_supported!(
        from.zero_point() == 0,
        "its i16 input has the zero point {}, not 0",
        from.zero_point()
    );
    cx.sigmoid_i16(value, argument_scale(from.scale(), function)?, function)
}

/// How TFLite's `i16` kernel rescales an input with this scale.
fn argument_scale(scale: f32, function: Sigmoid) -> Result<ArgumentScale> {
    // It takes a scale that is close to one of these powers of two as that power.
    let is_near = |power: f64| (libm::log2(scale.into()) - power).abs() < 1e-3;
    if is_near(-12.0) {
        return Ok(ArgumentScale::power_of_two(-12));
    }
    if is_near(-11.0) && function == Sigmoid::Tanh {
        return Ok(ArgumentScale::power_of_two(-11));
    }
    let mut factor = f64::from(scale) * 12288.0;
    let mut shift = 0;
    while factor <= 32767.0 / 2.0 && shift < 30 {
        factor *= 2.0;
        shift += 1;
    }
    ensure_supported!(factor < 65536.0, "its input cannot have the scale {scale}");
    Ok(ArgumentScale {
        factor: factor as i32,
        shift,
    })
}

/// Some kernels give the scale `1 / denominator` and the zero point `zero`, whatever the file says.
pub(super) fn check_output(output: Affine, denominator: f32, zero: i32) -> Result<()> {
    let (scale, zero_point) = output;
    ensure_supported!(
        zero_point == zero && (scale * denominator - 1.0).abs() <= 0.001,
        "its output must have the scale 1/{denominator} and the zero point {zero}, not {scale} and {zero_point}"
    );
    Ok(())
}

pub(super) fn sqrt(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let Some((from, to)) = scales(cx)? else {
        return plain(cx, x(0).apply(Sqrt));
    };
    let scaled =
        dequantize(x(0), from.scale().into(), from.zero_point().into()).apply(Sqrt) / to.scale();
    plain(
        cx,
        scaled.apply(ToInt).clamp((0..=1 << 20).into()) + to.zero_point(),
    )
}

pub(super) fn rsqrt(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    /// The fraction bits of the inverse root.
    const BITS: i32 = 20;

    let (value, input) = cx.input(0)?;
    let Some((from, to)) = scales(cx)? else {
        return plain(cx, formulas::rsqrt());
    };
    let Multiplier { mantissa, exponent } =
        Multiplier::nearest(1.0 / (f64::from(from.scale()).sqrt() * f64::from(to.scale())))?;
    // For bytes, the formula runs on all 256 arguments, and constant folding makes that a table.
    let arguments = if input.element == I8 {
        cx.table(-128..128, 0)?
    } else {
        value
    };
    let centered = cx.map_i32(&[arguments], (x(0) - from.zero_point()).with(Max, 0))?;
    let [inverse, shift] = cx.inverse_sqrt(centered)?;
    let root = times(Expr::from(1).with(ShiftLeft, Expr::from(BITS) - x(2)), x(1));
    let scaled = times(root.with(ShiftLeft, exponent - BITS), mantissa)
        .with(ShiftRounding, BITS - exponent)
        + to.zero_point();
    let results = cx.map(
        &[centered, inverse, shift],
        x(0).with(Equal, 0).select(i32::MAX, scaled),
        input.element,
    )?;
    if input.element == I16 {
        return Ok(results);
    }
    let results = cx.map(&[value, results], Expr::pick(1, 0, x(0) + 128), I8)?;
    cx.reshape(results, input.sizes())
}
