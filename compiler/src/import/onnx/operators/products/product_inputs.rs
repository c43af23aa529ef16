//! Decides whether a convolution or a matrix product runs on floats or on the bytes behind them.

use crate::Result;
use crate::compose::AffineParts;
use crate::error::ensure;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{ElementType, Quantization, Scalar, TensorType};

/// The first three inputs of a product.
pub struct ProductInputs {
    pub input: OnnxTensor,
    pub weights: OnnxTensor,
    pub bias: Option<OnnxTensor>,
    /// The result's element type and quantization, in a shape that does not matter.
    pub result: TensorType,
}

impl ProductInputs {
    /// In 8 bits if the kernels can take them so, and else as floats. The weights have the result's
    /// channels along `channel_axis`.
    pub fn new(cx: &mut NodeContext<'_, '_>, channel_axis: usize) -> Result<Self> {
        match Self::bytes(cx, channel_axis)? {
            Some(inputs) => Ok(inputs),
            None => Self::real(cx),
        }
    }

    pub fn real(cx: &mut NodeContext<'_, '_>) -> Result<Self> {
        let input = cx.input(0)?;
        let weights = cx.input(1)?;
        let bias = cx.optional_input(2)?;
        let is_float = |tensor: &OnnxTensor| tensor.dtype == DataType::F32;
        ensure!(
            is_float(&weights) && bias.as_ref().is_none_or(is_float),
            "its inputs differ in their type"
        );
        Ok(Self {
            input,
            weights,
            bias,
            result: TensorType::new(ElementType::F32, []),
        })
    }

    fn bytes(cx: &mut NodeContext<'_, '_>, channel_axis: usize) -> Result<Option<Self>> {
        let input = cx.binding(0)?.tensor()?;
        let weights = cx.binding(1)?.tensor()?;
        let filter = cx.ty(weights.value);
        if weights.dtype != DataType::F32 || !filter.element.is_byte() || weights.rank() < 2 {
            return Ok(None);
        }
        let Some(quantization) = filter.quantization else {
            return Ok(None);
        };
        if let Quantization::PerAxis {
            axis, zero_points, ..
        } = &quantization
        {
            let is_symmetric = zero_points.iter().all(|&zero| zero == 0);
            if *axis != weights.value_axis(channel_axis) || !is_symmetric {
                return Ok(None);
            }
        }
        let Some(encoding) = input.encoding(cx) else {
            return Ok(None);
        };
        let Some(result) = cx.result_encoding() else {
            return Ok(None);
        };
        let mut bias = None;
        if let Some(real) = cx.optional_input(2)? {
            bias = integer_bias(cx, &real, encoding.affine.scale(), quantization.scales())?;
            if bias.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(Self {
            input,
            weights,
            bias,
            result: result.ty([]),
        }))
    }
}

/// A bias at the scale of the sums. `None` if it is not constant, or so large that a sum could
/// wrap.
fn integer_bias(
    cx: &mut NodeContext<'_, '_>,
    bias: &OnnxTensor,
    input_scale: f32,
    weight_scales: &[f32],
) -> Result<Option<OnnxTensor>> {
    let Some(reals) = cx.constant_values(bias)? else {
        return Ok(None);
    };
    let mut integers = Vec::new();
    for (&real, &scale) in reals.iter().zip(weight_scales.iter().cycle()) {
        let scaled = f64::from(real) / (f64::from(input_scale) * f64::from(scale));
        if scaled.is_nan() || scaled.abs() >= f64::from(1 << 30) {
            return Ok(None);
        }
        integers.push(Scalar::Int(scaled.round() as i32));
    }
    let bias = cx.literal(DataType::I32, vec![integers.len()], integers.into_iter())?;
    bias.tensor().map(Some)
}
