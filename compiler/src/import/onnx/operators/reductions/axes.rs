//! Operators that combine the elements along some axes.

use crate::Result;
use crate::compose::{Nan, Tie, x};
use crate::error::ensure_supported;
use crate::import::numbers::count;
use crate::import::onnx::context::{NodeContext, distinct_axes};
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Max, Mul};
use crate::ir::UnaryOp::{Abs, Exp, Log};
use crate::ir::{BinaryOp, ElementType, Expr, Scalar, Size};

/// The axes stay, as 1. Sums and products of integers saturate, as ONNX Runtime's do.
pub fn reduce(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    axes: &[usize],
    op: BinaryOp,
) -> Result<OnnxTensor> {
    let value_axes = input.value_axes(axes);
    let innermost = input.shape.iter().rposition(|&extent| extent > 1);
    let value = match op {
        Add if !input.dtype.is_float() => cx.saturating_sum(input.value, &value_axes)?,
        Mul if !input.dtype.is_float() => cx.saturating_product(input.value, &value_axes)?,
        Add if input.dtype == DataType::F32
            && innermost.is_some_and(|axis| !axes.contains(&axis)) =>
        {
            cx.column_sum(input.value, &value_axes)?
        }
        _ => cx.reduce(input.value, &value_axes, op)?,
    };
    Ok(input.with_value(cx, value))
}

/// The `Max` or the `Min`, which is NaN if any element is. The axes stay, as 1.
pub fn extreme(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    axes: &[usize],
    op: BinaryOp,
) -> Result<OnnxTensor> {
    let value_axes = input.value_axes(axes);
    let value = cx.extreme(input.value, &value_axes, op, Nan::Kept)?;
    Ok(input.with_value(cx, value))
}

pub fn average(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    axes: &[usize],
) -> Result<OnnxTensor> {
    if !input.dtype.is_float() {
        let value_axes = input.value_axes(axes);
        let means = cx.integer_mean(input.value, &value_axes)?;
        return Ok(input.with_value(cx, means));
    }
    let sums = reduce(cx, input, axes, Add)?;
    let sizes = input.sizes(cx);
    let means = cx.divided(
        sums.value,
        &Size::product(axes.iter().map(|&axis| &sizes[axis])),
    )?;
    Ok(sums.with_value(cx, means))
}

/// The axes that a node reduces.
fn reduced_axes(cx: &mut NodeContext<'_, '_>, rank: usize) -> Result<Vec<usize>> {
    let listed = distinct_axes(&cx.attribute_or_input("axes", 1)?, rank)?;
    let takes_all = !cx.flag("noop_with_empty_axes", false)? && listed.is_empty();
    Ok(if takes_all { identity(rank) } else { listed })
}

/// Reads the node's axes, and takes them out of what `body` gives unless they are to stay.
fn along_axes(
    cx: &mut NodeContext<'_, '_>,
    body: impl FnOnce(&mut NodeContext<'_, '_>, &OnnxTensor, &[usize]) -> Result<OnnxTensor>,
) -> Result<OnnxTensor> {
    if let Binding::Empty(dtype, shape) = cx.binding(0)? {
        return of_nothing(cx, dtype, &shape);
    }
    let input = cx.input(0)?;
    let axes = reduced_axes(cx, input.rank())?;
    let result = body(cx, &input, &axes)?;
    apply_keepdims(cx, &result, &axes)
}

/// The reduction of no elements, such as the product of an empty part of a shape.
fn of_nothing(cx: &mut NodeContext<'_, '_>, dtype: DataType, shape: &[Size]) -> Result<OnnxTensor> {
    let axes = reduced_axes(cx, shape.len())?;
    let mut kept = shape.to_vec();
    for &axis in &axes {
        kept[axis] = Size::ONE;
    }
    let identity = match cx.node.operator.as_str() {
        "ReduceProd" => 1.0,
        "ReduceMax" | "ReduceLogSum" | "ReduceLogSumExp" => f32::NEG_INFINITY,
        "ReduceMin" => f32::INFINITY,
        _ => 0.0,
    };
    // An infinity saturates to the end of an integer's range.
    let mut identity = cx.constant(ElementType::F32, &[], &[identity])?;
    if dtype == DataType::BOOL {
        identity = cx.clamp(identity, (0..=1).into())?;
    }
    let identity = cx.cast(identity, dtype.element()?)?;
    let filled = cx.broadcast_to(identity, kept)?;
    apply_keepdims(cx, &cx.unpermuted(filled, dtype), &axes)
}

fn apply_keepdims(
    cx: &mut NodeContext<'_, '_>,
    result: &OnnxTensor,
    axes: &[usize],
) -> Result<OnnxTensor> {
    let keeps_axes = cx.flag("keepdims", true)?;
    let kept = (0..result.rank()).filter(|axis| keeps_axes || !axes.contains(axis));
    let sizes = result.sizes(cx);
    result.reshaped(cx, Vec::from_iter(kept.map(|axis| sizes[axis].clone())))
}

