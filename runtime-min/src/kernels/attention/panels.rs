//! Many queries at a time. A *panel* is 16 of them, one in each lane. So only the queries are
//! transposed, keys and values are read an element at a time wherever they lie, and the softmax
//! never combines lanes. A *group* of panels takes turns on each block of keys while that is in the
//! cache.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::Attention;
use super::head::{FAR_ABOVE_HIDDEN, Head, Matrix};
use super::tiles::multiply;
use crate::kernels::float_math::{FloatLanes, relative_exp};
use crate::simd::{self, LANES, Simd, SimdTask};

/// The keys in a block.
const BLOCK: usize = 192;

/// The most panels in a group.
const MAX_PANELS: usize = 8;

/// The most queries in a group. The queries and sums of all its panels share one buffer.
pub(super) fn group_len(layer: &Attention) -> usize {
    let panels = Attention::MAX_DEPTHS / (layer.depth + layer.value_depth);
    panels.min(MAX_PANELS) * LANES
}

/// Computes some `queries` of a head, at most [`group_len`] of them.
pub(super) fn compute(head: &Head<'_>, queries: Range<usize>) {
    simd::run(Group { head, queries });
}

struct Group<'a> {
    head: &'a Head<'a>,
    queries: Range<usize>,
}

struct Panel<'a, S: Simd> {
    /// Which queries of the head it has. The last of them fills any spare lanes.
    queries: Range<usize>,
    /// The queries times the scale, as a vector for each column.
    scaled: &'a [S::Vector],
    /// The weighted sums of values, as a vector for each column.
    sums: &'a mut [S::Vector],
    /// The greatest score so far. It is never minus infinity, so that it can be subtracted from that.
    greatest: S::Vector,
    /// The sum of the weights so far.
    total: S::Vector,
}

impl SimdTask for Group<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self { head, queries } = self;
        let layer = head.layer;
        let depths = layer.depth + layer.value_depth;
        let mut buffer = [MaybeUninit::uninit(); Attention::MAX_DEPTHS + BLOCK];
        let len = BLOCK.min(layer.key_count) + queries.len().div_ceil(LANES) * depths;
        let (scores, columns) =
            zeroed(simd, &mut buffer[..len]).split_at_mut(BLOCK.min(layer.key_count));

        let mut panels = [const { None }; MAX_PANELS];
        let starts = queries.clone().step_by(LANES);
        for ((panel, columns), first) in panels
            .iter_mut()
            .zip(columns.chunks_mut(depths))
            .zip(starts)
        {
            *panel = Some(Panel::new(
                simd,
                head,
                first..queries.end.min(first + LANES),
                columns,
            ));
        }

        let [shown, hidden] = head.keys_of(queries);
        for (keys, is_hidden) in [(shown, false), (hidden, true)] {
            for first in keys.clone().step_by(BLOCK) {
                for panel in panels.iter_mut().flatten() {
                    let end = keys
                        .end
                        .min(first + BLOCK)
                        .min(head.causal_len(panel.queries.end - 1));
                    if first < end && !(is_hidden && panel.is_far_above_hidden(simd)) {
                        // SAFETY: `causal_len` is at most the number of keys.
                        unsafe { panel.attend(simd, head, first, &mut scores[..end - first]) };
                    }
                }
            }
        }
        for panel in panels.iter().flatten() {
            panel.write(simd, head);
        }
    }
}

/// Only the part of the buffer that a group needs is cleared, which shows in the time of a small one.
#[cfg_attr(optimized, inline(always))]
fn zeroed<S: Simd>(simd: S, buffer: &mut [MaybeUninit<S::Vector>]) -> &mut [S::Vector] {
    buffer.fill(MaybeUninit::new(simd.splat(0)));
    // SAFETY: every element has just been written.
    unsafe { core::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) }
}

