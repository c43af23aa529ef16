//! Outputs whose size is only known at run time, and for which the user gives a capacity.

use super::call::length_type;
use crate::error::ensure;
use crate::ir::{Graph, Op, Value};
use crate::{Error, Result};

/// Gives each open output of the model its capacity, and adds an output for its length.
pub(crate) fn bound_open_outputs(graph: &mut Graph, capacities: &[usize]) -> Result<()> {
    let mut open: Vec<(String, Value)> = Vec::new();
    for (name, value) in graph.outputs() {
        if graph.is_open(value) && open.iter().all(|&(_, earlier)| earlier != value) {
            open.push((name.to_owned(), value));
        }
    }
    let names: Vec<_> = open.iter().map(|(name, _)| name).collect();
    ensure!(
        !open.is_empty() || capacities.is_empty(),
        "`output_capacities` is given, but no output has an open size"
    );
    if open.len() != capacities.len() {
        let example = vec!["64"; open.len()].join(", ");
        return Err(Error::new(format!(
            "the size of the outputs {names:?} is only known at run time"
        ))
        .help(format!(
            "give each the most that it may hold: `output_capacities = [{example}]`"
        )));
    }
    for ((name, value), &capacity) in open.into_iter().zip(capacities) {
        let Op::Extension(mut call) = graph.node(value.node).op.clone() else {
            continue;
        };
        call.is_open = false;
        graph.replace(value.node, Op::Extension(call), &graph.operands(value.node));
        graph.set_type(value, graph.ty(value).reshaped([capacity]));
        let length = graph.add_result(value.node, length_type());
        graph.add_output(length_name(graph, &name), length);
    }
    for id in graph.schedule() {
        let node = graph.node(id);
        let is_open = matches!(&node.op, Op::Extension(call) if call.is_open);
        ensure!(
            !is_open,
            "{:?} has an open size, but is no output of the model",
            node.name
        );
    }
    Ok(())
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
