//! Operators whose output has the shape of their inputs.

use crate::error::{ensure, ensure_supported};
use crate::formulas::{self, Addition};
use crate::import::tflite::layer::{Layer, affine};
use crate::ir::{Data, ElementType, Expr, Op, Quantization, Softmax, TensorType, UnaryOp, Value, broadcast};
use crate::{Error, Result};

pub(super) fn add(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((a, first), (b, second)) = (layer.input(0)?, layer.input(1)?);
    let shape = broadcast(&first.shape, &second.shape);
    let result =
        layer.result(shape.ok_or_else(|| Error::new(format!("{first} and {second} do not broadcast")))?)?;
    let addition = match result.element {
        ElementType::F32 => Addition::FLOAT,
        _ => Addition::quantized(
            affine(&first, "input")?,
            affine(&second, "input")?,
            affine(&result, "output")?,
        )?,
    };
    layer.add_activated(Op::Map(addition.formula()), &[a, b], result, 0)
}

pub(super) fn quantize(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let result = layer.result(input.shape.clone())?;
    let mut operands = vec![value];
    let expr = if input.element == ElementType::F32 {
        let scales = result.quantization.iter().flat_map(Quantization::scales);
        ensure!(scales.copied().all(|scale| scale > 0.0), "a channel of its output has the scale 0");
        let (scale, zero_point) = layer.parameters(&result, "output", &mut operands)?;
        let zero_point = match result.per_tensor() {
            Some((_, literal)) => Expr::from(literal as f32),
            None => zero_point.apply(UnaryOp::ToFloat),
        };
        formulas::quantize(Expr::Operand(0), scale, zero_point)
    } else {
        formulas::requantize(Expr::Operand(0), affine(&input, "input")?, affine(&result, "output")?)?
    };
    layer.add(Op::Map(expr), &operands, result)
}

pub(super) fn dequantize(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let mut operands = vec![value];
    let (scale, zero_point) = layer.parameters(&input, "input", &mut operands)?;
    let result = layer.result(input.shape)?;
    layer.add(Op::Map(formulas::dequantize(Expr::Operand(0), scale, zero_point)), &operands, result)
}

pub(super) fn softmax(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let result = layer.result(input.shape.clone())?;
    let beta = layer.option(0)?.unwrap_or(0.0);
    if input.element == ElementType::F32 {
        return layer.add(Op::Softmax(Softmax::Float { beta }), &[value], result);
    }
    let (scale, zero_point) = affine(&result, "output")?;
    ensure_supported!(
        zero_point == -128 && (scale * 256.0 - 1.0).abs() <= 0.001,
        "its output must have the scale 1/256 and the zero point -128, not {scale} and {zero_point}"
    );
    let table = Data::new(&formulas::exponential_table(beta, affine(&input, "input")?.0)?);
    let table = layer.add_constant("exponentials", table, TensorType::new(ElementType::I32, [256]))?;
    layer.add(Op::Softmax(Softmax::FixedPoint), &[value, table], result)
}
