//! Operators that take their indices from a tensor. A negative index counts from the end.

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::import::onnx::{DataType, Held};
use crate::ir::BinaryOp::{Equal, Less, LessEqual, Min};
use crate::ir::{Data, ElementType, Expr, Scalar, Value, dense_strides};
use crate::limits::table_len;
use crate::{Error, Result};

/// An input's indices as `i32` from the start, with the lengths along its last axis.
fn indices(layer: &mut Layer<'_, '_>, position: usize, lengths: &[usize]) -> Result<Value> {
    let indices = layer.input(position)?;
    let indices = if indices.dtype == DataType::F32 {
        super::arithmetic::converted(layer, &indices, DataType::I32)?
    } else {
        indices
    };
    let indices = indices
        .plain(layer)
        .and_then(|indices| layer.narrowed(indices))?;
    let ends = layer.table(lengths.iter().map(|&len| len as i32), 0)?;
    let ends = if lengths.len() == 1 {
        layer.reshape(ends, [])?
    } else {
        ends
    };
    layer.ints(
        &[indices, ends],
        x(0).with(Less, 0).select(x(0) + x(1), x(0)),
    )
}

/// The result with the meaning of the input's elements.
fn picked(layer: &mut Layer<'_, '_>, input: &Tensor, value: Value) -> Result<Tensor> {
    let quantization = layer.ty(input.value).quantization;
    let value = if quantization.is_some() {
        layer.quantized(value, quantization)?
    } else {
        value
    };
    Ok(layer.dense(value, input.dtype))
}

pub(super) fn gather(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (input, listed) = (layer.moved(0)?, layer.held(1)?.shape().to_vec());
    let axis = layer.axis(0, input.rank())?;
    let (len, shape) = (
        input.shape[axis],
        [&input.shape[..axis], &listed, &input.shape[axis + 1..]].concat(),
    );
    if shape.contains(&0) {
        return Ok(vec![Held::Empty(input.dtype, shape)]);
    }
    let indices = indices(layer, 1, &[len]).and_then(|indices| layer.checked(indices, &[len]))?;
    let lone = (layer.ty(indices).count() == 1)
        .then(|| layer.evaluated(indices))
        .flatten();
    let result = match lone
        .map(|data| data.elements::<i32>()[0] as usize)
        .filter(|&index| index < len)
    {
        Some(index) => {
            let value = layer.slice(input.value, input.place(axis), index..index + 1)?;
            input.with(layer, value).reshaped(layer, &shape)?
        }
        None => {
            let value = input
                .plain(layer)
                .and_then(|value| layer.gather(value, axis, indices, 0))?;
            picked(layer, &input, value)?
        }
    };
    Ok(vec![Held::Tensor(result)])
}

pub(super) fn gather_elements(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, listed) = (layer.moved(0)?, layer.held(1)?.shape().to_vec());
    let axis = layer.axis(0, input.rank())?;
    let fits = |own: usize| own == axis || listed[own] <= input.shape[own];
    ensure!(
        listed.len() == input.rank() && (0..listed.len()).all(fits),
        "its indices do not fit its data"
    );
    let margin = |own: usize| {
        [
            0,
            if own == axis {
                0
            } else {
                input.shape[own] - listed[own]
            },
        ]
    };
    let value = input
        .plain(layer)
        .and_then(|value| layer.crop(value, &(0..listed.len()).map(margin).collect::<Vec<_>>()))?;
    let (len, element) = (&input.shape[axis..=axis], layer.element(value));
    let indices = indices(layer, 1, len).and_then(|indices| layer.checked(indices, len))?;
    let value = layer.map(&[value, indices], Expr::pick(0, axis, x(1)), element)?;
    picked(layer, &input, value)
}

/// The axes of the data that each row of indices has an index for.
fn indexed<'t>(layer: &mut Layer<'_, '_>, input: &'t Tensor) -> Result<&'t [usize]> {
    let depth = layer.held(1)?.shape().last().copied();
    depth
        .and_then(|depth| input.shape.get(..depth))
        .ok_or_else(|| Error::new("its indices do not fit its data"))
}

pub(super) fn gather_nd(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    layer.only("batch_dims", 0)?;
    let input = layer.moved(0)?;
    let indices = indexed(layer, &input).and_then(|lengths| indices(layer, 1, lengths))?;
    let value = input
        .plain(layer)
        .and_then(|value| layer.gather_nd(value, indices))?;
    picked(layer, &input, value)
}

