//! Rewrites that depend on the values of a layer's weights.

use nnbake_compiler::ir::ElementType::{F16, F32, I8, I32, I64};
use nnbake_compiler::ir::{
    Conv, Data, Expr, Graph, LinearLayer, NodeId, Op, TensorType, UnaryOp, float16,
};
use nnbake_compiler::passes::Patch;

fn float_weights<'a>(layer: &LinearLayer<'a>) -> Option<&'a Data> {
    let data = layer.graph.constant(layer.weights)?;
    (layer.element(layer.weights) == F32).then_some(data)
}

/// The layer `id` with other constant weights.
fn with_weights(graph: &mut Graph, id: NodeId, data: Data, ty: TensorType) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    let op = layer.op().clone();
    let mut operands = layer.operands();
    operands.weights = graph.add_constant_before(id, data, ty);
    Some(Patch::layer(op, operands))
}

/// Replaces denormal weights by zero, since many CPUs take a hundred times as long over them. This
/// needs a weight of ordinary size beside them, which makes the change smaller than a rounding.
pub(super) fn flush_denormals(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    const EXPONENT: u32 = 0xFF << 23;
    /// The exponent of 2^-60.
    const MIN_ORDINARY: u32 = (127 - 60) << 23;

    let layer = graph.linear_layer(id)?;
    let weights = float_weights(&layer)?.elements::<u32>();
    // Looks for the first denormal. It is a plain loop, since it sees every weight and build
    // scripts are not optimized.
    let count = weights.len();
    let mut index = 0;
    while index < count && (weights[index] & EXPONENT != 0 || weights[index] << 1 == 0) {
        index += 1;
    }
    if index == count || !weights.iter().any(|bits| bits & EXPONENT >= MIN_ORDINARY) {
        return None;
    }
    let flush = |&bits: &u32| if bits & EXPONENT == 0 { 0 } else { bits };
    let flushed: Vec<_> = weights.iter().map(flush).collect();
    let ty = graph.ty(layer.weights).clone();
    with_weights(graph, id, Data::new(&flushed), ty)
}

/// Stores `f32` weights as `f16` where that is exact, as it is if the file had them in `f16`. That
/// speeds up a large layer with few pixels, which is memory-bound, and halves a dense convolution.
pub(super) fn store_as_f16(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    const MIN_BYTES: usize = 256 << 10;
    const MAX_PIXELS: usize = 8;
    const MIN_CONV_BYTES: usize = 16 << 10;

    let layer = graph.linear_layer(id)?;
    let ty = graph.ty(layer.weights);
    let is_memory_bound = ty.bytes() >= MIN_BYTES && layer.pixels() <= MAX_PIXELS;
    // A Winograd layer would need more scratch space for narrow weights.
    let is_plain = |conv: &Conv| conv.groups == 1 && conv.window.size != [3, 3];
    let is_large_conv = ty.bytes() >= MIN_CONV_BYTES && layer.conv.is_some_and(is_plain);
    if !(is_memory_bound || is_large_conv) || !graph.is_constant(layer.bias) {
        return None;
    }
    let mut narrowed = Vec::new();
    for &weight in float_weights(&layer)?.elements::<f32>() {
        let bits = float16::narrow(weight);
        if float16::widen(bits) != weight {
            return None;
        }
        narrowed.push(bits);
    }
    let ty = TensorType::new(F16, ty.shape.clone());
    with_weights(graph, id, Data::new(&narrowed), ty)
}

/// Sums the products of a wide layer in 32 bits if no input can overflow those, and adds its 64-bit
/// bias afterwards.
pub(super) fn narrow_sums(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let layer = graph.linear_layer(id)?;
    // Only a wide layer has an `i64` result.
    if layer.element(layer.result()) != I64 || layer.element(layer.weights) != I8 {
        return None;
    }
    let weights = graph.constant(layer.weights)?.elements::<i8>();
    if weights.chunks(layer.depth()).any(may_overflow_i32) {
        return None;
    }
    let op = layer.op().clone();
    let mut operands = layer.operands();
    let wide_bias = layer.bias;
    let outputs = layer.outputs();
    let sums_type = TensorType::new(I32, graph.ty(layer.result()).sizes());

    let zeros = Data::new(&vec![0_i32; outputs]);
    operands.bias = graph.add_constant_before(id, zeros, TensorType::new(I32, [outputs]));
    let sums = graph.add_before(id, op, &operands.to_vec(), sums_type);
    let bias = graph.add_before(
        id,
        Op::Reshape,
        &[wide_bias],
        TensorType::new(I64, [outputs]),
    );
    Some(Patch {
        op: Op::Map(Expr::Operand(0).apply(UnaryOp::ToWide) + Expr::Operand(1)),
        operands: vec![sums, bias],
    })
}

/// For `i16` inputs, whose magnitudes reach 2^15.
fn may_overflow_i32(filter: &[i8]) -> bool {
    let magnitudes = filter.iter().map(|weight| u64::from(weight.unsigned_abs()));
    magnitudes.sum::<u64>() >= 1 << 16
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::each_node;

    /// A layer with one output, given the element types of its input, weights and result.
    fn layer([input, element, result]: [&str; 3], weights: &[&str]) -> String {
        let depth = weights.len();
        let values = weights.join(",");
        format!(
            "%x: {input}[{depth}] = input
            %w: {element}[1,{depth}] = const values=[{values}]
            %b: {result}[1] = const values=[7]
            %y: {result}[1] = matmul %x, %w, %b
            output %y"
        )
    }

    const FLOATS: [&str; 3] = ["f32"; 3];

    #[test]
    fn denormals_become_zero_only_beside_an_ordinary_weight() {
        let pass = each_node(flush_denormals);
        assert_rewrites(
            pass,
            &layer(FLOATS, &["1e-40", "2"]),
            &layer(FLOATS, &["0", "2"]),
        );
        assert_keeps(pass, &layer(FLOATS, &["1e-40", "1e-30"]));
    }

    #[test]
    fn only_large_and_exact_weights_become_f16() {
        let pass = each_node(store_as_f16);
        let mut weights = vec!["1"; 1 << 16];
        assert_rewrites(
            pass,
            &layer(FLOATS, &weights),
            &layer(["f32", "f16", "f32"], &weights),
        );
        assert_keeps(pass, &layer(FLOATS, &weights[..4]));
        weights[9] = "0.1";
        assert_keeps(pass, &layer(FLOATS, &weights));
    }

    #[test]
    fn sums_narrow_unless_they_could_overflow() {
        const WIDE: [&str; 3] = ["i16", "i8", "i64"];
        assert_rewrites(
            each_node(narrow_sums),
            &layer(WIDE, &["1", "2"]),
            "%x: i16[2] = input
            %w: i8[1,2] = const values=[1, 2]
            %zero: i32[1] = const values=[0]
            %sum: i32[1] = matmul %x, %w, %zero
            %b: i64[1] = const values=[7]
            %flat: i64[1] = reshape %b
            %y: i64[1] = map %sum, %flat { wide(x0) + x1 }
            output %y",
        );
        assert_keeps(each_node(narrow_sums), &layer(WIDE, &["-128"; 512]));
    }
}
