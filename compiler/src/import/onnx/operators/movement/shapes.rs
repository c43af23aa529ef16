//! Operators that give elements another shape or order, or repeat them.

use crate::error::ensure;
use crate::import::numbers::{axis, check_counts, count};
use crate::import::onnx::Binding;
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::{OnnxTensor, channels_last};
use crate::ir::{MAX_RANK, Size, TensorType, broadcast_sizes};
use crate::{Error, Result};

/// The first input in another shape. It may have no elements.
fn reshaped(cx: &mut NodeContext<'_, '_>, sizes: &[Size]) -> Result<Vec<Binding>> {
    if let Binding::Empty(dtype, shape) = cx.binding(0)? {
        check_counts(cx, sizes)?;
        ensure!(
            sizes.contains(&Size::ZERO),
            "{shape:?} and {sizes:?} differ in their number of elements"
        );
        return Ok(vec![Binding::empty(dtype, sizes)]);
    }
    let input = cx.stored_input(0)?;
    Ok(vec![Binding::Tensor(input.reshaped(cx, sizes)?)])
}

pub(super) fn reshape(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    cx.binding(1)?;
    let own = cx.binding(0)?.sizes(cx);
    let mut sizes = cx.size_list(1)?;
    let keeps_zeros = cx.flag("allowzero", false)?;
    ensure!(
        sizes.len() <= MAX_RANK,
        "{} dimensions are past the limit of {MAX_RANK}",
        sizes.len()
    );
    let open = sizes.iter().position(|size| size.is(-1));
    for (axis, size) in sizes.iter_mut().enumerate() {
        match own.get(axis) {
            Some(own) if (size.is(0) && !keeps_zeros) || size == own => *size = own.clone(),
            _ if open == Some(axis) => *size = Size::ONE,
            _ if size.is_ranged() => {
                // Less would have another meaning.
                let least = Size::from(i32::from(!keeps_zeros));
                cx.require_at_least(size, least)?;
            }
            _ => drop(count(size.at_greatest())?),
        }
    }
    if sizes.iter().any(Size::is_ranged) {
        let input = cx.stored_input(0)?;
        TensorType::new(cx.element(input.value), &sizes).check()?;
    }
    let elements = Size::product(&own);
    if let Some(open) = open {
        let others = Size::product(&sizes);
        sizes[open] = match (elements.div_exact(&others), others.fixed()) {
            (Some(quotient), _) => quotient,
            (None, Some(others)) => elements.div_floor(others.max(1)),
            (None, None) => return Err(others.refusal("its extent of -1")),
        };
    }
    let wanted = Size::product(&sizes);
    if wanted == elements || !(wanted.is_ranged() || elements.is_ranged()) {
        return reshaped(cx, &sizes);
    }
    let input = cx.stored_input(0)?;
    let value = input.file_order_value(cx)?;
    let value = cx.reinterpreted(value, &sizes)?;
    Ok(vec![Binding::Tensor(cx.unpermuted(value, input.dtype))])
}

pub(super) fn flatten(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let sizes = cx.binding(0)?.sizes(cx);
    let number = cx.int("axis", 1)?;
    let split = if number == sizes.len() as i64 {
        sizes.len()
    } else {
        axis(number, sizes.len())?
    };
    let (rows, columns) = sizes.split_at(split);
    reshaped(cx, &[Size::product(rows), Size::product(columns)])
}

pub(super) fn squeeze(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let mut input = cx.stored_input(0)?;
    let axes = distinct_axes(&cx.attribute_or_input("axes", 1)?, input.rank())?;
    let mut kept = Vec::new();
    for (axis, size) in input.sizes(cx).into_iter().enumerate() {
        if axes.is_empty() && size.is_ranged() {
            // An axis of 1 would be dropped.
            cx.require_at_least(&size, 2)?;
        }
        if axes.contains(&axis) && size.is_ranged() {
            let value = cx.with_size(input.value, input.value_axis(axis), &Size::ONE)?;
            input = input.with_value(cx, value);
        } else if axes.contains(&axis) {
            ensure!(size.is(1), "the axes {axes:?} are not all 1");
        } else if !(axes.is_empty() && size.is(1)) {
            kept.push(size);
        }
    }
    input.reshaped(cx, kept)
}

