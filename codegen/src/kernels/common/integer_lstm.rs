//! The gates of an LSTM in integers.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::logistic_table;
use nnbake_compiler::ir::{self, Cell, ElementType, NodeId, Op, Value};
use nnbake_compiler::plan::Overlap;
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::numbers::runtime_multiplier;
use crate::kernels::packer::Packer;
use crate::program::Action;

struct IntegerLstm {
    node: NodeId,
    lstm: ir::IntegerLstm,
    recurrent: Value,
    input: Value,
    cell: Value,
    is_compact: bool,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let (&Op::Cell(Cell::IntegerLstm(lstm)), &[recurrent, input, cell]) =
        (site.op, &site.operands[..])
    else {
        return None;
    };
    Some(Box::new(IntegerLstm {
        node: site.node,
        lstm,
        recurrent,
        input,
        cell,
        is_compact: site.target.is_compact(),
    }))
}

impl Kernel for IntegerLstm {
    fn needs(&self) -> Needs {
        Needs {
            overlaps: vec![Overlap::None, Overlap::None, Overlap::InPlace],
            ..Needs::default()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let hidden = packer.graph.ty(self.node.into());
        let [rows, width] = hidden.dimensions()?;
        let mut table: Vec<_> = logistic_table().collect();
        for index in 1..table.len() {
            table[index - 1] |= (table[index] - table[index - 1]) << 16;
        }
        let clip = match self.lstm.clip {
            0 => [i16::MIN, i16::MAX].map(i32::from),
            limit => [-limit, limit],
        };
        let next_cell = Value {
            node: self.node,
            result: 1,
        };
        let layer = kernels::IntegerLstm {
            rows,
            width,
            recurrent: packer.place(self.recurrent),
            input: packer.place(self.input),
            cell: packer.place(self.cell),
            next_hidden: packer.offset(self.node),
            next_cell: packer.offset(next_cell),
            table: packer.store(&table),
            cell_power: self.lstm.cell_power,
            clip,
            to_cell: runtime_multiplier(self.lstm.to_cell),
            to_hidden: runtime_multiplier(self.lstm.to_hidden),
            hidden_zero: self.lstm.hidden_zero,
        };
        Ok(Action::Kernel(match hidden.element {
            ElementType::I8 if self.is_compact => call!(compact::lstm_i8(layer)),
            _ if self.is_compact => call!(compact::lstm_i16(layer)),
            ElementType::I8 => call!(lstm_i8(layer)),
            _ => call!(lstm_i16(layer)),
        }))
    }
}

descriptor!(IntegerLstm {
    rows,
    width,
    recurrent,
    input,
    cell,
    next_hidden,
    next_cell,
    table,
    cell_power,
    clip,
    to_cell,
    to_hidden,
    hidden_zero
});
