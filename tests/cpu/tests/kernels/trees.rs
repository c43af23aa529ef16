//! Tree ensembles, with features that equal their thresholds and with missing ones.

use std::collections::BTreeSet;

use fastrand::Rng;
use nnbake_compiler::ir::{
    Aggregate, Data, Detail, ElementType, Forest, Graph, Op, Split, TensorType, TreeNode, Vote,
    parse, print,
};

use super::check;

/// No `f32` equals the last three.
const NUMBERS: [f64; 12] = [
    f64::NEG_INFINITY,
    f64::INFINITY,
    -2.0,
    -0.0,
    0.0,
    0.5,
    1.0,
    0.1_f32 as f64,
    f32::MAX as f64,
    0.1,
    -1e-300,
    1e300,
];

#[derive(Clone, Copy, Debug)]
pub struct Ensemble {
    pub element: ElementType,
    pub aggregate: Aggregate,
    pub rows: usize,
    pub features: usize,
    pub targets: usize,
    pub trees: usize,
    pub depth: usize,
    /// Whether a leaf may vote for several targets, and not only for its tree's.
    pub has_vote_lists: bool,
}

impl Ensemble {
    pub const BOOSTED: Self = Self {
        element: ElementType::F32,
        aggregate: Aggregate::Sum,
        rows: 9,
        features: 3,
        targets: 1,
        trees: 70,
        depth: 5,
        has_vote_lists: false,
    };

    /// By way of its text.
    pub fn graph(self, rng: &mut Rng) -> Graph {
        let mut nodes = Vec::new();
        let grow = |tree| self.grow(rng, &mut nodes, tree % self.targets, self.depth);
        let roots = (0..self.trees).map(grow).collect();
        let forest = Forest::new(nodes, roots, self.aggregate).unwrap();
        let ty = |columns| TensorType::new(self.element, [self.rows, columns]);
        let mut graph = Graph::default();
        let input = graph.add("x", Op::Input, &[], ty(self.features));
        let scores = graph.add("y", Op::Trees(forest.into()), &[input], ty(self.targets));
        graph.add_output("y", scores);
        let parsed = parse(&print(&graph, Detail::Full)).unwrap();
        assert!(parsed.node(scores.node).op == graph.node(scores.node).op);
        parsed
    }

    fn grow(self, rng: &mut Rng, nodes: &mut Vec<TreeNode>, target: usize, depth: usize) -> usize {
        let node = if depth == 0 || rng.u8(..12) == 0 {
            let mut targets = Vec::from_iter(0..self.targets);
            targets.retain(|&other| (self.has_vote_lists || other == target) && rng.u8(..5) > 0);
            let vote = |target| Vote {
                target,
                weight: rng.f64() - 0.5,
            };
            TreeNode::Leaf(targets.into_iter().map(vote).collect())
        } else {
            let low = self.grow(rng, nodes, target, depth - 1);
            let high = match rng.u8(..20) {
                0 => low,
                _ => self.grow(rng, nodes, target, depth - 1),
            };
            TreeNode::Split(Split {
                feature: rng.usize(..self.features),
                threshold: NUMBERS[rng.usize(..NUMBERS.len())],
                children: [low, high],
                nan_is_greater: rng.bool(),
            })
        };
        nodes.push(node);
        nodes.len() - 1
    }

    /// Returns the kernel's name.
    fn check(self, rng: &mut Rng) -> String {
        let graph = self.graph(rng);
        let number = |_| match rng.usize(..NUMBERS.len() + 2) {
            index if index < NUMBERS.len() => NUMBERS[index],
            index => f64::NAN.copysign(index as f64 % 2.0 - 0.5),
        };
        let features = Vec::from_iter((0..self.rows * self.features).map(number));
        let input = match self.element {
            ElementType::F64 => Data::new(&features),
            _ => Data::new(&Vec::from_iter(features.iter().map(|&x| x as f32))),
        };
        let call = check(&graph, &vec![input.bytes().to_vec()], &format!("{self:?}"));
        call.split('(').next().unwrap().to_owned()
    }
}

#[test]
fn every_form_matches_the_evaluator() {
    let mut rng = Rng::with_seed(0);
    let mut kernels = BTreeSet::new();
    for _ in 0..120 / super::shapes::sample_interval().min(4) {
        let ensemble = Ensemble {
            element: [ElementType::F32, ElementType::F64][rng.usize(..2)],
            aggregate: [Aggregate::Sum, Aggregate::Min, Aggregate::Max][rng.usize(..3)],
            rows: [1, 5, 257][rng.usize(..3)],
            // The last has more keys than the fast loop takes.
            features: [1, 6, 300][rng.usize(..3)],
            targets: [1, 3][rng.usize(..2)],
            trees: [1, 7, 8, 17][rng.usize(..4)],
            depth: [0, 2, 7][rng.usize(..3)],
            has_vote_lists: rng.bool(),
        };
        kernels.insert(ensemble.check(&mut rng));
    }
    assert!(kernels.contains("trees_f32") && kernels.contains("trees_f64"));
}

#[test]
fn small_trees_over_few_features_take_masks() {
    let mut rng = Rng::with_seed(1);
    for (trees, targets) in [(33, 1), (64, 3), (65, 1), (200, 2)] {
        let ensemble = Ensemble {
            trees,
            targets,
            ..Ensemble::BOOSTED
        };
        assert_eq!(ensemble.check(&mut rng), "leaf_masks_f32");
        let deeper = Ensemble {
            depth: 6,
            ..ensemble
        };
        assert_eq!(deeper.check(&mut rng), "trees_f32");
    }
}
