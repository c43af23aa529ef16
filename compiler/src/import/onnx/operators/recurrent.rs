//! Recurrent layers. A sequence is unrolled, and the caller carries any state from run to run.

use crate::compose::{Composer, ProductOptions, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::hard_sigmoid;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::{Logistic, Tanh};
use crate::ir::{Bounds, Expr, TensorType, Value};
use crate::{Error, Result};

// The positions of the inputs.
const SEQUENCE: usize = 0;
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const SEQUENCE_LENGTHS: usize = 4;
const INITIAL_HIDDEN: usize = 5;
const INITIAL_CELL: usize = 6;
const PEEPHOLES: usize = 7;

/// What a step needs in one direction. Each tensor has a row of `width` for each gate.
struct Cell {
    width: usize,
    weights: Value,
    bias: Value,
    peepholes: Option<Value>,
    /// Each is a function of `x0`.
    activations: Vec<Expr>,
    clip: Bounds,
}

impl Cell {
    /// Some gates of a row for each item of the batch.
    fn gates(
        &self,
        composer: &mut Composer,
        sums: Value,
        gates: std::ops::Range<usize>,
    ) -> Result<Value> {
        composer.slice(sums, 1, gates.start * self.width..gates.end * self.width)
    }

    /// What the hidden state adds to some gates.
    fn recurrence(
        &self,
        composer: &mut Composer,
        hidden: Value,
        gates: std::ops::Range<usize>,
    ) -> Result<Value> {
        let rows = gates.start * self.width..gates.end * self.width;
        let weights = composer.slice(self.weights, 0, rows.clone())?;
        let bias = composer.slice(self.bias, 0, rows)?;
        product(composer, hidden, weights, bias)
    }

    fn activated(&self, function: usize, sum: Expr) -> Expr {
        self.activations[function].substituted(0, &sum.clamp(self.clip))
    }
}

fn product(composer: &mut Composer, rows: Value, weights: Value, bias: Value) -> Result<Value> {
    let [outputs, depth] = composer.ty(weights).dimensions()?;
    let result = TensorType::new(F32, [composer.ty(rows).count() / depth, outputs]);
    composer.matmul(rows, weights, Some(bias), result, ProductOptions::default())
}

/// The activations of all directions.
fn activations(
    cx: &mut NodeContext<'_, '_>,
    defaults: &[&str],
    directions: usize,
) -> Result<Vec<Expr>> {
    let mut numbers = |name| {
        Ok::<_, Error>(
            cx.attribute(name, AttributeProto::FLOATS)?
                .map_or(&[][..], |list| &list.floats)
                .iter(),
        )
    };
    let mut alphas = numbers("activation_alpha")?;
    let mut betas = numbers("activation_beta")?;
    let names: Vec<_> = match cx.attribute("activations", AttributeProto::TEXTS)? {
        Some(attribute) => attribute
            .texts
            .iter()
            .map(|name| String::from_utf8_lossy(name).to_lowercase())
            .collect(),
        None => defaults
            .repeat(directions)
            .into_iter()
            .map(str::to_owned)
            .collect(),
    };
    ensure!(
        names.len() >= defaults.len() * directions,
        "it needs {} activations for each direction",
        defaults.len()
    );
    let function = |name: &String| match name.as_str() {
        "sigmoid" => Ok(x(0).apply(Logistic)),
        "tanh" => Ok(x(0).apply(Tanh)),
        "relu" => Ok(x(0).clamp(Bounds {
            low: 0.0,
            high: f64::INFINITY,
        })),
        "hardsigmoid" => Ok(hard_sigmoid(
            *alphas.next().unwrap_or(&0.2),
            *betas.next().unwrap_or(&0.5),
        )),
        _ => Err(Error::unsupported(format!(
            "the activation {name:?} is not implemented"
        ))),
    };
    names.iter().map(function).collect()
}

/// Takes the input's part of the gates and the states, and returns the next states. The hidden
/// state is the first.
type CellStep<'a> = &'a dyn Fn(&mut Composer, &Cell, Value, &[Value]) -> Result<Vec<Value>>;

/// What differs between `RNN`, `GRU` and `LSTM`, apart from the step.
struct CellKind {
    gates: usize,
    states: usize,
    default_activations: &'static [&'static str],
}

const RNN: CellKind = CellKind {
    gates: 1,
    states: 1,
    default_activations: &["tanh"],
};
const GRU: CellKind = CellKind {
    gates: 3,
    states: 1,
    default_activations: &["sigmoid", "tanh"],
};
const LSTM: CellKind = CellKind {
    gates: 4,
    states: 2,
    default_activations: &["sigmoid", "tanh", "tanh"],
};

