//! Which nodes of a graph are needed, and an order to import them in.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::schema::{GraphProto, NodeProto};
use crate::Result;
use crate::error::ensure;

/// The names that a node reads, including those that its subgraphs capture.
pub(super) fn reads(node: &NodeProto) -> Vec<&str> {
    let mut names: Vec<_> = node.inputs.iter().map(String::as_str).collect();
    names.retain(|name| !name.is_empty());
    for attribute in &node.attributes {
        if let Some(graph) = &attribute.graph {
            names.extend(captures(graph));
        }
    }
    names
}

/// The names that a subgraph reads and does not define.
fn captures(graph: &GraphProto) -> Vec<&str> {
    let mut defined = HashSet::new();
    let mut read = Vec::new();
    for node in &graph.nodes {
        defined.extend(node.outputs.iter().map(String::as_str));
        read.extend(reads(node));
    }
    defined.extend(graph.initializers.iter().map(|tensor| tensor.name.as_str()));
    defined.extend(graph.inputs.iter().map(|port| port.name.as_str()));
    read.extend(graph.outputs.iter().map(|port| port.name.as_str()));
    read.retain(|name| !defined.contains(name));
    read
}

/// The index of the node that writes each name.
fn producers(graph: &GraphProto) -> Result<HashMap<&str, usize>> {
    let mut producers = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(
                producers.insert(name.as_str(), index).is_none(),
                "tensor {name:?} gets a value twice"
            );
        }
    }
    Ok(producers)
}

/// The nodes that `outputs` need, in topological order. Constants come first, and otherwise the
/// file's order is kept.
pub(super) fn sorted<'a>(graph: &'a GraphProto, outputs: &[&str]) -> Result<Vec<&'a NodeProto>> {
    let producers = producers(graph)?;
    let producer = |name: &str| producers.get(name).copied();
    let key = |index: usize| Reverse((graph.nodes[index].operator != "Constant", index));

    // Walks back from the outputs, and counts how many reads each node waits for.
    let mut is_needed = vec![false; graph.nodes.len()];
    let mut waiting = vec![0; graph.nodes.len()];
    let mut readers = vec![Vec::new(); graph.nodes.len()];
    let mut ready = BinaryHeap::new();
    let mut stack = Vec::new();
    stack.extend(outputs.iter().filter_map(|name| producer(name)));
    while let Some(index) = stack.pop() {
        if is_needed[index] {
            continue;
        }
        is_needed[index] = true;
        for source in reads(&graph.nodes[index]).into_iter().filter_map(producer) {
            waiting[index] += 1;
            readers[source].push(index);
            stack.push(source);
        }
        if waiting[index] == 0 {
            ready.push(key(index));
        }
    }

    let mut order = Vec::new();
    while let Some(Reverse((_, index))) = ready.pop() {
        order.push(&graph.nodes[index]);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.push(key(reader));
            }
        }
    }
    for (node, waiting) in graph.nodes.iter().zip(waiting) {
        ensure!(
            waiting == 0,
            "node {:?} is in a cycle, or behind one",
            node.label()
        );
    }
    Ok(order)
}
