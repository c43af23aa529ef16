//! `UNIDIRECTIONAL_SEQUENCE_LSTM`, which keeps its state in variable tensors. The sequence is
//! unrolled.

use crate::Result;
use crate::compose::{
    AffineParts, ArgumentScale, Composer, ProductOptions, Sigmoid, placeholders, x,
};
use crate::error::{ensure, ensure_supported};
use crate::formulas::affine;
use crate::import::tflite::context::{FUSED_TANH, OperatorContext};
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::{F32, I16};
use crate::ir::UnaryOp::{Logistic, Sqrt, Tanh};
use crate::ir::{Bounds, Expr, Multiplier, Quantization, TensorType, Value};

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

/// In the integer kernel, a gate has this many fraction bits before its activation.
const GATE_BITS: i32 = 12;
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
    let order = if cx.options.flag("time_major")? {
        [0, 1, 2]
    } else {
        [1, 0, 2]
    };
    let sequence = cx.transpose(value, &order)?;
    let [steps, batch, _] = cx.ty(sequence).dimensions()?;
    let [cells, width] = cx
        .input_type(RECURRENT_WEIGHTS + FORGET_GATE)?
        .dimensions()?;
    let lstm = Lstm::new(cx, cells)?;
    let is_float = input.element == F32;
    ensure_supported!(
        is_float || lstm.is_basic(),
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
            scale: 1.0 / (1 << GATE_BITS) as f32,
            zero_point: 0,
        });
    }
    // One product gives the input's part of the gates at every step.
    let all_steps = gates.reshaped([steps.saturating_mul(batch), gate_columns]);
    let input_parts = cx.matmul(sequence, input_weights, bias, all_steps, options)?;

    let (hidden_variable, hidden) = cx.state(HIDDEN_STATE, &[batch, width])?;
    let (cell_variable, cell) = cx.state(CELL_STATE, &[batch, cells])?;
    let hidden_type = cx.ty(hidden);
    let cell_type = cx.ty(cell);
    ensure!(
        hidden_type.element == input.element && cell_type.element == gates.element,
        "its states cannot be {hidden_type} and {cell_type}"
    );
    let mut state = LstmState { hidden, cell };
    let mut outputs = Vec::new();
    for step in 0..steps {
        let input_part = cx.slice(input_parts, 0, step * batch..(step + 1) * batch)?;
        let recurrent = cx.matmul(
            state.hidden,
            recurrent_weights,
            None,
            gates.clone(),
            options,
        )?;
        let sums = cx.map(&[input_part, recurrent], x(0) + x(1), gates.element)?;
        state = if is_float {
            lstm.float_step(cx, sums, state.cell)?
        } else {
            lstm.integer_step(cx, sums, state.cell, &hidden_type, &cell_type)?
        };
        if let Some(weights) = lstm.projection {
            let bias = cx.optional_input(PROJECTION_BIAS)?;
            let bounds = clip_bounds(cx.options.float("proj_clip")?);
            let projected = cx.matmul(state.hidden, weights, bias, hidden_type.clone(), options)?;
            state.hidden = cx.clamp(projected, bounds)?;
        }
        state.hidden = cx.with_quantization(state.hidden, hidden_type.quantization.clone())?;
        outputs.push(state.hidden);
    }
    cx.importer.write_variable(hidden_variable, state.hidden)?;
    cx.importer.write_variable(cell_variable, state.cell)?;
    let outputs = cx.concat(&outputs, 0)?;
    let outputs = cx.reshape(outputs, [steps, batch, width])?;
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
        let activation = match cx.options.code("fused_activation_function")? {
            FUSED_TANH => x(0).apply(Tanh),
            _ => x(0).clamp(cx.activation(&TensorType::new(F32, []))?),
        };
        Ok(Self {
            first_gate,
            cells,
            peepholes,
            norms,
            activation,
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

    /// Whether it has only what the integer kernel implements.
    fn is_basic(&self) -> bool {
        self.first_gate == INPUT_GATE
            && self.peepholes[FORGET_GATE].is_none()
            && self.projection.is_none()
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

    fn integer_step(
        &self,
        composer: &mut Composer,
        sums: Value,
        cell: Value,
        hidden_type: &TensorType,
        cell_type: &TensorType,
    ) -> Result<LstmState> {
        let mut gate = |gate, function| {
            let sum = self.gate_sums(composer, sums, gate)?;
            composer.sigmoid_i16(sum, ArgumentScale::power_of_two(-GATE_BITS), function)
        };
        let input = gate(INPUT_GATE, Sigmoid::Logistic)?;
        let forget = gate(FORGET_GATE, Sigmoid::Logistic)?;
        let candidate = gate(CELL_GATE, Sigmoid::Tanh)?;
        let output = gate(OUTPUT_GATE, Sigmoid::Logistic)?;

        let (hidden_scale, hidden_zero) = affine(hidden_type, "hidden state")?;
        let scale = f64::from(affine(cell_type, "cell state")?.scale());
        let power = libm::log2(scale).round();
        ensure_supported!(
            (libm::log2(scale) - power).abs() < 1e-3 && (-30.0..=0.0).contains(&power),
            "its cell state's scale {scale} is no power of two up to 1"
        );
        let product_scale = ACTIVATED_SCALE * ACTIVATED_SCALE;
        let i16_bounds = Bounds::from(I16.range());
        let retained = (x(0) * x(1)).rescale(Multiplier::nearest(ACTIVATED_SCALE)?);
        let added = (x(2) * x(3)).rescale(Multiplier::nearest(product_scale / scale)?);
        let limit = f32::from((f64::from(self.cell_clip) / scale) as i16);
        let next_cell =
            (retained.clamp(i16_bounds) + added.clamp(i16_bounds)).clamp(clip_bounds(limit));
        let cell = composer.map(&[forget, cell, input, candidate], next_cell, I16)?;

        let argument_scale = ArgumentScale::power_of_two(power as i32);
        let activated = composer.sigmoid_i16(cell, argument_scale, Sigmoid::Tanh)?;
        let to_hidden = Multiplier::nearest(product_scale / f64::from(hidden_scale))?;
        let next_hidden = (x(0) * x(1)).rescale(to_hidden) + hidden_zero;
        let hidden = composer.map(&[activated, output], next_hidden, hidden_type.element)?;
        Ok(LstmState { hidden, cell })
    }
}