/// One of a node's directions.
struct Direction {
    index: usize,
    count: usize,
    /// Transposes a sequence or a state between the node's layout and time-major.
    order: [usize; 3],
}

impl Direction {
    /// This direction's part of an input, or zeros if that is left out.
    fn input(
        &self,
        cx: &mut NodeContext<'_, '_>,
        position: usize,
        shape: &[usize],
    ) -> Result<Value> {
        let Some(mut all) = cx.optional_input(position)? else {
            return cx.filled(TensorType::new(F32, shape), 0);
        };
        if matches!(position, INITIAL_HIDDEN | INITIAL_CELL) {
            all = all.transposed(&self.order)?;
        }
        ensure!(
            all.shape == [&[self.count], shape].concat() && all.dtype == DataType::F32,
            "input {position} does not fit the others"
        );
        let all = all.file_order_value(cx)?;
        let part = cx.slice(all, 0, self.index..self.index + 1)?;
        cx.reshape(part, shape)
    }
}

/// Concatenates `parts` into a `shape`, and transposes that by `order`.
fn stacked(
    composer: &mut Composer,
    parts: &[Value],
    shape: &[usize],
    order: &[usize],
) -> Result<Binding> {
    let value = composer.concat(parts, 0)?;
    let value = composer.reshape(value, shape)?;
    let tensor = OnnxTensor::unpermuted(composer, value, DataType::F32);
    tensor.transposed(order).map(Binding::Tensor)
}

/// Returns the hidden state at each step, and then the last value of each state.
fn unroll(
    cx: &mut NodeContext<'_, '_>,
    kind: &CellKind,
    step: CellStep<'_>,
) -> Result<Vec<Binding>> {
    let mode = cx.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let directions = if mode == "bidirectional" { 2 } else { 1 };
    let is_batch_first = cx.flag("layout", false)?;
    let order = if is_batch_first { [1, 0, 2] } else { [0, 1, 2] };
    let input = cx.input(SEQUENCE)?.transposed(&order)?;
    let recurrent_weights = cx.binding(RECURRENT_WEIGHTS)?;
    let width = recurrent_weights.shape().last().copied().unwrap_or(0);
    let sequence = input.file_order_value(cx)?;
    let [steps, batch, depth] = cx.ty(sequence).dimensions()?;
    ensure!(
        width > 0 && cx.int("hidden_size", width as i64)? == width as i64,
        "its hidden_size is not that of its weights"
    );
    let lengths = cx.integers(SEQUENCE_LENGTHS)?;
    ensure_supported!(
        lengths.iter().all(|&len| len == steps as i64),
        "sequences of several lengths are not implemented"
    );
    let activations = activations(cx, kind.default_activations, directions)?;
    let clip = f64::from(cx.float("clip", f32::INFINITY)?);
    ensure!(clip > 0.0, "its clip is {clip}");

    let rows = kind.gates * width;
    let mut sequences = Vec::new();
    let mut final_states = vec![Vec::new(); kind.states];
    for index in 0..directions {
        let direction = Direction {
            index,
            count: directions,
            order,
        };
        let has_peepholes = kind.states == 2 && cx.optional_input(PEEPHOLES)?.is_some();
        // Unlike the biases, the weights cannot be left out.
        cx.binding(INPUT_WEIGHTS)?;
        let weights = direction.input(cx, INPUT_WEIGHTS, &[rows, depth])?;
        let biases = direction.input(cx, BIASES, &[2 * rows])?;
        let input_bias = cx.slice(biases, 0, 0..rows)?;
        let input_parts = product(cx, sequence, weights, input_bias)?;
        let mut cell = Cell {
            width,
            weights: direction.input(cx, RECURRENT_WEIGHTS, &[rows, width])?,
            bias: cx.slice(biases, 0, rows..2 * rows)?,
            peepholes: None,
            activations: activations[index * kind.default_activations.len()..].to_vec(),
            clip: Bounds {
                low: -clip,
                high: clip,
            },
        };
        if has_peepholes {
            let peepholes = direction.input(cx, PEEPHOLES, &[3 * width])?;
            cell.peepholes = Some(cx.reshape(peepholes, [1, 3 * width])?);
        }
        let mut state = Vec::new();
        for &position in &[INITIAL_HIDDEN, INITIAL_CELL][..kind.states] {
            state.push(direction.input(cx, position, &[batch, width])?);
        }

        let is_reversed = index == 1 || mode == "reverse";
        let mut hidden = Vec::new();
        for done in 0..steps {
            let time = if is_reversed { steps - 1 - done } else { done };
            let input_part = cx.slice(input_parts, 0, time * batch..(time + 1) * batch)?;
            state = step(cx, &cell, input_part, &state)?;
            hidden.push(state[0]);
        }
        if is_reversed {
            hidden.reverse();
        }
        sequences.push(cx.concat(&hidden, 0)?);
        for (parts, value) in final_states.iter_mut().zip(state) {
            parts.push(value);
        }
    }

    let shape = [directions, steps, batch, width];
    let sequence_order = if is_batch_first {
        [2, 1, 0, 3]
    } else {
        [1, 0, 2, 3]
    };
    let mut outputs = vec![stacked(cx, &sequences, &shape, &sequence_order)?];
    for parts in &final_states {
        outputs.push(stacked(cx, parts, &[directions, batch, width], &order)?);
    }
    Ok(outputs)
}

