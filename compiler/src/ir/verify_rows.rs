//! The invariants of maps, of the operators that work along an axis, and of loops.

use super::ElementType::{F32, I32, U8};
use super::verify::exactly;
use super::{Expr, Fold, Graph, Op, TensorType, broadcast, verify};
use crate::error::{ensure, ensure_supported};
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
        let (mut own, axes) = (operand.shape.clone(), expr.readings(index));
        ensure!(
            axes.iter().all(|axis| *axis == axes[0]),
            "x{index} is read in two different ways"
        );
        if let Some(axis) = axes.first().copied().flatten() {
            *own.get_mut(axis)
                .ok_or_else(|| Error::new(format!("{operand} has no axis {axis}")))? = 1;
        }
        let mismatch = || Error::new(format!("{operand} does not broadcast with {shape:?}"));
        shape = broadcast(&shape, &own).ok_or_else(mismatch)?;
    }
    Ok(result.reshaped(shape))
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
        let fits = (part.element, part.shape.len()) == (result.element, result.shape.len())
            && part.shape[axis + 1..] == result.shape[axis + 1..]
            && (part.shape[..axis] == result.shape[..axis] || part.around(axis)[0] == 1);
        ensure!(fits, "{part} is no part of {result} along axis {axis}");
        joined.shape[axis] += part.shape[axis];
    }
    Ok(joined)
}

pub(super) fn check_fold(
    fold: &Fold,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let (
        [input],
        Fold {
            axis, expr, scan, ..
        },
        domain,
    ) = (exactly(operands)?, fold, result.element.domain());
    ensure!(*axis < input.shape.len(), "{input} has no axis {axis}");
    let is_plain = (0..2).all(|operand| expr.readings(operand).iter().all(Option::is_none));
    ensure!(
        is_plain && input.element.domain() == domain && expr.check(&[domain; 2])? == domain,
        "`{expr}` cannot fold {input} into {result}"
    );
    let mut shape = input.shape.clone();
    shape[*axis] = if *scan { shape[*axis] } else { 1 };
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
    let ([_, corners], [rows, _], [_, most]) = (
        boxes.dimensions()?,
        candidates.dimensions()?,
        result.dimensions()?,
    );
    ensure!(
        (0.0..=1.0).contains(&overlap),
        "an overlap cannot be {overlap}"
    );
    ensure!(
        (boxes.element, corners, candidates.element) == (F32, 4, I32),
        "expected f32 boxes of 4 and i32 candidates, found {boxes} and {candidates}"
    );
    Ok(TensorType::new(I32, [rows, most]))
}

pub(super) fn check_while(
    body: &Graph,
    operands: &[&TensorType],
    results: &[TensorType],
) -> Result<()> {
    verify(body).map_err(|error| error.within("its body"))?;
    let is_foreign = |id| matches!(body.node(id).op, Op::Extension(_) | Op::State(_));
    ensure_supported!(
        !body.schedule().into_iter().any(is_foreign),
        "its body has state or an extension's operator"
    );
    let storage = |ty: &TensorType| (ty.element, ty.count());
    let carried: Vec<_> = [(U8, 1)]
        .into_iter()
        .chain(results.iter().map(storage))
        .collect();
    let [inputs, outputs] = [body.inputs(), body.outputs()].map(|ports| {
        ports
            .iter()
            .map(|&(_, value)| storage(body.ty(value)))
            .collect::<Vec<_>>()
    });
    ensure!(
        operands
            .iter()
            .copied()
            .map(storage)
            .eq(carried.iter().copied())
            && outputs == carried
            && inputs == carried[1..],
        "a loop takes a condition and the values that it carries, whose sizes cannot change"
    );
    Ok(())
}
