//! Values that lie inside others, which saves copying them.

use std::collections::HashMap;

use super::{Demands, Location};
use crate::ir::{ElementType, Graph, NodeId, Op, TensorType, Value, signed_strides};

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
    demands: &Demands<'_>,
    ends_group: bool,
) -> Option<(Value, Location)> {
    let writer = if ends_group { graph.operands(value.node)[0].node } else { value.node };
    // In a small plan, a map had better lie over its operand.
    let is_loop = !ends_group && demands.traversal.is_none() && is_map_of_long_rows(graph, value);
    let writes_rows = is_tuned_conv(graph, value.node) || is_tuned_conv(graph, writer) || is_loop;
    enclosing_border(graph, value)
        .filter(|_| demands.takes_pitches && writes_rows)
        .or_else(|| enclosing_concat(graph, value, parts))
}

fn is_tuned_conv(graph: &Graph, id: NodeId) -> bool {
    matches!(graph.node(id).op, Op::Conv(_)) && !graph.is_wide_layer(id)
}

/// Maps of bytes may go to kernels that only write one run, and short rows would not fill vectors.
fn is_map_of_long_rows(graph: &Graph, value: Value) -> bool {
    const LEAST_ELEMENTS: usize = 64;

    let ty = graph.ty(value);
    let is_long = matches!(ty.shape[..], [_, _, columns, channels] if columns * channels >= LEAST_ELEMENTS);
    matches!(graph.node(value.node).op, Op::Map(_)) && ty.element == ElementType::F32 && is_long
}

/// Only tuned convolutions and borders can read rows that do not touch.
fn enclosing_border(graph: &Graph, value: Value) -> Option<(Value, Location)> {
    let takes_pitches = |(id, operand)| match graph.node(id).op {
        Op::Conv(_) => is_tuned_conv(graph, id) && (operand == 0 || operand == 3),
        Op::Border { .. } => true,
        _ => false,
    };
    if !graph.uses(value).all(takes_pitches) {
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
