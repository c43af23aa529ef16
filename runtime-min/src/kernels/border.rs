//! Writes the padding around images into memory, so that no convolution has to branch on it.

use super::{Extent, Grid, Strides, product};
use crate::memory::{Memory, Place, require};
use crate::simd::{self, Simd, SimdTask, VECTOR_BYTES};

/// Surrounds each image of a batch with a border of one byte value.
#[derive(Clone, Copy, Debug)]
pub struct Border {
    /// The images, with contiguous rows, or `None` if their producer wrote them in place.
    pub input: Option<Grid>,
    /// An arena offset.
    pub output: usize,
    /// The number of images.
    pub images: usize,
    /// Rows above the image, in it and below it.
    pub rows: [usize; 3],
    /// Bytes of a row left of the image, in it and right of it.
    pub columns: [usize; 3],
    /// The byte that stands for zero.
    pub fill: u8,
}

/// Runs a [`Border`].
pub fn border(layer: &Border, memory: &mut Memory<'_>) {
    simd::run((layer, memory));
}

/// A [`Border`] whose rows and images have gaps between them, which stay as they are.
#[derive(Clone, Copy, Debug)]
pub struct PitchedBorder {
    /// The images and their margins.
    pub layer: Border,
    /// Of the result, in bytes.
    pub pitches: Strides,
}

/// Runs a [`PitchedBorder`].
pub fn pitched_border(&PitchedBorder { layer, pitches }: &PitchedBorder, memory: &mut Memory<'_>) {
    let [top, height, bottom] = layer.rows;
    let [left, width, right] = layer.columns;
    require(left + width + right <= pitches.row);
    for image in 0..layer.images {
        for row in 0..top + height + bottom {
            let start = layer.output + pitches.offset([image, row, 0]);
            let (output, operands) = memory.split::<u8>(start, left + width + right);
            let Some(inner_row) = row.checked_sub(top).filter(|&row| row < height) else {
                output.fill(layer.fill);
                continue;
            };
            output[..left].fill(layer.fill);
            output[left + width..].fill(layer.fill);
            if let Some(input) = layer.input {
                let skipped = input.offset([image, inner_row, 0]);
                let source = match input.place {
                    Place::Borrowed { .. } => {
                        &operands.get(input.place, skipped + width)[skipped..]
                    }
                    place => operands.get(place.after(skipped), width),
                };
                output[left..][..width].copy_from_slice(source);
            }
        }
    }
}

impl SimdTask for (&Border, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let [top, height, bottom] = layer.rows;
        let [left, width, right] = layer.columns;
        let rows = top.saturating_add(height).saturating_add(bottom);
        let pitch = left.saturating_add(width).saturating_add(right);
        let len = product([layer.images, rows, pitch]);
        let output = memory.target(layer.output, len);
        let row_starts = Extent {
            images: layer.images,
            rows: height,
            columns: 1,
        };
        let input = layer
            .input
            .map(|grid| (grid, grid.source(memory, row_starts, width)));

        // Everything between the end of one inner row and the start of the next is border.
        let mut done = 0;
        for image in 0..layer.images {
            for row in 0..height {
                let start = (image * rows + top + row) * pitch + left;
                // SAFETY: inner rows ascend inside the `len` checked bytes, and the input's grid
                // was checked for each.
                unsafe {
                    fill(simd, output.add(done), layer.fill, start - done);
                    if let Some((grid, input)) = input {
                        let from = input.add(grid.offset([image, row, 0]));
                        copy(simd, from, output.add(start), width);
                    }
                }
                done = start + width;
            }
        }
        // SAFETY: the last inner row ends inside the `len` checked bytes.
        unsafe { fill(simd, output.add(done), layer.fill, len - done) };
    }
}

/// A row may be a few bytes, which are not worth a call to `memset`.
///
/// # Safety
///
/// `to` has `count` writable bytes.
#[cfg_attr(optimized, inline(always))]
unsafe fn fill<S: Simd>(simd: S, to: *mut u8, byte: u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if S::MASKS_STORES && count < VECTOR_BYTES {
            simd.store_short(to, simd.vector([byte; VECTOR_BYTES]), 0, count);
        } else {
            to.write_bytes(byte, count);
        }
    }
}

/// # Safety
///
/// `from` has `count` readable bytes, and `to` as many writable ones.
#[cfg_attr(optimized, inline(always))]
unsafe fn copy<S: Simd>(simd: S, from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if S::MASKS_STORES && count < VECTOR_BYTES {
            simd.store_short(to, simd.load_short(from, count), 0, count);
        } else {
            to.copy_from(from, count);
        }
    }
}