pub(super) fn rnn(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    unroll(cx, &RNN, &|composer, cell, input_part, state| {
        let recurrence = cell.recurrence(composer, state[0], 0..1)?;
        Ok(vec![composer.map_f32(
            &[input_part, recurrence],
            cell.activated(0, x(0) + x(1)),
        )?])
    })
}

/// The gates are update, reset and hidden.
pub(super) fn gru(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let resets_last = cx.flag("linear_before_reset", false)?;
    unroll(cx, &GRU, &|composer, cell, input_part, state| {
        let recurrence = cell.recurrence(composer, state[0], 0..if resets_last { 3 } else { 2 })?;
        let sums = [
            cell.gates(composer, input_part, 0..2)?,
            cell.gates(composer, recurrence, 0..2)?,
        ];
        let gates = composer.map_f32(&sums, cell.activated(0, x(0) + x(1)))?;
        let update = cell.gates(composer, gates, 0..1)?;
        let reset = cell.gates(composer, gates, 1..2)?;
        let own = cell.gates(composer, input_part, 2..3)?;
        let candidate = if resets_last {
            let remembered = cell.gates(composer, recurrence, 2..3)?;
            composer.map_f32(
                &[own, reset, remembered],
                cell.activated(1, x(0) + x(1) * x(2)),
            )?
        } else {
            let kept = composer.map_f32(&[reset, state[0]], x(0) * x(1))?;
            let remembered = cell.recurrence(composer, kept, 2..3)?;
            composer.map_f32(&[own, remembered], cell.activated(1, x(0) + x(1)))?
        };
        Ok(vec![composer.map_f32(
            &[candidate, update, state[0]],
            x(0) + x(1) * (x(2) - x(0)),
        )?])
    })
}

/// The states are the hidden state and the cell state.
pub(super) fn lstm(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const INPUT_GATE: usize = 0;
    const OUTPUT_GATE: usize = 1;
    const FORGET_GATE: usize = 2;
    const CELL_GATE: usize = 3;

    cx.require_default("input_forget", 0)?;
    unroll(cx, &LSTM, &|composer, cell, input_part, state| {
        let recurrence = cell.recurrence(composer, state[0], 0..4)?;
        let sums = composer.map_f32(&[recurrence, input_part], x(0) + x(1))?;
        let gate = |composer: &mut Composer, gate: usize, memory: Value| {
            let sum = cell.gates(composer, sums, gate..gate + 1)?;
            match cell.peepholes {
                Some(all) if gate != CELL_GATE => {
                    let peephole = cell.gates(composer, all, gate..gate + 1)?;
                    composer.map_f32(
                        &[sum, peephole, memory],
                        cell.activated(0, x(0) + x(1) * x(2)),
                    )
                }
                _ => composer.map_f32(&[sum], cell.activated(usize::from(gate == CELL_GATE), x(0))),
            }
        };
        let operands = [
            gate(composer, FORGET_GATE, state[1])?,
            state[1],
            gate(composer, INPUT_GATE, state[1])?,
            gate(composer, CELL_GATE, state[1])?,
        ];
        let memory = composer.map_f32(&operands, x(0) * x(1) + x(2) * x(3))?;
        let output = gate(composer, OUTPUT_GATE, memory)?;
        Ok(vec![
            composer.map_f32(&[memory, output], cell.activations[2].clone() * x(1))?,
            memory,
        ])
    })
}
