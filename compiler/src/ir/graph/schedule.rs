//! The order in which a graph's nodes run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::{Graph, NodeId, Value};
use crate::ir::{Data, Op, TensorType};

impl Graph {
    /// The nodes in running order: a topological sort with inputs and states first, outputs and
    /// stores last, and otherwise older nodes first. Nodes on a cycle are missing.
    pub fn schedule(&self) -> Vec<NodeId> {
        let key = |id| {
            let node = self.node(id);
            Reverse((!node.op.is_source(), node.op.is_sink(), node.age, id))
        };
        let mut waiting = vec![0; self.nodes.len()];
        let mut ready = BinaryHeap::new();
        let mut after_measures: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in self.node_ids() {
            waiting[id.0] = self.node(id).operands.len();
            for measure in self.awaited_measures(id) {
                waiting[id.0] += 1;
                after_measures.entry(measure).or_default().push(id);
            }
            if waiting[id.0] == 0 {
                ready.push(key(id));
            }
        }
        let mut order = Vec::with_capacity(self.node_count());
        while let Some(Reverse((.., id))) = ready.pop() {
            order.push(id);
            let readers = self.node(id).uses.iter().map(|edge| edge.reader);
            for next in readers.chain(after_measures.remove(&id).unwrap_or_default()) {
                waiting[next.0] -= 1;
                if waiting[next.0] == 0 {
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
        let value = self.add(self.node(reader).name.clone(), op, operands, ty);
        self.run_before(value.node, reader);
        value
    }

    /// Gives a node the age of `reader`.
    pub(crate) fn run_before(&mut self, id: NodeId, reader: NodeId) {
        self.node_mut(id).age = self.node(reader).age;
    }

    /// [`Self::add_before`] for a constant.
    pub fn add_constant_before(&mut self, reader: NodeId, data: Data, ty: TensorType) -> Value {
        self.add_before(reader, Op::Constant(data), &[], ty)
    }
}
