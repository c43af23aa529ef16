//! The loops around a fold's expression. They are inlined where their sizes are constants.

use crate::kernels::keep_scalar;

/// Independent running results, so that the loops vectorize.
const LANES: usize = 16;

/// A fold over elements `I`, in numbers `N`, with results `O`.
///
/// `Load` turns an element into a number, `Step` combines the result so far with the next number,
/// and `Store` turns a number into a result.
pub struct Folding<Load, Step, Store>(pub Load, pub Step, pub Store);

impl<Load, Step, Store> Folding<Load, Step, Store> {
    /// Folds or scans the first axis of each block of `[len, inner]`, in order.
    #[inline(always)]
    pub fn in_order<I: Copy, N: Copy + Default, O>(
        self,
        input: &[I],
        output: &mut [O],
        [len, inner]: [usize; 2],
        scan: bool,
    ) where
        Load: Fn(I) -> N,
        Step: Fn(N, N) -> N,
        Store: Fn(N) -> O,
    {
        let Self(load, step, store) = self;
        let results_per_block = if scan { len * inner } else { inner };
        let blocks = input.chunks_exact(len * inner);
        for (block, results) in blocks.zip(output.chunks_exact_mut(results_per_block)) {
            for first in (0..inner).step_by(LANES) {
                let so_far = &mut [N::default(); LANES][..LANES.min(inner - first)];
                for (index, row) in block.chunks_exact(inner).enumerate() {
                    for (so_far, &next) in so_far.iter_mut().zip(&row[first..]) {
                        *so_far = if index == 0 {
                            load(next)
                        } else {
                            step(*so_far, load(next))
                        };
                    }
                    if scan || index == len - 1 {
                        let row_start = if scan { index * inner } else { 0 };
                        let results = &mut results[row_start + first..];
                        for (result, &so_far) in results.iter_mut().zip(&*so_far) {
                            *result = store(so_far);
                        }
                    }
                }
            }
        }
    }

    /// Folds each run of `len` elements, in the order that suits vectors.
    #[inline(always)]
    pub fn in_any_order<I: Copy, N: Copy + Default, O>(
        self,
        input: &[I],
        output: &mut [O],
        len: usize,
    ) where
        Load: Fn(I) -> N,
        Step: Fn(N, N) -> N,
        Store: Fn(N) -> O,
    {
        // With one vector, a long row would be bound by the latency of a step.
        if len >= 128 * LANES {
            self.in_lanes::<I, N, O, { 4 * LANES }>(input, output, len);
        } else {
            self.in_lanes::<I, N, O, LANES>(input, output, len);
        }
    }

    /// [`Self::in_any_order`] for many short runs of at least 8 elements, where combining a run's lanes
    /// would take most of the time. That is done for a block of runs at once, in whole vectors.
    #[inline(always)]
    pub fn in_short_rows<I: Copy, N: Copy + Default, O>(
        self,
        input: &[I],
        output: &mut [O],
        len: usize,
    ) where
        Load: Fn(I) -> N,
        Step: Fn(N, N) -> N,
        Store: Fn(N) -> O,
    {
        const WIDTH: usize = 8;
        const ROWS: usize = 32;

        let Self(load, step, store) = self;
        let mut eights = [[N::default(); WIDTH]; ROWS];
        for (block, results) in input.chunks(ROWS * len).zip(output.chunks_mut(ROWS)) {
            for (row, stored) in block.chunks_exact(len).zip(&mut eights) {
                keep_scalar();
                let (vectors, _) = row.as_chunks::<WIDTH>();
                let mut lanes = [N::default(); WIDTH];
                for lane in 0..WIDTH {
                    lanes[lane] = load(vectors[0][lane]);
                }
                for vector in &vectors[1..] {
                    for lane in 0..WIDTH {
                        lanes[lane] = step(lanes[lane], load(vector[lane]));
                    }
                }
                *stored = lanes;
            }
            let fours: [N; 4 * ROWS] = pairwise(eights.as_flattened(), &step);
            let twos: [N; 2 * ROWS] = pairwise(&fours, &step);
            let totals: [N; ROWS] = pairwise(&twos, &step);
            for ((row, result), mut total) in block.chunks_exact(len).zip(results).zip(totals) {
                for &element in row.as_chunks::<WIDTH>().1 {
                    total = step(total, load(element));
                }
                *result = store(total);
            }
        }
    }

    #[inline(always)]
    fn in_lanes<I: Copy, N: Copy + Default, O, const WIDTH: usize>(
        self,
        input: &[I],
        output: &mut [O],
        len: usize,
    ) where
        Load: Fn(I) -> N,
        Step: Fn(N, N) -> N,
        Store: Fn(N) -> O,
    {
        let Self(load, step, store) = self;
        for (row, result) in input.chunks_exact(len).zip(output) {
            let (vectors, rest) = row.as_chunks::<WIDTH>();
            // Plain loops, since LLVM may leave the closures of an array's `map` out of line.
            let mut total = None;
            if let Some((first, later)) = vectors.split_first() {
                let mut lanes = [N::default(); WIDTH];
                for lane in 0..WIDTH {
                    lanes[lane] = load(first[lane]);
                }
                for vector in later {
                    for lane in 0..WIDTH {
                        lanes[lane] = step(lanes[lane], load(vector[lane]));
                    }
                }
                let mut combined = lanes[0];
                for &lane in &lanes[1..] {
                    combined = step(combined, lane);
                }
                total = Some(combined);
            }
            for &element in rest {
                total = Some(match total {
                    Some(so_far) => step(so_far, load(element)),
                    None => load(element),
                });
            }
            *result = store(total.unwrap_or_default());
        }
    }
}

/// Combines each two neighbours.
#[inline(always)]
fn pairwise<N: Copy + Default, const PAIRS: usize>(
    numbers: &[N],
    step: impl Fn(N, N) -> N,
) -> [N; PAIRS] {
    let mut results = [N::default(); PAIRS];
    for (result, &[first, second]) in results.iter_mut().zip(numbers.as_chunks().0) {
        *result = step(first, second);
    }
    results
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_rows_take_each_element_once() {
        const MAX_ROWS: usize = 70;
        const MAX_LEN: usize = 41;

        let input: [i32; MAX_ROWS * MAX_LEN] = core::array::from_fn(|index| (index * index) as i32);
        for (rows, len) in [(1, 8), (31, 9), (32, 16), (33, 23), (MAX_ROWS, MAX_LEN)] {
            let input = &input[..rows * len];
            let sums = &mut [0; MAX_ROWS][..rows];
            Folding(i64::from, |a, b| a + b, |sum: i64| -sum).in_short_rows(input, sums, len);
            for (row, &sum) in input.chunks(len).zip(&*sums) {
                assert_eq!(-sum, row.iter().copied().map(i64::from).sum::<i64>());
            }
        }
    }
}
