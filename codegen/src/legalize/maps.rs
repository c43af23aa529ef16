//! How far maps are fused, so that the fused ones still suit the kernels and the shaders.

use nnbake_compiler::formulas::{Addition, recognize_quantize};
use nnbake_compiler::ir::{Graph, NodeId, Op};
use nnbake_compiler::nest::LoopNest;
use nnbake_compiler::passes::MapLimits;

/// The same with or without the option `gpu`, so that a model's `Model` does not depend on it.
pub const MAP_LIMITS: MapLimits = MapLimits {
    // With the result, these fill the 8 bindings that WebGPU promises a shader.
    max_operands: 7,
    keeps_apart,
};

/// A map with a tuned kernel would lose it by fusing. Two tables make one, though.
fn keeps_apart(graph: &Graph, inner: NodeId, outer: NodeId) -> bool {
    let operands = graph.operands(outer);
    let reads_only_inner = operands
        .iter()
        .all(|&operand| operand.node == inner || graph.constant(operand).is_some());
    let stays_table = is_table(graph, inner)
        && reads_only_inner
        && (is_table(graph, outer) || operands.len() == 1);
    !stays_table && (is_tuned(graph, outer) || is_tuned(graph, inner))
}

/// Whether a map is a function of one byte.
fn is_table(graph: &Graph, map: NodeId) -> bool {
    LoopNest::of(graph, map)
        .and_then(|nest| nest.only_byte(graph))
        .is_some()
}

fn is_tuned(graph: &Graph, map: NodeId) -> bool {
    let Op::Map(expr) = &graph.node(map).op else {
        return false;
    };
    let is_sum = || Addition::read(expr).is_some_and(|sum| sum.scaled.is_some());
    graph.ty(map.into()).element.is_byte()
        && (is_table(graph, map) || is_sum() || recognize_quantize(expr).is_some())
}
