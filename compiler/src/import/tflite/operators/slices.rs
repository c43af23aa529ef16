//! Operators that take a part of a tensor, or cut it into parts.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axes, axis, count, counts};
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{BinaryOp, Value};

// The positions of the inputs of `SLICE` and `STRIDED_SLICE`.
const INPUT: usize = 0;
const BEGIN: usize = 1;
const SIZE: usize = 2;
const END: usize = 2;
const STRIDES: usize = 3;

/// The indices that are taken along one axis.
#[derive(Clone, Copy)]
struct AxisSlice {
    first: usize,
    len: usize,
    step: isize,
}

impl AxisSlice {
    fn contiguous(first: usize, len: usize) -> Self {
        Self {
            first,
            len,
            step: 1,
        }
    }

    fn whole(extent: usize) -> Self {
        Self::contiguous(0, extent)
    }
}

/// Takes a slice along each axis, and gives the elements a `shape`.
fn take(
    cx: &mut OperatorContext<'_, '_>,
    value: Value,
    slices: &[AxisSlice],
    shape: Vec<usize>,
) -> Result<Contents> {
    if shape.contains(&0) {
        return Ok(Contents::Empty(shape));
    }
    let mut axes = cx.axes(value);
    let mut offset = 0;
    for (axis, slice) in axes.iter_mut().zip(slices) {
        offset += axis.offset(slice.first);
        axis.extent = slice.len;
        axis.stride *= slice.step;
    }
    cx.view(value, offset, &axes, &shape).map(Contents::Value)
}

/// A size of -1 reaches the end of its axis.
pub(super) fn slice(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (value, input) = cx.input(INPUT)?;
    let (starts, starts_type) = cx.input(BEGIN)?;
    if let Contents::Value(sizes) = cx.contents(SIZE)?
        && let Some(open) = super::lists::open_slice(cx, [value, starts, sizes])?
    {
        return Ok(vec![Contents::OpenSlice(open)]);
    }
    let sizes = cx.integers(SIZE)?;
    let rank = input.shape.len();
    ensure!(
        starts_type.count() == rank && sizes.len() == rank,
        "{input} needs a start and a size for each axis"
    );
    if !cx.is_constant(starts) {
        let part = slice_at_run_time(cx, value, starts, &sizes)?;
        return Ok(vec![Contents::Value(part)]);
    }
    let mut slices = Vec::new();
    for (axis, first) in cx.counts(BEGIN)?.into_iter().enumerate() {
        let extent = input.shape[axis];
        let size = sizes[axis];
        let len = if size == -1 {
            extent.saturating_sub(first)
        } else {
            count(size)?
        };
        ensure!(
            first + len <= extent,
            "{input} has no {size} elements from {first} on"
        );
        slices.push(AxisSlice::contiguous(first, len));
    }
    let shape = slices.iter().map(|slice| slice.len).collect();
    Ok(vec![take(cx, value, &slices, shape)?])
}

fn slice_at_run_time(
    cx: &mut OperatorContext<'_, '_>,
    value: Value,
    starts: Value,
    sizes: &[i64],
) -> Result<Value> {
    ensure_supported!(
        !sizes.contains(&-1),
        "its shape depends on the data of input 1; export the model with fixed shapes"
    );
    let input = cx.ty(value);
    let shape = counts(sizes)?;
    let mut start_limits = Vec::new();
    for (part, whole) in shape.iter().zip(&input.shape) {
        ensure!(part <= whole, "{input} has no part of {shape:?}");
        start_limits.push(whole - part + 1);
    }
    // Checks the shape, before tables are made for it.
    cx.result_type(shape.clone())?;
    let starts = cx.checked_indices(starts, &start_limits)?;
    cx.slice_at(value, starts, &shape)
}

/// A bit for each entry of a strided slice's lists.
#[derive(Clone, Copy, PartialEq)]
struct Mask(i64);

impl Mask {
    const EMPTY: Self = Self(0);

    fn has(self, entry: usize) -> bool {
        self.0 >> entry & 1 == 1
    }
}

