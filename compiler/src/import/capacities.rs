//! Outputs whose size depends on the data, and for which the user gives a capacity. Either an extension
//! decides that size, or it follows from measured ranges.

use std::collections::HashMap;

use crate::compose::Composer;
use crate::error::ensure;
use crate::extension::length_type;
use crate::ir::{Graph, NodeId, Op, Range, Size, TensorType, Value};
use crate::{Error, Result};

struct OpenOutput {
    node: NodeId,
    name: String,
    value: Value,
}

/// In the order of the option `output_capacities`.
fn open_outputs(graph: &Graph) -> Vec<OpenOutput> {
    let mut open: Vec<OpenOutput> = Vec::new();
    for (node, (name, value)) in graph.output_nodes().into_iter().zip(graph.outputs()) {
        let is_new = || open.iter().all(|earlier| earlier.value != value);
        if graph.ty(value).measured() != 0 || (graph.is_open(value) && is_new()) {
            let name = name.to_owned();
            open.push(OpenOutput { node, name, value });
        }
    }
    open
}

pub(super) fn open_count(graph: &Graph) -> usize {
    open_outputs(graph).len()
}

fn missing_capacities(open: &[OpenOutput], capacities: &[usize]) -> Error {
    let names = Vec::from_iter(open.iter().map(|output| &output.name));
    let example = vec!["64"; open.len()].join(", ");
    let mut message = format!("the size of the outputs {names:?} is only known at run time");
    if !capacities.is_empty() {
        message += &format!(
            ", and `output_capacities` has {} numbers for those {}",
            capacities.len(),
            open.len()
        );
    }
    Error::new(message).help(format!(
        "give each the most that it may hold: `output_capacities = [{example}]`"
    ))
}

/// The greatest size of each measured range with which the outputs can fit their capacities. It leaves
/// out the ranges that no output bounds.
pub(super) fn range_limits(graph: &Graph, capacities: &[usize]) -> HashMap<String, usize> {
    let counts = open_outputs(graph)
        .into_iter()
        .map(|output| graph.ty(output.value).element_count());
    let bounds = Vec::from_iter(counts.zip(capacities));
    let least = Vec::from_iter(graph.ranges.iter().map(|range| range.least));
    // A product bounds none of its factors while another is 0.
    let positive = Vec::from_iter(least.iter().map(|&size| size.max(1)));
    let mut limits = HashMap::new();
    for (_, range) in graph.measures() {
        let greatest = |mut sizes: Vec<usize>| {
            greatest_that_fits(|size| {
                sizes[range.index] = size;
                let mut own = bounds
                    .iter()
                    .filter(|(count, _)| count.measured() & range.as_set() != 0);
                own.all(|(count, capacity)| {
                    usize::try_from(count.at(&sizes)).unwrap_or(0) <= **capacity
                })
            })
        };
        let limit = greatest(least.clone()).or_else(|| greatest(positive.clone()));
        limits.extend(limit.map(|limit| (range.name.clone(), limit)));
    }
    limits
}

/// By bisection. It is `None` if every size fits.
fn greatest_that_fits(mut fits: impl FnMut(usize) -> bool) -> Option<usize> {
    if fits(Range::MAX_SIZE) {
        return None;
    }
    let bits = (0..Range::MAX_SIZE.ilog2()).rev().map(|bit| 1 << bit);
    Some(bits.fold(
        0,
        |size, bit| if fits(size + bit) { size + bit } else { size },
    ))
}

/// The error for a measured range that nothing bounds.
pub(super) fn unbounded(graph: &Graph, name: &str, capacities: &[usize]) -> Error {
    let open = open_outputs(graph);
    let error = if capacities.len() != open.len() {
        missing_capacities(&open, capacities)
    } else {
        Error::unsupported(format!(
            "the size of {name:?} depends on the data, and no output's capacity bounds it"
        ))
    };
    error.more_help(
        "if an input decides that size, `fixed_inputs` can make it a constant".to_owned(),
    )
}

/// Bounds each open output by its capacity. One that cannot be a slice becomes an array of that many
/// elements, and gets an output for its length.
pub(super) fn bound_open_outputs(graph: Graph, capacities: &[usize]) -> Result<Graph> {
    let open = open_outputs(&graph);
    ensure!(
        !open.is_empty() || capacities.is_empty(),
        "`output_capacities` is given, but no output has an open size"
    );
    // A measured size has a bound of its own.
    let needs_none =
        capacities.is_empty() && !open.iter().any(|output| graph.is_open(output.value));
    if open.len() != capacities.len() && !needs_none {
        return Err(missing_capacities(&open, capacities));
    }
    let mut composer = Composer::around(graph);
    for (position, output) in open.iter().enumerate() {
        let greatest = composer.ty(output.value).count();
        let capacity = capacities.get(position).copied().unwrap_or(greatest);
        composer.name.clone_from(&output.name);
        let length = if composer.graph.is_open(output.value) {
            Some(bound_extension(&mut composer.graph, output.value, capacity))
        } else {
            let in_output = |error: Error| error.within(format_args!("output {:?}", output.name));
            bound_measured(&mut composer, output, capacity).map_err(in_output)?
        };
        if let Some(length) = length {
            let name = length_name(&composer.graph, &output.name);
            composer.graph.add_output(name, length);
        }
    }
    let graph = composer.graph;
    for id in graph.schedule() {
        let node = graph.node(id);
        let is_open = matches!(&node.op, Op::Extension(call) if call.is_open);
        ensure!(
            !is_open,
            "{:?} has an open size, but is no output of the model",
            node.name
        );
    }
    Ok(graph)
}

/// Returns the length.
fn bound_extension(graph: &mut Graph, value: Value, capacity: usize) -> Value {
    let mut op = graph.node(value.node).op.clone();
    if let Op::Extension(call) = &mut op {
        call.is_open = false;
    }
    graph.replace(value.node, op, &graph.operands(value.node));
    graph.set_type(value, graph.ty(value).reshaped([capacity]));
    graph.add_result(value.node, length_type())
}

/// Returns the length, unless the output is a slice. An array ends in zeros.
fn bound_measured(
    composer: &mut Composer,
    output: &OpenOutput,
    capacity: usize,
) -> Result<Option<Value>> {
    ensure!(
        capacity > 1,
        "a capacity must be at least 2, not {capacity}"
    );
    let ty = composer.ty(output.value);
    let count = ty.element_count();
    let reason = || format!("it has more elements than its capacity of {capacity}");
    composer.require_at_most(&count, &capacity.into(), &reason)?;
    if composer.graph.takes_sizes() {
        return Ok(None);
    }
    let elements = composer.reshape(output.value, sizes![&count])?;
    let elements = composer.part(elements, 0, &Size::ZERO, &count.least(&capacity.into()))?;
    let zeros = composer.zeros(ty.reshaped([capacity]))?;
    let start = composer.size_scalar(&Size::ZERO)?;
    let array = composer.add(
        Op::UpdateSlice { axis: 0 },
        &[zeros, elements, start],
        composer.ty(zeros),
    )?;
    composer.graph.replace(output.node, Op::Output, &[array]);
    let TensorType { element, shape, .. } = length_type();
    composer.size_tensor(element, shape, vec![count]).map(Some)
}

/// `NAME_len`, with a number if another output has that name.
fn length_name(graph: &Graph, output: &str) -> String {
    let outputs = graph.outputs();
    let mut name = format!("{output}_len");
    for number in 2.. {
        if outputs.iter().all(|&(taken, _)| taken != name) {
            break;
        }
        name = format!("{output}_len_{number}");
    }
    name
}
