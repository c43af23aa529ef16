//! From the sums of a layer with an `i16` input or result, to that result.

use super::{narrow_rescale, times};
use crate::ir::BinaryOp::{Less, ShiftLeft, ShiftRounding};
use crate::ir::UnaryOp::{Abs, Clamp, ToInt, ToWide};
use crate::ir::{Bounds, Domain, Expr, Scalar};

/// How a sum times its factor is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SumRounding {
    /// As a [`Multiplier`](crate::ir::Multiplier) does. The sums are `i32`.
    Twice,
    /// Once, with ties upward. The sums are `i64`, and the mantissa is a
    /// [short one](super::short_mantissa).
    Upward,
    /// Once, with ties away from zero.
    AwayFromZero,
}

/// The parts of a map that rescales sums. In one that was [read](Self::read), each expression is
/// an operand or a literal.
#[derive(Clone, Debug, PartialEq)]
pub struct SumRescale {
    pub rounding: SumRounding,
    /// Of the sums.
    pub domain: Domain,
    pub sum: Expr,
    pub mantissa: Expr,
    pub exponent: Expr,
    pub zero_point: Expr,
    pub clamp: Bounds,
}

impl SumRescale {
    pub fn formula(&self) -> Expr {
        let sum = self.sum.clone();
        let mantissa = self.mantissa.clone();
        let exponent = self.exponent.clone();
        let rescaled = match self.rounding {
            // Each shift ignores a negative distance.
            SumRounding::Twice => times(sum.with(ShiftLeft, exponent.clone()), mantissa)
                .with(ShiftRounding, exponent * -1),
            SumRounding::Upward => narrow_rescale(sum, mantissa, exponent).apply(ToInt),
            SumRounding::AwayFromZero => {
                let sum = match self.domain {
                    Domain::Wide => sum,
                    _ => sum.apply(ToWide),
                };
                let sign = sum.clone().with(Less, Scalar::Wide(0)).select(-1, 1);
                narrow_rescale(sum.apply(Abs), mantissa, exponent - 16).apply(ToInt) * sign
            }
        };
        (rescaled.clamp((-1 << 20..=1 << 20).into()) + self.zero_point.clone()).clamp(self.clamp)
    }

    /// The inverse of [`Self::formula`].
    pub fn read(expr: &Expr) -> Option<Self> {
        let (expr, clamp) = match expr {
            Expr::Unary(Clamp(bounds), inner) => (&**inner, *bounds),
            _ => (expr, Bounds::NONE),
        };
        let forms = [
            (SumRounding::Twice, Domain::Int),
            (SumRounding::Upward, Domain::Wide),
            (SumRounding::AwayFromZero, Domain::Int),
            (SumRounding::AwayFromZero, Domain::Wide),
        ];
        forms.into_iter().find_map(|(rounding, domain)| {
            let with = |[sum, mantissa, exponent, zero_point]: [Expr; 4], clamp| Self {
                rounding,
                domain,
                sum,
                mantissa,
                exponent,
                zero_point,
                clamp,
            };
            let pattern = with([0, 1, 2, 3].map(Expr::Operand), Bounds::NONE).formula();
            let mut leaves = [None; 4];
            if !bind(&pattern, expr, &mut leaves) {
                return None;
            }
            let leaves = leaves.map(|leaf| leaf.expect("the pattern has all four").clone());
            Some(with(leaves, clamp))
        })
    }
}

/// Whether `expr` is `pattern` with one of the `leaves` for each of its operands, which this fills in.
fn bind<'a>(pattern: &Expr, expr: &'a Expr, leaves: &mut [Option<&'a Expr>]) -> bool {
    match (pattern, expr) {
        (Expr::Operand(index), Expr::Operand(_) | Expr::Literal(_)) => {
            *leaves[*index].get_or_insert(expr) == expr
        }
        (Expr::Literal(_), _) => pattern == expr,
        (Expr::Unary(wanted, pattern), Expr::Unary(op, inner)) => {
            wanted == op && bind(pattern, inner, leaves)
        }
        (Expr::Binary(wanted, first, second), Expr::Binary(op, left, right)) => {
            wanted == op && bind(first, left, leaves) && bind(second, right, leaves)
        }
        (Expr::Select(patterns), Expr::Select(parts)) => {
            let mut pairs = patterns.iter().zip(parts.iter());
            pairs.all(|(pattern, part)| bind(pattern, part, leaves))
        }
        _ => false,
    }
}
