//! Branches, loops, recurrent layers and sequences.

mod branches;
mod loops;
mod quantized_weights;
mod recurrence;
mod recurrent;
mod sequences;

use super::ImportNode::{Any, Sequences};
use super::{ANY, BOOL, FLOAT, NodeRule, fixed, rule};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    fixed("ConcatFromSequence", ANY, Sequences(sequences::concat)),
    rule("Dropout", FLOAT, Any(branches::dropout)),
    rule("GRU", FLOAT, Any(recurrent::gru)),
    rule("Identity", ANY, Sequences(|cx| Ok(vec![cx.binding(0)?]))),
    rule("If", BOOL, Any(branches::branch)),
    rule("LSTM", FLOAT, Any(recurrent::lstm)),
    fixed("Loop", "i64", Sequences(loops::run_loop)),
    rule("Optional", ANY, Sequences(branches::optional)),
    rule("OptionalGetElement", ANY, Sequences(branches::optional)),
    rule("OptionalHasElement", ANY, Sequences(branches::has_element)),
    rule("RNN", FLOAT, Any(recurrent::rnn)),
    rule("Scan", ANY, Any(loops::scan)),
    fixed("SequenceAt", ANY, Sequences(sequences::at)),
    fixed("SequenceConstruct", ANY, Any(sequences::construct)),
    fixed("SequenceEmpty", ANY, Any(sequences::empty)),
    fixed("SequenceErase", ANY, Sequences(sequences::erase)),
    fixed("SequenceInsert", ANY, Sequences(sequences::insert)),
    fixed("SequenceLength", ANY, Sequences(sequences::length)),
    fixed("SplitToSequence", ANY, Any(sequences::split)),
    rule("com.microsoft::DynamicQuantizeLSTM", FLOAT, Any(recurrent::lstm)),
];
