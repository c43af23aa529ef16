//! Functions of two elements.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, Addition, Affine, affine, rescaled, times};
use crate::import::tflite::layer::Layer;
use crate::ir::BinaryOp::{Add, Div, Equal, Less, Mul, Rem, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I16};
use crate::ir::UnaryOp::{Abs, LeadingZeros, Round};
use crate::ir::{BinaryOp, Expr, Multiplier, Scalar, Value};

fn combine(layer: &mut Layer<'_, '_>, expr: Expr) -> Result<Value> {
    let ((a, first), (b, _)) = (layer.input(0)?, layer.input(1)?);
    layer.map(&[a, b], expr, first.element)
}

fn activated(layer: &mut Layer<'_, '_>, expr: Expr) -> Result<Value> {
    let value = combine(layer, expr)?;
    layer.activated(value, 0)
}

/// Of the stored numbers.
pub(super) fn plain(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Value> {
    combine(layer, x(0).with(op, x(1)))
}

pub(super) fn pow(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (base, exponent) = (layer.input(0)?.0, layer.input(1)?.0);
    layer.power(base, exponent)
}

/// The quantization of both inputs and of the output, unless they are `f32` or as wide.
fn scales(layer: &mut Layer<'_, '_>) -> Result<Option<[Affine; 3]>> {
    let (first, second, result) = (layer.input(0)?.1, layer.input(1)?.1, layer.result_kind()?);
    let all = || {
        Ok([
            affine(&first, "input")?,
            affine(&second, "input")?,
            affine(&result, "output")?,
        ])
    };
    (first.element.size() < 4).then(all).transpose()
}

/// An operand with `bits` more fraction bits, times a factor.
fn term(operand: usize, zero_point: i32, bits: i32, factor: f64) -> Result<Expr> {
    Ok(((x(operand) - zero_point) * (1 << bits)).rescale(Multiplier::nearest(factor)?))
}

/// Or subtracts.
pub(super) fn add(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Value> {
    let Some([first, second, result]) = scales(layer)? else {
        return activated(layer, x(0).with(op, x(1)));
    };
    let element = layer.result_kind()?.element;
    if op == Add && element.is_byte() {
        return activated(layer, Addition::quantized(first, second, result)?.formula());
    }
    let (bits, common) = (
        if element == I16 { 15 } else { 20 },
        2.0 * first.0.max(second.0),
    );
    let ratio = |a: f32, b: f32| f64::from(a) / f64::from(b);
    let last = ratio(common, (1 << bits) as f32 * result.0);
    ensure_supported!(
        last < 1.0,
        "the output's scale {} is too fine for those of the inputs",
        result.0
    );
    let sum = term(0, first.1, bits, ratio(first.0, common))?
        .with(op, term(1, second.1, bits, ratio(second.0, common))?);
    activated(layer, sum.rescale(Multiplier::nearest(last)?) + result.1)
}

pub(super) fn add_n(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((mut sum, first), result) = (layer.input(0)?, layer.result_kind()?);
    for position in 1..layer.operator.inputs.len() {
        let (next, ty) = layer.input(position)?;
        ensure!(
            ty == first,
            "its inputs {first} and {ty} differ in their shape or their quantization"
        );
        sum = layer.map(&[sum, next], x(0) + x(1), first.element.domain().element())?;
    }
    if first.element.is_byte() {
        layer.map(
            &[sum],
            summed_bytes(affine(&first, "input")?, affine(&result, "output")?)?,
            first.element,
        )
    } else {
        Ok(sum)
    }
}

/// From a sum of stored bytes to the output, as `ADD_N` and `CUMSUM` have it.
pub(super) fn summed_bytes(from: Affine, to: Affine) -> Result<Expr> {
    // TFLite Micro subtracts a zero point once too often, so no reading of such a file would be right.
    ensure_supported!(
        from.1 == 0,
        "its input has the zero point {}, not 0",
        from.1
    );
    let factor = 2.0 * f64::from(from.0) / (f64::from(1 << 20) * f64::from(to.0));
    Ok(rescaled(x(0) * (1 << 19), factor)? + to.1)
}

pub(super) fn mul(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let Some([first, second, result]) = scales(layer)? else {
        return activated(layer, x(0).with(Mul, x(1)));
    };
    let factor = f64::from(first.0) * f64::from(second.0) / f64::from(result.0);
    activated(
        layer,
        rescaled((x(0) - first.1) * (x(1) - second.1), factor)? + result.1,
    )
}

pub(super) fn div(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let Some([first, second, result]) = scales(layer)? else {
        return activated(layer, x(0).with(Div, x(1)));
    };
    let ((a, input), (b, _)) = (layer.input(0)?, layer.input(1)?);
    let factor = f64::from(first.0) / (f64::from(second.0) * f64::from(result.0));
    if input.element.is_byte() && Multiplier::is_too_large(factor) {
        // Only the quotient's sign is left, which is that of the product.
        return activated(
            layer,
            rescaled((x(0) - first.1) * (x(1) - second.1), factor)? + result.1,
        );
    }
    let Multiplier { mantissa, exponent } = Multiplier::nearest(factor)?;
    let dividend = layer.ints(
        &[a, b],
        (x(0) - first.1) * x(1).with(Less, second.1).select(-1, 1),
    )?;
    let divisor = layer.ints(&[b], (x(0) - second.1).apply(Abs))?;
    let inverse = layer.inverse_mantissa(divisor)?;
    let headroom = layer.ints(
        &[dividend],
        x(0).with(Less, 0)
            .select(x(0) * -1 - 1, x(0))
            .apply(LeadingZeros)
            - 1,
    )?;
    let shift = x(1) + (31 - exponent) - x(3).apply(LeadingZeros);
    let quotient =
        times(times(x(0).with(ShiftLeft, x(1)), x(2)), mantissa).with(ShiftRounding, shift);
    let quotient = x(3).with(Equal, 0).select(0, quotient) + result.1;
    let quotient = layer.map(
        &[dividend, headroom, inverse, divisor],
        quotient,
        input.element,
    )?;
    layer.activated(quotient, 0)
}

pub(super) fn squared_difference(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let Some([first, second, result]) = scales(layer)? else {
        return combine(layer, (x(0) - x(1)) * (x(0) - x(1)));
    };
    let (bits, common) = (
        if layer.result_kind()?.element == I16 {
            0
        } else {
            7
        },
        2.0 * f64::from(first.0.max(second.0)),
    );
    let difference = term(0, first.1, bits, f64::from(first.0) / common)?
        - term(1, second.1, bits, f64::from(second.0) / common)?;
    let last = common * common / f64::from((1 << (2 * bits)) as f32 * result.0);
    combine(
        layer,
        rescaled(difference.clone() * difference, last)? + result.1,
    )
}

pub(super) fn prelu(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let Some([input, slope, result]) = scales(layer)? else {
        return combine(layer, formulas::leaky_relu(x(1)));
    };
    let [from, by, to] = [input, slope, result].map(|(scale, _)| f64::from(scale));
    let centred = || x(0) - input.1;
    let negative = rescaled(centred() * (x(1) - slope.1), from * by / to)?;
    combine(
        layer,
        centred()
            .with(Less, 0)
            .select(negative, rescaled(centred(), from / to)?)
            + result.1,
    )
}

/// The remainder of a quotient that is cut toward zero, and whether flooring gives another.
fn remainder(layer: &mut Layer<'_, '_>) -> Result<(Expr, Expr)> {
    let (rest, zero) = (
        || x(0).with(Rem, x(1)),
        Scalar::of(layer.result_kind()?.element.domain(), 0),
    );
    let differs = x(1)
        .with(Less, zero)
        .select(Expr::from(zero).with(Less, rest()), rest().with(Less, zero));
    Ok((rest(), differs))
}

pub(super) fn floor_mod(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (rest, differs) = remainder(layer)?;
    combine(layer, differs.select(rest.clone() + x(1), rest))
}

pub(super) fn floor_div(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((rest, differs), element) = (remainder(layer)?, layer.result_kind()?.element);
    // A float quotient just below a whole number may round up to it.
    let cut = if element == F32 {
        ((x(0) - rest) / x(1)).apply(Round)
    } else {
        x(0) / x(1)
    };
    combine(
        layer,
        cut - differs.select(
            Scalar::of(element.domain(), 1),
            Scalar::of(element.domain(), 0),
        ),
    )
}
