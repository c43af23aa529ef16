//! Fuses a node with the one that feeds it, which saves a trip over the tensor between them.

use super::Patch;
use crate::formulas::Addition;
use crate::ir::{Expr, Graph, NodeId, Op, UnaryOp, Value};

/// Whether the node that makes `value` can take the place of `reader`: nothing else reads the
/// value, and both have the same element type and shape.
fn can_replace(graph: &Graph, value: Value, reader: NodeId) -> bool {
    let own = graph.ty(value);
    let wanted = graph.ty(reader.into());
    own.element == wanted.element && own.has_shape_of(wanted) && !graph.is_shared(value)
}

/// Moves a clamp into the map, pool or layer before it.
pub(super) fn fuse_clamp(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Expr::Unary(UnaryOp::Clamp(bounds), argument) = graph.node(id).op.as_map()? else {
        return None;
    };
    let [input] = graph.operands(id)[..] else {
        return None;
    };
    let is_plain = **argument == Expr::Operand(0);
    if !is_plain || !can_replace(graph, input, id) || graph.is_wide_layer(input.node) {
        return None;
    }
    Some(Patch {
        op: graph.node(input.node).op.clamped(*bounds)?,
        operands: graph.operands(input.node),
    })
}

/// Makes a border the padding of the convolution that reads it.
pub(super) fn fuse_border(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    let border = layer.input.node;
    let Op::Border { padding, zero } = graph.node(border).op else {
        return None;
    };
    if zero != layer.epilogue.input_zero() {
        return None;
    }
    let mut conv = layer.conv?.clone();
    let sides = conv.window.padding.as_flattened_mut();
    for (side, more) in sides.iter_mut().zip(padding.as_flattened()) {
        *side += more;
    }
    let mut operands = layer.operands();
    operands.input = graph.first_operand(border);
    Some(Patch::layer(Op::Conv(conv), operands))
}

/// Moves the sum of a layer and another tensor into the layer's epilogue.
pub fn fuse_residual(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?;
    let [first, second] = graph.operands(id)[..] else {
        return None;
    };
    let terms = [graph.ty(first).element, graph.ty(second).element];
    let addition = Addition::recognize(expr, terms, graph.ty(id.into()).element)?;
    with_residual(graph, id, second, first, addition.swapped())
        .or_else(|| with_residual(graph, id, first, second, addition))
}

/// The layer that makes `term` as a patch for the map `sum`, with `residual` added.
fn with_residual(
    graph: &Graph,
    sum: NodeId,
    term: Value,
    residual: Value,
    addition: Addition,
) -> Option<Patch> {
    let layer = graph.linear_layer(term.node)?;
    let fits = can_replace(graph, term, sum)
        && graph.ty(residual).has_shape_of(graph.ty(term))
        && layer.residual.is_none()
        && addition.can_follow(layer.epilogue);
    // A back end only has to take a residual where the weights and the bias are constant.
    if !fits || layer.parameters().is_none() {
        return None;
    }
    let mut op = layer.op().clone();
    op.epilogue_mut()?.residual = Some(addition.formula());
    let mut operands = layer.operands();
    operands.residual = Some(residual);
    Some(Patch::layer(op, operands))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::rewrite;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    /// Ends in `%y`, and may use an image `%x`, weights `%w` and a bias `%b`.
    fn graph(statements: &str) -> String {
        format!(
            "%x: f32[1,2,2,1] = input
            %w: f32[1,1,1,1] = const values=[2]
            %b: f32[1] = const values=[1]
            {statements}
            output %y"
        )
    }

    #[test]
    fn a_clamp_fuses_unless_the_unclamped_result_is_needed() {
        let pass = |graph: &mut Graph| rewrite(graph, fuse_clamp);
        let apart = "%a: f32[1,2,2,1] = conv %x, %w, %b
            %y: f32[1,2,2,1] = map %a { clamp(x0, 0, 6) }";
        let fused = "%y: f32[1,2,2,1] = conv %x, %w, %b clamp=[0,6]";
        assert_rewrites(pass, &graph(apart), &graph(fused));
        assert_keeps(pass, &(graph(apart) + "\noutput %a"));
    }

    #[test]
    fn a_border_of_the_zero_point_becomes_padding() {
        let pass = |graph: &mut Graph| rewrite(graph, fuse_border);
        let apart = "%a: f32[1,3,2,1] = border %x pad=[[1,0],[0,0]]
            %y: f32[1,4,2,1] = conv %a, %w, %b pad=[[0,1],[0,0]]";
        let fused = "%y: f32[1,4,2,1] = conv %x, %w, %b pad=[[1,1],[0,0]]";
        assert_rewrites(pass, &graph(apart), &graph(fused));
        assert_keeps(
            pass,
            "%x: i8[1,1,1,1] = input
            %w: i8[1,1,1,1] = const values=[2]
            %b: i32[1] = const values=[1]
            %a: i8[1,2,1,1] = border %x pad=[[1,0],[0,0]] zero=0
            %y: i8[1,2,1,1] = conv %a, %w, %b zero_points=[5,0,0] multipliers=[[1073741824,0]]
            output %y",
        );
    }

    #[test]
    fn a_sum_becomes_a_residual_unless_it_broadcasts() {
        let pass = |graph: &mut Graph| rewrite(graph, fuse_residual);
        let apart = "%a: f32[1,2,2,1] = conv %x, %w, %b
            %y: f32[1,2,2,1] = map %x, %a { x0 + x1 }";
        let fused = "%y: f32[1,2,2,1] = conv %x, %w, %b, %x { x0 + x1 }";
        assert_rewrites(pass, &graph(apart), &graph(fused));
        assert_keeps(pass, &graph(&apart.replace("map %x", "map %b")));
    }
}
