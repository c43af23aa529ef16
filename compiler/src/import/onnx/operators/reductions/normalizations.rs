//! Operators that scale elements by what is around them.

use super::axes::{average, reduce};
use crate::compose::{Composer, StridedAxis, Tie, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Equal, Less, Max, Pow};
use crate::ir::UnaryOp::{Abs, Exp, Log, Log1p, Sqrt, ToFloat};
use crate::ir::{Expr, Op, Size, Softmax, Value};
use crate::{Error, Result};

/// An input with a number for each index along axis 1 of a `shape`, made to broadcast with that.
fn per_channel(
    cx: &mut NodeContext<'_, '_>,
    position: usize,
    shape: &[usize],
) -> Result<OnnxTensor> {
    let numbers = cx.input(position)?;
    ensure!(
        shape.len() >= 2 && numbers.shape == shape[1..2],
        "input {position} must have a number for each channel"
    );
    numbers.reshaped(cx, [&shape[1..2], &vec![1; shape.len() - 2]].concat())
}

/// A factor and an offset, which a convolution before it absorbs.
pub fn batch(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    cx.require_default("spatial", 1)?;
    cx.ignore("momentum");
    let trains = cx.flag("training_mode", false)?
        || cx.node.outputs[1..].iter().any(|name| !name.is_empty());
    ensure_supported!(
        !trains,
        "it is in training mode; export the model for inference"
    );
    let input = cx.input(0)?;
    let epsilon = cx.float("epsilon", 1e-5)?;
    let mut parameter = |position| per_channel(cx, position, &input.shape);
    let scale = parameter(1)?;
    let bias = parameter(2)?;
    let mean = parameter(3)?;
    let variance = parameter(4)?;
    let factor = cx.elementwise_f32(&[&scale, &variance], x(0) / (x(1) + epsilon).apply(Sqrt))?;
    let offset = cx.elementwise_f32(&[&bias, &mean, &factor], x(0) - x(1) * x(2))?;
    cx.elementwise_f32(&[&input, &factor, &offset], x(0) * x(1) + x(2))
}

/// The input with a mean of 0 and a variance of 1 along the axes, its mean, and the inverse of its
/// deviation.
pub fn standardized(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    axes: &[usize],
) -> Result<[OnnxTensor; 3]> {
    let mean = average(cx, input, axes)?;
    let squares = cx.elementwise_f32(&[input, &mean], (x(0) - x(1)) * (x(0) - x(1)))?;
    let inverse = inverse_root_of_mean(cx, &squares, axes)?;
    Ok([
        cx.elementwise_f32(&[input, &mean, &inverse], (x(0) - x(1)) * x(2))?,
        mean,
        inverse,
    ])
}

fn inverse_root_of_mean(
    cx: &mut NodeContext<'_, '_>,
    squares: &OnnxTensor,
    axes: &[usize],
) -> Result<OnnxTensor> {
    // It names the precision, and `f32` is within the contract.
    cx.ignore("stash_type");
    let mean = average(cx, squares, axes)?;
    let epsilon = cx.float("epsilon", if cx.node.is_standard() { 1e-5 } else { 1e-12 })?;
    cx.elementwise_f32(&[&mean], Expr::from(1.0) / (x(0) + epsilon).apply(Sqrt))
}

fn trailing_axes(cx: &mut NodeContext<'_, '_>, input: &OnnxTensor) -> Result<Vec<usize>> {
    Ok((cx.axis(-1, input.rank())?..input.rank()).collect())
}

pub fn layer_norm(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let input = cx.input(0)?;
    let scale = cx.input(1)?;
    let axes = trailing_axes(cx, &input)?;
    let [standard, mean, inverse] = standardized(cx, &input, &axes)?;
    let result = match cx.optional_input(2)? {
        Some(bias) => cx.elementwise_f32(&[&standard, &scale, &bias], x(0) * x(1) + x(2))?,
        None => cx.elementwise_f32(&[&standard, &scale], x(0) * x(1))?,
    };
    Ok([result, mean, inverse].map(Binding::Tensor).into())
}

