//! Softmax and its kin, along the last axis.

use super::unary::check_output;
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, affine, times};
use crate::import::tflite::layer::Layer;
use crate::ir::BinaryOp::{Add, Less, Max, Min, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I8, I16, I32, U8};
use crate::ir::UnaryOp::{Exp, LeadingZeros, Log, Sqrt};
use crate::ir::{Bounds, Expr, Multiplier, Op, Softmax, TensorType, Value};

/// How far each element is below the greatest of its row.
fn shortfalls(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    ensure!(!input.shape.is_empty(), "a scalar has no rows");
    let greatest = layer.reduce_rows(value, Max)?;
    layer.map(
        &[value, greatest],
        x(1) - x(0),
        input.element.domain().element(),
    )
}

/// For bytes: each exponential with 31 fraction bits, and each row's sum with 19.
fn exponentials(layer: &mut Layer<'_, '_>, shortfalls: Value, beta: f32) -> Result<[Value; 2]> {
    let table = formulas::exponential_table(beta, affine(&layer.input(0)?.1, "input")?.0)?;
    let table = layer.table(table, 0)?;
    let exponentials = layer.ints(&[shortfalls, table], Expr::pick(1, 0, x(0)))?;
    let terms = layer.ints(&[exponentials], x(0).with(ShiftRounding, 12))?;
    let last = layer.shape(terms).len() - 1;
    let saturating = x(0).with(Min, Expr::from(i32::MAX) - x(1)) + x(1);
    Ok([exponentials, layer.fold(terms, &[last], saturating, I32)?])
}

pub(super) fn softmax(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), beta) = (layer.input(0)?, layer.get(0)?);
    let result = layer.result(input.shape.clone())?;
    if input.element == F32 {
        return layer.add(Op::Softmax(Softmax::Float { beta }), &[value], result);
    }
    let (scale, output) = (affine(&input, "input")?.0, affine(&result, "output")?);
    match (input.element, result.element) {
        (I16, _) => {
            check_output(output, (32768.0, 0)).and_then(|()| short_softmax(layer, beta, scale))
        }
        (_, I16) => {
            check_output(output, (65536.0, -32768))?;
            let shortfalls = shortfalls(layer)?;
            let [exponentials, sums] = exponentials(layer, shortfalls, beta)?;
            let inverse = layer.inverse_mantissa(sums)?;
            let shares =
                times(x(0), x(1)).with(ShiftRounding, Expr::from(27) - x(2).apply(LeadingZeros));
            layer.map(&[exponentials, inverse, sums], shares - 32768, I16)
        }
        (element, _) => {
            check_output(output, (256.0, *element.range().start()))?;
            let table = layer.table(formulas::exponential_table(beta, scale)?, 0)?;
            if element == I8 {
                return layer.add(Op::Softmax(Softmax::FixedPoint), &[value, table], result);
            }
            let signed = layer.map(&[value], x(0) - 128, I8)?;
            let shares = layer.add(
                Op::Softmax(Softmax::FixedPoint),
                &[signed, table],
                TensorType::new(I8, input.shape),
            )?;
            layer.map(&[shares], formulas::flip_sign(U8), U8)
        }
    }
}

