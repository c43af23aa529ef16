//! Quantizes floats to `u8`, by a scale and a zero point that arrive at run time.

use nnbake_compiler::Result;
use nnbake_compiler::ir::ElementType::{F32, U8};
use nnbake_compiler::ir::UnaryOp::{RoundEven, ToFloat, ToInt};
use nnbake_compiler::ir::{Expr, NodeId, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct DynamicQuantize {
    node: NodeId,
    input: Value,
    scale: Value,
    zero_point: Value,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let expr = site.op.as_map()?;
    let [input, scale, zero_point] = site.operands[..] else {
        return None;
    };
    let ty = |value| site.graph.ty(value);
    let elements = [input, scale, zero_point, site.node.into()].map(|value| ty(value).element);
    let has_one_encoding = ty(scale).count() == 1 && ty(zero_point).count() == 1;
    let x = Expr::Operand;
    let formula = ((x(0) / x(1)).apply(RoundEven) + x(2).apply(ToFloat)).apply(ToInt);
    if elements != [F32, F32, U8, U8] || !has_one_encoding || *expr != formula {
        return None;
    }
    Some(Box::new(DynamicQuantize {
        node: site.node,
        input,
        scale,
        zero_point,
    }))
}

impl Kernel for DynamicQuantize {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let len = packer.graph.ty(self.input).element_count();
        let layer = kernels::DynamicQuantize {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            len: len.extent(),
            scale: packer.place(self.scale),
            zero_point: packer.place(self.zero_point),
        };
        Ok(Action::Kernel(
            call!(dynamic_quantize_f32(layer)).sized("len", len),
        ))
    }
}

descriptor!(DynamicQuantize {
    input,
    output,
    len,
    scale,
    zero_point
});
