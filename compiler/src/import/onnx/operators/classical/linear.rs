//! `LinearClassifier` and `LinearRegressor`.

use super::attributes::check_len;
use super::scores::{BinaryScore, Transform, best_class, label_and_scores};
use crate::Result;
use crate::compose::{Composer, ProductOptions, x};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::Less;
use crate::ir::ElementType::F32;
use crate::ir::{Expr, TensorType, Value};

pub(super) fn classifier(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    // It says how the model was trained.
    cx.ignore("multi_class");
    let labels = cx.class_labels("classlabels_ints")?;
    let transform = Transform::by_name(cx)?;
    let rows = cx.feature_rows(F32)?;
    let weights = cx.floats("coefficients")?;
    let intercepts = cx.floats("intercepts")?;
    let columns = weights.len() / cx.shape(rows)[1];
    let raw = affine(cx, rows, weights, columns, intercepts)?;

    if columns == 1 && labels.count() == 2 {
        let classes = cx.map_i32(&[raw], Expr::from(0.0).with(Less, x(0)))?;
        let scores = transform.apply_to_binary(cx, raw, BinaryScore::Probability)?;
        return label_and_scores(cx, labels, classes, scores);
    }
    ensure!(
        columns == labels.count() && columns > 1,
        "it has {} class labels, and coefficients for {columns}",
        labels.count()
    );
    let classes = best_class(cx, raw)?;
    let scores = transform.apply(cx, raw)?;
    label_and_scores(cx, labels, classes, scores)
}

pub(super) fn regressor(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let targets = count(cx.int("targets", 1)?)?;
    let transform = Transform::by_name(cx)?;
    let rows = cx.feature_rows(F32)?;
    let weights = cx.floats("coefficients")?;
    let intercepts = cx.floats("intercepts")?;
    let raw = affine(cx, rows, weights, targets, intercepts)?;
    let scores = transform.apply(cx, raw)?;
    Ok(cx.unpermuted(scores, DataType::F32))
}

/// Each row times each of `columns` rows of weights, plus any intercepts.
pub(super) fn affine(
    composer: &mut Composer,
    rows: Value,
    weights: &[f32],
    columns: usize,
    intercepts: &[f32],
) -> Result<Value> {
    let ty = composer.ty(rows);
    let depth = ty.shape[1];
    ensure!(
        columns > 0 && Some(weights.len()) == columns.checked_mul(depth),
        "its {} coefficients are not {columns} rows of {depth}",
        weights.len()
    );
    let weights = composer.constant(F32, &[columns, depth], weights)?;
    let mut bias = None;
    if !intercepts.is_empty() {
        check_len("intercepts", intercepts, columns)?;
        bias = Some(composer.constant(F32, &[columns], intercepts)?);
    }
    let result = TensorType::new(F32, sizes![ty.size(0), columns]);
    composer.matmul(rows, weights, bias, result, ProductOptions::default())
}