pub fn plain(cx: &mut NodeContext<'_, '_>, op: BinaryOp) -> Result<OnnxTensor> {
    along_axes(cx, |cx, input, axes| {
        let size = match op {
            Add if axes.len() == input.rank() => cx.count_of_mask(input),
            Mul => product_of_sizes(cx, input, axes),
            _ => None,
        };
        match size {
            Some(size) => {
                let shape = vec![1; input.rank()];
                let value = cx.size_tensor(input.dtype.element()?, shape, vec![size])?;
                Ok(input.with_value(cx, value))
            }
            None => reduce(cx, input, axes, op),
        }
    })
}

/// The result, if the node multiplies the extents of a shape with ranges.
fn product_of_sizes(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    axes: &[usize],
) -> Option<Size> {
    if input.dtype != DataType::I64 || input.rank() != 1 || axes != [0] {
        return None;
    }
    let sizes = cx.known_sizes(input.value)?;
    let multiply = |product: Size, size| Some(product * size).filter(Size::is_moderate);
    sizes
        .iter()
        .try_fold(Size::ONE, multiply)
        .filter(Size::is_ranged)
}

pub fn min_or_max(cx: &mut NodeContext<'_, '_>, op: BinaryOp) -> Result<OnnxTensor> {
    along_axes(cx, |cx, input, axes| extreme(cx, input, axes, op))
}

pub fn mean(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    along_axes(cx, average)
}

pub fn sum_of_magnitudes(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    along_axes(cx, |cx, input, axes| {
        let sizes = match input.dtype {
            dtype if dtype.is_float() => {
                cx.map(&[input.value], x(0).apply(Abs), dtype.element()?)?
            }
            _ => cx.saturating_abs(input.value)?,
        };
        reduce(cx, &input.with_value(cx, sizes), axes, Add)
    })
}

pub fn sum_of_squares(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    along_axes(cx, |cx, input, axes| {
        let squares = match input.dtype {
            dtype if dtype.is_float() => cx.map(&[input.value], x(0) * x(0), dtype.element()?)?,
            _ => cx.saturating_square(input.value)?,
        };
        reduce(cx, &input.with_value(cx, squares), axes, Add)
    })
}

/// A function of the sum of a function of each float.
pub fn sum_of(cx: &mut NodeContext<'_, '_>, term: Expr, finish: Expr) -> Result<OnnxTensor> {
    along_axes(cx, |cx, input, axes| {
        let terms = cx.elementwise(&[input], term, input.dtype)?;
        let sums = reduce(cx, &terms, axes, Add)?;
        cx.elementwise(&[&sums], finish, input.dtype)
    })
}

pub fn log_sum_exp(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    along_axes(cx, |cx, input, axes| {
        let max = reduce(cx, input, axes, Max)?;
        // An infinite shift would make NaN.
        let is_finite = (x(0) * 0.0).is_number();
        let max = cx.elementwise(&[&max], is_finite.select(x(0), 0.0), input.dtype)?;
        let terms = cx.elementwise(&[input, &max], (x(0) - x(1)).apply(Exp), input.dtype)?;
        let sums = reduce(cx, &terms, axes, Add)?;
        cx.elementwise(&[&sums, &max], x(0).apply(Log) + x(1), input.dtype)
    })
}

pub fn arg(cx: &mut NodeContext<'_, '_>, op: BinaryOp) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let tie = if cx.flag("select_last_index", false)? {
        Tie::Last
    } else {
        Tie::First
    };
    let axis = cx.axis(0, input.rank())?;
    let indices = cx.index_of_extreme(input.value, input.value_axis(axis), op, tie)?;
    let indices = cx.cast(indices, DataType::I64.element()?)?;
    apply_keepdims(
        cx,
        &OnnxTensor::new(cx, indices, DataType::I64, input.order),
        &[axis],
    )
}

pub fn top_k(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    // Unsorted results may have any order.
    cx.ignore("sorted");
    let input = cx.input(0)?;
    let axis = cx.axis(-1, input.rank())?;
    let k = match cx.optional_int("k")? {
        Some(k) => count(k)?.into(),
        None => cx.count_input(1, input.shape[axis])?,
    };
    ensure_supported!(!k.is(0), "its results have no elements");
    let rows = input.with_axis_last(cx, axis)?;
    let domain = input.dtype.element()?.domain();
    let keys = match domain {
        _ if cx.flag("largest", true)? => rows.value,
        _ if domain.is_float() => cx.map(
            &[rows.value],
            x(0) * Scalar::of(domain, -1),
            domain.element(),
        )?,
        _ => cx.map(
            &[rows.value],
            Expr::from(Scalar::of(domain, -1)) - x(0),
            domain.element(),
        )?,
    };
    let indices = cx.top_k(keys, k)?;
    let values = cx.pick_from_rows(rows.value, indices)?;
    let indices = cx.cast(indices, DataType::I64.element()?)?;
    Ok([
        rows.with_value(cx, values),
        OnnxTensor::new(cx, indices, DataType::I64, rows.order),
    ]
    .map(Binding::Tensor)
    .into())
}
