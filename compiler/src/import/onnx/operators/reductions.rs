//! Operators that combine the elements along some axes.

use crate::Result;
use crate::compose::{Nan, x};
use crate::error::ensure_supported;
use crate::import::numbers::count;
use crate::import::onnx::layer::{Layer, distinct_axes};
use crate::import::onnx::layout::{Tensor, identity};
use crate::import::onnx::{DataType, Held};
use crate::ir::BinaryOp::{Add, Max, Mul};
use crate::ir::UnaryOp::{Abs, Exp, Log};
use crate::ir::{BinaryOp, Domain, Expr, Scalar};

/// The axes stay, as 1. Sums and products of integers saturate, as ONNX Runtime's do.
pub(super) fn reduce(
    layer: &mut Layer<'_, '_>,
    input: &Tensor,
    axes: &[usize],
    op: BinaryOp,
) -> Result<Tensor> {
    let places: Vec<_> = axes.iter().map(|&axis| input.place(axis)).collect();
    let innermost = input.shape.iter().rposition(|&extent| extent > 1);
    let value = match op {
        Add if input.dtype != DataType::F32 => layer.saturating_sum(input.value, &places)?,
        Mul if input.dtype != DataType::F32 => layer.saturating_product(input.value, &places)?,
        Add if innermost.is_some_and(|axis| !axes.contains(&axis)) => {
            layer.column_sum(input.value, &places)?
        }
        _ => layer.reduce(input.value, &places, op)?,
    };
    Ok(input.with(layer, value))
}

/// The greatest (`Max`) or the least (`Min`) element, or else NaN. The axes stay, as 1.
pub(super) fn extreme(
    layer: &mut Layer<'_, '_>,
    input: &Tensor,
    axes: &[usize],
    op: BinaryOp,
) -> Result<Tensor> {
    let places: Vec<_> = axes.iter().map(|&axis| input.place(axis)).collect();
    let value = layer.extreme(input.value, &places, op, Nan::Kept)?;
    Ok(input.with(layer, value))
}

pub(super) fn average(layer: &mut Layer<'_, '_>, input: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if input.dtype != DataType::F32 {
        let places: Vec<_> = axes.iter().map(|&axis| input.place(axis)).collect();
        let means = layer.integer_mean(input.value, &places)?;
        return Ok(input.with(layer, means));
    }
    let sums = reduce(layer, input, axes, Add)?;
    let count = input.count() / sums.count();
    layer.reals(&[&sums], x(0) / count as f32)
}

