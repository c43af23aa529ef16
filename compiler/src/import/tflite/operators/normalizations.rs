//! Softmax, log-softmax and normalizations, along the last axis.

use super::unary::check_output;
use crate::Result;
use crate::compose::{AffineParts, StridedAxis, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, affine, times};
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::{Add, Less, Max, Min, Pow, ShiftLeft, ShiftRounding};
use crate::ir::ElementType::{F32, I8, I16, I32, U8};
use crate::ir::UnaryOp::{Exp, LeadingZeros, Log, Sqrt};
use crate::ir::{Bounds, Expr, Multiplier, Op, Softmax, TensorType, Value};

/// How far each element is below the maximum of its row.
fn below_max(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    ensure!(!input.shape.is_empty(), "a scalar has no rows");
    let max = cx.reduce_rows(value, Max)?;
    cx.map(&[value, max], x(1) - x(0), input.element.domain().element())
}

/// For bytes: each exponential with 31 fraction bits, and each row's sum with 19.
fn exponentials(
    cx: &mut OperatorContext<'_, '_>,
    below_max: Value,
    beta: f32,
) -> Result<[Value; 2]> {
    let table = formulas::exponential_table(beta, affine(&cx.input_type(0)?, "input")?.scale())?;
    let table = cx.table(table, 0)?;
    let exponentials = cx.map_i32(&[below_max, table], Expr::pick(1, 0, x(0)))?;
    let terms = cx.map_i32(&[exponentials], x(0).with(ShiftRounding, 12))?;
    let last = cx.shape(terms).len() - 1;
    let saturating = x(0).with(Min, Expr::from(i32::MAX) - x(1)) + x(1);
    Ok([exponentials, cx.fold(terms, &[last], saturating, I32)?])
}

pub(super) fn softmax(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let beta = cx.options.float("beta")?;
    let result = cx.result_type(input.shape.clone())?;
    if input.element == F32 {
        return cx.add(Op::Softmax(Softmax::Float { beta }), &[value], result);
    }
    let scale = affine(&input, "input")?.scale();
    let output = affine(&result, "output")?;
    match (input.element, result.element) {
        (I16, _) => {
            check_output(output, 32768.0, 0)?;
            softmax_i16(cx, beta, scale)
        }
        (_, I16) => {
            check_output(output, 65536.0, -32768)?;
            let below_max = below_max(cx)?;
            let [exponentials, sums] = exponentials(cx, below_max, beta)?;
            let inverse = cx.inverse_mantissa(sums)?;
            let operands = [exponentials, inverse, sums];
            let [exponential, inverse, sum] = placeholders();
            let shift = Expr::from(27) - sum.apply(LeadingZeros);
            let probability = times(exponential, inverse).with(ShiftRounding, shift);
            cx.map(&operands, probability - 32768, I16)
        }
        (element, _) => {
            check_output(output, 256.0, *element.range().start())?;
            let table = cx.table(formulas::exponential_table(beta, scale)?, 0)?;
            if element == I8 {
                return cx.add(Op::Softmax(Softmax::FixedPoint), &[value, table], result);
            }
            let signed = cx.map(&[value], x(0) - 128, I8)?;
            let probabilities = cx.add(
                Op::Softmax(Softmax::FixedPoint),
                &[signed, table],
                TensorType::new(I8, input.shape),
            )?;
            cx.map(&[probabilities], formulas::flip_sign(U8), U8)
        }
    }
}

/// Softmax of `i16`, through tables of the exponential on [-10, 0] and of `1 / (1 + x)` on [0, 1].
fn softmax_i16(cx: &mut OperatorContext<'_, '_>, beta: f32, scale: f32) -> Result<Value> {
    const RANGE: f32 = 65535.0;

    let factor = Multiplier::nearest(f64::from(scale) * f64::from(beta) / (10.0 / 65535.0))?;
    let below_max = below_max(cx)?;
    let arguments = cx.map(&[below_max], (x(0) * -1).rescale(factor) + 32767, I16)?;
    let table = formulas::sampled(&x(0).apply(Exp), (10.0 / RANGE, 32767), (2.0 / RANGE, 0));
    let exponentials = cx.interpolate(arguments, &table)?;
    let sums = cx.reduce_rows(exponentials, Add)?;
    // The sum's mantissa less 1, over the range of an `i16`.
    let mantissa = x(0)
        .with(ShiftLeft, x(0).apply(LeadingZeros) - 1)
        .with(ShiftRounding, 14);
    let fractions = cx.map(&[sums], mantissa - (3 << 15), I16)?;
    let table = formulas::sampled(
        &(Expr::from(1.0) / (x(0) + 1.0)),
        (1.0 / RANGE, -32768),
        (2.0 / RANGE, 0),
    );
    let inverse = cx.interpolate(fractions, &table)?;
    let operands = [exponentials, inverse, sums];
    let [exponential, inverse, sum] = placeholders();
    let shift = Expr::from(31) - sum.apply(LeadingZeros);
    let probability = (exponential * inverse).with(ShiftRounding, shift);
    cx.map(&operands, probability.with(Max, 0), I16)
}

