//! The sum of two tensors, of floats or of quantized bytes.

use super::{Affine, Numbers};
use crate::Result;
use crate::error::ensure_supported;
use crate::ir::{Bounds, ElementType, Epilogue, Expr, Multiplier, Scalar, UnaryOp};

/// The terms of a quantized sum gain 20 fraction bits before they are rescaled.
const FRACTION: i32 = 1 << 20;

/// `x0 + x1` and a clamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addition {
    /// Present if the terms are 8-bit.
    pub scaled: Option<ScaledSum>,
    pub clamp: Bounds,
}

/// Each array holds the two terms' numbers, then the result's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScaledSum {
    pub zero_points: [i32; 3],
    pub multipliers: [Multiplier; 3],
}

impl Addition {
    pub const FLOAT: Self = Self {
        scaled: None,
        clamp: Bounds::NONE,
    };

    /// TFLite's recipe: both terms move to twice the larger scale, and their sum to the result's.
    pub fn quantized(first: Affine, second: Affine, result: Affine) -> Result<Self> {
        let (first_scale, first_zero) = first;
        let (second_scale, second_zero) = second;
        let (result_scale, result_zero) = result;
        let common_scale = 2.0 * f64::from(first_scale.max(second_scale));
        let to_result = common_scale / (f64::from(FRACTION) * f64::from(result_scale));
        ensure_supported!(
            to_result < 1.0,
            "the output's scale {result_scale} is too fine for those of the inputs"
        );
        let to_common = |scale: f32| Multiplier::nearest(f64::from(scale) / common_scale);
        let scaled = ScaledSum {
            zero_points: [first_zero, second_zero, result_zero],
            multipliers: [
                to_common(first_scale)?,
                to_common(second_scale)?,
                Multiplier::nearest(to_result)?,
            ],
        };
        Ok(Self {
            scaled: Some(scaled),
            clamp: Bounds::NONE,
        })
    }

    pub fn formula(&self) -> Expr {
        let sum = match self.scaled {
            None => Expr::Operand(0) + Expr::Operand(1),
            Some(ScaledSum {
                zero_points,
                multipliers,
            }) => {
                let term = |i: usize| {
                    ((Expr::Operand(i) - zero_points[i]) * FRACTION).rescale(multipliers[i])
                };
                (term(0) + term(1)).rescale(multipliers[2]) + zero_points[2]
            }
        };
        sum.clamp(self.clamp)
    }

    /// The addition that `expr` is the formula of.
    pub fn read(expr: &Expr) -> Option<Self> {
        let Numbers {
            literals,
            multipliers,
        } = Numbers::of(expr);
        let scaled = match literals[..] {
            [] => None,
            [
                Scalar::Int(first),
                _,
                Scalar::Int(second),
                _,
                Scalar::Int(last),
            ] => Some(ScaledSum {
                zero_points: [first, second, last],
                multipliers: multipliers.try_into().ok()?,
            }),
            _ => return None,
        };
        let clamp = if let Expr::Unary(UnaryOp::Clamp(bounds), _) = *expr {
            bounds
        } else {
            Bounds::NONE
        };
        let addition = Self { scaled, clamp };
        let formula = addition.formula();
        // A quantized sum has its numbers in the order of its terms, so only a plain one commutes.
        let is_commuted =
            || scaled.is_none() && expr.terms() == formula.terms() && expr.canonical() == formula;
        (formula == *expr || is_commuted()).then_some(addition)
    }

    /// Like [`Self::read`], but only if it suits these types and its numbers are in the range that
    /// [`Self::quantized`] gives for ordinary scales.
    pub fn recognize(expr: &Expr, terms: [ElementType; 2], result: ElementType) -> Option<Self> {
        let addition = Self::read(expr)?;
        let types = [terms[0], terms[1], result];
        let suits = match addition.scaled {
            Some(scaled) => scaled.is_ordinary(types),
            None => types == [ElementType::F32; 3],
        };
        (suits && addition.clamp.check(result.domain()).is_ok()).then_some(addition)
    }

    /// Whether `x0` has the zero point of this layer's result, as a fused sum must.
    pub fn can_follow(&self, layer: &Epilogue) -> bool {
        let zero_point = layer
            .requantization
            .as_ref()
            .map(|requantization| requantization.output_zero);
        zero_point == self.scaled.map(|scaled| scaled.zero_points[0])
    }

    /// The same sum with `x0` and `x1` exchanged.
    pub fn swapped(mut self) -> Self {
        if let Some(scaled) = &mut self.scaled {
            scaled.zero_points.swap(0, 1);
            scaled.multipliers.swap(0, 1);
        }
        self
    }
}

impl ScaledSum {
    /// No factor is vanishingly small, none reaches 1, and none of a term's passes 1/2.
    fn is_ordinary(&self, types: [ElementType; 3]) -> bool {
        let zero_points_fit =
            (0..3).all(|i| types[i].is_byte() && types[i].range().contains(&self.zero_points[i]));
        let is_in_range = |m: &Multiplier| m.check().is_ok() && (-29..=0).contains(&m.exponent);
        let is_at_most_half = |m: &Multiplier| m.exponent < 0 || m.mantissa <= 1 << 30;
        zero_points_fit
            && self.multipliers.iter().all(is_in_range)
            && self.multipliers[..2].iter().all(is_at_most_half)
    }
}
