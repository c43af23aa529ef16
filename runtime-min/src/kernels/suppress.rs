//! Non-maximum suppression: keeps the boxes that no better one overlaps.

use bytemuck::cast_slice_mut;

use super::product;
use super::top_k::float_key;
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
            if survives(index, &kept[..count], boxes, layer.max_overlap) {
                kept[count] = index;
                count += 1;
            }
        }
    }
}

/// Like [`Suppress`], for the boxes of each image by their scores for each class.
#[derive(Clone, Copy, Debug)]
pub struct SelectBoxes {
    /// `[top, left, bottom, right]` for each box of each image.
    pub boxes: Place,
    /// For each image and each class, a score for each box.
    pub scores: Place,
    /// One `i32`, the most boxes to keep for a class.
    pub limit: Place,
    /// One `f32`, the greatest intersection over union that two kept boxes may have.
    pub max_overlap: Place,
    /// One `f32` that a score has to be above. Without it, only NaN is left out.
    pub threshold: Option<Place>,
    /// The arena offset of a row of kept boxes for each image and class, padded with -1.
    pub output: usize,
    /// The arena offset of an `i64` for each box of an image.
    pub scratch: usize,
    /// The number of images.
    pub images: usize,
    /// The number of classes.
    pub classes: usize,
    /// The boxes of each image.
    pub count: usize,
    /// The length of a row of the output.
    pub row_len: usize,
}

/// Runs a [`SelectBoxes`].
pub fn select_boxes(layer: &SelectBoxes, memory: &mut Memory<'_>) {
    let &SelectBoxes {
        images,
        classes,
        count,
        row_len,
        ..
    } = layer;
    let output = (
        layer.output,
        product([images, classes, row_len, size_of::<i32>()]),
    );
    let scratch = (layer.scratch, product([count, size_of::<i64>()]));
    let ([output, scratch], operands) = memory.split_two::<u8>([output, scratch]);
    let candidates: &mut [i64] = cast_slice_mut(scratch);
    let boxes = operands.get::<Corners>(layer.boxes, product([images, count]));
    let scores = operands.get::<f32>(layer.scores, product([images, classes, count]));
    let limit = (operands.get::<i32>(layer.limit, 1)[0].max(0) as usize).min(row_len);
    let max_overlap = operands.get::<f32>(layer.max_overlap, 1)[0];
    let threshold = layer
        .threshold
        .map(|place| operands.get::<f32>(place, 1)[0]);

    for (row, kept) in cast_slice_mut::<_, i32>(output)
        .chunks_exact_mut(row_len)
        .enumerate()
    {
        let mut len = 0;
        for (&score, index) in scores[row * count..][..count].iter().zip(0..) {
            if threshold.map_or(!score.is_nan(), |threshold| score > threshold) {
                // The best sorts first, and of equal ones the earliest.
                candidates[len] = i64::from(!float_key(score)) << 32 | index;
                len += 1;
            }
        }
        kept.fill(-1);
        let boxes = &boxes[row / classes * count..][..count];
        keep_best(
            &mut candidates[..len],
            boxes,
            max_overlap,
            &mut kept[..limit],
        );
    }
}

/// Fills `kept` as far as the candidates reach. It sorts those in growing batches, since the first few
/// often fill it.
fn keep_best(mut candidates: &mut [i64], boxes: &[Corners], max_overlap: f32, kept: &mut [i32]) {
    let mut count = 0;
    let mut batch_len = 2 * kept.len();
    while count < kept.len() && !candidates.is_empty() {
        if batch_len < candidates.len() {
            candidates.select_nth_unstable(batch_len);
        }
        let batch;
        (batch, candidates) = candidates.split_at_mut(batch_len.min(candidates.len()));
        batch.sort_unstable();
        for index in batch.iter().map(|&candidate| candidate as i32) {
            if count < kept.len() && survives(index, &kept[..count], boxes, max_overlap) {
                kept[count] = index;
                count += 1;
            }
        }
        batch_len *= 2;
    }
}

/// Whether there is a box with this index, and none of the `kept` overlaps it too much.
fn survives(index: i32, kept: &[i32], boxes: &[Corners], max_overlap: f32) -> bool {
    boxes.get(index as usize).is_some_and(|candidate| {
        let overlap = |&other: &i32| intersection_over_union(&boxes[other as usize], candidate);
        !kept
            .iter()
            .map(overlap)
            .any(|overlap| overlap > max_overlap)
    })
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
