//! Keeps the end of a run from overwriting what it still needs.

use nnbake_compiler::ir::{Graph, NodeId, Op, View, signed_strides};
use nnbake_compiler::passes::Patch;

/// Gives an output or a store a copy of any state that it reads, since the stores overwrite the
/// states one by one.
pub(super) fn copy_state(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let op = &graph.node(id).op;
    if !op.is_sink() {
        return None;
    }
    let value = graph.first_operand(id);
    if !matches!(graph.node(graph.origin(value).node).op, Op::State(_)) {
        return None;
    }
    let op = op.clone();
    let ty = graph.ty(value).clone();
    let copy = Op::View(View {
        offset: 0,
        strides: signed_strides(&ty.shape),
    });
    Some(Patch {
        op,
        operands: vec![graph.add_before(id, copy, &[value], ty)],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::each_node;

    #[test]
    fn an_output_gets_a_copy_of_a_state_and_a_store_of_an_input_gets_none() {
        let copied = "%x: f32[2] = input
            %last: f32[2] = state values=[1, 2]
            %copy: f32[2] = view %last strides=[1]
            output %copy
            store %x";
        assert_rewrites(
            each_node(copy_state),
            "%x: f32[2] = input
            %last: f32[2] = state values=[1, 2]
            output %last
            store %x",
            copied,
        );
        assert_keeps(each_node(copy_state), copied);
    }
}
