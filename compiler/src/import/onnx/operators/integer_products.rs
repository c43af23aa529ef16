//! What `ConvInteger` and `MatMulInteger` share: exact sums of bytes, each less its zero point.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::ir::{ElementType, Scalar, TensorType};

/// Input 0 or 1, and its zero point.
fn bytes(layer: &mut Layer<'_, '_>, position: usize) -> Result<(Tensor, Tensor)> {
    let stored = layer.input(position)?;
    ensure!(
        matches!(stored.dtype, DataType::I8 | DataType::U8),
        "input {position} must have bytes"
    );
    let zero_point = match layer.optional_input(position + 2)? {
        Some(given) => given,
        None => layer
            .literal(stored.dtype, Vec::new(), [Scalar::Int(0)].into_iter())?
            .tensor()?,
    };
    ensure!(
        zero_point.dtype == stored.dtype,
        "the zero point of input {position} is no {}",
        stored.dtype
    );
    Ok((stored, zero_point))
}

/// The kernels take `i16` by `i8`, so the weights' zero point is taken off afterwards, times the sum of the inputs.
///
/// `product` multiplies so. The result's channels are along `channel_axis` in the weights, and have `inner` axes behind
/// them in the result.
pub(super) fn integer_product(
    layer: &mut Layer<'_, '_>,
    [channel_axis, inner]: [usize; 2],
    product: fn(&mut Layer<'_, '_>, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let ((input, zero_point), (weights, zero_points)) = (bytes(layer, 0)?, bytes(layer, 1)?);
    ensure_supported!(
        zero_point.count() == 1,
        "input 0 cannot have several zero points"
    );
    let zero_point = zero_point.reshaped(layer, &[])?;
    let input = layer.compute(&[&input, &zero_point], x(0) - x(1), DataType::I16)?;
    let middle = if weights.dtype == DataType::U8 {
        128
    } else {
        0
    };
    let signed = layer.compute(&[&weights], x(0) - middle, DataType::I8)?;
    let sums = product(layer, &input, &signed)?;

    let mut shape = weights.shape;
    ensure_supported!(
        zero_points.count() == 1 || zero_points.shape == [shape[channel_axis]],
        "input 1 must have one zero point, or one for each channel of the result"
    );
    if layer
        .known(&zero_points)?
        .is_some_and(|all| all.iter().all(|&zero| zero == Scalar::Int(middle)))
    {
        return Ok(sums);
    }
    if layer.node.operator == "MatMulInteger" || layer.int("group", 1)? == 1 {
        shape[channel_axis] = 1;
    }
    let ones = layer.filled(TensorType::new(ElementType::I8, shape), 1)?;
    let ones = layer.dense(ones, DataType::I8);
    let totals = product(layer, &input, &ones)?;
    let zero_points =
        zero_points.reshaped(layer, &[vec![zero_points.count()], vec![1; inner]].concat())?;
    layer.compute(
        &[&sums, &totals, &zero_points],
        x(0) - x(1) * (x(2) - middle),
        DataType::I32,
    )
}
