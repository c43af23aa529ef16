//! What the values of a layer's weights allow.

use nnbake_compiler::ir::float16;

use nnbake_compiler::ir::ElementType::{F16, F32, I8, I32, I64};
use nnbake_compiler::ir::{Data, Expr, Graph, NodeId, Op, TensorType, UnaryOp};
use nnbake_compiler::passes::Patch;

/// Many CPUs take a hundred times as long over a denormal factor. Beside a weight of any ordinary size,
/// it counts for less than a rounding.
pub(super) fn flush_denormals(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    const EXPONENT: u32 = 0xFF << 23;
    const ORDINARY: u32 = (127 - 60) << 23;

    let (op, mut operands) = (&graph.node(id).op, graph.operands(id));
    let ty = op
        .epilogue()
        .map(|_| graph.ty(operands[1]))
        .filter(|ty| ty.element == F32)?;
    let weights = graph.constant(operands[1])?.elements::<u32>();
    // A plain loop, since this sees every weight and is not optimized.
    let (mut index, count) = (0, weights.len());
    while index < count && (weights[index] & EXPONENT != 0 || weights[index] << 1 == 0) {
        index += 1;
    }
    if index == count || !weights.iter().any(|bits| bits & EXPONENT >= ORDINARY) {
        return None;
    }
    let flushed: Vec<_> = weights
        .iter()
        .map(|&bits| if bits & EXPONENT == 0 { 0 } else { bits })
        .collect();
    let (op, ty) = (op.clone(), ty.clone());
    operands[1] = graph.add_before(id, Op::Constant(Data::new(&flushed)), &[], ty);
    Some(Patch { op, operands })
}

/// Stores weights as `f16` if that loses nothing, as it does not where the file had them so. That pays for a large layer
/// with few pixels, which is memory-bound.
pub(super) fn store_as_f16(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    const LEAST_BYTES: usize = 256 << 10;
    const MOST_PIXELS: usize = 8;

    let (op, mut operands) = (&graph.node(id).op, graph.operands(id));
    let ty = op
        .epilogue()
        .map(|_| graph.ty(operands[1]))
        .filter(|ty| ty.element == F32)?;
    let is_memory_bound =
        ty.bytes() >= LEAST_BYTES && graph.ty(id.into()).count() <= MOST_PIXELS * ty.shape[0];
    let weights = graph
        .constant(operands[2])
        .and(graph.constant(operands[1]))
        .filter(|_| is_memory_bound)?;
    let exact = |&weight: &f32| {
        Some(float16::narrow(weight)).filter(|&bits| float16::widen(bits) == weight)
    };
    let halves: Vec<_> = weights
        .elements()
        .iter()
        .map(exact)
        .collect::<Option<_>>()?;
    let (op, ty) = (op.clone(), TensorType::new(F16, ty.shape.clone()));
    operands[1] = graph.add_before(id, Op::Constant(Data::new(&halves)), &[], ty);
    Some(Patch { op, operands })
}

/// Sums the products of a layer in 32 bits if no input can overflow those, and adds its 64-bit bias afterwards.
pub(super) fn narrow_sums(graph: &mut Graph, id: NodeId) -> Option<Patch> {
    if !graph.is_wide_layer(id) {
        return None;
    }
    let ([input, weights, bias], result) =
        (graph.operands(id).try_into().ok()?, graph.ty(id.into()));
    let layer = graph.linear_layer(id)?;
    let (filter, outputs) = (graph.ty(weights), layer.outputs());
    let data = graph
        .constant(weights)
        .filter(|_| (filter.element, result.element) == (I8, I64))?;
    let size = |row: &[i8]| {
        row.iter()
            .map(|weight| u64::from(weight.unsigned_abs()))
            .sum::<u64>()
    };
    if result.shape.last() != Some(&outputs)
        || data
            .elements()
            .chunks(layer.depth())
            .any(|row| size(row) >= 1 << 16)
    {
        return None;
    }
    let (op, sums) = (
        graph.node(id).op.clone(),
        TensorType::new(I32, result.shape.clone()),
    );
    let zeros = graph.add_before(
        id,
        Op::Constant(Data::new(&vec![0_i32; outputs])),
        &[],
        TensorType::new(I32, [outputs]),
    );
    let sums = graph.add_before(id, op, &[input, weights, zeros], sums);
    let bias = graph.add_before(id, Op::Reshape, &[bias], TensorType::new(I64, [outputs]));
    Some(Patch {
        op: Op::Map(Expr::Operand(0).apply(UnaryOp::ToWide) + Expr::Operand(1)),
        operands: vec![sums, bias],
    })
}
