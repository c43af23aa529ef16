//! Transposes matrices of bytes or of 32-bit words, a square tile at a time.

use super::product;
use crate::memory::{Memory, Place, require};

/// The bytes of a row of a tile, which every CPU with vectors has registers for.
pub const TILE_BYTES: usize = 16;

type TileRow = [u8; TILE_BYTES];

/// A loop over both tensors of a [`Transpose`].
#[derive(Clone, Copy, Debug)]
pub struct CopyLoop {
    /// The number of iterations.
    pub len: usize,
    /// The bytes that each advances the input by.
    pub input: usize,
    /// The same for the output.
    pub output: usize,
}

/// Copies each element that four nested loops reach.
#[derive(Clone, Copy, Debug)]
pub struct Transpose {
    /// The tensor that is read.
    pub input: Place,
    /// The bytes of it before the first element.
    pub skipped: usize,
    /// An arena offset.
    pub output: usize,
    /// The loops over whole matrices.
    pub batches: [CopyLoop; 2],
    /// The loop over the rows of a result, which is contiguous in the input and at least a tile long.
    pub rows: CopyLoop,
    /// The loop over its columns, which is contiguous in the output and at least a tile long.
    pub columns: CopyLoop,
}

/// Runs a [`Transpose`] of bytes.
pub fn transpose_8bit(layer: &Transpose, memory: &mut Memory<'_>) {
    transpose::<16>(layer, memory);
}

/// Runs a [`Transpose`] of floats or of `i32`.
pub fn transpose_32bit(layer: &Transpose, memory: &mut Memory<'_>) {
    transpose::<4>(layer, memory);
}

/// A tile has `SIDE` elements each way.
fn transpose<const SIDE: usize>(layer: &Transpose, memory: &mut Memory<'_>) {
    let size = TILE_BYTES / SIDE;
    let Transpose { rows, columns, .. } = *layer;
    let [outer, inner] = layer.batches;
    require(rows.input == size && columns.output == size);
    require(rows.len >= SIDE && columns.len >= SIDE);
    let span = |stride: fn(CopyLoop) -> usize| {
        let reach = |axis: CopyLoop| product([axis.len.saturating_sub(1), stride(axis)]);
        let reaches = [outer, inner, rows, columns].map(reach);
        reaches.into_iter().fold(size, usize::saturating_add)
    };
    let read_bytes = span(|axis| axis.input).saturating_add(layer.skipped);
    let input = memory.source(layer.input, read_bytes);
    let output = memory.target(layer.output, span(|axis| axis.output));
    for first in 0..outer.len {
        for second in 0..inner.len {
            // SAFETY: both were checked to the last element of all loops.
            unsafe {
                let from = input.add(layer.skipped + first * outer.input + second * inner.input);
                let to = output.add(first * outer.output + second * inner.output);
                transpose_matrix::<SIDE>(from, to, rows, columns);
            }
        }
    }
}

/// Goes through blocks that use up whole cache lines on both sides.
///
/// # Safety
///
/// Both pointers have the elements that the loops reach. Each loop is at least a tile long, and
/// contiguous where [`Transpose`] says so.
unsafe fn transpose_matrix<const SIDE: usize>(
    from: *const u8,
    to: *mut u8,
    rows: CopyLoop,
    columns: CopyLoop,
) {
    let size = TILE_BYTES / SIDE;
    let block = 4 * SIDE;
    // The last tile overlaps the one before it.
    let tiles = |start: usize, len: usize| {
        let count = (len - start).min(block).div_ceil(SIDE);
        (0..count).map(move |tile| (start + tile * SIDE).min(len - SIDE))
    };
    for first_row in (0..rows.len).step_by(block) {
        for first_column in (0..columns.len).step_by(block) {
            for row in tiles(first_row, rows.len) {
                for column in tiles(first_column, columns.len) {
                    // SAFETY: the caller's promise; the tile lies inside the matrix.
                    unsafe {
                        let from = from.add(row * size + column * columns.input);
                        let to = to.add(row * rows.output + column * size);
                        transpose_tile::<SIDE>(from, columns.input, to, rows.output);
                    }
                }
            }
        }
    }
}

