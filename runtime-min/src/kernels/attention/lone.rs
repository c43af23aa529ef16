//! One query at a time, as in decoding. The lanes run along its depth.

use core::ops::Range;

use super::Attention;
use super::head::{FAR_ABOVE_HIDDEN, Head, Matrix};
use crate::kernels::float_math::{FloatLanes, relative_exp};
use crate::simd::{self, LANES, Registers, Simd, SimdTask};

/// The keys in a block.
const BLOCK: usize = 4 * LANES;

/// A query or a sum of values, and then zeros.
type Row = [[f32; LANES]; Attention::MAX_DEPTHS / LANES];

/// Whether so many queries are faster one by one than in a panel.
pub(super) fn suits(head: &Head<'_>, queries: usize) -> bool {
    const MAX_QUERIES: usize = 5;

    let has_whole_rows = head.keys.column_stride == 1 && head.values.column_stride == 1;
    has_whole_rows && head.layer.depth >= LANES && queries <= MAX_QUERIES
}

/// Computes some `queries` of a head that this [`suits`].
pub(super) fn compute(head: &Head<'_>, queries: Range<usize>) {
    for query in queries {
        simd::run(Lone { head: *head, query });
    }
}

/// A query of a head whose keys and values each have consecutive elements.
struct Lone<'a> {
    head: Head<'a>,
    query: usize,
}

impl SimdTask for Lone<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self { head, query } = self;
        let layer = head.layer;
        let mut scaled: Row = [[0.0; LANES]; _];
        for (column, element) in scaled.as_flattened_mut()[..layer.depth]
            .iter_mut()
            .enumerate()
        {
            // SAFETY: the query has `depth` elements.
            *element = unsafe { head.queries.get(query, column) } * layer.scale;
        }

        let mut greatest = f32::MIN;
        let mut total = 0.0;
        let mut sums: Row = [[0.0; LANES]; _];
        for keys in head.keys_of(query..query + 1) {
            if greatest > FAR_ABOVE_HIDDEN {
                break;
            }
            for first in keys.clone().step_by(BLOCK) {
                let len = BLOCK.min(keys.end - first);
                let mut block = [[f32::NEG_INFINITY; LANES]; BLOCK / LANES];
                let earlier = greatest;
                // SAFETY: they are keys of the head.
                unsafe { self.score(simd, &scaled, first, &mut block.as_flattened_mut()[..len]) };
                let mut greatest_lanes = simd.splat_float(greatest);
                for scores in block {
                    // This skips a NaN, which shows in the total.
                    greatest_lanes = simd.max_floats(simd.of_floats(scores), greatest_lanes);
                }
                for score in simd.floats(greatest_lanes) {
                    greatest = if score > greatest { score } else { greatest };
                }

                let greatest = simd.splat_float(greatest);
                let [shrink] = relative_exp(simd, [simd.splat_float(earlier)], greatest);
                let mut totals = simd.splat(0);
                for scores in &mut block[..len.div_ceil(LANES)] {
                    let [weights] = relative_exp(simd, [simd.of_floats(*scores)], greatest);
                    totals = simd.add_floats(totals, weights);
                    *scores = simd.floats(weights);
                }
                total = total * simd.floats(shrink)[0] + simd.total_floats(totals);
                let weights = &block.as_flattened()[..len];
                // SAFETY: the weights are for keys of the head.
                unsafe { self.add_values(simd, &mut sums, shrink, first, weights) };
            }
        }
        // SAFETY: it is a query of the head.
        unsafe { head.write(query, sums.as_flattened().iter().copied(), total) };
    }
}

