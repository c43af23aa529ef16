//! Operators that write elements at indices, or along a diagonal.

use crate::compose::scatter::ScatterReduction::{Combine, Replace};
use crate::compose::{placeholders, x};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::{Add, Equal, Less, Max, Min, Mul};
use crate::ir::{BinaryOp, ElementType, Expr, Scalar, TensorType, Value};
use crate::{Error, Result};

/// A tensor with one stored number in every element.
fn uniform(
    cx: &mut OperatorContext<'_, '_>,
    element: ElementType,
    shape: &[usize],
    number: i32,
) -> Result<Value> {
    let scalar = cx.filled(TensorType::new(element, []), number)?;
    cx.broadcast_to(scalar, shape)
}

/// Updates at one index add up, as stored numbers.
pub(super) fn scatter_nd(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let indices = cx.input_value(0)?;
    let (updates, ty) = cx.input(1)?;
    let shape = cx.counts(2)?;
    let zeros = uniform(cx, ty.element, &shape, 0)?;
    let is_bool = cx.output_info()?.type_name() == "bool";
    let op = if is_bool { Max } else { Add };
    cx.scatter_nd(zeros, indices, updates, Combine(op))
}

pub(super) fn sparse_to_dense(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (indices, index_type) = cx.input(0)?;
    let shape = cx.counts(1)?;
    let values = cx.input_value(2)?;
    let default = cx.input_value(3)?;
    let rows = index_type.shape.first().copied().unwrap_or(1);
    ensure!(
        index_type.shape.len() <= 2 && index_type.count() == rows * shape.len(),
        "{index_type} are no indices for {shape:?}"
    );
    let indices = cx.reshape(indices, [rows, shape.len()])?;
    let values = cx.broadcast_to(values, [rows])?;
    let default = cx.reshape(default, [])?;
    let defaults = cx.broadcast_to(default, shape)?;
    cx.scatter_nd(defaults, indices, values, Replace)
}

/// The last index gives the number of segments, so the indices have to be constant.
pub(super) fn segment_sum(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let indices = cx.counts(1)?;
    ensure!(indices.is_sorted(), "its segment ids are not in order");
    let last = indices
        .last()
        .ok_or_else(|| Error::new("it has no segment ids"))?;
    segments(cx, last + 1, Add)
}

pub(super) fn unsorted_segments(cx: &mut OperatorContext<'_, '_>, op: BinaryOp) -> Result<Value> {
    let len = count(cx.integer(2)?)?;
    segments(cx, len, op)
}

/// Combines the slices of the input that have the same index. A negative index drops its slice.
fn segments(cx: &mut OperatorContext<'_, '_>, len: usize, op: BinaryOp) -> Result<Value> {
    let (mut slices, ty) = cx.input(0)?;
    let (indices, index_type) = cx.input(1)?;
    let Some(slice_shape) = ty.shape.strip_prefix(&index_type.shape[..]) else {
        return Err(Error::new(format!(
            "{index_type} are no segment ids for {ty}"
        )));
    };
    // One more segment takes what is dropped.
    let shape = [&[len + 1], slice_shape].concat();
    let extra = len as i32;
    let in_range = x(0).with(Less, extra).select(x(0), -1);
    let indices = cx.map_i32(&[indices], x(0).with(Less, 0).select(extra, in_range))?;
    let indices = cx.checked_indices(indices, [len + 1])?;

    let has_floats = ty.element == ElementType::F32;
    let neutral = match op {
        Max if has_floats => Scalar::Float(f32::MIN),
        Min if has_floats => Scalar::Float(f32::MAX),
        Max => Scalar::Int(i32::MIN),
        Min => Scalar::Int(i32::MAX),
        _ => Scalar::of(ty.element.domain(), (op == Mul).into()),
    };
    if has_floats && matches!(op, Max | Min) {
        slices = cx.map_f32(&[slices], x(0).is_number().select(x(0), neutral))?;
    }
    let empty = cx.map(&[], neutral.into(), ty.element)?;
    let empty = cx.broadcast_to(empty, shape)?;
    let combined = cx.scatter_rows(empty, indices, slices, Combine(op))?;
    cx.slice(combined, 0, 0..len)
}

pub(super) fn matrix_diag(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (diagonals, ty) = cx.input(0)?;
    let len = *ty
        .shape
        .last()
        .ok_or_else(|| Error::new("a scalar is no diagonal"))?;
    let shape = [&ty.shape[..], &[len]].concat();
    cx.result_type(&shape)?;
    let zero = cx.filled(TensorType::new(ty.element, []), 0)?;
    with_diagonals(cx, zero, diagonals, &shape)
}

pub(super) fn matrix_set_diag(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (matrices, ty) = cx.input(0)?;
    let (diagonals, own) = cx.input(1)?;
    let fits = match ty.shape.split_last_chunk() {
        Some((batch, &[rows, columns])) => own.shape == [batch, &[rows.min(columns)]].concat(),
        None => false,
    };
    ensure!(fits, "{own} are no diagonals of {ty}");
    with_diagonals(cx, matrices, diagonals, &ty.shape)
}

/// `others` broadcasts to matrices of this shape.
fn with_diagonals(
    cx: &mut OperatorContext<'_, '_>,
    others: Value,
    diagonals: Value,
    shape: &[usize],
) -> Result<Value> {
    let row_axis = shape.len() - 2;
    let columns = [cx.shape(diagonals), vec![1]].concat();
    let operands = [
        cx.reshape(diagonals, columns)?,
        others,
        cx.iota(shape, row_axis)?,
        cx.iota(shape, row_axis + 1)?,
    ];
    let [_, other, row, column] = placeholders();
    let on_diagonal = Expr::pick(0, row_axis, row.clone());
    let element = cx.element(diagonals);
    cx.map(
        &operands,
        row.with(Equal, column).select(on_diagonal, other),
        element,
    )
}

/// Puts a padding value between neighbours.
pub(super) fn dilate(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (mut value, ty) = cx.input(0)?;
    let factors = cx.counts(1)?;
    let fill = cx.input_value(2)?;
    ensure!(
        factors.len() == ty.shape.len() && !factors.contains(&0),
        "{factors:?} are no dilations for {ty}"
    );
    for (axis, factor) in factors.into_iter().enumerate() {
        let mut shape = cx.shape(value);
        let [outer, len, inner] = cx.ty(value).around(axis);
        if len > 1 && factor > 1 {
            let split = cx.reshape(value, [outer * len, 1, inner])?;
            let spaced = cx.pad(split, &[[0; 2], [0, factor - 1], [0; 2]], fill)?;
            shape[axis] = len * factor;
            let spaced = cx.reshape(spaced, shape)?;
            value = cx.slice(spaced, axis, 0..(len - 1) * factor + 1)?;
        }
    }
    Ok(value)
}
