//! Turns an input and an output into a state.

use std::collections::{HashMap, HashSet};

use crate::compose::{filled_data, stored_zero, x};
use crate::error::ensure;
use crate::formulas::requantize;
use crate::ir::{Graph, Op, TensorType, Value};
use crate::{Result, limits};

/// Has the readers of `input` read a new state instead, which keeps `output`.
pub(super) fn add(graph: &mut Graph, input: Value, mut output: Value) -> Result<()> {
    let ty = described_type(graph, input)?;
    let next = graph.ty(output).clone();
    ensure!(
        ty.element == next.element
            && ty.squeezed() == next.squeezed()
            && ty.extension.is_none()
            && next.extension.is_none(),
        "the input is {ty}, but the output is {next}"
    );
    limits::check_data(graph, ty.bytes())?;
    let name = graph.node(input.node).name.clone();
    // A converter gives the two ends of a state a scale each.
    if let Some((from, to)) = next.per_tensor().zip(ty.per_tensor())
        && from != to
    {
        let expr = requantize(x(0), from, to, ty.element)?;
        output = graph.add(&name, Op::Map(expr), &[output], ty.reshaped(next.shape));
    }
    let zeros = filled_data(&ty, stored_zero(&ty));
    let state = graph.add(&name, Op::State(zeros), &[], ty);
    graph.add_store(name, output);
    graph.redirect_value(input, state);
    Ok(())
}

/// The input's type. ONNX gives an input no scale, but a reader that dequantizes it does.
fn described_type(graph: &Graph, input: Value) -> Result<TensorType> {
    let mut ty = graph.ty(input).clone();
    if ty.quantization.is_some() {
        return Ok(ty);
    }
    let mut unscaled = vec![input];
    while let Some(value) = unscaled.pop() {
        for (reader, _) in graph.uses(value) {
            if !matches!(graph.node(reader).op, Op::Reshape | Op::View(_)) {
                continue;
            }
            let Some(quantization) = &graph.ty(reader.into()).quantization else {
                unscaled.push(reader.into());
                continue;
            };
            ensure!(
                graph.ty(reader.into()).per_tensor().is_some()
                    && ty
                        .quantization
                        .as_ref()
                        .is_none_or(|earlier| earlier == quantization),
                "the input is read with several scales"
            );
            ty.quantization = Some(quantization.clone());
        }
    }
    Ok(ty)
}

/// Removes the states that no output depends on, in any run.
pub(super) fn remove_unread(graph: &mut Graph) {
    let states = graph.states();
    let stored: HashMap<_, _> = states.iter().copied().collect();
    let mut needed = HashSet::new();
    let mut pending = graph.output_values();
    while let Some(value) = pending.pop() {
        if needed.insert(value.node) {
            pending.extend(graph.operands(value.node));
            pending.extend(stored.get(&value));
        }
    }
    let mut unread_states = Vec::new();
    let mut their_stores = Vec::new();
    for ((state, _), store) in states.into_iter().zip(graph.store_nodes()) {
        if !needed.contains(&state.node) {
            unread_states.push(state.node);
            their_stores.push(store);
        }
    }
    graph.remove_ports(&their_stores);
    graph.remove_unused(graph.node_ids().collect());
    graph.remove_ports(&unread_states);
}
