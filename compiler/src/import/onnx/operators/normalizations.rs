//! Operators that scale elements by what is around them.

use super::reductions::{average, reduce};
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::Held;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::ir::BinaryOp::{Add, Equal, Max, Pow};
use crate::ir::UnaryOp::{Abs, Exp, Log, Sqrt};
use crate::ir::{Expr, Op, Softmax};

/// An input with a number for each index along axis 1 of a `shape`, made to broadcast with that.
fn per_channel(layer: &mut Layer<'_, '_>, position: usize, shape: &[usize]) -> Result<Tensor> {
    let numbers = layer.input(position)?;
    ensure!(
        shape.len() >= 2 && numbers.shape == shape[1..2],
        "input {position} must have a number for each channel"
    );
    numbers.reshaped(layer, &[&shape[1..2], &vec![1; shape.len() - 2]].concat())
}

/// A factor and an offset, which a convolution before it absorbs.
pub(super) fn batch(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    layer.only("spatial", 1)?;
    layer.ignore("momentum");
    let trains = layer.flag("training_mode", false)?
        || layer.node.outputs[1..].iter().any(|name| !name.is_empty());
    ensure_supported!(
        !trains,
        "it is in training mode; export the model for inference"
    );
    let (input, epsilon) = (layer.input(0)?, layer.float("epsilon", 1e-5)?);
    let mut parameter = |position| per_channel(layer, position, &input.shape);
    let [scale, bias, mean, variance] =
        [parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?];
    let factor = layer.reals(&[&scale, &variance], x(0) / (x(1) + epsilon).apply(Sqrt))?;
    let offset = layer.reals(&[&bias, &mean, &factor], x(0) - x(1) * x(2))?;
    layer.reals(&[&input, &factor, &offset], x(0) * x(1) + x(2))
}

/// The input with a mean of 0 and a variance of 1 along the axes, its mean, and the inverse of its deviation.
fn standardized(layer: &mut Layer<'_, '_>, input: &Tensor, axes: &[usize]) -> Result<[Tensor; 3]> {
    let mean = average(layer, input, axes)?;
    let squares = layer.reals(&[input, &mean], (x(0) - x(1)) * (x(0) - x(1)))?;
    let inverse = inverse_root_of_mean(layer, &squares, axes)?;
    Ok([
        layer.reals(&[input, &mean, &inverse], (x(0) - x(1)) * x(2))?,
        mean,
        inverse,
    ])
}

fn inverse_root_of_mean(
    layer: &mut Layer<'_, '_>,
    squares: &Tensor,
    axes: &[usize],
) -> Result<Tensor> {
    // It names the precision, and `f32` is within the contract.
    layer.ignore("stash_type");
    let (mean, epsilon) = (
        average(layer, squares, axes)?,
        layer.float("epsilon", 1e-5)?,
    );
    layer.reals(&[&mean], Expr::from(1.0) / (x(0) + epsilon).apply(Sqrt))
}

fn trailing_axes(layer: &mut Layer<'_, '_>, input: &Tensor) -> Result<Vec<usize>> {
    Ok((layer.axis(-1, input.rank())?..input.rank()).collect())
}

pub(super) fn layer(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let (input, scale) = (layer.input(0)?, layer.input(1)?);
    let [standard, mean, inverse] =
        trailing_axes(layer, &input).and_then(|axes| standardized(layer, &input, &axes))?;
    let result = match layer.optional_input(2)? {
        Some(bias) => layer.reals(&[&standard, &scale, &bias], x(0) * x(1) + x(2))?,
        None => layer.reals(&[&standard, &scale], x(0) * x(1))?,
    };
    Ok([result, mean, inverse].map(Held::Tensor).into())
}

pub(super) fn root_mean_square(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, scale) = (layer.input(0)?, layer.input(1)?);
    let (squares, axes) = (
        layer.reals(&[&input], x(0) * x(0))?,
        trailing_axes(layer, &input)?,
    );
    let inverse = inverse_root_of_mean(layer, &squares, &axes)?;
    layer.reals(&[&input, &inverse, &scale], x(0) * x(1) * x(2))
}

fn scaled_per_channel(layer: &mut Layer<'_, '_>, standard: &Tensor) -> Result<Tensor> {
    let (scale, bias) = (
        per_channel(layer, 1, &standard.shape)?,
        per_channel(layer, 2, &standard.shape)?,
    );
    layer.reals(&[standard, &scale, &bias], x(0) * x(1) + x(2))
}

