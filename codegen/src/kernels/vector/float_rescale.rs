//! Looks for a multiply-add of floats whose rounded result equals the integer rescale, with its two
//! roundings, for every possible sum.
//!
//! As functions of the sum, both never fall and rise by one at a time. So they are equal if they
//! have the same *thresholds*: the least sums that give 1, 2, 3 and so on. The slope is the
//! multiplier as a float, or a neighbouring float. The search is for an origin that puts each
//! threshold of that line in the right place.

use nnbake_compiler::ir::Multiplier;
use nnbake_runtime::kernels::FloatRescale;

const WHOLE: i64 = FloatRescale::WHOLE as i64;

/// The results that have to be right: from `-below` to `above`. Either may be 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Coverage {
    pub below: i32,
    pub above: i32,
}

/// The kernel mirrors a negative sum, so one line serves both signs.
pub(super) fn find(multiplier: Multiplier, coverage: Coverage) -> Option<FloatRescale> {
    // With a larger slope the results leave the whole floats, and with a smaller one the thresholds
    // are too far apart. A mantissa below 2^30 is 0.
    if !(-20..0).contains(&multiplier.exponent) || multiplier.mantissa < 1 << 30 {
        return None;
    }
    let count = coverage.below.max(coverage.above);
    let thresholds = thresholds(multiplier, count, coverage.below)?;

    // A slope is a whole number of `1 / unit`, with the 24 bits of a float's mantissa.
    let unit = 1_i64 << (24 - multiplier.exponent);
    let nearest = (i64::from(multiplier.mantissa) + 64) >> 7;
    for slope in [nearest, nearest + 1, nearest - 1, nearest + 2, nearest - 2] {
        if slope <= 2 * WHOLE
            && let Some(origin) = origin(&thresholds, slope, unit)
        {
            return Some(FloatRescale {
                slope: slope as f32 / unit as f32,
                origin: origin as f32,
            });
        }
    }
    None
}

/// The least sum for each result from 1 to `count`. `None` unless the first `mirrored` of them also
/// hold with both signs changed.
fn thresholds(multiplier: Multiplier, count: i32, mirrored: i32) -> Option<Vec<i64>> {
    let mantissa = i64::from(multiplier.mantissa);
    let unit = 1_i64 << (31 - multiplier.exponent);
    let mut thresholds = Vec::with_capacity(count as usize);
    // The least product of a sum and the mantissa that the two roundings take to the next result.
    let mut product = unit / 2 - (1 << 30);
    for index in 0..count {
        // The first rounding takes a tie upward whatever its sign, which has no mirror image.
        if index < mirrored && product % mantissa == 0 {
            return None;
        }
        thresholds.push((product + mantissa - 1) / mantissa);
        product += unit;
    }
    Some(thresholds)
}

/// A whole float from which a line with the slope `slope / unit` has these `thresholds`.
fn origin(thresholds: &[i64], slope: i64, unit: i64) -> Option<i64> {
    // The line's *phase* is the fraction of its height at the origin, with the half that rounding
    // adds. It has to reach each result at its threshold, and not one sum earlier.
    let mut min_phase = 0;
    let mut max_phase = unit;
    let mut result = 0;
    for &threshold in thresholds {
        result += unit;
        let needed = result - threshold * slope;
        if needed > min_phase {
            min_phase = needed;
        }
        if needed + slope < max_phase {
            max_phase = needed + slope;
        }
    }
    // This keeps every sum away from a tie, so a CPU without a fused multiply-add may round twice,
    // by way of `f64`.
    let margin = (unit >> 28).max(1);
    let width = max_phase - min_phase - 2 * margin;
    if width < 0 {
        return None;
    }
    // How far the phase of the least origin is past the least good one. Each later origin adds the
    // slope to that.
    let start = (WHOLE * slope + unit / 2 - min_phase - margin).rem_euclid(unit);
    let distance = if start <= width {
        0
    } else {
        first_within(slope, unit, unit - start, unit - start + width)?
    };
    let last_threshold = thresholds.last().copied().unwrap_or(0);
    let stays_whole = distance + last_threshold < WHOLE;
    stays_whole.then_some(WHOLE + distance)
}

/// The least `n` for which `n * step % modulus` is from `low` to `high`, where
/// `0 < low <= high < modulus`.
fn first_within(step: i64, modulus: i64, low: i64, high: i64) -> Option<i64> {
    let without_wrapping = (low - 1).checked_div(step)? + 1;
    if without_wrapping * step <= high {
        return Some(without_wrapping);
    }
    // The range lies between two multiples of `step`. As in Euclid's algorithm, the number of wraps
    // is then the answer to a smaller problem of the same kind.
    let wraps = first_within(modulus % step, step, step - high % step, step - low % step)?;
    let unwrapped_low = i128::from(wraps) * i128::from(modulus) + i128::from(low);
    i64::try_from((unwrapped_low - 1) / i128::from(step) + 1).ok()
}

#[cfg(test)]
mod tests {
    use nnbake_runtime::scalar::rescale;

    use super::*;

    #[test]
    fn the_first_multiple_in_a_range_is_found() {
        for modulus in 2..24 {
            for step in 0..modulus {
                for low in 1..modulus {
                    for high in low..modulus {
                        let is_within = |n: &i64| (low..=high).contains(&(n * step % modulus));
                        let expected = (0..modulus).find(is_within);
                        assert_eq!(first_within(step, modulus, low, high), expected);
                    }
                }
            }
        }
    }

    #[test]
    fn what_is_found_agrees_on_both_sides_of_every_threshold() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for round in 0..2000 {
            let mut mantissa = rng.i32(1 << 30..);
            // Trailing zeros make ties likely.
            if round % 4 == 0 {
                mantissa &= -1 << rng.u32(..30);
            }
            let multiplier = Multiplier {
                mantissa,
                exponent: rng.i32(-16..=0),
            };
            let [below, above] = [[0, 255], [128, 127], [200, 3]][round % 3];
            let Some(FloatRescale { slope, origin }) = find(multiplier, Coverage { below, above })
            else {
                continue;
            };
            found += 1;
            let line = |sum: i32| (origin + sum as f32).mul_add(slope, WHOLE as f32) as i32;
            for (sign, count) in [(-1, below), (1, above)] {
                let exact = |sum: i32| sign * rescale(sign * sum, mantissa, multiplier.exponent);
                for (result, threshold) in (1..).zip(thresholds(multiplier, count, 0).unwrap()) {
                    let sums = [threshold as i32 - 1, threshold as i32];
                    assert_eq!(sums.map(exact), [result - 1, result]);
                    assert_eq!(sums.map(|sum| line(sum) - line(0)), [result - 1, result]);
                }
            }
        }
        assert!(found > 1000, "{found}");
    }
}
