//! Makes one of two moves of the same elements, and takes reshapes out of the way of fusion.

use super::Patch;
use crate::ir::{Graph, NodeId, Op, TensorType, Value, View, dense_strides, signed_strides};

fn behind_reshapes(graph: &Graph, mut value: Value) -> Value {
    while graph.node(value.node).op == Op::Reshape {
        value = graph.operands(value.node)[0];
    }
    value
}

fn reshaped(graph: &mut Graph, reader: NodeId, value: Value, shape: &[usize]) -> Value {
    let source = behind_reshapes(graph, value);
    let ty = TensorType::new(graph.ty(source).element, shape);
    if graph.ty(source).shape == shape {
        source
    } else {
        graph.add_before(reader, Op::Reshape, &[source], ty)
    }
}

/// Visits each node once, in order, so that what one rule leaves is there for the next node's.
pub fn simplify_views(graph: &mut Graph) {
    for id in graph.schedule() {
        for rule in [hoist_map, skip_reshapes, compose, unstack] {
            if let Some(Patch { op, operands }) = rule(graph, id) {
                graph.replace(id, op, &operands);
            }
        }
        if let (Op::Reshape, &[source]) = (&graph.node(id).op, &graph.operands(id)[..])
            && source.result == 0
            && graph.ty(source) == graph.ty(id.into())
        {
            graph.redirect(id, source.node);
        }
    }
}

/// Reshapes and views count elements, whatever their shape.
fn skip_reshapes(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let op = Some(&graph.node(id).op).filter(|op| matches!(op, Op::Reshape | Op::View(_)))?;
    let (operand, source) = (
        graph.operands(id)[0],
        behind_reshapes(graph, graph.operands(id)[0]),
    );
    (source != operand).then(|| Patch {
        op: op.clone(),
        operands: vec![source],
    })
}

/// Has a map work in the shape of the layer or map before it, which can then absorb it.
fn hoist_map(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let (Op::Map(expr), operands) = (&graph.node(id).op, graph.operands(id)) else {
        return None;
    };
    let result = graph.ty(id.into());
    let is_made = |&(operand, source): &(Value, Value)| {
        source != operand
            && graph.ty(source).count() == result.count()
            && matches!(
                graph.node(source.node).op,
                Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) | Op::Map(_)
            )
    };
    let (_, source) = operands
        .iter()
        .map(|&operand| (operand, behind_reshapes(graph, operand)))
        .find(is_made)?;
    let shape = graph.ty(source).shape.clone();
    let units = |shape: &[usize]| {
        shape
            .iter()
            .rev()
            .take_while(|&&extent| extent == 1)
            .count()
    };
    let new_shape = |(index, &operand): (usize, &Value)| match graph.ty(operand) {
        ty if expr.picked_axis(index).is_some() || !ty.element.is_native() => None,
        ty if ty.count() == result.count() => Some(shape.clone()),
        ty if ty.count() == 1 => Some(Vec::new()),
        // A number for each channel, which is the innermost axis of both shapes.
        ty => {
            let innermost = |shape: &[usize]| (units(shape), shape[shape.len() - 1 - units(shape)]);
            let is_inner = [innermost(&ty.shape), innermost(&result.shape)]
                == [(units(&ty.shape), ty.count()); 2];
            (is_inner && shape.last() == Some(&ty.count())).then(|| vec![ty.count()])
        }
    };
    let shapes: Vec<_> = operands
        .iter()
        .enumerate()
        .map(new_shape)
        .collect::<Option<_>>()?;
    let ty = TensorType {
        quantization: result.per_tensor().and(result.quantization.clone()),
        ..result.reshaped(shape)
    };
    let op = Op::Map(expr.clone());
    let operands: Vec<_> = operands
        .into_iter()
        .zip(shapes)
        .map(|(operand, shape)| reshaped(graph, id, operand, &shape))
        .collect();
    Some(Patch {
        op: Op::Reshape,
        operands: vec![graph.add_before(id, op, &operands, ty)],
    })
}

/// A view of a view, where each axis of the second stays within one of the first.
fn compose(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::View(outer) = &graph.node(id).op else {
        return None;
    };
    let (between, shape) = (graph.operands(id)[0], &graph.ty(id.into()).shape);
    let Op::View(inner) = &graph.node(between.node).op else {
        return None;
    };
    // A slice of what is there anyway costs nothing.
    if graph.slice_offset(id).is_some() && graph.uses(between).nth(1).is_some() {
        return None;
    }
    let (extents, source) = (&graph.ty(between).shape, graph.operands(between.node)[0]);
    let pitches = dense_strides(extents);
    let mut reached: Vec<_> = pitches
        .iter()
        .zip(extents)
        .map(|(pitch, extent)| outer.offset / pitch % extent)
        .collect();
    let start: isize = reached
        .iter()
        .zip(&inner.strides)
        .map(|(&index, stride)| index as isize * stride)
        .sum();
    let mut strides = Vec::new();
    for (&extent, &stride) in shape.iter().zip(&outer.strides) {
        if extent == 1 || stride == 0 {
            strides.push(0);
            continue;
        }
        let stride = usize::try_from(stride).ok()?;
        let axis = pitches
            .iter()
            .position(|&pitch| pitch <= stride)
            .filter(|&axis| stride % pitches[axis] == 0)?;
        reached[axis] += (extent - 1) * (stride / pitches[axis]);
        (reached[axis] < extents[axis]).then_some(())?;
        strides.push(inner.strides[axis] * (stride / pitches[axis]) as isize);
    }
    let is_whole =
        strides == signed_strides(shape) && graph.ty(source).count() == graph.ty(id.into()).count();
    let view = Op::View(View {
        offset: inner.offset.checked_add_signed(start)?,
        strides,
    });
    Some(Patch {
        op: if is_whole { Op::Reshape } else { view },
        operands: vec![source],
    })
}

/// A view that takes apart again what was joined side by side, as the heads of attention are. One after the other,
/// the parts can be made in place.
fn unstack(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::View(View { offset: 0, strides }) = &graph.node(id).op else {
        return None;
    };
    let (joined, [count, rows, len]) = (
        graph.operands(id)[0],
        graph.ty(id.into()).dimensions().ok()?,
    );
    let (Op::Concat { axis }, parts) = (&graph.node(joined.node).op, graph.operands(joined.node))
    else {
        return None;
    };
    let fits = *strides == [len, count * len, 1].map(usize::cast_signed)
        && (parts.len(), graph.ty(joined).around(*axis)[0]) == (count, rows)
        && parts.iter().all(|&part| {
            graph.ty(part).count() == rows * len && graph.ty(part).around(*axis)[0] == rows
        })
        && graph.uses(joined).nth(1).is_none();
    let part = |part| reshaped(graph, id, part, &[1, rows, len]);
    fits.then(|| Patch {
        op: Op::Concat { axis: 0 },
        operands: parts.into_iter().map(part).collect(),
    })
}