pub(super) fn instance(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let input = layer.input(0)?;
    let [standard, ..] = standardized(layer, &input, &Vec::from_iter(2..input.rank()))?;
    scaled_per_channel(layer, &standard)
}

pub(super) fn group(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, groups) = (layer.input(0)?, count(layer.required_int("num_groups")?)?);
    ensure!(
        input.rank() >= 2 && groups > 0,
        "its input has no {groups} groups of channels"
    );
    let grouped = input.reshaped(
        layer,
        &[
            &[input.shape[0], groups, input.shape[1] / groups],
            &input.shape[2..],
        ]
        .concat(),
    )?;
    let [standard, ..] = standardized(layer, &grouped, &Vec::from_iter(2..grouped.rank()))?;
    // Before opset 21, a whole group shares its scale.
    if layer.opset() < 21 {
        scaled_per_channel(layer, &standard)?.reshaped(layer, &input.shape)
    } else {
        standard
            .reshaped(layer, &input.shape)
            .and_then(|standard| scaled_per_channel(layer, &standard))
    }
}

pub(super) fn lp(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, p) = (layer.input(0)?, layer.int("p", 2)?);
    ensure!(p == 1 || p == 2, "its p is {p}");
    let (term, norm) = if p == 1 {
        (x(0).apply(Abs), x(0))
    } else {
        (x(0) * x(0), x(0).apply(Sqrt))
    };
    let (terms, axis) = (layer.reals(&[&input], term)?, layer.axis(-1, input.rank())?);
    let norms = reduce(layer, &terms, &[axis], Add).and_then(|sums| layer.reals(&[&sums], norm))?;
    layer.reals(
        &[&input, &norms],
        x(1).with(Equal, 0.0).select(0.0, x(0) / x(1)),
    )
}

pub(super) fn local_response(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let (input, size) = (layer.input(0)?, count(layer.required_int("size")?)?);
    ensure!(
        input.rank() >= 2 && size > 0,
        "it needs channels, and a size above 0"
    );
    let (squares, channel) = (layer.reals(&[&input], x(0) * x(0))?, input.place(1));
    let mut margins = vec![[0; 2]; input.rank()];
    margins[channel] = [(size - 1) / 2, size / 2];
    let padded = layer.pad_with_zeros(squares.value, &margins)?;
    // A view with one more axis in front, which slides along the channels.
    let mut axes = layer.axes(padded);
    axes[channel].0 = input.shape[1];
    axes.insert(0, (size, axes[channel].1));
    let shape = layer.shape(input.value);
    let sums = layer
        .strided(padded, 0, &axes)
        .and_then(|windows| layer.reduce(windows, &[0], Add))?;
    let sums = layer
        .reshape(sums, shape)
        .map(|sums| input.with(layer, sums))?;
    let base = x(1) * (layer.float("alpha", 1e-4)? / size as f32) + layer.float("bias", 1.0)?;
    let expr = x(0) / base.with(Pow, layer.float("beta", 0.75)?);
    layer.reals(&[&input, &sums], expr)
}

/// Before opset 13, it takes all axes from `axis` on as one.
pub(super) fn softmax(layer: &mut Layer<'_, '_>, is_log: bool) -> Result<Tensor> {
    let opset = if layer.node.is_standard() {
        layer.opset()
    } else {
        layer.required_int("opset")?
    };
    let input = layer.input(0)?;
    let axis = layer.axis(
        if opset < 13 && layer.node.is_standard() {
            1
        } else {
            -1
        },
        input.rank(),
    )?;
    let merged = [
        &input.shape[..axis],
        &[input.shape[axis..].iter().product()],
    ]
    .concat();
    let rows = input
        .reshaped(layer, if opset < 13 { &merged } else { &input.shape })?
        .in_rows(layer, axis)?;
    let result = if is_log {
        let greatest = reduce(layer, &rows, &[axis], Max)?;
        let terms = layer.reals(&[&rows, &greatest], (x(0) - x(1)).apply(Exp))?;
        let logarithms = reduce(layer, &terms, &[axis], Add)
            .and_then(|sums| layer.reals(&[&sums], x(0).apply(Log)))?;
        layer.reals(&[&rows, &greatest, &logarithms], x(0) - x(1) - x(2))?
    } else {
        let ty = layer.ty(rows.value);
        layer
            .add(Op::Softmax(Softmax::Float { beta: 1.0 }), &[rows.value], ty)
            .map(|shares| rows.with(layer, shares))?
    };
    result.reshaped(layer, &input.shape)
}
