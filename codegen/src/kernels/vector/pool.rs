//! Maximum and average over a sliding window.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{F32, I8, I16, U8};
use nnbake_compiler::ir::PoolKind::{Average, Max};
use nnbake_compiler::ir::{self, NodeId, Op, Value};
use nnbake_runtime::kernels::{self, PoolAxis};

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Pool<'a> {
    node: NodeId,
    input: Value,
    pool: &'a ir::Pool,
    reads_inside_border: bool,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Pool(pool) = site.op else { return None };
    let input = site.graph.ty(site.operands[0]);
    let is_tuned = matches!((pool.kind, input.element), (_, F32 | I8) | (Max, U8));
    Some(Box::new(Pool {
        node: site.node,
        input: site.operands[0],
        pool,
        reads_inside_border: is_tuned && !input.is_ranged(),
    }))
}

impl Pool<'_> {
    /// `narrow` turns a bound of the clamp into an element, and saturates.
    fn descriptor<T>(
        &self,
        packer: &mut Packer<'_>,
        narrow: fn(f64) -> T,
    ) -> Result<kernels::Pool<T>> {
        let ir::Pool { window, clamp, .. } = self.pool;
        let [images, height, width, channels] = packer.graph.ty(self.input).dimensions()?;
        let [_, rows, columns, _] = packer.graph.ty(self.node.into()).dimensions()?;
        let axis = |axis: usize, input_len, output_len| {
            let [padding, _] = window.padding[axis];
            PoolAxis {
                input_len,
                output_len,
                window: window.size[axis],
                stride: window.stride[axis],
                padding,
            }
        };
        let pitches = packer.pitches(self.input);
        Ok(kernels::Pool {
            input: packer.place(self.input),
            pitches: pitches.map(|pitches| [pitches.image, pitches.row]),
            output: packer.offset(self.node),
            images,
            vertical: axis(0, height, rows),
            horizontal: axis(1, width, columns),
            channels,
            clamp: [clamp.low, clamp.high].map(narrow),
        })
    }
}

impl Kernel for Pool<'_> {
    fn needs(&self) -> Needs {
        Needs {
            reads_inside_border: self.reads_inside_border,
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        macro_rules! pool {
            ($kernel:ident) => {
                call!($kernel(self.descriptor(packer, |bound| bound as _)?))
            };
        }
        let call = match (self.pool.kind, packer.graph.ty(self.input).element) {
            (Max, F32) if self.pool.keeps_nan => pool!(max_or_nan_pool_f32),
            (Max, F32) => pool!(max_pool_f32),
            (Max, U8) => pool!(max_pool_u8),
            (Max, I16) => pool!(max_pool_i16),
            (Max, _) => pool!(max_pool_i8),
            (Average, F32) => pool!(average_pool_f32),
            (Average, U8) => pool!(average_pool_u8),
            (Average, I16) => pool!(average_pool_i16),
            (Average, _) => pool!(average_pool_i8),
        };
        let [input, result] = [self.input, self.node.into()].map(|value| packer.graph.ty(value));
        let mut call = call.sized("images", input.size(0));
        for (axis, name) in [(1, "vertical"), (2, "horizontal")] {
            call = call.sized(&format!("{name}.input_len"), input.size(axis));
            call = call.sized(&format!("{name}.output_len"), result.size(axis));
        }
        Ok(Action::Kernel(call))
    }
}

descriptor!(Pool<T> { input, pitches, output, images, vertical, horizontal, channels, clamp });
descriptor!(PoolAxis {
    input_len,
    output_len,
    window,
    stride,
    padding
});
