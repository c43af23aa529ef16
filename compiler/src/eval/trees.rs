//! Tree ensembles.

use crate::ir::{Aggregate, Data, ElementType, Forest, TensorType, TreeNode, Vote};

pub(super) fn trees(forest: &Forest, data: &Data, input: &TensorType, result: &TensorType) -> Data {
    let is_double = input.element == ElementType::F64;
    let rounded = |x: f64| if is_double { x } else { f64::from(x as f32) };
    let features: Vec<f64> = if is_double {
        data.elements().to_vec()
    } else {
        data.elements::<f32>().iter().map(|&x| x.into()).collect()
    };

    let mut scores = vec![forest.aggregate().identity(); result.count()];
    let rows = features.chunks(input.shape[1]);
    for (row, scores) in rows.zip(scores.chunks_mut(result.shape[1])) {
        for &root in forest.roots() {
            for vote in leaf(forest, root, row) {
                let score = scores[vote.target];
                let weight = rounded(vote.weight);
                scores[vote.target] = match forest.aggregate() {
                    Aggregate::Sum => rounded(score + weight),
                    Aggregate::Min => score.min(weight),
                    Aggregate::Max => score.max(weight),
                };
            }
        }
    }
    if is_double {
        Data::new(&scores)
    } else {
        Data::new(&Vec::from_iter(scores.iter().map(|&score| score as f32)))
    }
}

fn leaf<'a>(forest: &'a Forest, mut node: usize, row: &[f64]) -> &'a [Vote] {
    loop {
        match &forest.nodes()[node] {
            TreeNode::Leaf(votes) => return votes,
            TreeNode::Split(split) => {
                let feature = row[split.feature];
                let is_greater =
                    feature > split.threshold || (feature.is_nan() && split.nan_is_greater);
                node = split.children[usize::from(is_greater)];
            }
        }
    }
}
