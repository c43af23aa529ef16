//! The losses of a classifier, which a model that was exported with its labels ends in.

use super::axes::reduce;
use super::normalizations::log_softmax_along;
use crate::Result;
use crate::compose::{placeholders, x};
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Equal};
use crate::ir::{ElementType, Expr, Scalar, Size, Value};

const CLASS_AXIS: usize = 1;

fn scores(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let scores = cx.input(0)?;
    ensure!(scores.rank() >= 2, "its input has no axis of classes");
    Ok(scores)
}

pub(super) fn negative_log_likelihood(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let logarithms = scores(cx)?;
    loss(cx, &logarithms)
}

pub(super) fn cross_entropy(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let scores = scores(cx)?;
    let logarithms = log_softmax_along(cx, &scores, CLASS_AXIS)?;
    let loss = loss(cx, &logarithms)?;
    Ok([loss, logarithms].map(Binding::Tensor).into())
}

/// For each sample, whether it is ignored, and its checked class, which is then 0. Both have an axis of
/// 1 for the classes.
fn targets(cx: &mut NodeContext<'_, '_>, logarithms: &OnnxTensor) -> Result<[Value; 2]> {
    let targets = cx.input(1)?;
    let mut shape = logarithms.shape.clone();
    shape.remove(CLASS_AXIS);
    ensure!(
        targets.shape == shape && matches!(targets.dtype, DataType::I32 | DataType::I64),
        "its targets must be {shape:?} integers"
    );
    let mut sizes = targets.sizes(cx);
    sizes.insert(CLASS_AXIS, Size::ONE);
    let targets = targets.reshaped(cx, sizes)?;
    let targets = targets.value_in_order(cx, &logarithms.order)?;
    let targets = cx.cast(targets, ElementType::I64)?;
    let is_ignored = match cx.optional_int("ignore_index")? {
        Some(ignored) => x(0).with(Equal, Scalar::Wide(ignored)),
        None => 0.into(),
    };
    let ignored = cx.map(&[targets], is_ignored, ElementType::U8)?;
    let classes = cx.narrow_to_i32(targets)?;
    let classes = cx.map_i32(&[ignored, classes], x(0).select(0, x(1)))?;
    let class_count = logarithms.sizes(cx).swap_remove(CLASS_AXIS);
    Ok([ignored, cx.checked_indices(classes, vec![class_count])?])
}

fn loss(cx: &mut NodeContext<'_, '_>, logarithms: &OnnxTensor) -> Result<OnnxTensor> {
    let element = logarithms.dtype.element()?;
    let number = |number| Scalar::of(element.domain(), number);
    let [ignored, classes] = targets(cx, logarithms)?;
    let weights = match cx.optional_input(2)? {
        Some(given) => {
            ensure!(
                given.shape == [logarithms.shape[CLASS_AXIS]],
                "it needs a weight for each class"
            );
            let weight = x(0).select(number(0), Expr::pick(2, 0, x(1)));
            cx.map(&[ignored, classes, given.value], weight, element)?
        }
        None => cx.map(&[ignored], x(0).select(number(0), number(1)), element)?,
    };
    let [_logarithms, class, weight, is_ignored] = placeholders();
    let picked = Expr::pick(0, logarithms.value_axis(CLASS_AXIS), class);
    let loss = is_ignored.select(number(0), picked * weight * number(-1));
    let losses = cx.map(
        &[logarithms.value, classes, weights, ignored],
        loss,
        element,
    )?;
    let losses = logarithms.with_value(cx, losses);

    let reduction = cx.choice("reduction", &["mean", "sum", "none"])?;
    if reduction == "none" {
        let mut sizes = losses.sizes(cx);
        sizes.remove(CLASS_AXIS);
        return losses.reshaped(cx, sizes);
    }
    let axes = identity(losses.rank());
    let mut total = reduce(cx, &losses, &axes, Add)?;
    if reduction == "mean" {
        let weights = logarithms.with_value(cx, weights);
        let divisor = reduce(cx, &weights, &axes, Add)?;
        total = cx.elementwise(&[&total, &divisor], x(0) / x(1), total.dtype)?;
    }
    total.reshaped(cx, [])
}
