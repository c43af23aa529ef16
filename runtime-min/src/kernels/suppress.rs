//! Non-maximum suppression: keeps the boxes that no better one overlaps.

use super::product;
use crate::memory::{Memory, Place};

/// Filters each of several lists of candidates, which are indices of boxes, best first.
#[derive(Clone, Copy, Debug)]
pub struct Suppress {
    /// `[top, left, bottom, right]` for each box.
    pub boxes: Place,
    /// The number of boxes. A candidate that is no index of one is skipped.
    pub box_count: usize,
    /// The lists.
    pub candidates: Place,
    /// The arena offset of the kept candidates of each list, padded with -1.
    pub output: usize,
    /// The number of lists.
    pub rows: usize,
    /// The candidates of each list.
    pub len: usize,
    /// The length of a row of the output.
    pub max_kept: usize,
    /// The greatest intersection over union that two kept boxes may have.
    pub max_overlap: f32,
}

/// Runs a [`Suppress`].
pub fn suppress(layer: &Suppress, memory: &mut Memory<'_>) {
    let output_len = product([layer.rows, layer.max_kept]);
    let (output, operands) = memory.split::<i32>(layer.output, output_len);
    let boxes = operands.get::<Corners>(layer.boxes, layer.box_count);
    let lists = operands.get::<i32>(layer.candidates, product([layer.rows, layer.len]));
    output.fill(-1);
    let results = output.chunks_exact_mut(layer.max_kept);
    for (kept, candidates) in results.zip(lists.chunks_exact(layer.len)) {
        let mut count = 0;
        for &index in candidates {
            if count == layer.max_kept {
                break;
            }
            let Some(candidate) = boxes.get(index as usize) else {
                continue;
            };
            let suppresses = |&other: &i32| {
                intersection_over_union(&boxes[other as usize], candidate) > layer.max_overlap
            };
            if !kept[..count].iter().any(suppresses) {
                kept[count] = index;
                count += 1;
            }
        }
    }
}

type Corners = [f32; 4];

fn area([top, left, bottom, right]: &Corners) -> f32 {
    (bottom - top) * (right - left)
}

/// 0 unless both boxes have an area.
fn intersection_over_union(a: &Corners, b: &Corners) -> f32 {
    let [a_top, a_left, a_bottom, a_right] = *a;
    let [b_top, b_left, b_bottom, b_right] = *b;
    let height = a_bottom.min(b_bottom) - a_top.max(b_top);
    let width = a_right.min(b_right) - a_left.max(b_left);
    let intersection = height.max(0.0) * width.max(0.0);
    if area(a) > 0.0 && area(b) > 0.0 {
        intersection / (area(a) + area(b) - intersection)
    } else {
        0.0
    }
}