/// Reads the node's axes, and takes them out of what `body` gives unless they are to stay.
fn along_axes(
    layer: &mut Layer<'_, '_>,
    body: impl FnOnce(&mut Layer<'_, '_>, &Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let input = layer.input(0)?;
    let listed = distinct_axes(&layer.listed("axes", 1)?, input.rank())?;
    let takes_all = !layer.flag("noop_with_empty_axes", false)? && listed.is_empty();
    let axes = if takes_all {
        identity(input.rank())
    } else {
        listed
    };
    let result = body(layer, &input, &axes)?;
    without(layer, &result, &axes)
}

fn without(layer: &mut Layer<'_, '_>, result: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let keeps_axes = layer.flag("keepdims", true)?;
    let kept = (0..result.rank()).filter(|axis| keeps_axes || !axes.contains(axis));
    result.reshaped(
        layer,
        &kept.map(|axis| result.shape[axis]).collect::<Vec<_>>(),
    )
}

pub(super) fn plain(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Tensor> {
    along_axes(layer, |layer, input, axes| reduce(layer, input, axes, op))
}

pub(super) fn min_or_max(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Tensor> {
    along_axes(layer, |layer, input, axes| extreme(layer, input, axes, op))
}

pub(super) fn mean(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    along_axes(layer, average)
}

pub(super) fn sum_of_sizes(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    along_axes(layer, |layer, input, axes| {
        let sizes = match input.dtype {
            DataType::F32 => layer.floats(&[input.value], x(0).apply(Abs))?,
            _ => layer.saturating_abs(input.value)?,
        };
        reduce(layer, &input.with(layer, sizes), axes, Add)
    })
}

pub(super) fn sum_of_squares(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    along_axes(layer, |layer, input, axes| {
        let squares = match input.dtype {
            DataType::F32 => layer.floats(&[input.value], x(0) * x(0))?,
            _ => layer.saturating_square(input.value)?,
        };
        reduce(layer, &input.with(layer, squares), axes, Add)
    })
}

/// A function of the sum of a function of each float.
pub(super) fn sum_of(layer: &mut Layer<'_, '_>, term: Expr, finish: Expr) -> Result<Tensor> {
    along_axes(layer, |layer, input, axes| {
        let terms = layer.compute(&[input], term, input.dtype)?;
        let sums = reduce(layer, &terms, axes, Add)?;
        layer.compute(&[&sums], finish, input.dtype)
    })
}

pub(super) fn log_sum_exp(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    along_axes(layer, |layer, input, axes| {
        let greatest = reduce(layer, input, axes, Max)?;
        let greatest = layer.reals(
            &[&greatest],
            x(0).with(Max, f32::MIN).with(BinaryOp::Min, f32::MAX),
        )?;
        let terms = layer.reals(&[input, &greatest], (x(0) - x(1)).apply(Exp))?;
        let sums = reduce(layer, &terms, axes, Add)?;
        layer.reals(&[&sums, &greatest], x(0).apply(Log) + x(1))
    })
}

pub(super) fn arg(layer: &mut Layer<'_, '_>, op: BinaryOp) -> Result<Tensor> {
    let (input, takes_last) = (layer.input(0)?, layer.flag("select_last_index", false)?);
    let axis = layer.axis(0, input.rank())?;
    let indices = layer.index_of_extreme(input.value, input.place(axis), op, takes_last)?;
    let indices = layer.cast(indices, DataType::I64.element()?)?;
    without(
        layer,
        &Tensor::new(layer, indices, DataType::I64, input.order),
        &[axis],
    )
}

pub(super) fn cumsum(layer: &mut Layer<'_, '_>) -> Result<Tensor> {
    let input = layer.input(0)?;
    let axis = distinct_axes(&[layer.integer(1)?], input.rank())?[0];
    let (is_exclusive, is_reversed) = (
        layer.flag("exclusive", false)?,
        layer.flag("reverse", false)?,
    );
    let sums = layer.running_sums(input.value, input.place(axis), is_exclusive, is_reversed)?;
    Ok(input.with(layer, sums))
}

pub(super) fn top_k(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let k = count(
        layer
            .optional_int("k")?
            .map_or_else(|| layer.integer(1), Ok)?,
    )?;
    ensure_supported!(k > 0, "its results have no elements");
    // Unsorted results may have any order.
    layer.ignore("sorted");
    let input = layer.input(0)?;
    let rows = layer
        .axis(-1, input.rank())
        .and_then(|axis| input.in_rows(layer, axis))?;
    let domain = input.dtype.element()?.domain();
    let keys = match domain {
        _ if layer.flag("largest", true)? => rows.value,
        Domain::Float => layer.floats(&[rows.value], x(0) * -1.0)?,
        _ => layer.map(
            &[rows.value],
            Expr::from(Scalar::of(domain, -1)) - x(0),
            domain.element(),
        )?,
    };
    let indices = layer.top_k(keys, k)?;
    let (values, indices) = (
        layer.pick_from_rows(rows.value, indices)?,
        layer.cast(indices, DataType::I64.element()?)?,
    );
    Ok([
        rows.with(layer, values),
        Tensor::new(layer, indices, DataType::I64, rows.order),
    ]
    .map(Held::Tensor)
    .into())
}
