//! How far maps are fused, so that the fused ones still suit the kernels and the shaders.

use nnbake_compiler::formulas::{Addition, recognize_quantize};
use nnbake_compiler::ir::{Expr, Graph, NodeId, Op};
use nnbake_compiler::nest::LoopNest;
use nnbake_compiler::passes::MapLimits;

use crate::kernels::vector::resize;

/// The same with or without the option `gpu`, so that the CPU's code does not depend on it.
pub const MAP_LIMITS: MapLimits = MapLimits {
    // With the result, these fill the 8 bindings that WebGPU promises a shader.
    max_operands: 7,
    keeps_apart,
};

/// For the vector kernels, which also have one for resizing, and look up a vector of bytes at a time.
pub const VECTOR_MAP_LIMITS: MapLimits = MapLimits {
    keeps_apart: |graph, inner, outer| {
        keeps_apart(graph, inner, outer)
            || would_lose_table(graph, inner, outer)
            || resize::suits(graph, inner)
    },
    ..MAP_LIMITS
};

/// Only a map to bytes becomes a lookup table. One to a wider type would work out what the table
/// holds, for each element.
fn would_lose_table(graph: &Graph, inner: NodeId, outer: NodeId) -> bool {
    const MIN_ELEMENTS: usize = 1024;
    /// A longer expression costs more than its lookup.
    const MAX_CHEAP_TERMS: usize = 8;

    let result = graph.ty(inner.into());
    let is_costly = |expr: &Expr| expr.terms() > MAX_CHEAP_TERMS;
    result.element.is_byte()
        && result.count() >= MIN_ELEMENTS
        && !graph.ty(outer.into()).element.is_byte()
        && graph.node(inner).op.as_map().is_some_and(is_costly)
        && is_table(graph, inner)
}

/// A map with a kernel of its own would lose that by fusing, unless the two make one lookup table.
fn keeps_apart(graph: &Graph, inner: NodeId, outer: NodeId) -> bool {
    let operands = graph.operands(outer);
    let reads_only_inner = operands
        .iter()
        .all(|&operand| operand.node == inner || graph.is_constant(operand));
    let stays_table = is_table(graph, inner)
        && reads_only_inner
        && (is_table(graph, outer) || operands.len() == 1);
    !stays_table && (has_own_kernel(graph, outer) || has_own_kernel(graph, inner))
}

/// Whether a map is a function of one byte, and so a lookup table.
fn is_table(graph: &Graph, map: NodeId) -> bool {
    LoopNest::of(graph, map)
        .and_then(|nest| nest.only_byte(graph))
        .is_some()
}

fn has_own_kernel(graph: &Graph, map: NodeId) -> bool {
    let Op::Map(expr) = &graph.node(map).op else {
        return false;
    };
    let is_sum = || Addition::read(expr).is_some_and(|sum| sum.scaled.is_some());
    graph.ty(map.into()).element.is_byte()
        && (is_table(graph, map) || is_sum() || recognize_quantize(expr).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};
    use nnbake_compiler::passes::fuse_maps;

    fn fuse(graph: &mut Graph) {
        fuse_maps(graph, MAP_LIMITS);
    }

    #[test]
    fn two_tables_make_one() {
        assert_rewrites(
            fuse,
            "%x: i8[4] = input
            %a: i8[4] = map %x { x0 * 50 }
            %y: i8[4] = map %a { x0 - 1 }
            output %y",
            "%x: i8[4] = input
            %y: i8[4] = map %x { clamp(x0 * 50, -128, 127) - 1 }
            output %y",
        );
    }

    #[test]
    fn for_vectors_a_costly_table_stays_apart_from_a_map_to_floats() {
        assert_keeps(
            |graph| fuse_maps(graph, VECTOR_MAP_LIMITS),
            "%x: i8[1024] = input
            %a: i8[1024] = map %x { int(sqrt(float(x0 + 128)) * 3.0) - 7 }
            %y: f32[1024] = map %a { float(x0) }
            output %y",
        );
    }

    #[test]
    fn a_table_stays_apart_from_a_map_of_two_tensors() {
        assert_keeps(
            fuse,
            "%x: i8[4] = input
            %z: i8[4] = input
            %a: i8[4] = map %x { x0 * 50 }
            %y: i8[4] = map %a, %z { x0 * x1 }
            output %y",
        );
    }
}
