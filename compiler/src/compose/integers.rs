//! Sums, means and products of integers that do not wrap. The reduced axes become 1.

use super::{Composer, x};
use crate::Result;
use crate::ir::BinaryOp::{Add, And, Equal, Less, Mul, Rem, ShiftLeft, ShiftRight};
use crate::ir::ElementType::I64;
use crate::ir::UnaryOp::{Abs, ToFloat, ToInt, ToWide};
use crate::ir::{Bounds, Expr, Scalar, Size, Value};

pub(super) fn wide(number: i64) -> Expr {
    Scalar::Wide(number).into()
}

pub(super) fn high_half(number: Expr) -> Expr {
    number.with(ShiftRight, wide(32))
}

pub(super) fn low_half(number: Expr) -> Expr {
    number.with(And, wide(0xFFFF_FFFF))
}

pub(super) fn joined(high: Expr, low: Expr) -> Expr {
    high.with(ShiftLeft, wide(32)) + low
}

impl Composer {
    /// The exact sum of `i64`s as `high * 2^32 + low`, where `low` is from 0 to 2^32 - 1.
    fn sum_in_halves(&mut self, value: Value, axes: &[usize]) -> Result<[Value; 2]> {
        // A tensor has fewer than 2^31 elements, so neither half's sum can wrap.
        let highs = self.map(&[value], high_half(x(0)), I64)?;
        let lows = self.map(&[value], low_half(x(0)), I64)?;
        let high = self.reduce(highs, axes, Add)?;
        let low = self.reduce(lows, axes, Add)?;
        Ok([
            self.map(&[high, low], x(0) + high_half(x(1)), I64)?,
            self.map(&[low], low_half(x(0)), I64)?,
        ])
    }

    fn widened_sum(&mut self, value: Value, axes: &[usize]) -> Result<Value> {
        let terms = self.cast(value, I64)?;
        self.reduce(terms, axes, Add)
    }

    /// The exact sum of `i32`s or `i64`s, saturated to their type.
    pub fn saturating_sum(&mut self, value: Value, axes: &[usize]) -> Result<Value> {
        if self.element(value) != I64 {
            let sums = self.widened_sum(value, axes)?;
            return self.narrow_to_i32(sums);
        }
        let halves = self.sum_in_halves(value, axes)?;
        let is_above = wide(i32::MAX.into()).with(Less, x(0));
        let is_below = x(0).with(Less, wide(i32::MIN.into()));
        let sum = is_above.select(
            wide(i64::MAX),
            is_below.select(wide(i64::MIN), joined(x(0), x(1))),
        );
        self.map(&halves, sum, I64)
    }

    /// The exact mean of `i32`s or `i64`s, truncated toward zero.
    pub fn integer_mean(&mut self, value: Value, axes: &[usize]) -> Result<Value> {
        let sizes = self.sizes(value);
        let reduced = (0..sizes.len()).filter(|axis| axes.contains(axis));
        let count = Size::product(reduced.map(|axis| &sizes[axis]));
        let count = count
            .fixed()
            .ok_or_else(|| count.refusal("a mean of integers"))?;
        let count = || wide(count);
        if self.element(value) != I64 {
            let sums = self.widened_sum(value, axes)?;
            return self.map_i32(&[sums], (x(0) / count()).apply(ToInt));
        }
        // Long division in two digits. Both quotients are truncated toward zero, and the second has
        // the sign of `rest`.
        let [high, low] = self.sum_in_halves(value, axes)?;
        let rest = self.map(&[high, low], joined(x(0).with(Rem, count()), x(1)), I64)?;
        let quotient = joined(x(0) / count(), x(1) / count());
        // A positive remainder of a negative sum means that the quotient was rounded down.
        let is_too_low = x(0).with(Less, wide(0)) * wide(0).with(Less, x(1).with(Rem, count()));
        self.map(&[high, rest], quotient + is_too_low.apply(ToWide), I64)
    }

    /// The exact product of `i32`s or `i64`s, saturated to their type.
    pub fn saturating_product(&mut self, value: Value, axes: &[usize]) -> Result<Value> {
        let element = self.element(value);
        let [min, max]: [Expr; 2] = if element == I64 {
            [i64::MIN, i64::MAX].map(wide)
        } else {
            [i32::MIN, i32::MAX].map(Expr::from)
        };
        let wrapped = self.reduce(value, axes, Mul)?;
        let factors = self.map_f32(&[value], x(0).apply(ToFloat))?;
        let estimate = self.reduce(factors, axes, Mul)?;
        // Wrapping is off by a multiple of the type's range, far more than the estimate's error. An
        // estimate is only NaN if a factor is 0, and then nothing has wrapped.
        let quarter_range = (1_u64 << (8 * element.size() - 2)) as f32;
        let has_wrapped =
            Expr::from(quarter_range).with(Less, (x(1) - x(0).apply(ToFloat)).apply(Abs));
        let bound = x(1).with(Less, 0.0).select(min, max);
        self.map(
            &[wrapped, estimate],
            has_wrapped.select(bound, x(0)),
            element,
        )
    }

    /// The absolute value of each `i32` or `i64`, saturated to its type.
    pub fn saturating_abs(&mut self, value: Value) -> Result<Value> {
        let element = self.element(value);
        let number = |number| Scalar::of(element.domain(), number);
        // Only the type's minimum stays negative, and one less than it wraps to the maximum.
        let magnitude = || x(0).apply(Abs);
        self.map(
            &[value],
            magnitude()
                .with(Less, number(0))
                .select(x(0) - number(1), magnitude()),
            element,
        )
    }

    /// The square of each `i32` or `i64`, saturated to its type.
    pub fn saturating_square(&mut self, value: Value) -> Result<Value> {
        let element = self.element(value);
        let (max, root): (Expr, f64) = if element == I64 {
            (wide(i64::MAX), i64::MAX.isqrt() as f64)
        } else {
            (i32::MAX.into(), i32::MAX.isqrt().into())
        };
        let fits = x(0)
            .clamp(Bounds {
                low: -root,
                high: root,
            })
            .with(Equal, x(0));
        self.map(&[value], fits.select(x(0) * x(0), max), element)
    }
}
