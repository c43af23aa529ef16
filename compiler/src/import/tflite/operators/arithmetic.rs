//! Binary elementwise operators.

use crate::Result;
use crate::compose::{AffineParts, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, Addition, Affine, affine, rescaled, times};
use crate::import::tflite::context::{OperatorContext, is_quantized};
use crate::ir::BinaryOp::{Add, Div, Equal, Less, Mul, Rem, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I16};
use crate::ir::UnaryOp::{Abs, LeadingZeros, Round};
use crate::ir::{BinaryOp, Expr, Multiplier, Scalar, Value};

/// Maps both inputs by an expression.
fn combine(cx: &mut OperatorContext<'_, '_>, expr: Expr) -> Result<Value> {
    let (a, first) = cx.input(0)?;
    let b = cx.input_value(1)?;
    cx.map(&[a, b], expr, first.element)
}

/// Like [`combine`], followed by the fused activation.
fn activated(cx: &mut OperatorContext<'_, '_>, expr: Expr) -> Result<Value> {
    let value = combine(cx, expr)?;
    cx.activated(value)
}

/// Applies `op` to the stored numbers, without rescaling.
pub(super) fn plain(cx: &mut OperatorContext<'_, '_>, op: BinaryOp) -> Result<Value> {
    combine(cx, x(0).with(op, x(1)))
}

/// The distance is clamped to the bits of the type.
pub(super) fn right_shift(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let highest_bit = 8 * cx.input_type(0)?.element.size() as i32 - 1;
    let distance = x(1).clamp((0..=highest_bit).into());
    combine(cx, x(0).with(BinaryOp::ShiftRight, distance))
}

pub(super) fn pow(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let base = cx.input_value(0)?;
    let exponent = cx.input_value(1)?;
    cx.power(base, exponent)
}

/// The quantization of both inputs and of the output, or `None` for plain numbers.
fn scales(cx: &mut OperatorContext<'_, '_>) -> Result<Option<[Affine; 3]>> {
    let first = cx.input_type(0)?;
    let second = cx.input_type(1)?;
    let result = cx.result_format()?;
    if !is_quantized(&first) {
        return Ok(None);
    }
    Ok(Some([
        affine(&first, "input")?,
        affine(&second, "input")?,
        affine(&result, "output")?,
    ]))
}

/// An operand with `bits` more fraction bits, times a factor.
fn term(operand: usize, zero_point: i32, bits: i32, factor: f64) -> Result<Expr> {
    Ok(((x(operand) - zero_point) * (1 << bits)).rescale(Multiplier::nearest(factor)?))
}

/// `op` is `Add` or `Sub`.
pub(super) fn add(cx: &mut OperatorContext<'_, '_>, op: BinaryOp) -> Result<Value> {
    let Some([first, second, result]) = scales(cx)? else {
        return activated(cx, x(0).with(op, x(1)));
    };
    let element = cx.result_format()?.element;
    if op == Add && element.is_byte() {
        return activated(cx, Addition::quantized(first, second, result)?.formula());
    }
    let bits = if element == I16 { 15 } else { 20 };
    let common_scale = 2.0 * first.scale().max(second.scale());
    let ratio = |a: f32, b: f32| f64::from(a) / f64::from(b);
    let output_factor = ratio(common_scale, (1 << bits) as f32 * result.scale());
    ensure_supported!(
        output_factor < 1.0,
        "the output's scale {} is too fine for those of the inputs",
        result.scale()
    );
    let sum = term(
        0,
        first.zero_point(),
        bits,
        ratio(first.scale(), common_scale),
    )?
    .with(
        op,
        term(
            1,
            second.zero_point(),
            bits,
            ratio(second.scale(), common_scale),
        )?,
    );
    activated(
        cx,
        sum.rescale(Multiplier::nearest(output_factor)?) + result.zero_point(),
    )
}

