//! The nodes, and the edges from each result to the operands that read it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::PathBuf;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::stable_graph::{NodeIndex, StableDiGraph};
use petgraph::visit::{EdgeRef, NodeIndexable};

use super::{Data, Op, OpenDimension, TensorType, signed_strides};
use crate::limits::shortened;

pub type NodeId = NodeIndex;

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
}

/// The target's operand number `operand` is the source's result number `result`.
#[derive(Clone, Copy, Debug)]
struct Edge {
    result: usize,
    operand: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    dag: StableDiGraph<Node, Edge>,
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
    states: Vec<NodeId>,
    stores: Vec<NodeId>,
    next_age: usize,
    /// The files that it was read from, for cargo to watch.
    pub sources: Vec<PathBuf>,
    /// The size of the model in those files, which some limits grow with.
    pub(crate) file_bytes: usize,
    /// The inputs' dimensions that the file leaves open, unless `input_shapes` gave them.
    pub open_dimensions: Vec<OpenDimension>,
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
        self.dag[id].results.push(ty);
        Value {
            node: id,
            result: self.dag[id].results.len() - 1,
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
        let id = self.dag.add_node(Node {
            name,
            op,
            results,
            age: self.next_age,
        });
        self.next_age += 1;
        match self.dag[id].op {
            Op::Input => self.inputs.push(id),
            Op::Output => self.outputs.push(id),
            Op::State(_) => self.states.push(id),
            Op::Store => self.stores.push(id),
            _ => {}
        }
        self.connect(id, operands);
        id
    }

    /// Computes a node's results in another way. Whatever only it needed is removed.
    pub fn replace(&mut self, id: NodeId, op: Op, operands: &[Value]) {
        let old: Vec<_> = self
            .dag
            .edges_directed(id, Incoming)
            .map(|edge| (edge.id(), edge.source()))
            .collect();
        for &(edge, _) in &old {
            self.dag.remove_edge(edge);
        }
        self.dag[id].op = op;
        self.connect(id, operands);
        self.remove_unused(old.into_iter().map(|(_, source)| source).collect());
    }

    /// Has every reader of one node read another instead, and removes the first.
    pub fn redirect(&mut self, from: NodeId, to: NodeId) {
        let edges: Vec<_> = self
            .dag
            .edges_directed(from, Outgoing)
            .map(|edge| (edge.target(), *edge.weight()))
            .collect();
        for (reader, edge) in edges {
            self.dag.add_edge(to, reader, edge);
        }
        self.dag.remove_node(from);
    }

    /// Removes those of `candidates` that nothing reads, and then whatever only they read.
    pub fn remove_unused(&mut self, mut candidates: Vec<NodeId>) {
        while let Some(id) = candidates.pop() {
            let removable = self
                .dag
                .node_weight(id)
                .is_some_and(|node| !node.op.is_source() && !node.op.is_sink());
            if removable && self.dag.edges_directed(id, Outgoing).next().is_none() {
                candidates.extend(self.dag.neighbors_directed(id, Incoming));
                self.dag.remove_node(id);
            }
        }
    }

    fn connect(&mut self, id: NodeId, operands: &[Value]) {
        for (operand, value) in operands.iter().enumerate() {
            self.dag.add_edge(
                value.node,
                id,
                Edge {
                    result: value.result,
                    operand,
                },
            );
        }
    }

    pub fn set_type(&mut self, value: Value, ty: TensorType) {
        self.dag[value.node].results[value.result] = ty;
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.dag[id]
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.dag.contains_node(id)
    }

