//! Which nodes of a graph count, and an order to import them in.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::schema::{GraphProto, NodeProto};
use crate::error::ensure;
use crate::{Error, Result};

/// The names that a node reads, with those that its subgraphs take from around it.
pub(super) fn reads(node: &NodeProto) -> Vec<&str> {
    let mut names: Vec<_> = node
        .inputs
        .iter()
        .map(String::as_str)
        .filter(|name| !name.is_empty())
        .collect();
    for graph in node
        .attributes
        .iter()
        .filter_map(|attribute| attribute.graph.as_ref())
    {
        let made = graph.nodes.iter().flat_map(|node| &node.outputs);
        let given = graph
            .initializers
            .iter()
            .map(|it| &it.name)
            .chain(graph.inputs.iter().map(|it| &it.name));
        let own: HashSet<_> = made.chain(given).map(String::as_str).collect();
        let read = graph
            .nodes
            .iter()
            .flat_map(reads)
            .chain(graph.outputs.iter().map(|it| it.name.as_str()));
        names.extend(read.filter(|name| !own.contains(name)));
    }
    names
}

/// The nodes that the outputs need, each after those that it reads. Constants come first, and otherwise the
/// file's order stands.
pub(super) fn sorted(graph: &GraphProto) -> Result<Vec<&NodeProto>> {
    let mut makers = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(
                makers.insert(name.as_str(), index).is_none(),
                "tensor {name:?} gets a value twice"
            );
        }
    }
    let (mut waiting, mut readers) = (
        vec![None; graph.nodes.len()],
        vec![Vec::new(); graph.nodes.len()],
    );
    let mut wanted: Vec<_> = graph
        .outputs
        .iter()
        .filter_map(|port| makers.get(&*port.name))
        .copied()
        .collect();
    while let Some(index) = wanted.pop() {
        if waiting[index].is_none() {
            let sources: Vec<_> = reads(&graph.nodes[index])
                .iter()
                .filter_map(|name| makers.get(name))
                .copied()
                .collect();
            waiting[index] = Some(sources.len());
            sources
                .iter()
                .for_each(|&source| readers[source].push(index));
            wanted.extend(sources);
        }
    }

    let key = |index: usize| Reverse((graph.nodes[index].operator != "Constant", index));
    let mut ready: BinaryHeap<_> = (0..waiting.len())
        .filter(|&index| waiting[index] == Some(0))
        .map(key)
        .collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, index))) = ready.pop() {
        order.push(&graph.nodes[index]);
        for &reader in &readers[index] {
            waiting[reader] = waiting[reader].map(|sources| sources - 1);
            ready.extend((waiting[reader] == Some(0)).then(|| key(reader)));
        }
    }
    match waiting
        .iter()
        .position(|sources| sources.is_some_and(|sources| sources > 0))
    {
        Some(index) => Err(Error::new(format!(
            "node {:?} is in a cycle, or behind one",
            graph.nodes[index].label()
        ))),
        None => Ok(order),
    }
}
