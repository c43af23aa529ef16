//! Looks for one linear function that equals a quantized addition, with its five roundings, on all
//! 65,536 pairs of terms. It takes a quarter of the instructions, and most additions have one.
//!
//! The function is `(a * factors[0] + b * factors[1] + offset) >> shift`. The search tries the
//! factors around the *nearest* ones, which are the true slopes rounded, and solves for an offset.

use nnbake_compiler::formulas::ScaledSum;
use nnbake_compiler::ir::{Bounds, ElementType, Multiplier};
use nnbake_runtime::kernels::SumScaling;
use nnbake_runtime::scalar::rescale;

/// How far each factor may be from the nearest one.
const MAX_FACTOR_ERROR: i64 = 4;

/// How far the offset may be from one half.
const MAX_OFFSET_ERROR: i64 = 1024;

/// How far any function that is tried can be from the nearest one, before the shift.
const MAX_VALUE_ERROR: i64 = 2 * 255 * MAX_FACTOR_ERROR + MAX_OFFSET_ERROR;

/// Fewer fraction bits are not worth a search.
const MIN_SHIFT: u32 = 18;

/// `clamp` is the range of the result.
pub(super) fn find(sum: &ScaledSum, terms: [ElementType; 2], clamp: Bounds) -> Option<SumScaling> {
    let [first, second, result] = sum.multipliers.map(real_value);
    let slopes =
        [first, second].map(|term| term * result * f64::from(1 << SumScaling::FRACTION_BITS));
    // As many fraction bits as leave the largest sum, with its errors and offset, inside an `i32`.
    let largest_sum = (256.0 * (slopes[0] + slopes[1])) as i64 + 2;
    let shift = 30_u32.saturating_sub(largest_sum.ilog2());
    if shift < MIN_SHIFT {
        return None;
    }
    let nearest = slopes.map(|slope| (slope * f64::from(1 << shift)).round() as i64);

    let constraints = Constraints::new(sum, terms, clamp, nearest, shift);
    let around = |factor: i64| factor - MAX_FACTOR_ERROR..=factor + MAX_FACTOR_ERROR;
    for first in around(nearest[0]) {
        for second in around(nearest[1]) {
            if let Some(offset) = constraints.offset([first, second]) {
                return Some(SumScaling::Linear {
                    factors: [first as i32, second as i32],
                    offset: offset as i32,
                    shift: shift as i32,
                });
            }
        }
    }
    None
}

fn real_value(multiplier: Multiplier) -> f64 {
    f64::from(multiplier.mantissa) * 2_f64.powi(multiplier.exponent - 31)
}

fn apply(multiplier: Multiplier, value: i32) -> i32 {
    rescale(value, multiplier.mantissa, multiplier.exponent)
}

/// One possible value of a term.
struct TermValue {
    /// Less its zero point.
    centred: i64,
    /// As TFLite's formula adds it.
    rescaled: i32,
}

fn term_values(element: ElementType, zero_point: i32, multiplier: Multiplier) -> Vec<TermValue> {
    let value = |stored: i32| {
        let centred = stored - zero_point;
        TermValue {
            centred: centred.into(),
            rescaled: apply(multiplier, centred << SumScaling::FRACTION_BITS),
        }
    };
    element.range().map(value).collect()
}

/// A bound on the function's value before the shift, at one pair of centred terms.
struct Constraint {
    terms: [i64; 2],
    bound: i64,
}

impl Constraint {
    /// The offset with which these factors give exactly the bound.
    fn offset_at_bound(&self, factors: [i64; 2]) -> i64 {
        self.bound - self.terms[0] * factors[0] - self.terms[1] * factors[1]
    }
}

/// The constraints of the pairs that lie within [`MAX_VALUE_ERROR`] of a rounding boundary. Every
/// function that is tried is right at the other pairs.
struct Constraints {
    lower: Vec<Constraint>,
    upper: Vec<Constraint>,
    /// The offset that rounds to nearest.
    half: i64,
}

impl Constraints {
    fn new(
        sum: &ScaledSum,
        [first_element, second_element]: [ElementType; 2],
        clamp: Bounds,
        [first_factor, second_factor]: [i64; 2],
        shift: u32,
    ) -> Self {
        let [first_zero, second_zero, result_zero] = sum.zero_points;
        let [first_multiplier, second_multiplier, result_multiplier] = sum.multipliers;
        let firsts = term_values(first_element, first_zero, first_multiplier);
        let seconds = term_values(second_element, second_zero, second_multiplier);
        let low = clamp.low as i64 - i64::from(result_zero);
        let high = clamp.high as i64 - i64::from(result_zero);
        let half = 1 << (shift - 1);

        let mut lower = Vec::new();
        let mut upper = Vec::new();
        for a in &firsts {
            for b in &seconds {
                let exact = apply(result_multiplier, a.rescaled + b.rescaled);
                let exact = i64::from(exact).clamp(low, high);
                // The values that the shift turns into the exact result.
                let min = exact << shift;
                let max = ((exact + 1) << shift) - 1;
                let value = a.centred * first_factor + b.centred * second_factor + half;
                let terms = [a.centred, b.centred];
                if exact > low && value - MAX_VALUE_ERROR < min {
                    lower.push(Constraint { terms, bound: min });
                }
                if exact < high && value + MAX_VALUE_ERROR > max {
                    upper.push(Constraint { terms, bound: max });
                }
            }
        }
        Self { lower, upper, half }
    }

    /// An offset that meets every constraint with these factors.
    fn offset(&self, factors: [i64; 2]) -> Option<i64> {
        let mut min = self.half - MAX_OFFSET_ERROR;
        for constraint in &self.lower {
            min = min.max(constraint.offset_at_bound(factors));
        }
        let mut max = self.half + MAX_OFFSET_ERROR;
        for constraint in &self.upper {
            max = max.min(constraint.offset_at_bound(factors));
        }
        (min <= max).then_some(min)
    }
}
