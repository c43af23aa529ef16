//! The part of a recurrent step that follows its matrix products. A back end may run it as one
//! kernel, and otherwise takes its definition in `compose/cells.rs`.

use super::Multiplier;

/// All but [`Cell::Svdf`] start with two operands of `[rows, gates * width]`: the hidden state's
/// part of each gate, and the input's. Their other operands and their results are `[rows, width]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// Gives the `tanh` of its one gate.
    Rnn,
    /// Has the gates update, reset and candidate, and resets the hidden state's part of the last.
    /// It takes the hidden state, and gives the next.
    Gru,
    /// The first half of a GRU that resets the hidden state before the candidate's product. It has
    /// the gates update and reset, and takes the hidden state. It gives that state once reset, and
    /// the update gate.
    GruReset,
    /// The second half, whose one gate is the candidate. It takes the hidden state and the update
    /// gate, and gives the next hidden state.
    GruUpdate,
    /// Has the gates input, forget, candidate and output. It takes the cell state, and gives the
    /// next hidden state and the next cell state, whose magnitude is at most `clip`.
    Lstm { clip: f32 },
    /// The same as TFLite computes it in integers.
    IntegerLstm(IntegerLstm),
    /// Operands: the newest features `[rows, filters]`, weights `[filters, memory]`, and the past
    /// features `[rows, filters, memory]`, oldest first. The newest push the oldest out. Results:
    /// the weighted sum of each filter's features less `zero_point`, and those features.
    Svdf { zero_point: i32 },
}

/// The gates and the cell state are `i16`. A gate has [`Self::GATE_BITS`] fraction bits before its
/// activation, and 15 after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IntegerLstm {
    /// The cell state's scale is 2 to this power, from -30 to 0.
    pub cell_power: i32,
    /// The greatest magnitude of the cell state, or 0 for no limit.
    pub clip: i32,
    /// From the product of two gates to the cell state.
    pub to_cell: Multiplier,
    /// From the product of two gates to the hidden state.
    pub to_hidden: Multiplier,
    pub hidden_zero: i32,
}

impl IntegerLstm {
    pub const GATE_BITS: i32 = 12;
}

impl Cell {
    /// As the text form spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rnn => "rnn_cell",
            Self::Gru => "gru_cell",
            Self::GruReset => "gru_reset",
            Self::GruUpdate => "gru_update",
            Self::Lstm { .. } | Self::IntegerLstm(_) => "lstm_cell",
            Self::Svdf { .. } => "svdf_cell",
        }
    }

    pub fn gates(self) -> usize {
        match self {
            Self::Rnn | Self::GruUpdate | Self::Svdf { .. } => 1,
            Self::GruReset => 2,
            Self::Gru => 3,
            Self::Lstm { .. } | Self::IntegerLstm(_) => 4,
        }
    }

    /// The number of operands after the first two.
    pub fn states(self) -> usize {
        match self {
            Self::Rnn => 0,
            Self::GruUpdate => 2,
            _ => 1,
        }
    }

    pub fn results(self) -> usize {
        match self {
            Self::Rnn | Self::Gru | Self::GruUpdate => 1,
            _ => 2,
        }
    }

    /// Whether it is made of gates that are floats.
    pub fn has_float_gates(self) -> bool {
        !matches!(self, Self::IntegerLstm(_) | Self::Svdf { .. })
    }
}
