//! Removes the channels that no later weight reads. Only 8-bit layers qualify, since a float times 0 may be NaN.

use nnbake_compiler::ir::{Conv, Data, Graph, NodeId, Op, TensorType, Value};
use nnbake_runtime::simd::LANES;

/// From the end, since a layer that loses outputs may then read fewer inputs.
pub(super) fn prune_channels(graph: &mut Graph) {
    for id in graph.schedule().into_iter().rev() {
        prune_inputs(graph, id);
    }
}

/// The groups of an 8-bit layer with one constant matrix of weights.
fn groups(graph: &Graph, id: NodeId) -> Option<usize> {
    let op = &graph.node(id).op;
    op.epilogue()?.requantization.as_ref()?;
    graph.linear_layer(id).filter(|layer| !layer.is_batched())?;
    let is_constant = graph.operands(id)[1..3]
        .iter()
        .all(|&operand| graph.constant(operand).is_some());
    is_constant.then_some(if let Op::Conv(conv) = op {
        conv.groups
    } else {
        1
    })
}

fn prune_inputs(graph: &mut Graph, reader: NodeId) -> Option<()> {
    graph
        .contains(reader)
        .then(|| groups(graph, reader))?
        .filter(|&groups| groups == 1)?;
    let mut operands = graph.operands(reader);
    let channels = *graph.ty(operands[1]).shape.last()?;
    let chain = makers(graph, operands[0], channels)?;
    let kept = kept_channels(graph, reader, channels)?;

    for id in chain {
        let (mut op, mut operands) = (graph.node(id).op.clone(), graph.operands(id));
        if let Some(requantization) = op.epilogue_mut().and_then(|it| it.requantization.as_mut()) {
            requantization.multipliers = kept
                .iter()
                .map(|&it| requantization.multiplier(it))
                .collect();
            let weights = graph.ty(operands[1]).shape.clone();
            operands[1] = select(graph, id, operands[1], (weights, 0), &kept);
            operands[2] = select(graph, id, operands[2], (vec![channels], 0), &kept);
        }
        if let Op::Conv(Conv {
            groups: groups @ 2..,
            ..
        }) = &mut op
        {
            *groups = kept.len();
        }
        let mut ty = graph.ty(id.into()).clone();
        ty.quantization = ty.per_tensor().and(ty.quantization);
        *ty.shape.last_mut()? = kept.len();
        graph.set_type(id.into(), ty);
        graph.replace(id, op, &operands);
    }
    let shape = graph.ty(operands[1]).shape.clone();
    let last = shape.len() - 1;
    operands[1] = select(graph, reader, operands[1], (shape, last), &kept);
    graph.replace(reader, graph.node(reader).op.clone(), &operands);
    Some(())
}

/// The nodes back to the layer that makes a value's channels, if those between keep them apart and nothing else reads any.
fn makers(graph: &Graph, mut value: Value, channels: usize) -> Option<Vec<NodeId>> {
    let mut chain = Vec::new();
    while graph.uses(value).nth(1).is_none() && graph.ty(value).shape.last() == Some(&channels) {
        let (id, operands) = (value.node, graph.operands(value.node));
        chain.push(id);
        match groups(graph, id).filter(|_| operands.len() == 3) {
            Some(1) => return Some(chain),
            Some(groups) if groups == channels => {}
            _ if matches!(graph.node(id).op, Op::Pool(_) | Op::Reshape) => {}
            _ => return None,
        }
        value = operands[0];
    }
    None
}

/// Those that a weight reads, and as many others as fill a panel. `None` if that is all.
fn kept_channels(graph: &Graph, layer: NodeId, channels: usize) -> Option<Vec<usize>> {
    let zero = graph
        .node(layer)
        .op
        .epilogue()?
        .requantization
        .as_ref()?
        .weight_zero as u8;
    let mut dead: Vec<_> = (0..channels).collect();
    let kept = |dead: &[usize]| (channels - dead.len()).max(1).next_multiple_of(LANES);
    for row in graph
        .constant(graph.operands(layer)[1])?
        .bytes()
        .chunks(channels)
    {
        dead.retain(|&channel| row[channel] == zero);
        if kept(&dead) >= channels {
            return None;
        }
    }
    dead.truncate(channels - kept(&dead));
    Some(
        (0..channels)
            .filter(|channel| dead.binary_search(channel).is_err())
            .collect(),
    )
}

/// Some indices along an axis of a constant, taken in the given shape.
fn select(
    graph: &mut Graph,
    reader: NodeId,
    constant: Value,
    (shape, axis): (Vec<usize>, usize),
    kept: &[usize],
) -> Value {
    let mut ty = TensorType::new(graph.ty(constant).element, shape);
    let [_, len, inner] = ty.around(axis);
    let (run, mut bytes) = (inner * ty.element.size(), Vec::new());
    for block in graph
        .constant(constant)
        .expect("the layer's are constant")
        .bytes()
        .chunks(len * run)
    {
        kept.iter()
            .for_each(|index| bytes.extend_from_slice(&block[index * run..][..run]));
    }
    ty.shape[axis] = kept.len();
    graph.add_before(reader, Op::Constant(Data::new(&bytes)), &[], ty)
}
