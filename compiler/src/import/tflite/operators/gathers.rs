//! Operators that take their indices from a tensor.

use crate::Result;
use crate::compose::{column_shape, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::tflite::context::OperatorContext;
use crate::ir::{BinaryOp, ElementType, Expr, Quantization, TensorType, Value};
use crate::limits::table_len;

pub(super) fn gather(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let (indices, index_type) = cx.input(1)?;
    let axis = axis(cx.options.int("axis")?, input.shape.len())?;
    let mut batch_rank = cx.options.int("batch_dims")?;
    if batch_rank < 0 {
        batch_rank += index_type.shape.len() as i64;
    }
    let batch_rank = count(batch_rank)?;
    let indices = cx.checked_indices(indices, vec![input.size(axis)])?;
    cx.gather(value, axis, indices, batch_rank)
}

pub(super) fn gather_nd(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let value = cx.input_value(0)?;
    let indices = cx.input_value(1)?;
    cx.gather_nd(value, indices)
}

pub(super) fn embedding_lookup(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (indices, index_type) = cx.input(0)?;
    if let Some(table) = super::blockwise::weights(cx, 1)? {
        return super::blockwise::look_up(cx, table, indices);
    }
    let (table, ty) = cx.weights(1)?;
    ensure!(
        index_type.shape.len() == 1 && ty.shape.len() > 1,
        "{index_type} cannot look up rows of {ty}"
    );
    let indices = cx.checked_indices(indices, &ty.shape[..1])?;
    let rows = cx.gather(table, 0, indices, 0)?;
    if cx.result_format()?.element == ty.element {
        return Ok(rows);
    }
    // Only the rows that are looked up become real numbers.
    let zero_points = ty.quantization.iter().flat_map(Quantization::zero_points);
    ensure_supported!(
        zero_points.copied().all(|zero_point| zero_point == 0),
        "its table needs a zero point of 0"
    );
    let Some(Quantization::PerAxis { axis, scales, .. }) = ty.quantization else {
        let rows = cx.with_quantization(rows, ty.quantization)?;
        return cx.dequantized(rows);
    };
    ensure_supported!(
        axis == 0,
        "its table has a scale along axis {axis}, not for each row"
    );
    let shape = column_shape(scales.len(), ty.shape.len() - 1);
    let scales = cx.constant(ElementType::F32, &shape, &scales)?;
    let scales = cx.gather(scales, 0, indices, 0)?;
    cx.map_f32(
        &[rows, scales],
        crate::formulas::dequantize(x(0), x(1), 0.into()),
    )
}

pub(super) fn dynamic_update_slice(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let value = cx.input_value(0)?;
    let update = cx.input_value(1)?;
    let starts = cx.input_value(2)?;
    cx.update_slice(value, update, starts)
}

pub(super) fn one_hot(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (indices, index_type) = cx.input(0)?;
    let depth = count(cx.integer(1)?)?;
    let axis = axis(cx.options.int("axis")?, index_type.shape.len() + 1)?;
    let mut shape = index_type.shape;
    shape.insert(axis, 1);
    let indices = cx.narrow_to_i32(indices)?;
    let indices = cx.reshape(indices, shape.clone())?;
    shape[axis] = depth;
    let element = cx.result_type(shape.clone())?.element;
    let on = cx.input_value(2)?;
    let off = cx.input_value(3)?;
    let operands = [
        indices,
        cx.iota(&shape, axis)?,
        cx.reshape(on, [])?,
        cx.reshape(off, [])?,
    ];
    let [index, position, on, off] = placeholders();
    let is_hot = index.with(BinaryOp::Equal, position);
    cx.map(&operands, is_hot.select(on, off), element)
}

pub(super) fn reverse_sequence(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let lengths = cx.input_value(1)?;
    let batch_axis = axis(cx.options.int("batch_dim")?, input.shape.len())?;
    let time_axis = axis(cx.options.int("seq_dim")?, input.shape.len())?;
    cx.reverse_sequences(value, lengths, batch_axis, time_axis)
}

/// The number of boundaries that are not above each element, by bisection.
pub(super) fn bucketize(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let boundaries = cx.options.float_list("boundaries")?;
    ensure!(boundaries.is_sorted(), "its boundaries are not in order");
    let len = table_len(boundaries.len())? as i32;
    let mut counts = cx.zeros(TensorType::new(ElementType::I32, input.sizes()))?;
    let Some(highest_bit) = len.checked_ilog2() else {
        return Ok(counts);
    };
    let value = cx.cast(value, ElementType::F32)?;
    let shape = column_shape(boundaries.len(), input.shape.len().saturating_sub(1));
    let boundaries = cx.constant(ElementType::F32, &shape, &boundaries)?;
    for bit in (0..=highest_bit).rev() {
        let more = || x(1) + (1 << bit);
        let is_below = x(0).with(BinaryOp::Less, Expr::pick(2, 0, more() - 1));
        let is_too_many = is_below + Expr::from(len).with(BinaryOp::Less, more());
        counts = cx.map_i32(
            &[value, counts, boundaries],
            is_too_many.select(x(1), more()),
        )?;
    }
    cx.reshape(counts, input.sizes())
}
