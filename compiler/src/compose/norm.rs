//! The plain nodes that define a normalization.

use super::{Composer, placeholders, x};
use crate::Result;
use crate::ir::BinaryOp::Add;
use crate::ir::UnaryOp::Sqrt;
use crate::ir::{Graph, NodeId, Norm};

/// A graph of plain nodes that does what the normalization `id` does.
pub(crate) fn norm_definition(graph: &Graph, id: NodeId, norm: Norm) -> Result<Graph> {
    Composer::define(graph, id, &|composer, operands| {
        let &[mut rows, factors, offsets] = operands else {
            unreachable!("the verifier counts the operands")
        };
        let len = composer.ty(factors).count();
        if norm.is_centred {
            let sums = composer.reduce_rows(rows, Add)?;
            rows = composer.map_f32(&[rows, sums], x(0) - x(1) / len as f32)?;
        }
        let squares = composer.map_f32(&[rows], x(0) * x(0))?;
        let sums = composer.reduce_rows(squares, Add)?;
        let operands = [
            rows,
            composer.map_f32(&[sums], (x(0) / len as f32 + norm.epsilon).apply(Sqrt))?,
            composer.reshape(factors, [len])?,
            composer.reshape(offsets, [len])?,
        ];
        let [element, deviation, factor, offset] = placeholders();
        Ok(vec![composer.map_f32(
            &operands,
            element / deviation * factor + offset,
        )?])
    })
}
