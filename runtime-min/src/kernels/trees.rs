//! Ensembles of decision trees.
//!
//! A row's features first become *keys*: integers in the order of the floats, with NaN at one end or
//! the other. A step down a tree is then one comparison of integers and no branch, so a CPU overlaps
//! the steps of several trees, and a microcontroller needs no FPU for them.
//!
//! Numbers are handled as *words*, the bits of an `f32` or an `f64`.

use bytemuck::Pod;

use super::product;
use crate::memory::{Entries, Memory, Place, require, required};

/// How many trees are walked side by side. A microcontroller would gain nothing.
const GROUP: usize = if cfg!(target_os = "none") { 1 } else { 8 };

/// The [`Trees::key_bits`] that have a faster loop where trees are walked side by side.
pub const FAST_KEY_BITS: u32 = 8;

/// Combines into each row's targets the votes of the leaves that its features lead to.
#[derive(Clone, Copy, Debug)]
pub struct Trees {
    /// Rows of `features` floats.
    pub input: Place,
    /// The arena offset of rows of `targets` floats.
    pub output: usize,
    /// The arena offset of [`Trees::scratch_words`].
    pub scratch: usize,
    /// The number of rows.
    pub rows: usize,
    /// How many rows go through some trees while those are in the cache.
    pub block_rows: usize,
    /// The length of a row of the input.
    pub features: usize,
    /// The length of a row of the output.
    pub targets: usize,
    /// A `u32` for each key but key 0, which is always 0: twice the feature, plus 1 if NaN counts as
    /// greatest.
    pub keys: Entries,
    /// How many low bits of a node's link choose its key.
    pub key_bits: u32,
    /// Two words each, a threshold and a link. The link's high bits are the distance to the child for a
    /// key up to the threshold, which the other child follows. A leaf has its value and a link of 0, so
    /// it leads to itself.
    pub nodes: Entries,
    /// The most splits on the way to a leaf.
    pub depth: usize,
    /// Two `u32` for each tree: its first node, and the target of its leaves.
    pub roots: Entries,
    /// If there are any, a leaf's value is not a weight but the index of its first vote. A vote is two
    /// words: a weight, and twice the target plus 1 if the leaf has a further vote.
    pub votes: Entries,
    /// How a weight joins its target.
    pub aggregate: Aggregate,
}

/// A target starts as 0 for a sum, and as an infinity for the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Trees {
    /// The keys of a block. Those of its last row reach as far as any link could.
    pub fn scratch_words(block_rows: usize, keys: usize, key_bits: u32) -> usize {
        product([block_rows.saturating_sub(1), keys.saturating_add(1)])
            .saturating_add(1 << key_bits)
    }
}

/// The bits of a float.
pub trait TreeWord: Pod + Ord {
    /// An integer that compares as the float does. NaN is below or above every number.
    fn key(self, nan_is_greater: bool) -> Self;
    /// The low 32 bits.
    fn index(self) -> usize;
    /// What a target is before its first vote.
    fn identity(aggregate: Aggregate) -> Self;
    /// This target after a vote.
    fn with(self, weight: Self, aggregate: Aggregate) -> Self;
}

macro_rules! words {
    ($($word:ty: $float:ty),*) => {$(
        impl TreeWord for $word {
            #[inline]
            fn key(self, nan_is_greater: bool) -> Self {
                const SIGN: $word = 1 << (<$word>::BITS - 1);

                let magnitude = self & !SIGN;
                let number = if self < SIGN { SIGN + magnitude } else { SIGN - magnitude };
                let nan = if nan_is_greater { Self::MAX } else { 0 };
                if magnitude > <$float>::INFINITY.to_bits() { nan } else { number }
            }

            #[inline]
            fn index(self) -> usize {
                (self & Self::from(u32::MAX)) as usize
            }

            #[inline]
            fn identity(aggregate: Aggregate) -> Self {
                match aggregate {
                    Aggregate::Sum => 0,
                    Aggregate::Min => <$float>::INFINITY.to_bits(),
                    Aggregate::Max => <$float>::NEG_INFINITY.to_bits(),
                }
            }

            #[inline]
            fn with(self, weight: Self, aggregate: Aggregate) -> Self {
                match aggregate {
                    Aggregate::Sum => (<$float>::from_bits(self) + <$float>::from_bits(weight)).to_bits(),
                    Aggregate::Min if weight.key(false) < self.key(false) => weight,
                    Aggregate::Max if weight.key(false) > self.key(false) => weight,
                    _ => self,
                }
            }
        }
    )*};
}

words!(u32: f32, u64: f64);

/// Runs [`Trees`] over `f32`.
pub fn trees_f32(layer: &Trees, memory: &mut Memory<'_>) {
    run::<u32>(layer, memory);
}

/// Runs [`Trees`] over `f64`.
pub fn trees_f64(layer: &Trees, memory: &mut Memory<'_>) {
    run::<u64>(layer, memory);
}

