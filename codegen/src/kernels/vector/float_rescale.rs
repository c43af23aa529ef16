//! Looks for one multiply-add of floats that equals a channel's rescale, with its two roundings.
//!
//! Both are staircases that never fall, so they are equal if each step is at the same sum. The slope is the
//! multiplier, or a neighbouring float. The origin then has to give the line the right height.

use nnbake_compiler::ir::Multiplier;
use nnbake_runtime::kernels::FloatRescale;

const WHOLE: i64 = FloatRescale::WHOLE as i64;

/// Covers the results up to `above` zero and down to `below` it. Either may be 0. One line serves both sides, as a
/// mirror image.
pub(super) fn find(multiplier: Multiplier, [below, above]: [i32; 2]) -> Option<FloatRescale> {
    // A larger slope leaves the whole floats, and a smaller one has its steps too far apart. A mantissa may be 0.
    if !(-20..0).contains(&multiplier.exponent) || multiplier.mantissa < 1 << 30 {
        return None;
    }
    let (steps, shift) = (
        steps(multiplier, below, below.max(above))?,
        24 - multiplier.exponent,
    );
    let nearest = (i64::from(multiplier.mantissa) + 64) >> 7;
    let slopes = [0, 1, -1, 2, -2].into_iter().map(|stray| nearest + stray);
    slopes
        .filter(|&slope| slope <= 2 * WHOLE)
        .find_map(|slope| {
            let origin = origin(&steps, slope, 1 << shift)?;
            Some(FloatRescale {
                slope: slope as f32 / (1_i64 << shift) as f32,
                origin: origin as f32,
            })
        })
}

/// The least sum for each result from 1 to `count`. `None` unless the first `mirrored` hold for both signs.
fn steps(
    Multiplier { mantissa, exponent }: Multiplier,
    mirrored: i32,
    count: i32,
) -> Option<Vec<i64>> {
    let (mantissa, unit) = (i64::from(mantissa), 1_i64 << (31 - exponent));
    let (mut steps, mut product) = (Vec::with_capacity(count as usize), unit / 2 - (1 << 30));
    while (steps.len() as i32) < count {
        // The first rounding takes a tie upward, whatever its sign.
        if product % mantissa == 0 && (steps.len() as i32) < mirrored {
            return None;
        }
        steps.push((product + mantissa - 1) / mantissa);
        product += unit;
    }
    Some(steps)
}

/// A whole float from which a line with `slope / unit` rounds to the next result at each of `steps`.
fn origin(steps: &[i64], slope: i64, unit: i64) -> Option<i64> {
    // The fraction at the origin, with the half that rounding adds, must lie between these.
    let (mut least, mut most, mut result) = (0, unit, 0);
    for &step in steps {
        result += unit;
        let needed = result - step * slope;
        if needed > least {
            least = needed;
        }
        if needed + slope < most {
            most = needed + slope;
        }
    }
    // No sum comes near a tie, so it does no harm that a CPU without the instruction goes by way of `f64`.
    let margin = (unit >> 28).max(1);
    let width = Some(most - least - 2 * margin).filter(|&width| width >= 0)?;
    let start = (WHOLE * slope + unit / 2 - least - margin).rem_euclid(unit);
    let turns = if start <= width {
        0
    } else {
        first_within(slope, unit, [unit - start, unit - start + width])?
    };
    (turns + steps.last().unwrap_or(&0) < WHOLE).then_some(WHOLE + turns)
}

/// The least `n` for which `n * step % modulus` is from `low` to `high`, where `0 < low <= high < modulus`.
fn first_within(step: i64, modulus: i64, [low, high]: [i64; 2]) -> Option<i64> {
    let unwrapped = (low - 1).checked_div(step)? + 1;
    if unwrapped * step <= high {
        return Some(unwrapped);
    }
    // The range lies between two multiples, and the number of wraps solves a smaller problem of the same kind.
    let wraps = first_within(
        modulus % step,
        step,
        [step - high % step, step - low % step],
    )?;
    i64::try_from(
        (i128::from(wraps) * i128::from(modulus) + i128::from(low) - 1) / i128::from(step) + 1,
    )
    .ok()
}

#[cfg(test)]
mod tests {
    use nnbake_runtime::scalar::rescale;

    use super::*;

    #[test]
    fn the_first_multiple_in_a_range_is_found() {
        for modulus in 2..24 {
            for step in 0..modulus {
                for (low, high) in
                    (1..modulus).flat_map(|low| (low..modulus).map(move |high| (low, high)))
                {
                    let expected =
                        (0..modulus).find(|n| (low..=high).contains(&(n * step % modulus)));
                    assert_eq!(first_within(step, modulus, [low, high]), expected);
                }
            }
        }
    }

    #[test]
    fn what_is_found_agrees_on_both_sides_of_every_step() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut found = 0;
        for round in 0..2000 {
            let mantissa =
                rng.i32(1 << 30..) & -1 << if round % 4 == 0 { rng.u32(..30) } else { 0 };
            let multiplier = Multiplier {
                mantissa,
                exponent: rng.i32(-16..=0),
            };
            let [below, above] = [[0, 255], [128, 127], [200, 3]][round % 3];
            let Some(FloatRescale { slope, origin }) = find(multiplier, [below, above]) else {
                continue;
            };
            found += 1;
            let line = |sum: i32| (origin + sum as f32).mul_add(slope, WHOLE as f32) as i32;
            for (sign, count) in [(-1, below), (1, above)] {
                let steps = steps(multiplier, 0, count).unwrap();
                for (result, step) in (1..).zip(steps.into_iter().map(|step| step as i32)) {
                    let exact =
                        |sum: i32| sign * rescale(sign * sum, mantissa, multiplier.exponent);
                    assert_eq!([step - 1, step].map(exact), [result - 1, result]);
                    assert_eq!(
                        [step - 1, step].map(|sum| line(sum) - line(0)),
                        [result - 1, result]
                    );
                }
            }
        }
        assert!(found > 1000, "{found}");
    }
}
