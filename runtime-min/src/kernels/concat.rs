//! Concatenates along an inner axis, in one pass over the result.

use super::{Extent, Grid};
use crate::memory::{Memory, Place, fault};

/// One operand of a concatenation: a run of bytes for each pixel.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The runs.
    pub input: Grid,
    /// Where they go.
    pub output: Grid,
    /// The same for every part.
    pub pixels: Extent,
    /// The bytes of a run.
    pub len: usize,
}

/// Copies all parts, a block of pixels at a time, so that the block stays in the cache between them.
pub fn concat(parts: &[Part], memory: &mut Memory<'_>) {
    const BLOCK_BYTES: usize = 8 << 10;

    let Some(first) = parts.first() else { return };
    let pixels = first.pixels;
    let block_columns = (BLOCK_BYTES / first.output.strides.pixel.max(1)).max(8);
    for image in 0..pixels.images {
        for row in 0..pixels.rows {
            for column in (0..pixels.columns).step_by(block_columns) {
                let count = block_columns.min(pixels.columns - column);
                for part in parts {
                    copy_block(part, [image, row, column], count, memory);
                }
            }
        }
    }
}

/// Copies the runs of `count` pixels of a row, from the one at `start` on.
fn copy_block(part: &Part, start: [usize; 3], count: usize, memory: &mut Memory<'_>) {
    let len = part.len;
    // The bytes before the first run, and to the end of the last.
    let bounds = |grid: &Grid| {
        let skipped = grid.offset(start);
        let last = (count - 1).saturating_mul(grid.strides.pixel);
        (skipped, skipped.saturating_add(last).saturating_add(len))
    };
    let Place::Arena(output) = part.output.place else {
        fault()
    };
    let (input_skipped, input_end) = bounds(&part.input);
    let (output_skipped, output_end) = bounds(&part.output);
    let input = memory.source(part.input.place, input_end);
    let output = memory.target(output, output_end);
    let runs = Runs {
        from: input.wrapping_add(input_skipped),
        from_pitch: part.input.strides.pixel,
        to: output.wrapping_add(output_skipped),
        to_pitch: part.output.strides.pixel,
        count,
    };
    // SAFETY: both were checked to the end of the last run, and no piece is longer than a run.
    unsafe {
        match len {
            0 => {}
            1 => runs.copy::<1, 1>(len),
            2..4 => runs.copy::<2, 2>(len),
            4 => runs.copy::<4, 1>(len),
            5..8 => runs.copy::<4, 2>(len),
            8 => runs.copy::<8, 1>(len),
            9..16 => runs.copy::<8, 2>(len),
            16..=32 => runs.copy::<16, 2>(len),
            33..=64 => runs.copy::<32, 2>(len),
            65..=128 => runs.copy::<64, 2>(len),
            _ => runs.copy_long(len),
        }
    }
}

/// Runs of bytes at fixed distances.
struct Runs {
    from: *const u8,
    from_pitch: usize,
    to: *mut u8,
    to_pitch: usize,
    count: usize,
}

impl Runs {
    /// Copies each run as one piece, or as two that may overlap. That saves a call to `memmove`.
    ///
    /// # Safety
    ///
    /// Each run has `len` bytes on both sides, and `len` is at least `PIECE`.
    unsafe fn copy<const PIECE: usize, const PIECES: usize>(&self, len: usize) {
        let copy_run = |run: usize| {
            for &start in &[0, len - PIECE][..PIECES] {
                // SAFETY: the caller's promise; byte arrays need no alignment.
                unsafe {
                    let from = self.from.add(run * self.from_pitch + start);
                    let to = self.to.add(run * self.to_pitch + start);
                    let piece = from.cast::<[u8; PIECE]>().read();
                    to.cast::<[u8; PIECE]>().write(piece);
                }
            }
        };
        // A single short piece takes less time than the loop around it.
        let groups = if PIECES == 1 { self.count / 4 } else { 0 };
        for group in 0..groups {
            unrolled!(run < 4 => copy_run(4 * group + run));
        }
        (4 * groups..self.count).for_each(copy_run);
    }

    /// # Safety
    ///
    /// Each run has `len` bytes on both sides.
    unsafe fn copy_long(&self, len: usize) {
        for run in 0..self.count {
            // SAFETY: the caller's promise.
            unsafe {
                let to = self.to.add(run * self.to_pitch);
                to.copy_from(self.from.add(run * self.from_pitch), len);
            }
        }
    }
}
