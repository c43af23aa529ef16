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
    /// The bytes from one run to the next, in the input and in the output.
    pub pitches: [usize; 2],
}

/// Runs a [`Rows`].
pub fn copy_rows(layer: &Rows, memory: &mut Memory<'_>) {
    let Rows {
        rows, len, pitches, ..
    } = *layer;
    let extent = |pitch| product([rows.saturating_sub(1), pitch]).saturating_add(len);
    let (input, output) = (
        memory.source(layer.input, extent(pitches[0])),
        memory.target(layer.output, extent(pitches[1])),
    );
    // A call to `memmove` would take longer than such a run does.
    let copy_all = |len: usize| {
        for row in 0..rows {
            // SAFETY: both extents were checked, and they reach to the end of the last run.
            unsafe {
                input
                    .add(row * pitches[0])
                    .copy_to(output.add(row * pitches[1]), len)
            };
        }
    };
    match len {
        1 => copy_all(1),
        4 => copy_all(4),
        _ => copy_all(len),
    }
}

/// Copies `len` indices to the arena offset `output`, unless one is negative.
pub fn check_indices(
    input: Place,
    output: usize,
    len: usize,
    memory: &mut Memory<'_>,
) -> Result<(), &'static str> {
    let (output, operands) = memory.split::<i32>(output, len);
    output
        .iter_mut()
        .zip(operands.get(input, len))
        .for_each(|(copy, &index)| *copy = index);
    if output.iter().any(|&index| index < 0) {
        Err("an index is out of range")
    } else {
        Ok(())
    }
}

/// Whether the byte at an arena offset is not 0.
pub fn is_set(offset: usize, memory: &mut Memory<'_>) -> bool {
    memory.output::<u8, 1>(offset).0[0] != 0
}

/// Sets the byte at an arena offset, and says whether it was 0.
pub fn set_first_time(offset: usize, memory: &mut Memory<'_>) -> bool {
    core::mem::replace(&mut memory.output::<u8, 1>(offset).0[0], 1) == 0
}