/// With constant indices, it picks each row from the data or from the updates.
pub(super) fn scatter_nd(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    layer.choice("reduction", &["none"])?;
    let (input, updates) = (layer.input(0)?, layer.input(2)?);
    let (lengths, listed) = (indexed(layer, &input)?, layer.input(1)?.shape);
    let expected = [&listed[..listed.len() - 1], &input.shape[lengths.len()..]].concat();
    ensure!(
        updates.shape == expected && updates.dtype == input.dtype,
        "its updates must be {}{expected:?}",
        input.dtype
    );
    let indices = indices(layer, 1, lengths)?;
    let indices = layer
        .evaluated(indices)
        .ok_or_else(|| Error::unsupported("its indices must be constant"))?;

    let rows = table_len(lengths.iter().product())?;
    let (mut sources, strides, width) = (
        Vec::from_iter(0..rows as i32),
        dense_strides(lengths),
        input.count() / rows,
    );
    for (update, index) in (rows as i32..).zip(indices.elements::<i32>().chunks(lengths.len())) {
        ensure!(
            index
                .iter()
                .zip(lengths)
                .all(|(&at, &len)| (at as usize) < len),
            "an index is out of range for {lengths:?}"
        );
        sources[index
            .iter()
            .zip(&strides)
            .map(|(&at, stride)| at as usize * stride)
            .sum::<usize>()] = update;
    }
    let mut flat = |tensor: &Tensor| {
        tensor
            .plain(layer)
            .and_then(|it| layer.reshape(it, [tensor.count() / width, width]))
    };
    let parts = [flat(&input)?, flat(&updates)?];
    let (all, sources) = (layer.concat(&parts, 0)?, layer.table(sources, 0)?);
    let value = layer
        .gather(all, 0, sources, 0)
        .and_then(|value| layer.reshape(value, input.shape))?;
    Ok(layer.dense(value, input.dtype))
}

/// Before opset 11, the standard has an index from `-depth` to -1 select nothing, and ONNX Runtime counts it from
/// the end. So such an index is an error: now if it is constant, and otherwise in a run.
fn old_one_hot_indices(layer: &mut Layer<'_, '_>, depth: usize) -> Result<Value> {
    let indices = indices(layer, 0, &[0])?;
    // Both select nothing for an index that is further out, and `depth` stands for all of those.
    let beyond = depth as i32;
    let indices = layer.ints(
        &[indices],
        x(0).with(Less, -beyond)
            .select(beyond, x(0).with(Min, beyond)),
    )?;
    let is_negative = |data: Data| data.elements::<i32>().iter().any(|&index| index < 0);
    ensure_supported!(
        layer.guard.is_some() || !layer.evaluated(indices).is_some_and(is_negative),
        "a negative index is ambiguous before opset 11; export the model with a later one"
    );
    layer.checked(indices, &[depth + 1])
}

pub(super) fn one_hot(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (depth, values) = (layer.numbers(1)?, layer.input(2)?);
    ensure!(
        depth.len() == 1 && values.shape == [2],
        "it needs one depth and two values"
    );
    let depth = table_len(count(f64::from(depth[0]) as i64)?)?;
    let indices = if layer.opset() < 11 {
        old_one_hot_indices(layer, depth)?
    } else {
        indices(layer, 0, &[depth])?
    };
    let mut shape = layer.shape(indices);
    let axis = layer.axis(-1, shape.len() + 1)?;
    shape.insert(axis, 1);
    let indices = layer.reshape(indices, shape.clone())?;
    shape[axis] = depth;
    let operands = [indices, layer.positions(&shape, axis)?, values.value];
    let value = layer.map(
        &operands,
        Expr::pick(2, 0, x(0).with(Equal, x(1))),
        values.dtype.element()?,
    )?;
    Ok(layer.dense(value, values.dtype))
}

pub(super) fn trilu(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, is_upper) = (layer.input(0)?, layer.flag("upper", true)?);
    ensure_supported!(input.rank() >= 2, "its input is no matrix");
    let (shape, element) = (&input.shape[input.rank() - 2..], input.dtype.element()?);
    let shift = match layer.optional_input(1)? {
        Some(shift) => layer
            .reshape(shift.value, [])
            .and_then(|shift| layer.narrowed(shift))?,
        None => layer.constant(ElementType::I32, &[], &[0])?,
    };
    let operands = [
        input.plain(layer)?,
        layer.positions(shape, 0)?,
        layer.positions(shape, 1)?,
        shift,
    ];
    let stays = if is_upper {
        x(3).with(LessEqual, x(2) - x(1))
    } else {
        (x(2) - x(1)).with(LessEqual, x(3))
    };
    let value = layer.map(
        &operands,
        stays.select(x(0), Scalar::of(element.domain(), 0)),
        element,
    )?;
    Ok(layer.dense(value, input.dtype))
}
