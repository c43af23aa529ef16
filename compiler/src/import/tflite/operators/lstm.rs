//! `LSTM` and `UNIDIRECTIONAL_SEQUENCE_LSTM`, which keep their state in variable tensors.

mod floats;
mod integer_gates;
mod integers;

use std::ops::{Range, RangeInclusive};

use integers::IntegerStep;

use crate::compose::{AffineParts, Composer, ProductOptions, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::affine;
use crate::import::tflite::context::OperatorContext;
use crate::ir::ElementType::{F32, I16};
use crate::ir::UnaryOp::Tanh;
use crate::ir::{
    Bounds, Cell, Expr, IntegerLstm, Multiplier, Op, Quantization, TensorType, Trips, Value,
};
use crate::{Result, limits};

// The gates, in the file's order.
const INPUT_GATE: usize = 0;
const FORGET_GATE: usize = 1;
const CELL_GATE: usize = 2;
const OUTPUT_GATE: usize = 3;

// The positions of the inputs. A plural is the first of four, one for each gate, except that the
// cell gate has no peephole.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const PEEPHOLES: usize = 9;
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const PROJECTION_BIAS: usize = 17;
const HIDDEN_STATE: usize = 18;
const CELL_STATE: usize = 19;
const NORM_FACTORS: usize = 20;

/// The scale of a gate after its activation.
const ACTIVATED_SCALE: f64 = 1.0 / 32768.0;

#[derive(Clone, Copy)]
struct LayerNorm {
    factor: Value,
    bias: Value,
}

#[derive(Clone, Copy)]
struct LstmState {
    hidden: Value,
    cell: Value,
}

struct Lstm {
    /// `FORGET_GATE` if the input gate is left out, and is one minus the forget gate.
    first_gate: usize,
    cells: usize,
    /// By gate.
    peepholes: [Option<Value>; 4],
    /// By gate.
    norms: [Option<LayerNorm>; 4],
    activation: Expr,
    cell_clip: f32,
    /// Of all gates, as one matrix.
    input_weights: Value,
    recurrent_weights: Value,
    /// `None` with layer normalization, which adds the bias afterwards.
    bias: Option<Value>,
    projection: Option<Value>,
    projection_bias: Option<Value>,
    projection_clip: f32,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// The operator `LSTM`, which TFLite Micro lacks.
    SingleStep,
    TimeMajor,
    BatchMajor,
}

/// From an input's rows and a state to the next state.
type Step<'a> = Box<dyn Fn(&mut Composer, Value, LstmState) -> Result<LstmState> + 'a>;

pub(super) fn single_step(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    ensure_supported!(
        cx.options.code("kernel_type")? == 0,
        "only its FULL kernel is implemented"
    );
    let (value, input) = cx.input(0)?;
    let [batch, features] = input.dimensions()?;
    let sequence = cx.reshape(value, [1, batch, features])?;
    let outputs = run(cx, sequence, Layout::SingleStep)?;
    let row = cx.ty(outputs).unstacked();
    cx.reshape(outputs, row.shape)
}

pub(super) fn sequence(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    ensure_supported!(
        !cx.options.flag("diagonal_recurrent_tensors")?,
        "diagonal recurrent weights are not implemented"
    );
    let order = cx.time_major_order()?;
    let layout = if order.is_sorted() {
        Layout::TimeMajor
    } else {
        Layout::BatchMajor
    };
    let value = cx.input_value(0)?;
    let sequence = cx.transpose(value, &order)?;
    let outputs = run(cx, sequence, layout)?;
    cx.transpose(outputs, &order)
}

/// From `[steps, batch, features]` to the hidden state after each step.
fn run(cx: &mut OperatorContext<'_, '_>, sequence: Value, layout: Layout) -> Result<Value> {
    let inputs = cx.operator.inputs.len();
    ensure!(matches!(inputs, 20 | 24), "it cannot have {inputs} inputs");
    let [steps, batch, _] = cx.ty(sequence).axis_sizes()?;
    if batch.is_ranged() {
        return Err(batch.refusal("its state"));
    }
    let batch = batch.extent();
    let [cells, width] = cx
        .input_type(RECURRENT_WEIGHTS + FORGET_GATE)?
        .dimensions()?;
    // Quantized weights get a scale for each row of each gate.
    limits::table_len(4 * cells)?;
    let lstm = Lstm::new(cx, cells)?;
    ensure!(
        lstm.projection.is_some() || width == cells,
        "without a projection, {cells} cells cannot give {width} numbers"
    );

    let (hidden_variable, hidden) = cx.state(HIDDEN_STATE, &[batch, width])?;
    let (cell_variable, cell) = cx.state(CELL_STATE, &[batch, cells])?;
    let first = LstmState { hidden, cell };
    let [hidden_type, cell_type] = [hidden, cell].map(|state| cx.ty(state));
    let element = cx.element(sequence);
    let cell_element = if element == F32 { F32 } else { I16 };
    ensure!(
        hidden_type.element == element && cell_type.element == cell_element,
        "its states cannot be {hidden_type} and {cell_type}"
    );

    let micro_has_it =
        layout != Layout::SingleStep && lstm.has_plain_gates() && lstm.projection.is_none();
    let step: Step<'_> = if element == F32 || micro_has_it {
        lstm.step(cx, first)?
    } else {
        let rows_at_once = if layout == Layout::BatchMajor {
            1
        } else {
            batch
        };
        let step = IntegerStep::new(cx, &lstm, first, rows_at_once)?;
        Box::new(move |composer, input, past| step.next(composer, input, past))
    };
    let mut body = |composer: &mut Composer, input, states: &mut [Value]| {
        let past = LstmState {
            hidden: states[0],
            cell: states[1],
        };
        let next = step(composer, input, past)?;
        states.copy_from_slice(&[next.hidden, next.cell]);
        Ok(next.hidden)
    };
    let results = cx.recur(Trips::forward(&steps), sequence, &[hidden, cell], &mut body)?;
    cx.importer
        .write_variable(hidden_variable, results.carried[0]);
    cx.importer
        .write_variable(cell_variable, results.carried[1]);
    cx.reshape(results.stacked[0], sizes![steps, batch, width])
}

