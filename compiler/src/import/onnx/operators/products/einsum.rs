//! `Einsum`, as a chain of batched products.

use std::collections::BTreeMap;

use super::matrices::multiply_plainly;
use crate::compose::{StridedAxis, x};
use crate::error::ensure;
use crate::import::onnx::context::{NodeContext, missing};
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::AttributeProto;
use crate::ir::{BinaryOp, MAX_RANK, Size};
use crate::{Error, Result};

const MAX_EQUATION_BYTES: usize = 256;

/// A letter, or for an axis of the ellipsis a number below [`MAX_RANK`].
type Label = u8;

/// A tensor without axes of 1, and a different label for each of its axes.
struct Term {
    tensor: OnnxTensor,
    labels: Vec<Label>,
}

struct Equation {
    sources: Vec<Vec<Label>>,
    target: Vec<Label>,
}

impl Equation {
    fn parse(text: &str, ranks: &[usize]) -> Result<Self> {
        let (left, right) = match text.split_once("->") {
            Some((left, right)) => (left, Some(right)),
            None => (text, None),
        };
        ensure!(
            left.split(',').count() == ranks.len(),
            "its equation is not for {} inputs",
            ranks.len()
        );
        let mut sources = Vec::new();
        let mut ellipsis_rank = 0;
        for (position, (text, &rank)) in left.split(',').zip(ranks).enumerate() {
            let unnamed = rank.saturating_sub(text.replace('.', "").len());
            let own = labels(text, unnamed)?;
            ensure!(
                own.len() == rank,
                "its equation does not fit input {position}"
            );
            ellipsis_rank = ellipsis_rank.max(unnamed);
            sources.push(own);
        }

        let all = sources.concat();
        let target = match right {
            Some(text) => labels(text, ellipsis_rank)?,
            None => {
                let mut target = all.clone();
                target.retain(|label| !label.is_ascii_alphabetic() || uses(&all, *label) == 1);
                target.sort_unstable();
                target.dedup();
                target
            }
        };
        ensure!(
            target
                .iter()
                .all(|&label| uses(&target, label) == 1 && all.contains(&label)),
            "its result repeats a letter, or has one that no input has"
        );
        Ok(Self { sources, target })
    }
}

fn uses(labels: &[Label], label: Label) -> usize {
    labels.iter().filter(|&&other| other == label).count()
}

/// The labels of one term, whose ellipsis stands for so many axes. Those line up at their end.
fn labels(text: &str, ellipsis_rank: usize) -> Result<Vec<Label>> {
    let (before, ellipsis_rank, after) = match text.split_once("...") {
        Some((before, after)) => (before, ellipsis_rank, after),
        None => (text, 0, ""),
    };
    let mut letters = before.bytes().chain(after.bytes());
    ensure!(
        letters.all(|letter| letter.is_ascii_alphabetic()),
        "{text:?} is no term of an equation"
    );
    let ellipsis = (MAX_RANK - ellipsis_rank..MAX_RANK).map(|number| number as Label);
    Ok(before
        .bytes()
        .chain(ellipsis)
        .chain(after.bytes())
        .collect())
}

pub(super) fn einsum(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let Some(AttributeProto { text, .. }) = cx.attribute("equation", AttributeProto::TEXT)? else {
        return Err(missing("equation"));
    };
    ensure!(
        text.len() <= MAX_EQUATION_BYTES,
        "its equation is past the limit of {MAX_EQUATION_BYTES} bytes"
    );
    let mut inputs = Vec::new();
    for position in 0..cx.inputs.len() {
        inputs.push(cx.input(position)?);
        ensure!(
            inputs[position].dtype == inputs[0].dtype,
            "its inputs differ in their type"
        );
    }
    let ranks = Vec::from_iter(inputs.iter().map(OnnxTensor::rank));
    let text = String::from_utf8_lossy(text).replace(' ', "");
    let Equation { sources, target } = Equation::parse(&text, &ranks)?;

    // A label that is not in here only has axes of 1.
    let mut sizes = BTreeMap::new();
    let mut terms = Vec::new();
    for (input, labels) in inputs.iter().zip(&sources) {
        terms.push(term(cx, input, labels, &mut sizes)?);
    }
    let mut product = terms.remove(0);
    while !terms.is_empty() {
        let kept_after = |next: usize| {
            let others = (0..terms.len()).filter(|&other| other != next);
            let labels = others.flat_map(|other| &terms[other].labels);
            Vec::from_iter(labels.chain(&target).copied())
        };
        let result_len = |&next: &usize| {
            let kept = kept_after(next);
            let stays = |label| {
                kept.contains(label)
                    && (product.labels.contains(label) || terms[next].labels.contains(label))
            };
            let extents = sizes.iter().filter(|(label, _)| stays(*label));
            extents.fold(1_usize, |len, (_, size)| len.saturating_mul(size.extent()))
        };
        // The smallest product comes first, which avoids needless outer products.
        let next = (0..terms.len()).min_by_key(result_len).unwrap_or(0);
        let kept = kept_after(next);
        product = contract(cx, product, terms.remove(next), &kept, &sizes)?;
    }
    grouped(cx, &product, &Vec::from_iter(target.chunks(1)))
}

