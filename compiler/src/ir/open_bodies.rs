//! Loops and branches whose bodies are still [part of the graph](super::inline) around them.

use std::collections::HashSet;

use super::inline::Region;
use super::{Graph, Loop, NodeId, Op, TensorType, Trips, Value};

/// The makings of a node.
pub(crate) struct ClosedNode {
    pub op: Op,
    pub operands: Vec<Value>,
    pub results: Vec<TensorType>,
}

/// Until the loop is closed, each *parameter* of its body is an input of the graph.
pub(crate) struct OpenLoop {
    /// The body's nodes are among this one and those after it.
    pub start: NodeId,
    pub trips: Trips,
    pub condition: Option<Condition>,
    pub carried: Vec<Carried>,
    pub scanned: Vec<Scanned>,
    /// What each iteration writes into the scanned results.
    pub stacked: Vec<Value>,
    /// Whether an index that cannot be proved in range stays checked. Otherwise closing fails, so
    /// that the importer unrolls the loop and its run needs no `Result`.
    pub may_keep_checks: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub first: Value,
    pub next: Value,
}

#[derive(Clone, Copy)]
pub(crate) struct Carried {
    pub first: Value,
    pub parameter: Value,
    pub next: Value,
}

#[derive(Clone, Copy)]
pub(crate) struct Scanned {
    pub whole: Value,
    pub parameter: Value,
}

impl OpenLoop {
    /// A loop whose body starts with the graph's next node.
    pub fn new(graph: &Graph, trips: Trips) -> Self {
        Self {
            start: graph.next_id(),
            trips,
            condition: None,
            carried: Vec::new(),
            scanned: Vec::new(),
            stacked: Vec::new(),
            may_keep_checks: false,
        }
    }

    /// Inlines the body of the loop `id`, which stays as it is.
    pub fn open(graph: &mut Graph, id: NodeId, closed: &Loop) -> Self {
        let mut open = Self::new(graph, closed.trips.clone());
        let body = &closed.body.0;
        let operands = closed.operands(&graph.operands(id));
        let inputs = closed.inputs(&body.input_values());
        let mut arguments = Vec::new();
        for &input in inputs.carried.iter().chain(&inputs.scanned) {
            let name = &body.node(input.node).name;
            arguments.push(graph.add(name, Op::Input, &[], body.ty(input).clone()));
        }
        arguments.extend(operands.shared);
        let outputs = closed.outputs(&graph.inline(body, &arguments, id));
        let parameters = closed.inputs(&arguments);

        if let Some((first, next)) = operands.condition.zip(outputs.condition) {
            open.condition = Some(Condition { first, next });
        }
        for (index, &parameter) in parameters.carried.iter().enumerate() {
            open.carried.push(Carried {
                first: operands.carried[index],
                parameter,
                next: outputs.carried[index],
            });
        }
        for (whole, parameter) in operands.scanned.into_iter().zip(parameters.scanned) {
            open.scanned.push(Scanned { whole, parameter });
        }
        open.stacked = outputs.scanned;
        open
    }

    pub fn parameters(&self) -> Vec<Value> {
        let carried = self.carried.iter().map(|carried| carried.parameter);
        let scanned = self.scanned.iter().map(|scanned| scanned.parameter);
        carried.chain(scanned).collect()
    }

    /// Those of the body, in order.
    pub fn outputs(&self) -> Vec<Value> {
        let mut outputs = Vec::from_iter(self.condition.map(|condition| condition.next));
        outputs.extend(self.carried.iter().map(|carried| carried.next));
        outputs.extend(&self.stacked);
        outputs
    }

    /// Has the body give `new` wherever it gives `old`.
    pub fn replace_output(&mut self, old: Value, new: Value) {
        let carried = self.carried.iter_mut().map(|carried| &mut carried.next);
        let condition = self
            .condition
            .iter_mut()
            .map(|condition| &mut condition.next);
        for output in carried.chain(condition).chain(&mut self.stacked) {
            if *output == old {
                *output = new;
            }
        }
    }

    /// The nodes that have to be in the body: those that follow from a parameter, or from a node
    /// that can fail. Any other gives the same in each iteration, and is computed before the loop.
    pub fn variant_nodes(&self, graph: &Graph) -> HashSet<NodeId> {
        let mut seeds = self.parameters();
        for id in graph.node_ids_from(self.start) {
            if graph.node(id).op.can_fail() {
                seeds.extend(graph.results(id));
            }
        }
        graph.descendants(seeds)
    }

    /// What the body needs for these values. The parameters that it reads count as captured.
    pub fn region(&self, graph: &Graph, values: &[Value]) -> Region {
        let variant = self.variant_nodes(graph);
        graph.region(values, &|id| {
            variant.contains(&id) && graph.node(id).op != Op::Input
        })
    }

    /// The loop's results are the last of each carried value, and then the stacked ones.
    pub fn close(mut self, graph: &Graph) -> ClosedNode {
        let outputs = self.outputs();
        let Region {
            nodes,
            captured: mut shared,
        } = self.region(graph, &outputs);
        self.scanned
            .retain(|scanned| shared.contains(&scanned.parameter));
        let mut inputs = self.parameters();
        for parameter in &inputs {
            shared.remove(parameter);
        }
        inputs.extend(&shared);

        let mut operands = Vec::from_iter(self.condition.map(|condition| condition.first));
        operands.extend(self.carried.iter().map(|carried| carried.first));
        operands.extend(self.scanned.iter().map(|scanned| scanned.whole));
        operands.extend(shared);

        let mut results = Vec::new();
        for carried in &self.carried {
            results.push(graph.ty(carried.parameter).clone());
        }
        for &slice in &self.stacked {
            let count = self.trips.size().expect("only a counted loop scans");
            results.push(graph.ty(slice).stacked(count));
        }
        ClosedNode {
            op: Op::Loop(Loop {
                trips: self.trips.clone(),
                carried: self.carried.len(),
                scanned: self.scanned.len(),
                body: graph.outline(&inputs, &nodes, &outputs).into(),
            }),
            operands,
            results,
        }
    }
}

/// An [`Op::If`] that gives one list of `outputs` or the other. `belongs` says which nodes run only
/// if their branch is taken.
pub(crate) fn close_branches(
    graph: &Graph,
    condition: Value,
    outputs: [&[Value]; 2],
    belongs: &dyn Fn(NodeId) -> bool,
) -> ClosedNode {
    let [then, otherwise] = outputs.map(|outputs| graph.region(outputs, belongs));
    let shared = Vec::from_iter(&then.captured | &otherwise.captured);
    let bodies = [
        graph.outline(&shared, &then.nodes, outputs[0]).into(),
        graph.outline(&shared, &otherwise.nodes, outputs[1]).into(),
    ];
    let result = |&output: &Value| graph.ty(output).clone();
    ClosedNode {
        op: Op::If(bodies),
        operands: [&[condition], &shared[..]].concat(),
        results: outputs[0].iter().map(result).collect(),
    }
}
