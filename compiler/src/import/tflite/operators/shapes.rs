//! Operators that rearrange whole tensors, and those that compute with shapes.

use planus::Vector;

use crate::compose::x;
use crate::error::ensure;
use crate::eval::evaluate_expr;
use crate::import::numbers::{axis, count};
use crate::import::tflite::Held;
use crate::import::tflite::layer::Layer;
use crate::import::tflite::schema::Tensor;
use crate::ir::{Data, Op, Scalar, TensorType, Value, broadcast};
use crate::{Error, Result};

pub(super) fn reshape(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let wanted = wanted_shape(layer)?;
    let shape = resolve(&wanted, &input)
        .ok_or_else(|| Error::new(format!("{input} cannot take the shape {wanted:?}")))?;
    let result = layer.result(shape)?;
    layer.add(Op::Reshape, &[value], result)
}

/// Files state the shape in a second input, in the options, or only on the output.
fn wanted_shape(layer: &mut Layer<'_, '_>) -> Result<Vec<i64>> {
    let is_list =
        |tensor: &&Tensor| tensor.shape.len() == 1 && matches!(tensor.type_name(), "i32" | "i64");
    if layer.declared(1)?.filter(is_list).is_some() {
        return layer.integers(1);
    }
    let shape = match layer
        .option::<Vector<'_, i32>>(0)?
        .filter(|shape| !shape.is_empty())
    {
        Some(option) => option.iter().collect(),
        None => layer.output()?.shape.clone(),
    };
    // Old converters wrote [0] for a scalar.
    Ok(if shape == [0] {
        Vec::new()
    } else {
        shape.into_iter().map(i64::from).collect()
    })
}

/// Fills in a -1, if the shape fits the input at all.
fn resolve(wanted: &[i64], input: &TensorType) -> Option<Vec<usize>> {
    let fixed = wanted
        .iter()
        .filter(|&&extent| extent != -1)
        .map(|&extent| usize::try_from(extent).ok());
    let known = fixed
        .clone()
        .try_fold(1_usize, |product, extent| product.checked_mul(extent?))?;
    let rest = input
        .count()
        .checked_div(known)
        .filter(|rest| rest * known == input.count())?;
    let fits = matches!((wanted.len() - fixed.count(), rest), (0, 1) | (1, _));
    fits.then(|| {
        wanted
            .iter()
            .map(|&extent| usize::try_from(extent).unwrap_or(rest))
            .collect()
    })
}

pub(super) fn squeeze(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let listed = layer
        .option::<Vector<'_, i32>>(0)?
        .into_iter()
        .flatten()
        .map(|number| axis(number, input.shape.len()));
    let listed: Vec<_> = listed.collect::<Result<_>>()?;
    let stays = |&(axis, &extent): &(usize, &usize)| {
        if listed.is_empty() {
            extent != 1
        } else {
            !listed.contains(&axis)
        }
    };
    layer.reshape(
        value,
        input
            .shape
            .iter()
            .enumerate()
            .filter(stays)
            .map(|(_, &extent)| extent)
            .collect::<Vec<_>>(),
    )
}

pub(super) fn expand_dims(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, TensorType { mut shape, .. }) = layer.input(0)?;
    shape.insert(axis(layer.integer(1)?, shape.len() + 1)?, 1);
    layer.reshape(value, shape)
}

pub(super) fn transpose(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let order = layer
        .integers(1)?
        .into_iter()
        .map(|number| axis(number, input.shape.len()));
    layer.transpose(value, &order.collect::<Result<Vec<_>>>()?)
}

pub(super) fn tile(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), repeats) = (layer.input(0)?, layer.counts(1)?);
    ensure!(
        repeats.len() == input.shape.len(),
        "{input} cannot be repeated {repeats:?} times"
    );
    layer.tile(value, &repeats)
}

pub(super) fn broadcast_to(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, shape) = (layer.input(0)?.0, layer.counts(1)?);
    layer.broadcast_to(value, &shape)
}

pub(super) fn fill(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (shape, (value, _)) = (layer.counts(0)?, layer.input(1)?);
    let value = layer.reshape(value, [])?;
    Ok(vec![if shape.contains(&0) {
        Held::Empty(shape)
    } else {
        Held::Value(layer.broadcast_to(value, &shape)?)
    }])
}

pub(super) fn zeros_like(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let input = layer.input(0)?.1;
    let zero = layer.filled(TensorType::new(input.element, []), 0)?;
    layer.broadcast_to(zero, &input.shape)
}

/// A constant output of one axis, in the output's type.
fn numbers(layer: &mut Layer<'_, '_>, numbers: &[usize]) -> Result<Value> {
    let element = layer.result_kind()?.element;
    let data = Data::from_scalars(
        element,
        numbers
            .iter()
            .map(|&number| Scalar::of(element.domain(), number as i32)),
    );
    layer.constant(element, &[numbers.len()], data.bytes())
}

pub(super) fn shape(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let shape = match layer.held(0)? {
        Held::Empty(shape) => shape,
        held => layer.shape(held.value()?),
    };
    Ok(vec![if shape.is_empty() {
        Held::Empty(vec![0])
    } else {
        Held::Value(numbers(layer, &shape)?)
    }])
}

pub(super) fn rank(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let rank = layer.input(0)?.1.shape.len();
    let list = numbers(layer, &[rank])?;
    layer.reshape(list, [])
}

pub(super) fn broadcast_args(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (first, second) = (layer.counts(0)?, layer.counts(1)?);
    let shape = broadcast(&first, &second)
        .ok_or_else(|| Error::new(format!("{first:?} and {second:?} do not broadcast")))?;
    numbers(layer, &shape)
}

pub(super) fn range(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let mut number = |position| {
        let (value, ty) = layer.input(position)?;
        let data = layer.evaluated(value).filter(|_| ty.count() == 1);
        let unknown = || {
            Error::unsupported("its length depends on the data; export the model with fixed shapes")
        };
        data.map(|data| data.scalars(ty.element)[0])
            .ok_or_else(unknown)
    };
    let [start, limit, step] = [number(0)?, number(1)?, number(2)?];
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
        return Ok(vec![Held::Empty(vec![0])]);
    }
    let ty = layer.result([count(steps.ceil() as i64)?])?;
    let next = |&value: &Scalar| Some(evaluate_expr(&(x(0) + step), &|_| value));
    let data = Data::from_scalars(
        ty.element,
        std::iter::successors(Some(start), next).take(ty.count()),
    );
    Ok(vec![Held::Value(layer.add(Op::Constant(data), &[], ty)?)])
}
