//! The gates of an integer LSTM, a cell at a time, since there are no vectors to fill.

use super::finish::round_twice;
use crate::kernels::IntegerLstm;
use crate::kernels::cells::integer_lstm::{
    CellScale, GATES, LOGISTIC_BITS, Operands, TANH_BITS, entry, gate_argument, interpolated,
    logistic, retained, saturated, saturated_byte, tanh,
};
use crate::memory::Memory;

/// Runs an [`IntegerLstm`] whose hidden state is `i8`.
pub fn lstm_i8(layer: &IntegerLstm, memory: &mut Memory<'_>) {
    run(layer, memory, saturated_byte);
}

/// Runs an [`IntegerLstm`] whose hidden state is `i16`.
pub fn lstm_i16(layer: &IntegerLstm, memory: &mut Memory<'_>) {
    run(layer, memory, |hidden| saturated(hidden) as i16);
}

#[cfg_attr(optimized, inline(always))]
fn run<Hidden>(layer: &IntegerLstm, memory: &Memory<'_>, narrow: impl Fn(i32) -> Hidden) {
    let operands = Operands::<Hidden>::new(layer, memory);
    let table = operands.table;
    let width = layer.width;
    let cell_scale = CellScale::new(layer);
    let to_cell = [layer.to_cell.mantissa, layer.to_cell.exponent];
    let to_hidden = [layer.to_hidden.mantissa, layer.to_hidden.exponent];
    let [low, high] = layer.clip;
    for row in 0..layer.rows {
        for column in 0..width {
            let own = row * width + column;
            let first = row * GATES * width + column;
            let gate = |gate: usize| {
                let index = first + gate * width;
                // SAFETY: both parts were checked for each gate of each cell.
                unsafe { gate_argument(*operands.recurrent.add(index), *operands.input.add(index)) }
            };
            let input = logistic_of(table, gate(0));
            let candidate = tanh_of(table, gate(2));
            let added = saturated(round_twice(input * candidate, to_cell));
            let forget = logistic_of(table, gate(1));
            // SAFETY: the cell state was checked for each cell.
            let old = i32::from(unsafe { operands.cell.add(own).read() });
            let cell = saturated((retained(forget * old) + added).min(high).max(low));
            // SAFETY: so was the next one.
            unsafe { operands.next_cell.add(own).write(cell as i16) };
            let activated = tanh_of(table, cell_scale.argument(cell));
            let hidden = round_twice(activated * logistic_of(table, gate(3)), to_hidden);
            let hidden = narrow(hidden.wrapping_add(layer.hidden_zero));
            // SAFETY: and the next hidden state.
            unsafe { operands.next_hidden.add(own).write(hidden) };
        }
    }
}

#[cfg_attr(optimized, inline(always))]
fn logistic_of(table: &[u32; 256], argument: i32) -> i32 {
    let entry = entry::<LOGISTIC_BITS>(table, argument);
    logistic(argument, interpolated::<LOGISTIC_BITS>(entry, argument))
}

#[cfg_attr(optimized, inline(always))]
fn tanh_of(table: &[u32; 256], argument: i32) -> i32 {
    let entry = entry::<TANH_BITS>(table, argument);
    tanh(argument, interpolated::<TANH_BITS>(entry, argument))
}
