//! Operators whose results are known at build time.

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::eval::evaluate_expr;
use crate::import::numbers::count;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::{DataType, Held, SHAPE_FROM_DATA};
use crate::ir::{Domain, ElementType, Scalar, TensorType};
use crate::limits::table_len;
use crate::{Error, Result};

fn value(layer: &mut Layer<'_, '_>) -> Result<Option<Held>> {
    let tensor = layer
        .attribute("value", AttributeProto::TENSOR)?
        .and_then(|attribute| attribute.tensor.as_ref());
    tensor
        .map(|tensor| layer.importer.constant(tensor))
        .transpose()
}

fn integers(layer: &mut Layer<'_, '_>, shape: Vec<usize>, numbers: &[i64]) -> Result<Vec<Held>> {
    Ok(vec![layer.literal(
        DataType::I64,
        shape,
        numbers.iter().copied().map(Scalar::Wide),
    )?])
}

fn floats(layer: &mut Layer<'_, '_>, shape: Vec<usize>, numbers: &[f32]) -> Result<Vec<Held>> {
    Ok(vec![layer.literal(
        DataType::F32,
        shape,
        numbers.iter().copied().map(Scalar::Float),
    )?])
}

pub(super) fn constant(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    if let Some(held) = value(layer)? {
        Ok(vec![held])
    } else if let Some(int) = layer.optional_int("value_int")? {
        integers(layer, Vec::new(), &[int])
    } else if let Some(ints) = layer.int_list("value_ints")? {
        integers(layer, vec![ints.len()], &ints)
    } else if let Some(attribute) = layer.attribute("value_float", AttributeProto::FLOAT)? {
        floats(layer, Vec::new(), &[attribute.float])
    } else if let Some(attribute) = layer.attribute("value_floats", AttributeProto::FLOATS)? {
        floats(layer, vec![attribute.floats.len()], &attribute.floats)
    } else {
        Err(Error::unsupported("it has no dense value of numbers"))
    }
}

pub(super) fn constant_of_shape(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let shape: Vec<_> = layer
        .integers(0)?
        .into_iter()
        .map(count)
        .collect::<Result<_>>()?;
    let one = value(layer)?.map_or_else(
        || floats(layer, Vec::new(), &[0.0]).map(|mut it| it.remove(0)),
        Ok,
    )?;
    if shape.contains(&0) {
        return Ok(vec![Held::Empty(one.dtype(), shape)]);
    }
    let one = one.tensor()?.reshaped(layer, &[])?;
    let filled = layer.broadcast_to(one.value, &shape)?;
    Ok(vec![Held::Tensor(layer.dense(filled, one.dtype))])
}

pub(super) fn shape(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let extents: Vec<_> = layer
        .held(0)?
        .shape()
        .iter()
        .map(|&extent| extent as i64)
        .collect();
    let rank = extents.len() as i64;
    let place = |axis: i64| if axis < 0 { axis.saturating_add(rank).max(0) } else { axis.min(rank) } as usize;
    let part = extents
        .get(place(layer.int("start", 0)?)..place(layer.int("end", rank)?))
        .unwrap_or_default();
    integers(layer, vec![part.len()], part)
}

pub(super) fn size(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let count = TensorType::new(ElementType::U8, layer.held(0)?.shape()).count();
    integers(layer, Vec::new(), &[count as i64])
}

pub(super) fn range(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    // It is for 16-bit floats.
    layer.ignore("stash_type");
    let dtype = layer.held(0)?.dtype();
    let mut number = |position| {
        let numbers = layer.numbers(position)?;
        ensure!(
            numbers.len() == 1 && layer.held(position)?.dtype() == dtype,
            "input {position} must be one {dtype}"
        );
        Ok(numbers[0])
    };
    let [start, limit, delta] = [number(0)?, number(1)?, number(2)?];
    let len = table_len(range_len(start, limit, delta)?)?;
    // Floats drift as they are added up, and ONNX Runtime's drift with them.
    let step = x(0) + delta;
    let next = |&number: &Scalar| Some(evaluate_expr(&step, &|_| number));
    Ok(vec![layer.literal(
        dtype,
        vec![len],
        std::iter::successors(Some(start), next).take(len),
    )?])
}

fn range_len(start: Scalar, limit: Scalar, delta: Scalar) -> Result<usize> {
    // In `f64`, as ONNX Runtime counts: the difference of two `f32`s may round down to a whole number of steps.
    let steps = (f64::from(limit) - f64::from(start)) / f64::from(delta);
    ensure!(steps.is_finite(), "its range has no end");
    if start.domain() == Domain::Float {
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

/// A row for each axis, with the index along it of each element that is not 0.
pub(super) fn non_zero(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let shape = layer.held(0)?.shape().to_vec();
    // ONNX Runtime gives it one row, and the standard none.
    ensure_supported!(
        !shape.is_empty(),
        "the indices of a scalar are ambiguous; give it an axis"
    );
    let numbers = match layer.optional_input(0)? {
        Some(input) => layer
            .known(&input)?
            .ok_or_else(|| Error::unsupported(SHAPE_FROM_DATA))?,
        None => Vec::new(),
    };
    let places: Vec<_> = (0..numbers.len())
        .filter(|&place| f64::from(numbers[place]) != 0.0)
        .collect();
    let mut indices = Vec::with_capacity(table_len(shape.len() * places.len())?);
    for (axis, extent) in shape.iter().enumerate() {
        let index = |place: &usize| place / shape[axis + 1..].iter().product::<usize>() % extent;
        indices.extend(places.iter().map(|place| index(place) as i64));
    }
    integers(layer, vec![shape.len(), places.len()], &indices)
}
