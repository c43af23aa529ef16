//! The invariants of the operators that choose elements, and of those that measure how many they chose.

use super::exactly;
use crate::Result;
use crate::error::ensure;
use crate::ir::ElementType::{F32, I32, U8};
use crate::ir::{Graph, TensorType};

pub(super) fn check_select_boxes(
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let (required, threshold) = operands.split_at(operands.len().min(4));
    let [boxes, scores, limit, overlap] = exactly(required)?;
    let [images, classes, count] = scores.dimensions()?;
    let [_, _, kept] = result.dimensions()?;
    ensure!(
        [boxes.element, scores.element] == [F32; 2] && boxes.shape == [images, count, 4],
        "{boxes} are no boxes for the scores {scores}"
    );
    let is_one = |ty: &TensorType, element| ty.element == element && ty.count() == 1;
    ensure!(
        is_one(limit, I32)
            && is_one(overlap, F32)
            && threshold.len() <= 1
            && threshold.iter().all(|ty| is_one(ty, F32)),
        "after the scores, expected one i32, one f32, and perhaps another"
    );
    Ok(TensorType::new(I32, [images, classes, kept]))
}

pub(super) fn check_positions(operands: &[&TensorType], result: &TensorType) -> Result<TensorType> {
    let [flags] = exactly(operands)?;
    let [_] = flags.dimensions()?;
    ensure!(flags.element == U8, "expected a row of u8, found {flags}");
    Ok(TensorType::new(I32, result.dimensions::<1>()?))
}

pub(super) fn check_measure(operands: &[&TensorType]) -> Result<TensorType> {
    let [size] = exactly(operands)?;
    ensure!(
        size.element == I32 && size.count() == 1,
        "expected one i32 for the size, found {size}"
    );
    Ok(size.clone())
}

/// Each measured range has one node that measures it, and only what a run computes depends on one.
pub(super) fn check_measures(graph: &Graph) -> Result<()> {
    let mut measured = Vec::from_iter(graph.measures().map(|(_, range)| range));
    measured.sort();
    ensure!(
        measured
            .into_iter()
            .eq(graph.ranges.iter().filter(|range| range.is_measured)),
        "each measured range needs one `measure`, which is in no body"
    );
    if graph.ranges.is_empty() {
        return Ok(());
    }
    let states = graph
        .states()
        .into_iter()
        .flat_map(|(state, stored)| [state, stored]);
    for value in graph.input_values().into_iter().chain(states) {
        let ty = graph.ty(value);
        ensure!(
            ty.measured() == 0,
            "an input or a state cannot be {ty}, whose size depends on the data"
        );
    }
    Ok(())
}
