//! Recurrent layers, as loops over time. The caller carries any state from run to run.

use super::quantized_weights::QuantizedWeights;
use super::recurrence::{NextStates, Recurrence, Step, Weights};
use crate::compose::{Composer, x};
use crate::error::ensure;
use crate::formulas::hard_sigmoid;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::{Logistic, Tanh};
use crate::ir::{Bounds, Cell, Expr, Shape, Size, TensorType, UnaryOp, Value};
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
const INPUT_SCALES: usize = 8;
const RECURRENT_SCALES: usize = 10;

fn functions(operators: &[UnaryOp]) -> Vec<Expr> {
    operators.iter().map(|&op| x(0).apply(op)).collect()
}

/// The activations of all directions.
fn activations(
    cx: &mut NodeContext<'_, '_>,
    defaults: &[UnaryOp],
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
    let Some(attribute) = cx.attribute("activations", AttributeProto::TEXTS)? else {
        return Ok(functions(&defaults.repeat(directions)));
    };
    let lowercase = |name: &Vec<u8>| String::from_utf8_lossy(name).to_lowercase();
    let names: Vec<_> = attribute.texts.iter().map(lowercase).collect();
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

/// What differs between `RNN`, `GRU` and `LSTM`, apart from the step.
struct LayerKind {
    /// For each gate in the order of a [`Cell`], its position in the file.
    gates: &'static [usize],
    states: usize,
    default_activations: &'static [UnaryOp],
}

const RNN: LayerKind = LayerKind {
    gates: &[0],
    states: 1,
    default_activations: &[Tanh],
};
const GRU: LayerKind = LayerKind {
    gates: &[0, 1, 2],
    states: 1,
    default_activations: &[Logistic, Tanh],
};
const LSTM: LayerKind = LayerKind {
    gates: &[0, 2, 3, 1],
    states: 2,
    default_activations: &[Logistic, Tanh, Tanh],
};

impl LayerKind {
    /// Weights or a bias with the gates in the order of a [`Cell`].
    fn reordered(&self, composer: &mut Composer, rows: Value) -> Result<Value> {
        if self.gates.is_sorted() {
            return Ok(rows);
        }
        let width = composer.shape(rows)[0] / self.gates.len();
        let mut parts = Vec::new();
        for gate in self.gates {
            parts.push(composer.slice(rows, 0, gate * width..(gate + 1) * width)?);
        }
        composer.concat(&parts, 0)
    }
}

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
        shape: impl Into<Shape>,
    ) -> Result<Value> {
        let ty = TensorType::new(F32, shape);
        let shape = &ty.shape[..];
        let Some(mut all) = cx.optional_input(position)? else {
            return if ty.is_ranged() {
                cx.zeros(ty)
            } else {
                cx.filled(ty, 0)
            };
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
        cx.reinterpreted(part, &ty.sizes())
    }

    /// This direction's matrix of `[rows, depth]`. Only ONNX Runtime's layer has scales.
    fn weights(
        &self,
        cx: &mut NodeContext<'_, '_>,
        kind: &LayerKind,
        [position, scale_position]: [usize; 2],
        [rows, depth]: [usize; 2],
    ) -> Result<Weights> {
        if cx.node.is_standard() {
            let weights = self.input(cx, position, [rows, depth])?;
            return kind.reordered(cx, weights).map(Weights::Real);
        }
        let shape = [self.count, depth, rows];
        let reorder = |composer: &mut Composer, rows| kind.reordered(composer, rows);
        QuantizedWeights::read(cx, [position, scale_position], shape, self.index, &reorder)
            .map(Weights::Quantized)
    }
}

/// Concatenates `parts` into a `shape`, and transposes that by `order`.
fn stacked(
    composer: &mut Composer,
    parts: &[Value],
    shape: &[Size],
    order: &[usize],
) -> Result<Binding> {
    let value = composer.concat(parts, 0)?;
    let value = composer.reshape(value, shape)?;
    let tensor = OnnxTensor::unpermuted(composer, value, DataType::F32);
    tensor.transposed(order).map(Binding::Tensor)
}

