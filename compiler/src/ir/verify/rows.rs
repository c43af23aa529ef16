//! Tree ensembles and Fourier transforms, which each make a row of the result from a row of their
//! operand.

use super::exactly;
use crate::Result;
use crate::error::ensure;
use crate::ir::ElementType::{F32, F64};
use crate::ir::{Forest, Fourier, Size, TensorType};
use crate::limits::table_len;

pub(super) fn check_trees(
    forest: &Forest,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let [rows, features] = input.dimensions()?;
    let [_, targets] = result.dimensions()?;
    ensure!(
        matches!(input.element, F32 | F64),
        "expected rows of f32 or f64, found {input}"
    );
    ensure!(
        forest.feature_count() <= features,
        "its trees read {} features, but a row of {input} has {features}",
        forest.feature_count()
    );
    ensure!(
        forest.target_count() <= targets,
        "its trees vote for {} targets, but a row of {result} has {targets}",
        forest.target_count()
    );
    Ok(TensorType::new(input.element, [rows, targets]))
}

pub(super) fn check_fourier(
    fourier: Fourier,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    let signal = if fourier.is_inverse { result } else { input };
    ensure!(
        signal.shape.len() >= fourier.signal_axes(),
        "{signal} has no rows"
    );
    let [read, written] = fourier.row_shapes(table_len(fourier.signal_len(input, result))?);
    ensure!(
        input.element == F32 && input.shape.ends_with(&read),
        "expected f32 rows of {read:?}, found {input}"
    );
    let rows = &input.shape[..input.shape.len() - read.len()];
    Ok(TensorType::new(F32, [rows, &written].concat()))
}

/// The sizes of the result, unless one of the `row_axes` last axes of the operand is ranged.
pub(super) fn sizes_by_rows(
    input: &TensorType,
    row_axes: usize,
    result: &TensorType,
) -> Option<Vec<Size>> {
    let mut sizes = input.sizes();
    let row = sizes.split_off(sizes.len() - row_axes);
    let written = &result.shape[sizes.len()..];
    sizes.extend(written.iter().map(|&extent| Size::from(extent)));
    (!row.iter().any(Size::is_ranged)).then_some(sizes)
}
