//! Merges consecutive views and reshapes, and moves reshapes out of the way of fusion.

use super::Patch;
use crate::ir::{Graph, NodeId, Op, Size, TensorType, Value, View};

/// Visits each node once, in order, so that each sees its operands already simplified.
pub fn simplify_views(graph: &mut Graph) {
    for id in graph.schedule() {
        for rule in [hoist_map, skip_reshapes, compose_views, unstack] {
            if let Some(Patch { op, operands }) = rule(graph, id) {
                graph.replace(id, op, &operands);
            }
        }
        remove_identity_reshape(graph, id);
    }
}

fn remove_identity_reshape(graph: &mut Graph, id: NodeId) {
    if graph.node(id).op != Op::Reshape {
        return;
    }
    let source = graph.first_operand(id);
    // Redirecting keeps the number of the result.
    if source.result == 0 && graph.ty(source) == graph.ty(id.into()) {
        graph.redirect(id, source.node);
    }
}

pub(super) fn behind_reshapes(graph: &Graph, mut value: Value) -> Value {
    while graph.node(value.node).op == Op::Reshape {
        value = graph.first_operand(value.node);
    }
    value
}

/// `value` in another shape, through at most one reshape.
fn reshaped(graph: &mut Graph, reader: NodeId, value: Value, shape: &[Size]) -> Value {
    let source = behind_reshapes(graph, value);
    if graph.ty(source).sizes() == shape {
        return source;
    }
    let ty = TensorType::new(graph.ty(source).element, shape);
    graph.add_before(reader, Op::Reshape, &[source], ty)
}

/// A reshape or a view ignores its operand's shape, so it can read past any reshapes.
fn skip_reshapes(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let op = &graph.node(id).op;
    if !matches!(op, Op::Reshape | Op::View(_) | Op::RangedView(_)) {
        return None;
    }
    let operand = graph.first_operand(id);
    let source = behind_reshapes(graph, operand);
    (source != operand).then(|| Patch {
        op: op.clone(),
        operands: vec![source],
    })
}

/// Moves a map in front of the reshape that separates it from a layer, a pool or another map, so
/// that the two can fuse.
fn hoist_map(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let expr = graph.node(id).op.as_map()?;
    let operands = graph.operands(id);
    let result = graph.ty(id.into());
    let producer = operands.iter().find_map(|&operand| {
        let source = behind_reshapes(graph, operand);
        let op = &graph.node(source.node).op;
        let can_fuse = matches!(op, Op::Conv(_) | Op::MatMul(_) | Op::Pool(_) | Op::Map(_));
        let is_whole = graph.ty(source).count() == result.count();
        (source != operand && can_fuse && is_whole).then_some(source)
    })?;
    let shape = &graph.ty(producer).sizes();

    let mut operand_shapes = Vec::new();
    for (index, &operand) in operands.iter().enumerate() {
        if expr.picked_axis(index).is_some() {
            return None;
        }
        operand_shapes.push(hoisted_shape(graph.ty(operand), result, shape)?);
    }
    let op = Op::Map(expr.clone());
    let ty = result.reshaped(shape.clone()).without_axis_quantization();
    let mut hoisted_operands = Vec::new();
    for (operand, shape) in operands.into_iter().zip(operand_shapes) {
        hoisted_operands.push(reshaped(graph, id, operand, &shape));
    }
    Some(Patch {
        op: Op::Reshape,
        operands: vec![graph.add_before(id, op, &hoisted_operands, ty)],
    })
}

/// The shape that a map's operand needs if the map makes `new_shape` in place of `result`.
fn hoisted_shape(
    operand: &TensorType,
    result: &TensorType,
    new_shape: &[Size],
) -> Option<Vec<Size>> {
    let count = operand.count();
    if !operand.element.is_native() {
        return None;
    }
    if count == result.count() {
        return Some(new_shape.to_vec());
    }
    if count == 1 {
        return Some(Vec::new());
    }
    // What is left is a number for each channel, if the channels are innermost in both shapes.
    let channel_axis = innermost_axis(&operand.shape)?;
    let is_per_channel = channel_axis.extent == count
        && innermost_axis(&result.shape) == Some(channel_axis)
        && !operand.is_ranged()
        && new_shape.last() == Some(&count.into());
    is_per_channel.then(|| sizes![count])
}

#[derive(Clone, Copy, PartialEq)]
struct Axis {
    /// The last axis is 0, as broadcasting aligns them.
    from_end: usize,
    extent: usize,
}

/// The last axis with more than one element.
fn innermost_axis(shape: &[usize]) -> Option<Axis> {
    let axis = shape.iter().rposition(|&extent| extent > 1)?;
    Some(Axis {
        from_end: shape.len() - 1 - axis,
        extent: shape[axis],
    })
}

