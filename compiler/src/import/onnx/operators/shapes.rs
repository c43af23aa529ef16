//! Operators that give elements another shape or order, or repeat them.

use crate::error::ensure;
use crate::import::numbers::{axis, count};
use crate::import::onnx::layer::{Layer, distinct_axes};
use crate::import::onnx::layout::{Tensor, channels_last};
use crate::ir::{MAX_RANK, broadcast};
use crate::{Error, Result};

fn counts(layer: &mut Layer<'_, '_>, position: usize) -> Result<Vec<usize>> {
    layer.held(position)?;
    layer.integers(position)?.into_iter().map(count).collect()
}

pub(super) fn reshape(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    layer.held(1)?;
    let (input, wanted, keeps_zeros) = (
        layer.moved(0)?,
        layer.integers(1)?,
        layer.flag("allowzero", false)?,
    );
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
    input.reshaped(layer, &shape)
}

pub(super) fn flatten(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, number) = (layer.moved(0)?, layer.int("axis", 1)?);
    let split = if number == input.rank() as i64 {
        input.rank()
    } else {
        axis(number, input.rank())?
    };
    let rows = input.shape[..split].iter().product();
    input.reshaped(layer, &[rows, input.count() / rows])
}

pub(super) fn squeeze(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let input = layer.moved(0)?;
    let axes = distinct_axes(&layer.listed("axes", 1)?, input.rank())?;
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
        layer,
        &(0..input.rank())
            .filter(stays)
            .map(|axis| input.shape[axis])
            .collect::<Vec<_>>(),
    )
}

pub(super) fn unsqueeze(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, numbers) = (layer.moved(0)?, layer.listed("axes", 1)?);
    let rank = input.rank() + numbers.len();
    ensure!(
        rank <= MAX_RANK,
        "{rank} dimensions are past the limit of {MAX_RANK}"
    );
    let (mut axes, mut shape) = (distinct_axes(&numbers, rank)?, input.shape.clone());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    input.reshaped(layer, &shape)
}

pub(super) fn transpose(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let input = layer.moved(0)?;
    let permutation = layer.count_list("perm", input.rank())?;
    input.transposed(&permutation.unwrap_or_else(|| (0..input.rank()).rev().collect()))
}

pub(super) fn expand(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, wanted) = (layer.moved(0)?, counts(layer, 1)?);
    let shape = broadcast(&input.shape, &wanted)
        .ok_or_else(|| Error::new(format!("it cannot expand to {wanted:?}")))?;
    let input = input.widened(layer, shape.len())?;
    let expanded = layer.broadcast_to(input.value, &input.ordered(&shape))?;
    Ok(input.with(layer, expanded))
}

pub(super) fn tile(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, repeats) = (layer.moved(0)?, counts(layer, 1)?);
    ensure!(
        repeats.len() == input.rank(),
        "{repeats:?} are no repeats for {} axes",
        input.rank()
    );
    let tiled = layer.tile(input.value, &input.ordered(&repeats))?;
    Ok(input.with(layer, tiled))
}

/// The input with its channels last, its dimensions so, the size of a block, and whether a channel's pixels are neighbours in depth.
fn blocks(layer: &mut Layer<'_, '_>) -> Result<(Tensor, [usize; 4], usize, bool)> {
    let (input, order) = (layer.moved(0)?, channels_last(4));
    ensure!(input.rank() == 4, "its input must have 4 dimensions");
    let input = Tensor {
        value: input.arranged(layer, &order)?,
        order,
        ..input
    };
    let (dimensions, size) = (
        layer.ty(input.value).dimensions()?,
        count(layer.required_int("blocksize")?)?,
    );
    ensure!(
        (1..1 << 15).contains(&size),
        "its blocks cannot be {size} wide"
    );
    Ok((
        input,
        dimensions,
        size,
        layer.choice("mode", &["DCR", "CRD"])? == "CRD",
    ))
}

pub(super) fn depth_to_space(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, [images, height, width, channels], size, is_channel_first) = blocks(layer)?;
    let depth = channels / (size * size);
    let (split, order) = if is_channel_first {
        ([depth, size, size], [0, 1, 4, 2, 5, 3])
    } else {
        ([size, size, depth], [0, 1, 3, 2, 4, 5])
    };
    let shape = [images, height * size, width * size, depth];
    let value = layer.shuffle(
        input.value,
        &[[images, height, width], split].concat(),
        &order,
        shape,
    )?;
    Ok(input.with(layer, value))
}

pub(super) fn space_to_depth(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, [images, height, width, channels], size, is_channel_first) = blocks(layer)?;
    let (rows, columns) = (height / size, width / size);
    let order = if is_channel_first {
        [0, 1, 3, 5, 2, 4]
    } else {
        [0, 1, 3, 2, 4, 5]
    };
    let shape = [images, rows, columns, channels * size * size];
    let value = layer.shuffle(
        input.value,
        &[images, rows, size, columns, size, channels],
        &order,
        shape,
    )?;
    Ok(input.with(layer, value))
}
