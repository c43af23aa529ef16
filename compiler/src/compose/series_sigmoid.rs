//! The logistic function and the hyperbolic tangent of an `i16`, in the 16-bit arithmetic of gemmlowp.
//! LiteRT's integer LSTM has these, and their last bits differ from those of TFLite Micro's table.

use super::fixed_point::{RECIPROCAL_OFFSET, RECIPROCAL_SLOPE};
use super::{Composer, Sigmoid, placeholders, x};
use crate::Result;
use crate::formulas::exponential::{EXP_OF_MINUS_EIGHTH, POWERS, THIRD};
use crate::ir::BinaryOp::{And, Less, Min, ShiftLeft, ShiftRight};
use crate::ir::ElementType::I16;
use crate::ir::UnaryOp::Abs;
use crate::ir::{Expr, Value};

/// With 15 fraction bits.
const ONE: i32 = 1 << 15;

/// With the 13 fraction bits of a reciprocal.
const RECIPROCAL_ONE: i32 = 1 << 13;

/// A constant of 32 bits, rounded to 16.
const fn short(constant: i32) -> i32 {
    (constant + (1 << 15)) >> 16
}

/// Divides by `2^bits`, with ties upward.
fn shifted(value: Expr, bits: i32) -> Expr {
    (value + (1 << (bits - 1))).with(ShiftRight, bits)
}

/// The product of two numbers, of which one has 15 fraction bits.
fn times(a: Expr, b: impl Into<Expr>) -> Expr {
    shifted(a * b.into(), 15)
}

impl Composer {
    /// The argument has from 9 to 15 `fraction_bits`, and the result 15.
    pub fn sigmoid_by_series(
        &mut self,
        value: Value,
        fraction_bits: i32,
        function: Sigmoid,
    ) -> Result<Value> {
        // tanh(x) = 2 logistic(2x) - 1, and one fraction bit less doubles the argument.
        let fraction_bits = fraction_bits - i32::from(function == Sigmoid::Tanh);
        let exponential = self.exp_of_minus_magnitude(value, fraction_bits)?;
        let doubled = self.two_over_one_plus(exponential)?;

        let [argument, twice_logistic] = placeholders();
        let (of_magnitude, at_zero, mirror) = match function {
            Sigmoid::Logistic => (twice_logistic * 2, ONE / 2, ONE - 1),
            Sigmoid::Tanh => ((twice_logistic - RECIPROCAL_ONE) * 4, 0, 0),
        };
        let positive = of_magnitude.with(Min, ONE - 1);
        let negative = Expr::from(mirror) - positive.clone();
        let signed = argument.clone().with(Less, 0).select(negative, positive);
        self.map(&[value, doubled], argument.select(signed, at_zero), I16)
    }

    /// `exp(-|x|)` with 15 fraction bits, for any `x` but 0. It splits the magnitude into whole
    /// quarters and a rest in (0, 1/4], and multiplies their exponentials.
    fn exp_of_minus_magnitude(&mut self, value: Value, fraction_bits: i32) -> Result<Value> {
        let quarter = 1 << (fraction_bits - 2);
        let mut below = x(0).apply(Abs) - 1;
        // No power is for 32 or more, and that for 16 is 0 already.
        let greatest = (32 << fraction_bits) - 1;
        if greatest < i16::MAX.into() {
            below = below.with(Min, greatest);
        }

        // Four terms of the Taylor series around -1/8.
        let rest = (below.clone().with(And, quarter - 1) + 1).with(ShiftLeft, 15 - fraction_bits);
        let distance = self.map_i32(&[value], Expr::from(ONE / 8) - rest)?;
        let square = || times(x(0), x(0));
        let cubic_and_fourth = shifted(times(square(), square()), 2) + times(square(), x(0));
        let higher_terms = shifted(times(cubic_and_fourth, short(THIRD)) + square(), 1);
        let centre = short(EXP_OF_MINUS_EIGHTH);
        let series = (times(x(0) + higher_terms, centre) + centre).with(Min, ONE - 1);
        let of_rest = self.map_i32(&[distance], series)?;

        let mut product = x(1);
        for (bit, power) in POWERS.into_iter().enumerate() {
            if quarter << bit < ONE {
                let is_set = below.clone().with(And, quarter << bit);
                product = times(product, is_set.select(short(power), ONE));
            }
        }
        self.map_i32(&[value, of_rest], product)
    }

    /// `2 / (1 + x)` with 13 fraction bits, by Newton's iteration. `x` is in [0, 1), and has 15.
    fn two_over_one_plus(&mut self, fraction: Value) -> Result<Value> {
        let half = self.map_i32(&[fraction], (x(0) + ONE).with(ShiftRight, 1))?;
        let line = times(x(0), short(RECIPROCAL_SLOPE)) + short(RECIPROCAL_OFFSET);
        let mut estimate = self.map_i32(&[half], line)?;
        for _ in 0..3 {
            let error = Expr::from(RECIPROCAL_ONE) - times(x(1), x(0));
            estimate = self.map_i32(&[estimate, half], x(0) + times(x(0), error) * 4)?;
        }
        Ok(estimate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::evaluate;
    use crate::ir::{Data, Op, TensorType};

    #[test]
    fn both_functions_are_close_to_the_true_ones_at_every_scale() {
        let arguments = Vec::from_iter((i16::MIN..=i16::MAX).step_by(257).chain(-1..=1));
        for fraction_bits in 9..=15 {
            let mut composer = Composer::default();
            let ty = TensorType::new(I16, [arguments.len()]);
            let input = composer.add(Op::Input, &[], ty).unwrap();
            for function in [Sigmoid::Logistic, Sigmoid::Tanh] {
                let result = composer.sigmoid_by_series(input, fraction_bits, function);
                composer.graph.add_output("", result.unwrap());
            }
            let results = evaluate(&composer.graph, &[Data::new(&arguments).bytes()]).unwrap();
            for (index, &argument) in arguments.iter().enumerate() {
                let real = f64::from(argument) / f64::from(1 << fraction_bits);
                let exact = [1.0 / (1.0 + (-real).exp()), real.tanh()];
                for (result, exact) in results.iter().zip(exact) {
                    let found = f64::from(result.elements::<i16>()[index]) / f64::from(ONE);
                    assert!((found - exact).abs() < 5e-4, "{found} of {real}");
                }
            }
        }
    }
}
