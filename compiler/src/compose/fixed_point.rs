//! TFLite's fixed-point functions of tensors. A result that is needed twice gets a map of its own.

use super::{Composer, x};
use crate::Result;
use crate::formulas::{logistic_table, saturating_shift, times};
use crate::ir::BinaryOp::{And, LessEqual, Max, Min, ShiftLeft, ShiftRight, ShiftRounding};
use crate::ir::{ElementType, Expr, UnaryOp, Value};

/// With 31 fraction bits.
const SQRT_HALF: i32 = 1_518_500_250;

fn zeros(value: Expr) -> Expr {
    value.apply(UnaryOp::LeadingZeros)
}

impl Composer {
    /// `1 / (1 + x)` for `x` in [0, 1), both with 31 fraction bits, by Newton's iteration with 29.
    fn inverse_of_one_plus(&mut self, fraction: Value) -> Result<Value> {
        let half = self.ints(&[fraction], x(0).with(ShiftRight, 1) + (1 << 30))?;
        let mut estimate = self.ints(&[half], times(x(0), -1_010_580_540) + 1_515_870_810)?;
        for _ in 0..3 {
            estimate = self.ints(
                &[estimate, half],
                x(0) + times(x(0), Expr::from(1 << 29) - times(x(1), x(0))) * 4,
            )?;
        }
        self.ints(&[estimate], saturating_shift(x(0), 1))
    }

    /// The inverse of a positive number's mantissa, which is in [1, 2).
    pub fn inverse_mantissa(&mut self, value: Value) -> Result<Value> {
        let fraction = self.ints(
            &[value],
            x(0).with(ShiftLeft, zeros(x(0))).with(And, i32::MAX),
        )?;
        self.inverse_of_one_plus(fraction)
    }

    /// `1 / sqrt(x)` as a mantissa with 31 fraction bits, and a shift to the right.
    pub fn inverse_sqrt(&mut self, value: Value) -> Result<[Value; 2]> {
        // Shifting by pairs of bits brings the argument into [2^27, 2^29).
        let pairs = self.ints(&[value], (zeros(x(0)) - 1).with(ShiftRight, 1) - 1)?;
        let normal = x(0).with(ShiftLeft, x(1) * 2).with(ShiftRight, x(1) * -2);
        let half = self.ints(
            &[value, pairs],
            normal.with(ShiftRight, 1).with(ShiftRounding, 1),
        )?;
        // Newton's iteration, with 28 fraction bits.
        let mut estimate = self.filled(self.ty(half), 1 << 28)?;
        for _ in 0..5 {
            let cube = saturating_shift(times(times(x(0), x(0)), x(0)), 6);
            let next = self.ints(&[estimate, half], times(x(0), 3 << 27) - times(x(1), cube))?;
            estimate = self.ints(&[next], saturating_shift(x(0), 3))?;
        }
        let unless_tiny = |tiny: i32, other: Expr| x(0).with(LessEqual, 1).select(tiny, other);
        let mantissa = unless_tiny(i32::MAX, times(x(2), SQRT_HALF).with(ShiftLeft, x(1) - 11));
        let shift = unless_tiny(0, (Expr::from(11) - x(1)).with(Max, 0));
        Ok([
            self.ints(&[value, pairs, estimate], mantissa)?,
            self.ints(&[value, pairs], shift)?,
        ])
    }

