//! The three operators for ensembles of trees.

use std::collections::BTreeMap;

use super::attributes::{check_len, index};
use super::scores::{BinaryScore, Transform, best_class, label_and_scores};
use super::tree_nodes::{FileNode, FileTrees};
use crate::Result;
use crate::compose::{Composer, x};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Less, LessEqual};
use crate::ir::ElementType::{F32, I32};
use crate::ir::UnaryOp::Abs;
use crate::ir::{Aggregate, Expr, Labels, Op, Scalar, TensorType, Value, Vote};

/// In the order of their numbers.
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];

pub(super) fn ensemble(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let targets = count(cx.required_int("n_targets")?)?;
    let number = cx.int("aggregate_function", 1)?;
    let aggregate = AGGREGATES[index("aggregate_function", number, AGGREGATES.len())?];
    let transform = Transform::by_number(cx)?;
    let trees = FileTrees::with_positions(cx, targets)?;
    let mut scores = aggregated(cx, trees, aggregate, targets)?;
    let element = cx.element(scores);
    if transform != Transform::None {
        // ONNX Runtime transforms doubles as floats too.
        let floats = cx.cast(scores, F32)?;
        let transformed = transform.apply(cx, floats)?;
        scores = cx.cast(transformed, element)?;
    }
    Ok(cx.unpermuted(scores, DataType::of(element)))
}

pub(super) fn regressor(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let targets = count(cx.required_int("n_targets")?)?;
    let aggregate = cx.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
    let transform = Transform::by_name(cx)?;
    let base = cx.floats_or_tensor("base_values")?;
    let trees = FileTrees::with_ids(cx, "target", targets)?;
    let scores = if base.is_empty() {
        aggregated(cx, trees, aggregate, targets)?
    } else if targets == 1 {
        check_len("base_values", &base, 1)?;
        let scores = aggregated(cx, trees, aggregate, 1)?;
        plus(cx, scores, &base)?
    } else {
        check_len("base_values", &base, targets)?;
        let tally = Tally::new(cx, trees, aggregate, targets)?;
        let scores = plus(cx, tally.sums, &base)?;
        where_voted(cx, tally.has_vote, scores)?
    };
    let scores = cx.cast(scores, F32)?;
    let scores = transform.apply(cx, scores)?;
    Ok(cx.unpermuted(scores, DataType::F32))
}

/// `[rows, targets]` for the node's input, in `f64` if that is. A target without a vote is 0.
fn aggregated(
    cx: &mut NodeContext<'_, '_>,
    trees: FileTrees,
    aggregate: &str,
    targets: usize,
) -> Result<Value> {
    let element = cx.float_type()?;
    let rows = cx.feature_rows(element)?;
    let number = |number: usize| Scalar::of(element.domain(), number as i32);
    let tree_count = number(trees.roots.len());
    let forest = trees.forest(match aggregate {
        "MIN" => Aggregate::Min,
        "MAX" => Aggregate::Max,
        _ => Aggregate::Sum,
    })?;
    let ty = TensorType::new(element, [cx.shape(rows)[0], targets]);
    let scores = cx.add(Op::Trees(forest.into()), &[rows], ty)?;
    // Weights are finite, so only a minimum or a maximum without a vote is not.
    let largest = match element {
        F32 => Scalar::Float(f32::MAX),
        _ => Scalar::Double(f64::MAX),
    };
    let finish = match aggregate {
        "SUM" => return Ok(scores),
        "AVERAGE" => x(0) / tree_count,
        _ => x(0)
            .apply(Abs)
            .with(LessEqual, largest)
            .select(x(0), number(0)),
    };
    cx.map(&[scores], finish, element)
}

fn plus(cx: &mut NodeContext<'_, '_>, scores: Value, base: &[f64]) -> Result<Value> {
    let element = cx.element(scores);
    let base = cx.float_vector(element, base)?;
    cx.map(&[scores, base], x(0) + x(1), element)
}

