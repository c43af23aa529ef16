//! Branches, and what does nothing at inference.

use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::schema::GraphProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::{ElementType, Scalar, TensorType};
use crate::{Error, Result};

/// In training mode it drops nothing only with a ratio of 0.
pub(super) fn dropout(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const RATIO: usize = 1;
    const TRAINING_MODE: usize = 2;

    cx.ignore("ratio");
    cx.ignore("seed");
    let mut is_zero = |position, default: bool| match cx.optional_input(position)? {
        Some(given) => {
            let known = cx.constant_values(&given)?;
            Ok::<_, Error>(known.is_some_and(|numbers| f64::from(numbers[0]) == 0.0))
        }
        None => Ok(default),
    };
    let [drops_nothing, infers] = [is_zero(RATIO, false)?, is_zero(TRAINING_MODE, true)?];
    ensure_supported!(drops_nothing || infers, "it is in training mode");
    let input = cx.stored_input(0)?;
    let mut outputs = vec![Binding::Tensor(input.clone())];
    if cx.is_read(1) {
        // The standard has ones, and ONNX Runtime zeros.
        ensure_supported!(cx.opset() >= 12, "its mask is ambiguous before opset 12");
        let kept = cx.filled(TensorType::new(ElementType::U8, []), 1)?;
        let sizes = input.sizes(cx);
        let mask = cx.broadcast_to(kept, sizes)?;
        outputs.push(Binding::Tensor(cx.unpermuted(mask, DataType::BOOL)));
    }
    Ok(outputs)
}

/// `Optional` and `OptionalGetElement`. An optional with an element is that element, and there is no other.
pub(super) fn optional(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    cx.ignore("type");
    let element = cx.optional_binding(0);
    let empty = || Error::unsupported("an empty optional is not implemented");
    Ok(vec![element.ok_or_else(empty)?])
}

pub(super) fn has_element(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let has_element = Scalar::Int(cx.optional_binding(0).is_some().into());
    let answer = cx.literal(DataType::BOOL, Vec::new(), [has_element].into_iter())?;
    Ok(vec![answer])
}

/// Only the branch that is taken runs. One that does not fit its shapes is an error when it is.
pub(super) fn branch<'a>(cx: &mut NodeContext<'_, 'a>) -> Result<Vec<Binding>> {
    let then_graph = cx.subgraph("then_branch")?;
    let else_graph = cx.subgraph("else_branch")?;
    let condition = cx.input(0)?.reshaped(cx, [])?.value;
    if let Some(holds) = cx.truth(condition) {
        let taken = if holds { then_graph } else { else_graph };
        return cx.importer.call(taken, Vec::new());
    }

    let start = cx.open_branches();
    let mut import = |graph: &'a GraphProto| {
        let checkpoint = cx.checkpoint();
        match cx.importer.call(graph, Vec::new()) {
            Err(error) if error.may_be_about_shapes() => {
                cx.roll_back(checkpoint);
                Ok(Err(error))
            }
            outputs => outputs.map(Ok),
        }
    };
    let branches = [import(then_graph)?, import(else_graph)?];
    let mut outputs = branches[0]
        .clone()
        .or_else(|error| branches[1].clone().or(Err(error)))?;
    if let [Ok(then), Ok(otherwise)] = &branches {
        check_alike(then, otherwise)?;
    }

    // What both branches give alike comes from outside them, or has no elements.
    let is_chosen = |position: usize| match &branches {
        [Ok(then), Ok(otherwise)] => then[position] != otherwise[position],
        _ => matches!(outputs[position], Binding::Tensor(_)),
    };
    let chosen: Vec<_> = (0..outputs.len()).filter(|&at| is_chosen(at)).collect();
    let mut values = [Vec::new(), Vec::new()];
    for (branch, values) in branches.iter().zip(&mut values) {
        let Ok(own) = branch else { continue };
        for &position in &chosen {
            let order = outputs[position].clone().tensor()?.order;
            let tensor = own[position].clone().tensor()?.dequantized(cx)?;
            values.push(tensor.value_in_order(cx, &order)?);
        }
    }
    for (index, branch) in branches.iter().enumerate() {
        if let Err(error) = branch {
            let has_sequence = outputs
                .iter()
                .any(|output| matches!(output, Binding::Sequence(_)));
            ensure_supported!(!has_sequence, "{}", error.message());
            values[index] = cx.failing_branch(error, &values[1 - index])?;
        }
    }
    let results = cx.close_branches(start, condition, [&values[0], &values[1]])?;
    for (position, result) in chosen.into_iter().zip(results) {
        let like = outputs[position].clone().tensor()?;
        outputs[position] = Binding::Tensor(like.with_value(cx, result));
    }
    Ok(outputs)
}

fn check_alike(then: &[Binding], otherwise: &[Binding]) -> Result<()> {
    ensure!(
        then.len() == otherwise.len(),
        "its branches differ in their number of outputs"
    );
    for (then, otherwise) in then.iter().zip(otherwise) {
        ensure!(
            then.dtype() == otherwise.dtype(),
            "its branches give {} and {}",
            then.dtype(),
            otherwise.dtype()
        );
        ensure_supported!(
            then.shape() == otherwise.shape(),
            "its shape depends on the data: {:?} or {:?}; give both branches one shape",
            then.shape(),
            otherwise.shape()
        );
    }
    Ok(())
}
