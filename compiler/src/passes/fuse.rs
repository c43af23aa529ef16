//! Folds a node into the one that feeds it, which saves a trip over the tensor between them.

use super::Patch;
use crate::formulas::Addition;
use crate::ir::{Expr, Graph, NodeId, Op, UnaryOp, Value};

/// The node that makes `value`, as a patch for `reader`, if nothing else reads the value and both
/// have the same kind of result.
fn absorb(graph: &Graph, value: Value, reader: NodeId) -> Option<Patch> {
    let (own, readers) = (graph.ty(value), graph.ty(reader.into()));
    let alike = own.element == readers.element && own.shape == readers.shape;
    (alike && graph.uses(value).nth(1).is_none()).then(|| Patch {
        op: graph.node(value.node).op.clone(),
        operands: graph.operands(value.node),
    })
}

pub(super) fn fuse_clamp(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::Map(Expr::Unary(UnaryOp::Clamp(bounds), clamped)) = &graph.node(id).op else {
        return None;
    };
    let (&[input], Expr::Operand(0)) = (&graph.operands(id)[..], &**clamped) else {
        return None;
    };
    let patch = absorb(graph, input, id).filter(|_| !graph.is_wide_layer(input.node))?;
    Some(Patch {
        op: patch.op.clamped(*bounds)?,
        ..patch
    })
}

/// Makes a border the padding of the convolution that reads it.
pub(super) fn fuse_border(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let (Op::Conv(conv), mut operands) = (&graph.node(id).op, graph.operands(id)) else {
        return None;
    };
    let Op::Border { padding, zero } = graph.node(operands[0].node).op else {
        return None;
    };
    let mut conv = conv.clone();
    for (own, more) in conv
        .window
        .padding
        .as_flattened_mut()
        .iter_mut()
        .zip(padding.as_flattened())
    {
        *own += more;
    }
    operands[0] = graph.operands(operands[0].node)[0];
    let is_neutral = zero
        == conv
            .epilogue
            .requantization
            .as_ref()
            .map_or(0, |it| it.input_zero);
    is_neutral.then_some(Patch {
        op: Op::Conv(conv),
        operands,
    })
}

/// Moves the sum of a layer and another tensor into the layer's epilogue.
pub(super) fn fuse_residual(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::Map(expr) = &graph.node(id).op else {
        return None;
    };
    let [first, second] = graph.operands(id)[..] else {
        return None;
    };
    let result = graph.ty(id.into());
    let addition = Addition::recognize(
        expr,
        [first, second].map(|term| graph.ty(term).element),
        result.element,
    )?;
    let fuse = |layer, residual, addition: Addition| {
        let mut patch =
            absorb(graph, layer, id).filter(|_| graph.ty(residual).shape == result.shape)?;
        let epilogue = patch
            .op
            .epilogue_mut()
            .filter(|epilogue| epilogue.residual.is_none())?;
        // Only the kernels over packed weights take a residual.
        let packed = patch.operands[1..]
            .iter()
            .all(|&operand| graph.constant(operand).is_some());
        if !packed || !addition.can_follow(epilogue) {
            return None;
        }
        epilogue.residual = Some(addition.formula());
        patch.operands.push(residual);
        Some(patch)
    };
    fuse(second, first, addition.swapped()).or_else(|| fuse(first, second, addition))
}