/// ONNX Runtime gives 0 for a score without a vote, whatever its base value.
fn where_voted(composer: &mut Composer, has_vote: Value, scores: Value) -> Result<Value> {
    let element = composer.element(scores);
    let kept = x(0).select(x(1), Scalar::of(element.domain(), 0));
    composer.map(&[has_vote, scores], kept, element)
}

/// The trees' results. ONNX Runtime tells a class without any vote from one whose sum is 0.
struct Tally {
    /// `[rows, classes]`
    sums: Value,
    /// An integer that is 1 where a class has a vote. It is `[1, classes]` if the row does not matter.
    has_vote: Value,
}

impl Tally {
    fn new(
        cx: &mut NodeContext<'_, '_>,
        mut trees: FileTrees,
        aggregate: &str,
        classes: usize,
    ) -> Result<Self> {
        if let Some(has_vote) = fixed_voted_classes(&trees, classes) {
            return Ok(Self {
                sums: aggregated(cx, trees, aggregate, classes)?,
                has_vote: cx.constant(I32, &[1, classes], &has_vote)?,
            });
        }
        // Further targets count the votes.
        for node in &mut trees.nodes {
            if let FileNode::Leaf(votes) = node {
                let counted = votes.iter().map(|vote| Vote {
                    target: classes + vote.target,
                    weight: 1.0,
                });
                votes.extend(Vec::from_iter(counted));
            }
        }
        let both = aggregated(cx, trees, aggregate, 2 * classes)?;
        let counts = cx.slice(both, 1, classes..2 * classes)?;
        let has_vote = cx.cast_to_bool(counts)?;
        Ok(Self {
            sums: cx.slice(both, 1, 0..classes)?,
            has_vote,
        })
    }
}

/// 1 for each class that every row votes for, and 0 for each that none does, if there are no others.
/// The nodes of each tree are listed together.
fn fixed_voted_classes(trees: &FileTrees, classes: usize) -> Option<Vec<i32>> {
    let mut always = vec![0; classes];
    let mut sometimes = vec![0; classes];
    let ends = trees
        .roots
        .iter()
        .skip(1)
        .copied()
        .chain([trees.nodes.len()]);
    for (&start, end) in trees.roots.iter().zip(ends) {
        let mut leaves = 0;
        // For each class, how many leaves from the first on all vote for it.
        let mut streaks = BTreeMap::new();
        for node in &trees.nodes[start..end] {
            let FileNode::Leaf(votes) = node else {
                continue;
            };
            for vote in votes {
                sometimes[vote.target] = 1;
                let streak = streaks.entry(vote.target).or_insert(0);
                *streak += usize::from(*streak == leaves);
            }
            leaves += 1;
        }
        for (class, streak) in streaks {
            always[class] |= i32::from(streak == leaves);
        }
    }
    (always == sometimes).then_some(always)
}

pub(super) fn classifier(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let labels = cx.class_labels("classlabels_int64s")?;
    let class_count = labels.count();
    ensure!(class_count > 1, "it needs at least 2 classes");
    let transform = Transform::by_name(cx)?;
    let mut base = cx.floats_or_tensor("base_values")?;
    ensure!(
        base.len() <= class_count,
        "it has more base_values than classes"
    );
    let trees = FileTrees::with_ids(cx, "class", class_count)?;
    if class_count == 2 {
        return binary_classifier(cx, trees, labels, transform, &base);
    }

    let Tally { mut sums, has_vote } = Tally::new(cx, trees, "SUM", class_count)?;
    let element = cx.element(sums);
    let has_base = cx.table(
        (0..class_count).map(|class| i32::from(class < base.len())),
        0,
    )?;
    if !base.is_empty() {
        base.resize(class_count, 0.0);
        sums = plus(cx, sums, &base)?;
    }
    // A class with neither a vote nor a base value cannot win.
    let competes = cx.map_i32(&[has_vote, has_base], x(0) + x(1))?;
    let mut candidates = sums;
    if cx
        .evaluated(competes)
        .is_none_or(|flags| flags.elements().contains(&0_i32))
    {
        let lowest = cx.float_vector(element, &[f64::NEG_INFINITY])?;
        candidates = cx.map(&[competes, sums, lowest], x(0).select(x(1), x(2)), element)?;
    }
    let classes = best_class(cx, candidates)?;
    let scores = cx.cast(sums, F32)?;
    let scores = transform.apply(cx, scores)?;
    label_and_scores(cx, labels, classes, scores)
}