pub(super) fn unsqueeze(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let mut sizes = cx.binding(0)?.sizes(cx);
    let numbers = cx.attribute_or_input("axes", 1)?;
    let rank = sizes.len() + numbers.len();
    ensure!(
        rank <= MAX_RANK,
        "{rank} dimensions are past the limit of {MAX_RANK}"
    );
    let mut axes = distinct_axes(&numbers, rank)?;
    axes.sort_unstable();
    for axis in axes {
        sizes.insert(axis, Size::ONE);
    }
    reshaped(cx, &sizes)
}

pub(super) fn transpose(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let permutation = cx.count_list("perm", input.rank())?;
    input.transposed(&permutation.unwrap_or_else(|| (0..input.rank()).rev().collect()))
}

pub(super) fn expand(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.binding(0)?;
    let own_sizes = input.sizes(cx);
    let mut wanted = cx.extent_list(1)?;
    for (size, own) in wanted.iter_mut().rev().zip(own_sizes.iter().rev()) {
        if (size.is_ranged() || own.is_ranged()) && !size.is(1) && !own.is(1) {
            cx.require_equal(size, own)?;
            *size = own.clone();
        }
    }
    let shape = broadcast_sizes(&own_sizes, &wanted)
        .ok_or_else(|| Error::new(format!("it cannot expand to {wanted:?}")))?;
    if shape.contains(&Size::ZERO) {
        return Ok(vec![Binding::empty(input.dtype(), &shape)]);
    }
    let input = cx.stored_input(0)?.with_rank(cx, shape.len())?;
    let expanded = cx.broadcast_to(input.value, input.in_value_order(&shape))?;
    Ok(vec![Binding::Tensor(input.with_value(cx, expanded))])
}

pub(super) fn tile(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let repeats = cx.extent_list(1)?;
    ensure!(
        repeats.len() == input.rank(),
        "{repeats:?} are no repeats for {} axes",
        input.rank()
    );
    let tiled = cx.tile(input.value, input.in_value_order(&repeats))?;
    Ok(input.with_value(cx, tiled))
}

/// What `DepthToSpace` and `SpaceToDepth` share.
struct PixelBlocks {
    /// Stored with its channels last.
    input: OnnxTensor,
    /// Of the stored value.
    dimensions: [Size; 4],
    size: usize,
    /// Whether the pixels of one channel's block are adjacent in depth, as in the mode `CRD`.
    is_channel_first: bool,
}
fn blocks(cx: &mut NodeContext<'_, '_>) -> Result<PixelBlocks> {
    let input = cx.stored_input(0)?;
    let order = channels_last(4);
    ensure!(input.rank() == 4, "its input must have 4 dimensions");
    let input = OnnxTensor {
        value: input.value_in_order(cx, &order)?,
        order,
        ..input
    };
    let dimensions = cx.ty(input.value).axis_sizes()?;
    let size = count(cx.required_int("blocksize")?)?;
    ensure!(
        (1..1 << 15).contains(&size),
        "its blocks cannot be {size} wide"
    );
    Ok(PixelBlocks {
        input,
        dimensions,
        size,
        is_channel_first: cx.choice("mode", &["DCR", "CRD"])? == "CRD",
    })
}

pub(super) fn depth_to_space(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let PixelBlocks {
        input,
        dimensions: [images, height, width, channels],
        size,
        is_channel_first,
    } = blocks(cx)?;
    let depth = channels.extent() / (size * size);
    let (split, order) = if is_channel_first {
        ([depth, size, size], [0, 1, 4, 2, 5, 3])
    } else {
        ([size, size, depth], [0, 1, 3, 2, 4, 5])
    };
    let shape = sizes![&images, &height * size, &width * size, depth];
    let value = cx.shuffle(
        input.value,
        [[images, height, width], split.map(Size::from)].concat(),
        &order,
        shape,
    )?;
    Ok(input.with_value(cx, value))
}

pub(super) fn space_to_depth(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let PixelBlocks {
        input,
        dimensions: [images, height, width, channels],
        size,
        is_channel_first,
    } = blocks(cx)?;
    let rows = height.div_floor(size as i64);
    let columns = width.div_floor(size as i64);
    let order = if is_channel_first {
        [0, 1, 3, 5, 2, 4]
    } else {
        [0, 1, 3, 2, 4, 5]
    };
    let shape = sizes![&images, &rows, &columns, &channels * size * size];
    let value = cx.shuffle(
        input.value,
        sizes![images, rows, size, columns, size, channels],
        &order,
        shape,
    )?;
    Ok(input.with_value(cx, value))
}
