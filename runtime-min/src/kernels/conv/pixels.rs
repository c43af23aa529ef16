//! Flattens a layer's three pixel loops into short tables, so that a tile can span rows and images.

use core::ops::Range;

use bytemuck::cast;

use super::Conv;
use super::epilogue::Epilogue;
use crate::kernels::Grid;
use crate::simd::{LANES, Simd};

/// The most pixels at a time, which share one pass over the weights while their inputs stay in the cache.
pub(super) const RUN: usize = 144;

/// The capacity for a run. The only other one is 1, for a lone pixel.
pub(super) const FULL: usize = RUN + LANES;

/// Where some consecutive output pixels are, as byte offsets into their grids. A vector of copies follows the last.
pub(super) struct Pixels<const CAPACITY: usize> {
    pub len: usize,
    pub input: [u32; CAPACITY],
    pub output: [u32; CAPACITY],
    pub residual: [u32; CAPACITY],
    /// What the weights' zero point adds to every sum of the pixel.
    pub excess: [i32; CAPACITY],
}

impl Pixels<1> {
    /// The only pixel of a layer.
    pub const LONE: Self = Self {
        len: 1,
        input: [0],
        output: [0],
        residual: [0],
        excess: [0],
    };
}

impl<const CAPACITY: usize> Pixels<CAPACITY> {
    /// How far the tallest tile may read the tables.
    #[cfg_attr(optimized, inline(always))]
    pub fn filled(&self) -> usize {
        const TALLEST_TILE: usize = 8;
        CAPACITY.min(self.len + TALLEST_TILE - 1)
    }
}

/// Goes through a part of a layer's pixels, a run at a time.
pub(super) struct Runs<'a> {
    /// The current run.
    pub pixels: Pixels<FULL>,
    /// Images, rows and columns, none of which is zero.
    counts: [usize; 3],
    input: &'a Grid,
    output: &'a Grid,
    residual: Option<&'a Grid>,
    /// The image, row and column of the next pixel.
    next: [usize; 3],
    left: usize,
    /// The most pixels in a run.
    limit: usize,
}

impl<'a> Runs<'a> {
    /// Before the first run of a `part` of the pixels. Runs are of even length, about `longest`.
    #[cfg_attr(optimized, inline(always))]
    pub fn new<E: Epilogue>(layer: &'a Conv<E>, part: Range<usize>, longest: usize) -> Self {
        Self {
            pixels: Pixels {
                len: 0,
                input: [0; FULL],
                output: [0; FULL],
                residual: [0; FULL],
                excess: [0; FULL],
            },
            counts: layer.pixels,
            input: &layer.input,
            output: &layer.output,
            residual: layer.epilogue.residual(),
            next: position(part.start, layer.pixels),
            left: part.len(),
            limit: even_length(part.len(), longest),
        }
    }

    /// Moves on to the next run. False if no pixel is left. All layers share one copy of this code.
    ///
    /// An offset past 4 GiB wraps to a smaller one, which is wrong but still inside the grid.
    #[cfg_attr(optimized, inline(always))]
    pub fn advance<S: Simd>(&mut self, simd: S) -> bool {
        let has_more = self.left > 0 && self.next[0] < self.counts[0];
        if has_more {
            simd.enter(
                #[cfg_attr(optimized, inline(always))]
                || self.fill_tables(simd),
            );
        }
        has_more
    }

    #[cfg_attr(optimized, inline(always))]
    fn fill_tables<S: Simd>(&mut self, simd: S) {
        let [images, rows, columns] = self.counts;
        let pixels = &mut self.pixels;
        let mut len = 0;
        while len < self.limit && self.left > 0 && self.next[0] < images {
            let [image, row, column] = self.next;
            let taken = (columns - column).min(self.limit - len).min(self.left);
            let slots = len..len + taken;
            fill(
                simd,
                &mut pixels.input,
                slots.clone(),
                self.input,
                self.next,
            );
            fill(
                simd,
                &mut pixels.output,
                slots.clone(),
                self.output,
                self.next,
            );
            if let Some(residual) = self.residual {
                fill(simd, &mut pixels.residual, slots, residual, self.next);
            }
            len += taken;
            self.left -= taken;
            self.next = if column + taken < columns {
                [image, row, column + taken]
            } else if row + 1 < rows {
                [image, row + 1, 0]
            } else {
                [image + 1, 0, 0]
            };
        }
        pixels.len = len;
        for table in [&mut pixels.input, &mut pixels.output, &mut pixels.residual] {
            let last = table[len - 1];
            table[len..][..LANES].fill(last);
        }
    }
}

/// The image, row and column of the pixel with this index.
#[inline]
fn position(index: usize, [_, rows, columns]: [usize; 3]) -> [usize; 3] {
    // Divisions would show in the time of a tiny layer.
    if index == 0 {
        return [0; 3];
    }
    [
        index / columns / rows,
        index / columns % rows,
        index % columns,
    ]
}

/// The length that cuts `len` pixels into like runs of about `longest`.
#[inline]
fn even_length(len: usize, longest: usize) -> usize {
    /// Every tile height divides it.
    const WHOLE_TILES: usize = 24;

    if len <= longest {
        return len.min(RUN);
    }
    let runs = len.div_ceil(longest);
    len.div_ceil(runs).next_multiple_of(WHOLE_TILES).min(RUN)
}

/// Writes the offsets of neighbouring pixels, from `first` on, to some `slots` of a table. It may go on past those by
/// less than a vector, with offsets that lie outside the grid.
#[cfg_attr(optimized, inline(always))]
fn fill<S: Simd>(
    simd: S,
    table: &mut [u32; FULL],
    slots: Range<usize>,
    grid: &Grid,
    first: [usize; 3],
) {
    const LANE_NUMBERS: [i32; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

    let step = grid.steps[2] as i32;
    let distances = simd.multiply(simd.vector(cast(LANE_NUMBERS)), simd.splat(step));
    let mut offsets = simd.add(simd.splat(grid.offset(first) as i32), distances);
    let mut start = slots.start;
    while start < slots.end {
        table[start..][..LANES].copy_from_slice(&cast::<_, [u32; LANES]>(simd.bytes(offsets)));
        offsets = simd.add(offsets, simd.splat(step.wrapping_mul(LANES as i32)));
        start += LANES;
    }
}