/// The power of two that an integer cell state's scale is.
fn cell_power(cell: &TensorType, allowed: RangeInclusive<i32>) -> Result<i32> {
    let scale = f64::from(affine(cell, "cell state")?.scale());
    let power = libm::log2(scale).round();
    ensure_supported!(
        (libm::log2(scale) - power).abs() < 1e-3 && allowed.contains(&(power as i32)),
        "its cell state's scale {scale} is no power of two from 2^{} to 2^{}",
        allowed.start(),
        allowed.end()
    );
    Ok(power as i32)
}

/// The weights of some gates as one matrix, from the inputs at these `positions`.
fn stacked_weights(
    cx: &mut OperatorContext<'_, '_>,
    positions: Range<usize>,
    cells: usize,
) -> Result<Value> {
    let mut parts = Vec::new();
    for position in positions {
        let (weights, ty) = cx.input(position)?;
        let [rows, _] = ty.dimensions()?;
        ensure!(rows == cells, "{ty} are no weights for {cells} cells");
        parts.push(weights);
    }
    cx.stack_weights(&parts)
}

/// A limit that is not positive means no limit.
fn clip_bounds(limit: f32) -> Bounds {
    if limit > 0.0 {
        Bounds {
            low: (-limit).into(),
            high: limit.into(),
        }
    } else {
        Bounds::NONE
    }
}

impl Lstm {
    fn new(cx: &mut OperatorContext<'_, '_>, cells: usize) -> Result<Self> {
        let first_gate = match cx.input_info(INPUT_WEIGHTS + INPUT_GATE)? {
            Some(_) => INPUT_GATE,
            None => FORGET_GATE,
        };
        let mut peepholes = [None; 4];
        let mut norms = [None; 4];
        let mut biases = Vec::new();
        let is_float = cx.input_type(0)?.element == F32;
        for gate in first_gate..=OUTPUT_GATE {
            let peephole = match gate {
                CELL_GATE => None,
                OUTPUT_GATE => cx.optional_input(PEEPHOLES + 2)?,
                _ => cx.optional_input(PEEPHOLES + gate)?,
            };
            peepholes[gate] = match peephole {
                Some(weights) if is_float => Some(cx.dequantized(weights)?),
                other => other,
            };
            let bias = cx.input_value(BIASES + gate)?;
            biases.push(bias);
            let factor = cx.optional_input(NORM_FACTORS + gate)?;
            norms[gate] = factor.map(|factor| LayerNorm { factor, bias });
            ensure!(
                norms[gate].is_some() == norms[first_gate].is_some(),
                "only some of its gates are normalized"
            );
        }
        let of_gates = |first: usize| first + first_gate..first + OUTPUT_GATE + 1;
        Ok(Self {
            first_gate,
            cells,
            peepholes,
            norms,
            activation: cx.recurrent_activation()?,
            cell_clip: cx.options.float("cell_clip")?,
            input_weights: stacked_weights(cx, of_gates(INPUT_WEIGHTS), cells)?,
            recurrent_weights: stacked_weights(cx, of_gates(RECURRENT_WEIGHTS), cells)?,
            bias: match norms[first_gate] {
                Some(_) => None,
                None => Some(cx.concat(&biases, 0)?),
            },
            projection: cx.optional_input(PROJECTION)?,
            projection_bias: cx.optional_input(PROJECTION_BIAS)?,
            projection_clip: cx.options.float("proj_clip")?,
        })
    }

