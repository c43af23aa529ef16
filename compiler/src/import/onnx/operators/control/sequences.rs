//! Operators on sequences. All but a `SequenceAt` need their positions at build time.

use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, counts};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::movement::indexing::indices;
use crate::import::onnx::sequence::{Sequence, joined};
use crate::import::onnx::{Binding, DataType};
use crate::ir::Scalar;
use crate::{Error, Result};

fn one(sequence: Sequence) -> Result<Vec<Binding>> {
    Ok(vec![Binding::Sequence(sequence)])
}

/// A position below `limit`, from an input that counts from the end of `len` items if negative.
fn position(cx: &mut NodeContext<'_, '_>, input: usize, len: usize, limit: usize) -> Result<usize> {
    let number = cx.integer(input)?;
    let from_start = if number < 0 {
        number + len as i64
    } else {
        number
    };
    ensure!(
        (0..limit as i64).contains(&from_start),
        "a sequence of {len} has no position {number}"
    );
    Ok(from_start as usize)
}

pub(super) fn empty(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let dtype = cx.int("dtype", DataType::F32.0.into())?;
    one(Sequence::new(DataType(dtype as i32).computed()))
}

pub(super) fn construct(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mut sequence = Sequence::new(cx.binding(0)?.dtype());
    for position in 0..cx.inputs.len() {
        let item = cx.input(position)?;
        sequence.push(cx, &item)?;
    }
    one(sequence)
}

pub(super) fn length(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let len = Scalar::Wide(cx.binding(0)?.sequence()?.len()? as i64);
    Ok(vec![cx.literal(
        DataType::I64,
        Vec::new(),
        [len].into_iter(),
    )?])
}

pub(super) fn insert(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mut old = cx.binding(0)?.sequence()?;
    let item = cx.input(1)?;
    if cx.optional_binding(2).is_none() {
        old.push(cx, &item)?;
        return one(old);
    }
    let len = old.len()?;
    let position = position(cx, 2, len, len + 1)?;
    let mut new = Sequence::new(old.dtype);
    new.append_part(cx, &old, 0..position)?;
    new.push(cx, &item)?;
    new.append_part(cx, &old, position..len)?;
    one(new)
}

pub(super) fn erase(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let old = cx.binding(0)?.sequence()?;
    let len = old.len()?;
    ensure!(len > 0, "the sequence is empty");
    let position = match cx.optional_binding(1) {
        Some(_) => position(cx, 1, len, len)?,
        None => len - 1,
    };
    let mut new = Sequence::new(old.dtype);
    new.append_part(cx, &old, 0..position)?;
    new.append_part(cx, &old, position + 1..len)?;
    one(new)
}

pub(super) fn at(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mut sequence = cx.binding(0)?.sequence()?;
    let len = sequence.len()?;
    let index = cx.input(1)?;
    ensure!(index.count() == 1, "its position must be one number");
    let is_known = cx.is_constant(index.value);
    if is_known {
        let position = position(cx, 1, len, len)?;
        let whole = std::mem::replace(&mut sequence, Sequence::new(cx.binding(0)?.dtype()));
        sequence.append_part(cx, &whole, position..position + 1)?;
    }
    let differ = |_| {
        Error::unsupported("its shape depends on the data, since the items differ in their shapes")
    };
    let stack = sequence.stacked(cx).map_err(differ)?;
    let mut stack = stack.ok_or_else(|| Error::new("the sequence is empty"))?;
    let item_shape = stack.shape[1..].to_vec();
    if !is_known {
        let index = indices(cx, 1, [len])?;
        let index = cx.checked_indices(index, [len])?;
        let all = stack.file_order_value(cx)?;
        let item = cx.gather(all, 0, index, 0)?;
        stack = cx.unpermuted(item, stack.dtype);
    }
    Ok(vec![Binding::Tensor(stack.reshaped(cx, &item_shape)?)])
}

/// For each run of equal parts, their number and their length.
fn split_lengths(cx: &mut NodeContext<'_, '_>, extent: usize) -> Result<Vec<(usize, usize)>> {
    let Some(split) = cx.optional_binding(1) else {
        return Ok(vec![(extent, 1)]);
    };
    let lengths = counts(&cx.integers(1)?)?;
    ensure_supported!(!lengths.contains(&0), "a part has no elements");
    if split.shape().is_empty() {
        let each = lengths[0];
        return Ok(vec![(extent / each, each), (1, extent % each)]);
    }
    ensure!(
        lengths.iter().sum::<usize>() == extent,
        "{lengths:?} are no parts of {extent}"
    );
    let runs = lengths.chunk_by(usize::eq);
    Ok(runs.map(|run| (run.len(), run[0])).collect())
}

pub(super) fn split(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.input(0)?;
    let axis = cx.axis(0, input.rank())?;
    let keeps_axis = cx.flag("keepdims", true)? || cx.optional_binding(1).is_some();
    let mut sequence = Sequence::new(input.dtype);
    let mut start = 0;
    for (parts, len) in split_lengths(cx, input.shape[axis])? {
        let end = start + parts * len;
        if start == end {
            continue;
        }
        let run = cx.slice(input.value, input.value_axis(axis), start..end)?;
        start = end;
        let mut shape = input.shape.clone();
        shape[axis] = parts;
        if keeps_axis {
            shape.insert(axis + 1, len);
        }
        let run = input.with_value(cx, run).reshaped(cx, &shape)?;
        sequence.extend(run.with_axis_moved(axis, 0)?)?;
    }
    one(sequence)
}

pub(super) fn concat(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let sequence = cx.binding(0)?.sequence()?;
    let number = cx.required_int("axis")?;
    let adds_axis = cx.flag("new_axis", false)?;
    let mut parts: Vec<OnnxTensor> = Vec::new();
    let mut along = 0;
    for stack in sequence.stacks()? {
        along = axis(number, stack.rank() - usize::from(!adds_axis))?;
        let mut part = stack.with_axis_moved(0, along)?;
        if !adds_axis {
            let mut shape = part.shape.clone();
            let items = shape.remove(along);
            shape[along] *= items;
            part = part.reshaped(cx, &shape)?;
        }
        parts.push(part);
    }
    let whole = joined(cx, &Vec::from_iter(&parts), along)?;
    Ok(vec![Binding::Tensor(whole)])
}
