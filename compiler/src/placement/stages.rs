//! Groups the placed steps into stages, with as few changes of device as the data allows.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Device;
use crate::ir::{Graph, NodeId, Op, Value};

/// Steps that run on one device without a pause.
#[derive(Debug)]
pub struct Stage {
    pub device: Device,
    pub steps: Vec<NodeId>,
    /// What it takes from the host's memory, and what it leaves there. None is an alias.
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

pub(super) fn split(
    graph: &Graph,
    devices: &HashMap<NodeId, Device>,
    max_gpu_buffer_bytes: usize,
) -> Vec<Stage> {
    let mut stages = group_steps(graph, devices);
    // These go through the last stage, so that they end up where the computed outputs are.
    let uncomputed = uncomputed_outputs(graph, devices);
    let is_too_large = |&value: &Value| graph.ty(value).bytes() > max_gpu_buffer_bytes;
    if stages.is_empty() || uncomputed.iter().any(is_too_large) {
        stages.push(Stage::new(Device::Cpu));
    }

    let readers = graph.readers_by_origin();
    let last = stages.len() - 1;
    // A value stays on the GPU from one of its stages to the next.
    let mut on_gpu = HashSet::new();
    for (index, stage) in stages.iter_mut().enumerate() {
        let passed_through = if index == last { &uncomputed[..] } else { &[] };
        let own_steps: HashSet<_> = stage.steps.iter().copied().collect();
        let is_gpu = stage.device == Device::Gpu;

        let mut read: BTreeSet<_> = passed_through.iter().copied().collect();
        for &id in &stage.steps {
            read.extend(
                graph
                    .operands(id)
                    .into_iter()
                    .map(|operand| graph.origin(operand)),
            );
        }
        for value in read {
            let is_foreign = !own_steps.contains(&value.node) && !graph.is_constant(value);
            if is_foreign && (!is_gpu || on_gpu.insert(value)) {
                stage.inputs.push(value);
            }
        }

        let needs_host_copy = |reader: &NodeId| {
            let stays_on_gpu = is_gpu && devices.get(reader) == Some(&Device::Gpu);
            !own_steps.contains(reader) && !stays_on_gpu
        };
        for value in stage.steps.iter().flat_map(|&id| graph.results(id)) {
            if is_gpu {
                on_gpu.insert(value);
            }
            if readers
                .get(&value)
                .is_some_and(|readers| readers.iter().any(needs_host_copy))
            {
                stage.outputs.push(value);
            }
        }
        stage.outputs.extend(passed_through);
    }
    stages
}

/// The inputs, states and constants that go straight to an output or a store.
fn uncomputed_outputs(graph: &Graph, devices: &HashMap<NodeId, Device>) -> Vec<Value> {
    let outputs = graph.outputs().into_iter().map(|(_, output)| output);
    let stored = graph.states().into_iter().map(|(_, stored)| stored);
    let mut origins: BTreeSet<_> = outputs
        .chain(stored)
        .map(|value| graph.origin(value))
        .collect();
    origins.retain(|origin| !devices.contains_key(&origin.node));
    origins.into_iter().collect()
}

/// Puts each step into the earliest stage of its device in which its operands are ready. Only a stage
/// knows the sizes that it measures, so the last one has all that follows from those.
fn group_steps(graph: &Graph, devices: &HashMap<NodeId, Device>) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut stage_of: HashMap<NodeId, usize> = HashMap::new();
    let measured = graph.from_measures_on();
    let mut order = graph.schedule();
    order.sort_by_key(|id| measured.contains(id));
    for id in order {
        let Some(&device) = devices.get(&id) else {
            continue;
        };
        let mut index = if measured.contains(&id) {
            stages.len().saturating_sub(1)
        } else {
            0
        };
        for operand in graph.operands(id) {
            if let Some(&producer) = stage_of.get(&graph.origin(operand).node) {
                index = index.max(producer);
            }
        }
        while stages
            .get(index)
            .is_some_and(|stage| stage.device != device)
        {
            index += 1;
        }
        if index == stages.len() {
            stages.push(Stage::new(device));
        }
        stages[index].steps.push(id);
        stage_of.insert(id, index);
    }
    stages
}

impl Stage {
    fn new(device: Device) -> Self {
        Self {
            device,
            steps: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        }
    }

    /// The stage as a graph of its own.
    pub fn extract(&self, graph: &Graph) -> Graph {
        let mut part = Graph::default();
        let mut copies = HashMap::new();
        for &value in &self.inputs {
            let name = &graph.node(value.node).name;
            copies.insert(
                value,
                part.add(name, Op::Input, &[], graph.ty(value).clone()),
            );
        }
        let needed = self.needed_nodes(graph);
        for id in graph.schedule() {
            if !needed.contains(&id) {
                continue;
            }
            let node = graph.node(id);
            let operands: Vec<_> = graph
                .operands(id)
                .iter()
                .map(|operand| copies[operand])
                .collect();
            let results =
                part.add_node(&node.name, node.op.clone(), &operands, node.results.clone());
            copies.extend(graph.results(id).zip(results));
        }
        if graph.takes_sizes() || part.measures().next().is_some() {
            part.ranges.clone_from(&graph.ranges);
            part.requirements.clone_from(&graph.requirements);
        }
        for value in &self.outputs {
            part.add_output(&graph.node(value.node).name, copies[value]);
        }
        part
    }

    /// Its steps, and the constants and aliases that it reads, which belong to no stage.
    fn needed_nodes(&self, graph: &Graph) -> HashSet<NodeId> {
        let inputs: HashSet<_> = self.inputs.iter().copied().collect();
        let producer = |value: &Value| (!inputs.contains(value)).then_some(value.node);
        let mut pending = self.steps.clone();
        pending.extend(self.outputs.iter().filter_map(producer));
        let mut needed = HashSet::new();
        while let Some(id) = pending.pop() {
            if needed.insert(id) {
                pending.extend(graph.operands(id).iter().filter_map(producer));
            }
        }
        needed
    }
}
