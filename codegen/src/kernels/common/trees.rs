//! Tree ensembles, and the layout of their nodes.

use std::collections::{BTreeSet, HashMap};

use nnbake_compiler::ir::{
    Aggregate, ElementType, Forest, NodeId, Op, Split, TreeNode, Value, Vote,
};
use nnbake_compiler::{Error, Result};
use nnbake_runtime::kernels::{self, Entries, FAST_KEY_BITS, TreeWord};
use proc_macro2::TokenStream;
use quote::quote;

use crate::descriptor::{Descriptor, call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// The most rows of a block, and the most bytes of their keys.
const BLOCK_ROWS: usize = 256;
const BLOCK_BYTES: usize = 64 << 10;

struct Trees<'a> {
    node: NodeId,
    input: Value,
    forest: &'a Forest,
    element: ElementType,
    /// The [source](key_source) of each key from 1 on, in ascending order.
    keys: Vec<u32>,
    key_bits: u32,
    block_rows: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Trees(forest) = site.op else {
        return None;
    };
    let mut keys = BTreeSet::new();
    for node in forest.nodes() {
        if let TreeNode::Split(split) = node {
            keys.insert(key_source(split));
        }
    }
    let element = site.result.element;
    let mut key_bits = keys.len().max(1).ilog2() + 1;
    let mut block_rows = 1;
    if !site.target.is_compact() && !site.target.wants_smallest_arena() {
        key_bits = key_bits.max(FAST_KEY_BITS);
        let fitting = BLOCK_BYTES / ((keys.len() + 1) * element.size());
        block_rows = fitting.clamp(8, BLOCK_ROWS).min(site.result.shape[0]);
    }
    Some(Box::new(Trees {
        node: site.node,
        input: site.operands[0],
        forest,
        element,
        keys: keys.into_iter().collect(),
        key_bits,
        block_rows,
    }))
}

/// The entry in the kernel's table of keys that a split compares with.
fn key_source(split: &Split) -> u32 {
    2 * split.feature as u32 + u32::from(split.nan_is_greater)
}

impl Kernel for Trees<'_> {
    fn needs(&self) -> Needs {
        let words = kernels::Trees::scratch_words(self.block_rows, self.keys.len(), self.key_bits);
        Needs {
            scratch_bytes: Some(words * self.element.size()),
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let tree_targets = tree_targets(self.forest);
        let mut votes = tree_targets.is_none().then(VoteTable::default);
        let (nodes, first_nodes) = self.nodes(&mut votes)?;
        let targets = tree_targets.unwrap_or(vec![0; first_nodes.len()]);
        let roots = first_nodes.into_iter().zip(targets);
        let roots = Vec::from_iter(roots.map(|(first, target)| [first as u32, target as u32]));

        let input = packer.graph.ty(self.input);
        let layer = kernels::Trees {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            scratch: packer.scratch().start,
            rows: input.shape[0],
            block_rows: self.block_rows,
            features: input.shape[1],
            targets: packer.graph.ty(self.node.into()).shape[1],
            keys: packer.store_entries(&self.keys),
            key_bits: self.key_bits,
            nodes: self.store_words(packer, &nodes),
            depth: self.depth(),
            roots: packer.store_entries(&roots),
            votes: self.store_words(packer, &votes.unwrap_or_default().entries),
            aggregate: match self.forest.aggregate() {
                Aggregate::Sum => kernels::Aggregate::Sum,
                Aggregate::Min => kernels::Aggregate::Min,
                Aggregate::Max => kernels::Aggregate::Max,
            },
        };
        let call = match self.element {
            ElementType::F64 => call!(trees_f64(layer)),
            _ => call!(trees_f32(layer)),
        };
        Ok(Action::Kernel(call.sized("rows", input.size(0))))
    }
}

/// The targets that the leaves below a node vote for.
#[derive(Clone, Copy, PartialEq)]
enum Voted {
    None,
    /// With at most one vote in a leaf.
    One(usize),
    Several,
}

/// The target of each tree, if each has only one. A leaf then holds its weight itself.
pub fn tree_targets(forest: &Forest) -> Option<Vec<usize>> {
    let mut voted: Vec<Voted> = Vec::with_capacity(forest.nodes().len());
    for node in forest.nodes() {
        voted.push(match node {
            TreeNode::Leaf(votes) => match votes[..] {
                [] => Voted::None,
                [only] => Voted::One(only.target),
                _ => return None,
            },
            TreeNode::Split(split) => match split.children.map(|child| voted[child]) {
                [Voted::None, other] | [other, Voted::None] => other,
                [low, high] if low == high => low,
                _ => Voted::Several,
            },
        });
    }
    let target = |&root: &usize| match voted[root] {
        Voted::None => Some(0),
        Voted::One(target) => Some(target),
        Voted::Several => None,
    };
    forest.roots().iter().map(target).collect()
}

/// The key of the greatest `f32` that is at most the threshold.
pub fn narrow_threshold_key(threshold: f64) -> u32 {
    let mut narrowed = threshold as f32;
    if f64::from(narrowed) > threshold {
        narrowed = narrowed.next_down();
    }
    narrowed.to_bits().key(false)
}

