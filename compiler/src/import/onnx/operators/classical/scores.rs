//! What becomes of a model's raw scores, which are `[rows, columns]` of `f32`.

use std::f32::consts::{PI, SQRT_2};

use super::attributes::index;
use super::strings::string_type;
use crate::compose::{Composer, Nan, Tie, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Less, Max};
use crate::ir::ElementType::I64;
use crate::ir::UnaryOp::{Abs, Exp, Log, Logistic, Sqrt};
use crate::ir::{Expr, Labels, Op, Softmax, Value};
use crate::{Error, Result};

/// The attribute `post_transform`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax that leaves zeros as they are.
    SoftmaxZero,
    Probit,
}

/// How one score stands for two classes.
#[derive(Clone, Copy)]
pub(super) enum BinaryScore {
    /// The first class gets 1 less the score.
    Probability,
    /// The first class gets minus the score.
    Margin,
}

impl Transform {
    /// In the order of their numbers.
    const NAMED: [(Self, &'static str); 5] = [
        (Self::None, "NONE"),
        (Self::Softmax, "SOFTMAX"),
        (Self::Logistic, "LOGISTIC"),
        (Self::SoftmaxZero, "SOFTMAX_ZERO"),
        (Self::Probit, "PROBIT"),
    ];

    pub fn by_name(cx: &mut NodeContext<'_, '_>) -> Result<Self> {
        let chosen = cx.choice("post_transform", &Self::NAMED.map(|(_, name)| name))?;
        let named = Self::NAMED.into_iter().find(|&(_, name)| name == chosen);
        Ok(named.expect("it is one of these").0)
    }

    pub fn by_number(cx: &mut NodeContext<'_, '_>) -> Result<Self> {
        let number = cx.int("post_transform", 0)?;
        let (transform, _) = Self::NAMED[index("post_transform", number, Self::NAMED.len())?];
        if matches!(transform, Self::Softmax | Self::Logistic) {
            let error = Error::unsupported(format!(
                "post_transform = {number} is ambiguous, since ONNX Runtime swaps the standard's 1 and 2"
            ));
            return Err(error.help("put a Softmax or a Sigmoid after the node instead"));
        }
        Ok(transform)
    }

    pub fn apply(self, composer: &mut Composer, scores: Value) -> Result<Value> {
        match self {
            Self::None => Ok(scores),
            Self::Probit => probit(composer, scores),
            // ONNX Runtime leaves a single column as it is.
            _ if composer.shape(scores)[1] == 1 => Ok(scores),
            Self::Logistic => composer.map_f32(&[scores], x(0).apply(Logistic)),
            Self::SoftmaxZero => softmax_zero(composer, scores),
            Self::Softmax => {
                let softmax = Op::Softmax(Softmax::Float { beta: 1.0 });
                composer.add(softmax, &[scores], composer.ty(scores))
            }
        }
    }

    /// Makes two columns of the second class's. Only a logistic function has an effect on those.
    pub fn apply_to_binary(
        self,
        composer: &mut Composer,
        score: Value,
        kind: BinaryScore,
    ) -> Result<Value> {
        ensure_supported!(
            self != Self::Probit,
            "PROBIT of one score for two classes has no defined result"
        );
        let first = match kind {
            BinaryScore::Probability if self != Self::Logistic => Expr::from(1.0) - x(0),
            _ => x(0) * -1.0,
        };
        let first = composer.map_f32(&[score], first)?;
        let both = composer.concat(&[first, score], 1)?;
        match self {
            Self::Logistic => self.apply(composer, both),
            _ => Ok(both),
        }
    }
}

/// By Winitzki's approximation of the inverse error function. It is off by up to 2e-3, so only the same
/// one matches ONNX Runtime.
fn probit(composer: &mut Composer, scores: Value) -> Result<Value> {
    const A: f32 = 0.147;

    let centred = composer.map_f32(&[scores], x(0) * 2.0 - 1.0)?;
    let product = (Expr::from(1.0) - x(0)) * (x(0) + 1.0);
    let log = composer.map_f32(&[centred], product.apply(Log))?;
    let middle = x(1) * 0.5 + 2.0 / (PI * A);
    let root = (middle.clone() * middle.clone() - x(1) * (1.0 / A)).apply(Sqrt);
    let factor = x(0).with(Less, 0.0).select(-SQRT_2, SQRT_2);
    composer.map_f32(&[centred, log], (root - middle).apply(Sqrt) * factor)
}

fn softmax_zero(composer: &mut Composer, scores: Value) -> Result<Value> {
    let greatest = composer.extreme(scores, &[1], Max, Nan::Skipped)?;
    let counts = || Expr::from(1e-7).with(Less, x(0).apply(Abs));
    let power = counts().select((x(0) - x(1)).apply(Exp), 0.0);
    let powers = composer.map_f32(&[scores, greatest], power)?;
    let sums = composer.reduce_rows(powers, Add)?;
    let [score, power, greatest_score, sum] = placeholders();
    let share = counts().select(power, score * (greatest_score * -1.0).apply(Exp)) / sum;
    composer.map_f32(&[scores, powers, greatest, sums], share)
}

/// The `i32` column of each row's first greatest score.
pub(super) fn best_class(composer: &mut Composer, scores: Value) -> Result<Value> {
    composer.index_of_extreme(scores, 1, Max, Tie::First)
}

/// A classifier's outputs, from an `i32` index into its labels for each row.
pub(super) fn label_and_scores(
    cx: &mut NodeContext<'_, '_>,
    labels: Labels,
    classes: Value,
    scores: Value,
) -> Result<Vec<Binding>> {
    let rows = cx.ty(scores).size(0);
    let classes = cx.reshape(classes, vec![rows])?;
    let (label, dtype) = match labels {
        Labels::Strings(strings) => (cx.cast(classes, I64)?, string_type(cx, strings)?),
        Labels::Integers(integers) => {
            let table = cx.constant(I64, &[integers.len()], &integers)?;
            let picked = cx.map(&[table, classes], Expr::pick(0, 0, x(1)), I64)?;
            (picked, DataType::I64)
        }
    };
    Ok(vec![
        Binding::Tensor(cx.unpermuted(label, dtype)),
        Binding::Tensor(cx.unpermuted(scores, DataType::F32)),
    ])
}

/// Stands for its maps by the tensor of their values. An output then has their keys as its labels.
pub(super) fn zip_map(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let labels = cx.class_labels("classlabels_int64s")?;
    let input = cx.input(0)?;
    ensure!(
        input.shape.last() == Some(&labels.count()) && input.rank() <= 2,
        "it needs rows with a number for each of its {} labels",
        labels.count()
    );
    let scores = input.file_order_value(cx)?;
    // A value of its own, since the scores may be another output too.
    let ty = cx.ty(scores);
    let value = cx.add(Op::Reshape, &[scores], ty)?;
    cx.column_labels.insert(value, labels);
    Ok(cx.unpermuted(value, DataType::F32))
}
