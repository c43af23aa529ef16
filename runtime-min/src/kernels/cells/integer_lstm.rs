//! The gates of an LSTM in TFLite's integers.

#![allow(clippy::manual_clamp, reason = "`clamp` brings in a panic")]

use crate::kernels::product;
use crate::memory::{Memory, Place, required};
use crate::scalar::{Multiplier, rescale};
use crate::simd::dispatch;

/// The gates and the cell state are `i16`. The compiler's `IntegerLstm` defines the arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct IntegerLstm {
    /// The size of the batch.
    pub rows: usize,
    /// The cells of a row.
    pub width: usize,
    /// The hidden state's part of each gate.
    pub recurrent: Place,
    /// The input's part of each gate.
    pub input: Place,
    /// The cell state.
    pub cell: Place,
    /// The arena offset of the next hidden state.
    pub next_hidden: usize,
    /// The arena offset of the next cell state.
    pub next_cell: usize,
    /// The offset among the constants of the logistic function at 256 points. Each is a `u32`
    /// with the value in its low half, and the rise to the next point in its high half.
    pub table: usize,
    /// The cell state's scale is 2 to this power.
    pub cell_power: i32,
    /// The least and the greatest cell state.
    pub clip: [i32; 2],
    /// From the product of two gates to the cell state.
    pub to_cell: Multiplier,
    /// From the product of two gates to the hidden state.
    pub to_hidden: Multiplier,
    /// The hidden state's zero point.
    pub hidden_zero: i32,
}

/// Runs an [`IntegerLstm`] whose hidden state is `i8`.
pub fn lstm_i8(layer: &IntegerLstm, memory: &mut Memory<'_>) {
    run(layer, memory, |hidden| {
        hidden.min(i8::MAX.into()).max(i8::MIN.into()) as i8
    });
}

/// Runs an [`IntegerLstm`] whose hidden state is `i16`.
pub fn lstm_i16(layer: &IntegerLstm, memory: &mut Memory<'_>) {
    run(layer, memory, |hidden| saturated(hidden) as i16);
}

const GATES: usize = 4;

/// The cells that are computed together, in loops that LLVM vectorizes.
const BLOCK: usize = 32;

/// Those loops take whole multiples of this, so that they have no scalar remainder. A
/// microcontroller has no vectors.
const GROUP: usize = if cfg!(target_os = "none") { 1 } else { 8 };

/// A gate has 12 fraction bits. The sigmoids take units of 1/12288, which is 1/(3 * 2^12).
const GATE_FACTOR: i32 = 3;

struct Block {
    /// The sigmoids' arguments. The first gate ends up as the next hidden state.
    gates: [[i32; BLOCK]; GATES],
    cell: [i32; BLOCK],
}

#[inline(always)]
fn run<Hidden>(layer: &IntegerLstm, memory: &mut Memory<'_>, narrow: fn(i32) -> Hidden) {
    let IntegerLstm { rows, width, .. } = *layer;
    let cells = product([rows, width]);
    let recurrent = memory.aligned_source::<i16>(layer.recurrent, product([cells, GATES]));
    let input = memory.aligned_source::<i16>(layer.input, product([cells, GATES]));
    let cell = memory.aligned_source::<i16>(layer.cell, cells);
    let next_cell = memory.aligned_target::<i16>(layer.next_cell, cells);
    let next_hidden = memory.aligned_target::<Hidden>(layer.next_hidden, cells);
    let table = required(memory.table(layer.table, 256).first_chunk());

    let mut block = Block {
        gates: [[0; BLOCK]; GATES],
        cell: [0; BLOCK],
    };
    for row in 0..rows {
        for column in (0..width).step_by(BLOCK) {
            let len = BLOCK.min(width - column);
            let own = row * width + column;
            // SAFETY: all five were checked for each cell of each row, and the parts for each gate.
            unsafe {
                for (gate, sums) in block.gates.iter_mut().enumerate() {
                    let first = (row * GATES + gate) * width + column;
                    for (index, sum) in (first..).zip(&mut sums[..len]) {
                        let recurrent = recurrent.add(index).read();
                        *sum = i32::from(recurrent.saturating_add(input.add(index).read()))
                            * GATE_FACTOR;
                    }
                }
                for (index, old) in (own..).zip(&mut block.cell[..len]) {
                    *old = cell.add(index).read().into();
                }
                block.advance(layer, table, len);
                for lane in 0..len {
                    next_cell.add(own + lane).write(block.cell[lane] as i16);
                    next_hidden
                        .add(own + lane)
                        .write(narrow(block.gates[0][lane]));
                }
            }
        }
    }
}

