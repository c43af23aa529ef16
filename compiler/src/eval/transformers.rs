//! Attention, normalization and products with 4-bit weights.

use super::Tensor;
use crate::ir::{Attention, Guard, Norm, Scalar, Size};

pub(super) fn attention(attention: &Attention, operands: &[Tensor<'_>]) -> Vec<Scalar> {
    let count = Size::product(&attention.result_sizes()).extent();
    let mut result = vec![Scalar::Float(0.0); count];
    let written = attention.result_read();
    for head in 0..Size::product(&attention.batch).extent() {
        let element = |operand: usize, row, column| {
            let position = attention.position(&attention.reads[operand], [head, row, column]);
            operands[operand]
                .values
                .get(position)
                .map_or(f64::NAN, |&value| value.into())
        };
        for query in 0..attention.queries.extent() {
            let weights = weights(attention, query, &element);
            for column in 0..attention.value_depth {
                let terms = weights.iter().enumerate();
                let sum: f64 = terms
                    .map(|(key, weight)| weight * element(Attention::VALUES, key, column))
                    .sum();
                result[attention.position(&written, [head, query, column])] =
                    Scalar::Float(sum as f32);
            }
        }
    }
    result
}

/// The weight of each key for one query. `element` takes an operand, a row and a column.
fn weights(
    attention: &Attention,
    query: usize,
    element: &dyn Fn(usize, usize, usize) -> f64,
) -> Vec<f64> {
    let mut scores = Vec::new();
    for key in 0..attention.keys.extent() {
        let product =
            |at| element(Attention::QUERIES, query, at) * element(Attention::KEYS, key, at);
        let mut score = (0..attention.depth).map(product).sum::<f64>() * f64::from(attention.scale);
        if attention.reads.len() > Attention::MASK {
            // In `f32`, a mask such as -1e9 swallows the score.
            score = f64::from((score + element(Attention::MASK, query, key)) as f32);
        }
        if attention.saturates {
            score = score.clamp(f32::MIN.into(), f32::MAX.into());
        }
        let is_past = |shift: &Size| key as i64 > query as i64 + shift.at_greatest();
        scores.push(if attention.causal.as_ref().is_some_and(is_past) {
            f64::NEG_INFINITY
        } else {
            score
        });
    }
    let greatest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = scores.iter().map(|score| (score - greatest).exp()).sum();
    let is_guarded = match attention.guard {
        Guard::None => false,
        Guard::Hidden => scores.iter().all(|&score| score == f64::NEG_INFINITY),
        Guard::Nan => total.is_nan(),
    };
    if is_guarded {
        return vec![0.0; scores.len()];
    }
    scores
        .iter()
        .map(|score| (score - greatest).exp() / total)
        .collect()
}

pub(super) fn norm(norm: Norm, operands: &[Tensor<'_>]) -> Vec<Scalar> {
    let [rows, factors, offsets] = operands else {
        unreachable!("the verifier counts the operands")
    };
    let mut result = Vec::new();
    for row in rows.rows() {
        let [mean, deviation] = norm.mean_and_deviation(row);
        for (index, &element) in row.iter().enumerate() {
            let standard = (f64::from(element) - mean) / deviation;
            let scaled =
                standard * f64::from(factors.values[index]) + f64::from(offsets.values[index]);
            result.push(Scalar::Float(scaled as f32));
        }
    }
    result
}

pub(super) fn block_matmul(operands: &[Tensor<'_>]) -> Vec<Scalar> {
    let [input, weights, scales, zero_points, bias] = operands else {
        unreachable!("the verifier counts the operands")
    };
    let blocks = weights.ty.shape[1];
    let block_len = 2 * weights.ty.shape[2];
    let weight = |output: usize, at: usize| {
        let block = output * blocks + at / block_len;
        let both = weights.values[(output * blocks * block_len + at) / 2].int();
        let stored = both >> (at % 2 * 4) & 15;
        let zero_point = zero_points.values[block % zero_points.values.len()];
        (f64::from(stored) - f64::from(zero_point)) * f64::from(scales.values[block])
    };
    let mut result = Vec::new();
    for row in input.rows() {
        for (output, &bias) in bias.values.iter().enumerate() {
            let products = row
                .iter()
                .enumerate()
                .map(|(at, &x)| f64::from(x) * weight(output, at));
            result.push(Scalar::Float(
                (products.sum::<f64>() + f64::from(bias)) as f32,
            ));
        }
    }
    result
}
