//! TFLite's fixed-point functions of tensors. An expression is a tree, so an intermediate result
//! that is used twice gets a map of its own.

use super::{Composer, placeholders, x};
use crate::Result;
use crate::formulas::{logistic_table, saturating_shift, times};
use crate::ir::BinaryOp::{And, LessEqual, Max, Min, ShiftLeft, ShiftRight, ShiftRounding};
use crate::ir::{ElementType, Expr, UnaryOp, Value};

/// With 31 fraction bits.
const SQRT_HALF: i32 = 1_518_500_250;

/// 48/17 and -32/17 with 29 fraction bits: the line from which Newton's iteration finds a reciprocal.
pub(super) const RECIPROCAL_OFFSET: i32 = 1_515_870_810;
pub(super) const RECIPROCAL_SLOPE: i32 = -1_010_580_540;

fn leading_zeros(value: Expr) -> Expr {
    value.apply(UnaryOp::LeadingZeros)
}

/// The two S-shaped functions, which share a table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sigmoid {
    Logistic,
    Tanh,
}

/// `factor / 2^shift`, which brings a stored number to units of 1/12288.
#[derive(Clone, Copy)]
pub(crate) struct ArgumentScale {
    pub factor: i32,
    pub shift: i32,
}

impl ArgumentScale {
    /// For a number whose scale is `2^power`.
    pub fn power_of_two(power: i32) -> Self {
        // 12288 is 3 * 2^12.
        let left = 12 + power;
        Self {
            factor: 3 << left.max(0),
            shift: (-left).max(0),
        }
    }
}

impl Composer {
    /// `1 / (1 + x)` for `x` in [0, 1), both with 31 fraction bits. Newton's iteration runs with
    /// 29.
    fn inverse_of_one_plus(&mut self, fraction: Value) -> Result<Value> {
        let half = self.map_i32(&[fraction], x(0).with(ShiftRight, 1) + (1 << 30))?;
        let line = times(x(0), RECIPROCAL_SLOPE) + RECIPROCAL_OFFSET;
        let mut estimate = self.map_i32(&[half], line)?;
        for _ in 0..3 {
            estimate = self.map_i32(
                &[estimate, half],
                x(0) + times(x(0), Expr::from(1 << 29) - times(x(1), x(0))) * 4,
            )?;
        }
        self.map_i32(&[estimate], saturating_shift(x(0), 1))
    }

    /// The inverse of a positive number's mantissa, which is in [1, 2).
    pub fn inverse_mantissa(&mut self, value: Value) -> Result<Value> {
        let fraction = self.map_i32(
            &[value],
            x(0).with(ShiftLeft, leading_zeros(x(0)))
                .with(And, i32::MAX),
        )?;
        self.inverse_of_one_plus(fraction)
    }

    /// `1 / sqrt(x)` as a mantissa with 31 fraction bits, and a shift to the right.
    pub fn inverse_sqrt(&mut self, value: Value) -> Result<[Value; 2]> {
        // Shifting by pairs of bits brings the argument into [2^27, 2^29).
        let pairs = self.map_i32(&[value], (leading_zeros(x(0)) - 1).with(ShiftRight, 1) - 1)?;
        let normal = x(0).with(ShiftLeft, x(1) * 2).with(ShiftRight, x(1) * -2);
        let half = self.map_i32(
            &[value, pairs],
            normal.with(ShiftRight, 1).with(ShiftRounding, 1),
        )?;
        // Newton's iteration, with 28 fraction bits.
        let mut estimate = self.filled(self.ty(half), 1 << 28)?;
        for _ in 0..5 {
            let cube = saturating_shift(times(times(x(0), x(0)), x(0)), 6);
            let next = self.map_i32(&[estimate, half], times(x(0), 3 << 27) - times(x(1), cube))?;
            estimate = self.map_i32(&[next], saturating_shift(x(0), 3))?;
        }
        let unless_tiny = |tiny: i32, other: Expr| x(0).with(LessEqual, 1).select(tiny, other);
        let mantissa = unless_tiny(i32::MAX, times(x(2), SQRT_HALF).with(ShiftLeft, x(1) - 11));
        let shift = unless_tiny(0, (Expr::from(11) - x(1)).with(Max, 0));
        Ok([
            self.map_i32(&[value, pairs, estimate], mantissa)?,
            self.map_i32(&[value, pairs], shift)?,
        ])
    }

