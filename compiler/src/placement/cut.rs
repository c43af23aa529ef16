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
use crate::ir::{Graph, NodeId, Op, Value};

/// No sum of real costs reaches this, and no flow overflows with it.
const FORBIDDEN: u64 = 1 << 62;

/// What a step costs on each device, or `None` where it may not go.
#[derive(Clone, Copy)]
pub(super) struct Costs {
    pub cpu: Option<f64>,
    pub gpu: Option<f64>,
}

impl Costs {
    pub const ONLY_CPU: Self = Self {
        cpu: Some(0.0),
        gpu: None,
    };
    pub const ONLY_GPU: Self = Self {
        cpu: None,
        gpu: Some(0.0),
    };
}

/// The device of each step. `transfer` is the cost of moving a value either way.
pub(super) fn cheapest(
    graph: &Graph,
    steps: &[(NodeId, Costs)],
    transfer: &dyn Fn(Value) -> f64,
) -> HashMap<NodeId, Device> {
    // An edge of `None` may not be cut.
    let mut network = DiGraph::<(), Option<f64>>::new();
    let cpu = network.add_node(());
    let gpu = network.add_node(());
    let mut vertices = HashMap::new();
    for &(id, costs) in steps {
        let vertex = network.add_node(());
        network.add_edge(vertex, gpu, costs.cpu);
        network.add_edge(cpu, vertex, costs.gpu);
        vertices.insert(id, vertex);
    }
    // A state stays where its next value is computed, so storing that moves nothing.
    for (state, next) in graph.states() {
        if let Some(&vertex) = vertices.get(&graph.origin(next).node) {
            vertices.insert(state.node, vertex);
        }
    }
    // Inputs start on the CPU, and outputs end there.
    let vertex = |id| vertices.get(&id).copied().unwrap_or(cpu);
    for (value, readers) in graph.readers_by_origin() {
        // A vertex for each direction, so that a value pays once however many read it over there.
        let upload = network.add_node(());
        let download = network.add_node(());
        network.add_edge(vertex(value.node), upload, Some(transfer(value)));
        network.add_edge(download, vertex(value.node), Some(transfer(value)));
        for reader in readers {
            if graph.node(reader).op == Op::Store {
                continue;
            }
            network.add_edge(upload, vertex(reader), None);
            network.add_edge(vertex(reader), download, None);
        }
    }

    let network = with_integer_capacities(&network);
    let (_, flows) = dinics(&network, cpu, gpu);
    let on_gpu = sink_side(&network, &flows, gpu);
    let device = |id| {
        if on_gpu.contains(&vertex(id)) {
            Device::Gpu
        } else {
            Device::Cpu
        }
    };
    steps.iter().map(|&(id, _)| (id, device(id))).collect()
}

/// Scales the costs to a sum of 2^50, since a maximum flow needs exact arithmetic.
fn with_integer_capacities(network: &DiGraph<(), Option<f64>>) -> DiGraph<(), u64> {
    let total: f64 = network.edge_weights().flatten().sum();
    let unit = total.max(f64::MIN_POSITIVE) / (1_u64 << 50) as f64;
    network.map(
        |_, _| (),
        |_, cost| cost.map_or(FORBIDDEN, |cost| (cost / unit) as u64),
    )
}

/// The vertices that reach the sink in the residual network. That is the smallest sink side of any
/// minimum cut, so ties go to the CPU.
fn sink_side(network: &DiGraph<(), u64>, flows: &[u64], sink: NodeIndex) -> HashSet<NodeIndex> {
    let mut found = HashSet::from([sink]);
    let mut pending = vec![sink];
    while let Some(vertex) = pending.pop() {
        for edge in network.edges_directed(vertex, Incoming) {
            if flows[edge.id().index()] < *edge.weight() && found.insert(edge.source()) {
                pending.push(edge.source());
            }
        }
        for edge in network.edges_directed(vertex, Outgoing) {
            if flows[edge.id().index()] > 0 && found.insert(edge.target()) {
                pending.push(edge.target());
            }
        }
    }
    found
}
