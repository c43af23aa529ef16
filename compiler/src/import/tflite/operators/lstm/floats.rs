//! The gates of an LSTM over floats for which there is no [`Cell`](crate::ir::Cell).

use super::{
    CELL_GATE, FORGET_GATE, INPUT_GATE, LayerNorm, Lstm, LstmState, OUTPUT_GATE, clip_bounds,
};
use crate::Result;
use crate::compose::{Composer, placeholders, x};
use crate::ir::BinaryOp::Add;
use crate::ir::UnaryOp::{Logistic, Sqrt};
use crate::ir::{Expr, Value};

impl Lstm {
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

    pub(super) fn float_step(
        &self,
        composer: &mut Composer,
        sums: Value,
        cell: Value,
    ) -> Result<LstmState> {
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
}
