//! Functions of one element.

use crate::Result;
use crate::compose::x;
use crate::error::ensure_supported;
use crate::formulas::{self, Affine, affine, dequantize, rescaled, times};
use crate::import::tflite::layer::{Layer, stored_bounds};
use crate::ir::BinaryOp::{Equal, Less, Max, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I8, I16, U8};
use crate::ir::UnaryOp::{Abs, Logistic, Round, Sqrt, Tanh, ToInt};
use crate::ir::{Bounds, Data, Expr, Multiplier, Scalar, Value};

/// An expression of the stored numbers.
pub(super) fn plain(layer: &mut Layer<'_, '_>, expr: Expr) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    layer.map(&[value], expr, input.element)
}

/// The quantization of the input and of the output, unless they are `f32` or as wide.
fn scales(layer: &mut Layer<'_, '_>) -> Result<Option<(Affine, Affine)>> {
    let input = layer.input(0)?.1;
    (input.element.size() < 4)
        .then(|| {
            Ok((
                affine(&input, "input")?,
                affine(&layer.result_kind()?, "output")?,
            ))
        })
        .transpose()
}

fn ratio(from: Affine, to: Affine) -> f64 {
    f64::from(from.0) / f64::from(to.0)
}

/// A function of real numbers. Quantized, it is a table of that function.
pub(super) fn real(layer: &mut Layer<'_, '_>, function: Expr) -> Result<Value> {
    let ((value, input), Some((from, to))) = (layer.input(0)?, scales(layer)?) else {
        return plain(layer, function);
    };
    if input.element == I16 {
        return layer.interpolate(value, &formulas::sampled(&function, from, to));
    }
    let steps = function.substituted(0, &dequantize(x(0), from.0.into(), from.1.into()))
        * (1.0 / to.0).min(f32::MAX);
    // The maximum also takes a NaN to the least number.
    plain(
        layer,
        (steps.apply(Round).with(Max, -1e9) + to.1 as f32).apply(ToInt),
    )
}

/// A table of a function of stored bytes.
fn tabulated(layer: &mut Layer<'_, '_>, function: impl Fn(i32) -> Result<i32>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let entries: Vec<_> = input
        .element
        .range()
        .map(|byte| function(byte).map(Scalar::Int))
        .collect::<Result<_>>()?;
    let table = layer.constant(
        input.element,
        &[256],
        Data::from_scalars(input.element, entries.into_iter()).bytes(),
    )?;
    let results = layer.map(
        &[value, table],
        Expr::pick(1, 0, x(0) - *input.element.range().start()),
        input.element,
    )?;
    layer.reshape(results, input.shape)
}

pub(super) fn abs(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let is_plain = layer.input(0)?.1.quantization.is_none() && layer.result_kind()?.element != I8;
    match if is_plain { None } else { scales(layer)? } {
        None => plain(layer, x(0).apply(Abs)),
        Some((from, to)) => plain(
            layer,
            rescaled((x(0) - from.1).apply(Abs), ratio(from, to))? + to.1,
        ),
    }
}

pub(super) fn neg(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (input, result) = (layer.input(0)?.1, layer.result_kind()?);
    // LiteRT negates the stored numbers.
    let is_plain = input.per_tensor() == result.per_tensor()
        && input.per_tensor().is_none_or(|(_, zero)| zero == 0);
    ensure_supported!(
        is_plain,
        "its input and output need one scale, and a zero point of 0"
    );
    plain(
        layer,
        formulas::wrapped(x(0) * Scalar::of(input.element.domain(), -1), input.element),
    )
}

pub(super) fn sign(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let domain = layer.input(0)?.1.element.domain();
    let [below, zero, above] = [-1, 0, 1].map(|value| Expr::from(Scalar::of(domain, value)));
    plain(
        layer,
        x(0).with(Less, zero.clone())
            .select(below, zero.clone().with(Less, x(0)).select(above, zero)),
    )
}

pub(super) fn relu(layer: &mut Layer<'_, '_>, low: f64, high: f64) -> Result<Value> {
    let bounds = stored_bounds(Bounds { low, high }, &layer.result_kind()?)?;
    let value = match scales(layer)? {
        Some((from, to)) if from != to => rescaled(x(0) - from.1, ratio(from, to))? + to.1,
        _ => x(0),
    };
    plain(layer, value.clamp(bounds))
}

