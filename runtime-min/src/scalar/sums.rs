//! Long sums of floats.
//!
//! A running `f32` sum rounds each term to the sum's last bit, and over equal terms those errors do
//! not cancel: a million of them drift by 1%. So a long sum is added in short blocks, and the
//! blocks by Kahan's compensated summation, whose error does not grow with their number. That needs
//! no `f64`, which a microcontroller lacks.

/// The most terms of a reduction or a pool in one running sum. A normalization subtracts a mean and
/// so magnifies its error, which has to stay within a few bits.
pub(crate) const SUM_BLOCK: usize = 32;

/// Up to this many terms, blocks would gain too little.
pub const LONGEST_PLAIN_SUM: usize = 2 * SUM_BLOCK;

/// The most terms of a layer's sum of products in one running sum, which then drifts by at most
/// 6e-5. Each further block takes a tile's sums out of their registers.
pub const PRODUCT_BLOCK: usize = 2048;

/// Independent running sums, so that the loops vectorize.
const LANES: usize = 16;

/// `N` compensated sums.
#[derive(Clone, Copy)]
pub(crate) struct Totals<const N: usize> {
    pub sums: [f32; N],
    /// How much too large rounding has left each sum.
    excess: [f32; N],
}

impl<const N: usize> Totals<N> {
    pub const ZERO: Self = Self {
        sums: [0.0; N],
        excess: [0.0; N],
    };

    #[inline(always)]
    pub fn add(&mut self, terms: [f32; N]) {
        for (lane, term) in terms.into_iter().enumerate() {
            let corrected = term - self.excess[lane];
            let sum = self.sums[lane] + corrected;
            let excess = (sum - self.sums[lane]) - corrected;
            // An infinite sum would otherwise turn into NaN.
            self.excess[lane] = if excess.is_finite() { excess } else { 0.0 };
            self.sums[lane] = sum;
        }
    }
}

/// A sum that gets its terms one by one.
#[cfg(compact_kernels)]
#[derive(Clone, Copy)]
pub(crate) struct LongSum {
    blocks: Totals<1>,
    /// The sum of the current block.
    block: f32,
    /// The terms that it still takes.
    room: usize,
}

#[cfg(compact_kernels)]
impl LongSum {
    pub const ZERO: Self = Self {
        blocks: Totals::ZERO,
        block: 0.0,
        room: SUM_BLOCK,
    };

    #[inline(always)]
    pub fn plus(mut self, term: f32) -> Self {
        self.block += term;
        self.room -= 1;
        if self.room > 0 {
            return self;
        }
        self.blocks.add([self.block]);
        Self {
            blocks: self.blocks,
            ..Self::ZERO
        }
    }

    #[inline(always)]
    pub fn total(self) -> f32 {
        self.blocks.sums[0] + self.block
    }
}

/// Whether a sum over `len` rows of `inner` floats is too long for [`Folding`](super::Folding).
pub fn is_long_sum(len: usize, inner: usize, scan: bool) -> bool {
    let lanes = if inner == 1 && !scan { LANES } else { 1 };
    len > LONGEST_PLAIN_SUM * lanes
}

/// The sum of a row of any length.
#[inline(always)]
pub(crate) fn row_sum(row: &[f32]) -> f32 {
    let (vectors, rest) = row.as_chunks::<LANES>();
    let mut totals = Totals::<LANES>::ZERO;
    for block in vectors.chunks(SUM_BLOCK) {
        let mut sums = [0.0; LANES];
        for vector in block {
            sums = core::array::from_fn(|lane| sums[lane] + vector[lane]);
        }
        totals.add(sums);
    }
    totals.sums.iter().sum::<f32>() + rest.iter().sum::<f32>()
}

/// Sums the first axis of each `[len, inner]` of the input.
#[inline(always)]
pub fn long_sums(input: &[f32], output: &mut [f32], len: usize, inner: usize) {
    let matrices = input.chunks_exact(len * inner);
    for (matrix, results) in matrices.zip(output.chunks_exact_mut(inner)) {
        if inner == 1 {
            results[0] = row_sum(matrix);
            continue;
        }
        let (whole, rest) = results.as_chunks_mut::<LANES>();
        for (index, results) in whole.iter_mut().enumerate() {
            column_sums(matrix, inner, index * LANES, results);
        }
        column_sums(matrix, inner, inner - rest.len(), rest);
    }
}

/// Sums up to [`LANES`] columns from `first` on, of a matrix with `inner` of them.
#[inline(always)]
fn column_sums(matrix: &[f32], inner: usize, first: usize, results: &mut [f32]) {
    let width = results.len();
    let mut totals = Totals::<LANES>::ZERO;
    for block in matrix.chunks(SUM_BLOCK * inner) {
        let mut sums = [0.0; LANES];
        for row in block.chunks_exact(inner) {
            for (sum, term) in sums.iter_mut().zip(&row[first..][..width]) {
                *sum += term;
            }
        }
        totals.add(sums);
    }
    results.copy_from_slice(&totals.sums[..width]);
}

/// Like [`long_sums`], but keeps each sum so far.
#[inline(always)]
pub fn long_running_sums(input: &[f32], output: &mut [f32], len: usize, inner: usize) {
    let matrices = input.chunks_exact(len * inner);
    for (matrix, results) in matrices.zip(output.chunks_exact_mut(len * inner)) {
        for first in (0..inner).step_by(LANES) {
            let width = LANES.min(inner - first);
            let mut totals = Totals::<LANES>::ZERO;
            let blocks = matrix.chunks(SUM_BLOCK * inner);
            for (block, results) in blocks.zip(results.chunks_mut(SUM_BLOCK * inner)) {
                let mut sums = [0.0; LANES];
                let rows = block.chunks_exact(inner);
                for (row, results) in rows.zip(results.chunks_exact_mut(inner)) {
                    for lane in 0..width {
                        sums[lane] += row[first + lane];
                        results[first + lane] = totals.sums[lane] + sums[lane];
                    }
                }
                totals.add(sums);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;

    use super::*;

    const TERM: f32 = 0.7;

    #[track_caller]
    fn assert_near(found: f32, exact: f64) {
        assert!(
            (f64::from(found) - exact).abs() <= 5e-7 * exact,
            "{found} is not {exact}"
        );
    }

    #[test]
    fn equal_terms_do_not_drift() {
        for (len, inner) in [
            (1 << 20, 1),
            (100_003, 1),
            (100_003, 2),
            (4097, 16),
            (4095, 35),
        ] {
            // Each column has a term of its own.
            let term = |index: usize| TERM * (1 + index % inner) as f32;
            let input: vec::Vec<_> = (0..2 * len * inner).map(term).collect();

            let mut sums = vec![0.0; 2 * inner];
            long_sums(&input, &mut sums, len, inner);
            for (index, &sum) in sums.iter().enumerate() {
                assert_near(sum, f64::from(term(index)) * len as f64);
            }

            let mut running = vec![0.0; input.len()];
            long_running_sums(&input, &mut running, len, inner);
            for (index, &sum) in running.iter().enumerate() {
                assert_near(
                    sum,
                    f64::from(term(index)) * (index / inner % len + 1) as f64,
                );
            }
        }
    }

    #[test]
    fn an_infinity_or_a_nan_in_any_block_is_the_sum() {
        for at in [0, 700, 2047, 2050] {
            let mut row = [TERM; 2051];
            row[at] = f32::NEG_INFINITY;
            assert_eq!(row_sum(&row), f32::NEG_INFINITY);
            row[at] = f32::NAN;
            assert!(row_sum(&row).is_nan());
        }
    }
}
