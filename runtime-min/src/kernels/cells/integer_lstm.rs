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
    run(layer, memory, saturated_byte);
}

/// Runs an [`IntegerLstm`] whose hidden state is `i16`.
pub fn lstm_i16(layer: &IntegerLstm, memory: &mut Memory<'_>) {
    run(layer, memory, |hidden| saturated(hidden) as i16);
}

pub const GATES: usize = 4;

/// The cells that are computed together, in loops that LLVM vectorizes.
const BLOCK: usize = 32;

/// Those loops take whole multiples of this, so that they have no scalar remainder.
const GROUP: usize = 8;

/// A gate has 12 fraction bits. The sigmoids take units of 1/12288, which is 1/(3 * 2^12).
const GATE_FACTOR: i32 = 3;

struct Block {
    /// The sigmoids' arguments. The first gate ends up as the next hidden state.
    gates: [[i32; BLOCK]; GATES],
    cell: [i32; BLOCK],
}

/// The memory of an [`IntegerLstm`], checked for each gate of each cell.
pub struct Operands<'a, Hidden> {
    pub recurrent: *const i16,
    pub input: *const i16,
    pub cell: *const i16,
    pub next_cell: *mut i16,
    pub next_hidden: *mut Hidden,
    pub table: &'a [u32; 256],
}

impl<'a, Hidden> Operands<'a, Hidden> {
    #[inline(always)]
    pub fn new(layer: &IntegerLstm, memory: &Memory<'a>) -> Self {
        let cells = product([layer.rows, layer.width]);
        Self {
            recurrent: memory.aligned_source(layer.recurrent, product([cells, GATES])),
            input: memory.aligned_source(layer.input, product([cells, GATES])),
            cell: memory.aligned_source(layer.cell, cells),
            next_cell: memory.aligned_target(layer.next_cell, cells),
            next_hidden: memory.aligned_target(layer.next_hidden, cells),
            table: required(memory.table(layer.table, 256).first_chunk()),
        }
    }
}

/// From the cell state to the argument of its `tanh`.
#[derive(Clone, Copy)]
pub struct CellScale {
    factor: i32,
    rounding: i32,
    shift: i32,
}

impl CellScale {
    #[inline(always)]
    pub fn new(layer: &IntegerLstm) -> Self {
        let power = layer.cell_power.min(0).max(-30) + 12;
        let shift = (-power).max(0);
        Self {
            factor: GATE_FACTOR << power.max(0),
            rounding: (1 << shift) >> 1,
            shift,
        }
    }

    #[inline(always)]
    pub fn argument(self, cell: i32) -> i32 {
        (cell * self.factor + self.rounding) >> self.shift
    }
}

/// The argument of a gate's sigmoid, from its two parts.
#[inline(always)]
pub fn gate_argument(recurrent: i16, input: i16) -> i32 {
    i32::from(recurrent.saturating_add(input)) * GATE_FACTOR
}

#[inline(always)]
fn run<Hidden>(layer: &IntegerLstm, memory: &mut Memory<'_>, narrow: fn(i32) -> Hidden) {
    let IntegerLstm { rows, width, .. } = *layer;
    let Operands {
        recurrent,
        input,
        cell,
        next_cell,
        next_hidden,
        table,
    } = Operands::<Hidden>::new(layer, memory);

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
                        *sum = gate_argument(recurrent.add(index).read(), input.add(index).read());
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
        let cell_scale = CellScale::new(layer);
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
                    input[lane] = cell_scale.argument(cell);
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
pub fn saturated(value: i32) -> i32 {
    value.min(i16::MAX.into()).max(i16::MIN.into())
}

#[inline(always)]
pub fn saturated_byte(value: i32) -> i8 {
    value.min(i8::MAX.into()).max(i8::MIN.into()) as i8
}

/// The product of two `i16`, rescaled by 2^-15 with the two roundings of [`rescale`].
#[inline(always)]
pub fn retained(product: i32) -> i32 {
    let halved = (product + 1) >> 1;
    saturated((halved + (1 << 13) - i32::from(halved < 0)) >> 14)
}

/// The bits of an argument below its index in the table. `tanh(x)` is `2 logistic(2x) - 1`.
pub const LOGISTIC_BITS: u32 = 9;
pub const TANH_BITS: u32 = 8;

/// Replaces each argument by a sigmoid of it. `finish` takes the argument and what is
/// [`interpolated`] for it.
#[inline(always)]
fn apply<const BITS: u32>(
    table: &[u32; 256],
    arguments: &mut [i32],
    finish: fn(i32, Option<i32>) -> i32,
) {
    // The lookups have a loop of their own, since LLVM would not vectorize one with them in it.
    let mut entries = [0; BLOCK];
    for (found, &argument) in entries.iter_mut().zip(&*arguments) {
        *found = entry::<BITS>(table, argument);
    }
    for (argument, &entry) in arguments.iter_mut().zip(&entries) {
        *argument = finish(*argument, interpolated::<BITS>(entry, *argument));
    }
}

/// The table's entry at or below an argument's magnitude. Past the table's end it is any entry.
#[inline(always)]
pub fn entry<const BITS: u32>(table: &[u32; 256], argument: i32) -> u32 {
    table[usize::from((argument.unsigned_abs() >> BITS) as u8)]
}

/// The table at an argument's magnitude, times `2^BITS`, or `None` past the table's end.
#[inline(always)]
pub fn interpolated<const BITS: u32>(entry: u32, argument: i32) -> Option<i32> {
    let magnitude = argument.unsigned_abs();
    let fraction = magnitude & ((1 << BITS) - 1);
    let interpolated = ((entry & 0xFFFF) << BITS) + fraction * (entry >> 16);
    (magnitude >> BITS < 255).then_some(interpolated.cast_signed())
}

/// With 15 fraction bits.
#[inline(always)]
pub fn logistic(argument: i32, from_table: Option<i32>) -> i32 {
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
pub fn tanh(argument: i32, from_table: Option<i32>) -> i32 {
    let positive = from_table.unwrap_or(0xFFFF << 8) - (1 << 23);
    let signed = if argument >= 0 {
        positive
    } else {
        -1 - positive
    };
    saturated((signed + (1 << 7)) >> 8)
}