/// The entries of a strided slice that are special, each with its form in NumPy.
struct SliceMasks {
    /// `:end`
    from_start: Mask,
    /// `begin:`
    to_end: Mask,
    /// `...`
    ellipsis: Mask,
    /// `None`
    new_axis: Mask,
    /// `index`, which drops the axis
    index: Mask,
}

impl SliceMasks {
    fn new(cx: &OperatorContext<'_, '_>) -> Result<Self> {
        let mask = |name| cx.options.int(name).map(Mask);
        Ok(Self {
            from_start: mask("begin_mask")?,
            to_end: mask("end_mask")?,
            ellipsis: mask("ellipsis_mask")?,
            new_axis: mask("new_axis_mask")?,
            index: mask("shrink_axis_mask")?,
        })
    }
}

/// Resolves the bounds of a slice along one axis.
struct SliceBounds {
    extent: i64,
    step: i64,
    /// Where a slice without a `begin` starts.
    start: i64,
    /// One step of 1 past the last element, in the direction of `step`.
    end: i64,
}

impl SliceBounds {
    fn new(extent: usize, step: i64) -> Result<Self> {
        ensure!(step != 0, "a step is 0");
        let extent = extent as i64;
        let (start, end) = if step > 0 {
            (0, extent)
        } else {
            (extent - 1, -1)
        };
        Ok(Self {
            extent,
            step: step.clamp(-1 << 30, 1 << 30),
            start,
            end,
        })
    }

    /// Clamps a bound, which counts from the end if it is negative.
    fn resolve(&self, bound: i64) -> i64 {
        let index = if bound < 0 {
            bound + self.extent
        } else {
            bound
        };
        index.clamp(self.start.min(self.end), self.start.max(self.end))
    }

    fn between(&self, first: i64, stop: i64) -> AxisSlice {
        let distance = ((stop - first) * self.step.signum()).max(0) as usize;
        AxisSlice {
            first: first.max(0) as usize,
            len: distance.div_ceil(self.step.unsigned_abs() as usize),
            step: self.step as isize,
        }
    }
}

pub(super) fn strided_slice(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (value, input) = cx.input(INPUT)?;
    let masks = SliceMasks::new(cx)?;
    if let Some(picked) = index_at_run_time(cx, value, &masks)? {
        return Ok(vec![Contents::Value(picked)]);
    }
    let begins = cx.integers(BEGIN)?;
    let ends = cx.integers(END)?;
    let steps = cx.integers(STRIDES)?;
    let entries = begins.len();
    ensure!(
        ends.len() == entries && steps.len() == entries && entries < 32,
        "its bounds and steps differ in number"
    );
    let ends_are_relative = cx.options.flag("offset")?;
    let sliced_axes = (0..entries)
        .filter(|&entry| !masks.ellipsis.has(entry) && !masks.new_axis.has(entry))
        .count();
    ensure!(
        sliced_axes <= input.shape.len(),
        "it slices {sliced_axes} axes of {input}"
    );

    let mut slices = Vec::new();
    let mut shape = Vec::new();
    // The first ellipsis stands for all the other axes. Every list ends in an implicit one.
    let mut other_axes = input.shape.len() - sliced_axes;
    for entry in 0..=entries {
        if entry == entries || masks.ellipsis.has(entry) {
            for &extent in &input.shape[slices.len()..][..other_axes] {
                slices.push(AxisSlice::whole(extent));
                shape.push(extent);
            }
            other_axes = 0;
            continue;
        }
        if masks.new_axis.has(entry) {
            shape.push(1);
            continue;
        }
        let axis = SliceBounds::new(input.shape[slices.len()], steps[entry])?;
        let begin = begins[entry];
        let from_start = masks.from_start.has(entry);
        let first = if from_start {
            axis.start
        } else {
            axis.resolve(begin)
        };
        if masks.index.has(entry) {
            ensure!(
                from_start || (-axis.extent..axis.extent).contains(&begin),
                "{input} has no index {begin}"
            );
            slices.push(AxisSlice::contiguous(first as usize, 1));
            continue;
        }
        let stop = if masks.to_end.has(entry) {
            axis.end
        } else if ends_are_relative {
            axis.resolve(ends[entry].saturating_add(first))
        } else {
            axis.resolve(ends[entry])
        };
        let slice = axis.between(first, stop);
        slices.push(slice);
        shape.push(slice.len);
    }
    Ok(vec![take(cx, value, &slices, shape)?])
}

