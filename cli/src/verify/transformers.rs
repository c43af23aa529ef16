//! Bounds the rounding errors of attention and of normalization.

use nnbake_compiler::ir::{Attention, Data, Norm, Size};

use super::rounding::SUM_ERROR;

/// Taking the mean away cancels, and the error that this leaves is then divided by the deviation.
pub(super) fn norm_allowances(norm: Norm, operands: &[&Data]) -> Vec<f64> {
    let [rows, factors, offsets] = [0, 1, 2].map(|operand| operands[operand].elements::<f32>());
    let mut allowances = Vec::new();
    for row in rows.chunks(factors.len()) {
        let [_, deviation] = norm.mean_and_deviation(row);
        let magnitudes = row.iter().map(|element| f64::from(element.abs()));
        let mean_magnitude = magnitudes.sum::<f64>() / row.len() as f64;
        for ((element, factor), offset) in row.iter().zip(factors).zip(offsets) {
            let standard = (f64::from(element.abs()) + mean_magnitude) / deviation;
            let magnitude = standard * f64::from(factor.abs()) + f64::from(offset.abs());
            allowances.push(SUM_ERROR * magnitude);
        }
    }
    allowances
}

/// An error in a score is a relative one in its key's weight, and the weighted values may cancel.
/// `of_magnitudes` is the result for the values' magnitudes.
pub(super) fn attention_allowances(
    attention: &Attention,
    operands: &[&Data],
    of_magnitudes: &[f64],
) -> Vec<f64> {
    let written = attention.result_read();
    let mut allowances = vec![0.0; of_magnitudes.len()];
    for head in 0..Size::product(&attention.batch).extent() {
        for query in 0..attention.queries.extent() {
            // Both a weight and the total that divides it are off.
            let share = SUM_ERROR * (1.0 + 2.0 * score_magnitude(attention, operands, head, query));
            for column in 0..attention.value_depth {
                let index = attention.position(&written, [head, query, column]);
                allowances[index] = share * of_magnitudes[index];
            }
        }
    }
    allowances
}

/// The greatest sum of magnitudes among a query's scores. Of the mask, only the greatest element
/// counts, since the keys far below it have no weight.
fn score_magnitude(attention: &Attention, operands: &[&Data], head: usize, query: usize) -> f64 {
    let element = |operand: usize, row, column| {
        let index = attention.position(&attention.reads[operand], [head, row, column]);
        f64::from(operands[operand].elements::<f32>()[index])
    };
    let keys = 0..attention.keys.extent();
    let products = |key| -> f64 {
        let product =
            |at| element(Attention::QUERIES, query, at) * element(Attention::KEYS, key, at);
        (0..attention.depth).map(|at| product(at).abs()).sum()
    };
    let mut magnitude =
        keys.clone().map(products).fold(0.0, f64::max) * f64::from(attention.scale.abs());
    if operands.len() > Attention::MASK {
        let mask = keys.map(|key| element(Attention::MASK, query, key));
        let greatest = mask.fold(f64::NEG_INFINITY, f64::max);
        // A mask that stands for minus infinity swallows a score in any precision.
        if greatest > Attention::HIDDEN.into() {
            magnitude += greatest.abs();
        }
    }
    magnitude
}
