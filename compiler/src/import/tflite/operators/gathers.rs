//! Operators that take their indices from a tensor.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::tflite::layer::Layer;
use crate::ir::{BinaryOp, ElementType, Quantization, Value};

pub(super) fn gather(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), (indices, listed)) = (layer.input(0)?, layer.input(1)?);
    let (axis, batch) = (
        axis(layer.get::<i32>(0)?, input.shape.len())?,
        i64::from(layer.get::<i32>(1)?),
    );
    let batch = count(if batch < 0 {
        batch + listed.shape.len() as i64
    } else {
        batch
    })?;
    let indices = layer.checked(indices, &[input.shape[axis]])?;
    layer.gather(value, axis, indices, batch)
}

pub(super) fn gather_nd(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, indices) = (layer.input(0)?.0, layer.input(1)?.0);
    layer.gather_nd(value, indices)
}

pub(super) fn embedding_lookup(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((indices, listed), (table, ty)) = (layer.input(0)?, layer.weights(1)?);
    ensure!(
        listed.shape.len() == 1 && ty.shape.len() > 1,
        "{listed} cannot look up rows of {ty}"
    );
    let indices = layer.checked(indices, &ty.shape[..1])?;
    let rows = layer.gather(table, 0, indices, 0)?;
    if layer.result_kind()?.element == ty.element {
        return Ok(rows);
    }
    // Only the rows that are looked up become real numbers.
    let zero_points = ty.quantization.iter().flat_map(Quantization::zero_points);
    ensure_supported!(
        zero_points.copied().all(|zero_point| zero_point == 0),
        "its table needs a zero point of 0"
    );
    let Some(Quantization::PerAxis { axis, scales, .. }) = ty.quantization else {
        let rows = layer.quantized(rows, ty.quantization)?;
        return layer.dequantized(rows);
    };
    ensure_supported!(
        axis == 0,
        "its table has a scale along axis {axis}, not for each row"
    );
    let scales = layer.constant(
        ElementType::F32,
        &[&[scales.len()][..], &vec![1; ty.shape.len() - 1]].concat(),
        &scales,
    )?;
    let scales = layer.gather(scales, 0, indices, 0)?;
    layer.floats(
        &[rows, scales],
        crate::formulas::dequantize(x(0), x(1), 0.into()),
    )
}

pub(super) fn dynamic_update_slice(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let [value, update, starts] = [layer.input(0)?.0, layer.input(1)?.0, layer.input(2)?.0];
    layer.update_slice(value, update, starts)
}

pub(super) fn one_hot(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((indices, listed), depth) = (layer.input(0)?, count(layer.integer(1)?)?);
    let (axis, mut shape) = (
        axis(layer.get::<i32>(0)?, listed.shape.len() + 1)?,
        listed.shape,
    );
    shape.insert(axis, 1);
    let indices = layer.narrowed(indices)?;
    let indices = layer.reshape(indices, shape.clone())?;
    shape[axis] = depth;
    let (element, [on, off]) = (
        layer.result(shape.clone())?.element,
        [layer.input(2)?.0, layer.input(3)?.0],
    );
    let operands = [
        indices,
        layer.positions(&shape, axis)?,
        layer.reshape(on, [])?,
        layer.reshape(off, [])?,
    ];
    layer.map(
        &operands,
        x(0).with(BinaryOp::Equal, x(1)).select(x(2), x(3)),
        element,
    )
}