fn run<W: TreeWord>(layer: &Trees, memory: &mut Memory<'_>) {
    require((1..32).contains(&layer.key_bits) && layer.keys.len < 1 << layer.key_bits);
    require(layer.block_rows > 0 && layer.features > 0 && layer.targets > 0);
    let sources = memory.table::<u32>(layer.keys.offset, layer.keys.len);
    let roots = memory.table::<Root>(layer.roots.offset, layer.roots.len);
    let forest = Forest::<W> {
        nodes: memory.table(layer.nodes.offset, layer.nodes.len),
        votes: memory.table(layer.votes.offset, layer.votes.len),
        key_bits: layer.key_bits,
        depth: layer.depth,
        aggregate: layer.aggregate,
    };
    let scratch_len = Trees::scratch_words(layer.block_rows, sources.len(), layer.key_bits);
    let ([output, scratch], operands) = memory.split_two::<W>([
        (layer.output, product([layer.rows, layer.targets])),
        (layer.scratch, scratch_len),
    ]);
    let input = operands.get::<W>(layer.input, product([layer.rows, layer.features]));
    output.fill(W::identity(layer.aggregate));

    let mut first = 0;
    while first < layer.rows {
        let rows = layer.block_rows.min(layer.rows - first);
        let mut block = Block {
            keys: scratch,
            pitch: sources.len() + 1,
            scores: required(output.get_mut(first * layer.targets..)),
            targets: layer.targets,
            rows,
        };
        for row in 0..rows {
            let features = required(input.get((first + row) * layer.features..));
            block.set_keys(row, sources, features);
        }
        let (groups, rest) = roots.as_chunks::<GROUP>();
        forest.score(groups, &mut block);
        if GROUP > 1 {
            forest.score(rest.as_chunks::<1>().0, &mut block);
        }
        first += rows;
    }
}

/// An entry of [`Trees::roots`].
type Root = [u32; 2];

/// Some consecutive rows.
struct Block<'a, W> {
    keys: &'a mut [W],
    /// From one row's keys to the next.
    pitch: usize,
    scores: &'a mut [W],
    targets: usize,
    rows: usize,
}

impl<W: TreeWord> Block<'_, W> {
    fn set_keys(&mut self, row: usize, sources: &[u32], features: &[W]) {
        let keys = required(self.keys.get_mut(row * self.pitch..));
        let (zero, keys) = required(keys.split_first_mut());
        *zero = W::zeroed();
        for (key, &source) in keys.iter_mut().zip(sources) {
            *key = required(features.get(source as usize / 2)).key(source % 2 == 1);
        }
    }
}

struct Forest<'a, W> {
    nodes: &'a [[W; 2]],
    votes: &'a [[W; 2]],
    /// From 1 to 31.
    key_bits: u32,
    depth: usize,
    aggregate: Aggregate,
}

impl<W: TreeWord> Forest<'_, W> {
    /// Takes each row through each group of trees. Their votes count in order, as in the reference, so
    /// that a tie between two classes ends as it does there.
    fn score<const N: usize>(&self, groups: &[[Root; N]], block: &mut Block<'_, W>) {
        // A lone row gains nothing from staying with one group.
        let at_once = if block.rows == 1 {
            groups.len().max(1)
        } else {
            1
        };
        for groups in groups.chunks(at_once) {
            for row in 0..block.rows {
                let keys = required(block.keys.get(row * block.pitch..));
                let scores = required(block.scores.get_mut(row * block.targets..));
                let scores = required(scores.get_mut(..block.targets));
                if N > 1 && self.key_bits == FAST_KEY_BITS {
                    self.score_row::<N, true>(groups, keys, scores);
                } else {
                    self.score_row::<N, false>(groups, keys, scores);
                }
            }
        }
    }

    #[inline(never)]
    fn score_row<const N: usize, const IS_FAST: bool>(
        &self,
        groups: &[[Root; N]],
        keys: &[W],
        scores: &mut [W],
    ) {
        let key_bits = if IS_FAST {
            FAST_KEY_BITS
        } else {
            self.key_bits
        };
        if let ([score], [], Aggregate::Sum) = (&mut *scores, self.votes, self.aggregate) {
            // This sum stays in a register.
            for roots in groups {
                let weights = self.leaf_values(roots, keys, key_bits);
                unrolled!(tree < N => *score = score.with(weights[tree], Aggregate::Sum));
            }
            return;
        }
        for roots in groups {
            let values = self.leaf_values(roots, keys, key_bits);
            for (&[_, target], value) in roots.iter().zip(values) {
                if self.votes.is_empty() {
                    let score = required(scores.get_mut(target as usize));
                    *score = score.with(value, self.aggregate);
                } else {
                    self.count_votes(value.index(), scores);
                }
            }
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn leaf_values<const N: usize>(&self, roots: &[Root; N], keys: &[W], key_bits: u32) -> [W; N] {
        let mask = (1 << key_bits) - 1;
        require(mask < keys.len());
        let mut places = [0; N];
        unrolled!(tree < N => places[tree] = roots[tree][0] as usize);
        for _ in 0..self.depth {
            let mut distances = 0;
            unrolled!(tree < N => {
                let [threshold, link] = required(self.nodes.get(places[tree]));
                // SAFETY: the index is at most `mask`, which is inside the keys.
                let key = unsafe { keys.get_unchecked(link.index() & mask) };
                let distance = link.index() >> key_bits;
                places[tree] += distance + usize::from(key > threshold);
                distances |= distance;
            });
            if distances == 0 {
                break;
            }
        }
        let mut values = [W::zeroed(); N];
        unrolled!(tree < N => values[tree] = required(self.nodes.get(places[tree]))[0]);
        values
    }

    #[cfg_attr(optimized, inline(always))]
    fn count_votes(&self, first: usize, scores: &mut [W]) {
        for &[weight, target] in required(self.votes.get(first..)) {
            let score = required(scores.get_mut(target.index() / 2));
            *score = score.with(weight, self.aggregate);
            if target.index().is_multiple_of(2) {
                break;
            }
        }
    }
}
