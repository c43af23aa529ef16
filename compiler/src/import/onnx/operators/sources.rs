//! Operators whose results are known at build time.

use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::schema::Attribute;
use crate::import::onnx::{Held, Kind};
use crate::ir::{ElementType, Scalar, TensorType};
use crate::limits::table_len;
use crate::{Error, Result};

fn value(layer: &mut Layer<'_, '_>) -> Result<Option<Held>> {
    let tensor = layer.attribute("value", Attribute::TENSOR)?.and_then(|attribute| attribute.tensor.as_ref());
    tensor.map(|tensor| layer.importer.constant(tensor)).transpose()
}

fn integers(layer: &mut Layer<'_, '_>, shape: Vec<usize>, numbers: &[i64]) -> Result<Vec<Held>> {
    Ok(vec![layer.literal(Kind::I64, shape, numbers.iter().copied().map(Scalar::Wide))?])
}

fn floats(layer: &mut Layer<'_, '_>, shape: Vec<usize>, numbers: &[f32]) -> Result<Vec<Held>> {
    Ok(vec![layer.literal(Kind::F32, shape, numbers.iter().copied().map(Scalar::Float))?])
}

pub(super) fn constant(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    if let Some(held) = value(layer)? {
        Ok(vec![held])
    } else if let Some(int) = layer.optional_int("value_int")? {
        integers(layer, Vec::new(), &[int])
    } else if let Some(ints) = layer.int_list("value_ints")? {
        integers(layer, vec![ints.len()], &ints)
    } else if let Some(attribute) = layer.attribute("value_float", Attribute::FLOAT)? {
        floats(layer, Vec::new(), &[attribute.float])
    } else if let Some(attribute) = layer.attribute("value_floats", Attribute::FLOATS)? {
        floats(layer, vec![attribute.floats.len()], &attribute.floats)
    } else {
        Err(Error::unsupported("it has no dense value of numbers"))
    }
}

pub(super) fn constant_of_shape(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let shape: Vec<_> = layer.integers(0)?.into_iter().map(count).collect::<Result<_>>()?;
    let one =
        value(layer)?.map_or_else(|| floats(layer, Vec::new(), &[0.0]).map(|mut it| it.remove(0)), Ok)?;
    if shape.contains(&0) {
        return Ok(vec![Held::Empty(one.kind(), shape)]);
    }
    let one = one.tensor()?.reshaped(layer, &[])?;
    let filled = layer.broadcast_to(one.value, &shape)?;
    Ok(vec![Held::Tensor(layer.dense(filled, one.kind))])
}

pub(super) fn shape(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let extents: Vec<_> = layer.held(0)?.shape().iter().map(|&extent| extent as i64).collect();
    let rank = extents.len() as i64;
    let place = |axis: i64| if axis < 0 { axis.saturating_add(rank).max(0) } else { axis.min(rank) } as usize;
    let part = extents.get(place(layer.int("start", 0)?)..place(layer.int("end", rank)?)).unwrap_or_default();
    integers(layer, vec![part.len()], part)
}

pub(super) fn size(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let count = TensorType::new(ElementType::U8, layer.held(0)?.shape()).count();
    integers(layer, Vec::new(), &[count as i64])
}

pub(super) fn range(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    // It is for 16-bit floats.
    layer.ignore("stash_type");
    let kind = layer.held(0)?.kind();
    let mut number = |position| {
        let numbers = layer.numbers(position)?;
        ensure!(
            numbers.len() == 1 && layer.held(position)?.kind() == kind,
            "input {position} must be one {kind}"
        );
        Ok(numbers[0])
    };
    let [start, limit, delta] = [number(0)?, number(1)?, number(2)?];
    let steps = match [start, limit, delta] {
        [Scalar::Float(start), Scalar::Float(limit), Scalar::Float(delta)] => {
            f64::from(limit - start) / f64::from(delta)
        }
        _ => (i128::from(limit.wide()) - i128::from(start.wide())) as f64 / f64::from(delta),
    };
    ensure!(steps.is_finite(), "its range has no end");
    let len = table_len(steps.ceil() as usize)?;
    let element = |index: usize| match start {
        Scalar::Float(start) => Scalar::Float(start + index as f32 * delta.float()),
        Scalar::Int(start) => Scalar::Int(start.wrapping_add(delta.int().wrapping_mul(index as i32))),
        Scalar::Wide(start) => Scalar::Wide(start.wrapping_add(delta.wide().wrapping_mul(index as i64))),
    };
    Ok(vec![layer.literal(kind, vec![len], (0..len).map(element))?])
}