    fn gates(&self) -> Range<usize> {
        self.first_gate..OUTPUT_GATE + 1
    }

    fn is_normalized(&self) -> bool {
        self.norms[FORGET_GATE].is_some()
    }

    /// Whether its gates are those of a [`Cell`].
    fn has_plain_gates(&self) -> bool {
        self.first_gate == INPUT_GATE
            && self.peepholes.iter().all(Option::is_none)
            && !self.is_normalized()
            && self.activation == x(0).apply(Tanh)
    }

    /// Over floats, or over integers as TFLite Micro computes them.
    fn step(&self, cx: &OperatorContext<'_, '_>, first: LstmState) -> Result<Step<'_>> {
        let options = ProductOptions {
            is_asymmetric: cx.options.flag("asymmetric_quantize_inputs")?,
            ..ProductOptions::default()
        };
        let [hidden_type, cell_type] = [first.hidden, first.cell].map(|state| cx.ty(state));
        let fused_cell = self.fused_cell(&hidden_type, &cell_type)?;
        let columns = self.gates().len() * self.cells;
        let mut gates = TensorType::new(cell_type.element, [cell_type.shape[0], columns]);
        if gates.element == I16 {
            gates.quantization = Some(Quantization::PerTensor {
                scale: 1.0 / (1 << IntegerLstm::GATE_BITS) as f32,
                zero_point: 0,
            });
        }
        Ok(Box::new(move |composer, input, past| {
            let mut product =
                |rows, weights, bias| composer.matmul(rows, weights, bias, gates.clone(), options);
            let own = product(input, self.input_weights, self.bias)?;
            let recurrent = product(past.hidden, self.recurrent_weights, None)?;
            let mut next = match fused_cell {
                Some(cell) => {
                    let types = vec![hidden_type.reshaped(cell_type.sizes()), cell_type.clone()];
                    let operands = [recurrent, own, past.cell];
                    let results = composer.add_node(Op::Cell(cell), &operands, types)?;
                    LstmState {
                        hidden: results[0],
                        cell: results[1],
                    }
                }
                None => {
                    let sums = composer.map_f32(&[own, recurrent], x(0) + x(1))?;
                    self.float_step(composer, sums, past.cell)?
                }
            };
            if let Some(weights) = self.projection {
                let (bias, ty) = (self.projection_bias, hidden_type.clone());
                let projected = composer.matmul(next.hidden, weights, bias, ty, options)?;
                next.hidden = composer.clamp(projected, clip_bounds(self.projection_clip))?;
            }
            Ok(next)
        }))
    }

    /// The cell that does the gates, if there is one.
    fn fused_cell(&self, hidden: &TensorType, cell: &TensorType) -> Result<Option<Cell>> {
        if !self.has_plain_gates() {
            return Ok(None);
        }
        if cell.element == F32 {
            let clip = clip_bounds(self.cell_clip).high as f32;
            return Ok(Some(Cell::Lstm { clip }));
        }
        let (hidden_scale, hidden_zero) = affine(hidden, "hidden state")?;
        let scale = f64::from(affine(cell, "cell state")?.scale());
        let product_scale = ACTIVATED_SCALE * ACTIVATED_SCALE;
        Ok(Some(Cell::IntegerLstm(IntegerLstm {
            cell_power: cell_power(cell, -30..=0)?,
            clip: ((f64::from(self.cell_clip) / scale) as i16).max(0).into(),
            to_cell: Multiplier::nearest(product_scale / scale)?,
            to_hidden: Multiplier::nearest(product_scale / f64::from(hidden_scale))?,
            hidden_zero,
        })))
    }
}
