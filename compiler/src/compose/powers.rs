//! Powers in which the base or the exponent is an integer. An `f32` has too few digits to stand for
//! one.

use super::integers::wide;
use super::{Composer, placeholders, x};
use crate::Result;
use crate::ir::BinaryOp::{And, Equal, Less, LessEqual, Max, Pow, ShiftLeft, ShiftRight};
use crate::ir::ElementType::{F32, F64, I32, I64};
use crate::ir::UnaryOp::{Abs, Floor, Log, ToFloat, ToWide};
use crate::ir::{Bounds, Expr, Scalar, Value};

/// The fraction bits of the fixed-point numbers in this file, which leave room for numbers below
/// 128.
const FRACTION_BITS: i64 = 56;
const ONE: i64 = 1 << FRACTION_BITS;
const LN_2: i64 = 49_946_518_145_322_874;
const LOG2_E: i64 = 103_957_133_576_908_769;

fn fixed(real: Expr) -> Expr {
    (real * ONE as f32).apply(ToWide)
}

/// The product of two fixed-point numbers, from their halves so that no part wraps.
fn fixed_product(a: Expr, b: Expr) -> Expr {
    let high = |number: &Expr| number.clone().with(ShiftRight, wide(FRACTION_BITS / 2));
    let low = |number: &Expr| {
        number
            .clone()
            .with(And, wide((1 << (FRACTION_BITS / 2)) - 1))
    };
    high(&a) * high(&b) + high(&(high(&a) * low(&b) + low(&a) * high(&b)))
}

/// `number * 2^bits`, where `bits` may be negative. Each shift ignores a negative distance.
fn shifted(number: Expr, bits: Expr) -> Expr {
    number
        .with(ShiftLeft, bits.clone())
        .with(ShiftRight, wide(0) - bits)
}

impl Composer {
    /// The result has the type of the base, which is a float, `i32` or `i64`. An integer is truncated
    /// toward zero.
    pub fn power(&mut self, base: Value, exponent: Value) -> Result<Value> {
        match (self.element(base), self.element(exponent)) {
            (F32, F32) => self.map_f32(&[base, exponent], x(0).with(Pow, x(1))),
            (own, other) if own == F64 || other == F64 => {
                let operands = [self.cast(base, F64)?, self.cast(exponent, F64)?];
                let power = self.map(&operands, x(0).with(Pow, x(1)), F64)?;
                self.cast(power, own)
            }
            (F32, _) => self.float_to_integer_power(base, exponent),
            (_, F32) => self.integer_to_float_power(base, exponent),
            _ => self.integer_power(base, exponent),
        }
    }

    /// Whether a value is constant, and each of its elements passes a test.
    fn is_always(&mut self, value: Value, test: fn(f64) -> bool) -> bool {
        let element = self.element(value);
        self.evaluated(value)
            .is_some_and(|data| data.scalars(element).into_iter().map(f64::from).all(test))
    }

    fn float_to_integer_power(&mut self, base: Value, exponent: Value) -> Result<Value> {
        let rounded = self.cast(exponent, F32)?;
        let power = self.power(base, rounded)?;
        if self.is_always(exponent, |exponent| {
            exponent.abs() <= f64::from(1 << f32::MANTISSA_DIGITS)
        }) {
            return Ok(power);
        }
        // Rounding may have made an odd exponent even.
        let one = Scalar::of(self.element(exponent).domain(), 1);
        let is_negative = x(0).with(Less, 0.0) * x(1).with(And, one).with(Equal, one);
        self.map_f32(
            &[base, exponent, power],
            is_negative.select(x(2).apply(Abs) * -1.0, x(2)),
        )
    }

    /// The result wraps. With a negative exponent, every base but 1 and -1 gives 0.
    fn integer_power(&mut self, base: Value, exponent: Value) -> Result<Value> {
        let element = self.element(base);
        let common = if self.element(exponent) == I64 {
            I64
        } else {
            element
        };
        let operands = [self.cast(base, common)?, self.cast(exponent, common)?];
        // Only the parity counts for 1 and -1, and `Pow` would give 0 for their negative exponents.
        let one = Scalar::of(common.domain(), 1);
        let reduced = x(0)
            .apply(Abs)
            .with(Equal, one)
            .select(x(1).with(And, one), x(1));
        let power = self.map(&operands, x(0).with(Pow, reduced), common)?;
        self.cast(power, element)
    }

