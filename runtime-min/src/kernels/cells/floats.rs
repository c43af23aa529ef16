//! A step of an RNN, a GRU or an LSTM over floats: any product of the hidden state, and then all
//! gates, a vector of cells at a time.

use super::activations::{logistic, multiply, tanh};
use super::row_product::{CheckedProduct, RowProduct};
use crate::kernels::product;
use crate::memory::{Memory, Place, fault};
use crate::simd::{self, Simd, SimdTask, VECTOR_BYTES};

/// What a step makes of its gates. The compiler's `Cell` defines each.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum FloatGates {
    Rnn,
    Gru,
    GruReset,
    GruUpdate,
    Lstm { clip: f32 },
}

/// A step over `rows` rows of `width` cells. It may read up to a vector past each operand.
#[derive(Clone, Copy, Debug)]
pub struct FloatCell {
    /// What it computes.
    pub gates: FloatGates,
    /// The size of the batch.
    pub rows: usize,
    /// The cells of a row.
    pub width: usize,
    /// If present, this is computed first, into `recurrent`. There is then one row.
    pub product: Option<RowProduct>,
    /// The hidden state's part of each gate.
    pub recurrent: Place,
    /// The input's part of each gate.
    pub input: Place,
    /// The operands after those. Any that it lacks repeats an earlier one.
    pub states: [Place; 2],
    /// The arena offsets of the results. A single one is repeated.
    pub outputs: [usize; 2],
}

/// Runs a [`FloatCell`].
pub fn cell_f32(layer: &FloatCell, memory: &mut Memory<'_>) {
    simd::run(CheckedCell::new(layer, memory));
}

/// A step whose pointers are good for all rows, and for reading a vector from any element on.
struct CheckedCell {
    gates: FloatGates,
    rows: usize,
    row_bytes: usize,
    gate_count: usize,
    product: Option<CheckedProduct>,
    recurrent: *const u8,
    input: *const u8,
    states: [*const u8; 2],
    outputs: [*mut u8; 2],
}

impl CheckedCell {
    #[cfg_attr(optimized, inline(always))]
    fn new(layer: &FloatCell, memory: &Memory<'_>) -> Self {
        let gate_count = match layer.gates {
            FloatGates::Rnn | FloatGates::GruUpdate => 1,
            FloatGates::GruReset => 2,
            FloatGates::Gru => 3,
            FloatGates::Lstm { .. } => 4,
        };
        let row_bytes = product([layer.width, size_of::<f32>()]);
        let state_bytes = product([layer.rows, row_bytes]);
        let gate_bytes = product([state_bytes, gate_count]);
        let source = |place, bytes: usize| memory.source(place, bytes.saturating_add(VECTOR_BYTES));
        let product = match (&layer.product, layer.recurrent) {
            (None, _) => None,
            (Some(row), Place::Arena(output)) => {
                Some(row.check(product([layer.width, gate_count]), output, memory))
            }
            (Some(_), _) => fault(),
        };
        let [first_state, second_state] = layer.states;
        let [first_output, second_output] = layer.outputs;
        Self {
            gates: layer.gates,
            rows: layer.rows,
            row_bytes,
            gate_count,
            product,
            recurrent: source(layer.recurrent, gate_bytes),
            input: source(layer.input, gate_bytes),
            states: [
                source(first_state, state_bytes),
                source(second_state, state_bytes),
            ],
            outputs: [
                memory.target(first_output, state_bytes),
                memory.target(second_output, state_bytes),
            ],
        }
    }

    /// Computes the cells of one row from its byte `start` on, up to a vector of them.
    ///
    /// # Safety
    ///
    /// `row` is below `rows`, and `start` below `row_bytes`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute<S: Simd>(&self, simd: S, row: usize, start: usize) {
        let own = row * self.row_bytes + start;
        let gate_offset = |gate: usize| (row * self.gate_count + gate) * self.row_bytes + start;
        // These are macros, since a closure might not be compiled for the instruction set.
        macro_rules! load {
            ($operand:expr, $offset:expr) => {
                // SAFETY: the offset is that of an element, and `new` checked a vector past each.
                unsafe { simd.load($operand.add($offset)) }
            };
        }
        /// The sum of a gate's two parts.
        macro_rules! gate {
            ($gate:literal) => {
                simd.add_floats(
                    load!(self.recurrent, gate_offset($gate)),
                    load!(self.input, gate_offset($gate)),
                )
            };
        }

        let state = load!(self.states[0], own);
        let (first, second) = match self.gates {
            FloatGates::Rnn => (tanh(simd, gate!(0)), None),
            FloatGates::Gru => {
                let update = logistic(simd, gate!(0));
                let reset = logistic(simd, gate!(1));
                let recurrent = load!(self.recurrent, gate_offset(2));
                let sum = simd.multiply_add(load!(self.input, gate_offset(2)), reset, recurrent);
                (blend(simd, tanh(simd, sum), update, state), None)
            }
            FloatGates::GruReset => {
                let update = logistic(simd, gate!(0));
                let reset = logistic(simd, gate!(1));
                (multiply(simd, reset, state), Some(update))
            }
            FloatGates::GruUpdate => {
                let update = load!(self.states[1], own);
                (blend(simd, tanh(simd, gate!(0)), update, state), None)
            }
            FloatGates::Lstm { clip } => {
                let added = multiply(simd, logistic(simd, gate!(0)), tanh(simd, gate!(2)));
                let cell = simd.multiply_add(added, logistic(simd, gate!(1)), state);
                let cell = simd.clamp_floats(cell, [-clip, clip]);
                let hidden = multiply(simd, logistic(simd, gate!(3)), tanh(simd, cell));
                (hidden, Some(cell))
            }
        };
        let room = self.row_bytes - start;
        // SAFETY: `new` checked this row of each output, and `room` is what is left of it.
        unsafe {
            simd.store(self.outputs[0].add(own), first, 0..VECTOR_BYTES, room);
            if let Some(second) = second {
                simd.store(self.outputs[1].add(own), second, 0..VECTOR_BYTES, room);
            }
        }
    }
}

/// A GRU's next hidden state: `candidate + update * (hidden - candidate)`.
#[cfg_attr(optimized, inline(always))]
fn blend<S: Simd>(
    simd: S,
    candidate: S::Vector,
    update: S::Vector,
    hidden: S::Vector,
) -> S::Vector {
    let difference = simd.multiply_add(hidden, candidate, simd.splat_float(-1.0));
    simd.multiply_add(candidate, update, difference)
}

impl SimdTask for CheckedCell {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        if let Some(product) = self.product {
            product.compute(simd);
        }
        for row in 0..self.rows {
            for start in (0..self.row_bytes).step_by(VECTOR_BYTES) {
                // SAFETY: both are below their limits.
                unsafe { self.compute(simd, row, start) };
            }
        }
    }
}