/// # Safety
///
/// Both pointers have `SIDE` rows of a tile, at their pitches.
#[cfg_attr(optimized, inline(always))]
unsafe fn transpose_tile<const SIDE: usize>(
    from: *const u8,
    from_pitch: usize,
    to: *mut u8,
    to_pitch: usize,
) {
    let mut tile = [[0; TILE_BYTES]; SIDE];
    for (index, row) in tile.iter_mut().enumerate() {
        // SAFETY: the caller's promise; byte arrays need no alignment.
        *row = unsafe { from.add(index * from_pitch).cast::<TileRow>().read() };
    }
    // Each perfect shuffle rotates the bits of an element's position by one.
    tile = shuffled(shuffled(tile));
    if SIDE == 16 {
        tile = shuffled(shuffled(tile));
    }
    for (index, &row) in tile.iter().enumerate() {
        // SAFETY: the caller's promise; byte arrays need no alignment.
        unsafe { to.add(index * to_pitch).cast::<TileRow>().write(row) };
    }
}

/// Interleaves the upper half of a tile with the lower.
#[cfg_attr(optimized, inline(always))]
fn shuffled<const SIDE: usize>(tile: [TileRow; SIDE]) -> [TileRow; SIDE] {
    let mut result = tile;
    for row in 0..SIDE / 2 {
        [result[2 * row], result[2 * row + 1]] = zip::<SIDE>(tile[row], tile[row + SIDE / 2]);
    }
    result
}

/// The elements of two rows in turns.
#[cfg(x86_vectors)]
#[cfg_attr(optimized, inline(always))]
fn zip<const SIDE: usize>(a: TileRow, b: TileRow) -> [TileRow; 2] {
    use core::arch::x86_64::*;

    let [a, b]: [__m128i; 2] = bytemuck::must_cast([a, b]);
    // SAFETY: `x86_vectors` is only set for a target with SSE2.
    bytemuck::must_cast(unsafe {
        if SIDE == 16 {
            [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)]
        } else {
            [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)]
        }
    })
}

/// The elements of two rows in turns.
#[cfg(all(arm_vectors, target_arch = "aarch64"))]
#[cfg_attr(optimized, inline(always))]
fn zip<const SIDE: usize>(a: TileRow, b: TileRow) -> [TileRow; 2] {
    use core::arch::aarch64::*;
    use core::mem::transmute;

    // SAFETY: `arm_vectors` is only set for a target with NEON, and any bits are valid in a vector.
    unsafe {
        if SIDE == 16 {
            let [a, b] = transmute::<[TileRow; 2], [uint8x16_t; 2]>([a, b]);
            transmute::<[uint8x16_t; 2], [TileRow; 2]>([vzip1q_u8(a, b), vzip2q_u8(a, b)])
        } else {
            let [a, b] = transmute::<[TileRow; 2], [uint32x4_t; 2]>([a, b]);
            transmute::<[uint32x4_t; 2], [TileRow; 2]>([vzip1q_u32(a, b), vzip2q_u32(a, b)])
        }
    }
}

/// The elements of two rows in turns.
#[cfg(not(any(x86_vectors, all(arm_vectors, target_arch = "aarch64"))))]
#[cfg_attr(optimized, inline(always))]
fn zip<const SIDE: usize>(a: TileRow, b: TileRow) -> [TileRow; 2] {
    let size = TILE_BYTES / SIDE;
    let mut zipped = [0; 2 * TILE_BYTES];
    for index in 0..SIDE {
        let element = index * size..(index + 1) * size;
        zipped[2 * element.start..][..size].copy_from_slice(&a[element.clone()]);
        zipped[2 * element.start + size..][..size].copy_from_slice(&b[element]);
    }
    bytemuck::must_cast(zipped)
}
