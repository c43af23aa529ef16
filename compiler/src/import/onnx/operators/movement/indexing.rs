//! Operators that take their indices from a tensor. A negative index counts from the end.

use crate::compose::{placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::elementwise::arithmetic::converted;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Equal, Less, LessEqual, Min};
use crate::ir::{Data, ElementType, Expr, Scalar, Shape, Size, Value};
use crate::limits::table_len;
use crate::{Error, Result};

/// An input's indices as `i32` that count from the start. `lengths` has one entry, or one for each
/// index along the last axis.
pub fn indices(
    cx: &mut NodeContext<'_, '_>,
    position: usize,
    lengths: impl Into<Shape>,
) -> Result<Value> {
    let indices = cx.input(position)?;
    counted_from_start(cx, &indices, lengths)
}

pub(super) fn counted_from_start(
    cx: &mut NodeContext<'_, '_>,
    indices: &OnnxTensor,
    lengths: impl Into<Shape>,
) -> Result<Value> {
    let indices = if indices.dtype.is_float() {
        converted(cx, indices, DataType::I32)?
    } else {
        indices.clone()
    };
    let indices = indices.file_order_value(cx)?;
    let indices = cx.narrow_to_i32(indices)?;
    let ends = cx.extents(&lengths.into().sizes())?;
    cx.map_i32(
        &[indices, ends],
        x(0).with(Less, 0).select(x(0) + x(1), x(0)),
    )
}

/// Gives gathered elements the input's data type and quantization.
fn picked(cx: &mut NodeContext<'_, '_>, input: &OnnxTensor, value: Value) -> Result<OnnxTensor> {
    let quantization = cx.ty(input.value).quantization;
    let value = if quantization.is_some() {
        cx.with_quantization(value, quantization)?
    } else {
        value
    };
    Ok(cx.unpermuted(value, input.dtype))
}

/// The index, if there is only one, and it is constant and in range.
fn constant_index(cx: &mut NodeContext<'_, '_>, indices: Value, len: usize) -> Option<usize> {
    if cx.ty(indices).count() != 1 {
        return None;
    }
    let index = cx.evaluated(indices)?.elements::<i32>()[0] as usize;
    (index < len).then_some(index)
}

pub fn gather(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.stored_input(0)?;
    let index_sizes = cx.binding(1)?.sizes(cx);
    let axis = cx.axis(0, input.rank())?;
    let sizes = input.sizes(cx);
    let len = &sizes[axis..=axis];
    let shape = [&sizes[..axis], &index_sizes, &sizes[axis + 1..]].concat();
    if shape.contains(&Size::ZERO) {
        return Ok(vec![Binding::Empty(input.dtype, shape)]);
    }
    let indices = indices(cx, 1, len)?;
    let indices = cx.checked_indices(indices, len)?;
    let result = match constant_index(cx, indices, input.shape[axis]) {
        Some(index) => {
            let value = cx.slice(input.value, input.value_axis(axis), index..index + 1)?;
            input.with_value(cx, value).reshaped(cx, &shape)?
        }
        None => {
            let value = input.file_order_value(cx)?;
            let value = cx.gather(value, axis, indices, 0)?;
            picked(cx, &input, value)?
        }
    };
    Ok(vec![Binding::Tensor(result)])
}

pub fn gather_elements(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let index_shape = cx.binding(1)?.shape().to_vec();
    let axis = cx.axis(0, input.rank())?;
    let fits = |own: usize| own == axis || index_shape[own] <= input.shape[own];
    ensure!(
        index_shape.len() == input.rank() && (0..index_shape.len()).all(fits),
        "its indices do not fit its data"
    );
    let mut value = input.file_order_value(cx)?;
    for (other, size) in cx.binding(1)?.sizes(cx).iter().enumerate() {
        if other != axis {
            value = cx.part(value, other, &Size::ZERO, size)?;
        }
    }
    let len = &input.sizes(cx)[axis..=axis];
    let element = cx.element(value);
    let indices = indices(cx, 1, len)?;
    let indices = cx.checked_indices(indices, len)?;
    let value = cx.map(&[value, indices], Expr::pick(0, axis, x(1)), element)?;
    picked(cx, &input, value)
}

/// The axes of the data, from `first` on, that each row of indices has an index for.
pub(super) fn indexed<'t>(
    cx: &mut NodeContext<'_, '_>,
    input: &'t OnnxTensor,
    first: usize,
) -> Result<&'t [usize]> {
    let depth = cx.binding(1)?.shape().last().copied();
    depth
        .and_then(|depth| input.shape.get(first..)?.get(..depth))
        .ok_or_else(|| Error::new("its indices do not fit its data"))
}

pub fn gather_nd(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let batch_rank = count(cx.int("batch_dims", 0)?)?;
    let input = cx.stored_input(0)?;
    let depth = indexed(cx, &input, batch_rank)?.len();
    let indices = indices(cx, 1, &input.sizes(cx)[batch_rank..][..depth])?;
    let value = input.file_order_value(cx)?;
    let value = cx.gather_nd_in_batches(value, indices, batch_rank)?;
    picked(cx, &input, value)
}

pub fn reverse_sequence(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let lengths = cx.input(1)?;
    let batch_axis = input.value_axis(axis(cx.int("batch_axis", 1)?, input.rank())?);
    let time_axis = input.value_axis(axis(cx.int("time_axis", 0)?, input.rank())?);
    let value = cx.reverse_sequences(input.value, lengths.value, batch_axis, time_axis)?;
    Ok(input.with_value(cx, value))
}

