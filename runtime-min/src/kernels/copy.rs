//! Moves bytes as they are: for concatenation, state, loops and checked indices.

use super::product;
use crate::memory::{Memory, Place};

/// Copies `rows` runs of `len` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The first run.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of runs.
    pub rows: usize,
    /// The bytes of each.
    pub len: usize,
    /// The bytes from one run of the input to the next. With 0, one run is repeated.
    pub input_pitch: usize,
    /// The same in the output.
    pub output_pitch: usize,
}

/// Runs a [`Rows`].
pub fn copy_rows(layer: &Rows, memory: &mut Memory<'_>) {
    let Rows {
        rows,
        len,
        input_pitch,
        output_pitch,
        ..
    } = *layer;
    let extent = |pitch| product([rows.saturating_sub(1), pitch]).saturating_add(len);
    let input = memory.source(layer.input, extent(input_pitch));
    let output = memory.target(layer.output, extent(output_pitch));
    let copy_all = |len: usize| {
        for row in 0..rows {
            // SAFETY: both extents were checked, and they reach to the end of the last run.
            unsafe {
                let to = output.add(row * output_pitch);
                to.copy_from(input.add(row * input_pitch), len);
            }
        }
    };
    // With a constant length, a short run costs no call to `memmove`.
    match len {
        1 => copy_all(1),
        4 => copy_all(4),
        _ => copy_all(len),
    }
}

/// Copies `len` indices to the arena offset `output`, and fails if one is negative.
pub fn check_indices(
    input: Place,
    output: usize,
    len: usize,
    memory: &mut Memory<'_>,
) -> Result<(), &'static str> {
    let (output, operands) = memory.split::<i32>(output, len);
    for (copy, &index) in output.iter_mut().zip(operands.get(input, len)) {
        *copy = index;
    }
    if output.iter().any(|&index| index < 0) {
        Err("an index is out of range")
    } else {
        Ok(())
    }
}

/// Whether the byte at an arena offset is not 0.
pub fn is_set(offset: usize, memory: &mut Memory<'_>) -> bool {
    let ([flag], _) = memory.output::<u8, 1>(offset);
    *flag != 0
}

/// Sets the byte at an arena offset, and says whether it was 0.
pub fn set_first_time(offset: usize, memory: &mut Memory<'_>) -> bool {
    let ([flag], _) = memory.output::<u8, 1>(offset);
    core::mem::replace(flag, 1) == 0
}
