//! The operators that choose some elements.

use super::Tensor;
use crate::ir::Scalar;

pub(super) fn positions(flags: &[u8], count: usize) -> Vec<Scalar> {
    let set = (0..flags.len()).filter(|&position| flags[position] != 0);
    let padded = set.chain(std::iter::repeat(0)).take(count);
    padded
        .map(|position| Scalar::Int(position as i32))
        .collect()
}

pub(super) fn suppress(max_overlap: f32, operands: &[Tensor<'_>], max_kept: usize) -> Vec<Scalar> {
    let [boxes, candidates] = operands else {
        unreachable!("the verifier found two operands")
    };
    let boxes: Vec<_> = boxes.rows().map(Rectangle::new).collect();
    let mut values = Vec::new();
    for row in candidates.rows() {
        let indices = row
            .iter()
            .filter_map(|index| usize::try_from(index.int()).ok());
        let indices = Vec::from_iter(indices.filter(|&index| index < boxes.len()));
        values.extend(padded(
            &kept(&boxes, &indices, max_overlap, max_kept),
            max_kept,
        ));
    }
    values
}

pub(super) fn select_boxes(operands: &[Tensor<'_>], row_len: usize) -> Vec<Scalar> {
    let [boxes, scores, limit, overlap, threshold @ ..] = operands else {
        unreachable!("the verifier found at least four operands")
    };
    let [images, classes, count] = scores.ty.dimensions().expect("it is verified");
    let max_kept = usize::try_from(limit.values[0].int())
        .unwrap_or(0)
        .min(row_len);
    let passes = |score: f32| match threshold {
        [threshold] => score > threshold.values[0].float(),
        _ => !score.is_nan(),
    };
    let boxes: Vec<_> = boxes.rows().map(Rectangle::new).collect();
    let mut values = Vec::new();
    for row in 0..images * classes {
        let boxes = &boxes[row / classes * count..][..count];
        let score = |index: usize| scores.values[row * count + index].float();
        let mut candidates = Vec::from_iter((0..count).filter(|&index| passes(score(index))));
        candidates.sort_by(|&a, &b| score(b).partial_cmp(&score(a)).expect("neither is NaN"));
        values.extend(padded(
            &kept(boxes, &candidates, overlap.values[0].float(), max_kept),
            row_len,
        ));
    }
    values
}

/// The first candidates that overlap none before them too much.
fn kept(
    boxes: &[Rectangle],
    candidates: &[usize],
    max_overlap: f32,
    max_kept: usize,
) -> Vec<usize> {
    let mut kept: Vec<usize> = Vec::new();
    for &index in candidates {
        let collides = |&other: &usize| boxes[other].overlap(&boxes[index]) > max_overlap;
        if kept.len() < max_kept && !kept.iter().any(collides) {
            kept.push(index);
        }
    }
    kept
}

/// The indices, and then -1.
fn padded(indices: &[usize], len: usize) -> impl Iterator<Item = Scalar> {
    (0..len).map(|position| Scalar::Int(indices.get(position).map_or(-1, |&index| index as i32)))
}

struct Rectangle {
    top: f32,
    left: f32,
    bottom: f32,
    right: f32,
}

impl Rectangle {
    fn new(corners: &[Scalar]) -> Self {
        let [top, left, bottom, right] = [0, 1, 2, 3].map(|index| corners[index].float());
        Self {
            top,
            left,
            bottom,
            right,
        }
    }

    fn area(&self) -> f32 {
        (self.bottom - self.top) * (self.right - self.left)
    }

    /// The intersection over the union, or 0 unless both have a positive area.
    fn overlap(&self, other: &Self) -> f32 {
        let height = (self.bottom.min(other.bottom) - self.top.max(other.top)).max(0.0);
        let width = (self.right.min(other.right) - self.left.max(other.left)).max(0.0);
        let intersection = height * width;
        if self.area() > 0.0 && other.area() > 0.0 {
            intersection / (self.area() + other.area() - intersection)
        } else {
            0.0
        }
    }
}
