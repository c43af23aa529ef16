//! Support vector machines. One without support vectors is a linear model.

use super::attributes::check_len;
use super::coupling::{Pairs, class_probabilities};
use super::linear::affine;
use super::scores::{BinaryScore, Transform, best_class, label_and_scores};
use crate::compose::{Composer, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::{count, counts};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Less, LessEqual, Max, Pow};
use crate::ir::ElementType::{F32, I32};
use crate::ir::UnaryOp::{Exp, Logistic, Tanh};
use crate::ir::{Bounds, Expr, TensorType, Trips, Value};
use crate::{Error, Result};

/// The attributes `kernel_type` and `kernel_params`.
struct Kernel {
    name: &'static str,
    gamma: f32,
    offset: f32,
    degree: f32,
}

impl Kernel {
    fn read(cx: &mut NodeContext<'_, '_>) -> Result<Self> {
        let [gamma, offset, degree] = match *cx.floats("kernel_params")? {
            [] => [0.0; 3],
            [gamma, offset, degree] => [gamma, offset, degree],
            _ => return Err(Error::new("its kernel_params needs 3 numbers")),
        };
        Ok(Self {
            name: cx.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?,
            gamma,
            offset,
            degree,
        })
    }

    /// `[rows, count]`, for each row and each of `count` vectors.
    fn apply(
        &self,
        composer: &mut Composer,
        rows: Value,
        vectors: &[f32],
        count: usize,
    ) -> Result<Value> {
        let features = composer.shape(rows)[1];
        check_len("support_vectors", vectors, count.saturating_mul(features))?;
        if self.name == "RBF" {
            let distances = squared_distances(composer, rows, vectors, count)?;
            return composer.map_f32(&[distances], (x(0) * -self.gamma).apply(Exp));
        }
        let products = affine(composer, rows, vectors, count, &[])?;
        let inner = || x(0) * self.gamma + self.offset;
        let expr = match self.name {
            "LINEAR" => return Ok(products),
            "SIGMOID" => inner().apply(Tanh),
            _ if self.degree == 2.0 => inner() * inner(),
            _ if self.degree == 3.0 => inner() * inner() * inner(),
            _ => inner().with(Pow, self.degree),
        };
        composer.map_f32(&[products], expr)
    }
}

/// Adds up a feature at a time. The faster way through a matrix product would lose the distance between
/// two large vectors that are close.
fn squared_distances(
    composer: &mut Composer,
    rows: Value,
    vectors: &[f32],
    count: usize,
) -> Result<Value> {
    let [row_count, features] = composer.ty(rows).axis_sizes()?;
    let vectors = composer.constant(F32, &[count, features.extent()], vectors)?;
    let vector_columns = composer.transpose(vectors, &[1, 0])?;
    let row_columns = composer.transpose(rows, &[1, 0])?;
    let row_columns = composer.reshape(row_columns, sizes![&features, &row_count, 1])?;
    let zeros = composer.zeros(TensorType::new(F32, sizes![row_count, count]))?;

    let mut open = composer.open_loop(Trips::forward(features.extent()));
    let operands = [
        composer.carry(&mut open, zeros)?,
        composer.scan_slices(&mut open, row_columns)?,
        composer.scan_slices(&mut open, vector_columns)?,
    ];
    let difference = || x(1) - x(2);
    open.carried[0].next = composer.map_f32(&operands, x(0) + difference() * difference())?;
    Ok(composer.close_loop(open)?.carried[0])
}

pub(super) fn regressor(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let kernel = Kernel::read(cx)?;
    let transform = Transform::by_name(cx)?;
    // ONNX Runtime reads it, and does not apply it.
    ensure_supported!(
        transform != Transform::Probit,
        "PROBIT of its result is ambiguous"
    );
    let vectors = cx.floats("support_vectors")?;
    let coefficients = cx.floats("coefficients")?;
    let rho = cx.floats("rho")?;
    check_len("rho", rho, 1)?;

    let mut rows = cx.feature_rows(F32)?;
    let vector_count = count(cx.int("n_supports", 0)?)?;
    if vector_count > 0 {
        rows = kernel.apply(cx, rows, vectors, vector_count)?;
    }
    let mut scores = affine(cx, rows, coefficients, 1, rho)?;
    if cx.flag("one_class", false)? {
        let sign = Expr::from(0.0).with(Less, x(0)).select(1.0, -1.0);
        scores = cx.map_f32(&[scores], sign)?;
    }
    Ok(cx.unpermuted(scores, DataType::F32))
}