pub fn root_mean_square(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let scale = cx.input(1)?;
    let squares = cx.elementwise_f32(&[&input], x(0) * x(0))?;
    let axes = trailing_axes(cx, &input)?;
    let inverse = inverse_root_of_mean(cx, &squares, &axes)?;
    cx.elementwise_f32(&[&input, &inverse, &scale], x(0) * x(1) * x(2))
}

/// ONNX Runtime's sum of the input, a skip connection and any bias, and its normalization.
pub fn skip(cx: &mut NodeContext<'_, '_>, is_centred: bool) -> Result<Vec<Binding>> {
    ensure_supported!(
        !cx.is_read(1) && !cx.is_read(2),
        "its statistics are not implemented"
    );
    let mut sum = cx.input(0)?;
    ensure!(sum.rank() > 0, "a scalar has no rows");
    // A product before it absorbs the bias, if that is added first.
    let bias = cx.optional_input(if is_centred { 4 } else { 3 })?;
    for term in bias.into_iter().chain([cx.input(1)?]) {
        sum = cx.elementwise_f32(&[&sum, &term], x(0) + x(1))?;
    }
    let axes = [sum.rank() - 1];
    let scale = cx.input(2)?;
    let mut result = if is_centred {
        let [standard, ..] = standardized(cx, &sum, &axes)?;
        cx.elementwise_f32(&[&standard, &scale], x(0) * x(1))?
    } else {
        let squares = cx.elementwise_f32(&[&sum], x(0) * x(0))?;
        let inverse = inverse_root_of_mean(cx, &squares, &axes)?;
        cx.elementwise_f32(&[&sum, &inverse, &scale], x(0) * x(1) * x(2))?
    };
    if is_centred && let Some(offset) = cx.optional_input(3)? {
        result = cx.elementwise_f32(&[&result, &offset], x(0) + x(1))?;
    }
    let unread = || Binding::empty(sum.dtype, vec![0]);
    Ok(vec![
        Binding::Tensor(result),
        unread(),
        unread(),
        Binding::Tensor(sum.clone()),
    ])
}

fn scaled_per_channel(cx: &mut NodeContext<'_, '_>, standard: &OnnxTensor) -> Result<OnnxTensor> {
    let scale = per_channel(cx, 1, &standard.shape)?;
    let bias = per_channel(cx, 2, &standard.shape)?;
    cx.elementwise_f32(&[standard, &scale, &bias], x(0) * x(1) + x(2))
}

pub fn instance(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let [standard, ..] = standardized(cx, &input, &Vec::from_iter(2..input.rank()))?;
    scaled_per_channel(cx, &standard)
}

pub fn group(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let groups = count(cx.required_int("num_groups")?)?;
    ensure!(
        input.rank() >= 2 && groups > 0,
        "its input has no {groups} groups of channels"
    );
    let sizes = input.sizes(cx);
    let split = sizes![&sizes[0], groups, input.shape[1] / groups];
    let grouped = input.reshaped(cx, [&split, &sizes[2..]].concat())?;
    let [standard, ..] = standardized(cx, &grouped, &Vec::from_iter(2..grouped.rank()))?;
    // Before opset 21, a whole group shares its scale.
    if cx.opset() < 21 {
        scaled_per_channel(cx, &standard)?.reshaped(cx, &sizes)
    } else {
        standard
            .reshaped(cx, &sizes)
            .and_then(|standard| scaled_per_channel(cx, &standard))
    }
}