    fn integer_to_float_power(&mut self, base: Value, exponent: Value) -> Result<Value> {
        let element = self.element(base);
        // Every larger float is even too, whereas the greatest `i64` is odd.
        let limit = (1_i64 << 62) as f64;
        let whole = self.map(
            &[exponent],
            x(0).clamp(Bounds {
                low: -limit,
                high: limit,
            })
            .apply(ToWide),
            I64,
        )?;
        let whole_power = self.integer_power(base, whole)?;
        if self.is_always(exponent, |exponent| exponent.fract() == 0.0) {
            return Ok(whole_power);
        }
        let base = self.cast(base, I64)?;
        let power = self.fractional_power(base, exponent)?;
        let power = if element == I32 {
            self.narrow_to_i32(power)?
        } else {
            power
        };
        let operands = [base, exponent, whole_power, power];
        let [base, exponent, whole_power, power] = placeholders();
        let is_whole = exponent.clone().apply(Floor).with(Equal, exponent);
        // A negative base has no fractional power.
        let zero = Scalar::of(element.domain(), 0);
        let fractional = wide(0).with(Less, base).select(power, zero);
        self.map(&operands, is_whole.select(whole_power, fractional), element)
    }

    /// A positive `i64` to an `f32` power, as `2^(exponent * log2(base))` to 48 bits. It saturates.
    fn fractional_power(&mut self, base: Value, exponent: Value) -> Result<Value> {
        /// More than the error of the logarithm, so that a result that is a whole number is not
        /// truncated to the one below.
        const MARGIN: i64 = 1 << 7;

        let base = self.map(&[base], x(0).with(Max, wide(1)), I64)?;
        let estimate = self.map_f32(
            &[base],
            x(0).apply(ToFloat).apply(Log) * std::f32::consts::LOG2_E,
        )?;
        let logarithm = self.refined_log2(base, estimate)?;
        // Beyond these, every base but 1 gives 0 or saturates.
        let exponent = self.map_f32(
            &[exponent],
            x(0).clamp(Bounds {
                low: -1.0,
                high: 64.0,
            }),
        )?;
        let factor = self.map(&[exponent], fixed(x(0)), I64)?;
        let bits = self.map(
            &[factor, logarithm],
            fixed_product(x(0), x(1)) + wide(MARGIN),
            I64,
        )?;
        let fraction = self.map(&[bits], x(0).with(And, wide(ONE - 1)), I64)?;
        let mantissa = self.exp2_of_fraction(fraction)?;

        let operands = [mantissa, bits, exponent, estimate, base];
        let [mantissa, bits, exponent, estimate, base] = placeholders();
        let whole_bits = bits.clone().with(ShiftRight, wide(FRACTION_BITS));
        let power = shifted(mantissa, whole_bits - wide(FRACTION_BITS));
        // The estimate tells where `bits` itself has wrapped.
        let saturates = wide(63 * ONE)
            .with(LessEqual, bits)
            .with(Max, Expr::from(64.0).with(Less, exponent * estimate));
        let power = base
            .with(Equal, wide(1))
            .select(wide(1), saturates.select(wide(i64::MAX), power));
        self.map(&operands, power, I64)
    }

    /// The fixed-point logarithm of a positive `i64`, from an `f32` estimate of it.
    fn refined_log2(&mut self, number: Value, estimate: Value) -> Result<Value> {
        // `number / 2^estimate` is `1 + rest`, where `rest` is tiny.
        let above = || x(0).apply(Floor) + 1.0;
        let fraction = self.map(&[estimate], fixed(above()) - fixed(x(0)), I64)?;
        let factor = self.exp2_of_fraction(fraction)?;
        let scaled = self.map(
            &[estimate, number],
            shifted(x(1), wide(FRACTION_BITS) - above().apply(ToWide)),
            I64,
        )?;
        let rest = self.map(
            &[scaled, factor],
            fixed_product(x(0), x(1)) - wide(ONE),
            I64,
        )?;
        // Of the series of `ln(1 + rest)`, only the first term needs more digits than a float has.
        let real = self.map_f32(&[rest], x(0).apply(ToFloat) / ONE as f32)?;
        let natural = self.map(
            &[rest, real],
            x(0) + fixed(x(1) * x(1) * (x(1) / 3.0 - 0.5)),
            I64,
        )?;
        self.map(
            &[estimate, natural],
            fixed(x(0)) + fixed_product(x(1), wide(LOG2_E)),
            I64,
        )
    }

    /// 2 to a fixed-point power from 0 to 1, by its Taylor series.
    fn exp2_of_fraction(&mut self, fraction: Value) -> Result<Value> {
        /// The next term is below the last bit.
        const DEGREE: i64 = 16;

        let argument = self.map(&[fraction], fixed_product(x(0), wide(LN_2)), I64)?;
        let mut sum = self.constant(I64, &[], &[ONE])?;
        for term in (1..=DEGREE).rev() {
            sum = self.map(
                &[sum, argument],
                fixed_product(x(0), x(1)) / wide(term) + wide(ONE),
                I64,
            )?;
        }
        Ok(sum)
    }
}
