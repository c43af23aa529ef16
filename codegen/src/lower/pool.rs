//! Pools and softmax, whose kernels need only their shapes.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, NodeId, Pool, PoolKind, Softmax};
use nnbake_runtime::kernels::{self, Table};

use super::{Action, Lowering, byte_range, call, float_clamp};

impl Lowering<'_> {
    pub(super) fn pool(&mut self, id: NodeId, pool: &Pool) -> Result<Action> {
        let (floats, bytes) = (float_clamp(pool.clamp), byte_range(ElementType::I8, 0, pool.clamp).clamp);
        let bounds = [pool.clamp.low, pool.clamp.high];
        let (unsigned, shorts) = (bounds.map(|it| it as u8), bounds.map(|it| it as i16));
        Ok(match (pool.kind, self.graph.ty(id.into()).element) {
            (PoolKind::Max, ElementType::F32) if pool.keeps_nan => {
                call!(max_or_nan_pool_f32(self.pool_descriptor(id, pool, floats)?))
            }
            (PoolKind::Max, ElementType::F32) => call!(max_pool_f32(self.pool_descriptor(id, pool, floats)?)),
            (PoolKind::Max, ElementType::U8) => call!(max_pool_u8(self.pool_descriptor(id, pool, unsigned)?)),
            (PoolKind::Max, ElementType::I16) => call!(max_pool_i16(self.pool_descriptor(id, pool, shorts)?)),
            (PoolKind::Average, ElementType::U8) => {
                call!(average_pool_u8(self.pool_descriptor(id, pool, unsigned)?))
            }
            (PoolKind::Average, ElementType::I16) => {
                call!(average_pool_i16(self.pool_descriptor(id, pool, shorts)?))
            }
            (PoolKind::Max, _) => call!(max_pool_i8(self.pool_descriptor(id, pool, bytes)?)),
            (PoolKind::Average, ElementType::F32) => {
                call!(average_pool_f32(self.pool_descriptor(id, pool, floats)?))
            }
            (PoolKind::Average, _) => call!(average_pool_i8(self.pool_descriptor(id, pool, bytes)?)),
        })
    }

    fn pool_descriptor<T>(&mut self, id: NodeId, pool: &Pool, clamp: [T; 2]) -> Result<kernels::Pool<T>> {
        let (input, [_, rows, columns, _]) =
            (self.graph.operands(id)[0], self.graph.ty(id.into()).dimensions()?);
        Ok(kernels::Pool {
            input: self.place(input),
            output: self.offset(id.into()),
            shape: self.graph.ty(input).dimensions()?,
            pixels: [rows, columns],
            window: pool.window.size,
            stride: pool.window.stride,
            padding: pool.window.padding.map(|[before, _]| before),
            clamp,
        })
    }

    pub(super) fn softmax(&mut self, id: NodeId, softmax: Softmax) -> Action {
        let (operands, ty) = (self.graph.operands(id), self.graph.ty(id.into()));
        let depth = ty.shape[ty.shape.len() - 1];
        let (input, output, rows) = (self.place(operands[0]), self.offset(id.into()), ty.count() / depth);
        match softmax {
            Softmax::Float { beta } => {
                call!(softmax_f32(kernels::Softmax { input, output, rows, depth, exponential: beta }))
            }
            Softmax::FixedPoint => {
                let exponential = Table(self.place(operands[1]));
                call!(softmax_i8(kernels::Softmax { input, output, rows, depth, exponential }))
            }
        }
    }
}
