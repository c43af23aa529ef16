//! `softmax(scale * queries . keys + mask) . values`, for a batch of heads.
//!
//! The keys are taken a block at a time, with an *online* softmax: a query keeps its greatest score
//! so far, the total of its weights relative to that, and its weighted sum of values. A block with
//! a greater score scales the last two down. So only one block of scores exists at a time.
//!
//! [`head`] has the operands of one head and says which keys can be skipped. [`panels`] computes 16
//! queries at once with the products of [`tiles`], and [`lone`] a single one.

mod head;
mod lone;
mod panels;
mod tiles;

use core::ops::Range;

use head::{Head, Matrix};

use super::product;
use crate::memory::{Memory, Operands, Place, require};
use crate::simd::LANES;
use crate::threads;

/// Attention over floats.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// A row of `depth` for each query.
    pub queries: Matrices,
    /// A row of `depth` for each key.
    pub keys: Matrices,
    /// A row of `value_depth` for each key.
    pub values: Matrices,
    /// A row for each query, with what is added to the score of each key.
    pub mask: Option<Matrices>,
    /// An offset in the arena. The result is dense, and its last axis is `value_depth`.
    pub output: usize,
    /// The sizes of the axes that count heads.
    pub batch: [usize; 3],
    /// How many of those come before the queries in the result.
    pub query_axis: usize,
    /// Of each head.
    pub query_count: usize,
    /// Of each head.
    pub key_count: usize,
    /// The length of a query and of a key.
    pub depth: usize,
    /// The length of a value.
    pub value_depth: usize,
    /// The factor of each product of a query and a key.
    pub scale: f32,
    /// Present if a query only sees the keys up to some index.
    pub causal: Option<Causal>,
    /// Whether scores are clamped to the finite floats.
    pub saturates: bool,
    /// Which queries give zeros.
    pub guard: Guard,
}

/// A matrix of floats for each head.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    /// The tensor that holds them.
    pub place: Place,
    /// The number of their first element in it.
    pub offset: usize,
    /// In elements: along each axis of the batch, then the rows, then the columns.
    pub strides: [usize; 5],
}

/// A query sees the keys up to its own index plus `ahead`, less `behind`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Causal {
    pub ahead: usize,
    pub behind: usize,
}

/// The queries that give zeros, where a plain softmax would give NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// No query.
    None,
    /// Those whose scores are all minus infinity.
    Hidden,
    /// All whose weights would be NaN.
    Nan,
}

impl Attention {
    /// The most that `depth` and `value_depth` may add up to.
    pub const MAX_DEPTHS: usize = 512;

    /// A mask of at most this hides a key from a query that has another key far above it.
    pub const HIDDEN: f32 = -1e30;

    /// What turns a query's weighted sum into its result, given the `total` of its weights. It is
    /// 0 for a query that gives zeros whatever its sum is.
    #[cfg_attr(optimized, inline(always))]
    fn normalizer(&self, total: f32) -> f32 {
        let is_guarded = match self.guard {
            Guard::None => false,
            Guard::Hidden => total == 0.0,
            Guard::Nan => total == 0.0 || total.is_nan(),
        };
        // Without a guard, a total of 0 comes with sums of 0, and so gives NaN.
        if is_guarded { 0.0 } else { 1.0 / total }
    }
}

/// Runs an [`Attention`].
pub fn attention_f32(layer: &Attention, memory: &mut Memory<'_>) {
    let Attention {
        batch,
        query_count,
        key_count,
        depth,
        value_depth,
        ..
    } = *layer;
    let depths = depth.saturating_add(value_depth);
    require(depths <= Attention::MAX_DEPTHS && layer.query_axis <= batch.len());
    let heads = product(batch);
    let len = product([heads, query_count, value_depth]);
    let (output, operands) = memory.split::<[u8; 4]>(layer.output, len);
    if len == 0 || key_count == 0 {
        return output.fill([0; 4]);
    }

    let check = |matrices: &Matrices, shape| matrices.check(batch, shape, &operands);
    let checked = CheckedAttention {
        layer,
        queries: check(&layer.queries, [query_count, depth]),
        keys: check(&layer.keys, [key_count, depth]),
        values: check(&layer.values, [key_count, value_depth]),
        mask: layer
            .mask
            .map(|mask| check(&mask, [query_count, key_count])),
        output: output.as_mut_ptr().cast(),
    };
    let group_len = panels::group_len(layer);
    let groups = query_count.div_ceil(group_len);
    let compute = |part: Range<usize>| {
        for task in part {
            let first = task % groups * group_len;
            let queries = first..query_count.min(first + group_len);
            checked.compute(task / groups, queries);
        }
    };
    let work = product([heads, query_count, key_count, depths]) / LANES;
    // SAFETY: each query of each head has a row of the dense output to itself, and `split` keeps
    // that apart from the operands.
    unsafe { threads::split(heads * groups, work, compute) };
}

impl Matrices {
    /// Checks that all of them are readable, and gives the first.
    fn check(&self, batch: [usize; 3], shape: [usize; 2], operands: &Operands<'_>) -> Matrix {
        let sizes = batch.into_iter().chain(shape);
        let reaches = sizes
            .zip(self.strides)
            .map(|(size, stride)| product([size.saturating_sub(1), stride]));
        let last = reaches.fold(self.offset, usize::saturating_add);
        let elements = operands.get::<[u8; 4]>(self.place, last.saturating_add(1));
        let [.., row_stride, column_stride] = self.strides;
        Matrix {
            start: elements[self.offset..].as_ptr().cast(),
            row_stride,
            column_stride,
        }
    }
}

/// A layer with the matrices of its first head. Those of all others are readable too.
struct CheckedAttention<'a> {
    layer: &'a Attention,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    mask: Option<Matrix>,
    output: *mut f32,
}

impl CheckedAttention<'_> {
    /// Computes a group of the `queries` of the head with this `number`.
    fn compute(&self, number: usize, queries: Range<usize>) {
        let head = self.head(number);
        let rest = queries.len() % LANES;
        let first_lone = queries.end - if lone::suits(&head, rest) { rest } else { 0 };
        if first_lone > queries.start {
            panels::compute(&head, queries.start..first_lone);
        }
        if first_lone < queries.end {
            lone::compute(&head, first_lone..queries.end);
        }
    }

    fn head(&self, number: usize) -> Head<'_> {
        let layer = self.layer;
        let [_, middle, last] = layer.batch;
        let index = [
            number / last / middle,
            number / last % middle,
            number % last,
        ];
        let moved = |first: Matrix, matrices: &Matrices| {
            let steps = index.iter().zip(matrices.strides);
            let distance = steps.map(|(at, stride)| at * stride).sum();
            Matrix {
                start: first.start.wrapping_add(distance),
                ..first
            }
        };
        // So many heads have their results for one query side by side.
        let inner: usize = layer.batch[layer.query_axis..].iter().product();
        let first_row = number / inner * layer.query_count * inner + number % inner;
        Head {
            layer,
            queries: moved(self.queries, &layer.queries),
            keys: moved(self.keys, &layer.keys),
            values: moved(self.values, &layer.values),
            mask: self
                .mask
                .zip(layer.mask.as_ref())
                .map(|(first, mask)| moved(first, mask)),
            output: self.output.wrapping_add(first_row * layer.value_depth),
            output_stride: inner * layer.value_depth,
        }
    }
}
