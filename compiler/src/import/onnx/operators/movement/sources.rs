//! Operators whose results follow from constants and shapes.

use crate::compose::x;
use crate::error::ensure;
use crate::eval::evaluate_expr;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::{ElementType, Scalar, Size};
use crate::limits::table_len;
use crate::{Error, Result};

fn value(cx: &mut NodeContext<'_, '_>) -> Result<Option<Binding>> {
    let tensor = cx
        .attribute("value", AttributeProto::TENSOR)?
        .and_then(|attribute| attribute.tensor.as_ref());
    tensor
        .map(|tensor| cx.importer.constant(tensor))
        .transpose()
}

fn integers(
    cx: &mut NodeContext<'_, '_>,
    shape: Vec<usize>,
    numbers: &[i64],
) -> Result<Vec<Binding>> {
    Ok(vec![cx.literal(
        DataType::I64,
        shape,
        numbers.iter().copied().map(Scalar::Wide),
    )?])
}

fn floats(
    cx: &mut NodeContext<'_, '_>,
    shape: Vec<usize>,
    numbers: &[f32],
) -> Result<Vec<Binding>> {
    Ok(vec![cx.literal(
        DataType::F32,
        shape,
        numbers.iter().copied().map(Scalar::Float),
    )?])
}

pub(super) fn constant(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    if let Some(binding) = value(cx)? {
        Ok(vec![binding])
    } else if let Some(int) = cx.optional_int("value_int")? {
        integers(cx, Vec::new(), &[int])
    } else if let Some(ints) = cx.int_list("value_ints")? {
        integers(cx, vec![ints.len()], &ints)
    } else if let Some(attribute) = cx.attribute("value_float", AttributeProto::FLOAT)? {
        floats(cx, Vec::new(), &[attribute.float])
    } else if let Some(attribute) = cx.attribute("value_floats", AttributeProto::FLOATS)? {
        floats(cx, vec![attribute.floats.len()], &attribute.floats)
    } else {
        Err(Error::unsupported("it has no dense value of numbers"))
    }
}

pub(super) fn constant_of_shape(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let shape = cx.extent_list(0)?;
    let one = match value(cx)? {
        Some(one) => one,
        None => floats(cx, Vec::new(), &[0.0])?.remove(0),
    };
    if shape.contains(&Size::ZERO) {
        return Ok(vec![Binding::Empty(one.dtype(), shape)]);
    }
    let one = one.tensor()?.reshaped(cx, [])?;
    let filled = cx.broadcast_to(one.value, &shape)?;
    Ok(vec![Binding::Tensor(cx.unpermuted(filled, one.dtype))])
}

pub(super) fn shape(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let extents = cx.binding(0)?.sizes(cx);
    let rank = extents.len() as i64;
    let clamped = |axis: i64| match axis {
        ..0 => axis.saturating_add(rank).max(0) as usize,
        0.. => axis.min(rank) as usize,
    };
    let start = clamped(cx.int("start", 0)?);
    let end = clamped(cx.int("end", rank)?);
    let part = extents.get(start..end).unwrap_or_default();
    if part.is_empty() {
        return integers(cx, vec![0], &[]);
    }
    let value = cx.size_tensor(ElementType::I64, [part.len()], part.to_vec())?;
    Ok(vec![Binding::Tensor(cx.unpermuted(value, DataType::I64))])
}

pub(super) fn size(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let count = Size::product(&cx.binding(0)?.sizes(cx));
    let value = cx.size_tensor(ElementType::I64, [], vec![count])?;
    Ok(vec![Binding::Tensor(cx.unpermuted(value, DataType::I64))])
}

pub(super) fn range(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    // It is for 16-bit floats.
    cx.ignore("stash_type");
    let dtype = cx.binding(0)?.dtype();
    let mut bound = |position| {
        let input = cx.input(position)?;
        ensure!(
            input.count() == 1 && input.dtype == dtype,
            "input {position} must be one {dtype}"
        );
        Ok(input.value)
    };
    let bounds = [bound(0)?, bound(1)?, bound(2)?];
    if !bounds.iter().all(|&bound| cx.is_constant(bound)) {
        let numbers = match cx.sized_range(bounds)? {
            Some(numbers) => numbers,
            None => cx.measured_range(bounds)?,
        };
        return Ok(vec![Binding::Tensor(cx.unpermuted(numbers, dtype))]);
    }
    let mut number = |position| cx.constant_input(position).map(|numbers| numbers[0]);
    let start = number(0)?;
    let limit = number(1)?;
    let delta = number(2)?;
    let len = table_len(range_len(start, limit, delta)?)?;
    // Floats drift as they are added up, and ONNX Runtime's drift with them.
    let step = x(0) + delta;
    let next = |&number: &Scalar| Some(evaluate_expr(&step, &|_| number));
    Ok(vec![cx.literal(
        dtype,
        vec![len],
        std::iter::successors(Some(start), next).take(len),
    )?])
}

fn range_len(start: Scalar, limit: Scalar, delta: Scalar) -> Result<usize> {
    // In `f64`, as ONNX Runtime counts: the difference of two `f32`s may round down to a whole
    // number of steps.
    let steps = (f64::from(limit) - f64::from(start)) / f64::from(delta);
    ensure!(steps.is_finite(), "its range has no end");
    if start.domain().is_float() {
        return Ok(steps.ceil() as usize);
    }
    let distance =
        (i128::from(limit.wide()) - i128::from(start.wide())) * i128::from(delta.wide().signum());
    let steps = distance
        .max(0)
        .unsigned_abs()
        .div_ceil(delta.wide().unsigned_abs().into());
    Ok(steps.try_into().unwrap_or(usize::MAX))
}
