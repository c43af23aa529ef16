//! The loop over time of one direction of a recurrent layer.

use std::ops::Range;

use super::quantized_weights::QuantizedWeights;
use crate::Result;
use crate::compose::{Composer, LoopResults, ProductOptions, x};
use crate::ir::BinaryOp::{Less, LessEqual, Max};
use crate::ir::ElementType::F32;
use crate::ir::{Bounds, Expr, Size, TensorType, Trips, Value};

/// A matrix with a row for each output.
#[derive(Clone, Copy)]
pub(super) enum Weights {
    Real(Value),
    /// Only an LSTM has these, and it multiplies by all its gates at once.
    Quantized(QuantizedWeights),
}

impl Weights {
    fn product(self, composer: &mut Composer, rows: Value, bias: Value) -> Result<Value> {
        match self {
            Self::Real(weights) => {
                let [outputs, _] = composer.ty(weights).dimensions()?;
                let result = TensorType::new(F32, sizes![composer.ty(rows).size(0), outputs]);
                composer.matmul(rows, weights, Some(bias), result, ProductOptions::default())
            }
            Self::Quantized(weights) => weights.product(composer, rows, bias),
        }
    }
}

/// What a step needs in one direction. Each tensor has a row of `width` for each gate.
pub(super) struct Step {
    pub width: usize,
    pub weights: Weights,
    pub bias: Value,
    pub peepholes: Option<Value>,
    /// Each is a function of `x0`.
    pub activations: Vec<Expr>,
    pub clip: Bounds,
    /// Whether it has the default activations, and neither a clip nor peepholes, as a cell does.
    pub is_plain: bool,
}

impl Step {
    /// Some gates of a row for each item of the batch.
    pub fn gates(
        &self,
        composer: &mut Composer,
        sums: Value,
        gates: Range<usize>,
    ) -> Result<Value> {
        composer.slice(sums, 1, gates.start * self.width..gates.end * self.width)
    }

    /// What the hidden state adds to some gates.
    pub fn recurrence(
        &self,
        composer: &mut Composer,
        hidden: Value,
        gates: Range<usize>,
    ) -> Result<Value> {
        let rows = gates.start * self.width..gates.end * self.width;
        let weights = match self.weights {
            Weights::Real(all) => Weights::Real(composer.slice(all, 0, rows.clone())?),
            quantized => quantized,
        };
        let bias = composer.slice(self.bias, 0, rows)?;
        weights.product(composer, hidden, bias)
    }

    pub fn activated(&self, function: usize, sum: Expr) -> Expr {
        self.activations[function].substituted(0, &sum.clamp(self.clip))
    }
}

/// Takes the input's part of the gates and the states, and returns the next states. The hidden
/// state is the first.
pub(super) type NextStates<'a> =
    &'a dyn Fn(&mut Composer, &Step, Value, &[Value]) -> Result<Vec<Value>>;

pub(super) struct Recurrence<'a> {
    pub is_reversed: bool,
    /// Whether the node has an output for the hidden state at each step.
    pub gives_sequence: bool,
    pub input_weights: Weights,
    pub input_bias: Value,
    pub step: Step,
    pub next_states: NextStates<'a>,
}

