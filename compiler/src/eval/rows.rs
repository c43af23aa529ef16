//! The operators that work along an axis.

use super::{Tensor, evaluate_expr};
use crate::ir::{Domain, Fold, Scalar, TensorType};

pub(super) fn concat(axis: usize, parts: &[Tensor<'_>], result: &TensorType) -> Vec<Scalar> {
    let run = |part: &Tensor<'_>| part.ty.shape[axis..].iter().product();
    let mut runs: Vec<_> = parts
        .iter()
        .map(|part| part.values.chunks(run(part)).cycle())
        .collect();
    let mut values = Vec::new();
    while values.len() < result.count() {
        values.extend(runs.iter_mut().filter_map(Iterator::next).flatten());
    }
    values
}

pub(super) fn fold(fold: &Fold, input: &Tensor<'_>) -> Vec<Scalar> {
    if fold.is_exact_sum() && input.ty.element.domain() == Domain::Float {
        let terms: Vec<_> = input.values.iter().copied().map(f64::from).collect();
        let sums = fold_with(fold, input.ty, &terms, |sum, term| sum + term);
        return sums
            .into_iter()
            .map(|sum| Scalar::Float(sum as f32))
            .collect();
    }
    let step = |so_far, next| {
        evaluate_expr(&fold.expr, &|operand| {
            if operand == 0 { so_far } else { next }
        })
    };
    fold_with(fold, input.ty, &input.values, step)
}

fn fold_with<T: Copy>(
    fold: &Fold,
    ty: &TensorType,
    elements: &[T],
    step: impl Fn(T, T) -> T,
) -> Vec<T> {
    let [_, len, inner] = ty.around(fold.axis);
    let mut values = Vec::new();
    for block in elements.chunks(len * inner) {
        let mut so_far = block[..inner].to_vec();
        for row in block.chunks(inner).skip(1) {
            values.extend(so_far.iter().filter(|_| fold.scan));
            for (so_far, &next) in so_far.iter_mut().zip(row) {
                *so_far = step(*so_far, next);
            }
        }
        values.extend(so_far);
    }
    values
}

pub(super) fn top_k(input: &Tensor<'_>, k: usize) -> Vec<Scalar> {
    let order = |a: Scalar, b: Scalar| match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => a.wide().cmp(&b.wide()),
    };
    let row = |row: &[Scalar]| {
        let mut indices: Vec<_> = (0..row.len()).collect();
        indices.sort_by(|&a, &b| order(row[b], row[a]));
        indices
            .into_iter()
            .take(k)
            .map(|index| Scalar::Int(index as i32))
    };
    input
        .values
        .chunks(input.ty.shape[input.ty.shape.len() - 1])
        .flat_map(row)
        .collect()
}

pub(super) fn suppress(
    overlap: f32,
    [boxes, candidates]: [&Tensor<'_>; 2],
    most: usize,
) -> Vec<Scalar> {
    let corners =
        |index: usize| [0, 1, 2, 3].map(|corner| boxes.values[4 * index + corner].float());
    let collide = |a: [f32; 4], b: [f32; 4]| {
        let [first, second] =
            [a, b].map(|[top, left, bottom, right]| (bottom - top) * (right - left));
        let side = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
        let shared = side(0) * side(1);
        first > 0.0 && second > 0.0 && shared / (first + second - shared) > overlap
    };
    let row = |row: &[Scalar]| {
        let mut kept = Vec::new();
        let indices = row
            .iter()
            .filter_map(|index| usize::try_from(index.int()).ok());
        for index in indices.filter(|&index| index < boxes.ty.shape[0]) {
            if kept.len() < most
                && !kept
                    .iter()
                    .any(|&other| collide(corners(other), corners(index)))
            {
                kept.push(index);
            }
        }
        (0..most).map(move |place| Scalar::Int(kept.get(place).map_or(-1, |&index| index as i32)))
    };
    candidates
        .values
        .chunks(candidates.ty.shape[1])
        .flat_map(row)
        .collect()
}