    /// The natural logarithm of a number of at least 1. The argument has 19 fraction bits, and the
    /// result 26.
    pub fn logarithm(&mut self, value: Value) -> Result<Value> {
        const LN_2: i32 = 1_488_522_236;
        const FOURTH_ROOT_OF_HALF: i32 = 1_805_811_301;
        // The coefficients of a rational approximation.
        const NUMERATOR_CUBIC: i32 = 117_049_297;
        const DENOMINATOR_SQUARE: i32 = 127_690_142;
        const DENOMINATOR_CONSTANT: i32 = 1_057_819_769;
        const DENOMINATOR_LINEAR: i32 = 638_450_708;

        // Two ways to write it as `r * 2^power`. The one whose `r` is nearer the middle wins.
        let first = leading_zeros(x(0));
        let second = leading_zeros(times(x(0), SQRT_HALF)) - 1;
        let first = self.map_i32(&[value], first)?;
        let second = self.map_i32(&[value], second)?;
        let scaled = saturating_shift(times(x(0).with(ShiftLeft, x(1) - 1), SQRT_HALF), 1);
        let r = self.map_i32(
            &[value, first, second],
            scaled.with(Min, saturating_shift(x(0), x(2))),
        )?;
        let power =
            |shift: Expr, quarter: i32| (Expr::from(12) - shift) * (1 << 25) + quarter * (1 << 23);
        let power = self.map_i32(&[first, second], power(x(0), 1).with(Max, power(x(1), -1)))?;

        let q = self.map_i32(&[r], (x(0) - FOURTH_ROOT_OF_HALF) * 2)?;
        let square = || times(x(1), x(1));
        let numerator = self.map_i32(
            &[r, q],
            times(x(1), x(0)) + times(times(x(1), square()), NUMERATOR_CUBIC),
        )?;
        let middle = x(0).with(ShiftRight, 1) + (FOURTH_ROOT_OF_HALF / 2 + 1);
        let denominator = times(
            middle,
            x(1) + times(square(), DENOMINATOR_SQUARE) + DENOMINATOR_CONSTANT,
        ) + times(x(1), DENOMINATOR_LINEAR);
        let denominator = self.map_i32(&[r, q], denominator)?;
        let inverse = self.inverse_of_one_plus(denominator)?;
        self.map_i32(
            &[power, numerator, inverse],
            (times(x(0), LN_2) + times(x(1).with(ShiftRounding, 6), x(2))) * 2,
        )
    }

    /// Looks up an `i16` in a table of 513 entries, with linear interpolation.
    pub fn interpolate(&mut self, value: Value, table: &[i16]) -> Result<Value> {
        let table = self.constant(ElementType::I16, &[table.len()], table)?;
        let entry = |step: i32| Expr::pick(1, 0, x(0).with(ShiftRight, 7) + (256 + step));
        let expr =
            entry(0) + ((entry(1) - entry(0)) * x(0).with(And, 127) + 64).with(ShiftRight, 7);
        let interpolated = self.map(&[value, table], expr, ElementType::I16)?;
        self.reshape(interpolated, self.shape(value))
    }

    /// The logistic function or the hyperbolic tangent of an `i16`, with 15 fraction bits.
    pub fn sigmoid_i16(
        &mut self,
        value: Value,
        scale: ArgumentScale,
        function: Sigmoid,
    ) -> Result<Value> {
        let table = self.table(logistic_table(), 0)?;
        let rounding = (1 << scale.shift) >> 1;
        let argument = (x(0) * scale.factor + rounding).with(ShiftRight, scale.shift);
        let argument = self.map_i32(&[value], argument)?;

        // The table has the logistic function of positive numbers, and tanh(x) = 2 logistic(2x) -
        // 1.
        let (step_bits, saturated) = match function {
            Sigmoid::Tanh => (8, 0xFFFF << 8),
            Sigmoid::Logistic => (9, 0x7FFF << 10),
        };
        let magnitude = || x(0).apply(UnaryOp::Abs);
        let entry = |step: i32| Expr::pick(1, 0, magnitude().with(ShiftRight, step_bits) + step);
        let fraction = magnitude().with(And, (1 << step_bits) - 1);
        let interpolated = entry(0) * (1 << step_bits) + fraction * (entry(1) - entry(0));
        let is_past_table = Expr::from(255 << step_bits).with(LessEqual, magnitude());
        let of_magnitude = is_past_table.select(saturated, interpolated);
        let operands = [argument, self.map_i32(&[argument, table], of_magnitude)?];

        // A negative argument mirrors the result.
        let [argument, of_magnitude] = placeholders();
        let (offset, mirror, shift) = match function {
            Sigmoid::Tanh => (-(1 << 23), 1 << 23, 8),
            Sigmoid::Logistic => (0, 1 << 25, 10),
        };
        let positive = of_magnitude.clone() + offset;
        let negative = Expr::from(mirror - 1) - of_magnitude;
        let signed = Expr::from(0)
            .with(LessEqual, argument)
            .select(positive, negative);
        let rounded = (signed + (1 << (shift - 1))).with(ShiftRight, shift);
        let result = self.map(&operands, rounded, ElementType::I16)?;
        self.reshape(result, self.shape(value))
    }
}
