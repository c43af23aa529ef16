//! Finds the cheapest placement exactly, as a minimum cut.
//!
//! The source's side of the cut is the CPU and the sink's is the GPU. An edge from `a` to `b` is
//! paid for when `a` ends up on the CPU and `b` on the GPU.

use std::collections::{HashMap, HashSet};

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use super::Device;
use crate::ir::{Graph, NodeId, Value};

/// No sum of real costs reaches this, and no flow overflows with it.
const FORBIDDEN: u64 = 1 << 62;

/// What a step costs on the CPU and on the GPU, or `None` where it may not go.
pub(super) type Costs = [Option<f64>; 2];

/// The steps that go to the GPU. `transfer` is the cost of moving a value either way.
pub(super) fn cheapest(
    graph: &Graph,
    steps: &[(NodeId, Costs)],
    transfer: impl Fn(Value) -> f64,
) -> HashSet<NodeId> {
    let mut network = DiGraph::<(), Option<f64>>::new();
    let (cpu, gpu) = (network.add_node(()), network.add_node(()));
    let vertices: HashMap<_, _> = steps
        .iter()
        .map(|&(id, _)| (id, network.add_node(())))
        .collect();
    // Inputs start on the CPU, and outputs end there.
    let vertex = |id| vertices.get(&id).copied().unwrap_or(cpu);
    for &(id, costs) in steps {
        network.add_edge(vertex(id), gpu, costs[Device::Cpu as usize]);
        network.add_edge(cpu, vertex(id), costs[Device::Gpu as usize]);
    }
    for (value, readers) in graph.readers_by_origin() {
        // A vertex for each direction, so that a value pays once however many read it over there.
        let (upload, download) = (network.add_node(()), network.add_node(()));
        network.add_edge(vertex(value.node), upload, Some(transfer(value)));
        network.add_edge(download, vertex(value.node), Some(transfer(value)));
        for reader in readers {
            network.add_edge(upload, vertex(reader), None);
            network.add_edge(vertex(reader), download, None);
        }
    }

    let total: f64 = network.edge_weights().flatten().sum();
    let unit = total.max(f64::MIN_POSITIVE) / (1_u64 << 50) as f64;
    let network = network.map(
        |_, _| (),
        |_, cost| cost.map_or(FORBIDDEN, |cost| (cost / unit) as u64),
    );
    let on_gpu = reaching(&network, &dinics(&network, cpu, gpu).1, gpu);
    steps
        .iter()
        .map(|&(id, _)| id)
        .filter(|&id| on_gpu.contains(&vertex(id)))
        .collect()
}

/// The vertices that could still send flow to the sink. Taking only those settles ties for the CPU.
fn reaching(network: &DiGraph<(), u64>, flows: &[u64], sink: NodeIndex) -> HashSet<NodeIndex> {
    let (mut found, mut pending) = (HashSet::from([sink]), vec![sink]);
    while let Some(vertex) = pending.pop() {
        let with_room = network
            .edges_directed(vertex, Incoming)
            .filter(|it| flows[it.id().index()] < *it.weight());
        let with_flow = network
            .edges_directed(vertex, Outgoing)
            .filter(|it| flows[it.id().index()] > 0);
        let neighbours = with_room
            .map(|edge| edge.source())
            .chain(with_flow.map(|edge| edge.target()));
        pending.extend(neighbours.filter(|&next| found.insert(next)));
    }
    found
}
