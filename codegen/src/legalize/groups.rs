//! Turns the convolutions that the CPU has no kernel for into ones that it has.

use nnbake_compiler::ir::{Conv, Graph, NodeId, Op, TensorType, Value, View, signed_strides};
use nnbake_compiler::passes::Patch;

fn to_split(graph: &Graph, id: NodeId) -> Option<&Conv> {
    let Op::Conv(conv) = &graph.node(id).op else {
        return None;
    };
    let operands = graph.operands(id);
    let is_packable = operands[1..3]
        .iter()
        .all(|&operand| graph.constant(operand).is_some());
    let is_tuned = is_packable && (conv.groups == 1 || graph.ty(operands[1]).shape[3] == 1);
    let stays =
        is_tuned || graph.is_wide_layer(id) || (conv.groups == 1 && !conv.window.is_pointwise());
    (!stays).then_some(conv)
}

/// The most nodes that [`split_groups`] makes of one.
pub(super) fn nodes_after_split(graph: &Graph, id: NodeId) -> usize {
    1 + to_split(graph, id).map_or(0, |conv| 7 * conv.groups)
}

/// One convolution for each group, and a concatenation. A pointwise one becomes a matrix product,
/// which can take its weights at run time.
pub(super) fn split_groups(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let conv = to_split(graph, id)?.clone();
    let (operands, result) = (graph.operands(id), graph.ty(id.into()).clone());
    let [outputs, _, _, depth] = graph.ty(operands[1]).dimensions().ok()?;
    let each = outputs / conv.groups;
    let group = |group: usize| {
        let bias = graph.ty(operands[2]).reshaped([outputs]);
        let bias = graph.add_before(id, Op::Reshape, &operands[2..3], unquantized(bias));
        let whole = [(operands[0], 3), (operands[1], 0), (bias, 0)]
            .into_iter()
            .chain(operands.get(3).map(|&it| (it, 3)));
        let mut parts: Vec<_> = whole
            .map(|(value, axis)| share(graph, id, value, axis, [group, conv.groups]))
            .collect();
        let mut epilogue = conv.epilogue.clone();
        if let Some(all) = epilogue
            .requantization
            .as_mut()
            .map(|it| &mut it.multipliers)
            .filter(|all| all.len() > 1)
        {
            *all = all[group * each..][..each].to_vec();
        }
        let op = if conv.window.is_pointwise() {
            parts[1] = graph.add_before(
                id,
                Op::Reshape,
                &parts[1..2],
                graph.ty(parts[1]).reshaped([each, depth]),
            );
            Op::MatMul(epilogue)
        } else {
            Op::Conv(Conv {
                groups: 1,
                epilogue,
                ..conv
            })
        };
        graph.add_before(
            id,
            op,
            &parts,
            unquantized(result.reshaped([&result.shape[..3], &[each]].concat())),
        )
    };
    Some(Patch {
        op: Op::Concat { axis: 3 },
        operands: (0..conv.groups).map(group).collect(),
    })
}

fn unquantized(ty: TensorType) -> TensorType {
    TensorType::new(ty.element, ty.shape)
}

/// Part `index` of `count` equal ones along an axis.
fn share(
    graph: &mut Graph,
    reader: NodeId,
    value: Value,
    axis: usize,
    [index, count]: [usize; 2],
) -> Value {
    let mut ty = unquantized(graph.ty(value).clone());
    let strides = signed_strides(&ty.shape);
    ty.shape[axis] /= count;
    let offset = index * ty.shape[axis] * strides[axis].unsigned_abs();
    graph.add_before(reader, Op::View(View { offset, strides }), &[value], ty)
}