/// Of `i16`, through tables of the exponential on [-10, 0] and of `1 / (1 + x)` on [0, 1].
fn short_softmax(layer: &mut Layer<'_, '_>, beta: f32, scale: f32) -> Result<Value> {
    const RANGE: f32 = 65535.0;

    let factor = Multiplier::nearest(f64::from(scale) * f64::from(beta) / (10.0 / 65535.0))?;
    let shortfalls = shortfalls(layer)?;
    let arguments = layer.map(&[shortfalls], (x(0) * -1).rescale(factor) + 32767, I16)?;
    let table = formulas::sampled(&x(0).apply(Exp), (10.0 / RANGE, 32767), (2.0 / RANGE, 0));
    let exponentials = layer.interpolate(arguments, &table)?;
    let sums = layer.reduce_rows(exponentials, Add)?;
    // The sum's mantissa less 1, over the range of an `i16`.
    let mantissa = x(0)
        .with(ShiftLeft, x(0).apply(LeadingZeros) - 1)
        .with(ShiftRounding, 14);
    let fractions = layer.map(&[sums], mantissa - (3 << 15), I16)?;
    let table = formulas::sampled(
        &(Expr::from(1.0) / (x(0) + 1.0)),
        (1.0 / RANGE, -32768),
        (2.0 / RANGE, 0),
    );
    let inverse = layer.interpolate(fractions, &table)?;
    let shares = (x(0) * x(1)).with(ShiftRounding, Expr::from(31) - x(2).apply(LeadingZeros));
    layer.map(&[exponentials, inverse, sums], shares.with(Max, 0), I16)
}

pub(super) fn log_softmax(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (shortfalls, input) = (shortfalls(layer)?, layer.input(0)?.1);
    if input.element == F32 {
        let exponentials = layer.floats(&[shortfalls], (x(0) * -1.0).apply(Exp))?;
        let sums = layer.reduce_rows(exponentials, Add)?;
        let logarithms = layer.floats(&[sums], x(0).apply(Log))?;
        return layer.floats(&[shortfalls, logarithms], x(0) * -1.0 - x(1));
    }
    let range = input.element.range();
    check_output(
        affine(&layer.result_kind()?, "output")?,
        (16.0, *range.end()),
    )?;
    let [_, sums] = exponentials(layer, shortfalls, 1.0)?;
    let logarithms = layer.logarithm(sums)?;
    // Logits have 26 fraction bits. Those that would not fit after the subtraction get the least result.
    let factor = Multiplier::nearest(f64::from(affine(&input, "input")?.0) * f64::from(1 << 26))?;
    let back = Multiplier::nearest(
        f64::from(1_u32 << (31 - factor.exponent)) / f64::from(factor.mantissa),
    )?;
    let furthest = (31 << 26) >> factor.exponent;
    let least = layer.ints(
        &[logarithms],
        (x(0) + i32::MIN).rescale(back).with(Max, -furthest - 1),
    )?;
    let steps = ((x(0) * -1).rescale(factor) - x(1)).with(ShiftRounding, 22) + *range.end();
    layer.map(
        &[shortfalls, logarithms, least],
        x(2).with(Less, x(0) * -1).select(steps, *range.start()),
        input.element,
    )
}

pub(super) fn l2(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    ensure_supported!(
        layer.activation(0, &input)? == Bounds::NONE,
        "it cannot have a fused activation"
    );
    if input.element == F32 {
        let squares = layer.floats(&[value], x(0) * x(0))?;
        let sums = layer.reduce_rows(squares, Add)?;
        let norms = layer.floats(&[sums], x(0).apply(Sqrt).with(Max, 1e-6))?;
        return layer.floats(&[value, norms], x(0) / x(1));
    }
    let (zero_point, middle) = (
        affine(&input, "input")?.1,
        if input.element == U8 { 128 } else { 0 },
    );
    check_output(affine(&layer.result_kind()?, "output")?, (128.0, middle))?;
    let squares = layer.ints(&[value], (x(0) - zero_point) * (x(0) - zero_point))?;
    let sums = layer.reduce_rows(squares, Add)?;
    let [inverse, shift] = layer.inverse_sqrt(sums)?;
    // The output has 7 fraction bits. TFLite Micro takes them off the shift, and LiteRT adds them first.
    let [left, right] = if input.element == U8 {
        [Expr::from(7), x(2)]
    } else {
        [Expr::from(7) - x(2), x(2) - 7]
    };
    let steps = times((x(0) - zero_point).with(ShiftLeft, left), x(1)).with(ShiftRounding, right);
    layer.map(&[value, inverse, shift], steps + middle, input.element)
}
