use super::Tensor;
use super::integer::{divide_rounding, multiply_fractions, shift_rounding};
use crate::ir::{Scalar, Softmax};

pub(super) fn softmax(kind: Softmax, operands: &[Tensor<'_>]) -> Vec<Scalar> {
    let rows = operands[0].rows();
    match kind {
        Softmax::Float { beta } => rows.flat_map(|row| float_row(row, beta)).collect(),
        Softmax::FixedPoint => {
            let table = &operands[1].values;
            rows.flat_map(|row| fixed_point_row(row, table)).collect()
        }
    }
}

fn float_row(row: &[Scalar], beta: f32) -> Vec<Scalar> {
    let greatest = row
        .iter()
        .map(|logit| logit.float())
        .fold(f32::MIN, f32::max);
    // In f64, where the host's library cannot change the f32 that comes out.
    let exponential = |logit: &Scalar| libm::exp(f64::from((logit.float() - greatest) * beta));
    let sum: f64 = row.iter().map(exponential).sum();
    row.iter()
        .map(|logit| Scalar::Float((exponential(logit) / sum) as f32))
        .collect()
}

fn fixed_point_row(row: &[Scalar], table: &[Scalar]) -> Vec<Scalar> {
    let greatest = row.iter().map(|logit| logit.int()).fold(i32::MIN, i32::max);
    let exponential = |logit: &Scalar| table[(greatest - logit.int()) as usize].int();
    // The sum has 19 fraction bits, and equals `(1 + fraction) * 2^power`.
    let sum = row
        .iter()
        .map(|logit| shift_rounding(exponential(logit), 12))
        .fold(0, i32::saturating_add)
        .max(1);
    let power = sum.ilog2() as i32 - 19;
    let fraction = (i64::from(sum) << (12 - power)) - (1 << 31);
    let inverse = estimate_inverse(fraction).saturating_mul(2);
    let share = |logit| shift_rounding(multiply_fractions(inverse, exponential(logit)), power + 23);
    row.iter()
        .map(|logit| Scalar::Int(share(logit).saturating_sub(128)))
        .collect()
}

/// `2 / (1 + fraction)` by Newton's iteration as TFLite runs it, from 31 fraction bits to 29.
pub(crate) fn estimate_inverse(fraction: i64) -> i32 {
    let constant = |numerator: i64| divide_rounding(numerator << 29, 17);
    let half_denominator = divide_rounding(fraction + i64::from(i32::MAX), 2);
    let mut estimate = constant(48) + multiply_fractions(half_denominator, constant(-32));
    for _ in 0..3 {
        let shortfall = (1 << 29) - multiply_fractions(half_denominator, estimate);
        estimate += 4 * multiply_fractions(estimate, shortfall);
    }
    estimate
}
