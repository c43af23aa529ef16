//! The nodes, and the edges from each result to the operands that read it.

mod queries;
mod schedule;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::{Data, FileInput, Labels, Op, OpenDimension, Range, Requirement, TensorType};
use crate::limits::shortened;

/// It stays good while other nodes come and go, and is never used again. Later nodes have greater
/// ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(usize);

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    pub node: NodeId,
    pub result: usize,
}

impl From<NodeId> for Value {
    /// The node's first result.
    fn from(node: NodeId) -> Self {
        Self { node, result: 0 }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    /// What the model calls it: any text, and not unique.
    pub name: String,
    pub op: Op,
    pub results: Vec<TensorType>,
    /// Earlier nodes run first where the data allows, which keeps the order of the file.
    age: usize,
    operands: Vec<Value>,
    /// The other end of those edges. A set, since a constant can lose its many readers one by one.
    uses: BTreeSet<Use>,
}

/// The `reader`'s operand number `operand` is a node's result number `result`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    result: usize,
    reader: NodeId,
    operand: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// By their ids. A removed node leaves a gap.
    nodes: Vec<Option<Box<Node>>>,
    node_count: usize,
    /// Counts the changes.
    revision: usize,
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
    states: Vec<NodeId>,
    stores: Vec<NodeId>,
    measures: Vec<NodeId>,
    /// The state that random numbers are drawn from.
    generator: Option<NodeId>,
    /// The files that it was read from, for cargo to watch.
    pub sources: Vec<PathBuf>,
    /// The size of the model in those files, which some limits grow with.
    pub(crate) file_bytes: usize,
    pub file_inputs: Vec<FileInput>,
    /// The inputs' dimensions that the file leaves open, unless `input_shapes` gave them.
    pub open_dimensions: Vec<OpenDimension>,
    /// A body has none of its own, and uses those of the model.
    pub ranges: Vec<Arc<Range>>,
    pub requirements: Vec<Requirement>,
    /// By the name of the output that they belong to.
    pub labels: BTreeMap<String, Labels>,
}

impl Graph {
    /// Adds a node with one result. An [`Op::Input`] becomes the graph's next input.
    pub fn add(
        &mut self,
        name: impl AsRef<str>,
        op: Op,
        operands: &[Value],
        ty: TensorType,
    ) -> Value {
        self.insert(name.as_ref(), op, operands, vec![ty]).into()
    }

    /// Adds a node with any number of results.
    pub fn add_node(
        &mut self,
        name: impl AsRef<str>,
        op: Op,
        operands: &[Value],
        results: Vec<TensorType>,
    ) -> Vec<Value> {
        let id = self.insert(name.as_ref(), op, operands, results);
        self.results(id).collect()
    }

    pub fn add_result(&mut self, id: NodeId, ty: TensorType) -> Value {
        let results = &mut self.node_mut(id).results;
        results.push(ty);
        Value {
            node: id,
            result: results.len() - 1,
        }
    }

    pub fn add_output(&mut self, name: impl AsRef<str>, value: Value) {
        self.insert(name.as_ref(), Op::Output, &[value], Vec::new());
    }

    /// Keeps `value` for the first state that has no store yet.
    pub fn add_store(&mut self, name: impl AsRef<str>, value: Value) {
        self.insert(name.as_ref(), Op::Store, &[value], Vec::new());
    }

    fn insert(
        &mut self,
        name: &str,
        op: Op,
        operands: &[Value],
        results: Vec<TensorType>,
    ) -> NodeId {
        let name = shortened(name, matches!(op, Op::Input | Op::Output)).to_owned();
        let id = self.next_id();
        let node = Node {
            name,
            op,
            results,
            age: id.0,
            operands: Vec::new(),
            uses: BTreeSet::new(),
        };
        self.nodes.push(Some(Box::new(node)));
        self.node_count += 1;
        match self.node(id).op {
            Op::Input => self.inputs.push(id),
            Op::Output => self.outputs.push(id),
            Op::State(_) => self.states.push(id),
            Op::Store => self.stores.push(id),
            Op::Measure(_) => self.measures.push(id),
            _ => {}
        }
        self.connect(id, operands);
        id
    }

    /// Computes a node's results in another way. Whatever only it needed is removed.
    pub fn replace(&mut self, id: NodeId, op: Op, operands: &[Value]) {
        let old = self.disconnect(id);
        self.node_mut(id).op = op;
        self.connect(id, operands);
        self.remove_unused(old);
    }

    /// Has every reader of one node read another instead, and removes the first.
    pub fn redirect(&mut self, from: NodeId, to: NodeId) {
        for edge in std::mem::take(&mut self.node_mut(from).uses) {
            self.node_mut(edge.reader).operands[edge.operand].node = to;
            self.node_mut(to).uses.insert(edge);
        }
        self.remove(from);
    }

