//! The lists that TensorFlow's loops fill: its own `TensorList` operators, and the slices and
//! concatenations that the converter lowers those to. A list is a tensor of its items.

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::tflite::Contents;
use crate::import::tflite::contents::{OpenSlice, TensorList};
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::Equal;
use crate::ir::{ElementType, Op, Value};
use crate::{Error, Result};

fn list(cx: &mut OperatorContext<'_, '_>) -> Result<TensorList> {
    match cx.contents(0)? {
        Contents::List(list) => Ok(list),
        _ => Err(Error::new("its input is no list")),
    }
}

/// The inputs are the shape of an item, which may be partly open, and their number.
pub(super) fn reserve(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let len = count(cx.integer(1)?)?;
    ensure_supported!(len > 0, "a list that grows is not implemented");
    Ok(vec![Contents::List(TensorList { len, items: None })])
}

pub(super) fn from_tensor(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (items, ty) = cx.input(0)?;
    let len = *ty
        .shape
        .first()
        .ok_or_else(|| Error::new("a scalar has no items"))?;
    let items = Some(items);
    Ok(vec![Contents::List(TensorList { len, items })])
}

pub(super) fn length(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let len = list(cx)?.len as i32;
    cx.constant(ElementType::I32, &[], &[len])
}

/// The input at `position` has the shape of an item, for a list that nothing has written.
fn items(cx: &mut OperatorContext<'_, '_>, list: TensorList, position: usize) -> Result<Value> {
    if let Some(items) = list.items {
        return Ok(items);
    }
    let open = |_| Error::unsupported("it reads a list before any item has given that a shape");
    let item_shape = cx.counts(position).map_err(open)?;
    let ty = cx.result_type(item_shape)?.stacked(list.len);
    cx.zeros(ty)
}

pub(super) fn stack(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let list = list(cx)?;
    items(cx, list, 1)
}

fn index(cx: &mut OperatorContext<'_, '_>, list: TensorList) -> Result<Value> {
    let index = cx.input_value(1)?;
    let index = cx.reshape(index, [])?;
    cx.checked_indices(index, [list.len])
}

pub(super) fn get_item(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let list = list(cx)?;
    let items = items(cx, list, 2)?;
    let index = index(cx, list)?;
    cx.gather(items, 0, index, 0)
}

pub(super) fn set_item(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let mut list = list(cx)?;
    let index = index(cx, list)?;
    let (item, item_type) = cx.input(2)?;
    let ty = item_type.stacked(list.len);
    let items = match list.items {
        Some(items) => items,
        None => cx.zeros(ty.clone())?,
    };
    ensure_supported!(
        cx.shape(items) == ty.shape,
        "the items of a list must have one shape"
    );
    let part = cx.reshape(item, item_type.stacked(1).shape)?;
    list.items = Some(if list.len == 1 && cx.is_constant(index) {
        part
    } else {
        cx.add(Op::UpdateSlice { axis: 0 }, &[items, part, index], ty)?
    });
    Ok(vec![Contents::List(list)])
}

/// The elements after the first of a list of indices, if they are constants that are joined to it.
fn constant_tail(cx: &mut OperatorContext<'_, '_>, indices: Value) -> Option<Vec<i64>> {
    if cx.ty(indices).count() == 1 {
        return Some(Vec::new());
    }
    let joined = cx.graph.origin(indices).node;
    let parts = cx.graph.operands(joined);
    if cx.graph.node(joined).op != (Op::Concat { axis: 0 }) || cx.ty(parts[0]).count() != 1 {
        return None;
    }
    let mut tail = Vec::new();
    for &part in &parts[1..] {
        let numbers = cx.evaluated(part)?.scalars(cx.element(part));
        tail.extend(numbers.iter().map(|number| number.wide()));
    }
    Some(tail)
}

/// `whole[:n]` or `whole[n:]`, if a `SLICE` in a loop is that with an `n` that is not constant.
pub(super) fn open_slice(
    cx: &mut OperatorContext<'_, '_>,
    [whole, starts, sizes]: [Value; 3],
) -> Result<Option<OpenSlice>> {
    let rank = cx.shape(whole).len();
    let is_head = cx.is_constant(starts);
    let has_lists = [starts, sizes].iter().all(|&list| cx.shape(list) == [rank]);
    if cx.open_bodies == 0 || is_head == cx.is_constant(sizes) || !has_lists {
        return Ok(None);
    }
    // A start of 0 and a size of -1 take a whole axis.
    let (known, known_number, open, open_number) = if is_head {
        (starts, 0, sizes, -1)
    } else {
        (sizes, -1, starts, 0)
    };
    let known = cx
        .evaluated(known)
        .map(|data| data.scalars(cx.element(known)));
    let is_plain = known.is_some_and(|all| all.iter().all(|number| number.wide() == known_number))
        && constant_tail(cx, open) == Some(vec![open_number; rank - 1]);
    if !is_plain {
        return Ok(None);
    }
    let open = cx.narrow_to_i32(open)?;
    Ok(Some(OpenSlice {
        whole,
        index: cx.element_at(open, 0)?,
        is_head,
    }))
}

/// The update that a `CONCATENATION` is, if it joins `list[:i]`, some items and the rest of `list`.
pub(super) fn joined_update(cx: &mut OperatorContext<'_, '_>) -> Result<Option<Value>> {
    if cx.operator.inputs.len() != 3 || cx.options.int("axis")? != 0 {
        return Ok(None);
    }
    let (Contents::OpenSlice(head), Contents::OpenSlice(tail)) = (cx.contents(0)?, cx.contents(2)?)
    else {
        return Ok(None);
    };
    let (part, part_type) = cx.input(1)?;
    let ty = cx.ty(head.whole);
    let is_update = head.is_head
        && !tail.is_head
        && head.whole == tail.whole
        && part_type.quantization == ty.quantization
        && cx.result_format()?.quantization == ty.quantization;
    if !is_update {
        return Ok(None);
    }
    let len = part_type.shape.first().copied().unwrap_or(1);
    ensure!(len <= ty.shape[0], "{part_type} is no part of {ty}");
    // The result only has the list's shape if the part fills the gap.
    let fills_gap = (x(0) + len as i32).with(Equal, x(1));
    let start = cx.map_i32(&[head.index, tail.index], fills_gap.select(x(0), -1))?;
    let start = cx.checked_indices(start, [ty.shape[0] - len + 1])?;
    let operands = [head.whole, part, start];
    cx.add(Op::UpdateSlice { axis: 0 }, &operands, ty).map(Some)
}
