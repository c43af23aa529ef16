//! Looks for one linear function that equals a quantized addition, with its five roundings, on all
//! 65,536 pairs of terms. It takes a quarter of the instructions, and most additions have one.

use nnbake_compiler::formulas::ScaledSum;
use nnbake_compiler::ir::{Bounds, ElementType, Multiplier};
use nnbake_runtime::kernels::SumScaling;
use nnbake_runtime::scalar::rescale;

/// How far each factor may stray from the nearest to the true one.
const REACH: i64 = 4;

/// `clamp` is the range of the result.
pub(super) fn find(sum: &ScaledSum, terms: [ElementType; 2], clamp: Bounds) -> Option<SumScaling> {
    let real = |m: Multiplier| f64::from(m.mantissa) * 2_f64.powi(m.exponent - 31);
    let slopes = [0, 1]
        .map(|term| real(sum.multipliers[term]) * real(sum.multipliers[2]) * f64::from(1 << 20));
    // As many fraction bits as leave the largest sum, with the strays and the offset, inside an i32.
    let largest = (256.0 * (slopes[0] + slopes[1])) as i64 + 2;
    let shift = 30_u32
        .checked_sub(largest.ilog2())
        .filter(|&shift| shift >= 18)?;
    let nearest = slopes.map(|slope| (slope * f64::from(1 << shift)).round() as i64);

    let constraints = Constraints::new(sum, terms, clamp, nearest, shift);
    let strays =
        (-REACH..=REACH).flat_map(|first| (-REACH..=REACH).map(move |second| [first, second]));
    strays
        .map(|strays| [nearest[0] + strays[0], nearest[1] + strays[1]])
        .find_map(|factors| {
            let offset = constraints.offset(factors)? as i32;
            Some(SumScaling::Linear {
                factors: factors.map(|factor| factor as i32),
                offset,
                shift: shift as i32,
            })
        })
}

/// What the unshifted value must be at the pairs that lie so near a step that a candidate could miss.
struct Constraints {
    /// The terms, and the least value there.
    at_least: Vec<([i64; 2], i64)>,
    /// The terms, and the greatest value there.
    at_most: Vec<([i64; 2], i64)>,
    half: i64,
}

impl Constraints {
    /// No candidate's offset is further than this from one half.
    const OFFSET_REACH: i64 = 1024;
    /// So no candidate's value is further than this from that of the nearest factors.
    const MARGIN: i64 = 2 * 255 * REACH + Self::OFFSET_REACH;

    fn new(
        sum: &ScaledSum,
        terms: [ElementType; 2],
        clamp: Bounds,
        nearest: [i64; 2],
        shift: u32,
    ) -> Self {
        let apply = |value, m: Multiplier| rescale(value, m.mantissa, m.exponent);
        let [firsts, seconds] = [0, 1].map(|term| {
            let centred = terms[term]
                .range()
                .map(|stored| stored - sum.zero_points[term]);
            centred
                .map(|value| (i64::from(value), apply(value << 20, sum.multipliers[term])))
                .collect::<Vec<_>>()
        });
        let [low, high] =
            [clamp.low, clamp.high].map(|bound| bound as i64 - i64::from(sum.zero_points[2]));
        let mut constraints = Self {
            at_least: Vec::new(),
            at_most: Vec::new(),
            half: 1 << (shift - 1),
        };
        for &(a, scaled_a) in &firsts {
            for &(b, scaled_b) in &seconds {
                let result =
                    i64::from(apply(scaled_a + scaled_b, sum.multipliers[2])).clamp(low, high);
                let (least, most) = (result << shift, ((result + 1) << shift) - 1);
                let value = a * nearest[0] + b * nearest[1] + constraints.half;
                if result > low && value - Self::MARGIN < least {
                    constraints.at_least.push(([a, b], least));
                }
                if result < high && value + Self::MARGIN > most {
                    constraints.at_most.push(([a, b], most));
                }
            }
        }
        constraints
    }

    /// An offset that meets every constraint with these factors.
    fn offset(&self, factors: [i64; 2]) -> Option<i64> {
        let needed = |&([a, b], bound): &([i64; 2], i64)| bound - a * factors[0] - b * factors[1];
        let least = self
            .at_least
            .iter()
            .map(needed)
            .fold(self.half - Self::OFFSET_REACH, i64::max);
        let most = self
            .at_most
            .iter()
            .map(needed)
            .fold(self.half + Self::OFFSET_REACH, i64::min);
        (least <= most).then_some(least)
    }
}