    /// Has every reader of one value read another instead.
    pub fn redirect_value(&mut self, from: Value, to: Value) {
        for (reader, operand) in Vec::from_iter(self.uses(from)) {
            let edge = |value: Value| Use {
                result: value.result,
                reader,
                operand,
            };
            self.node_mut(from.node).uses.remove(&edge(from));
            self.node_mut(to.node).uses.insert(edge(to));
            self.node_mut(reader).operands[operand] = to;
        }
    }

    /// Removes the nodes from `start` on that none of `kept` needs, inputs included. That is what
    /// is left of a body once it is outlined. Constants, widened or not, and states stay, for later
    /// readers.
    pub(crate) fn remove_from(&mut self, start: NodeId, kept: &[Value]) {
        let mut candidates = Vec::from_iter(self.node_ids_from(start));
        let kept: HashSet<_> = kept.iter().map(|value| value.node).collect();
        while let Some(id) = candidates.pop() {
            if id < start || !self.contains(id) || kept.contains(&id) {
                continue;
            }
            let node = self.node(id);
            let stays = matches!(node.op, Op::Constant(_) | Op::State(_)) || self.widens_f16(id);
            if node.uses.is_empty() && !stays {
                candidates.extend(self.remove(id));
            }
        }
        self.forget_removed_ports();
    }

    /// Removes inputs, outputs, states and stores. No node reads them, and what they read stays.
    pub(crate) fn remove_ports(&mut self, ports: &[NodeId]) {
        for &id in ports {
            self.remove(id);
        }
        self.forget_removed_ports();
    }

    fn forget_removed_ports(&mut self) {
        for ports in [
            &mut self.inputs,
            &mut self.outputs,
            &mut self.states,
            &mut self.stores,
        ] {
            ports.retain(|id| self.nodes[id.0].is_some());
        }
    }

    pub(super) fn measure_nodes(&self) -> &[NodeId] {
        &self.measures
    }

    /// The `i64` state that random numbers are drawn from. It starts as the user's seed, or else as 0.
    pub fn generator(&self) -> Option<Value> {
        self.generator
            .filter(|&id| self.contains(id))
            .map(Value::from)
    }

    pub(crate) fn set_generator(&mut self, state: Value) {
        self.generator = Some(state.node);
    }

    /// Keeps `value` for a state that has no store of its own yet. All other states and stores pair
    /// up as they would without these two, also those that still wait for a partner.
    pub(crate) fn store_in(&mut self, state: Value, value: Value) {
        let own = self.states.iter().rposition(|&id| id == state.node);
        let own = own.expect("each state is listed");
        let position = own.min(self.stores.len());
        self.add_store(self.node(state.node).name.clone(), value);
        self.states[position..=own].rotate_right(1);
        self.stores[position..].rotate_right(1);
    }

    /// The node of each output, in order.
    pub(crate) fn output_nodes(&self) -> Vec<NodeId> {
        self.outputs.clone()
    }

    /// The node of each state, in the order of their stores.
    pub(super) fn state_nodes(&self) -> &[NodeId] {
        &self.states
    }

    /// The node of each store, in order.
    pub(crate) fn store_nodes(&self) -> Vec<NodeId> {
        self.stores.clone()
    }

    /// Removes those of `candidates` that nothing reads, and then whatever only they read.
    pub fn remove_unused(&mut self, mut candidates: Vec<NodeId>) {
        while let Some(id) = candidates.pop() {
            let Some(node) = &self.nodes[id.0] else {
                continue;
            };
            let has_effect = node.op.is_sink() || matches!(node.op, Op::Measure(_));
            if node.uses.is_empty() && !node.op.is_source() && !has_effect {
                candidates.extend(self.remove(id));
            }
        }
    }

    /// Removes a node that nothing reads. Returns the nodes that it read.
    fn remove(&mut self, id: NodeId) -> Vec<NodeId> {
        let sources = self.disconnect(id);
        self.nodes[id.0] = None;
        self.node_count -= 1;
        sources
    }

    /// Gives its operands to a node that has none.
    fn connect(&mut self, reader: NodeId, operands: &[Value]) {
        for (operand, &Value { node, result }) in operands.iter().enumerate() {
            self.node_mut(node).uses.insert(Use {
                result,
                reader,
                operand,
            });
        }
        self.node_mut(reader).operands = operands.to_vec();
    }

    /// Takes a node's operands away. Returns the nodes that it read.
    fn disconnect(&mut self, reader: NodeId) -> Vec<NodeId> {
        let operands = std::mem::take(&mut self.node_mut(reader).operands);
        let mut sources = Vec::new();
        for (operand, Value { node, result }) in operands.into_iter().enumerate() {
            self.node_mut(node).uses.remove(&Use {
                result,
                reader,
                operand,
            });
            sources.push(node);
        }
        sources
    }

    pub fn set_type(&mut self, value: Value, ty: TensorType) {
        self.node_mut(value.node).results[value.result] = ty;
    }

