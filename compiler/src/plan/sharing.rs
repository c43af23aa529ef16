//! Values that lie inside others, which saves copying them.

use std::collections::HashMap;

use super::Location;
use crate::ir::{Graph, NodeId, Op, TensorType, Value, signed_strides};

pub(super) const DENSE: Location = Location { offset: 0, pitches: None };

/// By a concatenation and one of its operands: where that starts. Only a part that is one run of the
/// whole can lie in it.
pub(super) type Parts = HashMap<(NodeId, usize), usize>;

pub(super) fn parts(graph: &Graph, steps: &[NodeId]) -> Parts {
    let mut parts = HashMap::new();
    for &id in steps {
        if matches!(graph.node(id).op, Op::Concat { axis } if graph.ty(id.into()).around(axis)[0] == 1) {
            let mut start = 0;
            for (operand, part) in graph.operands(id).into_iter().enumerate() {
                parts.insert((id, operand), start);
                start += graph.ty(part).bytes();
            }
        }
    }
    parts
}

/// The later value that `value` can be written straight into, and its place there.
pub(super) fn enclosing(
    graph: &Graph,
    value: Value,
    parts: &Parts,
    takes_pitches: bool,
    ends_group: bool,
) -> Option<(Value, Location)> {
    enclosing_border(graph, value, ends_group)
        .filter(|_| takes_pitches)
        .or_else(|| enclosing_concat(graph, value, parts))
}

/// Tuned convolutions can write and read rows that do not touch; other operators cannot.
fn enclosing_border(graph: &Graph, value: Value, ends_group: bool) -> Option<(Value, Location)> {
    let is_conv = |id| matches!(graph.node(id).op, Op::Conv(_)) && !graph.is_wide_layer(id);
    let takes_pitches = |(id, operand)| match graph.node(id).op {
        Op::Conv(_) => is_conv(id) && (operand == 0 || operand == 3),
        Op::Border { .. } => true,
        _ => false,
    };
    let writer = if ends_group { graph.operands(value.node)[0].node } else { value.node };
    if !(is_conv(value.node) || is_conv(writer)) || !graph.uses(value).all(takes_pitches) {
        return None;
    }
    graph.uses(value).find_map(|(id, _)| match graph.node(id).op {
        Op::Border { padding: [[top, _], [left, _]], .. } => {
            Some((id.into(), inside_border(graph.ty(id.into()), [top, left])))
        }
        _ => None,
    })
}

pub(super) fn inside_border(bordered: &TensorType, [top, left]: [usize; 2]) -> Location {
    let pixel = bordered.shape[3] * bordered.element.size();
    let row = bordered.shape[2] * pixel;
    Location { offset: top * row + left * pixel, pitches: Some([bordered.shape[1] * row, row]) }
}

fn enclosing_concat(graph: &Graph, value: Value, parts: &Parts) -> Option<(Value, Location)> {
    // Looking past a few reshapes finds what converters write, and keeps a chain of them linear.
    let mut names = vec![value];
    for _ in 0..2 {
        let aliases =
            names.iter().flat_map(|&name| graph.uses(name)).filter(|&(id, _)| graph.node(id).op.is_alias());
        names = aliases.map(|(id, _)| id.into()).chain([value]).collect();
    }
    let mut uses = names.into_iter().flat_map(|name| graph.uses(name));
    uses.find_map(|it| Some((it.0.into(), Location { offset: *parts.get(&it)?, pitches: None })))
}

/// Where in its operand a view starts, if it is one run of that. State changes under its views.
pub(crate) fn slice_offset(graph: &Graph, id: NodeId) -> Option<usize> {
    let Op::View(view) = &graph.node(id).op else { return None };
    let (ty, source) = (graph.ty(id.into()), graph.origin(graph.operands(id)[0]));
    let mut axes = ty.shape.iter().zip(&view.strides).zip(signed_strides(&ty.shape));
    let is_run = axes.all(|((&extent, &stride), dense)| extent == 1 || stride == dense);
    (is_run && !matches!(graph.node(source.node).op, Op::State(_))).then(|| view.offset * ty.element.size())
}