pub(super) fn classifier(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let labels = cx.class_labels("classlabels_ints")?;
    let class_count = labels.count();
    ensure!(class_count > 1, "it needs at least 2 classes");
    let kernel = Kernel::read(cx)?;
    let transform = Transform::by_name(cx)?;
    let vectors = cx.floats("support_vectors")?;
    let vectors_per_class = counts(cx.ints("vectors_per_class")?)?;
    let coefficients = cx.floats("coefficients")?;
    let rho = cx.floats("rho")?;
    let slopes = cx.floats("prob_a")?;
    let offsets = cx.floats("prob_b")?;
    let rows = cx.feature_rows(F32)?;

    let vector_count = vectors_per_class.iter().sum();
    if vector_count == 0 {
        ensure!(!rho.is_empty(), "its rho is empty");
        let raw = affine(
            cx,
            rows,
            coefficients,
            class_count,
            &vec![rho[0]; class_count],
        )?;
        let mut classes = best_class(cx, raw)?;
        if class_count == 2 && slopes.is_empty() {
            classes = binary_linear_classes(cx, raw, classes, coefficients)?;
        }
        let scores = transform.apply(cx, raw)?;
        return label_and_scores(cx, labels, classes, scores);
    }

    check_len("vectors_per_class", &vectors_per_class, class_count)?;
    let pairs = Pairs::new(cx, class_count)?;
    check_len("rho", rho, pairs.count())?;
    let similarities = kernel.apply(cx, rows, vectors, vector_count)?;
    let decisions = decisions(cx, similarities, coefficients, &vectors_per_class, rho)?;
    let classes = pairs.most_voted(cx, decisions)?;

    let scores = if !(slopes.is_empty() && offsets.is_empty()) {
        check_len("prob_a", slopes, pairs.count())?;
        check_len("prob_b", offsets, pairs.count())?;
        let pairwise = calibrated(cx, decisions, slopes, offsets)?;
        let probabilities = class_probabilities(cx, &pairs, pairwise)?;
        transform.apply(cx, probabilities)?
    } else if class_count > 2 {
        transform.apply(cx, decisions)?
    } else if transform == Transform::None {
        transform.apply_to_binary(cx, decisions, BinaryScore::Margin)?
    } else {
        transform.apply_to_binary(cx, decisions, BinaryScore::Probability)?
    };
    label_and_scores(cx, labels, classes, scores)
}

/// ONNX Runtime picks the second of two classes if either score is high, and else the `best`.
fn binary_linear_classes(
    composer: &mut Composer,
    scores: Value,
    best: Value,
    coefficients: &[f32],
) -> Result<Value> {
    let is_high = if coefficients.iter().all(|&weight| weight >= 0.0) {
        Expr::from(0.5).with(LessEqual, x(0))
    } else {
        Expr::from(0.0).with(Less, x(0))
    };
    let greatest = composer.reduce_rows(scores, Max)?;
    composer.map_i32(&[greatest, best], is_high.select(1, x(1)))
}

/// `[rows, pairs]`, which is positive where the first class of a pair wins. A vector has a coefficient
/// against each class but its own.
fn decisions(
    composer: &mut Composer,
    similarities: Value,
    coefficients: &[f32],
    vectors_per_class: &[usize],
    rho: &[f32],
) -> Result<Value> {
    let ty = composer.ty(similarities);
    let rivals = vectors_per_class.len() - 1;
    check_len("coefficients", coefficients, rivals * ty.shape[1])?;
    if rivals == 1 {
        return affine(composer, similarities, coefficients, 1, rho);
    }

    // What the vectors of each class add against each of its rivals.
    let mut parts = Vec::new();
    let mut start = 0;
    for &len in vectors_per_class {
        let own = start..start + len;
        start = own.end;
        parts.push(if own.is_empty() {
            composer.zeros(ty.reshaped(sizes![ty.size(0), rivals]))?
        } else {
            let rows = coefficients.chunks(ty.shape[1]);
            let weights = Vec::from_iter(rows.flat_map(|row| &row[own.clone()]).copied());
            let columns = composer.slice(similarities, 1, own)?;
            affine(composer, columns, &weights, rivals, &[])?
        });
    }
    let pairs =
        || (0..rivals).flat_map(|first| (first + 1..=rivals).map(move |second| (first, second)));
    let firsts =
        Vec::from_iter(pairs().map(|(first, second)| (first * rivals + second - 1) as i32));
    let seconds = Vec::from_iter(pairs().map(|(first, second)| (second * rivals + first) as i32));
    let operands = [
        composer.concat(&parts, 1)?,
        composer.constant(I32, &[rho.len()], &firsts)?,
        composer.constant(I32, &[rho.len()], &seconds)?,
        composer.constant(F32, &[rho.len()], rho)?,
    ];
    let [_, first, second, bias] = placeholders();
    let sum = Expr::pick(0, 1, first).with(Add, Expr::pick(0, 1, second)) + bias;
    composer.map_f32(&operands, sum)
}

/// Platt's scaling: for each pair, the probability of its first class.
fn calibrated(
    composer: &mut Composer,
    decisions: Value,
    slopes: &[f32],
    offsets: &[f32],
) -> Result<Value> {
    const CERTAINTY: Bounds = Bounds {
        low: 1e-7_f32 as f64,
        high: (1.0 - 1e-7_f32) as f64,
    };

    let operands = [
        decisions,
        composer.constant(F32, &[slopes.len()], slopes)?,
        composer.constant(F32, &[offsets.len()], offsets)?,
    ];
    let [decision, slope, offset] = placeholders();
    let probability = ((decision * slope + offset) * -1.0).apply(Logistic);
    composer.map_f32(&operands, probability.clamp(CERTAINTY))
}
