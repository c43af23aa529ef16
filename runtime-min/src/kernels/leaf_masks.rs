//! Sums of small trees over few features, without a walk down any tree.
//!
//! A tree has a bit for each leaf, lowest features first. Each split whose threshold a feature exceeds
//! clears the leaves of its low side, and the first leaf that is left is the row's. That is QuickScorer, by
//! Lucchese and others (2015). A feature's splits are sorted, so the ones that it exceeds are the first few.
//! Here, a *checkpoint* holds all trees' masks after every so many of them, which leaves only the rest to
//! be applied one by one.

use super::{TreeWord, product};
use crate::memory::{Entries, Memory, Place, require, required};
use crate::simd::dispatch;

/// The most leaves of a tree.
pub const MAX_MASKED_LEAVES: usize = u32::BITS as usize;

/// Adds up, for each row of `f32`, the leaf of each tree into that tree's target.
#[derive(Clone, Copy, Debug)]
pub struct LeafMasks {
    /// Rows of `features` floats.
    pub input: Place,
    /// The arena offset of rows of `targets` floats.
    pub output: usize,
    /// The arena offset of a `u32` for each tree.
    pub scratch: usize,
    /// The number of rows.
    pub rows: usize,
    /// The length of a row of the input.
    pub features: usize,
    /// The length of a row of the output.
    pub targets: usize,
    /// Two `u32` for each feature in use: its index, and the number of its splits.
    pub used: Entries,
    /// The [key](TreeWord::key) of each split's threshold. Those of one feature ascend.
    pub thresholds: Entries,
    /// Two `u32` for each split: its tree, and the leaves that it keeps.
    pub splits: Entries,
    /// A feature has a checkpoint for NaN, and then one after every `2^interval_bits` of its splits.
    pub interval_bits: u32,
    /// A `u32` for each checkpoint and each tree.
    pub checkpoints: Entries,
    /// A `u32` for each tree.
    pub tree_targets: Entries,
    /// `leaves` floats for each tree.
    pub weights: Entries,
    /// The leaves of the largest tree.
    pub leaves: usize,
}

/// Runs a [`LeafMasks`].
pub fn leaf_masks_f32(layer: &LeafMasks, memory: &mut Memory<'_>) {
    require(layer.interval_bits < u32::BITS && layer.leaves <= MAX_MASKED_LEAVES);
    let tables = Tables {
        layer,
        used: memory.table(layer.used.offset, layer.used.len),
        thresholds: memory.table(layer.thresholds.offset, layer.thresholds.len),
        splits: memory.table(layer.splits.offset, layer.splits.len),
        checkpoints: memory.table(layer.checkpoints.offset, layer.checkpoints.len),
        tree_targets: memory.table(layer.tree_targets.offset, layer.tree_targets.len),
        weights: memory.table(layer.weights.offset, layer.weights.len),
    };
    let ([output, masks], operands) = memory.split_two::<u32>([
        (layer.output, product([layer.rows, layer.targets])),
        (layer.scratch, layer.tree_targets.len),
    ]);
    let input = operands.get::<u32>(layer.input, product([layer.rows, layer.features]));
    let output: &mut [f32] = bytemuck::must_cast_slice_mut(output);
    let rows = input.chunks_exact(layer.features);
    dispatch(
        masks,
        #[cfg_attr(optimized, inline(always))]
        |masks| {
            for (row, scores) in rows.zip(output.chunks_exact_mut(layer.targets)) {
                tables.clear_leaves(row, masks);
                tables.add_leaves(masks, scores);
            }
        },
    );
}

struct Tables<'a> {
    layer: &'a LeafMasks,
    used: &'a [[u32; 2]],
    thresholds: &'a [u32],
    splits: &'a [[u32; 2]],
    checkpoints: &'a [u32],
    tree_targets: &'a [u32],
    weights: &'a [f32],
}

impl Tables<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn clear_leaves(&self, row: &[u32], masks: &mut [u32]) {
        let bits = self.layer.interval_bits;
        masks.fill(u32::MAX);
        let mut first_split = 0;
        let mut first_checkpoint = 0;
        for &[feature, len] in self.used {
            // Only NaN has the key 0, which exceeds no threshold.
            let key = row[feature as usize].key(false);
            let thresholds = &self.thresholds[first_split..][..len as usize];
            // Counting is faster than a binary search, each of whose loads waits for the last.
            let is_exceeded = |&threshold: &u32| u32::from(threshold < key);
            let mut passed = 0;
            for interval in 1..(thresholds.len() >> bits) + 1 {
                passed += is_exceeded(&thresholds[(interval << bits) - 1]) as usize;
            }
            let rest = &thresholds[passed << bits..];
            let rest = &rest[..rest.len().min(1 << bits)];
            let exceeded = rest.iter().map(is_exceeded).sum::<u32>() as usize;
            if passed > 0 || key == 0 {
                let start = (first_checkpoint + passed) * masks.len();
                let checkpoint = &self.checkpoints[start..][..masks.len()];
                for (mask, kept) in masks.iter_mut().zip(checkpoint) {
                    *mask &= kept;
                }
            }
            for &[tree, kept] in &self.splits[first_split + (passed << bits)..][..exceeded] {
                *required(masks.get_mut(tree as usize)) &= kept;
            }
            first_split += thresholds.len();
            first_checkpoint += 1 + (thresholds.len() >> bits);
        }
    }

    /// In the order of the trees.
    #[cfg_attr(optimized, inline(always))]
    fn add_leaves(&self, masks: &[u32], scores: &mut [f32]) {
        let trees = self.weights.chunks_exact(self.layer.leaves).zip(masks);
        // No split clears the last leaf. Saying so spares a test for a mask of 0.
        let first_leaf = |mask: u32| (mask | 1 << (MAX_MASKED_LEAVES - 1)).trailing_zeros();
        let weights = trees.map(|(weights, &mask)| weights[first_leaf(mask) as usize]);
        if let [only] = scores {
            *only = weights.fold(0.0, |sum, weight| sum + weight);
            return;
        }
        scores.fill(0.0);
        for (weight, &target) in weights.zip(self.tree_targets) {
            scores[target as usize] += weight;
        }
    }
}
