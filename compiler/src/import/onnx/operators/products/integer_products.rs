//! The arithmetic of `ConvInteger`: exact sums of bytes, each less its zero point.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{ElementType, Scalar, TensorType};

/// Input 0 or 1, and its zero point.
fn bytes(cx: &mut NodeContext<'_, '_>, position: usize) -> Result<(OnnxTensor, OnnxTensor)> {
    let stored = cx.input(position)?;
    ensure!(
        matches!(stored.dtype, DataType::I8 | DataType::U8),
        "input {position} must have bytes"
    );
    let zero_point = match cx.optional_input(position + 2)? {
        Some(given) => given,
        None => cx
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

/// The kernels take `i16` by `i8`, so the weights' zero point is taken off afterwards, times the
/// sum of the inputs.
///
/// `product` multiplies `i16` by `i8`. The output channels are along `channel_axis` of the weights.
/// In the result, `inner` axes come after them.
pub fn integer_product(
    cx: &mut NodeContext<'_, '_>,
    channel_axis: usize,
    inner: usize,
    product: fn(&mut NodeContext<'_, '_>, &OnnxTensor, &OnnxTensor) -> Result<OnnxTensor>,
) -> Result<OnnxTensor> {
    let (input, zero_point) = bytes(cx, 0)?;
    let (weights, zero_points) = bytes(cx, 1)?;
    ensure_supported!(
        zero_point.count() == 1,
        "input 0 cannot have several zero points"
    );
    let zero_point = zero_point.reshaped(cx, [])?;
    let input = cx.elementwise(&[&input, &zero_point], x(0) - x(1), DataType::I16)?;
    let middle = if weights.dtype == DataType::U8 {
        128
    } else {
        0
    };
    let signed = cx.elementwise(&[&weights], x(0) - middle, DataType::I8)?;
    let sums = product(cx, &input, &signed)?;

    let mut shape = weights.shape;
    ensure_supported!(
        zero_points.count() == 1 || zero_points.shape == [shape[channel_axis]],
        "input 1 must have one zero point, or one for each channel of the result"
    );
    if cx
        .constant_values(&zero_points)?
        .is_some_and(|all| all.iter().all(|&zero| zero == Scalar::Int(middle)))
    {
        return Ok(sums);
    }
    if cx.int("group", 1)? == 1 {
        shape[channel_axis] = 1;
    }
    let ones = cx.filled(TensorType::new(ElementType::I8, shape), 1)?;
    let ones = cx.unpermuted(ones, DataType::I8);
    let totals = product(cx, &input, &ones)?;
    let zero_points =
        zero_points.reshaped(cx, [vec![zero_points.count()], vec![1; inner]].concat())?;
    cx.elementwise(
        &[&sums, &totals, &zero_points],
        x(0) - x(1) * (x(2) - middle),
        DataType::I32,
    )
}