/// The checked length of each sequence of the batch as a column, unless all have every step.
fn sequence_lengths(
    cx: &mut NodeContext<'_, '_>,
    steps: &Size,
    batch: &Size,
) -> Result<Option<Value>> {
    let Some(lengths) = cx.optional_input(SEQUENCE_LENGTHS)? else {
        return Ok(None);
    };
    ensure!(
        lengths.shape == [batch.extent()] && lengths.dtype == DataType::I32,
        "its sequence_lens must be an i32 for each of {batch} sequences"
    );
    let known = match cx.constant_values(&lengths)? {
        Some(numbers) => Some(numbers.iter().map(|len| len.wide().into()).collect()),
        None => cx.known_sizes(lengths.value),
    };
    if known.is_some_and(|known: Vec<Size>| known.iter().all(|len| len == steps)) {
        return Ok(None);
    }
    let checked = cx.checked_indices(lengths.value, vec![steps + 1])?;
    cx.reinterpreted(checked, &sizes![batch, 1]).map(Some)
}

/// Returns the hidden state at each step, and then the last value of each state.
fn layer(
    cx: &mut NodeContext<'_, '_>,
    kind: &LayerKind,
    next_states: NextStates<'_>,
) -> Result<Vec<Binding>> {
    let mode = cx.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let directions = if mode == "bidirectional" { 2 } else { 1 };
    let is_batch_first = cx.flag("layout", false)?;
    let order = if is_batch_first { [1, 0, 2] } else { [0, 1, 2] };
    let input = cx.input(SEQUENCE)?.transposed(&order)?;
    let recurrent_weights = cx.binding(RECURRENT_WEIGHTS)?;
    // Quantized weights are transposed.
    let width_axis = if cx.node.is_standard() { 2 } else { 1 };
    let width = recurrent_weights
        .shape()
        .get(width_axis)
        .copied()
        .unwrap_or(0);
    let sequence = input.file_order_value(cx)?;
    let [steps, batch, depth] = cx.ty(sequence).axis_sizes()?;
    let depth = depth.extent();
    ensure!(
        width > 0 && cx.int("hidden_size", width as i64)? == width as i64,
        "its hidden_size is not that of its weights"
    );
    let lengths = sequence_lengths(cx, &steps, &batch)?;
    let activations = activations(cx, kind.default_activations, directions)?;
    let clip = f64::from(cx.float("clip", f32::INFINITY)?);
    ensure!(clip > 0.0, "its clip is {clip}");
    let has_peepholes = kind.states == 2 && cx.optional_input(PEEPHOLES)?.is_some();
    // Unlike the biases, the weights cannot be left out.
    cx.binding(INPUT_WEIGHTS)?;

    let rows = kind.gates.len() * width;
    let mut sequences = Vec::new();
    let mut final_states = vec![Vec::new(); kind.states];
    let own_activations = activations.chunks(kind.default_activations.len());
    for (index, activations) in own_activations.take(directions).enumerate() {
        let direction = Direction {
            index,
            count: directions,
            order,
        };
        let input_weights =
            direction.weights(cx, kind, [INPUT_WEIGHTS, INPUT_SCALES], [rows, depth])?;
        let weights = direction.weights(
            cx,
            kind,
            [RECURRENT_WEIGHTS, RECURRENT_SCALES],
            [rows, width],
        )?;
        let biases = direction.input(cx, BIASES, [2 * rows])?;
        let input_bias = cx.slice(biases, 0, 0..rows)?;
        let bias = cx.slice(biases, 0, rows..2 * rows)?;
        let mut peepholes = None;
        if has_peepholes {
            let all = direction.input(cx, PEEPHOLES, [3 * width])?;
            peepholes = Some(cx.reshape(all, [1, 3 * width])?);
        }
        let has_defaults = activations == functions(kind.default_activations);
        let recurrence = Recurrence {
            is_reversed: index == 1 || mode == "reverse",
            gives_sequence: cx.node.outputs.first().is_some_and(|name| !name.is_empty()),
            input_weights,
            input_bias: kind.reordered(cx, input_bias)?,
            step: Step {
                width,
                weights,
                bias: kind.reordered(cx, bias)?,
                peepholes,
                activations: activations.to_vec(),
                clip: Bounds::magnitude(clip),
                is_plain: has_defaults && clip.is_infinite() && !has_peepholes,
            },
            next_states,
        };
        let mut first = Vec::new();
        for &position in &[INITIAL_HIDDEN, INITIAL_CELL][..kind.states] {
            first.push(direction.input(cx, position, sizes![&batch, width])?);
        }
        let results = recurrence.run(cx, sequence, &first, lengths)?;
        sequences.push(results.stacked[0]);
        for (parts, value) in final_states.iter_mut().zip(results.carried) {
            parts.push(value);
        }
    }

    let shape = sizes![directions, steps, &batch, width];
    let sequence_order = if is_batch_first {
        [2, 1, 0, 3]
    } else {
        [1, 0, 2, 3]
    };
    let mut outputs = vec![stacked(cx, &sequences, &shape, &sequence_order)?];
    for parts in &final_states {
        outputs.push(stacked(
            cx,
            parts,
            &sizes![directions, &batch, width],
            &order,
        )?);
    }
    Ok(outputs)
}

