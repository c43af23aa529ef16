//! The memory that outlasts one run of a graph: a model's states, and what a body shares with the
//! loop or the branch around it.

use nnbake_compiler::ir::{Graph, NodeId, Op, Value};

/// Bytes that hold one value of a graph when its run starts, and another when it ends.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// `None` if they start out unset.
    pub first: Option<Value>,
    /// `None` if they are only to be read.
    pub last: Option<Value>,
    /// For a body: the value around it whose bytes they are.
    pub outer: Option<Value>,
}

pub(crate) fn of_states(graph: &Graph) -> Vec<Slot> {
    let slot = |(state, next)| Slot {
        first: Some(state),
        last: Some(next),
        outer: None,
    };
    graph.states().into_iter().map(slot).collect()
}

/// For each result of a loop or a branch, the position of the operand that it starts as, if any.
pub(crate) fn starting_operands(graph: &Graph, id: NodeId) -> Vec<Option<usize>> {
    let node = graph.node(id);
    let mut starts = vec![None; node.results.len()];
    if let Op::Loop(repeated) = &node.op {
        let positions = Vec::from_iter(0..graph.operands(id).len());
        for (start, position) in starts.iter_mut().zip(repeated.operands(&positions).carried) {
            *start = Some(position);
        }
        return starts;
    }
    // A branch that leaves a value as it is, or updates it, then copies nothing.
    for body in node.op.bodies() {
        let inputs = body.0.input_values();
        for (index, output) in body.0.output_values().into_iter().enumerate() {
            let original = before_updates(&body.0, output);
            let position = inputs.iter().position(|&input| input == original);
            // The condition is the first operand.
            let position = position.map(|input| input + 1);
            if starts[index].is_none() && !starts.contains(&position) {
                starts[index] = position;
            }
        }
    }
    starts
}

fn before_updates(graph: &Graph, mut value: Value) -> Value {
    loop {
        value = graph.origin(value);
        let position = match graph.node(value.node).op {
            Op::UpdateSlice { .. } => Some(0),
            Op::Loop(_) | Op::If(_) => starting_operands(graph, value.node)[value.result],
            _ => None,
        };
        match position {
            Some(position) => value = graph.operands(value.node)[position],
            None => return value,
        }
    }
}

/// The slots of one `body` of the node `id`. Its other inputs and outputs are a loop's slices and
/// its condition.
pub(crate) fn of_body(graph: &Graph, id: NodeId, body: &Graph) -> Vec<Slot> {
    let operands = graph.operands(id);
    let inputs = body.input_values();
    // Any condition comes before the operands that are inputs.
    let first_input = operands.len() - inputs.len();
    let (outputs, mut shared) = match &graph.node(id).op {
        Op::Loop(repeated) => {
            let positions = Vec::from_iter(0..operands.len());
            let outputs = repeated.outputs(&body.output_values());
            (outputs.carried, repeated.operands(&positions).shared)
        }
        _ => (
            body.output_values(),
            Vec::from_iter(first_input..operands.len()),
        ),
    };
    let starts = starting_operands(graph, id);
    shared.retain(|&position| !starts.contains(&Some(position)));

    let mut slots = Vec::new();
    for ((output, result), start) in outputs.into_iter().zip(graph.results(id)).zip(starts) {
        slots.push(Slot {
            first: start.map(|position| inputs[position - first_input]),
            last: Some(output),
            outer: Some(result),
        });
    }
    for position in shared {
        slots.push(Slot {
            first: Some(inputs[position - first_input]),
            last: None,
            outer: Some(operands[position]),
        });
    }
    slots
}
