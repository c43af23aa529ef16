//! Turns an input and an output into a state.

use std::collections::{HashMap, HashSet};

use crate::compose::{filled_data, stored_zero, x};
use crate::error::ensure;
use crate::formulas::requantize;
use crate::ir::{Graph, Op, Requirement, Size, Strided, TensorType, Value};
use crate::{Result, limits};

/// Has the readers of `input` read a new state instead, which keeps `output`. If it grows, that is
/// along the input's first axis and the output's `growing_axis`.
pub(super) fn add(
    graph: &mut Graph,
    input: Value,
    mut output: Value,
    growing_axis: Option<usize>,
) -> Result<()> {
    let ty = described_type(graph, input)?;
    let name = graph.node(input.node).name.clone();
    let mut expected = ty.sizes();
    if let Some(axis) = growing_axis.filter(|_| graph.ty(output).shape.len() == ty.shape.len()) {
        output = with_axis_first(graph, &name, output, axis);
        expected[0] = graph.ty(output).size(0);
        require_room(graph, &name, &ty.size(0), &expected[0])?;
    }
    let next = graph.ty(output).clone();
    let squeezed = |sizes: Vec<Size>| Vec::from_iter(sizes.into_iter().filter(|size| !size.is(1)));
    ensure!(
        ty.element == next.element
            && squeezed(expected) == squeezed(next.sizes())
            && ty.extension.is_none()
            && next.extension.is_none(),
        "the input is {ty}, but the output is {next}"
    );
    let port = ty;
    let ty = port.signed();
    let is_unsigned = ty.element != port.element;
    if is_unsigned {
        output = graph.add(&name, Op::Retype, &[output], next.signed());
    }
    let filled = if ty.is_ranged() {
        ty.reshaped([])
    } else {
        ty.clone()
    };
    limits::check_data(graph, filled.bytes())?;
    // A converter gives the two ends of a state a scale each.
    if let Some((from, to)) = next.per_tensor().zip(ty.per_tensor())
        && from != to
    {
        let expr = requantize(x(0), from, to, ty.element)?;
        output = graph.add(&name, Op::Map(expr), &[output], ty.reshaped(next.sizes()));
    }
    let zeros = filled_data(&filled, stored_zero(&ty));
    let mut state = graph.add(&name, Op::State(zeros), &[], ty);
    if is_unsigned {
        state = graph.add(&name, Op::Retype, &[state], port);
    }
    graph.add_store(name, output);
    graph.redirect_value(input, state);
    Ok(())
}

fn with_axis_first(graph: &mut Graph, name: &str, value: Value, axis: usize) -> Value {
    let ty = graph.ty(value).clone();
    let mut sizes = ty.sizes();
    let mut read = Strided::dense(&sizes);
    sizes[..=axis].rotate_right(1);
    read.strides[..=axis].rotate_right(1);
    graph.add(
        name,
        read.into_op(ty.is_ranged()),
        &[value],
        ty.reshaped(sizes),
    )
}

/// Makes a run fail if the state's next length would be past its range.
fn require_room(graph: &mut Graph, name: &str, len: &Size, next: &Size) -> Result<()> {
    ensure!(
        len != next,
        "its size {len} never changes, so it would stay empty; give that dimension one size"
    );
    let margin = Size::from(len.extent()) - next;
    if !graph
        .requirements
        .iter()
        .any(|known| known.margin == margin)
    {
        graph.requirements.push(Requirement {
            margin,
            layer: name.to_owned(),
            reason: format!("the state is full: {next} must be at most {}", len.extent()),
        });
    }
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
            if !matches!(
                graph.node(reader).op,
                Op::Reshape | Op::View(_) | Op::RangedView(_)
            ) {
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
    pending.extend(graph.measures().map(|(id, _)| Value::from(id)));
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
