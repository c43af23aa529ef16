//! Operators that rearrange whole tensors, and those that compute with shapes.

use crate::compose::x;
use crate::error::ensure;
use crate::eval::evaluate_expr;
use crate::import::numbers::{axes, axis, count};
use crate::import::tflite::Contents;
use crate::import::tflite::contents::is_always_empty;
use crate::import::tflite::context::OperatorContext;

use crate::ir::{Data, Op, Scalar, Shape, Size, TensorType, Value, broadcast_sizes};
use crate::{Error, Result};

/// Works out the shape of an operator's result from its input.
pub(super) type NewSizes = fn(&mut OperatorContext<'_, '_>, &TensorType) -> Result<Vec<Size>>;

pub(super) fn reshaped_sizes(
    cx: &mut OperatorContext<'_, '_>,
    input: &TensorType,
) -> Result<Vec<Size>> {
    let wanted = wanted_shape(cx)?;
    resolve(&wanted, input)
        .ok_or_else(|| Error::new(format!("{input} cannot take the shape {wanted:?}")))
}

pub(super) fn reshape(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let shape = reshaped_sizes(cx, &input)?;
    let result = cx.result_type(&shape)?;
    let value = if result.is_ranged() {
        cx.reinterpreted(value, &shape)?
    } else {
        value
    };
    cx.add(Op::Reshape, &[value], result)
}

/// Files state the shape in a second input, in the options, or only on the output.
fn wanted_shape(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Size>> {
    if let Some(list) = cx.input_info(1)?
        && list.shape.len() == 1
        && matches!(list.type_name(), "i32" | "i64")
    {
        return cx.size_list(1);
    }
    let mut shape = cx.options.int_list("new_shape")?;
    if shape.is_empty() {
        let declared = &cx.output_info()?.shape;
        shape.extend(declared.iter().copied().map(i64::from));
    }
    // Old converters wrote [0] for a scalar.
    if shape == [0] {
        shape.clear();
    }
    Ok(shape.into_iter().map(Size::from).collect())
}

/// The shape with any -1 filled in, or `None` if it cannot hold the input's elements.
fn resolve(wanted: &[Size], input: &TensorType) -> Option<Vec<Size>> {
    let mut shape = wanted.to_vec();
    let open_axis = shape.iter().position(|size| size.is(-1));
    if let Some(axis) = open_axis {
        shape[axis] = Size::ONE;
    }
    let multiply = |product: Size, size| Some(product * size).filter(Size::is_moderate);
    let others = shape.iter().try_fold(Size::ONE, multiply)?;
    if let Some(axis) = open_axis {
        shape[axis] = input.element_count().div_exact(&others)?;
    }
    let fits = shape.iter().all(|size| Size::ZERO.is_at_most(size))
        && Size::product(&shape).extent() == input.count();
    fits.then_some(shape)
}

/// The input with other axes of 1.
pub(super) fn with_sizes(cx: &mut OperatorContext<'_, '_>, sizes: NewSizes) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let shape = sizes(cx, &input)?;
    cx.reshape(value, shape)
}

pub(super) fn squeezed_sizes(
    cx: &mut OperatorContext<'_, '_>,
    input: &TensorType,
) -> Result<Vec<Size>> {
    let listed = axes(&cx.options.int_list("squeeze_dims")?, input.shape.len())?;
    let mut shape = Vec::new();
    for (axis, extent) in input.sizes().into_iter().enumerate() {
        let is_dropped = listed.contains(&axis) || (listed.is_empty() && extent.is(1));
        if !is_dropped {
            shape.push(extent);
        }
    }
    Ok(shape)
}

pub(super) fn expanded_sizes(
    cx: &mut OperatorContext<'_, '_>,
    input: &TensorType,
) -> Result<Vec<Size>> {
    let mut shape = input.sizes();
    shape.insert(axis(cx.integer(1)?, shape.len() + 1)?, Size::ONE);
    Ok(shape)
}

