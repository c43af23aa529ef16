//! Operators that take a part of a tensor, or cut it into parts.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axis, count};
use crate::import::tflite::Held;
use crate::import::tflite::layer::Layer;
use crate::ir::{BinaryOp, Value};

/// The first index, the number of them, and the step, along one axis.
type Range = (usize, usize, isize);

fn take(
    layer: &mut Layer<'_, '_>,
    value: Value,
    ranges: &[Range],
    shape: Vec<usize>,
) -> Result<Held> {
    if shape.contains(&0) {
        return Ok(Held::Empty(shape));
    }
    let axes = layer.axes(value).into_iter().zip(ranges);
    let offset = axes
        .clone()
        .map(|((_, stride), (first, ..))| first * stride.unsigned_abs())
        .sum();
    let axes: Vec<_> = axes
        .map(|((_, stride), &(_, len, step))| (len, stride * step))
        .collect();
    layer.view(value, offset, &axes, shape).map(Held::Value)
}

pub(super) fn slice(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let ((value, input), (starts, listed), sizes) =
        (layer.input(0)?, layer.input(1)?, layer.integers(2)?);
    ensure!(
        [listed.count(), sizes.len()] == [input.shape.len(); 2],
        "{input} needs a start and a size for each axis"
    );
    if !layer.is_constant(starts) {
        ensure_supported!(
            !sizes.contains(&-1),
            "its shape depends on the data of input 1; export the model with fixed shapes"
        );
        let shape: Vec<_> = sizes.into_iter().map(count).collect::<Result<_>>()?;
        ensure!(
            shape
                .iter()
                .zip(&input.shape)
                .all(|(part, whole)| part <= whole),
            "{input} has no part of {shape:?}"
        );
        layer.result(shape.clone())?;
        let limits: Vec<_> = shape
            .iter()
            .zip(&input.shape)
            .map(|(part, whole)| whole - part + 1)
            .collect();
        let starts = layer.checked(starts, &limits)?;
        return Ok(vec![Held::Value(layer.slice_at(value, starts, &shape)?)]);
    }
    let range = |((first, size), &extent): ((usize, i64), &usize)| {
        let len = if size == -1 {
            extent.saturating_sub(first)
        } else {
            count(size)?
        };
        ensure!(
            first + len <= extent,
            "{input} has no {size} elements from {first} on"
        );
        Ok((first, len, 1))
    };
    let ranges: Vec<_> = layer
        .counts(1)?
        .into_iter()
        .zip(sizes)
        .zip(&input.shape)
        .map(range)
        .collect::<Result<_>>()?;
    Ok(vec![take(
        layer,
        value,
        &ranges,
        ranges.iter().map(|range| range.1).collect(),
    )?])
}

pub(super) fn strided_slice(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (value, input) = layer.input(0)?;
    if let Some(picked) = index_at_run_time(layer, value)? {
        return Ok(vec![Held::Value(picked)]);
    }
    let [begins, ends, steps] = [layer.integers(1)?, layer.integers(2)?, layer.integers(3)?];
    ensure!(
        [ends.len(), steps.len()] == [begins.len(); 2] && begins.len() < 32,
        "its bounds and steps differ in number"
    );
    let masks: [i32; 5] = [
        layer.get(0)?,
        layer.get(1)?,
        layer.get(2)?,
        layer.get(3)?,
        layer.get(4)?,
    ];
    let [is_from_start, is_to_end, is_ellipsis, is_new, is_index] =
        masks.map(|mask| move |entry: usize| mask >> entry & 1 == 1);
    let named = (0..begins.len())
        .filter(|&entry| !is_ellipsis(entry) && !is_new(entry))
        .count();
    ensure!(
        named <= input.shape.len(),
        "it slices {named} axes of {input}"
    );

    let (mut ranges, mut shape, mut unnamed) =
        (Vec::<Range>::new(), Vec::new(), input.shape.len() - named);
    // One more entry is the ellipsis that every list ends with.
    for entry in 0..=begins.len() {
        if entry == begins.len() || is_ellipsis(entry) {
            let whole = &input.shape[ranges.len()..][..std::mem::take(&mut unnamed)];
            ranges.extend(whole.iter().map(|&extent| (0, extent, 1)));
            shape.extend(whole);
            continue;
        }
        if is_new(entry) {
            shape.push(1);
            continue;
        }
        let (extent, step) = (
            input.shape[ranges.len()] as i64,
            steps[entry].clamp(-1 << 30, 1 << 30),
        );
        ensure!(step != 0, "a step is 0");
        let [start, end] = if step > 0 {
            [0, extent]
        } else {
            [extent - 1, -1]
        };
        let place = |index: i64| {
            (index + if index < 0 { extent } else { 0 }).clamp(start.min(end), start.max(end))
        };
        let first = if is_from_start(entry) {
            start
        } else {
            place(begins[entry])
        };
        if is_index(entry) {
            ensure!(
                is_from_start(entry) || (-extent..extent).contains(&begins[entry]),
                "{input} has no index {}",
                begins[entry]
            );
            ranges.push((first as usize, 1, 1));
            continue;
        }
        let stated = if layer.get(5)? {
            ends[entry].saturating_add(first)
        } else {
            ends[entry]
        };
        let last = if is_to_end(entry) { end } else { place(stated) };
        let len = ((last - first) * step.signum())
            .max(0)
            .unsigned_abs()
            .div_ceil(step.unsigned_abs()) as usize;
        ranges.push((first.max(0) as usize, len, step as isize));
        shape.push(len);
    }
    Ok(vec![take(layer, value, &ranges, shape)?])
}