/// Drops an input's axes of 1, which broadcast, and takes the diagonal of those with one label.
fn term(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    labels: &[Label],
    sizes: &mut BTreeMap<Label, Size>,
) -> Result<Term> {
    let mut distinct = Vec::new();
    let mut axes: Vec<StridedAxis> = Vec::new();
    let labels = input.in_value_order(labels);
    for (&label, StridedAxis { extent, stride }) in labels.iter().zip(cx.axes(input.value)) {
        if extent.is(1) {
            continue;
        }
        let size = sizes.entry(label).or_insert_with(|| extent.clone());
        cx.require_equal(size, &extent)?;
        match distinct.iter().position(|&other| other == label) {
            Some(axis) => axes[axis].stride = &axes[axis].stride + stride,
            None => {
                distinct.push(label);
                axes.push(StridedAxis::new(size.clone(), stride));
            }
        }
    }
    for (label, &extent) in labels.iter().zip(&cx.shape(input.value)) {
        if extent == 1 && distinct.contains(label) {
            return Err(Error::new("it takes the diagonal of unequal axes"));
        }
    }
    let value = cx.strided(input.value, 0, &axes)?;
    Ok(Term {
        tensor: cx.unpermuted(value, input.dtype),
        labels: distinct,
    })
}

/// Multiplies two terms as a batch of matrices, and sums over the labels that are not `kept`.
fn contract(
    cx: &mut NodeContext<'_, '_>,
    mut left: Term,
    mut right: Term,
    kept: &[Label],
    sizes: &BTreeMap<Label, Size>,
) -> Result<Term> {
    // Only a second factor is packed at build time.
    if cx.is_constant(left.tensor.value) {
        std::mem::swap(&mut left, &mut right);
    }
    let mut batch = Vec::new();
    let mut rows = Vec::new();
    let mut depth = Vec::new();
    for &label in &left.labels {
        match (right.labels.contains(&label), kept.contains(&label)) {
            (true, true) => batch.push(label),
            (false, true) => rows.push(label),
            (true, false) => depth.push(label),
            (false, false) => {}
        }
    }
    let mut columns = right.labels.clone();
    columns.retain(|label| kept.contains(label) && !left.labels.contains(label));

    let left = grouped(cx, &left, &[&batch, &rows, &depth])?;
    let right = grouped(cx, &right, &[&batch, &depth, &columns])?;
    let product = if depth.is_empty() {
        cx.elementwise(&[&left, &right], x(0) * x(1), left.dtype)?
    } else {
        multiply_plainly(cx, &left, &right)?
    };
    let labels = [batch, rows, columns].concat();
    let shape = Vec::from_iter(labels.iter().map(|label| sizes[label].clone()));
    Ok(Term {
        tensor: product.reshaped(cx, &shape)?,
        labels,
    })
}

/// Sums over the labels that are in no group, and makes one axis of each group.
fn grouped(cx: &mut NodeContext<'_, '_>, term: &Term, groups: &[&[Label]]) -> Result<OnnxTensor> {
    let axis = |label: &Label| term.labels.iter().position(|other| other == label);
    let mut order = Vec::new();
    let mut shape = Vec::new();
    let sizes = term.tensor.sizes(cx);
    for group in groups {
        let axes: Vec<_> = group.iter().filter_map(axis).collect();
        shape.push(Size::product(axes.iter().map(|&axis| &sizes[axis])));
        order.extend(axes);
    }
    let summed: Vec<_> = (0..term.labels.len())
        .filter(|axis| !order.contains(axis))
        .collect();
    let mut sums = term.tensor.clone();
    if !summed.is_empty() {
        let value = cx.reduce(sums.value, &sums.value_axes(&summed), BinaryOp::Add)?;
        sums = sums.with_value(cx, value);
    }
    order.extend(summed);
    sums.transposed(&order)?.reshaped(cx, &shape)
}
