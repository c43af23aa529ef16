//! `softmax(scale * queries . keys + mask) . values`, for a batch of heads.

use super::{Size, Strided};

/// Its operands are the queries, the keys, the values and any mask, all of `f32`. Each is read at
/// strides, so one tensor can hold all three, and a stride of 0 shares keys between heads.
///
/// Where the mask is at most [`Self::HIDDEN`], and some other key of that query is far above it, a
/// back end need not read the key or its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The sizes of at most [`Self::MAX_BATCH_AXES`] axes, such as texts and heads.
    pub batch: Vec<Size>,
    pub queries: Size,
    pub keys: Size,
    /// The length of a query and of a key.
    pub depth: usize,
    pub value_depth: usize,
    /// For each operand. The axes are those of [`Self::read_sizes`].
    pub reads: Vec<Strided>,
    /// How many axes of the batch come before the queries in the result.
    pub query_axis: usize,
    pub scale: f32,
    /// If present, a query only sees the keys up to its own index plus this.
    pub causal: Option<Size>,
    /// Whether scores are clamped to the finite floats, as TFLite's are.
    pub saturates: bool,
    pub guard: Guard,
}

/// The queries that give zeros, where a plain softmax would give NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Those whose scores are all minus infinity.
    Hidden,
    /// All whose weights would be NaN.
    Nan,
}

impl Attention {
    /// Positions among the operands.
    pub const QUERIES: usize = 0;
    pub const KEYS: usize = 1;
    pub const VALUES: usize = 2;
    pub const MASK: usize = 3;

    pub const MAX_BATCH_AXES: usize = 3;
    pub const HIDDEN: f32 = -1e30;

    /// The sizes of the axes that an operand is read along.
    pub fn read_sizes(&self, operand: usize) -> Vec<Size> {
        let matrix = match operand {
            Self::QUERIES => sizes![&self.queries, self.depth],
            Self::KEYS => sizes![&self.keys, self.depth],
            Self::VALUES => sizes![&self.keys, self.value_depth],
            _ => sizes![&self.queries, &self.keys],
        };
        [self.batch.clone(), matrix].concat()
    }

    pub fn result_sizes(&self) -> Vec<Size> {
        let mut sizes = self.batch.clone();
        sizes.insert(self.query_axis, self.queries.clone());
        sizes.push(self.value_depth.into());
        sizes
    }

    /// Reads the result along the batch, the queries and the depth, in that order.
    pub fn result_read(&self) -> Strided {
        let mut read = Strided::dense(&self.result_sizes());
        let query_stride = read.strides.remove(self.query_axis);
        read.strides.insert(self.batch.len(), query_stride);
        read
    }

    /// Where `read` finds a row and a column of a head. Heads are counted through the whole batch.
    pub fn position(&self, read: &Strided, [mut head, row, column]: [usize; 3]) -> usize {
        let stride = |axis: usize| read.strides[axis].extent();
        let rank = self.batch.len();
        let mut position = read.offset.extent() + row * stride(rank) + column * stride(rank + 1);
        for (axis, size) in self.batch.iter().enumerate().rev() {
            position += head % size.extent() * stride(axis);
            head /= size.extent();
        }
        position
    }

    pub fn is_ranged(&self) -> bool {
        self.mapped(&|size| size.at_greatest().into()) != *self
    }

    pub fn macs(&self) -> u64 {
        let scores = Size::product(&self.batch) * &self.queries * &self.keys;
        (scores * (self.depth + self.value_depth)).extent() as u64
    }

    /// The same with each size passed through `change`.
    pub(super) fn mapped(&self, change: &dyn Fn(&Size) -> Size) -> Self {
        Self {
            batch: self.batch.iter().map(change).collect(),
            queries: change(&self.queries),
            keys: change(&self.keys),
            reads: self.reads.iter().map(|read| read.mapped(change)).collect(),
            causal: self.causal.as_ref().map(change),
            ..*self
        }
    }
}
