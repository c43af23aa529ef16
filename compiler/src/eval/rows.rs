//! The operators that work along an axis.

use super::{Tensor, evaluate_expr};
use crate::ir::{Data, Domain, Fold, Scalar, TensorType};

/// It moves bytes, since many weights pass through it and macros are not optimized.
pub(super) fn concat(axis: usize, parts: &[(&TensorType, &Data)], result: &TensorType) -> Data {
    // A block is what a part adds for one index of the axes before `axis`.
    let mut blocks = Vec::new();
    for (ty, data) in parts.iter().filter(|(ty, _)| ty.count() > 0) {
        let [rows, ..] = ty.around(axis);
        blocks.push(data.bytes().chunks(ty.bytes() / rows).cycle());
    }
    let mut bytes = Vec::with_capacity(result.bytes());
    while bytes.len() < result.bytes() {
        for block in blocks.iter_mut().filter_map(Iterator::next) {
            bytes.extend_from_slice(block);
        }
    }
    Data::new(&bytes)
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
    let step = |so_far, next| evaluate_expr(&fold.expr, &|operand| [so_far, next][operand]);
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
            if fold.scan {
                values.extend(&so_far);
            }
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
        (Scalar::Int(_) | Scalar::Wide(_), _) => a.wide().cmp(&b.wide()),
        _ => {
            let [a, b] = [a, b].map(f64::from);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
    };
    let row = |row: &[Scalar]| {
        let mut indices: Vec<_> = (0..row.len()).collect();
        indices.sort_by(|&a, &b| order(row[b], row[a]));
        indices
            .into_iter()
            .take(k)
            .map(|index| Scalar::Int(index as i32))
    };
    input.rows().flat_map(row).collect()
}