impl Recurrence<'_> {
    /// `sequence` is `[steps, batch, depth]`, and `lengths` is a checked column.
    pub fn run(
        &self,
        composer: &mut Composer,
        mut sequence: Value,
        first: &[Value],
        lengths: Option<Value>,
    ) -> Result<LoopResults> {
        let trips = Trips::Counted {
            count: composer.ty(sequence).size(0),
            is_reversed: self.is_reversed,
        };
        match (lengths, self.is_quantized()) {
            (Some(lengths), true) => {
                return self.run_quantized_with_lengths(composer, sequence, first, lengths);
            }
            (Some(lengths), false) => {
                return self.run_with_lengths(composer, trips, sequence, first, lengths);
            }
            (None, true) => sequence = self.input_part(composer, sequence)?,
            (None, false) => {}
        }
        composer.recur(trips, sequence, first, &mut |composer, input, states| {
            let next = self.advance(composer, input, states)?;
            states.copy_from_slice(&next);
            Ok(states[0])
        })
    }

    /// If so, all steps of the input share a scale, and so are multiplied before the loop.
    fn is_quantized(&self) -> bool {
        matches!(self.input_weights, Weights::Quantized(_))
    }

    fn input_part(&self, composer: &mut Composer, input: Value) -> Result<Value> {
        self.input_weights.product(composer, input, self.input_bias)
    }

    fn advance(
        &self,
        composer: &mut Composer,
        mut input: Value,
        states: &[Value],
    ) -> Result<Vec<Value>> {
        if !self.is_quantized() {
            input = self.input_part(composer, input)?;
        }
        (self.next_states)(composer, &self.step, input, states)
    }

    /// The texts of a batch share their scales, so it matters which steps run side by side. In ONNX
    /// Runtime all start together, in reverse too, and no step past the longest counts.
    fn run_quantized_with_lengths(
        &self,
        composer: &mut Composer,
        sequence: Value,
        first: &[Value],
        lengths: Value,
    ) -> Result<LoopResults> {
        let [steps, batch, _] = composer.ty(sequence).axis_sizes()?;
        let operands = [
            composer.count_up_to(&steps, 2)?,
            composer.reduce(lengths, &[0], Max)?,
            sequence,
        ];
        let used = composer.map_f32(&operands, x(0).with(Less, x(1)).select(x(2), 0.0))?;
        let mut parts = self.input_part(composer, used)?;
        let list = composer.reshape(lengths, vec![batch])?;
        if self.is_reversed {
            parts = composer.reverse_sequences(parts, list, 1, 0)?;
        }
        let trips = Trips::forward(steps);
        let mut results = self.run_with_lengths(composer, trips, parts, first, lengths)?;
        if self.is_reversed {
            results.stacked[0] = composer.reverse_sequences(results.stacked[0], list, 1, 0)?;
        }
        Ok(results)
    }

    /// What ONNX Runtime quantizes in place of a hidden state, `x2`, at the time `x0` of a sequence of
    /// the length `x1`. That is what the step before has written to an output.
    fn last_output(&self) -> Expr {
        let has_not_ended = x(0).with(LessEqual, x(1));
        let is_written = if self.gives_sequence {
            has_not_ended
        } else {
            has_not_ended + x(1)
        };
        is_written.select(x(2), 0.0)
    }

    /// Past its length, a sequence keeps its states and gives zeros. The last states of one without
    /// steps are zeros, as in ONNX Runtime.
    fn run_with_lengths(
        &self,
        composer: &mut Composer,
        trips: Trips,
        sequence: Value,
        first: &[Value],
        lengths: Value,
    ) -> Result<LoopResults> {
        let (first_time, time_step) = match trips.size() {
            Some(steps) if trips.is_reversed() => (steps - 1, -1),
            _ => (Size::ZERO, 1),
        };
        let carried = [first, &[composer.size_scalar(&first_time)?]].concat();
        let mut results = composer.recur(
            trips,
            sequence,
            &carried,
            &mut |composer, input, carried| {
                let (time, states) = carried.split_last_mut().expect("the time is carried");
                let mut current = states.to_vec();
                if self.is_quantized() {
                    let operands = [*time, lengths, states[0]];
                    current[0] = composer.map_f32(&operands, self.last_output())?;
                }
                let next = self.advance(composer, input, &current)?;
                let is_within = || x(0).with(Less, x(1));
                for (state, &next) in states.iter_mut().zip(&next) {
                    let operands = [*time, lengths, next, *state];
                    *state = composer.map_f32(&operands, is_within().select(x(2), x(3)))?;
                }
                let output =
                    composer.map_f32(&[*time, lengths, next[0]], is_within().select(x(2), 0.0))?;
                *time = composer.map_i32(&[*time], x(0) + time_step)?;
                Ok(output)
            },
        )?;
        results.carried.pop();
        for state in &mut results.carried {
            *state = composer.map_f32(&[lengths, *state], x(0).select(x(1), 0.0))?;
        }
        Ok(results)
    }
}
