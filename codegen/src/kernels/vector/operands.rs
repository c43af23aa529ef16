//! Steps before a convolution of floats that its kernel can do without, by reading their operands.

use nnbake_compiler::ir::{Expr, LinearLayer, NodeId, Op, Value, Window};

/// A map that multiplies each channel of an image by a factor of its own.
#[derive(Clone, Copy)]
pub struct Gate {
    pub node: NodeId,
    pub image: Value,
    pub factors: Value,
}

/// The gate that makes a pointwise layer's input, if scaling the weights is less work.
pub fn gate(layer: &LinearLayer<'_>) -> Option<Gate> {
    let graph = layer.graph;
    let input = graph.ty(layer.input);
    let is_worthwhile = layer.conv?.window == Window::POINTWISE
        && layer.groups() == 1
        && input.shape[0] == 1
        && layer.pixels() >= 2 * layer.outputs();
    let is_private = graph.only_reader(layer.input).is_some() && !graph.has_ranged_port(layer.node);
    let node = layer.input.node;
    let Op::Map(expr) = &graph.node(node).op else {
        return None;
    };
    let product = Expr::Operand(0) * Expr::Operand(1);
    if !is_worthwhile || !is_private || expr.canonical() != product.canonical() {
        return None;
    }
    let (image, factors) = match graph.operands(node)[..] {
        [image, factors] | [factors, image] if graph.ty(image) == input => (image, factors),
        _ => return None,
    };
    let ty = graph.ty(factors);
    let is_per_channel = ty.count() == layer.depth() && ty.shape.last() == Some(&layer.depth());
    let is_computed = graph.constant(image).is_none();
    (is_per_channel && ty.element == input.element && is_computed).then_some(Gate {
        node,
        image,
        factors,
    })
}

/// The concatenation that makes a convolution's residual, if it only appends channels of zeros.
pub fn channel_padding(layer: &LinearLayer<'_>) -> Option<NodeId> {
    let graph = layer.graph;
    let residual = layer.residual.filter(|&residual| residual != layer.input)?;
    let is_private = graph.uses(residual).count() == 1 && !graph.has_ranged_port(layer.node);
    if layer.conv.is_none()
        || !is_private
        || !matches!(graph.node(residual.node).op, Op::Concat { axis: 3 })
    {
        return None;
    }
    let [images, padding] = graph.operands(residual.node)[..] else {
        return None;
    };
    let is_repeated = graph.ty(images).shape[..3] != graph.ty(residual).shape[..3];
    let is_zero = graph
        .constant(padding)?
        .bytes()
        .iter()
        .all(|&byte| byte == 0);
    (is_zero && !is_repeated && graph.constant(images).is_none()).then_some(residual.node)
}
