use super::{Patch, rewrite};
use crate::eval::{evaluate_node, is_affordable};
use crate::ir::{Graph, NodeId, Op};
use crate::limits::Folding;

/// What may be added to the binary to save a run some work.
const FREE_BYTES: usize = 1 << 16;

/// Replaces each node whose operands are all constant by its result, as far as the limit on that work allows.
pub fn fold_constants(graph: &mut Graph) {
    let mut folding = Folding::default();
    rewrite(graph, |graph, id| fold_constant(graph, id, &mut folding));
}

fn fold_constant(graph: &Graph, id: NodeId, folding: &mut Folding) -> Option<Patch> {
    if graph.constant(id.into()).is_some() {
        return None;
    }
    let operands = graph
        .operands(id)
        .into_iter()
        .map(|value| graph.constant(value));
    let operands: Vec<_> = operands
        .collect::<Option<_>>()
        .filter(|_| is_affordable(graph, id, FREE_BYTES))?;
    if graph.node(id).results.len() != 1 || !folding.take(graph, id) {
        return None;
    }
    let [result] = evaluate_node(graph, id, &operands).ok()?.try_into().ok()?;
    Some(Patch {
        op: Op::Constant(result),
        operands: Vec::new(),
    })
}
