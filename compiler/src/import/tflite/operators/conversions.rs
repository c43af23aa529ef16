//! Changes of number format.

use super::unsigned;
use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::formulas::{self, affine};
use crate::import::tflite::context::OperatorContext;
use crate::ir::ElementType::{F16, F32, I32, I64};
use crate::ir::{Bounds, Expr, Op, Quantization, UnaryOp, Value};

pub(super) fn cast(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (mut value, input) = cx.input(0)?;
    if input.element == F16 {
        value = cx.dequantized(value)?;
    }
    cast_to_output(cx, value)
}

/// To `u32` or from it. A float saturates, and an integer wraps.
pub(super) fn cast_unsigned(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (mut value, input) = cx.input(0)?;
    let result = cx.result_format()?.element;
    if input.element == F32 {
        let range = Bounds {
            low: 0.0,
            high: u32::MAX.into(),
        };
        let saturated = x(0).apply(UnaryOp::ToWide).clamp(range);
        value = cx.map(&[value], unsigned::word(saturated, 0), I32)?;
    } else if matches!(result, F32 | I64) {
        value = cx.map(&[value], unsigned::widened(x(0)), I64)?;
    }
    cast_to_output(cx, value)
}

fn cast_to_output(cx: &mut OperatorContext<'_, '_>, value: Value) -> Result<Value> {
    if cx.output_info()?.type_name() == "bool" {
        return cx.cast_to_bool(value);
    }
    let to = cx.result_format()?.element;
    cx.cast(value, to)
}

pub(super) fn quantize(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let result = cx.result_type(input.shape.clone())?;
    let mut operands = vec![value];
    let expr = if input.element == F32 {
        let scales = result.quantization.iter().flat_map(Quantization::scales);
        ensure!(
            scales.copied().all(|scale| scale > 0.0),
            "a channel of its output has the scale 0"
        );
        let (scale, zero_point) = cx.quantization_operands(&result, "output", &mut operands)?;
        let zero_point = match result.per_tensor() {
            Some((_, literal)) => Expr::from(literal as f32),
            None => zero_point.apply(UnaryOp::ToFloat),
        };
        formulas::quantize(x(0), scale, zero_point)
    } else {
        formulas::requantize(
            x(0),
            affine(&input, "input")?,
            affine(&result, "output")?,
            result.element,
        )?
    };
    cx.add(Op::Map(expr), &operands, result)
}

pub(super) fn dequantize(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let value = cx.input_value(0)?;
    cx.dequantized(value)
}
