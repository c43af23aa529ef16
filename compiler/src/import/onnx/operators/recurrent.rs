//! Recurrent layers. A sequence is unrolled, and the caller carries any state from run to run.

use crate::compose::{Arithmetic, Composer, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::hard_sigmoid;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::{DataType, Held};
use crate::ir::ElementType::F32;
use crate::ir::UnaryOp::{Logistic, Tanh};
use crate::ir::{Bounds, Expr, TensorType, Value};
use crate::{Error, Result};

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
        let (weights, bias) = (
            composer.slice(self.weights, 0, rows.clone())?,
            composer.slice(self.bias, 0, rows)?,
        );
        product(composer, hidden, weights, bias)
    }

    fn activated(&self, function: usize, sum: Expr) -> Expr {
        self.activations[function].substituted(0, &sum.clamp(self.clip))
    }
}

fn product(composer: &mut Composer, rows: Value, weights: Value, bias: Value) -> Result<Value> {
    let [outputs, depth] = composer.ty(weights).dimensions()?;
    let result = TensorType::new(F32, [composer.ty(rows).count() / depth, outputs]);
    composer.product(
        None,
        ([rows, weights], Some(bias)),
        result,
        Arithmetic::default(),
    )
}

/// Those of all directions.
fn activations(
    layer: &mut Layer<'_, '_>,
    defaults: &[&str],
    directions: usize,
) -> Result<Vec<Expr>> {
    let mut numbers = |name| {
        Ok::<_, Error>(
            layer
                .attribute(name, AttributeProto::FLOATS)?
                .map_or(&[][..], |it| &it.floats)
                .iter(),
        )
    };
    let (mut alphas, mut betas) = (numbers("activation_alpha")?, numbers("activation_beta")?);
    let names: Vec<_> = match layer.attribute("activations", AttributeProto::TEXTS)? {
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

/// From what the input adds to the gates, and the states, to the next states. The hidden state is the first.
type Step<'a> = &'a dyn Fn(&mut Composer, &Cell, Value, &[Value]) -> Result<Vec<Value>>;

/// Returns the hidden state at each step, and then the last of each state.
fn unroll(
    layer: &mut Layer<'_, '_>,
    gates: usize,
    states: usize,
    defaults: &[&str],
    step: Step<'_>,
) -> Result<Vec<Held>> {
    let direction = layer.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let directions = 1 + usize::from(direction == "bidirectional");
    let is_batch_first = layer.flag("layout", false)?;
    let order = if is_batch_first { [1, 0, 2] } else { [0, 1, 2] };
    let (input, width) = (
        layer.input(0)?.transposed(&order)?,
        layer.held(2)?.shape().last().copied().unwrap_or(0),
    );
    let (sequence, [steps, batch, depth]) =
        (input.plain(layer)?, [0, 1, 2].map(|axis| input.shape[axis]));
    ensure!(
        width > 0 && layer.int("hidden_size", width as i64)? == width as i64,
        "its hidden_size is not that of its weights"
    );
    let lengths = layer.integers(4)?;
    ensure_supported!(
        lengths.iter().all(|&len| len == steps as i64),
        "sequences of several lengths are not implemented"
    );
    let (activations, clip) = (
        activations(layer, defaults, directions)?,
        f64::from(layer.float("clip", f32::INFINITY)?),
    );
    ensure!(clip > 0.0, "its clip is {clip}");

    let (mut sequences, mut ends) = (Vec::new(), vec![Vec::new(); states]);
    for turn in 0..directions {
        // This direction's part of an input, or zeros if that is left out.
        let part = |layer: &mut Layer<'_, '_>, position, shape: &[usize]| {
            let Some(all) = layer.optional_input(position)? else {
                return layer.filled(TensorType::new(F32, shape), 0);
            };
            let all = if matches!(position, 5 | 6) {
                all.transposed(&order)?
            } else {
                all
            };
            ensure!(
                all.shape == [&[directions], shape].concat() && all.dtype == DataType::F32,
                "input {position} does not fit the others"
            );
            let own = all
                .plain(layer)
                .and_then(|all| layer.slice(all, 0, turn..turn + 1))?;
            layer.reshape(own, shape)
        };
        let (rows, has_peepholes) = (
            gates * width,
            states == 2 && layer.optional_input(7)?.is_some(),
        );
        layer.held(1)?;
        let (weights, biases) = (
            part(layer, 1, &[rows, depth])?,
            part(layer, 3, &[2 * rows])?,
        );
        let driven = layer
            .slice(biases, 0, 0..rows)
            .and_then(|bias| product(layer, sequence, weights, bias))?;
        let cell = Cell {
            width,
            weights: part(layer, 2, &[rows, width])?,
            bias: layer.slice(biases, 0, rows..2 * rows)?,
            peepholes: has_peepholes
                .then(|| {
                    part(layer, 7, &[3 * width]).and_then(|it| layer.reshape(it, [1, 3 * width]))
                })
                .transpose()?,
            activations: activations[turn * defaults.len()..].to_vec(),
            clip: Bounds {
                low: -clip,
                high: clip,
            },
        };
        let mut state: Vec<_> = (0..states)
            .map(|index| part(layer, 5 + index, &[batch, width]))
            .collect::<Result<_>>()?;
        let (is_reversed, mut hidden) = (turn == 1 || direction == "reverse", Vec::new());
        for time in (0..steps).map(|time| if is_reversed { steps - 1 - time } else { time }) {
            let own = layer.slice(driven, 0, time * batch..(time + 1) * batch)?;
            state = step(layer, &cell, own, &state)?;
            hidden.push(state[0]);
        }
        if is_reversed {
            hidden.reverse();
        }
        sequences.push(layer.concat(&hidden, 0)?);
        ends.iter_mut()
            .zip(state)
            .for_each(|(ends, state)| ends.push(state));
    }

    let mut stacked = |parts: &[Value], shape: &[usize], order: &[usize]| -> Result<Held> {
        let value = layer
            .concat(parts, 0)
            .and_then(|value| layer.reshape(value, shape))?;
        Tensor::dense(layer, value, DataType::F32)
            .transposed(order)
            .map(Held::Tensor)
    };
    let sequence = stacked(
        &sequences,
        &[directions, steps, batch, width],
        if is_batch_first {
            &[2, 1, 0, 3]
        } else {
            &[1, 0, 2, 3]
        },
    );
    [sequence]
        .into_iter()
        .chain(
            ends.iter()
                .map(|parts| stacked(parts, &[directions, batch, width], &order)),
        )
        .collect()
}

pub(super) fn rnn(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    unroll(layer, 1, 1, &["tanh"], &|composer, cell, driven, state| {
        let recurrence = cell.recurrence(composer, state[0], 0..1)?;
        Ok(vec![composer.floats(
            &[driven, recurrence],
            cell.activated(0, x(0) + x(1)),
        )?])
    })
}

/// The gates are update, reset and hidden.
pub(super) fn gru(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    let resets_last = layer.flag("linear_before_reset", false)?;
    unroll(
        layer,
        3,
        1,
        &["sigmoid", "tanh"],
        &|composer, cell, driven, state| {
            let recurrence =
                cell.recurrence(composer, state[0], 0..if resets_last { 3 } else { 2 })?;
            let sums = [
                cell.gates(composer, driven, 0..2)?,
                cell.gates(composer, recurrence, 0..2)?,
            ];
            let gates = composer.floats(&sums, cell.activated(0, x(0) + x(1)))?;
            let (update, reset, own) = (
                cell.gates(composer, gates, 0..1)?,
                cell.gates(composer, gates, 1..2)?,
                cell.gates(composer, driven, 2..3)?,
            );
            let fresh = if resets_last {
                let remembered = cell.gates(composer, recurrence, 2..3)?;
                composer.floats(
                    &[own, reset, remembered],
                    cell.activated(1, x(0) + x(1) * x(2)),
                )?
            } else {
                let kept = composer.floats(&[reset, state[0]], x(0) * x(1))?;
                let remembered = cell.recurrence(composer, kept, 2..3)?;
                composer.floats(&[own, remembered], cell.activated(1, x(0) + x(1)))?
            };
            Ok(vec![composer.floats(
                &[fresh, update, state[0]],
                x(0) + x(1) * (x(2) - x(0)),
            )?])
        },
    )
}

/// The gates are input, output, forget and cell.
pub(super) fn lstm(layer: &mut Layer<'_, '_>) -> Result<Vec<Held>> {
    layer.only("input_forget", 0)?;
    unroll(
        layer,
        4,
        2,
        &["sigmoid", "tanh", "tanh"],
        &|composer, cell, driven, state| {
            let recurrence = cell.recurrence(composer, state[0], 0..4)?;
            let sums = composer.floats(&[recurrence, driven], x(0) + x(1))?;
            let gate = |composer: &mut Composer, gate: usize, memory: Value| {
                let sum = cell.gates(composer, sums, gate..gate + 1)?;
                match cell.peepholes.filter(|_| gate < 3) {
                    Some(all) => {
                        let peephole = cell.gates(composer, all, gate..gate + 1)?;
                        composer.floats(
                            &[sum, peephole, memory],
                            cell.activated(0, x(0) + x(1) * x(2)),
                        )
                    }
                    None => composer.floats(&[sum], cell.activated(gate / 3, x(0))),
                }
            };
            let operands = [
                gate(composer, 2, state[1])?,
                state[1],
                gate(composer, 0, state[1])?,
                gate(composer, 3, state[1])?,
            ];
            let memory = composer.floats(&operands, x(0) * x(1) + x(2) * x(3))?;
            let output = gate(composer, 1, memory)?;
            Ok(vec![
                composer.floats(&[memory, output], cell.activations[2].clone() * x(1))?,
                memory,
            ])
        },
    )
}