/// `input[start:start + len]` along one axis, if a `Slice` in a loop is that with a constant `len`.
/// A window that reaches outside the axis would have another shape, so it fails the run.
pub fn sliding_window(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
) -> Result<Option<OnnxTensor>> {
    if cx.open_bodies == 0
        || cx.ty(input.value).is_ranged()
        || cx.inputs.len() < 3
        || cx.binding(1)?.shape() != [1]
    {
        return Ok(None);
    }
    let start = cx.input(1)?.value;
    let end = cx.input(2)?.value;
    let Some(len) = constant_distance(cx, start, end) else {
        return Ok(None);
    };
    let number = cx.integers(3)?.first().copied().unwrap_or(0);
    let axis = axis(number, input.rank())?;
    let extent = input.shape[axis];
    if !(1..=extent).contains(&len) || cx.integers(4)?.iter().any(|&step| step != 1) {
        return Ok(None);
    }
    let start = cx.checked_indices(start, [extent - len + 1])?;
    let mut indices = start;
    if len > 1 {
        let offsets = cx.iota([len], 0)?;
        indices = cx.map_i32(&[start, offsets], x(0) + x(1))?;
    }
    let value = input.file_order_value(cx)?;
    let value = cx.gather(value, axis, indices, 0)?;
    picked(cx, input, value).map(Some)
}

/// How far `end` is past `start`, if that is not constant and `end` adds a constant to it.
fn constant_distance(cx: &mut NodeContext<'_, '_>, start: Value, end: Value) -> Option<usize> {
    let sum = cx.graph.origin(end).node;
    let is_sum = cx.graph.node(sum).op.as_map() == Some(&(x(0) + x(1)));
    if cx.is_constant(start) || !is_sum || cx.shape(end) != [1] {
        return None;
    }
    let start = cx.graph.origin(start);
    let distance = match cx.graph.operands(sum)[..] {
        [first, other] if cx.graph.origin(first) == start => other,
        [other, second] if cx.graph.origin(second) == start => other,
        _ => return None,
    };
    let numbers = cx.evaluated(distance)?.scalars(cx.element(distance));
    numbers[0].wide().try_into().ok()
}

/// Before opset 11, the standard has an index from `-depth` to -1 select nothing, and ONNX Runtime
/// counts it from the end. So such an index is an error: now if it is constant, and otherwise in a
/// run.
fn old_one_hot_indices(cx: &mut NodeContext<'_, '_>, depth: usize) -> Result<Value> {
    let indices = indices(cx, 0, [0])?;
    // Both select nothing for an index that is further out, and `depth` stands for all of those.
    let beyond = depth as i32;
    let indices = cx.map_i32(
        &[indices],
        x(0).with(Less, -beyond)
            .select(beyond, x(0).with(Min, beyond)),
    )?;
    let is_negative = |data: Data| data.elements::<i32>().iter().any(|&index| index < 0);
    ensure_supported!(
        !cx.evaluated(indices).is_some_and(is_negative),
        "a negative index is ambiguous before opset 11; export the model with a later one"
    );
    cx.checked_indices(indices, [depth + 1])
}

pub fn one_hot(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let depth = cx.constant_input(1)?;
    let values = cx.input(2)?;
    ensure!(
        depth.len() == 1 && values.shape == [2],
        "it needs one depth and two values"
    );
    let depth = table_len(count(f64::from(depth[0]) as i64)?)?;
    let indices = if cx.opset() < 11 {
        old_one_hot_indices(cx, depth)?
    } else {
        indices(cx, 0, [depth])?
    };
    let mut shape = cx.shape(indices);
    let axis = cx.axis(-1, shape.len() + 1)?;
    shape.insert(axis, 1);
    let indices = cx.reshape(indices, shape.clone())?;
    shape[axis] = depth;
    let operands = [indices, cx.iota(&shape, axis)?, values.value];
    let value = cx.map(
        &operands,
        Expr::pick(2, 0, x(0).with(Equal, x(1))),
        values.dtype.element()?,
    )?;
    Ok(cx.unpermuted(value, values.dtype))
}

pub fn trilu(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let is_upper = cx.flag("upper", true)?;
    ensure_supported!(input.rank() >= 2, "its input is no matrix");
    let shape = &input.sizes(cx)[input.rank() - 2..];
    let element = input.dtype.element()?;
    let shift = match cx.optional_input(1)? {
        Some(shift) => {
            let shift = cx.reshape(shift.value, [])?;
            cx.narrow_to_i32(shift)?
        }
        None => cx.constant(ElementType::I32, &[], &[0])?,
    };
    let operands = [
        input.file_order_value(cx)?,
        cx.iota(shape, 0)?,
        cx.iota(shape, 1)?,
        shift,
    ];
    let [number, row, column, shift] = placeholders();
    let diagonal = column - row;
    let stays = if is_upper {
        shift.with(LessEqual, diagonal)
    } else {
        diagonal.with(LessEqual, shift)
    };
    let value = cx.map(
        &operands,
        stays.select(number, Scalar::of(element.domain(), 0)),
        element,
    )?;
    Ok(cx.unpermuted(value, input.dtype))
}

pub fn eye_like(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.binding(0)?;
    let sizes = input.sizes(cx);
    ensure!(sizes.len() == 2, "its input is no matrix");
    let dtype = match cx.optional_int("dtype")? {
        Some(number) => DataType(count(number)? as i32).computed(),
        None => input.dtype(),
    };
    // No diagonal is that far out.
    let shift = cx.int("k", 0)?.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let operands = [cx.iota(&sizes, 0)?, cx.iota(&sizes, 1)?];
    let [row, column] = placeholders();
    let ones = cx.map(
        &operands,
        (column - row).with(Equal, shift),
        ElementType::U8,
    )?;
    converted(cx, &cx.unpermuted(ones, DataType::BOOL), dtype)
}
