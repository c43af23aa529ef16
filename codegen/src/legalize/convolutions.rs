//! Takes out of a convolution what would slow its inner loop.

use nnbake_compiler::ir::{Graph, NodeId, Op, Padding, TensorType, View};
use nnbake_compiler::passes::Patch;

/// Turns a depth multiplier into a copy of the input with each channel repeated, so that every
/// output channel has an input channel of its own.
pub(super) fn repeat_channels(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::Conv(mut conv) = graph.node(id).op.clone() else {
        return None;
    };
    let mut operands = graph.operands(id);
    let input = graph.ty(operands[0]);
    let ([batch, height, width, channels], outputs) =
        (input.dimensions().ok()?, graph.ty(operands[1]).shape[0]);
    if channels == 1 || conv.groups != channels || outputs == channels || graph.is_wide_layer(id) {
        return None;
    }
    let repeated = TensorType::new(input.element, [input.count(), outputs / channels]);
    let images = repeated.reshaped([batch, height, width, outputs]);
    let repeated = graph.add_before(
        id,
        Op::View(View {
            offset: 0,
            strides: vec![1, 0],
        }),
        &operands[..1],
        repeated,
    );
    operands[0] = graph.add_before(id, Op::Reshape, &[repeated], images);
    conv.groups = outputs;
    Some(Patch {
        op: Op::Conv(conv),
        operands,
    })
}

/// Turns padding into a real border. The planner then tries to have the image made inside it.
pub(super) fn make_border(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let Op::Conv(mut conv) = graph.node(id).op.clone() else {
        return None;
    };
    let padding = std::mem::take(&mut conv.window.padding);
    if padding == Padding::default() {
        return None;
    }
    let mut operands = graph.operands(id);
    let mut bordered = TensorType {
        quantization: None,
        ..graph.ty(operands[0]).clone()
    };
    for (extent, [before, after]) in bordered.shape[1..].iter_mut().zip(padding) {
        *extent += before + after;
    }
    let zero = conv
        .epilogue
        .requantization
        .as_ref()
        .map_or(0, |requantization| requantization.input_zero);
    operands[0] = graph.add_before(id, Op::Border { padding, zero }, &operands[..1], bordered);
    Some(Patch {
        op: Op::Conv(conv),
        operands,
    })
}
