//! Operators that join tensors, or take parts of one.

use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, check_counts};
use crate::import::onnx::Binding;
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::selection::counts::measured_slice;
use crate::import::onnx::sequence::joined;
use crate::ir::Size;

pub fn concat(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let number = cx.required_int("axis")?;
    let first = cx.binding(0)?;
    let positions = (0..cx.inputs.len())
        .filter(|&position| !matches!(cx.optional_binding(position), Some(Binding::Empty(..))));
    let positions: Vec<_> = positions.collect();
    let mut parts: Vec<_> = positions
        .iter()
        .map(|&position| cx.stored_input(position))
        .collect::<Result<_>>()?;
    let Some(lead) = parts.first().cloned() else {
        ensure_supported!(first.shape() == [0], "its result has no elements");
        return Ok(vec![first]);
    };
    let axis = axis(number, lead.rank())?;
    let storage = |part: &OnnxTensor| cx.ty(part.value).reshaped([]);
    if parts.iter().any(|part| storage(part) != storage(&lead)) {
        parts = parts
            .iter()
            .map(|part| part.dequantized(cx))
            .collect::<Result<_>>()?;
    }
    Ok(vec![Binding::Tensor(joined(
        cx,
        &Vec::from_iter(&parts),
        axis,
    )?)])
}

pub fn split(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.stored_input(0)?;
    let outputs = cx.node.outputs.len();
    let axis = cx.axis(0, input.rank())?;
    let whole = &input.sizes(cx)[axis];
    let mut sizes = cx.attribute_or_sizes("split", 1)?;
    check_counts(cx, &sizes)?;
    ensure!(
        cx.int("num_outputs", outputs as i64)? == outputs as i64,
        "it does not have `num_outputs` outputs"
    );
    if sizes.is_empty() {
        let each = whole.div_ceil(outputs.max(1) as i64);
        // The last part of an uneven split shrinks as the whole grows.
        if each.is_ranged() && &each * outputs != *whole {
            return Err(whole.refusal("its axis"));
        }
        let size = |index: usize| each.least(&(whole - &each * index).most(&Size::ZERO));
        sizes = (0..outputs).map(size).collect();
    }
    let total = sizes.iter().fold(Size::ZERO, |total, size| total + size);
    ensure!(
        sizes.len() == outputs && (total == *whole || total.is_ranged() || whole.is_ranged()),
        "{sizes:?} are not {outputs} parts of {whole}"
    );
    cx.require_equal(&total, whole)?;
    let mut start = Size::ZERO;
    let mut parts = Vec::new();
    for size in sizes {
        parts.push(if size.is(0) {
            let mut shape = input.sizes(cx);
            shape[axis] = Size::ZERO;
            Binding::Empty(input.dtype, shape)
        } else {
            let len = cx.as_extent(&size)?;
            let value = cx.part(input.value, input.value_axis(axis), &start, &len)?;
            Binding::Tensor(input.with_value(cx, value))
        });
        start = start + size;
    }
    Ok(parts)
}

pub fn slice(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.stored_input(0)?;
    if let Some(window) = super::indexing::sliding_window(cx, &input)? {
        return Ok(vec![Binding::Tensor(window)]);
    }
    if cx.depends_on_data(1)? || cx.depends_on_data(2)? {
        return Ok(vec![Binding::Tensor(measured_slice(cx, &input)?)]);
    }
    let starts = cx.attribute_or_sizes("starts", 1)?;
    let ends = cx.attribute_or_sizes("ends", 2)?;
    let mut numbers = cx.attribute_or_input("axes", 3)?;
    let mut steps = cx.integers(4)?;
    if numbers.is_empty() {
        numbers.extend(0..starts.len() as i64);
    }
    if steps.is_empty() {
        steps.resize(starts.len(), 1);
    }
    ensure!(
        [ends.len(), numbers.len(), steps.len()] == [starts.len(); 3],
        "its lists differ in their length"
    );
    ensure!(!steps.contains(&0), "a step is 0");

    let mut axes = cx.axes(input.value);
    let mut offset = Size::ZERO;
    let mut shape = input.sizes(cx);
    for (index, axis) in distinct_axes(&numbers, input.rank())?
        .into_iter()
        .enumerate()
    {
        let read = &mut axes[input.value_axis(axis)];
        let whole = &read.extent;
        let step = steps[index].clamp(-1 << 31, 1 << 31);
        // ONNX Runtime then goes on to the axis's start, and the standard takes nothing.
        ensure_supported!(
            step > 0 || !(ends[index].is(i32::MAX.into()) || ends[index].is(i64::MAX)),
            "a negative step that ends at {} is ambiguous; to reach the first element, end at {}",
            ends[index],
            i64::MIN
        );
        let [start, end] = [&starts[index], &ends[index]].map(|at| at.counted_from_start(whole));
        let (start, end) = if step > 0 {
            (
                start.most(&Size::ZERO).least(whole),
                end.most(&Size::ZERO).least(whole),
            )
        } else {
            let last = whole - 1;
            (
                start.most(&Size::ZERO).least(&last),
                end.most(&Size::from(-1)).least(&last),
            )
        };
        let span = ((end - &start) * step.signum()).most(&Size::ZERO);
        read.extent = cx.as_extent(&span.div_ceil(step.abs()))?;
        shape[axis] = read.extent.clone();
        offset = offset + start * &read.stride;
        read.stride = &read.stride * step;
    }
    if shape.contains(&Size::ZERO) {
        return Ok(vec![Binding::Empty(input.dtype, shape)]);
    }
    let value = cx.strided(input.value, offset, &axes)?;
    Ok(vec![Binding::Tensor(input.with_value(cx, value))])
}
