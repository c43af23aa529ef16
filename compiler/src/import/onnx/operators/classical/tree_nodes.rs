//! Reads the nodes of a tree ensemble in either of its forms, and makes a [`Forest`] of them.

use std::collections::HashMap;

use super::attributes::{check_len, index};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::context::NodeContext;
use crate::ir::{Aggregate, Forest, Split, TreeNode, Vote};
use crate::{Error, Result};

/// The trees as the file has them, in any order.
pub(super) struct FileTrees {
    pub nodes: Vec<FileNode>,
    pub roots: Vec<usize>,
}

pub(super) enum FileNode {
    Branch(Branch),
    Leaf(Vec<Vote>),
}

pub(super) struct Branch {
    feature: usize,
    test: Test,
    /// The nodes for a test that fails, and for one that holds.
    children: [usize; 2],
    holds_for_nan: bool,
}

/// Its result changes just above each of the `bounds`, which ascend.
struct Test {
    holds_at_first: bool,
    bounds: Vec<f64>,
}

/// The comparisons, in the order of their numbers.
const MODES: [&[u8]; 6] = [
    b"BRANCH_LEQ",
    b"BRANCH_LT",
    b"BRANCH_GTE",
    b"BRANCH_GT",
    b"BRANCH_EQ",
    b"BRANCH_NEQ",
];
const NOT_EQUAL: usize = 5;
const MEMBER: usize = 6;

impl Test {
    /// `mode` is an index into [`MODES`].
    fn comparison(mode: usize, value: f64) -> Self {
        match mode {
            _ if value.is_nan() => Self::new(mode == NOT_EQUAL, &[]),
            0 => Self::new(true, &[Some(value)]),
            1 => Self::new(true, &[below(value)]),
            2 => Self::new(false, &[below(value)]),
            3 => Self::new(false, &[Some(value)]),
            _ => Self::new(mode == NOT_EQUAL, &[below(value), Some(value)]),
        }
    }

    fn membership(members: &[f64]) -> Self {
        let mut members = members.to_vec();
        members.sort_by(f64::total_cmp);
        members.dedup();
        let bounds = members
            .iter()
            .flat_map(|&member| [below(member), Some(member)]);
        Self::new(false, &Vec::from_iter(bounds))
    }

    /// A first bound of `None` is below every number.
    fn new(holds_at_first: bool, bounds: &[Option<f64>]) -> Self {
        Self {
            holds_at_first: holds_at_first != matches!(bounds, [None, ..]),
            bounds: bounds.iter().flatten().copied().collect(),
        }
    }
}

/// The greatest number that is less than `value`.
fn below(value: f64) -> Option<f64> {
    (value > f64::NEG_INFINITY).then(|| value.next_down())
}

impl FileTrees {
    /// The form of `TreeEnsembleClassifier` and `TreeEnsembleRegressor`, whose nodes have ids. The
    /// attributes of the votes start with `prefix`.
    pub fn with_ids(cx: &mut NodeContext<'_, '_>, prefix: &str, targets: usize) -> Result<Self> {
        // They are hints for speed.
        cx.ignore("nodes_hitrates");
        cx.ignore("nodes_hitrates_as_tensor");
        let modes = cx.texts("nodes_modes")?;
        let len = modes.len();
        let trees = list(cx, "nodes_treeids", len)?;
        let ids = list(cx, "nodes_nodeids", len)?;
        let features = list(cx, "nodes_featureids", len)?;
        let if_false = list(cx, "nodes_falsenodeids", len)?;
        let if_true = list(cx, "nodes_truenodeids", len)?;
        let tracks_true = missing_value_tracks(cx, len)?;
        let values = cx.floats_or_tensor("nodes_values")?;
        check_len("nodes_values", &values, len)?;

        let places = Places::new(trees, ids)?;
        let mut nodes = Vec::with_capacity(len);
        for (place, name) in modes.iter().enumerate() {
            if name == b"LEAF" {
                nodes.push(FileNode::Leaf(Vec::new()));
                continue;
            }
            let mode = MODES.iter().position(|mode| mode == name).ok_or_else(|| {
                Error::new(format!("there is no mode \"{}\"", name.escape_ascii()))
            })?;
            nodes.push(FileNode::Branch(Branch {
                feature: count(features[place])?,
                test: Test::comparison(mode, values[place]),
                children: [
                    places.find(trees[place], if_false[place])?,
                    places.find(trees[place], if_true[place])?,
                ],
                holds_for_nan: tracks_true[place] || mode == NOT_EQUAL,
            }));
        }

        let weights = cx.floats_or_tensor(&format!("{prefix}_weights"))?;
        let trees = list(cx, &format!("{prefix}_treeids"), weights.len())?;
        let ids = list(cx, &format!("{prefix}_nodeids"), weights.len())?;
        let voted = list(cx, &format!("{prefix}_ids"), weights.len())?;
        for (place, weight) in weights.into_iter().enumerate() {
            let target = index(prefix, voted[place], targets)?;
            // Exporters also give weights to branches, and several to a leaf of a single target. ONNX
            // Runtime ignores those, and all of these but the first.
            if let FileNode::Leaf(votes) = &mut nodes[places.find(trees[place], ids[place])?]
                && (targets > 1 || votes.is_empty())
            {
                votes.push(Vote { target, weight });
            }
        }
        Ok(Self {
            nodes,
            roots: places.roots,
        })
    }

