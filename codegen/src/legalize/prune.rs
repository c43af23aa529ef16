//! Removes the channels whose weights in the next layer are all zero. Only 8-bit layers qualify,
//! since a float times 0 may be NaN.

use nnbake_compiler::ir::{Data, Graph, LinearLayer, NodeId, Op, TensorType, Value};
use nnbake_runtime::simd::LANES;

/// Works from the end, since a layer that loses outputs may then read fewer inputs.
pub(super) fn prune_channels(graph: &mut Graph) {
    // It changes shapes by their numbers.
    if graph.node_ids().any(|id| graph.has_ranged_port(id)) {
        return;
    }
    for id in graph.schedule().into_iter().rev() {
        if graph.contains(id) {
            prune_inputs(graph, id);
        }
    }
}

/// The node as an 8-bit layer with a constant bias and one constant matrix of weights.
fn prunable(graph: &Graph, id: NodeId) -> Option<LinearLayer<'_>> {
    let layer = graph.linear_layer(id)?;
    let is_quantized = layer.epilogue.requantization.is_some();
    (is_quantized && layer.parameters().is_some() && !layer.is_batched()).then_some(layer)
}

/// Removes the input channels that a layer ignores, from it and from the nodes that make them.
fn prune_inputs(graph: &mut Graph, reader: NodeId) -> Option<()> {
    let layer = prunable(graph, reader).filter(|layer| layer.groups() == 1)?;
    let producers = producers(graph, layer.input, layer.group_channels())?;
    let kept = kept_channels(&layer)?;
    let op = layer.op().clone();
    let mut operands = layer.operands();

    for id in producers {
        prune_outputs(graph, id, &kept);
    }
    let weights = graph.ty(operands.weights).clone();
    let last_axis = weights.shape.len() - 1;
    operands.weights = gather(graph, reader, operands.weights, &weights, last_axis, &kept);
    graph.replace(reader, op, &operands.to_vec());
    Some(())
}

/// Leaves a layer, a pool or a reshape with only the `kept` channels in its result.
fn prune_outputs(graph: &mut Graph, id: NodeId, kept: &[usize]) {
    let mut op = graph.node(id).op.clone();
    let mut operands = graph.operands(id);
    if let Some(layer) = graph.linear_layer(id) {
        let mut own = layer.operands();
        let weights = graph.ty(layer.weights).clone();
        let flat_bias = graph.ty(layer.bias).reshaped([layer.outputs()]);
        own.weights = gather(graph, id, own.weights, &weights, 0, kept);
        own.bias = gather(graph, id, own.bias, &flat_bias, 0, kept);
        operands = own.to_vec();
    }
    if let Some(epilogue) = op.epilogue_mut()
        && let Some(requantization) = &mut epilogue.requantization
    {
        let multipliers = kept
            .iter()
            .map(|&channel| requantization.multiplier(channel));
        requantization.multipliers = multipliers.collect();
    }
    if let Op::Conv(conv) = &mut op
        && conv.groups > 1
    {
        conv.groups = kept.len();
    }
    let mut ty = graph.ty(id.into()).clone().without_axis_quantization();
    ty.shape.pop();
    ty.shape.push(kept.len());
    graph.set_type(id.into(), ty);
    graph.replace(id, op, &operands);
}

/// The nodes from `value` back to the dense layer that makes its channels. `None` unless those
/// between work on each channel alone, and nothing else reads any of them.
fn producers(graph: &Graph, mut value: Value, channels: usize) -> Option<Vec<NodeId>> {
    let mut chain = Vec::new();
    while !graph.is_shared(value) && graph.ty(value).shape.last() == Some(&channels) {
        let id = value.node;
        chain.push(id);
        match prunable(graph, id).filter(|layer| layer.residual.is_none()) {
            Some(layer) if layer.groups() == 1 => return Some(chain),
            Some(layer) if layer.groups() == channels => {}
            _ if matches!(graph.node(id).op, Op::Pool(_) | Op::Reshape) => {}
            _ => return None,
        }
        value = graph.first_operand(id);
    }
    None
}

/// The input channels with a nonzero weight, and as many others as fill the last panel. `None` if
/// that is all of them.
fn kept_channels(layer: &LinearLayer<'_>) -> Option<Vec<usize>> {
    let zero = layer.epilogue.requantization.as_ref()?.weight_zero as u8;
    let channels = layer.group_channels();
    let kept_count = |dead: &[usize]| (channels - dead.len()).max(1).next_multiple_of(LANES);
    let mut dead: Vec<_> = (0..channels).collect();
    for row in layer
        .graph
        .constant(layer.weights)?
        .bytes()
        .chunks(channels)
    {
        dead.retain(|&channel| row[channel] == zero);
        if kept_count(&dead) >= channels {
            return None;
        }
    }
    dead.truncate(channels - kept_count(&dead));
    let is_kept = |channel: &usize| dead.binary_search(channel).is_err();
    Some((0..channels).filter(is_kept).collect())
}

/// A new constant with the `kept` indices along an axis of `constant`, which is read as `ty`.
fn gather(
    graph: &mut Graph,
    reader: NodeId,
    constant: Value,
    ty: &TensorType,
    axis: usize,
    kept: &[usize],
) -> Value {
    let [_, len, inner] = ty.around(axis);
    let slice_bytes = inner * ty.element.size();
    let data = graph.constant(constant).expect("the layer is prunable");
    let mut bytes = Vec::new();
    for block in data.bytes().chunks(len * slice_bytes) {
        for index in kept {
            bytes.extend_from_slice(&block[index * slice_bytes..][..slice_bytes]);
        }
    }
    let mut gathered = TensorType::new(ty.element, ty.shape.clone());
    gathered.shape[axis] = kept.len();
    graph.add_constant_before(reader, Data::new(&bytes), gathered)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use std::ops::Range;

    /// Two layers with these channels between them. The second reads only the last.
    fn two_layers(channels: Range<usize>) -> String {
        let count = channels.len();
        let numbers: Vec<_> = channels.collect();
        let mut second = vec![0; count];
        second[count - 1] = 1;
        let multipliers = vec![[1 << 30, 0]; count];
        format!(
            "%x: i8[1] = input
            %w: i8[{count},1] = const values={numbers:?}
            %b: i32[{count}] = const values={numbers:?}
            %a: i8[{count}] = matmul %x, %w, %b zero_points=[0,0,0] multipliers={multipliers:?}
            %v: i8[1,{count}] = const values={second:?}
            %c: i32[1] = const values=[0]
            %y: i8[1] = matmul %a, %v, %c zero_points=[0,0,0] multipliers=[[1073741824,0]]
            output %y"
        )
    }

    #[test]
    fn unread_channels_go_in_whole_panels() {
        let pruned = two_layers(LANES..2 * LANES);
        assert_rewrites(prune_channels, &two_layers(0..2 * LANES), &pruned);
        assert_keeps(prune_channels, &pruned);
    }

    #[test]
    fn channels_that_something_else_reads_stay() {
        assert_keeps(prune_channels, &(two_layers(0..2 * LANES) + "\noutput %a"));
    }
}
