//! The convolutions that ONNX Runtime's optimizer writes.

use super::convolutions::convolve;
use super::window::from_images;
use crate::compose::x;
use crate::error::ensure;
use crate::formulas;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::products::product_inputs::ProductInputs;
use crate::import::onnx::schema::AttributeProto;
use crate::ir::UnaryOp::{Logistic, Tanh};
use crate::ir::{Bounds, Expr};
use crate::{Error, Result};

/// A convolution, a sum with any fourth input, and an activation.
pub(super) fn fused_conv(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let inputs = ProductInputs::real(cx)?;
    let sums = convolve(cx, &inputs)?;
    let mut result = from_images(cx, sums, DataType::F32);
    if let Some(residual) = cx.optional_input(3)? {
        ensure!(
            residual.shape == result.shape && residual.dtype == DataType::F32,
            "its input 3 differs from its result"
        );
        result = cx.elementwise_f32(&[&result, &residual], x(0) + x(1))?;
    }
    match activation(cx)? {
        Some(activation) => cx.elementwise_f32(&[&result], activation),
        None => Ok(result),
    }
}

fn activation(cx: &mut NodeContext<'_, '_>) -> Result<Option<Expr>> {
    let names = [
        "",
        "Relu",
        "Tanh",
        "Sigmoid",
        "LeakyRelu",
        "Clip",
        "HardSigmoid",
        "HardSwish",
    ];
    let name = cx.choice("activation", &names)?;
    let parameters = cx.attribute("activation_params", AttributeProto::FLOATS)?;
    let parameters = parameters.map_or(&[][..], |attribute| &attribute.floats);
    let clamp = |low: f32, high: f32| {
        x(0).clamp(Bounds {
            low: low.min(high).into(),
            high: high.into(),
        })
    };
    Ok(Some(match (name, parameters) {
        ("", _) => return Ok(None),
        ("Relu", _) => clamp(0.0, f32::INFINITY),
        ("Tanh", _) => x(0).apply(Tanh),
        ("Sigmoid", _) => x(0).apply(Logistic),
        ("HardSwish", []) => formulas::hard_swish(),
        ("HardSwish", &[slope, offset]) => x(0) * formulas::hard_sigmoid(slope, offset),
        ("LeakyRelu", &[slope]) => formulas::leaky_relu(slope.into()),
        ("Clip", &[low, high]) => clamp(low, high),
        ("HardSigmoid", &[slope, offset]) => formulas::hard_sigmoid(slope, offset),
        _ => {
            return Err(Error::new(format!(
                "{name} cannot have {} activation_params",
                parameters.len()
            )));
        }
    }))
}