pub(super) fn rnn(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    layer(cx, &RNN, &|composer, step, input_part, states| {
        let parts = [step.recurrence(composer, states[0], 0..1)?, input_part];
        if step.is_plain {
            return composer.cell(Cell::Rnn, &parts);
        }
        Ok(vec![
            composer.map_f32(&parts, step.activated(0, x(0) + x(1)))?,
        ])
    })
}

/// The gates are update, reset and candidate.
pub(super) fn gru(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let resets_last = cx.flag("linear_before_reset", false)?;
    layer(cx, &GRU, &|composer, step, input_part, states| {
        let hidden = states[0];
        let recurrence = step.recurrence(composer, hidden, 0..if resets_last { 3 } else { 2 })?;
        if step.is_plain && resets_last {
            return composer.cell(Cell::Gru, &[recurrence, input_part, hidden]);
        }
        let parts = [
            step.gates(composer, recurrence, 0..2)?,
            step.gates(composer, input_part, 0..2)?,
        ];
        let own = step.gates(composer, input_part, 2..3)?;
        if step.is_plain {
            let results = composer.cell(Cell::GruReset, &[parts[0], parts[1], hidden])?;
            let [kept, update] = [results[0], results[1]];
            let remembered = step.recurrence(composer, kept, 2..3)?;
            return composer.cell(Cell::GruUpdate, &[remembered, own, hidden, update]);
        }

        let gates = composer.map_f32(&parts, step.activated(0, x(0) + x(1)))?;
        let update = step.gates(composer, gates, 0..1)?;
        let reset = step.gates(composer, gates, 1..2)?;
        let candidate = if resets_last {
            let remembered = step.gates(composer, recurrence, 2..3)?;
            let sum = x(0) + x(1) * x(2);
            composer.map_f32(&[own, reset, remembered], step.activated(1, sum))?
        } else {
            let kept = composer.map_f32(&[reset, hidden], x(0) * x(1))?;
            let remembered = step.recurrence(composer, kept, 2..3)?;
            composer.map_f32(&[own, remembered], step.activated(1, x(0) + x(1)))?
        };
        Ok(vec![composer.gru_blend(candidate, update, hidden)?])
    })
}

/// The states are the hidden state and the cell state.
pub(super) fn lstm(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const INPUT_GATE: usize = 0;
    const FORGET_GATE: usize = 1;
    const CELL_GATE: usize = 2;
    const OUTPUT_GATE: usize = 3;

    cx.require_default("input_forget", 0)?;
    layer(cx, &LSTM, &|composer, step, input_part, states| {
        let recurrence = step.recurrence(composer, states[0], 0..4)?;
        if step.is_plain {
            let clip = f32::INFINITY;
            return composer.cell(Cell::Lstm { clip }, &[recurrence, input_part, states[1]]);
        }
        let sums = composer.map_f32(&[recurrence, input_part], x(0) + x(1))?;
        let gate = |composer: &mut Composer, gate: usize, cell: Value| {
            let sum = step.gates(composer, sums, gate..gate + 1)?;
            match step.peepholes {
                Some(all) if gate != CELL_GATE => {
                    let in_file = LSTM.gates[gate];
                    let peephole = step.gates(composer, all, in_file..in_file + 1)?;
                    let activated = step.activated(0, x(0) + x(1) * x(2));
                    composer.map_f32(&[sum, peephole, cell], activated)
                }
                _ => composer.map_f32(&[sum], step.activated(usize::from(gate == CELL_GATE), x(0))),
            }
        };
        let operands = [
            gate(composer, FORGET_GATE, states[1])?,
            states[1],
            gate(composer, INPUT_GATE, states[1])?,
            gate(composer, CELL_GATE, states[1])?,
        ];
        let cell = composer.map_f32(&operands, x(0) * x(1) + x(2) * x(3))?;
        let output = gate(composer, OUTPUT_GATE, cell)?;
        let hidden = composer.map_f32(&[cell, output], step.activations[2].clone() * x(1))?;
        Ok(vec![hidden, cell])
    })
}