pub fn lp(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let p = cx.int("p", 2)?;
    ensure!(p == 1 || p == 2, "its p is {p}");
    let (term, norm) = if p == 1 {
        (x(0).apply(Abs), x(0))
    } else {
        (x(0) * x(0), x(0).apply(Sqrt))
    };
    let terms = cx.elementwise_f32(&[&input], term)?;
    let axis = cx.axis(-1, input.rank())?;
    let sums = reduce(cx, &terms, &[axis], Add)?;
    let norms = cx.elementwise_f32(&[&sums], norm)?;
    cx.elementwise_f32(
        &[&input, &norms],
        x(1).with(Equal, 0.0).select(0.0, x(0) / x(1)),
    )
}

pub fn local_response(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let size = count(cx.required_int("size")?)?;
    ensure!(
        input.rank() >= 2 && size > 0,
        "it needs channels, and a size above 0"
    );
    let squares = cx.elementwise_f32(&[&input], x(0) * x(0))?;
    let channel = input.value_axis(1);
    let mut margins = vec![[0; 2]; input.rank()];
    margins[channel] = [(size - 1) / 2, size / 2];
    let padded = cx.pad_with_zeros(squares.value, &margins)?;
    // A view with one more axis in front, which slides along the channels.
    let mut axes = cx.axes(padded);
    axes[channel].extent = input.shape[1].into();
    axes.insert(0, StridedAxis::new(size, &axes[channel].stride));
    let shape = cx.shape(input.value);
    let windows = cx.strided(padded, 0, &axes)?;
    let sums = cx.reduce(windows, &[0], Add)?;
    let sums = cx.reshape(sums, shape)?;
    let sums = input.with_value(cx, sums);
    let base = x(1) * (cx.float("alpha", 1e-4)? / size as f32) + cx.float("bias", 1.0)?;
    let expr = x(0) / base.with(Pow, cx.float("beta", 0.75)?);
    cx.elementwise_f32(&[&input, &sums], expr)
}

/// The input with the axis to normalize stored last, and that axis. Before opset 13, all axes from
/// `axis` on count as one.
fn softmax_rows(cx: &mut NodeContext<'_, '_>) -> Result<(OnnxTensor, usize)> {
    let is_standard = cx.node.is_standard();
    let opset = if is_standard {
        cx.opset()
    } else {
        cx.required_int("opset")?
    };
    let mut input = cx.input(0)?;
    let default_axis = if opset < 13 && is_standard { 1 } else { -1 };
    let axis = cx.axis(default_axis, input.rank())?;
    if opset < 13 {
        let sizes = input.sizes(cx);
        let (outer, merged) = sizes.split_at(axis);
        let shape = [outer, &[Size::product(merged)]].concat();
        input = input.reshaped(cx, &shape)?;
    }
    Ok((input.with_axis_last(cx, axis)?, axis))
}

pub fn softmax(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let (rows, axis) = softmax_rows(cx)?;
    let value = if rows.dtype == DataType::F32 {
        softmax_of_rows(cx, rows.value)?
    } else {
        let logarithms = log_softmax_along(cx, &rows, axis)?;
        cx.map(&[logarithms.value], x(0).apply(Exp), rows.dtype.element()?)?
    };
    let sizes = cx.binding(0)?.sizes(cx);
    rows.with_value(cx, value).reshaped(cx, sizes)
}

fn softmax_of_rows(composer: &mut Composer, rows: Value) -> Result<Value> {
    let ty = composer.ty(rows);
    composer.add(Op::Softmax(Softmax::Float { beta: 1.0 }), &[rows], ty)
}