    /// The logarithm of a number from 1 on, from 19 fraction bits to 26.
    pub fn logarithm(&mut self, value: Value) -> Result<Value> {
        const LN_2: i32 = 1_488_522_236;
        const FOURTH_ROOT_OF_HALF: i32 = 1_805_811_301;
        /// Of the rational approximation: its numerator's cube, then three of its denominator's.
        const ALPHA: [i32; 4] = [117_049_297, 127_690_142, 1_057_819_769, 638_450_708];

        // Two ways to write it as `r * 2^power`. The one whose `r` is nearer the middle wins.
        let (first, second) = (zeros(x(0)), zeros(times(x(0), SQRT_HALF)) - 1);
        let [first, second] = [self.ints(&[value], first)?, self.ints(&[value], second)?];
        let scaled = saturating_shift(times(x(0).with(ShiftLeft, x(1) - 1), SQRT_HALF), 1);
        let r = self.ints(
            &[value, first, second],
            scaled.with(Min, saturating_shift(x(0), x(2))),
        )?;
        let power =
            |shift: Expr, quarter: i32| (Expr::from(12) - shift) * (1 << 25) + quarter * (1 << 23);
        let power = self.ints(&[first, second], power(x(0), 1).with(Max, power(x(1), -1)))?;

        let q = self.ints(&[r], (x(0) - FOURTH_ROOT_OF_HALF) * 2)?;
        let square = || times(x(1), x(1));
        let numerator = self.ints(
            &[r, q],
            times(x(1), x(0)) + times(times(x(1), square()), ALPHA[0]),
        )?;
        let middle = x(0).with(ShiftRight, 1) + (FOURTH_ROOT_OF_HALF / 2 + 1);
        let denominator =
            times(middle, x(1) + times(square(), ALPHA[1]) + ALPHA[2]) + times(x(1), ALPHA[3]);
        let denominator = self.ints(&[r, q], denominator)?;
        let inverse = self.inverse_of_one_plus(denominator)?;
        self.ints(
            &[power, numerator, inverse],
            (times(x(0), LN_2) + times(x(1).with(ShiftRounding, 6), x(2))) * 2,
        )
    }

    /// Interpolates an `i16` in a table of 513.
    pub fn interpolate(&mut self, value: Value, table: &[i16]) -> Result<Value> {
        let table = self.constant(ElementType::I16, &[table.len()], table)?;
        let entry = |step: i32| Expr::pick(1, 0, x(0).with(ShiftRight, 7) + (256 + step));
        let expr =
            entry(0) + ((entry(1) - entry(0)) * x(0).with(And, 127) + 64).with(ShiftRight, 7);
        let interpolated = self.map(&[value, table], expr, ElementType::I16)?;
        self.reshape(interpolated, self.shape(value))
    }

    /// The logistic function or the hyperbolic tangent of an `i16`, with 15 fraction bits. Times
    /// `factor / 2^shift`, the argument is in steps of 1/12288.
    pub fn squash(
        &mut self,
        value: Value,
        [factor, shift]: [i32; 2],
        is_tanh: bool,
    ) -> Result<Value> {
        let table = self.table(logistic_table(), 0)?;
        let scaled = self.ints(
            &[value],
            (x(0) * factor + ((1 << shift) >> 1)).with(ShiftRight, shift),
        )?;
        let (size, bits) = (|| x(0).apply(UnaryOp::Abs), if is_tanh { 8 } else { 9 });
        let entry = |step: i32| Expr::pick(1, 0, size().with(ShiftRight, bits) + step);
        let between =
            entry(0) * (1 << bits) + size().with(And, (1 << bits) - 1) * (entry(1) - entry(0));
        let top = if is_tanh { 0xFFFF << 8 } else { 0x7FFF << 10 };
        let upper = self.ints(
            &[scaled, table],
            Expr::from(255 << bits)
                .with(LessEqual, size())
                .select(top, between),
        )?;
        let (offset, mirror, shift) = if is_tanh {
            (-(1 << 23), 1 << 23, 8)
        } else {
            (0, 1 << 25, 10)
        };
        let signed = Expr::from(0)
            .with(LessEqual, x(0))
            .select(x(1) + offset, Expr::from(mirror - 1) - x(1));
        let squashed = self.map(
            &[scaled, upper],
            (signed + (1 << (shift - 1))).with(ShiftRight, shift),
            ElementType::I16,
        )?;
        self.reshape(squashed, self.shape(value))
    }
}
