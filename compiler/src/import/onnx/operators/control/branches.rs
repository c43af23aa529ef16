//! Branches, and what does nothing at inference.

use crate::compose::x;
use crate::error::{DEPENDS_ON_DATA, ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::schema::GraphProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::{ElementType, Expr, Scalar, Size, TensorType, Value};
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

pub(super) fn branch<'a>(cx: &mut NodeContext<'_, 'a>) -> Result<Vec<Binding>> {
    let then_graph = cx.subgraph("then_branch")?;
    let else_graph = cx.subgraph("else_branch")?;
    let condition = cx.input(0)?.reshaped(cx, [])?.value;
    if let Some(holds) = cx.truth(condition) {
        let taken = if holds { then_graph } else { else_graph };
        return cx.importer.call(taken, Vec::new());
    }

    let graphs = [then_graph, else_graph];
    let checkpoint = cx.checkpoint();
    let is_outermost = cx.open_bodies == 0;
    match taken_branch(cx, condition, graphs) {
        Err(error) if is_outermost && error.message().contains(DEPENDS_ON_DATA) => {
            cx.roll_back(checkpoint);
            both_branches(cx, condition, graphs)
        }
        outputs => outputs,
    }
}

/// Only the branch that is taken runs. One that does not fit its shapes is an error when it is.
fn taken_branch<'a>(
    cx: &mut NodeContext<'_, 'a>,
    condition: Value,
    graphs: [&'a GraphProto; 2],
) -> Result<Vec<Binding>> {
    let start = cx.open_branches();
    // What a branch requires of the sizes only counts in the runs that take it.
    let holds = cx.known_sizes(condition).and_then(|mut sizes| sizes.pop());
    let conditions = [holds.clone(), holds.map(|holds| Size::ONE - holds)];
    let mut import = |index: usize| {
        let checkpoint = cx.checkpoint();
        cx.conditions
            .push(conditions[index].clone().unwrap_or(Size::ONE));
        let outputs = cx.importer.call(graphs[index], Vec::new());
        cx.conditions.pop();
        match outputs {
            Err(error) if error.may_be_about_shapes() => {
                cx.roll_back(checkpoint);
                Ok(Err(error))
            }
            outputs => outputs.map(Ok),
        }
    };
    let branches = [import(0)?, import(1)?];
    let mut outputs = branches[0]
        .clone()
        .or_else(|error| branches[1].clone().or(Err(error)))?;
    if let [Ok(then), Ok(otherwise)] = &branches {
        check_types(then, otherwise)?;
        for (then, otherwise) in then.iter().zip(otherwise) {
            if then.sizes(cx) != otherwise.sizes(cx) {
                return Err(different_shapes(cx, then, otherwise));
            }
        }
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

/// For branches that measure sizes, which no body can, or that give different ones. Both run.
fn both_branches<'a>(
    cx: &mut NodeContext<'_, 'a>,
    condition: Value,
    graphs: [&'a GraphProto; 2],
) -> Result<Vec<Binding>> {
    let then = cx.importer.call(graphs[0], Vec::new())?;
    let otherwise = cx.importer.call(graphs[1], Vec::new())?;
    check_types(&then, &otherwise)?;
    let choose = |(then, otherwise)| chosen(cx, condition, [then, otherwise]);
    then.into_iter().zip(otherwise).map(choose).collect()
}

/// The first of two tensors if the condition holds. They may differ in one axis, which is then measured.
fn chosen(cx: &mut NodeContext<'_, '_>, condition: Value, pair: [Binding; 2]) -> Result<Binding> {
    let [then, otherwise] = &pair;
    if then == otherwise {
        return Ok(then.clone());
    }
    let shapes = [then.sizes(cx), otherwise.sizes(cx)];
    let mut differing =
        (0..shapes[0].len()).filter(|&axis| shapes[1].get(axis) != Some(&shapes[0][axis]));
    let axis = differing.next();
    let mut parts = Vec::new();
    for binding in pair
        .iter()
        .filter(|binding| !matches!(binding, Binding::Empty(..)))
    {
        parts.push(
            binding
                .clone()
                .tensor()?
                .dequantized(cx)?
                .file_order_value(cx)?,
        );
    }
    if shapes[0].len() != shapes[1].len() || differing.next().is_some() || parts.is_empty() {
        return Err(different_shapes(cx, then, otherwise));
    }
    let element = cx.element(parts[0]);
    let value = match axis {
        None => cx.map(
            &[condition, parts[0], parts[1]],
            x(0).select(x(1), x(2)),
            element,
        )?,
        Some(axis) => {
            let [first, second] = shapes.each_ref().map(|shape| &shape[axis]);
            let lens = [cx.size_scalar(first)?, cx.size_scalar(second)?];
            let len = cx.map_i32(&[condition, lens[0], lens[1]], x(0).select(x(1), x(2)))?;
            let len = cx.measure(len, Some(first.extent().max(second.extent())))?;
            let offsets = cx.count_up_to(&len, shapes[0].len() - axis - 1)?;
            let both = cx.concat(&parts, axis)?;
            let picked = Expr::pick(0, axis, x(1) + x(2).select(0, x(3)));
            cx.map(&[both, offsets, condition, lens[0]], picked, element)?
        }
    };
    Ok(Binding::Tensor(cx.unpermuted(value, then.dtype())))
}

fn different_shapes(cx: &NodeContext<'_, '_>, then: &Binding, otherwise: &Binding) -> Error {
    Error::unsupported(format!(
        "{DEPENDS_ON_DATA}: {:?} or {:?}; give both branches one shape",
        then.sizes(cx),
        otherwise.sizes(cx)
    ))
}

fn check_types(then: &[Binding], otherwise: &[Binding]) -> Result<()> {
    ensure!(
        then.len() == otherwise.len(),
        "its branches differ in their number of outputs"
    );
    for (then, otherwise) in then.iter().zip(otherwise) {
        let [then, otherwise] = [then.dtype(), otherwise.dtype()];
        // Each table of strings is a type of its own.
        ensure_supported!(
            then == otherwise || then.to_string() != otherwise.to_string(),
            "its branches give strings from different tables"
        );
        ensure!(
            then == otherwise,
            "its branches give {then} and {otherwise}"
        );
    }
    Ok(())
}
