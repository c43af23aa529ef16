//! Operators that give elements another shape or order, or repeat them.

use crate::error::ensure;
use crate::import::numbers::{axis, count};
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::{OnnxTensor, channels_last};
use crate::ir::{MAX_RANK, broadcast};
use crate::{Error, Result};

fn counts(cx: &mut NodeContext<'_, '_>, position: usize) -> Result<Vec<usize>> {
    cx.binding(position)?;
    cx.integers(position)?.into_iter().map(count).collect()
}

pub(super) fn reshape(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    cx.binding(1)?;
    let input = cx.stored_input(0)?;
    let wanted = cx.integers(1)?;
    let keeps_zeros = cx.flag("allowzero", false)?;
    ensure!(
        wanted.len() <= MAX_RANK,
        "{} dimensions are past the limit of {MAX_RANK}",
        wanted.len()
    );
    let open = wanted.iter().position(|&extent| extent == -1);
    let extent = |(axis, &extent): (usize, &i64)| match (extent, input.shape.get(axis)) {
        (0, Some(&own)) if !keeps_zeros => Ok(own),
        _ if open == Some(axis) => Ok(1),
        _ => count(extent),
    };
    let mut shape: Vec<_> = wanted
        .iter()
        .enumerate()
        .map(extent)
        .collect::<Result<_>>()?;
    if let Some(open) = open {
        shape[open] = input.count() / shape.iter().copied().fold(1, usize::saturating_mul).max(1);
    }
    input.reshaped(cx, &shape)
}

pub(super) fn flatten(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let number = cx.int("axis", 1)?;
    let split = if number == input.rank() as i64 {
        input.rank()
    } else {
        axis(number, input.rank())?
    };
    let rows = input.shape[..split].iter().product();
    input.reshaped(cx, &[rows, input.count() / rows])
}

pub(super) fn squeeze(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let axes = distinct_axes(&cx.attribute_or_input("axes", 1)?, input.rank())?;
    ensure!(
        axes.iter().all(|&axis| input.shape[axis] == 1),
        "the axes {axes:?} are not all 1"
    );
    let stays = |&axis: &usize| {
        if axes.is_empty() {
            input.shape[axis] > 1
        } else {
            !axes.contains(&axis)
        }
    };
    input.reshaped(
        cx,
        &(0..input.rank())
            .filter(stays)
            .map(|axis| input.shape[axis])
            .collect::<Vec<_>>(),
    )
}

pub(super) fn unsqueeze(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let numbers = cx.attribute_or_input("axes", 1)?;
    let rank = input.rank() + numbers.len();
    ensure!(
        rank <= MAX_RANK,
        "{rank} dimensions are past the limit of {MAX_RANK}"
    );
    let mut axes = distinct_axes(&numbers, rank)?;
    let mut shape = input.shape.clone();
    axes.sort_unstable();
    for axis in axes {
        shape.insert(axis, 1);
    }
    input.reshaped(cx, &shape)
}

pub(super) fn transpose(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let permutation = cx.count_list("perm", input.rank())?;
    input.transposed(&permutation.unwrap_or_else(|| (0..input.rank()).rev().collect()))
}

pub(super) fn expand(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let wanted = counts(cx, 1)?;
    let shape = broadcast(&input.shape, &wanted)
        .ok_or_else(|| Error::new(format!("it cannot expand to {wanted:?}")))?;
    let input = input.with_rank(cx, shape.len())?;
    let expanded = cx.broadcast_to(input.value, &input.in_value_order(&shape))?;
    Ok(input.with_value(cx, expanded))
}

pub(super) fn tile(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.stored_input(0)?;
    let repeats = counts(cx, 1)?;
    ensure!(
        repeats.len() == input.rank(),
        "{repeats:?} are no repeats for {} axes",
        input.rank()
    );
    let tiled = cx.tile(input.value, &input.in_value_order(&repeats))?;
    Ok(input.with_value(cx, tiled))
}

/// What `DepthToSpace` and `SpaceToDepth` share.
struct PixelBlocks {
    /// Stored with its channels last.
    input: OnnxTensor,
    /// Of the stored value.
    dimensions: [usize; 4],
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
    let dimensions = cx.ty(input.value).dimensions()?;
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
    let depth = channels / (size * size);
    let (split, order) = if is_channel_first {
        ([depth, size, size], [0, 1, 4, 2, 5, 3])
    } else {
        ([size, size, depth], [0, 1, 3, 2, 4, 5])
    };
    let shape = [images, height * size, width * size, depth];
    let value = cx.shuffle(
        input.value,
        &[[images, height, width], split].concat(),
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
    let rows = height / size;
    let columns = width / size;
    let order = if is_channel_first {
        [0, 1, 3, 5, 2, 4]
    } else {
        [0, 1, 3, 2, 4, 5]
    };
    let shape = [images, rows, columns, channels * size * size];
    let value = cx.shuffle(
        input.value,
        &[images, rows, size, columns, size, channels],
        &order,
        shape,
    )?;
    Ok(input.with_value(cx, value))
}