impl Block {
    /// Computes at least the first `len` cells.
    fn advance(&mut self, layer: &IntegerLstm, table: &[u32; 256], len: usize) {
        let IntegerLstm {
            to_cell,
            to_hidden,
            hidden_zero,
            clip: [low, high],
            ..
        } = *layer;
        let power = layer.cell_power.min(0).max(-30) + 12;
        let cell_factor = GATE_FACTOR << power.max(0);
        let cell_shift = (-power).max(0);
        let cell_rounding = (1 << cell_shift) >> 1;
        dispatch(
            self,
            #[inline(always)]
            move |block| {
                let len = (len.div_ceil(GROUP) * GROUP).min(BLOCK);
                let [input, forget, candidate, output] = &mut block.gates;
                for gate in [&mut *input, &mut *forget, &mut *output] {
                    apply::<LOGISTIC_BITS>(table, &mut gate[..len], logistic);
                }
                apply::<TANH_BITS>(table, &mut candidate[..len], tanh);
                for lane in 0..len {
                    let retained = retained(forget[lane].wrapping_mul(block.cell[lane]));
                    let added = rescale(
                        input[lane] * candidate[lane],
                        to_cell.mantissa,
                        to_cell.exponent,
                    );
                    let cell = saturated((retained + saturated(added)).min(high).max(low));
                    block.cell[lane] = cell;
                    input[lane] = (cell * cell_factor + cell_rounding) >> cell_shift;
                }
                apply::<TANH_BITS>(table, &mut input[..len], tanh);
                for lane in 0..len {
                    let hidden = rescale(
                        input[lane] * output[lane],
                        to_hidden.mantissa,
                        to_hidden.exponent,
                    );
                    input[lane] = hidden.wrapping_add(hidden_zero);
                }
            },
        );
    }
}

#[inline(always)]
fn saturated(value: i32) -> i32 {
    value.min(i16::MAX.into()).max(i16::MIN.into())
}

/// The product of two `i16`, rescaled by 2^-15 with the two roundings of [`rescale`].
#[inline(always)]
fn retained(product: i32) -> i32 {
    let halved = (product + 1) >> 1;
    saturated((halved + (1 << 13) - i32::from(halved < 0)) >> 14)
}

/// The bits of an argument below its index in the table. `tanh(x)` is `2 logistic(2x) - 1`.
const LOGISTIC_BITS: u32 = 9;
const TANH_BITS: u32 = 8;

/// Replaces each argument by a sigmoid of it. `finish` takes the argument and the table at its
/// magnitude, times `2^BITS`, or `None` past the table's end.
#[inline(always)]
fn apply<const BITS: u32>(
    table: &[u32; 256],
    arguments: &mut [i32],
    finish: fn(i32, Option<i32>) -> i32,
) {
    // The lookups have a loop of their own, since LLVM would not vectorize one with them in it.
    let mut entries = [0; BLOCK];
    for (entry, argument) in entries.iter_mut().zip(&*arguments) {
        *entry = table[usize::from((argument.unsigned_abs() >> BITS) as u8)];
    }
    for (argument, entry) in arguments.iter_mut().zip(&entries) {
        let magnitude = argument.unsigned_abs();
        let fraction = magnitude & ((1 << BITS) - 1);
        let interpolated = ((entry & 0xFFFF) << BITS) + fraction * (entry >> 16);
        let inside = (magnitude >> BITS < 255).then_some(interpolated.cast_signed());
        *argument = finish(*argument, inside);
    }
}

/// With 15 fraction bits.
#[inline(always)]
fn logistic(argument: i32, from_table: Option<i32>) -> i32 {
    let positive = from_table.unwrap_or(0x7FFF << 10);
    let signed = if argument >= 0 {
        positive
    } else {
        (1 << 25) - 1 - positive
    };
    saturated((signed + (1 << 9)) >> 10)
}

/// With 15 fraction bits.
#[inline(always)]
fn tanh(argument: i32, from_table: Option<i32>) -> i32 {
    let positive = from_table.unwrap_or(0xFFFF << 8) - (1 << 23);
    let signed = if argument >= 0 {
        positive
    } else {
        -1 - positive
    };
    saturated((signed + (1 << 7)) >> 8)
}
