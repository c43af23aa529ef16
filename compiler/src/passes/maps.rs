//! Makes one map of a chain of them, and literals of lone numbers.

use super::Patch;
use crate::ir::{Expr, Graph, NodeId, Op, Scalar, Value};

/// How far the back ends want maps to be fused.
#[derive(Clone, Copy)]
pub struct MapLimits {
    pub max_operands: usize,
    /// Whether a map, the second node, is faster if it does not absorb the map that makes one of its operands, the first.
    pub keeps_apart: fn(&Graph, NodeId, NodeId) -> bool,
}

impl MapLimits {
    pub const NONE: Self = Self {
        max_operands: usize::MAX,
        keeps_apart: |_, _, _| false,
    };
}

/// Well within what the text form reads back.
const MAX_TERMS: usize = 90;

/// The map's patch, with each operand listed once and none that is not read. It is `None` if those
/// left do not span the result.
fn patch(
    graph: &Graph,
    id: NodeId,
    expr: &Expr,
    operands: &[Value],
    limits: MapLimits,
) -> Option<Patch> {
    let mut kept: Vec<(Value, Option<usize>)> = Vec::new();
    let mut numbers = vec![0; operands.len()];
    for (index, &operand) in operands
        .iter()
        .enumerate()
        .filter(|(index, _)| !expr.readings(*index).is_empty())
    {
        let reading = (operand, expr.picked_axis(index));
        numbers[index] = kept
            .iter()
            .position(|it| *it == reading)
            .unwrap_or(kept.len());
        kept.extend((numbers[index] == kept.len()).then_some(reading));
    }
    let shapes = kept
        .iter()
        .map(|&(operand, axis)| graph.ty(operand).picked_shape(axis));
    let spanned = shapes
        .into_iter()
        .try_fold(Vec::new(), |all, own| crate::ir::broadcast(&all, &own))?;
    (spanned == graph.ty(id.into()).shape && kept.len() <= limits.max_operands).then(|| Patch {
        op: Op::Map(expr.renumbered(&|index| numbers[index])),
        operands: kept.into_iter().map(|(operand, _)| operand).collect(),
    })
}

pub(super) fn inline_numbers(graph: &Graph, id: NodeId, limits: MapLimits) -> Option<Patch> {
    let (Op::Map(expr), operands) = (&graph.node(id).op, graph.operands(id)) else {
        return None;
    };
    let number = |(index, &operand): (usize, &Value)| {
        let data = graph
            .constant(operand)
            .filter(|_| graph.ty(operand).count() == 1 && expr.picked_axis(index).is_none())?;
        let value = data.scalars(graph.ty(operand).element)[0];
        (!matches!(value, Scalar::Float(real) if !real.is_finite())).then_some((index, value))
    };
    let numbers: Vec<_> = operands.iter().enumerate().filter_map(number).collect();
    let inlined = numbers.iter().fold(expr.clone(), |expr, &(index, value)| {
        expr.substituted(index, &Expr::Literal(value))
    });
    patch(graph, id, &inlined, &operands, limits).filter(|_| !numbers.is_empty())
}

pub fn fuse_maps(graph: &mut Graph, limits: MapLimits) {
    for id in graph.schedule() {
        while let Some(Patch { op, operands }) =
            (0..graph.operands(id).len()).find_map(|index| absorb(graph, id, index, limits))
        {
            graph.replace(id, op, &operands);
        }
    }
}

/// The map `id` with the map that makes its operand `index` written in.
fn absorb(graph: &Graph, id: NodeId, index: usize, limits: MapLimits) -> Option<Patch> {
    let (Op::Map(outer), mut operands) = (&graph.node(id).op, graph.operands(id)) else {
        return None;
    };
    let (value, ty) = (operands[index], graph.ty(operands[index]));
    let Op::Map(inner) = &graph.node(value.node).op else {
        return None;
    };
    let readings = outer.readings(index);
    // Otherwise the inner map would be computed more often than before.
    let is_private =
        graph.uses(value).nth(1).is_none() && ty.count() == graph.ty(id.into()).count();
    let is_cheap = readings.len() == 1 || inner.unsaturated().terms() <= 3;
    let terms = outer.terms() + readings.len() * inner.terms();
    if !is_private || !is_cheap || readings.iter().any(Option::is_some) || terms > MAX_TERMS {
        return None;
    }
    if (limits.keeps_apart)(graph, value.node, id) {
        return None;
    }
    let shifted = inner.renumbered(&|own| own + operands.len());
    let stored = if ty.element.size() < 4 {
        shifted.clamp(ty.element.range().into())
    } else {
        shifted
    };
    operands.extend(graph.operands(value.node));
    patch(
        graph,
        id,
        &outer.substituted(index, &stored),
        &operands,
        limits,
    )
}