/// Such as `x[:, i]`, whose shape does not depend on `i`. It is `None` for any other strided slice.
fn index_at_run_time(layer: &mut Layer<'_, '_>, mut value: Value) -> Result<Option<Value>> {
    let Held::Value(begins) = layer.held(1)? else {
        return Ok(None);
    };
    let (shape, steps) = (layer.shape(value), layer.integers(3)?);
    let [from_start, to_end, ellipsis, new, indexed]: [i32; 5] = [
        layer.get(0)?,
        layer.get(1)?,
        layer.get(2)?,
        layer.get(3)?,
        layer.get(4)?,
    ];
    let is_plain = |entry: usize| {
        steps[entry] == 1
            && (indexed & !from_start | !indexed & from_start & to_end) >> entry & 1 == 1
    };
    let fits =
        layer.shape(begins) == [steps.len()] && steps.len() <= shape.len() && ellipsis | new == 0;
    if layer.is_constant(begins) || !fits || !(0..steps.len()).all(is_plain) {
        return Ok(None);
    }
    let begins = layer.narrowed(begins)?;
    for axis in (0..steps.len())
        .rev()
        .filter(|axis| indexed >> axis & 1 == 1)
    {
        let index = layer.view(begins, axis, &[], Vec::new())?;
        let index = layer.ints(
            &[index],
            x(0).with(BinaryOp::Less, 0)
                .select(x(0) + shape[axis] as i32, x(0)),
        )?;
        let index = layer.checked(index, &shape[axis..=axis])?;
        value = layer.gather(value, axis, index, 0)?;
    }
    Ok(Some(value))
}

pub(super) fn reverse(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let axes = layer
        .integers(1)?
        .into_iter()
        .map(|number| axis(number, input.shape.len()));
    layer.reverse(value, &axes.collect::<Result<Vec<_>>>()?)
}

/// Parts of these lengths, one after the other. `is_indexed` drops the axis.
fn cut(
    layer: &mut Layer<'_, '_>,
    value: Value,
    axis: usize,
    lengths: Vec<usize>,
    is_indexed: bool,
) -> Result<Vec<Held>> {
    let (input, mut first) = (layer.ty(value), 0);
    ensure!(
        lengths.iter().sum::<usize>() == input.shape[axis],
        "axis {axis} of {input} does not split into {} parts",
        lengths.len()
    );
    let part = |len: usize| {
        let mut ranges: Vec<_> = input.shape.iter().map(|&extent| (0, extent, 1)).collect();
        (ranges[axis], first) = ((first, len, 1), first + len);
        let shape = ranges
            .iter()
            .enumerate()
            .filter(|&(own, _)| !is_indexed || own != axis)
            .map(|(_, range)| range.1);
        take(layer, value, &ranges, shape.collect())
    };
    lengths.into_iter().map(part).collect()
}

pub(super) fn split(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let ((value, input), parts) = (layer.input(1)?, layer.operator.outputs.len());
    let axis = axis(layer.integer(0)?, input.shape.len())?;
    cut(
        layer,
        value,
        axis,
        vec![input.shape[axis] / parts; parts],
        false,
    )
}

pub(super) fn split_v(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let ((value, input), sizes) = (layer.input(0)?, layer.integers(1)?);
    let axis = axis(layer.integer(2)?, input.shape.len())?;
    let known = sizes
        .iter()
        .filter(|&&size| size != -1)
        .map(|&size| count(size))
        .sum::<Result<usize>>()?;
    let lengths = sizes
        .iter()
        .map(|&size| usize::try_from(size).unwrap_or(input.shape[axis].saturating_sub(known)));
    cut(layer, value, axis, lengths.collect(), false)
}

pub(super) fn unpack(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (value, input) = layer.input(0)?;
    let axis = axis(layer.get::<i32>(1)?, input.shape.len())?;
    cut(
        layer,
        value,
        axis,
        vec![1; layer.operator.outputs.len()],
        true,
    )
}
