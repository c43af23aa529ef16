//! Takes out of a convolution what would slow its inner loop.

use nnbake_compiler::ir::{Graph, NodeId, Op, Padding, Size, Strided, TensorType};
use nnbake_compiler::passes::Patch;
use nnbake_compiler::sizes;

/// Turns a depth multiplier into a copy of the input with each channel repeated, so that every
/// output channel has an input channel of its own.
pub(super) fn repeat_channels(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    let input = graph.ty(layer.input);
    let [batch, height, width, channels] = input.axis_sizes().ok()?;
    let channels = channels.extent();
    let outputs = layer.outputs();
    let has_multiplier = channels > 1 && layer.groups() == channels && outputs > channels;
    if !has_multiplier || layer.is_wide() {
        return None;
    }
    let mut conv = layer.conv?.clone();
    conv.groups = outputs;
    let mut operands = layer.operands();
    let repeat = Strided {
        offset: Size::ZERO,
        strides: sizes![1, 0],
    }
    .into_op(input.is_ranged());
    let repeated_type = TensorType::new(
        input.element,
        sizes![input.element_count(), outputs / channels],
    );
    let images = repeated_type.reshaped(sizes![batch, height, width, outputs]);
    let repeated = graph.add_before(id, repeat, &[operands.input], repeated_type);
    operands.input = graph.add_before(id, Op::Reshape, &[repeated], images);
    Some(Patch::layer(Op::Conv(conv), operands))
}

/// Turns padding into a real border. `select` then tries to have the image made inside it.
pub(super) fn make_border(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    let mut conv = layer.conv?.clone();
    let padding = std::mem::take(&mut conv.window.padding);
    let input = graph.ty(layer.input);
    let [batch, height, width, channels] = input.axis_sizes().ok()?;
    // The taps of a window are constants, so its rows need the fixed pitch that a border can have.
    let needs_pitch = width.is_ranged() && conv.window.size[0] > 1;
    if padding == Padding::default() && !needs_pitch {
        return None;
    }
    let [[top, bottom], [left, right]] = padding;
    let shape = sizes![batch, height + top + bottom, width + left + right, channels];
    let bordered = TensorType::new(input.element, shape);
    let border = Op::Border {
        padding,
        zero: layer.epilogue.input_zero(),
    };
    let mut operands = layer.operands();
    operands.input = graph.add_before(id, border, &[operands.input], bordered);
    Some(Patch::layer(Op::Conv(conv), operands))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::each_node;

    const DEPTHWISE: &str = "%x: f32[1,1,1,2] = input
        %w: f32[2,1,1,1] = input
        %b: f32[2] = input
        %y: f32[1,1,1,2] = conv %x, %w, %b groups=2
        output %y";

    #[test]
    fn a_depth_multiplier_becomes_repeated_channels() {
        assert_rewrites(
            each_node(repeat_channels),
            "%x: f32[1,1,1,2] = input
            %w: f32[4,1,1,1] = input
            %b: f32[4] = input
            %y: f32[1,1,1,4] = conv %x, %w, %b groups=2
            output %y",
            "%x: f32[1,1,1,2] = input
            %w: f32[4,1,1,1] = input
            %b: f32[4] = input
            %twice: f32[2,2] = view %x strides=[1,0]
            %image: f32[1,1,1,4] = reshape %twice
            %y: f32[1,1,1,4] = conv %image, %w, %b groups=4
            output %y",
        );
        assert_keeps(each_node(repeat_channels), DEPTHWISE);
    }

    #[test]
    fn padding_becomes_a_border_of_the_zero_point() {
        let graph = |statements| {
            format!(
                "%x: i8[1,1,1,1] = input
                %w: i8[1,1,1,1] = input
                %b: i32[1] = input
                {statements} zero_points=[5,0,0] multipliers=[[1073741824,0]]
                output %y"
            )
        };
        let padded = "%y: i8[1,2,3,1] = conv %x, %w, %b pad=[[1,0],[0,2]]";
        let bordered = "%a: i8[1,2,3,1] = border %x pad=[[1,0],[0,2]] zero=5
            %y: i8[1,2,3,1] = conv %a, %w, %b";
        assert_rewrites(each_node(make_border), &graph(padded), &graph(bordered));
        assert_keeps(each_node(make_border), DEPTHWISE);
    }
}