    /// The form of `TreeEnsemble`, which lists branches and leaves apart.
    pub fn with_positions(cx: &mut NodeContext<'_, '_>, targets: usize) -> Result<Self> {
        cx.ignore("nodes_hitrates");
        let modes = cx.doubles("nodes_modes")?;
        let len = modes.len();
        let features = list(cx, "nodes_featureids", len)?;
        let if_false = list(cx, "nodes_falsenodeids", len)?;
        let if_true = list(cx, "nodes_truenodeids", len)?;
        let false_is_leaf = list(cx, "nodes_falseleafs", len)?;
        let true_is_leaf = list(cx, "nodes_trueleafs", len)?;
        let tracks_true = missing_value_tracks(cx, len)?;
        let values = cx.doubles("nodes_splits")?;
        check_len("nodes_splits", &values, len)?;
        let weights = cx.doubles("leaf_weights")?;
        let voted = list(cx, "leaf_targetids", weights.len())?;
        let members = cx.doubles("membership_values")?;
        let mut sets = members.split(|member| member.is_nan());

        let child = |number: i64, is_leaf: i64| match is_leaf {
            0 => index("node", number, len),
            _ => Ok(len + index("leaf", number, weights.len())?),
        };
        let mut nodes = Vec::with_capacity(len + weights.len());
        for place in 0..len {
            let mode = index("mode", modes[place] as i64, MEMBER + 1)?;
            let test = match mode {
                MEMBER => Test::membership(sets.next().ok_or_else(too_few_sets)?),
                _ => Test::comparison(mode, values[place]),
            };
            nodes.push(FileNode::Branch(Branch {
                feature: count(features[place])?,
                test,
                children: [
                    child(if_false[place], false_is_leaf[place])?,
                    child(if_true[place], true_is_leaf[place])?,
                ],
                holds_for_nan: tracks_true[place] || mode == NOT_EQUAL,
            }));
        }
        for (&weight, &target) in weights.iter().zip(voted) {
            let target = index("target", target, targets)?;
            nodes.push(FileNode::Leaf(vec![Vote { target, weight }]));
        }
        let roots = cx.ints("tree_roots")?.iter();
        let roots = roots.map(|&root| index("node", root, len));
        Ok(Self {
            nodes,
            roots: roots.collect::<Result<_>>()?,
        })
    }

    /// Sorts the nodes that the roots reach, children first, and makes splits of their tests.
    pub fn forest(mut self, aggregate: Aggregate) -> Result<Forest> {
        let mut sorted = Vec::with_capacity(self.nodes.len());
        let mut places = vec![None; self.nodes.len()];
        let mut is_entered = vec![false; self.nodes.len()];
        let mut path = Vec::new();
        for &root in &self.roots {
            path.extend(places[root].is_none().then_some(root));
            while let Some(&node) = path.last() {
                is_entered[node] = true;
                places[node] = Some(match &mut self.nodes[node] {
                    FileNode::Leaf(votes) => {
                        votes.retain(|vote| aggregate != Aggregate::Sum || vote.weight != 0.0);
                        sorted.push(TreeNode::Leaf(std::mem::take(votes)));
                        sorted.len() - 1
                    }
                    FileNode::Branch(branch) => {
                        let [if_false, if_true] = branch.children;
                        let (Some(if_false), Some(if_true)) = (places[if_false], places[if_true])
                        else {
                            let next = if places[if_false].is_none() {
                                if_false
                            } else {
                                if_true
                            };
                            ensure!(!is_entered[next], "one of its trees has a cycle");
                            path.push(next);
                            continue;
                        };
                        branch.add_splits(&mut sorted, [if_false, if_true])
                    }
                });
                path.pop();
            }
        }
        let roots = self.roots.iter().filter_map(|&root| places[root]);
        Forest::new(sorted, roots.collect(), aggregate)
    }
}

