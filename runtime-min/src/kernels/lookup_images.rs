//! A lookup or a flip that writes images straight inside their border.

use super::{Extent, Grid, product};
use crate::memory::{Memory, Place, require};
use crate::simd::{self, Simd, SimdTask, VECTOR_BYTES};

/// Any function from one byte to another, from dense images to ones whose rows do not touch.
#[derive(Clone, Copy, Debug)]
pub struct LookupImages {
    /// The arguments, which the result does not overlap.
    pub input: Place,
    /// The result, with contiguous rows.
    pub output: Grid,
    /// The number of images.
    pub images: usize,
    /// The rows of each.
    pub rows: usize,
    /// The bytes of a row, which are at least a vector's.
    pub len: usize,
    /// The offset among the constants of the 256 results. Without one, the top bit is flipped.
    pub table: Option<usize>,
}

/// Runs a [`LookupImages`].
pub fn lookup_images_8bit(layer: &LookupImages, memory: &mut Memory<'_>) {
    simd::run((layer, memory));
}

impl SimdTask for (&LookupImages, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let LookupImages {
            images, rows, len, ..
        } = layer;
        require(len >= VECTOR_BYTES);
        let row_starts = Extent {
            images,
            rows,
            columns: 1,
        };
        let input = memory.source(layer.input, product([images, rows, len]));
        let output = layer.output.target(memory, row_starts, len);
        let table_at = |offset| &memory.table::<[u8; 256]>(offset, 1)[0];
        let table = layer.table.map(table_at);
        for image in 0..images {
            for row in 0..rows {
                // SAFETY: every row of both was just checked.
                unsafe {
                    let from = input.add((image * rows + row) * len);
                    let to = output.add(layer.output.offset([image, row, 0]));
                    convert_row(simd, table, from, to, len);
                }
            }
        }
    }
}

/// # Safety
///
/// `from` has `len` readable bytes, at least a vector's, and `to` has as many writable ones.
#[cfg_attr(optimized, inline(always))]
unsafe fn convert_row<S: Simd>(
    simd: S,
    table: Option<&[u8; 256]>,
    from: *const u8,
    to: *mut u8,
    len: usize,
) {
    let mut done = 0;
    // SAFETY: the caller's promise; the last vector overlaps the one before, and ends with the row.
    unsafe {
        while done < len {
            let start = done.min(len - VECTOR_BYTES);
            let bytes = simd.load(from.add(start));
            let results = match table {
                Some(table) => simd.look_up(bytes, table),
                None => Some(simd.xor(bytes, simd.vector([0x80; VECTOR_BYTES]))),
            };
            let Some(results) = results else { break };
            simd.store(to.add(start), results, 0..VECTOR_BYTES, VECTOR_BYTES);
            done += VECTOR_BYTES;
        }
        if let Some(table) = table {
            for index in done..len {
                let argument = usize::from(from.add(index).read());
                to.add(index).write(table[argument]);
            }
        }
    }
}