/// Exporters mostly write the second class's score as votes for the first, and rely on how ONNX Runtime
/// completes the pair.
fn binary_classifier(
    cx: &mut NodeContext<'_, '_>,
    trees: FileTrees,
    mut labels: Labels,
    transform: Transform,
    base: &[f64],
) -> Result<Vec<Binding>> {
    let mut is_voted = [false; 2];
    let mut has_negative_weight = false;
    for node in &trees.nodes {
        let FileNode::Leaf(votes) = node else {
            continue;
        };
        for vote in votes {
            is_voted[vote.target] = true;
            has_negative_weight |= vote.weight < 0.0;
        }
    }
    let has_both = is_voted == [true; 2];
    if has_both && matches!(labels, Labels::Integers(_)) {
        // ONNX Runtime does not look such a class up.
        labels = Labels::Integers(vec![0, 1]);
    }
    let (kind, threshold) = if has_both || has_negative_weight {
        (BinaryScore::Margin, 0.0)
    } else {
        (BinaryScore::Probability, 0.5)
    };

    let tally = Tally::new(cx, trees, "SUM", 2)?;
    let has_second = cx.slice(tally.has_vote, 1, 1..2)?;
    let [first, second] = binary_sums(cx, &tally, base)?;
    let domain = cx.element(first).domain();
    let is_second = Expr::from(threshold).with(Less, x(0).select(x(2), x(1)));
    let classes = cx.map_i32(&[has_second, first, second], is_second.for_floats(domain))?;

    let first = cx.cast(first, F32)?;
    let second = cx.cast(second, F32)?;
    let of_pair = |composer: &mut Composer| {
        let pair = composer.concat(&[first, second], 1)?;
        transform.apply(composer, pair)
    };
    let is_always_pair = cx
        .evaluated(has_second)
        .map(|flag| flag.elements::<i32>() == [1]);
    let scores = match is_always_pair {
        _ if base.len() == 2 => of_pair(cx)?,
        Some(true) => of_pair(cx)?,
        Some(false) => transform.apply_to_binary(cx, first, kind)?,
        None => {
            let operands = [
                has_second,
                of_pair(cx)?,
                transform.apply_to_binary(cx, first, kind)?,
            ];
            cx.map_f32(&operands, x(0).select(x(1), x(2)))?
        }
    };
    label_and_scores(cx, labels, classes, scores)
}

/// The two columns with the base values, as ONNX Runtime adds those. One without a vote stays 0.
fn binary_sums(cx: &mut NodeContext<'_, '_>, tally: &Tally, base: &[f64]) -> Result<[Value; 2]> {
    let element = cx.element(tally.sums);
    let mut first = cx.slice(tally.sums, 1, 0..1)?;
    let mut second = cx.slice(tally.sums, 1, 1..2)?;
    if base.is_empty() {
        return Ok([first, second]);
    }
    let has_first = cx.slice(tally.has_vote, 1, 0..1)?;
    let has_second = cx.slice(tally.has_vote, 1, 1..2)?;
    let raw = first;
    first = plus(cx, raw, &base[..1])?;
    if base.len() == 2 {
        // Beside votes for the second class, those for the first make both scores.
        let margin = plus(cx, raw, &base[1..])?;
        second = where_voted(cx, has_second, margin)?;
        let mirrored = x(0).select(x(1) * Scalar::of(element.domain(), -1), x(2));
        first = cx.map(&[has_second, margin, first], mirrored, element)?;
    }
    Ok([where_voted(cx, has_first, first)?, second])
}
