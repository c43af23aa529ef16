//! Operators that take a part of a tensor, or cut it into parts.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{axes, axis, count, counts};
use crate::import::tflite::Contents;
use crate::import::tflite::contents::is_always_empty;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{BinaryOp, Size, Value};

// The positions of the inputs of `SLICE` and `STRIDED_SLICE`.
const INPUT: usize = 0;
const BEGIN: usize = 1;
const SIZE: usize = 2;
const END: usize = 2;
const STRIDES: usize = 3;

/// The indices that are taken along one axis.
#[derive(Clone)]
struct AxisSlice {
    first: Size,
    len: Size,
    step: isize,
}

impl AxisSlice {
    fn contiguous(first: Size, len: Size) -> Self {
        Self {
            first,
            len,
            step: 1,
        }
    }

    fn whole(size: Size) -> Self {
        Self::contiguous(Size::ZERO, size)
    }
}

/// Takes a slice along each axis, and gives the elements a `shape`.
fn take(
    cx: &mut OperatorContext<'_, '_>,
    value: Value,
    slices: &[AxisSlice],
    shape: Vec<Size>,
) -> Result<Contents> {
    let extents = Vec::from_iter(shape.iter().map(Size::extent));
    if is_always_empty(&shape)? {
        return Ok(Contents::Empty(extents));
    }
    let mut axes = cx.axes(value);
    let mut offset = Size::ZERO;
    for (axis, slice) in axes.iter_mut().zip(slices) {
        offset = offset + &axis.stride * &slice.first;
        axis.extent = slice.len.clone();
        axis.stride = &axis.stride * slice.step;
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
    let sizes = cx.size_list(SIZE)?;
    let rank = input.shape.len();
    ensure!(
        starts_type.count() == rank && sizes.len() == rank,
        "{input} needs a start and a size for each axis"
    );
    if !is_known(cx, starts) {
        let sizes = cx.integers(SIZE)?;
        let part = slice_at_run_time(cx, value, starts, &sizes)?;
        return Ok(vec![Contents::Value(part)]);
    }
    let mut slices = Vec::new();
    for (axis, first) in cx.count_sizes(BEGIN)?.into_iter().enumerate() {
        let whole = input.size(axis);
        let size = &sizes[axis];
        let len = if size.is(-1) {
            (&whole - &first).most(&Size::ZERO)
        } else {
            count(size.at_greatest())?;
            size.clone()
        };
        let reason = || format!("{input} has no {size} elements from {first} on");
        cx.require_at_most(&Size::ZERO, &len, &reason)?;
        cx.require_at_most(&(&first + &len), &whole, &reason)?;
        slices.push(AxisSlice::contiguous(first, len));
    }
    let shape = slices.iter().map(|slice| slice.len.clone()).collect();
    Ok(vec![take(cx, value, &slices, shape)?])
}

/// Whether a list depends on no input's elements.
fn is_known(cx: &mut OperatorContext<'_, '_>, list: Value) -> bool {
    cx.is_constant(list) || cx.known_sizes(list).is_some()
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
    cx.check_fixed(value, "a start that depends on the data")?;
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
    size: Size,
    step: i64,
    /// Where a slice without a `begin` starts.
    start: Size,
    /// One step of 1 past the last element, in the direction of `step`.
    end: Size,
}

impl SliceBounds {
    fn new(size: Size, step: i64) -> Result<Self> {
        ensure!(step != 0, "a step is 0");
        let (start, end) = if step > 0 {
            (Size::ZERO, size.clone())
        } else {
            (&size - 1, Size::from(-1))
        };
        Ok(Self {
            size,
            step: step.clamp(-1 << 30, 1 << 30),
            start,
            end,
        })
    }

    /// Clamps a bound, which counts from the end if it is negative.
    fn resolve(&self, bound: &Size) -> Size {
        let [low, high] = if self.step > 0 {
            [&self.start, &self.end]
        } else {
            [&self.end, &self.start]
        };
        bound.counted_from_start(&self.size).most(low).least(high)
    }

    fn between(&self, first: Size, stop: Size) -> AxisSlice {
        let distance = ((stop - &first) * self.step.signum()).most(&Size::ZERO);
        AxisSlice {
            first: first.most(&Size::ZERO),
            len: distance.div_ceil(self.step.abs()),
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
    let begins = cx.size_list(BEGIN)?;
    let ends = cx.size_list(END)?;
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
            for size in &input.sizes()[slices.len()..][..other_axes] {
                slices.push(AxisSlice::whole(size.clone()));
                shape.push(size.clone());
            }
            other_axes = 0;
            continue;
        }
        if masks.new_axis.has(entry) {
            shape.push(Size::ONE);
            continue;
        }
        let axis = SliceBounds::new(input.size(slices.len()), steps[entry])?;
        let begin = &begins[entry];
        let from_start = masks.from_start.has(entry);
        if masks.index.has(entry) {
            let index = if from_start {
                axis.start
            } else {
                begin.counted_from_start(&axis.size)
            };
            let reason = || format!("{input} has no index {begin}");
            cx.require_at_most(&Size::ZERO, &index, &reason)?;
            cx.require_at_most(&index, &(axis.size - 1), &reason)?;
            slices.push(AxisSlice::contiguous(index, Size::ONE));
            continue;
        }
        let first = if from_start {
            axis.start.clone()
        } else {
            axis.resolve(begin)
        };
        let stop = if masks.to_end.has(entry) {
            axis.end.clone()
        } else if ends_are_relative {
            axis.resolve(&(&ends[entry] + &first))
        } else {
            axis.resolve(&ends[entry])
        };
        let slice = axis.between(first, stop);
        shape.push(slice.len.clone());
        slices.push(slice);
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
    if is_known(cx, begins) || !has_an_axis_per_entry {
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
    cx.check_fixed(value, "an index that depends on the data")?;
    let begins = cx.narrow_to_i32(begins)?;
    for axis in (0..entries).rev() {
        if masks.index.has(axis) {
            let extent = shape[axis];
            let index = cx.element_at(begins, axis)?;
            let is_negative = x(0).with(BinaryOp::Less, 0);
            let index = cx.map_i32(&[index], is_negative.select(x(0) + extent as i32, x(0)))?;
            let index = cx.checked_indices(index, [extent])?;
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
    if input.size(axis).is_ranged() {
        return Err(input.size(axis).refusal("its axis"));
    }
    ensure!(
        lengths.iter().sum::<usize>() == input.shape[axis],
        "axis {axis} of {input} does not split into {} parts",
        lengths.len()
    );
    let mut slices: Vec<_> = input.sizes().into_iter().map(AxisSlice::whole).collect();
    let mut parts = Vec::new();
    let mut first = 0_usize;
    for &len in lengths {
        slices[axis] = AxisSlice::contiguous(first.into(), len.into());
        first += len;
        let mut shape = input.sizes();
        shape[axis] = len.into();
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
