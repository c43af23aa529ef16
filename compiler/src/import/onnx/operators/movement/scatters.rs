//! Operators that write updates into a copy of their data. A negative index counts from the end.

use super::indexing::{counted_from_start, indexed, indices};
use crate::compose::scatter::ScatterReduction::{self, Combine, Mean, Replace};
use crate::compose::{placeholders, x};
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Less, Max, Min, Mul, Rem};
use crate::ir::UnaryOp::{ToInt, ToWide};
use crate::ir::{ElementType, Op, Scalar, Size, TensorType};
use crate::{Error, Result};

fn reduction(cx: &mut NodeContext<'_, '_>, dtype: DataType) -> Result<ScatterReduction> {
    let word = cx.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?;
    let is_bool = dtype == DataType::BOOL;
    ensure!(!is_bool || word != "mean", "booleans have no mean");
    Ok(match word {
        "add" if is_bool => Combine(Max),
        "add" => Combine(Add),
        "mul" => Combine(Mul),
        "max" => Combine(Max),
        "min" => Combine(Min),
        "mean" => Mean,
        _ => Replace,
    })
}

/// Input 2, unless it has no elements.
fn updates(
    cx: &mut NodeContext<'_, '_>,
    dtype: DataType,
    shape: &[usize],
) -> Result<Option<OnnxTensor>> {
    let updates = cx.binding(2)?;
    ensure!(
        updates.shape() == shape && updates.dtype() == dtype,
        "its updates must be {dtype}{shape:?}"
    );
    cx.optional_input(2)
}

pub(super) fn scatter_nd(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let reduction = reduction(cx, input.dtype)?;
    let depth = indexed(cx, &input, 0)?.len();
    let index_shape = cx.binding(1)?.shape().to_vec();
    let shape = [&index_shape[..index_shape.len() - 1], &input.shape[depth..]].concat();
    let Some(updates) = updates(cx, input.dtype, &shape)? else {
        return Ok(input);
    };
    let indices = indices(cx, 1, &input.sizes(cx)[..depth])?;
    let whole = input.file_order_value(cx)?;
    let updates = updates.file_order_value(cx)?;
    let value = cx.scatter_nd(whole, indices, updates, reduction)?;
    Ok(cx.unpermuted(value, input.dtype))
}

/// `ScatterElements`, and `Scatter` before it.
pub(super) fn scatter_elements(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let reduction = reduction(cx, input.dtype)?;
    let axis = cx.axis(0, input.rank())?;
    let index_shape = cx.binding(1)?.shape().to_vec();
    ensure!(
        index_shape.len() == input.rank(),
        "its indices do not fit its data"
    );
    let Some(updates) = updates(cx, input.dtype, &index_shape)? else {
        return Ok(input);
    };
    let indices = cx.input(1)?;
    let mut update_values = updates.file_order_value(cx)?;
    for (own, size) in indices.sizes(cx).iter().enumerate() {
        update_values = cx.with_size(update_values, own, size)?;
    }
    // Exporters expand one column of indices to the width of the updates.
    let distinct = cx.without_repeats(indices.value, indices.value_axis(axis))?;
    let indices = indices.with_value(cx, distinct);
    let indices = counted_from_start(cx, &indices, &input.sizes(cx)[axis..=axis])?;
    let whole = input.file_order_value(cx)?;
    let value = cx.scatter_elements(whole, axis, indices, update_values, reduction)?;
    Ok(cx.unpermuted(value, input.dtype))
}

/// Writes a run of positions into a cache, from a start for each text of the batch.
pub(super) fn tensor_scatter(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let cache = cx.input(0)?;
    let is_circular = cx.choice("mode", &["linear", "circular"])? == "circular";
    let axis = cx.axis(-2, cache.rank())?;
    ensure!(axis > 0, "its axis cannot be that of the batch");
    let update = cx.input(1)?;
    let fits = |own: usize| own == axis || update.shape[own] == cache.shape[own];
    ensure!(
        update.dtype == cache.dtype && update.rank() == cache.rank() && (0..cache.rank()).all(fits),
        "its update does not fit its cache"
    );
    let whole = cache.file_order_value(cx)?;
    let part = update.file_order_value(cx)?;
    let [outer, capacity, width] = cx.ty(whole).sizes_around(axis);
    let len = cx.ty(part).size(axis);
    cx.require_at_least(&capacity, &len)?;

    let batch = cx.ty(whole).size(0);
    let starts = match cx.optional_binding(2) {
        Some(Binding::Tensor(given)) if given.dtype == DataType::I64 && given.rank() == 1 => {
            cx.with_size(given.value, 0, &batch)?
        }
        Some(_) => return Err(Error::new("its starts must be a list of i64")),
        None => cx.zeros(TensorType::new(ElementType::I64, sizes![&batch]))?,
    };
    let period = cx.size_scalar(&capacity)?;
    let starts = if is_circular {
        let wrapped = x(0).with(Rem, x(1).apply(ToWide)).apply(ToInt);
        let marked = x(0).with(Less, Scalar::Wide(0)).select(-1, wrapped);
        let starts = cx.map_i32(&[starts, period], marked)?;
        cx.checked_indices(starts, sizes![&capacity])?
    } else {
        cx.checked_indices(starts, sizes![&capacity - &len + 1])?
    };
    if batch.is(1) && !is_circular {
        let ty = cx.ty(whole);
        let value = cx.add(Op::UpdateSlice { axis }, &[whole, part, starts], ty)?;
        return Ok(cx.unpermuted(value, cache.dtype));
    }

    // A line is all positions of one head of one text.
    let heads = Size::product(&cx.sizes(whole)[1..axis]);
    let lines = cx.count_up_to(&outer, 0)?;
    let operands = [
        cx.reshape(lines, sizes![&batch, heads, 1])?,
        cx.reshape(starts, sizes![batch, 1, 1])?,
        cx.count_up_to(&len, 0)?,
        period,
    ];
    let [line, start, step, period] = placeholders();
    let offset = line * period.clone() + (start + step).with(Rem, period);
    let offsets = cx.map_i32(&operands, offset)?;
    let flat = cx.reshape(whole, sizes![outer * capacity, width])?;
    let value = cx.scatter_rows(flat, offsets, part, Replace)?;
    let sizes = cache.sizes(cx);
    let value = cx.reshape(value, sizes)?;
    Ok(cx.unpermuted(value, cache.dtype))
}
