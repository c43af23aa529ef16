//! The invariants of recurrent cells.

use crate::Result;
use crate::error::ensure;
use crate::ir::ElementType::{F32, I8, I16, I32};
use crate::ir::{Cell, IntegerLstm, TensorType};

pub(super) fn check_cell(
    cell: Cell,
    operands: &[&TensorType],
    results: &[TensorType],
) -> Result<()> {
    ensure!(
        operands.len() == 2 + cell.states() && results.len() == cell.results(),
        "expected {} operands and {} results",
        2 + cell.states(),
        cell.results()
    );
    let found: Vec<_> = operands.iter().copied().chain(results).collect();
    let expected = match cell {
        Cell::Svdf { zero_point } => svdf_types(zero_point, operands)?,
        _ => gate_types(cell, &results[0])?,
    };
    for (found, expected) in found.into_iter().zip(expected) {
        let fits = found.element == expected.element && found.shape == expected.shape;
        ensure!(
            fits && found.extension.is_none(),
            "expected {expected}, found {found}"
        );
    }
    Ok(())
}

/// Those of the operands and then of the results, given the first result.
fn gate_types(cell: Cell, hidden: &TensorType) -> Result<Vec<TensorType>> {
    let [rows, width] = hidden.dimensions()?;
    let mut element = F32;
    let mut hidden_element = F32;
    match cell {
        Cell::Lstm { clip } => {
            ensure!(clip > 0.0, "its clip cannot be {clip}");
        }
        Cell::IntegerLstm(lstm) => {
            element = I16;
            hidden_element = if hidden.element == I8 { I8 } else { I16 };
            check_integer_lstm(lstm, hidden)?;
        }
        _ => {}
    }
    let state = TensorType::new(element, [rows, width]);
    let mut types = vec![state.reshaped([rows, cell.gates() * width]); 2];
    types.extend(vec![state.clone(); cell.states()]);
    types.push(TensorType::new(hidden_element, [rows, width]));
    types.extend(vec![state; cell.results() - 1]);
    Ok(types)
}

fn check_integer_lstm(lstm: IntegerLstm, hidden: &TensorType) -> Result<()> {
    lstm.to_cell.check()?;
    lstm.to_hidden.check()?;
    let is_in_range = (-30..=0).contains(&lstm.cell_power)
        && (0..=i16::MAX.into()).contains(&lstm.clip)
        && hidden.element.range().contains(&lstm.hidden_zero);
    ensure!(is_in_range, "its power, clip or zero point is out of range");
    Ok(())
}

fn svdf_types(zero_point: i32, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let weights = operands[1];
    let past = operands[2];
    let [rows, filters, memory] = past.dimensions()?;
    let sum_element = match (past.element, weights.element) {
        (F32, F32) if zero_point == 0 => F32,
        (I8 | I16, I8 | I16) if past.element.range().contains(&zero_point) => I32,
        _ => {
            let message = format!("{past} less {zero_point} cannot be weighted by {weights}");
            return Err(crate::Error::new(message));
        }
    };
    Ok(vec![
        past.reshaped([rows, filters]),
        weights.reshaped([filters, memory]),
        past.clone(),
        TensorType::new(sum_element, [rows, filters]),
        past.clone(),
    ])
}