/// Makes one view of a view of a view.
fn compose_views(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let outer = graph.view(id)?;
    let between = graph.first_operand(id);
    let inner = graph.view(between.node)?;
    // A contiguous slice of a tensor that is made anyway costs nothing.
    if graph.slice_offset(id).is_some() && graph.is_shared(between) {
        return None;
    }
    let result = graph.ty(id.into());
    let sizes = result.sizes();
    let source = graph.first_operand(between.node);
    let view = outer
        .through(&sizes, &inner, &graph.ty(between).sizes())
        .ok()?;
    let is_identity =
        view.is_contiguous(&sizes) && graph.ty(source).element_count() == result.element_count();
    let has_ranges = result.is_ranged() || graph.ty(source).is_ranged();
    Some(Patch {
        op: if is_identity {
            Op::Reshape
        } else {
            view.into_op(has_ranges)
        },
        operands: vec![source],
    })
}

/// Turns a view that separates the parts of a side-by-side concat, as attention does with its
/// heads, into a concat along axis 0. The parts of that can be made in place.
fn unstack(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::View(View { offset: 0, strides }) = &graph.node(id).op else {
        return None;
    };
    let joined = graph.first_operand(id);
    let Op::Concat { axis } = graph.node(joined.node).op else {
        return None;
    };
    let [count, rows, len] = graph.ty(id.into()).dimensions().ok()?;
    let parts = graph.operands(joined.node);
    let rows_of = |value| graph.ty(value).shape[..axis].iter().product::<usize>();
    let is_matrix = |&part: &Value| rows_of(part) == rows && graph.ty(part).count() == rows * len;
    let fits = *strides == [len, count * len, 1].map(usize::cast_signed)
        && parts.len() == count
        && rows_of(joined) == rows
        && parts.iter().all(is_matrix);
    if !fits || graph.is_shared(joined) {
        return None;
    }
    let stacked = parts
        .into_iter()
        .map(|part| reshaped(graph, id, part, &sizes![1, rows, len]));
    Some(Patch {
        op: Op::Concat { axis: 0 },
        operands: stacked.collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn a_map_moves_in_front_of_a_reshape_if_its_channels_stay_innermost() {
        let before = "%x: f32[1,1,3,2] = input
            %c: f32[2] = input
            %p: f32[1,1,3,2] = max_pool %x window=[1,1]
            %r: f32[3,2] = reshape %p
            %y: f32[3,2] = map %r, %c { x0 + x1 }
            output %y";
        let after = "%x: f32[1,1,3,2] = input
            %c: f32[2] = input
            %p: f32[1,1,3,2] = max_pool %x window=[1,1]
            %m: f32[1,1,3,2] = map %p, %c { x0 + x1 }
            %y: f32[3,2] = reshape %m
            output %y";
        assert_rewrites(simplify_views, before, after);
        assert_keeps(simplify_views, &before.replace("f32[2]", "f32[3,1]"));
    }

    #[test]
    fn views_compose_unless_the_second_crosses_an_axis_of_the_first() {
        let of_transposed = |shape, attributes| {
            format!(
                "%x: f32[2,3] = input
                %t: f32[3,2] = view %x strides=[1,3]
                %r: f32[6] = reshape %t
                %y: f32{shape} = view %r {attributes}
                output %y"
            )
        };
        let identity = "%x: f32[2,3] = input\noutput %x";
        assert_rewrites(
            simplify_views,
            &of_transposed("[2,3]", "strides=[1,2]"),
            identity,
        );
        assert_rewrites(
            simplify_views,
            &of_transposed("[2]", "strides=[1] offset=4"),
            "%x: f32[2,3] = input
            %y: f32[2] = view %x strides=[3] offset=2
            output %y",
        );
        assert_keeps(
            simplify_views,
            "%x: f32[2,3] = input
            %t: f32[3,2] = view %x strides=[1,3]
            %y: f32[4] = view %t strides=[1]
            output %y",
        );
    }

    #[test]
    fn separated_parts_are_stacked_unless_the_concat_is_needed() {
        let before = "%a: f32[2,3] = input
            %b: f32[2,3] = input
            %joined: f32[2,6] = concat %a, %b axis=1
            %y: f32[2,2,3] = view %joined strides=[3,6,1]
            output %y";
        let after = "%a: f32[2,3] = input
            %b: f32[2,3] = input
            %a1: f32[1,2,3] = reshape %a
            %b1: f32[1,2,3] = reshape %b
            %y: f32[2,2,3] = concat %a1, %b1 axis=0
            output %y";
        assert_rewrites(simplify_views, before, after);
        assert_keeps(simplify_views, &format!("{before}\noutput %joined"));
    }
}