pub(super) fn add_n(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (mut sum, first) = cx.input(0)?;
    let result = cx.result_format()?;
    for position in 1..cx.operator.inputs.len() {
        let (next, ty) = cx.input(position)?;
        ensure!(
            ty == first,
            "its inputs {first} and {ty} differ in their shape or their quantization"
        );
        sum = cx.map(&[sum, next], x(0) + x(1), first.element.domain().element())?;
    }
    if first.element.is_byte() {
        cx.map(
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
    // TFLite Micro subtracts a zero point once too often, so it and the file's meaning
    // disagree unless that is 0.
    ensure_supported!(
        from.zero_point() == 0,
        "its input has the zero point {}, not 0",
        from.zero_point()
    );
    let factor = 2.0 * f64::from(from.scale()) / (f64::from(1 << 20) * f64::from(to.scale()));
    Ok(rescaled(x(0) * (1 << 19), factor)? + to.zero_point())
}

pub(super) fn mul(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let Some([first, second, result]) = scales(cx)? else {
        return activated(cx, x(0).with(Mul, x(1)));
    };
    let factor = f64::from(first.scale()) * f64::from(second.scale()) / f64::from(result.scale());
    activated(
        cx,
        rescaled(
            (x(0) - first.zero_point()) * (x(1) - second.zero_point()),
            factor,
        )? + result.zero_point(),
    )
}

pub(super) fn div(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let Some([first, second, result]) = scales(cx)? else {
        return activated(cx, x(0).with(Div, x(1)));
    };
    let (a, input) = cx.input(0)?;
    let b = cx.input_value(1)?;
    let factor = f64::from(first.scale()) / (f64::from(second.scale()) * f64::from(result.scale()));
    if input.element.is_byte() && Multiplier::is_too_large(factor) {
        // Only the quotient's sign is left, which is that of the product.
        return activated(
            cx,
            rescaled(
                (x(0) - first.zero_point()) * (x(1) - second.zero_point()),
                factor,
            )? + result.zero_point(),
        );
    }
    let Multiplier { mantissa, exponent } = Multiplier::nearest(factor)?;
    // The dividend takes over the divisor's sign.
    let dividend = cx.map_i32(
        &[a, b],
        (x(0) - first.zero_point()) * x(1).with(Less, second.zero_point()).select(-1, 1),
    )?;
    let divisor = cx.map_i32(&[b], (x(0) - second.zero_point()).apply(Abs))?;
    let inverse = cx.inverse_mantissa(divisor)?;
    let headroom = cx.map_i32(
        &[dividend],
        x(0).with(Less, 0)
            .select(x(0) * -1 - 1, x(0))
            .apply(LeadingZeros)
            - 1,
    )?;
    let operands = [dividend, headroom, inverse, divisor];
    let [dividend, headroom, inverse, divisor] = placeholders();
    let normalized = dividend.with(ShiftLeft, headroom.clone());
    let shift = headroom + (31 - exponent) - divisor.clone().apply(LeadingZeros);
    let quotient = times(times(normalized, inverse), mantissa).with(ShiftRounding, shift);
    let stored = divisor.with(Equal, 0).select(0, quotient) + result.zero_point();
    let quotient = cx.map(&operands, stored, input.element)?;
    cx.activated(quotient)
}

pub(super) fn squared_difference(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let Some([first, second, result]) = scales(cx)? else {
        return combine(cx, (x(0) - x(1)) * (x(0) - x(1)));
    };
    let bits = if cx.result_format()?.element == I16 {
        0
    } else {
        7
    };
    let common_scale = 2.0 * f64::from(first.scale().max(second.scale()));
    let difference = term(
        0,
        first.zero_point(),
        bits,
        f64::from(first.scale()) / common_scale,
    )? - term(
        1,
        second.zero_point(),
        bits,
        f64::from(second.scale()) / common_scale,
    )?;
    let output_factor =
        common_scale * common_scale / f64::from((1 << (2 * bits)) as f32 * result.scale());
    combine(
        cx,
        rescaled(difference.clone() * difference, output_factor)? + result.zero_point(),
    )
}

pub(super) fn prelu(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let Some([input, slope, result]) = scales(cx)? else {
        return combine(cx, formulas::leaky_relu(x(1)));
    };
    let [from, by, to] = [input, slope, result].map(|(scale, _)| f64::from(scale));
    let centered = || x(0) - input.zero_point();
    let negative = rescaled(centered() * (x(1) - slope.zero_point()), from * by / to)?;
    combine(
        cx,
        centered()
            .with(Less, 0)
            .select(negative, rescaled(centered(), from / to)?)
            + result.zero_point(),
    )
}

/// The remainder of a division that truncates, and whether flooring gives another quotient.
fn remainder(cx: &mut OperatorContext<'_, '_>) -> Result<(Expr, Expr)> {
    let rest = || x(0).with(Rem, x(1));
    let zero = Scalar::of(cx.result_format()?.element.domain(), 0);
    let differs = x(1)
        .with(Less, zero)
        .select(Expr::from(zero).with(Less, rest()), rest().with(Less, zero));
    Ok((rest(), differs))
}

pub(super) fn floor_mod(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (rest, differs) = remainder(cx)?;
    combine(cx, differs.select(rest.clone() + x(1), rest))
}

pub(super) fn floor_div(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (rest, differs) = remainder(cx)?;
    let element = cx.result_format()?.element;
    // A float quotient just below a whole number may round up to it.
    let truncated = if element == F32 {
        ((x(0) - rest) / x(1)).apply(Round)
    } else {
        x(0) / x(1)
    };
    let number = |number| Scalar::of(element.domain(), number);
    combine(cx, truncated - differs.select(number(1), number(0)))
}