    pub fn node(&self, id: NodeId) -> &Node {
        self.nodes[id.0].as_ref().expect("the node was removed")
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.revision += 1;
        self.nodes[id.0].as_mut().expect("the node was removed")
    }

    /// A number that changes whenever a node does.
    pub fn revision(&self) -> usize {
        self.revision
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.nodes[id.0].is_some()
    }

    /// In the order that they were added.
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        self.node_ids_from(NodeId(0))
    }

    pub fn node_ids_from(&self, start: NodeId) -> impl Iterator<Item = NodeId> {
        (start.0..self.nodes.len())
            .map(NodeId)
            .filter(|&id| self.contains(id))
    }

    /// The id that the next node will get.
    pub fn next_id(&self) -> NodeId {
        NodeId(self.nodes.len())
    }

    pub fn node_count(&self) -> usize {
        self.node_count
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.node(value.node).results[value.result]
    }

    pub fn results(&self, id: NodeId) -> impl Iterator<Item = Value> + Clone + use<> {
        (0..self.node(id).results.len()).map(move |result| Value { node: id, result })
    }

    /// The types of a node's operands, then of its results.
    pub fn port_types(&self, id: NodeId) -> Vec<&TensorType> {
        self.operands(id)
            .into_iter()
            .chain(self.results(id))
            .map(|value| self.ty(value))
            .collect()
    }

    /// Whether the size of an operand or of a result arrives at run time.
    pub fn has_ranged_port(&self, id: NodeId) -> bool {
        self.port_types(id).iter().any(|ty| ty.is_ranged())
    }

    /// Whether a node's results differ with a run's sizes, even if its operands are constant.
    pub fn depends_on_sizes(&self, id: NodeId) -> bool {
        let node = self.node(id);
        matches!(node.op, Op::Sizes(_) | Op::RangedView(_))
            || matches!(&node.op, Op::Attention(attention) if attention.is_ranged())
            || node.results.iter().any(TensorType::is_ranged)
    }

    /// Whether this is an extension's result whose size is not settled yet.
    pub fn is_open(&self, value: Value) -> bool {
        matches!(&self.node(value.node).op, Op::Extension(call) if call.is_open(value.result))
    }

    /// Whether a run can end in an error.
    pub fn can_fail(&self) -> bool {
        self.nodes.iter().flatten().any(|node| node.op.can_fail())
    }

    pub fn constant(&self, value: Value) -> Option<&Data> {
        match &self.node(value.node).op {
            Op::Constant(data) => Some(data),
            _ => None,
        }
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.constant(value).is_some()
    }

    /// The name and value of each input, in order.
    pub fn inputs(&self) -> Vec<(&str, Value)> {
        self.inputs
            .iter()
            .map(|&id| (self.node(id).name.as_str(), id.into()))
            .collect()
    }

    /// The name and value of each output, in order.
    pub fn outputs(&self) -> Vec<(&str, Value)> {
        self.outputs
            .iter()
            .map(|&id| (self.node(id).name.as_str(), self.first_operand(id)))
            .collect()
    }

    /// The inputs without their names.
    pub fn input_values(&self) -> Vec<Value> {
        self.inputs().into_iter().map(|(_, value)| value).collect()
    }

    /// The outputs without their names.
    pub fn output_values(&self) -> Vec<Value> {
        self.outputs().into_iter().map(|(_, value)| value).collect()
    }

    /// Each state, and what a run stores in it.
    pub fn states(&self) -> Vec<(Value, Value)> {
        self.states
            .iter()
            .zip(&self.stores)
            .map(|(&state, &store)| (state.into(), self.first_operand(store)))
            .collect()
    }

    pub(super) fn stores_each_state(&self) -> bool {
        self.states.len() == self.stores.len()
    }

    /// What a state holds before the first run.
    pub fn initial(&self, state: Value) -> &Data {
        let Op::State(data) = &self.node(state.node).op else {
            unreachable!("only a state has initial data")
        };
        data
    }

    pub fn operands(&self, id: NodeId) -> Vec<Value> {
        self.node(id).operands.clone()
    }

    /// The first operand of a node that has one.
    pub fn first_operand(&self, id: NodeId) -> Value {
        self.node(id).operands[0]
    }

    /// Whether `value` is read more than once, by one node or by several.
    pub fn is_shared(&self, value: Value) -> bool {
        self.uses(value).nth(1).is_some()
    }

    /// Each node that reads `value`, with the number of that operand. The newest comes first.
    pub fn uses(&self, value: Value) -> impl Iterator<Item = (NodeId, usize)> {
        let first_use = |result| Use {
            result,
            reader: NodeId(0),
            operand: 0,
        };
        let of_result = first_use(value.result)..first_use(value.result + 1);
        let edges = self.node(value.node).uses.range(of_result);
        edges.rev().map(|edge| (edge.reader, edge.operand))
    }
}
