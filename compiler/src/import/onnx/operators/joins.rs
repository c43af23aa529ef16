//! Operators that join tensors, surround one, or take parts of one.

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::onnx::layer::{Layer, distinct_axes};
use crate::import::onnx::layout::{Tensor, aligned, identity};
use crate::import::onnx::{DataType, Held};
use crate::ir::{Expr, Scalar};
use crate::limits::table_len;
use crate::{Error, Result};

pub(super) fn concat(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (number, first) = (layer.required_int("axis")?, layer.held(0)?);
    let positions = (0..layer.inputs.len())
        .filter(|&position| !matches!(layer.optional_held(position), Some(Held::Empty(..))));
    let positions: Vec<_> = positions.collect();
    let mut parts: Vec<_> = positions
        .iter()
        .map(|&position| layer.moved(position))
        .collect::<Result<_>>()?;
    let Some(lead) = parts.first().cloned() else {
        ensure_supported!(first.shape() == [0], "its result has no elements");
        return Ok(vec![first]);
    };
    let axis = axis(number, lead.rank())?;
    for Tensor { dtype, shape, .. } in &parts {
        let fits = shape.len() == lead.rank()
            && (0..shape.len()).all(|own| own == axis || shape[own] == lead.shape[own]);
        ensure!(
            fits && *dtype == lead.dtype,
            "its inputs cannot be joined along axis {axis}"
        );
    }
    let storage = |part: &Tensor| layer.ty(part.value).reshaped([]);
    if parts.iter().any(|part| storage(part) != storage(&lead)) {
        parts = parts
            .iter()
            .map(|part| part.real(layer))
            .collect::<Result<_>>()?;
    }
    let (values, order) = aligned(layer, &Vec::from_iter(&parts))?;
    let like = Tensor { order, ..lead };
    let joined = layer.concat(&values, like.place(axis))?;
    Ok(vec![Held::Tensor(like.with(layer, joined))])
}

pub(super) fn split(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (input, outputs) = (layer.moved(0)?, layer.node.outputs.len());
    let axis = layer.axis(0, input.rank())?;
    let (extent, mut sizes) = (
        input.shape[axis],
        layer
            .listed("split", 1)?
            .into_iter()
            .map(count)
            .collect::<Result<Vec<_>>>()?,
    );
    ensure!(
        layer.int("num_outputs", outputs as i64)? == outputs as i64,
        "it does not have `num_outputs` outputs"
    );
    if sizes.is_empty() {
        let each = extent.div_ceil(outputs);
        sizes = (0..outputs)
            .map(|index| each.min(extent.saturating_sub(index * each)))
            .collect();
    }
    ensure!(
        sizes.len() == outputs && sizes.iter().sum::<usize>() == extent,
        "{sizes:?} are not {outputs} parts of {extent}"
    );
    let mut end = 0;
    let part = |size| {
        end += size;
        let mut shape = input.shape.clone();
        shape[axis] = size;
        if size == 0 {
            return Ok(Held::Empty(input.dtype, shape));
        }
        let value = layer.slice(input.value, input.place(axis), end - size..end)?;
        Ok(Held::Tensor(input.with(layer, value)))
    };
    sizes.into_iter().map(part).collect()
}

pub(super) fn slice(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (input, starts, ends) = (
        layer.moved(0)?,
        layer.listed("starts", 1)?,
        layer.listed("ends", 2)?,
    );
    let (mut numbers, mut steps) = (layer.listed("axes", 3)?, layer.integers(4)?);
    if numbers.is_empty() {
        numbers.extend(0..starts.len() as i64);
    }
    steps.resize(
        if steps.is_empty() {
            starts.len()
        } else {
            steps.len()
        },
        1,
    );
    ensure!(
        [ends.len(), numbers.len(), steps.len()] == [starts.len(); 3],
        "its lists differ in their length"
    );
    ensure!(!steps.contains(&0), "a step is 0");

    let (mut axes, mut offset, mut shape) = (layer.axes(input.value), 0, input.shape.clone());
    for (index, axis) in distinct_axes(&numbers, input.rank())?
        .into_iter()
        .enumerate()
    {
        let (extent, stride) = &mut axes[input.place(axis)];
        let (whole, step) = (*extent as i64, steps[index].clamp(-1 << 31, 1 << 31));
        // ONNX Runtime then goes on to the axis's start, and the standard takes nothing.
        ensure_supported!(
            step > 0 || ![i32::MAX.into(), i64::MAX].contains(&ends[index]),
            "a negative step that ends at {} is ambiguous; to reach the first element, end at {}",
            ends[index],
            i64::MIN
        );
        let [start, end] = [starts[index], ends[index]]
            .map(|at| if at < 0 { at.saturating_add(whole) } else { at });
        let (start, end) = if step > 0 {
            (start.clamp(0, whole), end.clamp(0, whole))
        } else {
            (start.clamp(0, whole - 1), end.clamp(-1, whole - 1))
        };
        shape[axis] = (((end - start) * step.signum()).max(0) as usize)
            .div_ceil(step.unsigned_abs() as usize);
        offset += start as usize * stride.unsigned_abs();
        (*extent, *stride) = (shape[axis], *stride * step as isize);
    }
    if shape.contains(&0) {
        return Ok(vec![Held::Empty(input.dtype, shape)]);
    }
    let value = layer.strided(input.value, offset, &axes)?;
    Ok(vec![Held::Tensor(input.with(layer, value))])
}

