//! The operands of one head, and the keys that its queries see.

use core::ops::Range;

use super::{Attention, Causal};

/// Once a query has a score above this, a hidden key has no weight for it.
pub(super) const FAR_ABOVE_HIDDEN: f32 = Attention::HIDDEN / 1e10;

/// Floats at any strides, which may be unaligned.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub start: *const f32,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Matrix {
    #[cfg_attr(optimized, inline(always))]
    pub fn address(self, row: usize, column: usize) -> *const f32 {
        self.start
            .wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    /// # Safety
    ///
    /// That element is readable.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn get(self, row: usize, column: usize) -> f32 {
        // SAFETY: the caller's promise.
        unsafe { self.address(row, column).read_unaligned() }
    }

    /// Whether these elements are all 0. It may say no if they are not consecutive.
    ///
    /// # Safety
    ///
    /// They are readable.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn is_zero(self, mut rows: Range<usize>, columns: Range<usize>) -> bool {
        self.column_stride == 1
            && rows.all(|row| {
                let start = self.address(row, columns.start);
                let mut bits = 0;
                for at in 0..columns.len() {
                    // SAFETY: the caller's promise.
                    bits |= unsafe { start.add(at).read_unaligned() }.to_bits();
                }
                // The sign does not count.
                bits << 1 == 0
            })
    }

    /// The rows from `first` on.
    #[cfg_attr(optimized, inline(always))]
    pub fn below(self, first: usize) -> Self {
        Self {
            start: self.address(first, 0),
            ..self
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn transposed(self) -> Self {
        Self {
            start: self.start,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }
}

/// Each matrix is readable at the sizes that `layer` gives it, and the output is writable.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub layer: &'a Attention,
    pub queries: Matrix,
    pub keys: Matrix,
    pub values: Matrix,
    pub mask: Option<Matrix>,
    /// The result of the first query.
    pub output: *mut f32,
    /// The elements from one query's result to the next.
    pub output_stride: usize,
}

impl Head<'_> {
    /// How many keys come no later than a query's causal limit. It is all of them without one.
    #[cfg_attr(optimized, inline(always))]
    pub fn causal_len(&self, query: usize) -> usize {
        let layer = self.layer;
        let Some(Causal { ahead, behind }) = layer.causal else {
            return layer.key_count;
        };
        let len = ahead.saturating_add(query + 1).saturating_sub(behind);
        len.min(layer.key_count)
    }

    /// The keys within the causal limit of some of the head's `queries`, in two parts. The mask
    /// hides the second from all of them, so it only counts for a query with no score far above that.
    pub fn keys_of(&self, queries: Range<usize>) -> [Range<usize>; 2] {
        let len = self.causal_len(queries.end - 1);
        let Some(mask) = self.mask else {
            return [0..len, len..len];
        };
        let rows = if mask.row_stride == 0 { 0..1 } else { queries };
        let mut shown = 0;
        // The last query mostly sees the most.
        for row in rows.rev() {
            // SAFETY: the mask has a row for each query and a column for each key.
            let is_hidden = |key| unsafe { mask.get(row, key) } <= Attention::HIDDEN;
            if let Some(last) = (shown..len).rfind(|&key| !is_hidden(key)) {
                shown = last + 1;
            }
        }
        [0..shown, shown..len]
    }

    /// Writes a query's result from its weighted `sums` and the `total` of its weights.
    ///
    /// # Safety
    ///
    /// It is a query of the head.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn write(&self, query: usize, sums: impl Iterator<Item = f32>, total: f32) {
        let normalizer = self.layer.normalizer(total);
        let row = self.output.wrapping_add(query * self.output_stride);
        for (column, sum) in (0..self.layer.value_depth).zip(sums) {
            let result = if normalizer == 0.0 {
                0.0
            } else {
                sum * normalizer
            };
            // SAFETY: the output has `value_depth` elements for each query.
            unsafe { row.add(column).write_unaligned(result) };
        }
    }
}
