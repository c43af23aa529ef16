//! Sums of small trees over few features, as most boosted ensembles are.

use std::collections::BTreeMap;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Aggregate, ElementType, Forest, NodeId, Op, TreeNode, Value};
use nnbake_runtime::kernels::{self, MAX_MASKED_LEAVES};

use crate::descriptor::{call, descriptor};
use crate::kernels::common::trees::{narrow_threshold_key, tree_targets};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct LeafMasks {
    node: NodeId,
    input: Value,
    tree_targets: Vec<usize>,
    /// The weights of each tree's leaves, lowest features first.
    leaves: Vec<Vec<f32>>,
    /// By their feature.
    splits: BTreeMap<u32, Vec<MaskedSplit>>,
    /// The sum of the trees' mean depths.
    depths: usize,
}

#[derive(Clone, Copy)]
struct MaskedSplit {
    threshold: u32,
    tree: u32,
    /// The leaves that are left if a feature exceeds the threshold.
    kept: u32,
    nan_is_greater: bool,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Trees(forest) = site.op else {
        return None;
    };
    // Its tables are three times as large as the nodes for a walk.
    if site.result.element != ElementType::F32
        || forest.aggregate() != Aggregate::Sum
        || site.target.wants_smallest_arena()
    {
        return None;
    }
    let mut kernel = LeafMasks {
        node: site.node,
        input: site.operands[0],
        tree_targets: tree_targets(forest)?,
        leaves: Vec::new(),
        splits: BTreeMap::new(),
        depths: 0,
    };
    // Trees that share nodes are written out, and must not multiply without bound.
    let mut room = 2 * forest.nodes().len();
    for &root in forest.roots() {
        kernel.leaves.push(Vec::new());
        let depths = kernel.add_node(forest, root, 0)?;
        let leaves = kernel.leaves.last()?.len();
        kernel.depths += depths.div_ceil(leaves);
        room = room.checked_sub(leaves)?;
    }
    for splits in kernel.splits.values_mut() {
        splits.sort_by_key(|split| split.threshold);
    }
    kernel.is_faster().then(|| Box::new(kernel) as _)
}

impl LeafMasks {
    /// Adds a node and all below it to the last tree, unless that gets too large. Returns the sum of
    /// their leaves' depths.
    fn add_node(&mut self, forest: &Forest, node: usize, depth: usize) -> Option<usize> {
        let tree = self.leaves.len() - 1;
        let first = self.leaves[tree].len();
        if first.max(depth) == MAX_MASKED_LEAVES {
            return None;
        }
        let split = match &forest.nodes()[node] {
            TreeNode::Leaf(votes) => {
                self.leaves[tree].push(votes.first().map_or(0.0, |vote| vote.weight as f32));
                return Some(depth);
            }
            TreeNode::Split(split) => split,
        };
        let low_depths = self.add_node(forest, split.children[0], depth + 1)?;
        let low_leaves = (1_u64 << self.leaves[tree].len()) - (1 << first);
        let masked = MaskedSplit {
            threshold: narrow_threshold_key(split.threshold),
            tree: tree as u32,
            kept: !low_leaves as u32,
            nan_is_greater: split.nan_is_greater,
        };
        self.splits
            .entry(split.feature as u32)
            .or_default()
            .push(masked);
        Some(low_depths + self.add_node(forest, split.children[1], depth + 1)?)
    }

    /// The splits from one checkpoint to the next. They take about as long as a checkpoint does.
    fn interval(&self) -> usize {
        self.leaves.len().div_ceil(8).next_power_of_two()
    }

    /// Compares estimates of its cycles and of a walk's, which were fitted on a Zen 3.
    fn is_faster(&self) -> bool {
        const SEARCH: usize = 60;
        const LEAF: usize = 3;
        const STEP: usize = 3;

        let trees = self.leaves.len();
        let per_feature = |splits: &Vec<_>| SEARCH + trees / 8 + splits.len().min(self.interval());
        let cycles = self.splits.values().map(per_feature).sum::<usize>() + LEAF * trees;
        cycles < STEP * (self.depths + trees)
    }

    fn checkpoints(&self) -> Vec<u32> {
        let mut checkpoints = Vec::new();
        for splits in self.splits.values() {
            let mut masks = vec![u32::MAX; self.leaves.len()];
            for split in splits.iter().filter(|split| split.nan_is_greater) {
                masks[split.tree as usize] &= split.kept;
            }
            checkpoints.extend_from_slice(&masks);
            masks.fill(u32::MAX);
            for interval in splits.chunks_exact(self.interval()) {
                for split in interval {
                    masks[split.tree as usize] &= split.kept;
                }
                checkpoints.extend_from_slice(&masks);
            }
        }
        checkpoints
    }
}

impl Kernel for LeafMasks {
    fn needs(&self) -> Needs {
        Needs {
            scratch_bytes: Some(self.leaves.len() * size_of::<u32>()),
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let used = self.splits.iter();
        let used = Vec::from_iter(used.map(|(&feature, splits)| [feature, splits.len() as u32]));
        let all_splits = || self.splits.values().flatten();
        let thresholds = Vec::from_iter(all_splits().map(|split| split.threshold));
        let splits = Vec::from_iter(all_splits().map(|split| [split.tree, split.kept]));
        let targets = Vec::from_iter(self.tree_targets.iter().map(|&target| target as u32));
        let leaves = self.leaves.iter().map(Vec::len).fold(1, usize::max);
        let mut weights = vec![0.0; self.leaves.len() * leaves];
        for (padded, own) in weights.chunks_mut(leaves).zip(&self.leaves) {
            padded[..own.len()].copy_from_slice(own);
        }

        let input = packer.graph.ty(self.input);
        let call = call!(leaf_masks_f32(kernels::LeafMasks {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            scratch: packer.scratch().start,
            rows: input.shape[0],
            features: input.shape[1],
            targets: packer.graph.ty(self.node.into()).shape[1],
            used: packer.store_entries(&used),
            thresholds: packer.store_entries(&thresholds),
            splits: packer.store_entries(&splits),
            interval_bits: self.interval().ilog2(),
            checkpoints: packer.store_entries(&self.checkpoints()),
            tree_targets: packer.store_entries(&targets),
            weights: packer.store_entries(&weights),
            leaves,
        }));
        Ok(Action::Kernel(call.sized("rows", input.size(0))))
    }
}

descriptor!(LeafMasks {
    input,
    output,
    scratch,
    rows,
    features,
    targets,
    used,
    thresholds,
    splits,
    interval_bits,
    checkpoints,
    tree_targets,
    weights,
    leaves
});
