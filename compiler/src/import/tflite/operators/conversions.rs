//! Changes of number format.

use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::formulas::{self, affine};
use crate::import::tflite::layer::Layer;
use crate::ir::ElementType::{F16, F32};
use crate::ir::{Expr, Op, Quantization, UnaryOp, Value};

pub(super) fn cast(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let to = layer.result_kind()?.element;
    let is_to_bool = layer.output()?.type_name() == "bool";
    if let Some(doubles) = layer
        .declared(0)?
        .filter(|tensor| tensor.type_name() == "f64")
    {
        let bits = layer.importer.bits_of_doubles(doubles)?;
        return if is_to_bool {
            layer.truth_of_doubles(bits)
        } else {
            layer.cast_doubles(bits, to)
        };
    }
    let (mut value, input) = layer.input(0)?;
    if input.element == F16 {
        value = layer.dequantized(value)?;
    }
    if is_to_bool {
        layer.truth(value)
    } else {
        layer.cast(value, to)
    }
}

pub(super) fn quantize(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let result = layer.result(input.shape.clone())?;
    let mut operands = vec![value];
    let expr = if input.element == F32 {
        let scales = result.quantization.iter().flat_map(Quantization::scales);
        ensure!(
            scales.copied().all(|scale| scale > 0.0),
            "a channel of its output has the scale 0"
        );
        let (scale, zero_point) = layer.parameters(&result, "output", &mut operands)?;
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
    layer.add(Op::Map(expr), &operands, result)
}

pub(super) fn dequantize(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, _) = layer.input(0)?;
    layer.dequantized(value)
}
