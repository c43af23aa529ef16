//! Orders placed steps into as few changes of device as the data allows.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Device, MAX_GPU_BUFFER_BYTES};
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

pub(super) fn split(graph: &Graph, devices: &HashMap<NodeId, Device>) -> Vec<Stage> {
    let mut stages = order(graph, devices);
    // Outputs that no step computes pass through the last stage, so that they are where the others are.
    let ends = graph
        .outputs()
        .into_iter()
        .map(|(_, output)| output)
        .chain(graph.states().into_iter().map(|it| it.1));
    let origins: BTreeSet<_> = ends.map(|end| graph.origin(end)).collect();
    let passed: Vec<_> = origins
        .into_iter()
        .filter(|origin| !devices.contains_key(&origin.node))
        .collect();
    if stages.is_empty()
        || passed
            .iter()
            .any(|&value| graph.ty(value).bytes() > MAX_GPU_BUFFER_BYTES)
    {
        stages.push(Stage {
            device: Device::Cpu,
            steps: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        });
    }

    let (readers, last) = (graph.readers_by_origin(), stages.len() - 1);
    let mut on_gpu = HashSet::new();
    for (index, stage) in stages.iter_mut().enumerate() {
        let own: HashSet<_> = stage.steps.iter().copied().collect();
        let is_gpu = stage.device == Device::Gpu;
        let passed = if index == last { &passed[..] } else { &[] };
        let read = stage
            .steps
            .iter()
            .flat_map(|&id| graph.operands(id))
            .map(|operand| graph.origin(operand));
        let read: BTreeSet<_> = read.chain(passed.iter().copied()).collect();
        let is_foreign =
            |value: &Value| !own.contains(&value.node) && graph.constant(*value).is_none();
        stage.inputs = read
            .into_iter()
            .filter(is_foreign)
            .filter(|&value| !is_gpu || on_gpu.insert(value))
            .collect();

        let results = stage.steps.iter().flat_map(|&id| graph.results(id));
        on_gpu.extend(results.clone().filter(|_| is_gpu));
        let is_elsewhere = |reader: &NodeId| {
            !(own.contains(reader) || is_gpu && devices.get(reader) == Some(&Device::Gpu))
        };
        let leaves = |value: &Value| {
            readers
                .get(value)
                .is_some_and(|readers| readers.iter().any(is_elsewhere))
        };
        stage.outputs = results
            .filter(leaves)
            .chain(passed.iter().copied())
            .collect();
    }
    stages
}

/// Stays on a device for as long as it has a step whose operands are ready.
fn order(graph: &Graph, devices: &HashMap<NodeId, Device>) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut stage_of: HashMap<NodeId, usize> = HashMap::new();
    for id in graph.schedule() {
        let Some(&device) = devices.get(&id) else {
            continue;
        };
        let producers = graph
            .operands(id)
            .into_iter()
            .filter_map(|operand| stage_of.get(&graph.origin(operand).node));
        let earliest = producers.copied().max().unwrap_or(0);
        let index = (earliest..stages.len())
            .find(|&index| stages[index].device == device)
            .unwrap_or(stages.len());
        if index == stages.len() {
            stages.push(Stage {
                device,
                steps: Vec::new(),
                inputs: Vec::new(),
                outputs: Vec::new(),
            });
        }
        stages[index].steps.push(id);
        stage_of.insert(id, index);
    }
    stages
}

impl Stage {
    /// The stage as a graph of its own.
    pub fn extract(&self, graph: &Graph) -> Graph {
        let (mut part, mut copies) = (Graph::default(), HashMap::new());
        for &value in &self.inputs {
            copies.insert(
                value,
                part.add(
                    &graph.node(value.node).name,
                    Op::Input,
                    &[],
                    graph.ty(value).clone(),
                ),
            );
        }
        // Constants and aliases belong to no stage, and are copied to whichever reads them.
        let (mut needed, mut pending) = (HashSet::new(), self.steps.clone());
        pending.extend(
            self.outputs
                .iter()
                .filter(|value| !copies.contains_key(value))
                .map(|value| value.node),
        );
        while let Some(id) = pending.pop() {
            if needed.insert(id) {
                let operands = graph
                    .operands(id)
                    .into_iter()
                    .filter(|operand| !copies.contains_key(operand));
                pending.extend(operands.map(|operand| operand.node));
            }
        }
        for id in graph
            .schedule()
            .into_iter()
            .filter(|id| needed.contains(id))
        {
            let node = graph.node(id);
            let operands: Vec<_> = graph
                .operands(id)
                .iter()
                .map(|operand| copies[operand])
                .collect();
            copies.extend(graph.results(id).zip(part.add_node(
                &node.name,
                node.op.clone(),
                &operands,
                node.results.clone(),
            )));
        }
        for value in &self.outputs {
            part.add_output(&graph.node(value.node).name, copies[value]);
        }
        part
    }
}