/// ONNX Runtime's `BiasSoftmax`. All axes from `axis` on make a row. Each row of the bias serves a run of
/// those, or else the bias repeats as a whole.
pub fn biased_softmax(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let bias = cx.input(1)?;
    let sizes = input.sizes(cx);
    let axis = cx.axis(1, input.rank())?;
    let len = Size::product(&sizes[axis..]);
    let bias_rows = Size::product(&bias.sizes(cx)).div_exact(&len);
    let repeats = bias_rows
        .as_ref()
        .and_then(|rows| Size::product(&sizes[..axis]).div_exact(rows));
    let Some((bias_rows, repeats)) = bias_rows.zip(repeats) else {
        return Err(Error::new("its bias does not fit its input"));
    };
    let (split, bias_split) = if cx.required_int("is_inner_broadcast")? != 0 {
        (sizes![&bias_rows, repeats, &len], sizes![bias_rows, 1, len])
    } else {
        (sizes![repeats, &bias_rows, &len], sizes![1, bias_rows, len])
    };
    let terms = [input.reshaped(cx, split)?, bias.reshaped(cx, bias_split)?];
    let sums = cx.elementwise_f32(&[&terms[0], &terms[1]], x(0) + x(1))?;
    let sums = sums.file_order_value(cx)?;
    let value = softmax_of_rows(cx, sums)?;
    cx.unpermuted(value, DataType::F32).reshaped(cx, sizes)
}

pub fn log_softmax(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let (rows, axis) = softmax_rows(cx)?;
    let sizes = cx.binding(0)?.sizes(cx);
    log_softmax_along(cx, &rows, axis)?.reshaped(cx, sizes)
}

pub(super) fn log_softmax_along(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    axis: usize,
) -> Result<OnnxTensor> {
    let dtype = input.dtype;
    let domain = dtype.element()?.domain();
    let max = reduce(cx, input, &[axis], Max)?;
    // A term of 1 stays out of the sum, which would otherwise lose a small rest.
    let is_greatest = x(0).with(Equal, x(1)).apply(ToFloat);
    let terms = (x(0) - x(1)).apply(Exp) - is_greatest.clone();
    let mut sum = |term: Expr| {
        let terms = cx.elementwise(&[input, &max], term.for_floats(domain), dtype)?;
        reduce(cx, &terms, &[axis], Add)
    };
    let sums = [&sum(terms)?, &sum(is_greatest)?];
    let rests = cx.elementwise(&sums, (x(0) + (x(1) - 1.0)).for_floats(domain), dtype)?;
    // Shaders lack `log1p`, so for `f32` a small rest takes its Taylor series.
    let logarithm = if dtype == DataType::F32 {
        let series = x(0) - x(0) * x(0) * (Expr::from(0.5) - x(0) / 3.0);
        x(0).with(Less, 0.02)
            .select(series, (x(0) + 1.0).apply(Log))
    } else {
        x(0).apply(Log1p)
    };
    let logarithms = cx.elementwise(&[&rests], logarithm, dtype)?;
    cx.elementwise(&[input, &max, &logarithms], x(0) - x(1) - x(2), dtype)
}

pub fn hardmax(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let (rows, _) = softmax_rows(cx)?;
    let last = rows.rank() - 1;
    let row_sizes = cx.sizes(rows.value);
    let operands = [
        cx.index_of_extreme(rows.value, last, Max, Tie::First)?,
        cx.iota(row_sizes, last)?,
    ];
    let is_first = cx.map_i32(&operands, x(0).with(Equal, x(1)))?;
    let value = cx.cast(is_first, rows.dtype.element()?)?;
    let sizes = cx.binding(0)?.sizes(cx);
    rows.with_value(cx, value).reshaped(cx, sizes)
}

/// Unlike the other normalizations, it adds its epsilon after the root.
pub fn mean_variance(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let dtype = input.dtype;
    let axes = match cx.int_list("axes")?.as_deref().unwrap_or(&[0, 2, 3]) {
        [] => identity(input.rank()),
        numbers => distinct_axes(numbers, input.rank())?,
    };
    let epsilon = cx.float("epsilon", 1e-9)?;
    let mean = average(cx, &input, &axes)?;
    let squares = cx.elementwise(&[&input, &mean], (x(0) - x(1)) * (x(0) - x(1)), dtype)?;
    let variance = average(cx, &squares, &axes)?;
    let deviation = cx.elementwise(&[&variance], x(0).apply(Sqrt) + epsilon, dtype)?;
    cx.elementwise(&[&input, &mean, &deviation], (x(0) - x(1)) / x(2), dtype)
}
