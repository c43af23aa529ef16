//! Changes of number format.

use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::formulas::{self, affine};
use crate::import::tflite::context::OperatorContext;
use crate::ir::ElementType::{F16, F32};
use crate::ir::{Expr, Op, Quantization, UnaryOp, Value};

pub(super) fn cast(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let to = cx.result_format()?.element;
    let is_to_bool = cx.output_info()?.type_name() == "bool";
    let (mut value, input) = cx.input(0)?;
    if input.element == F16 {
        value = cx.dequantized(value)?;
    }
    if is_to_bool {
        cx.cast_to_bool(value)
    } else {
        cx.cast(value, to)
    }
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