/// A negative margin crops.
pub(super) fn pad(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let mode = layer.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let (pads, numbers, rank) = (
        layer.listed("pads", 1)?,
        layer.integers(3)?,
        layer.held(0)?.shape().len(),
    );
    let axes = if numbers.is_empty() {
        identity(rank)
    } else {
        distinct_axes(&numbers, rank)?
    };
    ensure!(
        pads.len() == 2 * axes.len(),
        "{pads:?} are no margins for {} axes",
        axes.len()
    );
    let (mut added, mut removed) = (vec![[0; 2]; rank], vec![[0; 2]; rank]);
    for (index, &pad) in pads.iter().enumerate() {
        let margins = if pad < 0 { &mut removed } else { &mut added };
        margins[axes[index % axes.len()]][index / axes.len()] = count(pad.saturating_abs())?;
    }

    let number = Scalar::Float(layer.float("value", 0.0)?);
    let fill = match layer.optional_input(2)? {
        None if number != Scalar::Float(0.0) => Some(
            layer
                .literal(DataType::F32, Vec::new(), [number].into_iter())?
                .tensor()?,
        ),
        fill => fill,
    };
    let is_zero = fill.as_ref().map_or(Ok(true), |fill| {
        layer
            .known(fill)
            .map(|it| it.is_some_and(|it| f64::from(it[0]) == 0.0))
    })?;
    let keeps_scale = mode != "constant" || (is_zero && layer.held(0)?.dtype() == DataType::F32);
    let input = if keeps_scale {
        layer.moved(0)?
    } else {
        layer.input(0)?
    };
    let (mut value, added) = (
        layer.crop(input.value, &input.ordered(&removed))?,
        input.ordered(&added),
    );
    match fill {
        Some(fill) if mode == "constant" && !is_zero => {
            ensure!(
                fill.dtype == input.dtype,
                "it cannot pad {} with {}",
                input.dtype,
                fill.dtype
            );
            value = layer.pad(value, &added, fill.value)?;
        }
        _ if mode == "constant" => value = layer.pad_with_zeros(value, &added)?,
        _ if removed.iter().any(|&margins| margins != [0; 2]) => {
            return Err(Error::unsupported(format!(
                "cropping in the mode \"{mode}\" is not implemented"
            )));
        }
        _ => {
            for (axis, [before, after]) in added
                .into_iter()
                .enumerate()
                .filter(|&(_, margins)| margins != [0; 2])
            {
                let (extent, element) = (layer.shape(value)[axis] as i32, layer.element(value));
                let source = |at: i32| match (mode, at.rem_euclid((2 * extent - 2).max(1))) {
                    ("wrap", _) => at.rem_euclid(extent),
                    ("reflect", turn) => turn.min(2 * extent - 2 - turn),
                    _ => at.clamp(0, extent - 1),
                };
                let places = 0..table_len(before + extent as usize + after)? as i32;
                let (sources, quantization) = (
                    layer.table(places.map(|at| source(at - before as i32)), rank - axis - 1)?,
                    layer.ty(value).quantization,
                );
                value = layer.map(&[value, sources], Expr::pick(0, axis, x(1)), element)?;
                value = layer.quantized(value, quantization)?;
            }
        }
    }
    Ok(input.with(layer, value))
}
