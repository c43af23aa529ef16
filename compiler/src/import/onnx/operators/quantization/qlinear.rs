//! The `QLinear` operators. Each is its plain form between a dequantization and a quantization.

use super::quantized::QuantizationInputs;
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::elementwise::arithmetic;
use crate::import::onnx::operators::movement::joins;
use crate::import::onnx::{Binding, DataType};
use crate::ir::UnaryOp::ToFloat;

type PlainForm = fn(&mut NodeContext<'_, '_>) -> Result<OnnxTensor>;

/// Positions among a node's inputs.
pub(super) struct QLinearPorts {
    /// Each is followed by its scale and its zero point.
    operands: &'static [usize],
    /// It is followed by the result's zero point.
    result_scale: usize,
    bias: Option<usize>,
}

impl QLinearPorts {
    pub const UNARY: Self = Self {
        operands: &[0],
        result_scale: 3,
        bias: None,
    };
    pub const BINARY: Self = Self {
        operands: &[0, 3],
        result_scale: 6,
        bias: None,
    };
    pub const CONV: Self = Self {
        bias: Some(8),
        ..Self::BINARY
    };
    pub const GEMM: Self = Self {
        operands: &[0, 3],
        result_scale: 7,
        bias: Some(6),
    };

    fn count(&self) -> usize {
        let last = (self.result_scale + 1).max(self.bias.unwrap_or(0));
        last + 1
    }
}

pub(super) fn qlinear(
    cx: &mut NodeContext<'_, '_>,
    ports: QLinearPorts,
    plain: PlainForm,
) -> Result<OnnxTensor> {
    let has_channels_first =
        cx.node.operator == "QLinearConv" || (ports.bias.is_some() && cx.flag("transB", false)?);
    let channel_axis = if has_channels_first { 0 } else { -1 };
    let mut operands = Vec::new();
    let mut scales = Vec::new();
    for (index, &position) in ports.operands.iter().enumerate() {
        let stored = cx.binding(position)?.tensor()?;
        let parameters = QuantizationInputs::at(cx, position + 1)?;
        ensure_supported!(
            index == 1 || parameters.scale.count() == 1,
            "input {position} cannot have several scales"
        );
        operands.push(parameters.dequantize(cx, &stored, channel_axis)?);
        scales.push(parameters.scale);
    }
    if let Some(position) = ports.bias
        && let Some(bias) = cx.optional_input(position)?
    {
        ensure!(bias.dtype == DataType::I32, "its bias must be i32");
        let real = x(0).apply(ToFloat) * (x(1) * x(2));
        operands.push(cx.elementwise_f32(&[&bias, &scales[0], &scales[1]], real)?);
    }
    ensure!(
        cx.inputs.len() <= ports.count(),
        "it cannot have {} inputs",
        cx.inputs.len()
    );
    let dtype = cx.binding(0)?.dtype();
    let position = ports.result_scale;
    if cx.optional_binding(position).is_none() {
        // Only `QGemm` can give floats.
        ensure!(cx.node.operator == "QGemm", "input {position} is missing");
        return run_plain(cx, operands, plain);
    }
    let result = QuantizationInputs::at(cx, position)?;
    run_and_quantize(cx, operands, &result, dtype, plain)
}

fn run_plain(
    cx: &mut NodeContext<'_, '_>,
    operands: Vec<OnnxTensor>,
    plain: PlainForm,
) -> Result<OnnxTensor> {
    let inputs = operands.into_iter().map(Binding::Tensor);
    cx.set_inputs(inputs.map(Some).collect());
    plain(cx)
}

/// `default_dtype` is the result's type if it has no zero point.
fn run_and_quantize(
    cx: &mut NodeContext<'_, '_>,
    operands: Vec<OnnxTensor>,
    result: &QuantizationInputs,
    default_dtype: DataType,
    plain: PlainForm,
) -> Result<OnnxTensor> {
    ensure_supported!(
        result.scale.count() == 1,
        "its result cannot have several scales"
    );
    let dtype = result.dtype().unwrap_or(default_dtype);
    cx.encoding = result.encoding(cx, dtype)?;
    let real = run_plain(cx, operands, plain)?;
    result.quantize(cx, &real, 0, dtype)
}

/// The result's scale and zero point come first, and then each part with its own.
pub(super) fn concat(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let result = QuantizationInputs::at(cx, 0)?;
    let mut parts = Vec::new();
    for position in (2..cx.inputs.len()).step_by(3) {
        let stored = cx.binding(position)?.tensor()?;
        let parameters = QuantizationInputs::at(cx, position + 1)?;
        parts.push(parameters.dequantize(cx, &stored, 1)?);
    }
    run_and_quantize(cx, parts, &result, DataType::U8, |cx| {
        joins::concat(cx)?.remove(0).tensor()
    })
}

/// The condition comes first, and then each choice and the result with their scales and zero points.
pub(super) fn select(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    ensure!(cx.inputs.len() == 9, "it needs 9 inputs");
    let mut operands = vec![cx.input(0)?];
    for position in [1, 4] {
        let stored = cx.binding(position)?.tensor()?;
        let parameters = QuantizationInputs::at(cx, position + 1)?;
        operands.push(parameters.dequantize(cx, &stored, 1)?);
    }
    let result = QuantizationInputs::at(cx, 7)?;
    run_and_quantize(cx, operands, &result, DataType::U8, arithmetic::select)
}
