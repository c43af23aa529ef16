use std::collections::HashMap;

use super::{evaluate_node, is_affordable};
use crate::ir::{Data, Graph, NodeId, Value};
use crate::limits::Folding;

/// Generous, since the model is refused without the value.
const FREE_BYTES: usize = 1 << 24;

/// Evaluates on demand what depends on no input, for importers that need a value to find a shape.
#[derive(Default)]
pub struct Folder {
    /// `None` for a node that is not constant.
    known: HashMap<NodeId, Option<Vec<Data>>>,
    pub(crate) folding: Folding,
}

impl Folder {
    pub fn constant(&mut self, graph: &Graph, value: Value) -> Option<Data> {
        // A stack of our own, since a chain of nodes may be longer than the call stack is deep.
        let mut pending = vec![value.node];
        while let Some(&id) = pending.last() {
            let operands = graph.operands(id);
            if let Some(operand) = operands
                .iter()
                .find(|operand| !self.known.contains_key(&operand.node))
            {
                pending.push(operand.node);
                continue;
            }
            pending.pop();
            if !self.known.contains_key(&id) {
                let results = self.evaluate(graph, id, &operands);
                self.known.insert(id, results);
            }
        }
        self.get(value).cloned()
    }

    /// `None` unless all operands are constant and the work is within the limits.
    fn evaluate(&mut self, graph: &Graph, id: NodeId, operands: &[Value]) -> Option<Vec<Data>> {
        let mut data = Vec::new();
        for &operand in operands {
            data.push(self.get(operand)?.clone());
        }
        if !is_affordable(graph, id, FREE_BYTES) || !self.folding.take(graph, id) {
            return None;
        }
        evaluate_node(graph, id, &data.iter().collect::<Vec<_>>()).ok()
    }

    fn get(&self, value: Value) -> Option<&Data> {
        self.known[&value.node].as_ref()?.get(value.result)
    }
}
