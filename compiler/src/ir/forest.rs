//! Ensembles of decision trees.

use crate::Result;
use crate::error::ensure;

/// Each row of `f32` or `f64` features goes from each root to a leaf. That leaf's votes are combined
/// into the row's targets, in the order of the roots and rounded to the rows' type at each step.
#[derive(Debug, PartialEq)]
pub struct Forest {
    nodes: Vec<TreeNode>,
    roots: Vec<usize>,
    aggregate: Aggregate,
    feature_count: usize,
    target_count: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TreeNode {
    Split(Split),
    Leaf(Vec<Vote>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub feature: usize,
    /// It is compared exactly, whatever the type of the features.
    pub threshold: f64,
    /// The nodes for a feature that is at most the threshold, and for a greater one. Both come
    /// before this node, and may have other parents too.
    pub children: [usize; 2],
    pub nan_is_greater: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    /// What a target is before its first vote.
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        }
    }
}

impl Forest {
    /// Checks the nodes, so that the verifier need not read them after each pass.
    pub fn new(nodes: Vec<TreeNode>, roots: Vec<usize>, aggregate: Aggregate) -> Result<Self> {
        ensure!(!roots.is_empty(), "it has no tree");
        ensure!(
            roots.iter().all(|&root| root < nodes.len()),
            "a root is none of its {} nodes",
            nodes.len()
        );
        let mut feature_count = 0;
        let mut target_count = 0;
        for (index, node) in nodes.iter().enumerate() {
            match node {
                TreeNode::Split(split) => {
                    ensure!(
                        split.children[0] < index && split.children[1] < index,
                        "the children of node {index} do not come before it"
                    );
                    ensure!(!split.threshold.is_nan(), "a threshold is NaN");
                    feature_count = split.feature.saturating_add(1).max(feature_count);
                }
                TreeNode::Leaf(votes) => {
                    for vote in votes {
                        ensure!(
                            aggregate == Aggregate::Sum || vote.weight.is_finite(),
                            "a minimum or a maximum cannot take the weight {}",
                            vote.weight
                        );
                        target_count = vote.target.saturating_add(1).max(target_count);
                    }
                }
            }
        }
        Ok(Self {
            nodes,
            roots,
            aggregate,
            feature_count,
            target_count,
        })
    }

    pub fn nodes(&self) -> &[TreeNode] {
        &self.nodes
    }

    pub fn roots(&self) -> &[usize] {
        &self.roots
    }

    pub fn aggregate(&self) -> Aggregate {
        self.aggregate
    }

    /// The least length of a row of features.
    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// The least length of a row of the result.
    pub fn target_count(&self) -> usize {
        self.target_count
    }
}
