//! `UNIDIRECTIONAL_SEQUENCE_LSTM`, which keeps its state in variable tensors.

use crate::Result;
use crate::compose::{AffineParts, Composer, ProductOptions, placeholders, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::affine;
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::{F32, I16};
use crate::ir::UnaryOp::{Logistic, Sqrt, Tanh};
use crate::ir::{
    Bounds, Cell, Expr, IntegerLstm, Multiplier, Op, Quantization, TensorType, Trips, Value,
};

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
    projection: Option<Value>,
}

pub(super) fn lstm(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let inputs = cx.operator.inputs.len();
    ensure!(matches!(inputs, 20 | 24), "it cannot have {inputs} inputs");
    ensure_supported!(
        !cx.options.flag("diagonal_recurrent_tensors")?,
        "diagonal recurrent weights are not implemented"
    );
    let order = cx.time_major_order()?;
    let sequence = cx.transpose(value, &order)?;
    let [steps, batch, _] = cx.ty(sequence).axis_sizes()?;
    if batch.is_ranged() {
        return Err(batch.refusal("its state"));
    }
    let batch = batch.extent();
    let [cells, width] = cx
        .input_type(RECURRENT_WEIGHTS + FORGET_GATE)?
        .dimensions()?;
    let lstm = Lstm::new(cx, cells)?;
    let is_float = input.element == F32;
    ensure_supported!(
        is_float || (lstm.has_plain_gates() && lstm.projection.is_none()),
        "in integers it needs TANH and an input gate, and has no peephole, projection or normalization"
    );

    let input_weights = lstm.stacked_weights(cx, INPUT_WEIGHTS)?;
    let recurrent_weights = lstm.stacked_weights(cx, RECURRENT_WEIGHTS)?;
    let bias = lstm.stacked_bias(cx)?;
    let options = ProductOptions {
        is_asymmetric: cx.options.flag("asymmetric_quantize_inputs")?,
        ..ProductOptions::default()
    };
    let gate_columns = lstm.gates().len() * cells;
    let mut gates = TensorType::new(F32, [batch, gate_columns]);
    if !is_float {
        gates.element = I16;
        gates.quantization = Some(Quantization::PerTensor {
            scale: 1.0 / (1 << IntegerLstm::GATE_BITS) as f32,
            zero_point: 0,
        });
    }

    let (hidden_variable, hidden) = cx.state(HIDDEN_STATE, &[batch, width])?;
    let (cell_variable, cell) = cx.state(CELL_STATE, &[batch, cells])?;
    let hidden_type = cx.ty(hidden);
    let cell_type = cx.ty(cell);
    ensure!(
        hidden_type.element == input.element && cell_type.element == gates.element,
        "its states cannot be {hidden_type} and {cell_type}"
    );
    let fused_cell = lstm.fused_cell(&hidden_type, &cell_type)?;
    let projection_bias = cx.optional_input(PROJECTION_BIAS)?;
    let projection_bounds = clip_bounds(cx.options.float("proj_clip")?);

    let mut step = |composer: &mut Composer, input, states: &mut [Value]| {
        let own = composer.matmul(input, input_weights, bias, gates.clone(), options)?;
        let recurrent =
            composer.matmul(states[0], recurrent_weights, None, gates.clone(), options)?;
        let mut next = match fused_cell {
            Some(cell) => {
                let types = [&hidden_type, &cell_type].map(|ty| ty.reshaped([batch, cells]));
                let results = composer.add_node(
                    Op::Cell(cell),
                    &[recurrent, own, states[1]],
                    types.into(),
                )?;
                LstmState {
                    hidden: results[0],
                    cell: results[1],
                }
            }
            None => {
                let sums = composer.map_f32(&[own, recurrent], x(0) + x(1))?;
                lstm.float_step(composer, sums, states[1])?
            }
        };
        if let Some(weights) = lstm.projection {
            let ty = hidden_type.clone();
            let projected = composer.matmul(next.hidden, weights, projection_bias, ty, options)?;
            next.hidden = composer.clamp(projected, projection_bounds)?;
        }
        states.copy_from_slice(&[next.hidden, next.cell]);
        Ok(next.hidden)
    };
    let results = cx.recur(Trips::forward(&steps), sequence, &[hidden, cell], &mut step)?;
    cx.importer
        .write_variable(hidden_variable, results.carried[0]);
    cx.importer
        .write_variable(cell_variable, results.carried[1]);
    let outputs = cx.reshape(results.stacked[0], sizes![steps, batch, width])?;
    cx.transpose(outputs, &order)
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
        for gate in first_gate..=OUTPUT_GATE {
            let peephole = match gate {
                CELL_GATE => None,
                OUTPUT_GATE => cx.optional_input(PEEPHOLES + 2)?,
                _ => cx.optional_input(PEEPHOLES + gate)?,
            };
            if let Some(weights) = peephole {
                peepholes[gate] = Some(cx.dequantized(weights)?);
            }
            let bias = cx.input_value(BIASES + gate)?;
            let factor = cx.optional_input(NORM_FACTORS + gate)?;
            norms[gate] = factor.map(|factor| LayerNorm { factor, bias });
            ensure!(
                norms[gate].is_some() == norms[first_gate].is_some(),
                "only some of its gates are normalized"
            );
        }
        Ok(Self {
            first_gate,
            cells,
            peepholes,
            norms,
            activation: cx.recurrent_activation()?,
            cell_clip: cx.options.float("cell_clip")?,
            projection: cx.optional_input(PROJECTION)?,
        })
    }

    fn gates(&self) -> std::ops::Range<usize> {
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

    /// The weights of all gates as one matrix, from the inputs that start at `first`.
    fn stacked_weights(&self, cx: &mut OperatorContext<'_, '_>, first: usize) -> Result<Value> {
        let mut parts = Vec::new();
        for gate in self.gates() {
            let (weights, ty) = cx.input(first + gate)?;
            let [rows, _] = ty.dimensions()?;
            ensure!(
                rows == self.cells,
                "{ty} are no weights for {} cells",
                self.cells
            );
            parts.push(weights);
        }
        cx.stack_weights(&parts)
    }

    /// `None` with layer normalization, which adds the bias afterwards.
    fn stacked_bias(&self, cx: &mut OperatorContext<'_, '_>) -> Result<Option<Value>> {
        if self.is_normalized() {
            return Ok(None);
        }
        let mut parts = Vec::new();
        for gate in self.gates() {
            parts.push(cx.input_value(BIASES + gate)?);
        }
        cx.concat(&parts, 0).map(Some)
    }

    /// One gate's columns of the sums.
    fn gate_sums(&self, composer: &mut Composer, sums: Value, gate: usize) -> Result<Value> {
        let first = (gate - self.first_gate) * self.cells;
        composer.slice(sums, 1, first..first + self.cells)
    }

    fn float_gate(
        &self,
        composer: &mut Composer,
        sums: Value,
        gate: usize,
        cell: Value,
    ) -> Result<Value> {
        let mut sum = self.gate_sums(composer, sums, gate)?;
        if let Some(peephole) = self.peepholes[gate] {
            sum = composer.map_f32(&[sum, peephole, cell], x(0) + x(1) * x(2))?;
        }
        if let Some(norm) = self.norms[gate] {
            sum = self.normalized(composer, sum, norm)?;
        }
        let activation = match gate {
            CELL_GATE => self.activation.clone(),
            _ => x(0).apply(Logistic),
        };
        composer.map_f32(&[sum], activation)
    }

    fn normalized(&self, composer: &mut Composer, rows: Value, norm: LayerNorm) -> Result<Value> {
        let count = self.cells as f32;
        let total = composer.reduce_rows(rows, Add)?;
        let centered = composer.map_f32(&[rows, total], x(0) - x(1) / count)?;
        let squares = composer.map_f32(&[centered], x(0) * x(0))?;
        let sum_of_squares = composer.reduce_rows(squares, Add)?;
        let operands = [centered, sum_of_squares, norm.factor, norm.bias];
        let [centered, sum_of_squares, factor, bias] = placeholders();
        let deviation = (sum_of_squares / count + 1e-8).apply(Sqrt);
        composer.map_f32(&operands, centered / deviation * factor + bias)
    }

    fn float_step(&self, composer: &mut Composer, sums: Value, cell: Value) -> Result<LstmState> {
        let forget = self.float_gate(composer, sums, FORGET_GATE, cell)?;
        let candidate = self.float_gate(composer, sums, CELL_GATE, cell)?;
        let input = match self.first_gate {
            INPUT_GATE => self.float_gate(composer, sums, INPUT_GATE, cell)?,
            _ => composer.map_f32(&[forget], Expr::from(1.0) - x(0))?,
        };
        let next_cell = (x(0) * x(1) + x(2) * x(3)).clamp(clip_bounds(self.cell_clip));
        let cell = composer.map_f32(&[forget, cell, input, candidate], next_cell)?;
        let output = self.float_gate(composer, sums, OUTPUT_GATE, cell)?;
        let hidden = composer.map_f32(&[cell, output], self.activation.clone() * x(1))?;
        Ok(LstmState { hidden, cell })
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
        let power = libm::log2(scale).round();
        ensure_supported!(
            (libm::log2(scale) - power).abs() < 1e-3 && (-30.0..=0.0).contains(&power),
            "its cell state's scale {scale} is no power of two up to 1"
        );
        let product_scale = ACTIVATED_SCALE * ACTIVATED_SCALE;
        Ok(Some(Cell::IntegerLstm(IntegerLstm {
            cell_power: power as i32,
            clip: ((f64::from(self.cell_clip) / scale) as i16).max(0).into(),
            to_cell: Multiplier::nearest(product_scale / scale)?,
            to_hidden: Multiplier::nearest(product_scale / f64::from(hidden_scale))?,
            hidden_zero,
        })))
    }
}
