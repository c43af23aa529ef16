//! Random numbers. Each is a hash of the generator's state, of its node and of its position, so maps
//! compute them, in any order and alike on every target.

use std::f32::consts::TAU;

use super::{Composer, Nan, Scan, x};
use crate::Result;
use crate::ir::BinaryOp::{Add, And, LessEqual, Max, ShiftRight};
use crate::ir::ElementType::{F32, F64, I64};
use crate::ir::UnaryOp::{Abs, Cos, Exp, Log, Scramble, Sqrt, ToDouble, ToFloat, ToInt, ToWide};
use crate::ir::{Data, Expr, Op, Scalar, Size, TensorType, Value};

/// 2^64 divided by the golden ratio. Its multiples are far apart.
const STRIDE: Scalar = Scalar::Wide(0x9E37_79B9_7F4A_7C15_u64.cast_signed());

/// As many random bits as an `f32` holds.
const BITS: i64 = 24;

/// The key of one of the many streams that branch off a key.
fn branch(key: Expr, index: Expr) -> Expr {
    (key + index * STRIDE + STRIDE).apply(Scramble)
}

/// From 0 to below 1, by the bits of `x0` from `first` on.
fn fraction(first: i64) -> Expr {
    let bits = x(0)
        .with(ShiftRight, Scalar::Wide(first))
        .with(And, Scalar::Wide((1 << BITS) - 1));
    bits.apply(ToInt).apply(ToFloat) * 0.5_f32.powi(BITS as i32)
}

impl Composer {
    /// An `i64` that differs with each run and each call. So it does with any `iterations`, which are
    /// the `i64` counters of the loops around the node.
    pub fn noise_key(&mut self, iterations: &[Value]) -> Result<Value> {
        let state = match self.graph.generator() {
            Some(state) => state,
            None => self.add(
                Op::State(Data::new(&[0_i64])),
                &[],
                TensorType::new(I64, []),
            )?,
        };
        self.graph.set_generator(state);
        self.draws += 1;
        let own = branch(x(0).apply(Scramble), Scalar::Wide(self.draws).into());
        let mut key = self.map(&[state], own, I64)?;
        for &iteration in iterations {
            key = self.map(&[key, iteration], branch(x(0), x(1)), I64)?;
        }
        Ok(key)
    }

    /// Has each run advance the generator, if there is one. It comes after all other nodes.
    pub fn finish_noise(&mut self) -> Result<()> {
        if let Some(state) = self.graph.generator() {
            self.name = "generator".to_owned();
            let next = self.map(&[state], x(0) + STRIDE, I64)?;
            self.graph.store_in(state, next);
        }
        Ok(())
    }

    /// Floats from 0 to below 1.
    pub fn uniform(&mut self, key: Value, shape: &[Size]) -> Result<Value> {
        self.random_floats(key, shape, fraction(0))
    }

    /// Floats with the mean 0 and the variance 1, by Box and Muller's method.
    pub fn normal(&mut self, key: Value, shape: &[Size]) -> Result<Value> {
        let radius = ((Expr::from(1.0) - fraction(0)).apply(Log) * -2.0).apply(Sqrt);
        self.random_floats(key, shape, radius * (fraction(32) * TAU).apply(Cos))
    }

    /// A function of the 64 random bits of each element.
    fn random_floats(&mut self, mut key: Value, shape: &[Size], function: Expr) -> Result<Value> {
        TensorType::new(I64, shape).check()?;
        let along_axis = branch(x(0), x(1).apply(ToWide));
        let mut axes = Vec::from_iter((0..shape.len()).filter(|&axis| !shape[axis].is(1)));
        let last = axes.pop();
        for axis in axes {
            let indices = self.iota(shape, axis)?;
            key = self.map(&[key, indices], along_axis.clone(), I64)?;
        }
        // The elements' own keys would take twice the room of the result.
        let floats = match last {
            Some(axis) => {
                let indices = self.iota(shape, axis)?;
                self.map(&[key, indices], function.substituted(0, &along_axis), F32)?
            }
            None => self.map(&[key], function, F32)?,
        };
        self.reshape(floats, shape)
    }

    /// For each row of `[rows, classes]`, `samples` classes as `i32`. A class's chance follows the
    /// exponential of its logit, and is 0 if that is not finite.
    pub fn multinomial(&mut self, key: Value, logits: Value, samples: usize) -> Result<Value> {
        let [rows, classes] = self.ty(logits).axis_sizes()?;
        // In `f32`, a running sum would lose the rare classes of a vocabulary.
        let logits = self.cast(logits, F64)?;
        let is_finite = || x(0).apply(Abs).with(LessEqual, Scalar::Double(f64::MAX));
        let finite = self.map(
            &[logits],
            is_finite().select(x(0), Scalar::Double(f64::MIN)),
            F64,
        )?;
        let best = self.extreme(finite, &[1], Max, Nan::Skipped)?;
        let weights = self.map(&[finite, best], (x(0) - x(1)).apply(Exp), F64)?;
        let forward = Scan {
            is_exclusive: false,
            is_reversed: false,
        };
        let sums = self.running_sums(weights, 1, forward)?;
        let sums = self.reshape(sums, sizes![&rows, 1, &classes])?;
        let totals = self.part(sums, 2, &(classes - 1), &Size::ONE)?;

        let fractions = self.uniform(key, &sizes![&rows, samples, 1])?;
        let is_passed = x(0).with(LessEqual, x(1).apply(ToDouble) * x(2));
        let passed = self.map_i32(&[sums, fractions, totals], is_passed)?;
        let chosen = self.reduce_rows(passed, Add)?;
        self.reshape(chosen, sizes![rows, samples])
    }
}