pub(super) fn log_softmax(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let below_max = below_max(cx)?;
    let input = cx.input_type(0)?;
    if input.element == F32 {
        let exponentials = cx.map_f32(&[below_max], (x(0) * -1.0).apply(Exp))?;
        let sums = cx.reduce_rows(exponentials, Add)?;
        let logarithms = cx.map_f32(&[sums], x(0).apply(Log))?;
        return cx.map_f32(&[below_max, logarithms], x(0) * -1.0 - x(1));
    }
    let range = input.element.range();
    check_output(cx.result_affine()?, 16.0, *range.end())?;
    let [_, sums] = exponentials(cx, below_max, 1.0)?;
    let logarithms = cx.logarithm(sums)?;
    // Logits have 26 fraction bits. Those that would not fit after the subtraction get the lowest
    // result.
    let factor =
        Multiplier::nearest(f64::from(affine(&input, "input")?.scale()) * f64::from(1 << 26))?;
    let back = Multiplier::nearest(
        f64::from(1_u32 << (31 - factor.exponent)) / f64::from(factor.mantissa),
    )?;
    let furthest = (31 << 26) >> factor.exponent;
    let cutoff = cx.map_i32(
        &[logarithms],
        (x(0) + i32::MIN).rescale(back).with(Max, -furthest - 1),
    )?;
    let operands = [below_max, logarithms, cutoff];
    let [below_max, logarithm, cutoff] = placeholders();
    let logit = below_max * -1;
    let fits = cutoff.with(Less, logit.clone());
    let stored = (logit.rescale(factor) - logarithm).with(ShiftRounding, 22) + *range.end();
    cx.map(
        &operands,
        fits.select(stored, *range.start()),
        input.element,
    )
}

pub(super) fn l2(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    ensure_supported!(
        cx.activation(&input)? == Bounds::NONE,
        "it cannot have a fused activation"
    );
    if input.element == F32 {
        let squares = cx.map_f32(&[value], x(0) * x(0))?;
        let sums = cx.reduce_rows(squares, Add)?;
        let norms = cx.map_f32(&[sums], x(0).apply(Sqrt).with(Max, 1e-6))?;
        return cx.map_f32(&[value, norms], x(0) / x(1));
    }
    let zero_point = affine(&input, "input")?.zero_point();
    let middle = if input.element == U8 { 128 } else { 0 };
    check_output(cx.result_affine()?, 128.0, middle)?;
    let squares = cx.map_i32(&[value], (x(0) - zero_point) * (x(0) - zero_point))?;
    let sums = cx.reduce_rows(squares, Add)?;
    let [inverse, shift] = cx.inverse_sqrt(sums)?;
    let operands = [value, inverse, shift];
    let [stored, inverse, shift] = placeholders();
    // The output has 7 fraction bits. TFLite Micro takes them off the shift, and LiteRT shifts them
    // in first.
    let [left, right] = if input.element == U8 {
        [Expr::from(7), shift]
    } else {
        [Expr::from(7) - shift.clone(), shift - 7]
    };
    let centered = (stored - zero_point).with(ShiftLeft, left);
    let normalized = times(centered, inverse).with(ShiftRounding, right);
    cx.map(&operands, normalized + middle, input.element)
}

/// Divides by a power of the sum of squares over the neighbouring channels.
pub(super) fn local_response(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let [batch, height, width, channels] = input.dimensions()?;
    let radius = cx.options.count("radius")?.min(channels - 1);
    let rows = cx.reshape(value, [batch * height * width, channels])?;
    let squares = cx.map_f32(&[rows], x(0) * x(0))?;
    let padded = cx.pad_with_zeros(squares, &[[0; 2], [radius; 2]])?;
    let mut axes = cx.axes(padded);
    axes[1].extent = channels.into();
    axes.insert(0, StridedAxis::new(2 * radius + 1, 1));
    let neighbours = cx.strided(padded, 0, &axes)?;
    let sums = cx.reduce(neighbours, &[0], Add)?;
    let base = x(1) * cx.options.float("alpha")? + cx.options.float("bias")?;
    let factor = base.with(Pow, -cx.options.float("beta")?);
    let scaled = cx.map_f32(&[rows, sums], x(0) * factor)?;
    cx.reshape(scaled, input.shape)
}
