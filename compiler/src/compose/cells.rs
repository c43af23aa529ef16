//! What each recurrent [`Cell`] means, in maps and views.

use super::{ArgumentScale, Composer, Sigmoid, placeholders, x};
use crate::Result;
use crate::ir::BinaryOp::Add;
use crate::ir::ElementType::{F32, I16, I32};
use crate::ir::UnaryOp::{Logistic, Tanh};
use crate::ir::{
    Bounds, Cell, ElementType, Expr, Graph, IntegerLstm, Multiplier, NodeId, Op, TensorType, Value,
};

/// A graph from the operands of the cell `id` to its results.
pub(crate) fn cell_definition(graph: &Graph, id: NodeId) -> Result<Graph> {
    let node = graph.node(id);
    let Op::Cell(cell) = node.op else {
        unreachable!("only a cell has such a definition")
    };
    Composer::define(graph, id, &|composer, operands| match cell {
        Cell::Svdf { zero_point } => composer.svdf(operands, zero_point),
        Cell::IntegerLstm(lstm) => composer.integer_lstm(lstm, operands, node.results[0].element),
        _ => composer.float_cell(cell, operands),
    })
}

impl Composer {
    /// Adds a cell whose gates are floats. `operands` start with the two parts of the gates.
    pub fn cell(&mut self, cell: Cell, operands: &[Value]) -> Result<Vec<Value>> {
        let [rows, columns] = self.ty(operands[0]).dimensions()?;
        let state = TensorType::new(F32, [rows, columns / cell.gates()]);
        self.add_node(Op::Cell(cell), operands, vec![state; cell.results()])
    }

    /// The columns of each of `N` gates.
    fn split_gates<const N: usize>(&mut self, sums: Value) -> Result<[Value; N]> {
        let width = self.shape(sums)[1] / N;
        let mut gates = [sums; N];
        for (index, gate) in gates.iter_mut().enumerate() {
            *gate = self.slice(sums, 1, index * width..(index + 1) * width)?;
        }
        Ok(gates)
    }

    fn float_cell(&mut self, cell: Cell, operands: &[Value]) -> Result<Vec<Value>> {
        let (parts, states) = operands.split_at(2);
        let sum = || x(0) + x(1);
        Ok(match cell {
            Cell::Gru => {
                let recurrent: [_; 3] = self.split_gates(parts[0])?;
                let own: [_; 3] = self.split_gates(parts[1])?;
                let update = self.map_f32(&[recurrent[0], own[0]], sum().apply(Logistic))?;
                let reset = self.map_f32(&[recurrent[1], own[1]], sum().apply(Logistic))?;
                let candidate = (x(0) + x(1) * x(2)).apply(Tanh);
                let candidate = self.map_f32(&[own[2], reset, recurrent[2]], candidate)?;
                vec![self.gru_blend(candidate, update, states[0])?]
            }
            Cell::GruReset => {
                let gates = self.map_f32(parts, sum().apply(Logistic))?;
                let [update, reset] = self.split_gates(gates)?;
                vec![self.map_f32(&[reset, states[0]], x(0) * x(1))?, update]
            }
            Cell::GruUpdate => {
                let candidate = self.map_f32(parts, sum().apply(Tanh))?;
                vec![self.gru_blend(candidate, states[1], states[0])?]
            }
            Cell::Lstm { clip } => {
                let sums = self.map_f32(parts, sum())?;
                self.lstm(sums, states[0], clip)?
            }
            _ => vec![self.map_f32(parts, sum().apply(Tanh))?],
        })
    }

    /// A GRU's next hidden state.
    pub fn gru_blend(&mut self, candidate: Value, update: Value, hidden: Value) -> Result<Value> {
        self.map_f32(&[candidate, update, hidden], x(0) + x(1) * (x(2) - x(0)))
    }

    fn lstm(&mut self, sums: Value, cell: Value, clip: f32) -> Result<Vec<Value>> {
        let [input, forget, candidate, output] = self.split_gates(sums)?;
        let operands = [input, forget, candidate, cell];
        let [input, forget, candidate, cell] = placeholders();
        let next = forget.apply(Logistic) * cell + input.apply(Logistic) * candidate.apply(Tanh);
        let cell = self.map_f32(&operands, next.clamp(Bounds::magnitude(clip.into())))?;
        let hidden = self.map_f32(&[cell, output], x(0).apply(Tanh) * x(1).apply(Logistic))?;
        Ok(vec![hidden, cell])
    }

    fn integer_lstm(
        &mut self,
        lstm: IntegerLstm,
        operands: &[Value],
        hidden_element: ElementType,
    ) -> Result<Vec<Value>> {
        let sums = self.map(&operands[..2], x(0) + x(1), I16)?;
        let [input, forget, candidate, output] = self.split_gates(sums)?;
        let gate_scale = ArgumentScale::power_of_two(-IntegerLstm::GATE_BITS);
        let input = self.sigmoid_i16(input, gate_scale, Sigmoid::Logistic)?;
        let forget = self.sigmoid_i16(forget, gate_scale, Sigmoid::Logistic)?;
        let candidate = self.sigmoid_i16(candidate, gate_scale, Sigmoid::Tanh)?;
        let output = self.sigmoid_i16(output, gate_scale, Sigmoid::Logistic)?;

        let i16_bounds = Bounds::from(I16.range());
        let retained = (x(0) * x(1)).rescale(Multiplier::nearest(1.0 / 32768.0)?);
        let added = (x(2) * x(3)).rescale(lstm.to_cell);
        let mut next_cell = retained.clamp(i16_bounds) + added.clamp(i16_bounds);
        if lstm.clip > 0 {
            next_cell = next_cell.clamp(Bounds::magnitude(lstm.clip.into()));
        }
        let cell = self.map(&[forget, operands[2], input, candidate], next_cell, I16)?;

        let cell_scale = ArgumentScale::power_of_two(lstm.cell_power);
        let activated = self.sigmoid_i16(cell, cell_scale, Sigmoid::Tanh)?;
        let next_hidden = (x(0) * x(1)).rescale(lstm.to_hidden) + lstm.hidden_zero;
        let hidden = self.map(&[activated, output], next_hidden, hidden_element)?;
        Ok(vec![hidden, cell])
    }

    fn svdf(&mut self, operands: &[Value], zero_point: i32) -> Result<Vec<Value>> {
        let &[newest, weights, past] = operands else {
            unreachable!("the verifier counted them")
        };
        let [rows, filters, memory] = self.ty(past).dimensions()?;
        let mut parts = Vec::new();
        if memory > 1 {
            parts.push(self.slice(past, 2, 1..memory)?);
        }
        parts.push(self.reshape(newest, [rows, filters, 1])?);
        let present = self.concat(&parts, 2)?;

        let feature: Expr = match zero_point {
            0 => x(0),
            _ => x(0) - zero_point,
        };
        let element = if self.element(past) == F32 { F32 } else { I32 };
        let weighted = self.map(&[present, weights], feature * x(1), element)?;
        let sums = self.reduce_rows(weighted, Add)?;
        Ok(vec![self.reshape(sums, [rows, filters])?, present])
    }
}
