//! The invariants of maps, views and the operators that work along an axis. Each function returns
//! the type that the result must have.

use super::exactly;
use crate::error::ensure;
use crate::ir::ElementType::{F32, I8, I32};
use crate::ir::{Expr, Fold, Softmax, TensorType, View, broadcast};
use crate::{Error, Result};

pub(super) fn check_map(
    expr: &Expr,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let domains: Vec<_> = operands
        .iter()
        .map(|operand| operand.element.domain())
        .collect();
    ensure!(
        expr.check(&domains)? == result.element.domain(),
        "`{expr}` cannot be stored as {result}"
    );
    let mut shape = Vec::new();
    for (index, operand) in operands.iter().enumerate() {
        let axes = expr.readings(index);
        ensure!(
            axes.iter().all(|axis| *axis == axes[0]),
            "x{index} is read in two different ways"
        );
        let picked_axis = axes.first().copied().flatten();
        if let Some(axis) = picked_axis {
            ensure!(axis < operand.shape.len(), "{operand} has no axis {axis}");
        }
        let mismatch = || Error::new(format!("{operand} does not broadcast with {shape:?}"));
        shape = broadcast(&shape, &operand.picked_shape(picked_axis)).ok_or_else(mismatch)?;
    }
    Ok(result.reshaped(shape))
}

pub(super) fn check_view(
    view: &View,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    // The lowest and the highest element that it reads.
    let mut lowest = view.offset as i128;
    let mut highest = lowest;
    for (&stride, &extent) in view.strides.iter().zip(&result.shape) {
        let span = stride as i128 * (extent as i128 - 1);
        lowest += span.min(0);
        highest += span.max(0);
    }
    let is_inside = lowest >= 0 && highest < input.count() as i128;
    ensure!(
        is_inside && view.strides.len() == result.shape.len(),
        "{:?} are no strides into {input}",
        view.strides
    );
    Ok(input.reshaped(result.shape.clone()))
}

pub(super) fn check_concat(
    axis: usize,
    parts: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    ensure!(axis < result.shape.len(), "{result} has no axis {axis}");
    let mut joined = result.clone();
    joined.shape[axis] = 0;
    for part in parts {
        let is_repeated = || part.shape[..axis].iter().all(|&extent| extent == 1);
        let fits = part.element == result.element
            && part.shape.len() == result.shape.len()
            && part.shape[axis + 1..] == result.shape[axis + 1..]
            && (part.shape[..axis] == result.shape[..axis] || is_repeated());
        ensure!(fits, "{part} is no part of {result} along axis {axis}");
        joined.shape[axis] += part.shape[axis];
    }
    Ok(joined)
}

pub(super) fn check_update_slice(axis: usize, operands: &[&TensorType]) -> Result<TensorType> {
    let [whole, part, start] = exactly(operands)?;
    ensure!(axis < whole.shape.len(), "{whole} has no axis {axis}");
    let fits = part.element == whole.element
        && part.shape.len() == whole.shape.len()
        && part.shape[..axis] == whole.shape[..axis]
        && part.shape[axis] <= whole.shape[axis]
        && part.shape[axis + 1..] == whole.shape[axis + 1..];
    ensure!(fits, "{part} is no part of {whole} along axis {axis}");
    ensure!(
        start.element == I32 && start.count() == 1,
        "expected one i32 for the start, found {start}"
    );
    Ok(whole.clone())
}

pub(super) fn check_fold(
    fold: &Fold,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let Fold {
        axis, expr, scan, ..
    } = fold;
    let domain = result.element.domain();
    ensure!(*axis < input.shape.len(), "{input} has no axis {axis}");
    let picks_nothing = (0..2).all(|operand| expr.readings(operand).iter().all(Option::is_none));
    ensure!(
        picks_nothing && input.element.domain() == domain && expr.check(&[domain; 2])? == domain,
        "`{expr}` cannot fold {input} into {result}"
    );
    let mut shape = input.shape.clone();
    if !scan {
        shape[*axis] = 1;
    }
    Ok(result.reshaped(shape))
}

pub(super) fn check_top_k(operands: &[&TensorType], result: &TensorType) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let (Some((&len, rows)), Some(&k)) = (input.shape.split_last(), result.shape.last()) else {
        return Err(Error::new("a scalar has no rows"));
    };
    ensure!(k <= len, "a row of {input} has fewer than {k} elements");
    Ok(TensorType::new(I32, [rows, &[k]].concat()))
}

pub(super) fn check_suppress(
    overlap: f32,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let [boxes, candidates] = exactly(operands)?;
    let [_, corners] = boxes.dimensions()?;
    let [rows, _] = candidates.dimensions()?;
    let [_, max_kept] = result.dimensions()?;
    ensure!(
        (0.0..=1.0).contains(&overlap),
        "an overlap cannot be {overlap}"
    );
    ensure!(
        boxes.element == F32 && corners == 4 && candidates.element == I32,
        "expected f32 boxes of 4 and i32 candidates, found {boxes} and {candidates}"
    );
    Ok(TensorType::new(I32, [rows, max_kept]))
}

pub(super) fn check_softmax(softmax: Softmax, operands: &[&TensorType]) -> Result<TensorType> {
    let (input, element) = match softmax {
        Softmax::Float { beta } => {
            ensure!(beta.is_finite() && beta >= 0.0, "beta cannot be {beta}");
            let [input] = exactly(operands)?;
            (input, F32)
        }
        Softmax::FixedPoint => {
            let [input, table] = exactly(operands)?;
            ensure!(
                *table == TensorType::new(I32, [256]),
                "the table of exponentials is {table}, not i32[256]"
            );
            (input, I8)
        }
    };
    ensure!(
        input.element == element && !input.shape.is_empty(),
        "expected rows of {element}, found {input}"
    );
    Ok(input.clone())
}
