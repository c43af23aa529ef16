//! Splits a batched matrix product with constant parameters, since each matrix is packed into
//! panels of its own. One whose weights or bias arrive at run time stays whole.

use std::collections::HashMap;

use nnbake_compiler::ir::{Data, Graph, LinearLayer, NodeId, Op, Size, Strided, TensorType, Value};
use nnbake_compiler::passes::{Patch, rewrite};
use nnbake_compiler::sizes;

fn to_split(graph: &Graph, id: NodeId) -> Option<LinearLayer<'_>> {
    let layer = graph.linear_layer(id)?;
    (layer.is_batched() && layer.parameters().is_some()).then_some(layer)
}

/// The most nodes that [`split_batches`] makes of one.
pub(super) fn nodes_after_split(graph: &Graph, id: NodeId) -> usize {
    // Each batch has an input, weights, a residual and a product. A concat and a reshape follow.
    to_split(graph, id).map_or(1, |layer| 4 * layer.batches() + 2)
}

/// One product for each batch, and a concatenation.
pub(super) fn split_batches(graph: &mut Graph) {
    // Layers that share their weights share the matrices too.
    let mut matrices = HashMap::new();
    rewrite(graph, |graph, id| split(graph, id, &mut matrices));
}

fn split(
    graph: &mut Graph,
    id: NodeId,
    matrices: &mut HashMap<Value, Vec<Value>>,
) -> Option<Patch> {
    let layer = to_split(graph, id)?;
    let LinearLayer {
        input,
        weights,
        bias,
        residual,
        ..
    } = layer;
    let [batches, outputs, depth] = graph.ty(weights).dimensions().ok()?;
    let rows = layer.row_count();
    let op = Op::MatMul(layer.epilogue.clone());
    let product = TensorType::new(layer.element(layer.result()), sizes![&rows, outputs]);
    let joined = product.reshaped(sizes![&rows * batches, outputs]);

    let matrices = matrices
        .entry(weights)
        .or_insert_with(|| unstack(graph, id, weights));
    let mut products = Vec::new();
    for (batch, &matrix) in matrices.iter().enumerate() {
        let input = row_group(graph, id, input, batch, &rows, depth);
        let mut operands = vec![input, matrix, bias];
        if let Some(residual) = residual {
            operands.push(row_group(graph, id, residual, batch, &rows, outputs));
        }
        products.push(graph.add_before(id, op.clone(), &operands, product.clone()));
    }
    Some(Patch {
        op: Op::Reshape,
        operands: vec![graph.add_before(id, Op::Concat { axis: 0 }, &products, joined)],
    })
}

/// A constant for each matrix of the weights. Views would not do, since they cannot read `f16`.
fn unstack(graph: &mut Graph, reader: NodeId, weights: Value) -> Vec<Value> {
    let data = graph
        .constant(weights)
        .expect("the weights are constant")
        .clone();
    let stack = graph.ty(weights);
    let matrix = TensorType::new(stack.element, &stack.shape[1..]);
    data.bytes()
        .chunks(matrix.bytes())
        .map(|bytes| graph.add_constant_before(reader, Data::new(bytes), matrix.clone()))
        .collect()
}

/// The rows of one batch. They are contiguous, so the view needs no copy.
fn row_group(
    graph: &mut Graph,
    reader: NodeId,
    value: Value,
    batch: usize,
    rows: &Size,
    columns: usize,
) -> Value {
    let view = Strided {
        offset: rows * columns * batch,
        strides: sizes![columns, 1],
    };
    let ty = TensorType::new(graph.ty(value).element, sizes![rows, columns]);
    graph.add_before(reader, view.into_op(ty.is_ranged()), &[value], ty)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::legalize::testing::{assert_keeps, assert_rewrites};

    #[test]
    fn constant_weights_give_a_product_for_each_batch() {
        assert_rewrites(
            split_batches,
            "%x: f32[2,3,2] = input
            %r: f32[2,3,1] = input
            %w: f16[2,1,2] = const values=[1, 2, 3, 4]
            %b: f32[1] = const values=[5]
            %y: f32[2,3,1] = matmul %x, %w, %b, %r clamp=[0,inf] { x0 + x1 }
            output %y",
            "%x: f32[2,3,2] = input
            %r: f32[2,3,1] = input
            %b: f32[1] = const values=[5]
            %x0: f32[3,2] = view %x strides=[2,1]
            %w0: f16[1,2] = const values=[1, 2]
            %r0: f32[3,1] = view %r strides=[1,1]
            %y0: f32[3,1] = matmul %x0, %w0, %b, %r0 clamp=[0,inf] { x0 + x1 }
            %x1: f32[3,2] = view %x strides=[2,1] offset=6
            %w1: f16[1,2] = const values=[3, 4]
            %r1: f32[3,1] = view %r strides=[1,1] offset=3
            %y1: f32[3,1] = matmul %x1, %w1, %b, %r1 clamp=[0,inf] { x0 + x1 }
            %joined: f32[6,1] = concat %y0, %y1 axis=0
            %y: f32[2,3,1] = reshape %joined
            output %y",
        );
    }

    #[test]
    fn run_time_weights_stay_whole() {
        assert_keeps(
            split_batches,
            "%x: f32[2,3,2] = input
            %w: f32[2,1,2] = input
            %b: f32[1] = const values=[5]
            %y: f32[2,3,1] = matmul %x, %w, %b
            output %y",
        );
    }
}
