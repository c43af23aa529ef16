//! Computes once what the graph computes twice.

use std::collections::HashMap;

use crate::ir::{Graph, NodeId, Op, Value};

/// Larger constants are seldom equal, and the back ends share those that are.
const MAX_CONSTANT_BYTES: usize = 2048;

pub(super) fn merge_duplicates(graph: &mut Graph) {
    let mut seen: HashMap<(Vec<Value>, Vec<u8>), Vec<NodeId>> = HashMap::new();
    for id in graph.schedule() {
        let node = graph.node(id);
        let detail = match &node.op {
            Op::Constant(data) if data.bytes().len() <= MAX_CONSTANT_BYTES => data.bytes().to_vec(),
            Op::View(view) => view.offset.to_le_bytes().to_vec(),
            Op::Input
            | Op::Output
            | Op::State(_)
            | Op::Store
            | Op::Constant(_)
            | Op::Extension(_) => {
                continue;
            }
            // Unlike `==`, this tells 0.0 from -0.0.
            Op::Map(expr) => expr.to_string().into_bytes(),
            _ => Vec::new(),
        };
        let alike = seen.entry((graph.operands(id), detail)).or_default();
        match alike.iter().find(|&&other| {
            graph.node(other).op == node.op && graph.node(other).results == node.results
        }) {
            Some(&earlier) => graph.redirect(id, earlier),
            None => alike.push(id),
        }
    }
}