impl<'a, S: Simd> Panel<'a, S> {
    /// For some `queries` of the head. `columns` has `depth + value_depth` vectors of zeros.
    #[cfg_attr(optimized, inline(always))]
    fn new(simd: S, head: &Head<'_>, queries: Range<usize>, columns: &'a mut [S::Vector]) -> Self {
        let (scaled, sums) = columns.split_at_mut(head.layer.depth);
        let rows = lane_rows(head.queries, &queries);
        let scale = simd.splat_float(head.layer.scale);
        for (column, scaled) in scaled.iter_mut().enumerate() {
            // SAFETY: each query has `depth` elements.
            let elements = unsafe { gather(simd, &rows, column * head.queries.column_stride) };
            *scaled = simd.multiply_add(simd.splat_float(-0.0), elements, scale);
        }
        Self {
            queries,
            scaled,
            sums,
            greatest: simd.splat_float(f32::MIN),
            total: simd.splat(0),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn is_far_above_hidden(&self, simd: S) -> bool {
        simd.floats(self.greatest)
            .iter()
            .all(|&score| score > FAR_ABOVE_HIDDEN)
    }

    /// Takes in the keys from the `first` on, one for each of the `scores`, which are working memory.
    ///
    /// # Safety
    ///
    /// The head has those keys.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn attend(&mut self, simd: S, head: &Head<'_>, first: usize, scores: &mut [S::Vector]) {
        // SAFETY: the caller promises a key for each score. A key has an element for each of
        // `scaled`, and a value has one for each of `sums`.
        unsafe {
            multiply(simd, head.keys.below(first), self.scaled, None, scores);
            self.adjust(simd, head, first, scores);
            let shrink = self.weigh(simd, scores);
            let values = head.values.below(first).transposed();
            multiply(simd, values, scores, Some(&shrink), self.sums);
        }
    }

    /// Applies the mask, the clamp and the causal limit to the `scores` of the keys from the `first`
    /// on.
    ///
    /// # Safety
    ///
    /// The head has those keys.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn adjust(&self, simd: S, head: &Head<'_>, first: usize, scores: &mut [S::Vector]) {
        match head.mask {
            Some(mask) if mask.row_stride == 0 => {
                for (key, score) in (first..).zip(&mut *scores) {
                    // SAFETY: the mask has a column for each key.
                    *score = simd.add_floats(*score, simd.splat_float(unsafe { mask.get(0, key) }));
                }
            }
            Some(mask) => {
                let keys = first..first + scores.len();
                // SAFETY: the mask has a row for each query and a column for each key.
                if !unsafe { mask.is_zero(self.queries.clone(), keys.clone()) } {
                    let rows = lane_rows(mask, &self.queries);
                    for (key, score) in keys.zip(&mut *scores) {
                        // SAFETY: as above.
                        let added = unsafe { gather(simd, &rows, key * mask.column_stride) };
                        *score = simd.add_floats(*score, added);
                    }
                }
            }
            None => {}
        }
        if head.layer.saturates {
            for score in &mut *scores {
                *score = simd.clamp_floats(*score, [f32::MIN, f32::MAX]);
            }
        }

        // How many of these keys a query sees.
        let seen = |query: usize| head.causal_len(query).saturating_sub(first).min(BLOCK);
        let seen_by_all = seen(self.queries.start);
        if seen_by_all < scores.len() {
            let lens: [i32; LANES] =
                core::array::from_fn(|lane| seen(lane_query(&self.queries, lane)) as i32);
            let lens = simd.vector(bytemuck::cast(lens));
            for (key, score) in scores.iter_mut().enumerate().skip(seen_by_all) {
                let is_seen = simd.sub(simd.splat(key as i32), lens);
                *score = simd.select(is_seen, *score, simd.splat_float(f32::NEG_INFINITY));
            }
        }
    }

    /// Turns scores into weights, and returns the factor by which all earlier weights shrink.
    #[cfg_attr(optimized, inline(always))]
    fn weigh(&mut self, simd: S, scores: &mut [S::Vector]) -> S::Vector {
        let mut greatest = self.greatest;
        for &score in &*scores {
            // This skips a NaN, which shows in the total.
            greatest = simd.max_floats(score, greatest);
        }
        let mut total = simd.splat(0);
        let mut rest = scores;
        if const { S::TURNS == 2 } {
            let pairs;
            (pairs, rest) = rest.as_chunks_mut::<2>();
            for pair in pairs {
                *pair = relative_exp(simd, *pair, greatest);
                total = simd.add_floats(total, simd.add_floats(pair[0], pair[1]));
            }
        }
        for score in rest {
            [*score] = relative_exp(simd, [*score], greatest);
            total = simd.add_floats(total, *score);
        }
        let [shrink] = relative_exp(simd, [self.greatest], greatest);
        self.greatest = greatest;
        self.total = simd.multiply_add(total, self.total, shrink);
        shrink
    }

    #[cfg_attr(optimized, inline(always))]
    fn write(&self, simd: S, head: &Head<'_>) {
        let totals = simd.floats(self.total);
        for (lane, query) in (0..LANES).zip(self.queries.clone()) {
            // SAFETY: a vector is `LANES` floats.
            let of_lane =
                |sums: &S::Vector| unsafe { (&raw const *sums).cast::<f32>().add(lane).read() };
            // SAFETY: it is a query of the head.
            unsafe { head.write(query, self.sums.iter().map(of_lane), totals[lane]) };
        }
    }
}

/// The query in a lane of the panel for these `queries`.
#[cfg_attr(optimized, inline(always))]
fn lane_query(queries: &Range<usize>, lane: usize) -> usize {
    (queries.start + lane).min(queries.end - 1)
}

/// The start of each lane's row in a matrix that has one for each query.
#[cfg_attr(optimized, inline(always))]
fn lane_rows(matrix: Matrix, queries: &Range<usize>) -> [*const f32; LANES] {
    core::array::from_fn(|lane| matrix.below(lane_query(queries, lane)).start)
}

/// The element `at` that distance from the start of each row.
///
/// # Safety
///
/// Those elements are readable.
#[cfg_attr(optimized, inline(always))]
unsafe fn gather<S: Simd>(simd: S, rows: &[*const f32; LANES], at: usize) -> S::Vector {
    let mut lanes = [0.0; LANES];
    for (lane, row) in lanes.iter_mut().zip(rows) {
        // SAFETY: the caller's promise.
        *lane = unsafe { row.add(at).read_unaligned() };
    }
    simd.of_floats(lanes)
}
