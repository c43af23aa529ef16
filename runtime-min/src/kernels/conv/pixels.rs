//! Flattens a layer's three pixel loops into short tables, so that a tile can span rows and images.

use core::ops::Range;

use bytemuck::cast;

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
    /// The image, row and column of the next pixel.
    next: [usize; 3],
    left: usize,
    /// The most pixels at a time.
    limit: usize,
}

impl<const CAPACITY: usize> Pixels<CAPACITY> {
    /// Before the first of a `part` of the pixels of `counts`. They come in even runs of about `longest`.
    #[cfg_attr(optimized, inline(always))]
    pub fn new([_, rows, columns]: [usize; 3], part: Range<usize>, longest: usize) -> Self {
        /// Every tile height divides it.
        const WHOLE_TILES: usize = 24;

        const { assert!(CAPACITY == 1 || CAPACITY == FULL) };
        let len = part.len();
        let limit = if len <= longest {
            len
        } else {
            len.div_ceil(len.div_ceil(longest))
                .next_multiple_of(WHOLE_TILES)
        };
        let (zeros, at) = ([0; CAPACITY], part.start);
        // Divisions would show in the time of a tiny layer.
        let next = if at == 0 {
            [0; 3]
        } else {
            [at / columns / rows, at / columns % rows, at % columns]
        };
        Self {
            len: 0,
            input: zeros,
            output: zeros,
            residual: zeros,
            excess: [0; CAPACITY],
            next,
            left: len,
            limit: limit.min(RUN).min(CAPACITY),
        }
    }

    /// Moves on to the next pixels of `counts`, none of which is zero. False if none is left.
    ///
    /// An offset past 4 GiB wraps to a smaller one, which is wrong but still inside the grid.
    #[cfg_attr(optimized, inline(always))]
    pub fn advance<S: Simd>(
        &mut self,
        simd: S,
        counts: [usize; 3],
        input: &Grid,
        output: &Grid,
        residual: Option<&Grid>,
    ) -> bool {
        self.len = 0;
        while self.len < self.limit && self.left > 0 && self.next[0] < counts[0] {
            let [image, row, column] = self.next;
            let run = self.len
                ..self.len
                    + (counts[2] - column)
                        .min(self.limit - self.len)
                        .min(self.left);
            fill(simd, &mut self.input, run.clone(), input, self.next);
            fill(simd, &mut self.output, run.clone(), output, self.next);
            if let Some(residual) = residual {
                fill(simd, &mut self.residual, run.clone(), residual, self.next);
            }
            (self.len, self.left) = (run.end, self.left - run.len());
            self.next = match () {
                () if column + run.len() < counts[2] => [image, row, column + run.len()],
                () if row + 1 < counts[1] => [image, row + 1, 0],
                () => [image + 1, 0, 0],
            };
        }
        if self.len == 0 {
            return false;
        }
        if CAPACITY > 1 {
            for table in [&mut self.input, &mut self.output, &mut self.residual] {
                let last = table[self.len - 1];
                table[self.len..][..LANES].fill(last);
            }
        }
        true
    }

    /// How far the tallest tile may read the tables.
    #[cfg_attr(optimized, inline(always))]
    pub fn filled(&self) -> usize {
        const TALLEST_TILE: usize = 8;
        CAPACITY.min(self.len + TALLEST_TILE - 1)
    }
}

/// It may go on past `run` by less than a vector, with offsets that lie outside the grid.
#[cfg_attr(optimized, inline(always))]
fn fill<S: Simd, const CAPACITY: usize>(
    simd: S,
    table: &mut [u32; CAPACITY],
    run: Range<usize>,
    grid: &Grid,
    first: [usize; 3],
) {
    let (offset, step) = (grid.offset(first) as u32, grid.steps[2] as i32);
    if CAPACITY == 1 {
        return table.fill(offset);
    }
    let lanes = simd.vector(cast(core::array::from_fn::<i32, LANES, _>(|lane| {
        lane as i32
    })));
    let mut offsets = simd.add(
        simd.splat(offset.cast_signed()),
        simd.multiply(lanes, simd.splat(step)),
    );
    let mut start = run.start;
    while start < run.end {
        table[start..][..LANES].copy_from_slice(&cast::<_, [u32; LANES]>(simd.bytes(offsets)));
        (start, offsets) = (
            start + LANES,
            simd.add(offsets, simd.splat(step.wrapping_mul(LANES as i32))),
        );
    }
}
