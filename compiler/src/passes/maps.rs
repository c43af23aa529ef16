//! Makes one map of a chain of them, and literals of lone numbers.

use super::Patch;
use crate::formulas::{Addition, recognize_quantize};
use crate::ir::{Expr, Graph, NodeId, Op, Scalar, Value};
use crate::plan::Loop;

/// With the result, this many operands fill a shader's bindings.
const MAX_OPERANDS: usize = 7;

/// Well within what the text form reads back.
const MAX_TERMS: usize = 90;

/// The map's patch, with each operand listed once and none that is not read. It is `None` if those
/// left do not span the result.
fn patch(graph: &Graph, id: NodeId, expr: &Expr, operands: &[Value]) -> Option<Patch> {
    let mut kept: Vec<(Value, Option<usize>)> = Vec::new();
    let mut numbers = vec![0; operands.len()];
    for (index, &operand) in
        operands.iter().enumerate().filter(|(index, _)| !expr.readings(*index).is_empty())
    {
        let reading = (operand, expr.picked_axis(index));
        numbers[index] = kept.iter().position(|it| *it == reading).unwrap_or(kept.len());
        kept.extend((numbers[index] == kept.len()).then_some(reading));
    }
    let shapes = kept.iter().map(|&(operand, axis)| graph.ty(operand).picked_shape(axis));
    let spanned = shapes.into_iter().try_fold(Vec::new(), |all, own| crate::ir::broadcast(&all, &own))?;
    (spanned == graph.ty(id.into()).shape && kept.len() <= MAX_OPERANDS).then(|| Patch {
        op: Op::Map(expr.renumbered(&|index| numbers[index])),
        operands: kept.into_iter().map(|(operand, _)| operand).collect(),
    })
}

pub(super) fn inline_numbers(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let (Op::Map(expr), operands) = (&graph.node(id).op, graph.operands(id)) else { return None };
    let number = |(index, &operand): (usize, &Value)| {
        let data = graph
            .constant(operand)
            .filter(|_| graph.ty(operand).count() == 1 && expr.picked_axis(index).is_none())?;
        let value = data.scalars(graph.ty(operand).element)[0];
        (!matches!(value, Scalar::Float(real) if !real.is_finite())).then_some((index, value))
    };
    let numbers: Vec<_> = operands.iter().enumerate().filter_map(number).collect();
    let inlined = numbers
        .iter()
        .fold(expr.clone(), |expr, &(index, value)| expr.substituted(index, &Expr::Literal(value)));
    patch(graph, id, &inlined, &operands).filter(|_| !numbers.is_empty())
}

pub(super) fn fuse_maps(graph: &mut Graph) {
    for id in graph.schedule() {
        while let Some(Patch { op, operands }) =
            (0..graph.operands(id).len()).find_map(|index| absorb(graph, id, index))
        {
            graph.replace(id, op, &operands);
        }
    }
}

/// The map `id` with the map that makes its operand `index` written in.
fn absorb(graph: &Graph, id: NodeId, index: usize) -> Option<Patch> {
    let (Op::Map(outer), mut operands) = (&graph.node(id).op, graph.operands(id)) else { return None };
    let (value, ty) = (operands[index], graph.ty(operands[index]));
    let Op::Map(inner) = &graph.node(value.node).op else { return None };
    let readings = outer.readings(index);
    // Otherwise the inner map would be computed more often than before.
    let is_private = graph.uses(value).nth(1).is_none() && ty.count() == graph.ty(id.into()).count();
    let is_cheap = readings.len() == 1 || inner.unsaturated().terms() <= 3;
    let terms = outer.terms() + readings.len() * inner.terms();
    if !is_private || !is_cheap || readings.iter().any(Option::is_some) || terms > MAX_TERMS {
        return None;
    }
    let is_table = |id| Loop::of(graph, id).and_then(|nest| nest.only_byte(graph)).is_some();
    let is_tuned = |id, expr| {
        let is_sum = Addition::read(expr).is_some_and(|sum| sum.scaled.is_some());
        graph.ty(Value::from(id)).element.is_byte()
            && (is_table(id) || is_sum || recognize_quantize(expr).is_some())
    };
    let has_only_tables = operands.iter().all(|&other| other == value || graph.constant(other).is_some());
    let stays_table = is_table(value.node) && has_only_tables && (is_table(id) || operands.len() == 1);
    if !stays_table && (is_tuned(id, outer) || is_tuned(value.node, inner)) {
        return None;
    }
    let shifted = inner.renumbered(&|own| own + operands.len());
    let stored = if ty.element.size() < 4 { shifted.clamp(ty.element.range().into()) } else { shifted };
    operands.extend(graph.operands(value.node));
    patch(graph, id, &outer.substituted(index, &stored), &operands)
}