pub(super) fn transpose(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let order = axes(&cx.integers(1)?, input.shape.len())?;
    cx.transpose(value, &order)
}

pub(super) fn tile(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let repeats = cx.count_sizes(1)?;
    ensure!(
        repeats.len() == input.shape.len(),
        "{input} cannot be repeated {repeats:?} times"
    );
    cx.tile(value, &repeats)
}

pub(super) fn broadcast_to(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let value = cx.input_value(0)?;
    let shape = cx.count_sizes(1)?;
    cx.broadcast_to(value, &shape)
}

pub(super) fn fill(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let shape = cx.count_sizes(0)?;
    let value = cx.input_value(1)?;
    let value = cx.reshape(value, [])?;
    let extents = Vec::from_iter(shape.iter().map(Size::extent));
    if is_always_empty(&shape)? {
        return Ok(vec![Contents::Empty(extents)]);
    }
    Ok(vec![Contents::Value(cx.broadcast_to(value, &shape)?)])
}

pub(super) fn zeros_like(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let input = cx.input_type(0)?;
    let zero = cx.filled(TensorType::new(input.element, []), 0)?;
    cx.broadcast_to(zero, input.sizes())
}

/// An output of one axis, in the output's type.
fn numbers(cx: &mut OperatorContext<'_, '_>, sizes: Vec<Size>) -> Result<Value> {
    let element = cx.result_format()?.element;
    cx.size_tensor(element, [sizes.len()], sizes)
}

pub(super) fn shape(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let shape = match cx.contents(0)? {
        Contents::Empty(shape) => Shape::from(shape).sizes(),
        contents => cx.sizes(contents.value()?),
    };
    if shape.is_empty() {
        return Ok(vec![Contents::Empty(vec![0])]);
    }
    Ok(vec![Contents::Value(numbers(cx, shape)?)])
}

pub(super) fn rank(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let rank = cx.input_type(0)?.shape.len();
    let list = numbers(cx, vec![rank.into()])?;
    cx.reshape(list, [])
}

pub(super) fn broadcast_args(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let first = cx.count_sizes(0)?;
    let second = cx.count_sizes(1)?;
    let shape = broadcast_sizes(&first, &second)
        .ok_or_else(|| Error::new(format!("{first:?} and {second:?} do not broadcast")))?;
    numbers(cx, shape)
}

pub(super) fn range(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let bounds = [cx.input_value(0)?, cx.input_value(1)?, cx.input_value(2)?];
    if let Some(numbers) = cx.sized_range(bounds)? {
        return Ok(vec![Contents::Value(numbers)]);
    }
    let mut number = |position| {
        let (value, ty) = cx.input(position)?;
        let data = cx.evaluated(value).filter(|_| ty.count() == 1);
        let unknown = || {
            Error::unsupported("its length depends on the data; export the model with fixed shapes")
        };
        data.map(|data| data.scalars(ty.element)[0])
            .ok_or_else(unknown)
    };
    let start = number(0)?;
    let limit = number(1)?;
    let step = number(2)?;
    let steps = match (start, limit, step) {
        (Scalar::Float(start), Scalar::Float(limit), Scalar::Float(step)) => {
            ((limit - start) / step).into()
        }
        _ => (f64::from(limit) - f64::from(start)) / f64::from(step),
    };
    ensure!(
        steps.is_finite() && steps >= 0.0,
        "steps of {step} do not lead from {start} to {limit}"
    );
    if steps == 0.0 {
        return Ok(vec![Contents::Empty(vec![0])]);
    }
    let ty = cx.result_type([count(steps.ceil() as i64)?])?;
    let next = |&value: &Scalar| Some(evaluate_expr(&(x(0) + step), &|_| value));
    let data = Data::from_scalars(
        ty.element,
        std::iter::successors(Some(start), next).take(ty.count()),
    );
    Ok(vec![Contents::Value(cx.add(
        Op::Constant(data),
        &[],
        ty,
    )?)])
}
