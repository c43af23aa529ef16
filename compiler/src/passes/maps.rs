//! Fuses chains of maps, and turns their single-number operands into literals.

use super::Patch;
use crate::ir::{Expr, Graph, NodeId, Op, Scalar, Value, broadcast};

/// How far the back ends want maps to be fused.
#[derive(Clone, Copy)]
pub struct MapLimits {
    pub max_operands: usize,
    /// Whether `outer` and the map `inner` that makes one of its operands are faster unfused.
    pub keeps_apart: fn(graph: &Graph, inner: NodeId, outer: NodeId) -> bool,
}

impl MapLimits {
    pub const NONE: Self = Self {
        max_operands: usize::MAX,
        keeps_apart: |_, _, _| false,
    };
}

/// Of a fused expression. It is well within what the text form reads back.
const MAX_TERMS: usize = 90;

/// Of an expression that fusing would compute several times.
const MAX_REPEATED_TERMS: usize = 3;

/// A patch that makes the node `id` a map of `expr`, without repeated or unread operands. `None`
/// if too many are left, or if those left do not broadcast to the result's shape.
fn map_patch(
    graph: &Graph,
    id: NodeId,
    expr: &Expr,
    operands: &[Value],
    limits: MapLimits,
) -> Option<Patch> {
    // Each kept operand, with any axis that it is picked along.
    let mut kept: Vec<(Value, Option<usize>)> = Vec::new();
    let mut new_indices = vec![0; operands.len()];
    let mut shape = Vec::new();
    for (index, &operand) in operands.iter().enumerate() {
        let Some(&axis) = expr.readings(index).first() else {
            continue;
        };
        if let Some(earlier) = kept.iter().position(|&other| other == (operand, axis)) {
            new_indices[index] = earlier;
        } else {
            new_indices[index] = kept.len();
            kept.push((operand, axis));
            shape = broadcast(&shape, &graph.ty(operand).picked_shape(axis))?;
        }
    }
    if shape != graph.ty(id.into()).shape || kept.len() > limits.max_operands {
        return None;
    }
    Some(Patch {
        op: Op::Map(expr.renumbered(&|index| new_indices[index])),
        operands: kept.into_iter().map(|(operand, _)| operand).collect(),
    })
}

/// Replaces each constant operand of one element by a literal.
pub(super) fn inline_numbers(graph: &Graph, id: NodeId, limits: MapLimits) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?;
    let operands = graph.operands(id);
    let mut inlined: Option<Expr> = None;
    for (index, &operand) in operands.iter().enumerate() {
        if let Some(number) = literal(graph, operand)
            && expr.picked_axis(index).is_none()
        {
            let so_far = inlined.as_ref().unwrap_or(expr);
            inlined = Some(so_far.substituted(index, &number.into()));
        }
    }
    map_patch(graph, id, &inlined?, &operands, limits)
}

/// The only element of a constant, if it is finite as a literal has to be.
fn literal(graph: &Graph, value: Value) -> Option<Scalar> {
    let data = graph.constant(value)?;
    let ty = graph.ty(value);
    if ty.count() != 1 {
        return None;
    }
    let number = data.scalars(ty.element)[0];
    f64::from(number).is_finite().then_some(number)
}

/// Writes each map into the map that alone reads it, as far as `limits` allow.
pub fn fuse_maps(graph: &mut Graph, limits: MapLimits) {
    for id in graph.schedule() {
        while let Some(Patch { op, operands }) =
            (0..graph.operands(id).len()).find_map(|index| inline_operand(graph, id, index, limits))
        {
            graph.replace(id, op, &operands);
        }
    }
}

/// The map `id`, with the expression of the map that makes its operand `index` written in.
fn inline_operand(graph: &Graph, id: NodeId, index: usize, limits: MapLimits) -> Option<Patch> {
    let outer = graph.node(id).op.as_map()?;
    let mut operands = graph.operands(id);
    let value = operands[index];
    let inner = graph.node(value.node).op.as_map()?;
    let ty = graph.ty(value);

    // None of the inner map's elements may be computed more often than before, unless it is tiny.
    let readings = outer.readings(index);
    let is_broadcast = ty.count() != graph.ty(id.into()).count();
    let is_picked = readings.iter().any(Option::is_some);
    let is_cheap = readings.len() == 1 || inner.unsaturated().terms() <= MAX_REPEATED_TERMS;
    if graph.is_shared(value) || is_broadcast || is_picked || !is_cheap {
        return None;
    }
    let terms = outer.terms() + readings.len() * inner.terms();
    if terms > MAX_TERMS || (limits.keeps_apart)(graph, value.node, id) {
        return None;
    }

    let mut inlined = inner.renumbered(&|own| own + operands.len());
    if ty.element.size() < 4 {
        // Storing the inner result saturated it.
        inlined = inlined.clamp(ty.element.range().into());
    }
    operands.extend(graph.operands(value.node));
    map_patch(
        graph,
        id,
        &outer.substituted(index, &inlined),
        &operands,
        limits,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::rewrite;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    const CHAIN: &str = "%x: i8[4] = input
        %z: i32[4] = input
        %a: i8[4] = map %x { x0 * 100 }
        %y: i32[4] = map %z, %a { x0 + x1 }
        output %y";

    #[test]
    fn a_fused_map_still_saturates_where_it_was_stored() {
        assert_rewrites(
            |graph| fuse_maps(graph, MapLimits::NONE),
            CHAIN,
            "%x: i8[4] = input
            %z: i32[4] = input
            %y: i32[4] = map %z, %x { x0 + clamp(x1 * 100, -128, 127) }
            output %y",
        );
    }

    #[test]
    fn a_second_reader_a_broadcast_or_the_limits_keep_maps_apart() {
        let fuse = |graph: &mut Graph| fuse_maps(graph, MapLimits::NONE);
        assert_keeps(fuse, &format!("{CHAIN}\noutput %a"));
        assert_keeps(fuse, &CHAIN.replace("i8[4]", "i8[1]"));
        let limits = MapLimits {
            max_operands: 1,
            ..MapLimits::NONE
        };
        assert_keeps(|graph| fuse_maps(graph, limits), CHAIN);
    }

    #[test]
    fn a_single_finite_number_becomes_a_literal() {
        let pass = |graph: &mut Graph| {
            rewrite(graph, |graph, id| {
                inline_numbers(graph, id, MapLimits::NONE)
            });
        };
        let product = |number| {
            format!(
                "%x: f32[2] = input
                %c: f32[1] = const values=[{number}]
                %y: f32[2] = map %c, %x {{ x1 * x0 }}
                output %y"
            )
        };
        let inlined = "%x: f32[2] = input
            %y: f32[2] = map %x { x0 * 2.0 }
            output %y";
        assert_rewrites(pass, &product("2"), inlined);
        assert_keeps(pass, &product("inf"));
    }
}