/// Such as `x[:, i]`, whose shape does not depend on `i`. It is `None` for any other strided slice.
fn index_at_run_time(
    cx: &mut OperatorContext<'_, '_>,
    mut value: Value,
    masks: &SliceMasks,
) -> Result<Option<Value>> {
    let Contents::Value(begins) = cx.contents(BEGIN)? else {
        return Ok(None);
    };
    let shape = cx.shape(value);
    let steps = cx.integers(STRIDES)?;
    let entries = steps.len();
    let has_an_axis_per_entry = cx.shape(begins) == [entries]
        && entries <= shape.len()
        && masks.ellipsis == Mask::EMPTY
        && masks.new_axis == Mask::EMPTY;
    if cx.is_constant(begins) || !has_an_axis_per_entry {
        return Ok(None);
    }
    for (entry, &step) in steps.iter().enumerate() {
        let is_index_or_whole = if masks.index.has(entry) {
            !masks.from_start.has(entry)
        } else {
            masks.from_start.has(entry) && masks.to_end.has(entry)
        };
        if step != 1 || !is_index_or_whole {
            return Ok(None);
        }
    }
    let begins = cx.narrow_to_i32(begins)?;
    for axis in (0..entries).rev() {
        if masks.index.has(axis) {
            let extent = shape[axis];
            let index = cx.element_at(begins, axis)?;
            let is_negative = x(0).with(BinaryOp::Less, 0);
            let index = cx.map_i32(&[index], is_negative.select(x(0) + extent as i32, x(0)))?;
            let index = cx.checked_indices(index, &[extent])?;
            value = cx.gather(value, axis, index, 0)?;
        }
    }
    Ok(Some(value))
}

pub(super) fn reverse(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let axes = axes(&cx.integers(1)?, input.shape.len())?;
    cx.reverse(value, &axes)
}

#[derive(PartialEq)]
enum CutAxis {
    Kept,
    Dropped,
}

/// Consecutive parts of these lengths along an axis.
fn cut(
    cx: &mut OperatorContext<'_, '_>,
    value: Value,
    axis: usize,
    lengths: &[usize],
    cut_axis: CutAxis,
) -> Result<Vec<Contents>> {
    let input = cx.ty(value);
    ensure!(
        lengths.iter().sum::<usize>() == input.shape[axis],
        "axis {axis} of {input} does not split into {} parts",
        lengths.len()
    );
    let mut slices: Vec<_> = input.shape.iter().copied().map(AxisSlice::whole).collect();
    let mut parts = Vec::new();
    let mut first = 0;
    for &len in lengths {
        slices[axis] = AxisSlice::contiguous(first, len);
        first += len;
        let mut shape = input.shape.clone();
        shape[axis] = len;
        if cut_axis == CutAxis::Dropped {
            shape.remove(axis);
        }
        parts.push(take(cx, value, &slices, shape)?);
    }
    Ok(parts)
}

pub(super) fn split(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (value, input) = cx.input(1)?;
    let axis = axis(cx.integer(0)?, input.shape.len())?;
    let parts = cx.operator.outputs.len();
    let lengths = vec![input.shape[axis] / parts; parts];
    cut(cx, value, axis, &lengths, CutAxis::Kept)
}

/// A size of -1 takes what the others leave.
pub(super) fn split_v(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (value, input) = cx.input(0)?;
    let sizes = cx.integers(1)?;
    let axis = axis(cx.integer(2)?, input.shape.len())?;
    let mut rest = input.shape[axis];
    for &size in &sizes {
        if size != -1 {
            rest = rest.saturating_sub(count(size)?);
        }
    }
    let length = |&size: &i64| usize::try_from(size).unwrap_or(rest);
    let lengths: Vec<_> = sizes.iter().map(length).collect();
    cut(cx, value, axis, &lengths, CutAxis::Kept)
}

pub(super) fn unpack(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (value, input) = cx.input(0)?;
    let axis = axis(cx.options.int("axis")?, input.shape.len())?;
    let lengths = vec![1; cx.operator.outputs.len()];
    cut(cx, value, axis, &lengths, CutAxis::Dropped)
}