pub(super) fn leaky_relu(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let slope: f32 = layer.get(0)?;
    let Some((from, to)) = scales(layer)? else {
        return plain(layer, formulas::leaky_relu(slope.into()));
    };
    let (centred, sign) = (|| x(0) - from.1, if slope < 0.0 { -1 } else { 1 });
    let negative = rescaled(
        centred(),
        f64::from(from.0) * f64::from(slope.abs()) / f64::from(to.0),
    )? * sign;
    plain(
        layer,
        centred()
            .with(Less, 0)
            .select(negative, rescaled(centred(), ratio(from, to))?)
            + to.1,
    )
}

pub(super) fn hard_swish(layer: &mut Layer<'_, '_>) -> Result<Value> {
    match scales(layer)? {
        None => plain(layer, formulas::hard_swish()),
        Some((from, to)) => tabulated(layer, |byte| formulas::hard_swish_byte(byte, from, to)),
    }
}

/// The logistic function or the hyperbolic tangent.
pub(super) fn squash(layer: &mut Layer<'_, '_>, is_tanh: bool) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let Some((from, to)) = scales(layer)?.filter(|_| input.element != U8) else {
        return real(layer, x(0).apply(if is_tanh { Tanh } else { Logistic }));
    };
    let (steps, zero) = match (input.element, is_tanh) {
        (I16, _) => (32768.0, 0),
        (_, true) => (128.0, 0),
        (_, false) => (256.0, -128),
    };
    check_output(to, (steps, zero))?;
    if input.element == I8 {
        return tabulated(layer, |byte| formulas::squashed_byte(byte, from, is_tanh));
    }
    ensure_supported!(
        from.1 == 0,
        "its i16 input has the zero point {}, not 0",
        from.1
    );
    // The kernel takes a scale that is close to these powers of two as that power.
    let is_near = |power: f64| (libm::log2(from.0.into()) - power).abs() < 1e-3;
    let mut scaling = (f64::from(from.0) * 12288.0, 0);
    while scaling.0 <= 32767.0 / 2.0 && scaling.1 < 30 {
        scaling = (scaling.0 * 2.0, scaling.1 + 1);
    }
    ensure_supported!(
        scaling.0 < 65536.0,
        "its input cannot have the scale {}",
        from.0
    );
    let scaling = match () {
        () if is_near(-12.0) => [3, 0],
        () if is_near(-11.0) && is_tanh => [6, 0],
        () => [scaling.0 as i32, scaling.1],
    };
    layer.squash(value, scaling, is_tanh)
}

/// For the kernels whose output has so many steps to 1.0, whatever the file says.
pub(super) fn check_output((scale, zero_point): Affine, (steps, zero): (f32, i32)) -> Result<()> {
    ensure_supported!(
        zero_point == zero && (scale * steps - 1.0).abs() <= 0.001,
        "its output must have the scale 1/{steps} and the zero point {zero}, not {scale} and {zero_point}"
    );
    Ok(())
}

pub(super) fn sqrt(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let Some((from, to)) = scales(layer)? else {
        return plain(layer, x(0).apply(Sqrt));
    };
    let steps = dequantize(x(0), from.0.into(), from.1.into()).apply(Sqrt) / to.0;
    plain(layer, steps.apply(ToInt).clamp((0..=1 << 20).into()) + to.1)
}

pub(super) fn rsqrt(layer: &mut Layer<'_, '_>) -> Result<Value> {
    /// The fraction bits of the inverse root.
    const BITS: i32 = 20;

    let (value, input) = layer.input(0)?;
    let Some((from, to)) = scales(layer)?.filter(|_| input.element != F32) else {
        return plain(layer, formulas::rsqrt());
    };
    let Multiplier { mantissa, exponent } =
        Multiplier::nearest(1.0 / (f64::from(from.0).sqrt() * f64::from(to.0)))?;
    // For bytes this is folded into a table.
    let arguments = if input.element == I8 {
        layer.table(-128..128, 0)?
    } else {
        value
    };
    let centred = layer.ints(&[arguments], (x(0) - from.1).with(Max, 0))?;
    let [inverse, shift] = layer.inverse_sqrt(centred)?;
    let root = times(Expr::from(1).with(ShiftLeft, Expr::from(BITS) - x(2)), x(1));
    let steps = times(root.with(ShiftLeft, exponent - BITS), mantissa)
        .with(ShiftRounding, BITS - exponent)
        + to.1;
    let results = layer.map(
        &[centred, inverse, shift],
        x(0).with(Equal, 0).select(i32::MAX, steps),
        input.element,
    )?;
    if input.element == I16 {
        return Ok(results);
    }
    let results = layer.map(&[value, results], Expr::pick(1, 0, x(0) + 128), I8)?;
    layer.reshape(results, input.shape)
}
