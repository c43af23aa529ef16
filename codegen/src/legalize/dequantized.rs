//! Keeps the maps between quantized layers on bytes, so that a function of one byte becomes a
//! lookup. ONNX's quantizers write such a function in floats, between two conversions.

use nnbake_compiler::ir::{
    BinaryOp, ElementType, Expr, Graph, NodeId, Op, TensorType, UnaryOp, Value,
};
use nnbake_compiler::passes::Patch;

/// Visits each node once, in order, so that each sees its operands already split.
pub(super) fn keep_bytes(graph: &mut Graph) {
    for id in graph.schedule() {
        for rule in [read_bytes, split_off_dequantization] {
            if let Some(Patch { op, operands }) = rule(graph, id) {
                graph.replace(id, op, &operands);
            }
        }
    }
}

/// The integer that `expr` dequantizes, if it does nothing else.
fn dequantized_integer(expr: &Expr) -> Option<&Expr> {
    let Expr::Binary(BinaryOp::Mul, float, scale) = expr else {
        return None;
    };
    let Expr::Unary(UnaryOp::ToFloat, centred) = &**float else {
        return None;
    };
    let Expr::Binary(BinaryOp::Sub, integer, zero_point) = &**centred else {
        return None;
    };
    let is_literal = |expr: &Expr| matches!(expr, Expr::Literal(_));
    (is_literal(scale) && is_literal(zero_point)).then_some(integer)
}

/// The expression and the operand of a map over one tensor of bytes, element by element.
fn map_of_bytes(graph: &Graph, id: NodeId) -> Option<(&Expr, Value)> {
    let expr = graph.node(id).op.as_map()?;
    let [bytes] = graph.operands(id)[..] else {
        return None;
    };
    let ty = graph.ty(bytes);
    let is_flat = ty.has_shape_of(graph.ty(id.into())) && expr.picked_axis(0).is_none();
    (ty.element.is_byte() && is_flat).then_some((expr, bytes))
}

/// Has a map dequantize its operands itself, if it has only one or gives bytes.
fn read_bytes(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    /// Each of these gets a copy of the dequantization.
    const MAX_READINGS: usize = 8;

    let mut expr = graph.node(id).op.as_map()?.clone();
    let mut operands = graph.operands(id);
    if operands.len() > 1 && !graph.ty(id.into()).element.is_byte() {
        return None;
    }
    for (position, operand) in operands.iter_mut().enumerate() {
        if let Some((inner, bytes)) = map_of_bytes(graph, operand.node)
            && dequantized_integer(inner) == Some(&Expr::Operand(0))
            && graph.ty(*operand).element == ElementType::F32
            && expr.picked_axis(position).is_none()
            && expr.readings(position).len() <= MAX_READINGS
        {
            expr = expr.substituted(position, &inner.renumbered(&|_| position));
            *operand = bytes;
        }
    }
    (operands != graph.operands(id)).then_some(Patch {
        op: Op::Map(expr),
        operands,
    })
}

/// Splits a function of one byte that quantizes its result, and then dequantizes that.
fn split_off_dequantization(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    let (expr, bytes) = map_of_bytes(graph, id)?;
    let integer = dequantized_integer(expr)?;
    let Expr::Unary(UnaryOp::Clamp(bounds), _) = integer else {
        return None;
    };
    let holds_bounds = |element: &ElementType| *bounds == element.range().into();
    let element = [ElementType::U8, ElementType::I8]
        .into_iter()
        .find(holds_bounds)?;
    // An `i64` may be clamped so too, but its zero point would not suit a byte.
    integer
        .check(&[graph.ty(bytes).element.domain()])
        .ok()
        .filter(|&domain| domain == element.domain())?;

    let dequantize = expr.replaced(integer, &Expr::Operand(0));
    let quantize = Op::Map(integer.clone());
    let ty = TensorType::new(element, graph.ty(bytes).sizes());
    Some(Patch {
        op: Op::Map(dequantize),
        operands: vec![graph.add_before(id, quantize, &[bytes], ty)],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn a_function_between_two_conversions_reads_and_gives_bytes() {
        assert_rewrites(
            keep_bytes,
            "%x: u8[4] = input
            %g: f32[1] = input
            %a: f32[4] = map %x { float(x0 - 9) * 0.5 }
            %b: f32[4] = map %a { float(clamp(int(x0 * logistic(x0)), 0, 255) - 3) * 0.25 }
            %y: u8[4] = map %b, %g { int(x0 * x1) }
            output %y",
            "%x: u8[4] = input
            %g: f32[1] = input
            %q: u8[4] = map %x { clamp(int(float(x0 - 9) * 0.5 * logistic(float(x0 - 9) * 0.5)), 0, 255) }
            %y: u8[4] = map %q, %g { int(float(x0 - 3) * 0.25 * x1) }
            output %y",
        );
    }

    #[test]
    fn floats_from_several_operands_stay_as_they_are() {
        assert_keeps(
            keep_bytes,
            "%x: u8[4] = input
            %z: f32[4] = input
            %a: f32[4] = map %x { float(x0 - 9) * 0.5 }
            %y: f32[4] = map %a, %z { x0 * x0 + x1 }
            output %y",
        );
    }
}
