//! The invariants of an audio front end's steps.

use super::exactly;
use crate::Result;
use crate::error::ensure;
use crate::ir::ElementType::{I16, I32, I64};
use crate::ir::{Fourier, IntegerFourier, Signal, TensorType};

pub(super) fn check_signal(
    signal: &Signal,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    match signal {
        Signal::Fourier(fourier) => check_fourier(*fourier, operands, result),
        Signal::FilterBank { starts, lengths } => check_filter_bank(starts, lengths, operands),
        Signal::SquareRoot => {
            let [input] = exactly(operands)?;
            ensure!(input.element == I64, "expected i64, found {input}");
            Ok(TensorType::new(I32, input.shape.clone()))
        }
    }
}

fn check_fourier(
    fourier: IntegerFourier,
    operands: &[&TensorType],
    result: &TensorType,
) -> Result<TensorType> {
    let [input] = exactly(operands)?;
    for ty in [input, result] {
        ensure!(!ty.shape.is_empty(), "{ty} has no rows");
    }
    let len = fourier.signal_len(&input.shape, &result.shape);
    IntegerFourier::radices(len)?;
    let of_floats = Fourier {
        is_inverse: fourier.is_inverse,
        is_real: true,
    };
    let [read, written] = of_floats.row_shapes(len);
    ensure!(
        matches!(input.element, I16 | I32) && input.shape.ends_with(&read),
        "expected i16 or i32 rows of {read:?}, found {input}"
    );
    let rows = &input.shape[..input.shape.len() - read.len()];
    Ok(TensorType::new(input.element, [rows, &written].concat()))
}

fn check_filter_bank(
    starts: &[usize],
    lengths: &[usize],
    operands: &[&TensorType],
) -> Result<TensorType> {
    let [input, weights] = exactly(operands)?;
    let [bins] = input.dimensions()?;
    ensure!(
        input.element == I32 && weights.element == I32,
        "expected i32 twice, found {input} and {weights}"
    );
    ensure!(
        starts.len() == lengths.len(),
        "it has {} starts and {} lengths",
        starts.len(),
        lengths.len()
    );
    let mut taps = 0_usize;
    for (&start, &len) in starts.iter().zip(lengths) {
        ensure!(
            start <= bins && len <= bins - start,
            "{input} has no {len} elements from {start} on"
        );
        taps = taps.saturating_add(len);
    }
    ensure!(
        weights.shape == [taps],
        "expected {taps} weights, found {weights}"
    );
    Ok(TensorType::new(I64, [starts.len()]))
}
