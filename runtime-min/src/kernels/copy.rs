//! Moves bytes as they are: for concatenation, updates, state, loops and checked indices.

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
    if input_pitch == 0 && output_pitch == len && rows > 1 {
        // SAFETY: the output was checked for all runs, which touch.
        return unsafe { repeat(input, len, output, rows * len) };
    }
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

/// Fills `total` bytes with a run of `len`. Each copy doubles what is there, so a short run is quick.
///
/// # Safety
///
/// The run is readable, and the `total` bytes are writable and no fewer.
unsafe fn repeat(run: *const u8, len: usize, output: *mut u8, total: usize) {
    // SAFETY: the caller's promise.
    unsafe { output.copy_from(run, len) };
    let mut done = len;
    while done < total {
        let count = done.min(total - done);
        // SAFETY: both parts are among the `total` bytes.
        unsafe { output.add(done).copy_from(output, count) };
        done += count;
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

/// Writes a part into a tensor, at an index along one axis that arrives at run time.
#[derive(Clone, Copy, Debug)]
pub struct UpdateSlice {
    /// `rows` runs of `len` bytes.
    pub whole: Place,
    /// `rows` runs of `part_len` bytes.
    pub part: Place,
    /// An `i32`, which is clamped so that the part fits.
    pub start: Place,
    /// An arena offset. If the whole is there already, only the part is written.
    pub output: usize,
    /// The number of runs.
    pub rows: usize,
    /// The bytes of a run of the whole.
    pub len: usize,
    /// The bytes of a run of the part.
    pub part_len: usize,
    /// The bytes from one index to the next.
    pub index_bytes: usize,
}

/// Runs an [`UpdateSlice`].
pub fn update_slice(layer: &UpdateSlice, memory: &mut Memory<'_>) {
    let start = memory.source(layer.start, size_of::<i32>());
    // SAFETY: `source` checked these four bytes.
    let start = unsafe { start.cast::<i32>().read_unaligned() };
    let last_offset = layer.len.saturating_sub(layer.part_len);
    let offset = product([start.max(0) as usize, layer.index_bytes]).min(last_offset);
    if layer.whole != Place::Arena(layer.output) {
        let bytes = product([layer.rows, layer.len]);
        load_slice(layer.whole, 0, layer.output, bytes, memory);
    }
    let part = Rows {
        input: layer.part,
        output: layer.output.saturating_add(offset),
        rows: layer.rows,
        len: layer.part_len,
        input_pitch: layer.part_len,
        output_pitch: layer.len,
    };
    copy_rows(&part, memory);
}

/// Copies the slice with this `index`, among slices of `len` bytes, to the arena offset `output`.
pub fn load_slice(whole: Place, index: usize, output: usize, len: usize, memory: &mut Memory<'_>) {
    let skipped = product([index, len]);
    let input = memory.source(whole, skipped.saturating_add(len));
    // SAFETY: both were checked to the end of the slice.
    unsafe {
        memory
            .target(output, len)
            .copy_from(input.add(skipped), len)
    };
}

/// Copies `len` bytes to the slice with this `index`, among slices from the arena offset `whole` on.
pub fn store_slice(input: Place, whole: usize, index: usize, len: usize, memory: &mut Memory<'_>) {
    let output = whole.saturating_add(product([index, len]));
    load_slice(input, 0, output, len, memory);
}

/// Whether a byte is not 0.
pub fn is_set(flag: Place, memory: &mut Memory<'_>) -> bool {
    // SAFETY: `source` checks the byte.
    unsafe { memory.source(flag, 1).read() != 0 }
}

/// Sets the byte at an arena offset, and says whether it was 0.
pub fn set_first_time(offset: usize, memory: &mut Memory<'_>) -> bool {
    let ([flag], _) = memory.output::<u8, 1>(offset);
    core::mem::replace(flag, 1) == 0
}
