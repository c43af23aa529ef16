//! Constant folding.

use super::{Patch, rewrite};
use crate::eval::{evaluate_node, is_affordable};
use crate::ir::{Graph, NodeId, Op};
use crate::limits::Folding;

/// A result of this size is folded even if it is much larger than its operands.
const FREE_BYTES: usize = 1 << 16;

/// Replaces each node whose operands are all constant by its result, as far as the limit on that
/// work allows.
pub fn fold_constants(graph: &mut Graph) {
    let mut folding = Folding::default();
    rewrite(graph, |graph, id| fold_constant(graph, id, &mut folding));
}

fn fold_constant(graph: &Graph, id: NodeId, folding: &mut Folding) -> Option<Patch> {
    if graph.is_constant(id.into()) || graph.node(id).results.len() != 1 {
        return None;
    }
    let mut operands = Vec::new();
    for operand in graph.operands(id) {
        operands.push(graph.constant(operand)?);
    }
    if !is_affordable(graph, id, FREE_BYTES) || !folding.take(graph, id) {
        return None;
    }
    let result = evaluate_node(graph, id, &operands).ok()?.pop()?;
    Some(Patch {
        op: Op::Constant(result),
        operands: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn a_chain_of_constant_nodes_becomes_one_constant() {
        assert_rewrites(
            fold_constants,
            "%c: i32[2] = const values=[1, 2]
            %a: i32[2] = map %c { x0 * 3 }
            %y: i32[2] = view %a strides=[-1] offset=1
            output %y",
            "%y: i32[2] = const values=[6, 3]
            output %y",
        );
    }

    #[test]
    fn a_large_broadcast_stays() {
        assert_keeps(
            fold_constants,
            "%c: i32[1] = const values=[1]
            %y: i32[20000] = view %c strides=[0]
            output %y",
        );
    }
}