    /// In no particular order.
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        self.dag.node_indices()
    }

    pub fn node_count(&self) -> usize {
        self.dag.node_count()
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.dag[value.node].results[value.result]
    }

    pub fn results(&self, id: NodeId) -> impl Iterator<Item = Value> + Clone + use<> {
        (0..self.dag[id].results.len()).map(move |result| Value { node: id, result })
    }

    /// The types of a node's operands, then of its results.
    pub fn port_types(&self, id: NodeId) -> Vec<&TensorType> {
        self.operands(id)
            .into_iter()
            .chain(self.results(id))
            .map(|value| self.ty(value))
            .collect()
    }

    /// Whether this is an extension's result whose size is not settled yet.
    pub fn is_open(&self, value: Value) -> bool {
        matches!(&self.dag[value.node].op, Op::Extension(call) if call.is_open(value.result))
    }

    /// Whether a run can end in an error.
    pub fn can_fail(&self) -> bool {
        self.dag.node_weights().any(|node| node.op.can_fail())
    }

    pub fn constant(&self, value: Value) -> Option<&Data> {
        match &self.dag[value.node].op {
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
            .map(|&id| (self.dag[id].name.as_str(), id.into()))
            .collect()
    }

    /// The name and value of each output, in order.
    pub fn outputs(&self) -> Vec<(&str, Value)> {
        self.outputs
            .iter()
            .map(|&id| (self.dag[id].name.as_str(), self.first_operand(id)))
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
        let Op::State(data) = &self.dag[state.node].op else {
            unreachable!("only a state has initial data")
        };
        data
    }

    pub fn operands(&self, id: NodeId) -> Vec<Value> {
        let mut edges: Vec<_> = self.dag.edges_directed(id, Incoming).collect();
        edges.sort_by_key(|edge| edge.weight().operand);
        edges
            .iter()
            .map(|edge| Value {
                node: edge.source(),
                result: edge.weight().result,
            })
            .collect()
    }

    /// The first operand of a node that has one.
    pub fn first_operand(&self, id: NodeId) -> Value {
        self.operands(id)[0]
    }

    /// Whether `value` is read more than once, by one node or by several.
    pub fn is_shared(&self, value: Value) -> bool {
        self.uses(value).nth(1).is_some()
    }

    /// Each node that reads `value`, with the number of that operand.
    pub fn uses(&self, value: Value) -> impl Iterator<Item = (NodeId, usize)> {
        let edges = self.dag.edges_directed(value.node, Outgoing);
        edges
            .filter(move |edge| edge.weight().result == value.result)
            .map(|edge| (edge.target(), edge.weight().operand))
    }

    /// The value whose bytes this one is, behind any aliases.
    pub fn origin(&self, mut value: Value) -> Value {
        while self.dag[value.node].op.is_alias() {
            value = self.first_operand(value.node);
        }
        value
    }

    /// The byte of its operand at which a view starts, if it is contiguous and so needs no copy. A
    /// view of a state does need one, since the state changes.
    pub fn slice_offset(&self, id: NodeId) -> Option<usize> {
        let Op::View(view) = &self.node(id).op else {
            return None;
        };
        let ty = self.ty(id.into());
        let mut axes = ty
            .shape
            .iter()
            .zip(&view.strides)
            .zip(signed_strides(&ty.shape));
        let is_contiguous = axes.all(|((&extent, &stride), dense)| extent == 1 || stride == dense);
        let source = self.origin(self.first_operand(id));
        let is_state = matches!(self.node(source.node).op, Op::State(_));
        (is_contiguous && !is_state).then(|| view.offset * ty.element.size())
    }

    /// The one node that reads a value, if it has that as its first operand and nowhere else.
    pub fn only_reader(&self, value: Value) -> Option<NodeId> {
        let mut uses = self.uses(value);
        let (reader, operand) = uses.next()?;
        (operand == 0 && uses.next().is_none()).then_some(reader)
    }

    /// For each value that is neither a constant nor an alias, the steps and sinks that read it,
    /// directly or through aliases.
    pub fn readers_by_origin(&self) -> BTreeMap<Value, Vec<NodeId>> {
        let mut readers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in self.node_ids() {
            if self.dag[id].op.is_alias() {
                continue;
            }
            for operand in self.operands(id) {
                let origin = self.origin(operand);
                if !self.is_constant(origin) {
                    readers.entry(origin).or_default().push(id);
                }
            }
        }
        readers
    }

    /// The nodes in running order: a topological sort with inputs and states first, outputs and
    /// stores last, and otherwise older nodes first. Nodes on a cycle are missing.
    pub fn schedule(&self) -> Vec<NodeId> {
        let key = |id| {
            let node: &Node = &self.dag[id];
            Reverse((!node.op.is_source(), node.op.is_sink(), node.age, id))
        };
        let mut waiting = vec![0; self.dag.node_bound()];
        let mut ready = BinaryHeap::new();
        for id in self.dag.node_indices() {
            waiting[id.index()] = self.dag.edges_directed(id, Incoming).count();
            if waiting[id.index()] == 0 {
                ready.push(key(id));
            }
        }
        let mut order = Vec::with_capacity(self.node_count());
        while let Some(Reverse((.., id))) = ready.pop() {
            order.push(id);
            for next in self.dag.neighbors_directed(id, Outgoing) {
                waiting[next.index()] -= 1;
                if waiting[next.index()] == 0 {
                    ready.push(key(next));
                }
            }
        }
        order
    }

    /// Adds a node with the name and the age of `reader`, so that it runs just before that one.
    pub fn add_before(
        &mut self,
        reader: NodeId,
        op: Op,
        operands: &[Value],
        ty: TensorType,
    ) -> Value {
        let value = self.add(self.dag[reader].name.clone(), op, operands, ty);
        self.dag[value.node].age = self.dag[reader].age;
        value
    }

    /// [`Self::add_before`] for a constant.
    pub fn add_constant_before(&mut self, reader: NodeId, data: Data, ty: TensorType) -> Value {
        self.add_before(reader, Op::Constant(data), &[], ty)
    }

    /// Whether this is a linear layer that [is wide](super::LinearLayer::is_wide).
    pub fn is_wide_layer(&self, id: NodeId) -> bool {
        self.linear_layer(id).is_some_and(|layer| layer.is_wide())
    }

    /// The multiply-accumulates of a convolution or matrix product, counting padding.
    pub fn macs(&self, id: NodeId) -> u64 {
        self.linear_layer(id).map_or(0, |layer| {
            self.ty(layer.result()).count() as u64 * layer.depth() as u64
        })
    }
}