impl Branch {
    /// Returns the node that stands for it. `children` are its own, among the `sorted` nodes.
    fn add_splits(&self, sorted: &mut Vec<TreeNode>, children: [usize; 2]) -> usize {
        // Only NaN may need to be told apart from a test that is the same for all numbers.
        let bounds = match &self.test.bounds[..] {
            [] => &[f64::INFINITY],
            bounds => bounds,
        };
        self.add_search(sorted, children, bounds, 0)
    }

    /// A binary search among the intervals around the `bounds`, from number `first` on. The test's
    /// result alternates between them, so NaN goes the way of interval 0 or 1.
    fn add_search(
        &self,
        sorted: &mut Vec<TreeNode>,
        children: [usize; 2],
        bounds: &[f64],
        first: usize,
    ) -> usize {
        if bounds.is_empty() {
            return children[usize::from(self.test.holds_at_first == first.is_multiple_of(2))];
        }
        let middle = bounds.len() / 2;
        let first_above = first + middle + 1;
        let nan_interval = usize::from(self.holds_for_nan != self.test.holds_at_first);
        let split = Split {
            feature: self.feature,
            threshold: bounds[middle],
            children: [
                self.add_search(sorted, children, &bounds[..middle], first),
                self.add_search(sorted, children, &bounds[middle + 1..], first_above),
            ],
            nan_is_greater: nan_interval >= first_above,
        };
        sorted.push(TreeNode::Split(split));
        sorted.len() - 1
    }
}

/// Finds a node's position in the lists by its tree's id and its own.
struct Places<'a> {
    ids: &'a [i64],
    trees: &'a [i64],
    /// Where each tree starts. Its first node is its root.
    roots: Vec<usize>,
    starts: HashMap<i64, usize>,
    /// The nodes whose id is not their position in their tree. Most exporters write none.
    displaced: HashMap<[i64; 2], usize>,
}

impl<'a> Places<'a> {
    fn new(trees: &'a [i64], ids: &'a [i64]) -> Result<Self> {
        let mut places = Self {
            ids,
            trees,
            roots: Vec::new(),
            starts: HashMap::new(),
            displaced: HashMap::new(),
        };
        let mut start = 0;
        for (place, &tree) in trees.iter().enumerate() {
            if place == 0 || tree != trees[start] {
                start = place;
                places.roots.push(start);
                let is_new = places.starts.insert(tree, start).is_none();
                ensure!(is_new, "the nodes of tree {tree} are not listed together");
            }
            let id = ids[place];
            if id != (place - start) as i64 {
                let is_new = places.in_position(tree, id).is_none()
                    && places.displaced.insert([tree, id], place).is_none();
                ensure!(is_new, "tree {tree} has two nodes {id}");
            }
        }
        Ok(places)
    }

    fn in_position(&self, tree: i64, id: i64) -> Option<usize> {
        let place = self.starts.get(&tree)?.checked_add(id.try_into().ok()?)?;
        (*self.ids.get(place)? == id && self.trees[place] == tree).then_some(place)
    }

    fn find(&self, tree: i64, id: i64) -> Result<usize> {
        self.in_position(tree, id)
            .or_else(|| self.displaced.get(&[tree, id]).copied())
            .ok_or_else(|| Error::new(format!("tree {tree} has no node {id}")))
    }
}

fn list<'a>(cx: &mut NodeContext<'_, 'a>, name: &str, len: usize) -> Result<&'a [i64]> {
    let numbers = cx.ints(name)?;
    check_len(name, numbers, len)?;
    Ok(numbers)
}

/// For each node, whether its test holds for NaN.
fn missing_value_tracks(cx: &mut NodeContext<'_, '_>, len: usize) -> Result<Vec<bool>> {
    const NAME: &str = "nodes_missing_value_tracks_true";

    let flags = cx.ints(NAME)?;
    if flags.is_empty() {
        return Ok(vec![false; len]);
    }
    check_len(NAME, flags, len)?;
    Ok(flags.iter().map(|&flag| flag != 0).collect())
}

fn too_few_sets() -> Error {
    Error::new("its membership_values has too few sets")
}
