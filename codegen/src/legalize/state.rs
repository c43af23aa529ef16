//! Keeps the end of a run from overwriting what it still needs.

use nnbake_compiler::ir::{Graph, NodeId, Op, View, signed_strides};
use nnbake_compiler::passes::Patch;

/// Stores overwrite the states one by one, so no output or store may be a state itself.
pub(super) fn copy_state(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let op = Some(&graph.node(id).op).filter(|op| op.is_sink())?.clone();
    let value = Some(graph.operands(id)[0])
        .filter(|&it| matches!(graph.node(graph.origin(it).node).op, Op::State(_)))?;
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
