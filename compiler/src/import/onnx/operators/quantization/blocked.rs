//! `QuantizeLinear` and `DequantizeLinear` with a scale for each block of elements along an axis.

use super::quantized::quantizing_map;
use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{ElementType, Expr, TensorType, Value};

/// In the file's order of axes.
struct Blocks {
    elements: Value,
    axis: usize,
    scales: Value,
    /// A scalar if the file has none.
    zero_points: Value,
    zero_point_dtype: Option<DataType>,
}

fn blocks(cx: &mut NodeContext<'_, '_>, tensor: &OnnxTensor, block_len: usize) -> Result<Blocks> {
    let axis = cx.axis(1, tensor.rank())?;
    let len = &tensor.sizes(cx)[axis];
    if len.is_ranged() {
        return Err(len.refusal("the axis of its blocks"));
    }
    let mut shape = tensor.shape.clone();
    shape[axis] = shape[axis].div_ceil(block_len);
    let scales = cx.input(1)?;
    let given = cx.optional_binding(2).map(|it| it.tensor()).transpose()?;
    ensure!(
        scales.shape == shape
            && scales.dtype == DataType::F32
            && given.as_ref().is_none_or(|given| given.shape == shape),
        "it needs {shape:?} scales and zero points, for blocks of {block_len}"
    );
    let zero_points = match &given {
        Some(given) => given.file_order_value(cx)?,
        None => cx.filled(TensorType::new(ElementType::I32, []), 0)?,
    };
    Ok(Blocks {
        elements: tensor.file_order_value(cx)?,
        axis,
        scales: scales.file_order_value(cx)?,
        zero_points,
        zero_point_dtype: given.map(|given| given.dtype),
    })
}

pub(super) fn dequantize(
    cx: &mut NodeContext<'_, '_>,
    stored: &OnnxTensor,
    block_len: usize,
) -> Result<OnnxTensor> {
    let blocks = blocks(cx, stored, block_len)?;
    ensure!(
        blocks
            .zero_point_dtype
            .is_none_or(|dtype| dtype == stored.dtype),
        "its zero point is no {}",
        stored.dtype
    );
    let value = cx.dequantized_blocks(
        blocks.elements,
        blocks.scales,
        blocks.zero_points,
        blocks.axis,
        block_len,
    )?;
    Ok(cx.unpermuted(value, DataType::F32))
}

/// `default_dtype` is the result's type if it has no zero points.
pub(super) fn quantize(
    cx: &mut NodeContext<'_, '_>,
    block_len: usize,
    default_dtype: DataType,
) -> Result<OnnxTensor> {
    let real = cx.input(0)?;
    let blocks = blocks(cx, &real, block_len)?;
    let axis = blocks.axis;
    let numbers = (0..real.shape[axis]).map(|index| (index / block_len) as i32);
    let numbers = cx.table(numbers, real.rank() - axis - 1)?;
    let zero_point = match blocks.zero_point_dtype {
        Some(_) => Expr::pick(2, axis, x(3)),
        None => x(2),
    };
    let dtype = blocks.zero_point_dtype.unwrap_or(default_dtype);
    let (expr, stored) = quantizing_map(dtype, x(0), Expr::pick(1, axis, x(3)), zero_point)?;
    let operands = [blocks.elements, blocks.scales, blocks.zero_points, numbers];
    let value = cx.map(&operands, expr, stored.element()?)?;
    Ok(cx.unpermuted(value, dtype))
}