impl Lone<'_> {
    /// Fills in the `scores` of the keys from the `first` on.
    ///
    /// # Safety
    ///
    /// The head has those keys.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn score<S: Simd>(&self, simd: S, scaled: &Row, first: usize, scores: &mut [f32]) {
        let head = &self.head;
        let keys = head.keys.below(first);
        let depth = head.layer.depth;
        let whole = &scaled[..depth / LANES];
        let mut done = 0;
        // SAFETY: the caller promises a key for each score, and `whole` is no longer than a key.
        unsafe {
            if const { has_many_sums::<S>() } {
                done = dot_rows::<S, 4>(simd, whole, keys, scores);
            }
            dot_rows::<S, 1>(simd, whole, keys.below(done), &mut scores[done..]);
        }
        for column in whole.len() * LANES..depth {
            let query = scaled.as_flattened()[column];
            for (key, score) in scores.iter_mut().enumerate() {
                // SAFETY: the key has `depth` elements.
                *score += query * unsafe { keys.get(key, column) };
            }
        }
        if let Some(mask) = head.mask {
            for (key, score) in (first..).zip(&mut *scores) {
                // SAFETY: the mask has a row for each query and a column for each key.
                *score += unsafe { mask.get(self.query, key) };
            }
        }
        if head.layer.saturates {
            for score in scores {
                *score = score.clamp(f32::MIN, f32::MAX);
            }
        }
    }

    /// Multiplies the `sums` by `shrink`, and adds the weighted values from the `first` on.
    ///
    /// # Safety
    ///
    /// The head has a key for each of the `weights`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_values<S: Simd>(
        &self,
        simd: S,
        sums: &mut Row,
        shrink: S::Vector,
        first: usize,
        weights: &[f32],
    ) {
        let values = self.head.values.below(first);
        let depth = self.head.layer.value_depth;
        let whole = depth / LANES;
        let mut done = 0;
        // SAFETY: the caller promises a value for each weight, which has `whole` vectors.
        unsafe {
            if const { has_many_sums::<S>() } {
                done = add_rows::<S, 4>(simd, weights, values, shrink, &mut sums[..whole]);
            }
            let rest = Matrix {
                start: values.address(0, done * LANES),
                ..values
            };
            add_rows::<S, 1>(simd, weights, rest, shrink, &mut sums[done..whole]);
        }
        for column in whole * LANES..depth {
            let mut added = 0.0;
            for (key, weight) in weights.iter().enumerate() {
                // SAFETY: the value has `value_depth` elements.
                added += weight * unsafe { values.get(key, column) };
            }
            let sum = &mut sums.as_flattened_mut()[column];
            *sum = *sum * simd.floats(shrink)[0] + added;
        }
    }
}

/// A sum waits for its last multiply-add, so four take turns if they fit the registers.
const fn has_many_sums<S: Simd>() -> bool {
    matches!(S::REGISTERS, Registers::Many | Registers::Few)
}

/// Sets the `results` to the products of the `query` and their `rows`, `COUNT` at a time. It returns
/// how many that covers.
///
/// # Safety
///
/// Each result has a readable row of consecutive elements that is as long as the query.
#[cfg_attr(optimized, inline(always))]
unsafe fn dot_rows<S: Simd, const COUNT: usize>(
    simd: S,
    query: &[[f32; LANES]],
    rows: Matrix,
    results: &mut [f32],
) -> usize {
    let (groups, _) = results.as_chunks_mut::<COUNT>();
    for (group, results) in groups.iter_mut().enumerate() {
        let mut products = [simd.splat(0); COUNT];
        for (vector, &query) in query.iter().enumerate() {
            unrolled!(row < COUNT => {
                let start = rows.below(group * COUNT + row).start;
                // SAFETY: the caller's promise.
                let elements = unsafe { simd.load(start.add(vector * LANES).cast()) };
                products[row] = simd.multiply_add(products[row], simd.of_floats(query), elements);
            });
        }
        unrolled!(row < COUNT => results[row] = simd.total_floats(products[row]));
    }
    groups.len() * COUNT
}

/// Multiplies the `sums` by `shrink` and adds the weighted `rows`, `COUNT` vectors at a time. It
/// returns how many that covers.
///
/// # Safety
///
/// Each weight has a readable row of consecutive elements that is as long as the sums.
#[cfg_attr(optimized, inline(always))]
unsafe fn add_rows<S: Simd, const COUNT: usize>(
    simd: S,
    weights: &[f32],
    rows: Matrix,
    shrink: S::Vector,
    sums: &mut [[f32; LANES]],
) -> usize {
    let (groups, _) = sums.as_chunks_mut::<COUNT>();
    for (group, sums) in groups.iter_mut().enumerate() {
        let mut added = [simd.splat(0); COUNT];
        for (row, &weight) in weights.iter().enumerate() {
            let start = rows.below(row).start;
            let weight = simd.splat_float(weight);
            unrolled!(vector < COUNT => {
                let at = (group * COUNT + vector) * LANES;
                // SAFETY: the caller's promise.
                let elements = unsafe { simd.load(start.add(at).cast()) };
                added[vector] = simd.multiply_add(added[vector], weight, elements);
            });
        }
        for (sum, added) in sums.iter_mut().zip(added) {
            *sum = simd.floats(simd.multiply_add(added, simd.of_floats(*sum), shrink));
        }
    }
    groups.len() * COUNT
}
