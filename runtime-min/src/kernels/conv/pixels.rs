//! Flattens a layer's three pixel loops into short tables, so that a tile can span rows and images.

use core::ops::Range;

use crate::kernels::Grid;

/// Where some consecutive output pixels are, as byte offsets into their grids.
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

        let len = part.len();
        let limit = if len <= longest {
            len
        } else {
            len.div_ceil(len.div_ceil(longest)).next_multiple_of(WHOLE_TILES)
        };
        let (zeros, at) = ([0; CAPACITY], part.start);
        // Divisions would show in the time of a tiny layer.
        let next = if at == 0 { [0; 3] } else { [at / columns / rows, at / columns % rows, at % columns] };
        Self {
            len: 0,
            input: zeros,
            output: zeros,
            residual: zeros,
            excess: [0; CAPACITY],
            next,
            left: len,
            limit: limit.min(CAPACITY),
        }
    }

    /// Moves on to the next pixels of `counts`, none of which is zero. False if none is left.
    ///
    /// An offset past 4 GiB wraps to a smaller one, which is wrong but still inside the grid.
    #[cfg_attr(optimized, inline(always))]
    pub fn advance(
        &mut self,
        counts: [usize; 3],
        input: &Grid,
        output: &Grid,
        residual: Option<&Grid>,
    ) -> bool {
        self.len = 0;
        while self.len < self.limit && self.left > 0 && self.next[0] < counts[0] {
            let [image, row, column] = self.next;
            let run = self.len..self.len + (counts[2] - column).min(self.limit - self.len).min(self.left);
            fill(&mut self.input[run.clone()], input, self.next);
            fill(&mut self.output[run.clone()], output, self.next);
            if let Some(residual) = residual {
                fill(&mut self.residual[run.clone()], residual, self.next);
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
        let (last, spare) = (self.len - 1, self.len..self.filled());
        for table in [&mut self.input, &mut self.output, &mut self.residual] {
            let offset = table[last];
            table[spare.clone()].fill(offset);
        }
        true
    }

    /// The tables go on to here with copies of the last pixel, so that a tile may overhang.
    #[cfg_attr(optimized, inline(always))]
    pub fn filled(&self) -> usize {
        const TALLEST_TILE: usize = 8;
        CAPACITY.min(self.len + TALLEST_TILE - 1)
    }
}

#[cfg_attr(optimized, inline(always))]
fn fill(offsets: &mut [u32], grid: &Grid, first: [usize; 3]) {
    let mut offset = grid.offset(first) as u32;
    for slot in offsets {
        *slot = offset;
        offset = offset.wrapping_add(grid.steps[2] as u32);
    }
}