impl Trees<'_> {
    fn depth(&self) -> usize {
        let mut depths: Vec<usize> = Vec::with_capacity(self.forest.nodes().len());
        for node in self.forest.nodes() {
            depths.push(match node {
                TreeNode::Leaf(_) => 0,
                TreeNode::Split(split) => {
                    depths[split.children[0]].max(depths[split.children[1]]) + 1
                }
            });
        }
        depths.into_iter().fold(0, usize::max)
    }

    /// The kernel's nodes, and the first one of each tree.
    ///
    /// Each split has a pair of places for its children, so a node with several parents is stored for
    /// each. The forest's order is reversed, which makes every link lead forward.
    fn nodes(&self, votes: &mut Option<VoteTable>) -> Result<(Vec<[u64; 2]>, Vec<usize>)> {
        let nodes = self.forest.nodes();
        let mut root_places = vec![None; nodes.len()];
        for &root in self.forest.roots() {
            root_places[root] = Some(0);
        }
        let mut child_places = vec![0; nodes.len()];
        let mut stored = Vec::new();
        for (index, node) in nodes.iter().enumerate().rev() {
            if let Some(place) = &mut root_places[index] {
                *place = stored.len();
                stored.push(index);
            }
            if let TreeNode::Split(split) = node {
                child_places[index] = stored.len();
                stored.extend_from_slice(&split.children);
            }
        }

        let mut words = Vec::with_capacity(stored.len());
        for (place, &index) in stored.iter().enumerate() {
            words.push(match (&nodes[index], votes.as_mut()) {
                (TreeNode::Split(split), _) => {
                    let link = self.link(split, child_places[index] - place)?;
                    [self.threshold_key(split.threshold), link]
                }
                (TreeNode::Leaf(leaf), None) => {
                    [self.word(self.or_neutral(leaf.first()).weight), 0]
                }
                (TreeNode::Leaf(leaf), Some(table)) => [table.insert(self.vote_words(leaf)), 0],
            });
        }
        let roots = self.forest.roots().iter();
        Ok((words, roots.filter_map(|&root| root_places[root]).collect()))
    }

    fn link(&self, split: &Split, distance: usize) -> Result<u64> {
        let key = self.keys.binary_search(&key_source(split));
        let key = key.expect("each split's key is listed") + 1;
        let link = (distance as u64) << self.key_bits | key as u64;
        if link > u32::MAX.into() {
            return Err(Error::unsupported(
                "the nodes of a tree times the features in use are past the limit of 2^31",
            ));
        }
        Ok(link)
    }

    fn threshold_key(&self, threshold: f64) -> u64 {
        match self.element {
            ElementType::F64 => threshold.to_bits().key(false),
            _ => narrow_threshold_key(threshold).into(),
        }
    }

    /// A leaf without a vote gets one that changes nothing.
    fn or_neutral(&self, vote: Option<&Vote>) -> Vote {
        vote.copied().unwrap_or(Vote {
            target: 0,
            weight: self.forest.aggregate().identity(),
        })
    }

    fn vote_words(&self, leaf: &[Vote]) -> Vec<[u64; 2]> {
        let entry = |index: usize| {
            let Vote { target, weight } = self.or_neutral(leaf.get(index));
            let has_next = index + 1 < leaf.len();
            [self.word(weight), 2 * target as u64 + u64::from(has_next)]
        };
        (0..leaf.len().max(1)).map(entry).collect()
    }

    fn word(&self, weight: f64) -> u64 {
        match self.element {
            ElementType::F64 => weight.to_bits(),
            _ => (weight as f32).to_bits().into(),
        }
    }

    fn store_words(&self, packer: &mut Packer<'_>, pairs: &[[u64; 2]]) -> Entries {
        if self.element == ElementType::F64 {
            return packer.store_entries(pairs);
        }
        let narrowed = pairs.iter().map(|pair| [pair[0] as u32, pair[1] as u32]);
        packer.store_entries(&Vec::from_iter(narrowed))
    }
}

/// The votes of all leaves. Equal leaves share theirs, as most of a random forest's do.
#[derive(Default)]
struct VoteTable {
    entries: Vec<[u64; 2]>,
    starts: HashMap<Vec<[u64; 2]>, u64>,
}

impl VoteTable {
    /// Returns the index of the leaf's first vote.
    fn insert(&mut self, leaf: Vec<[u64; 2]>) -> u64 {
        *self.starts.entry(leaf).or_insert_with_key(|leaf| {
            let start = self.entries.len();
            self.entries.extend_from_slice(leaf);
            start as u64
        })
    }
}

impl Descriptor for kernels::Aggregate {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Sum => quote!(Aggregate::Sum),
            Self::Min => quote!(Aggregate::Min),
            Self::Max => quote!(Aggregate::Max),
        }
    }
}

descriptor!(Trees {
    input,
    output,
    scratch,
    rows,
    block_rows,
    features,
    targets,
    keys,
    key_bits,
    nodes,
    depth,
    roots,
    votes,
    aggregate
});
