//! The logistic function of a large tensor of floats.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{ElementType, Expr, NodeId, UnaryOp, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::common::map::flat_map_needs;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// Fewer elements gain nothing from a kernel.
const MIN_LEN: usize = 128;

struct Logistic {
    node: NodeId,
    input: Value,
    needs: Needs,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let expr = site.op.as_map()?;
    let [input] = site.operands[..] else {
        return None;
    };
    if [site.graph.ty(input).element, site.result.element] != [ElementType::F32; 2]
        || site.result.count() < MIN_LEN
        || *expr != Expr::Operand(0).apply(UnaryOp::Logistic)
    {
        return None;
    }
    Some(Box::new(Logistic {
        node: site.node,
        input,
        needs: flat_map_needs(site),
    }))
}

impl Kernel for Logistic {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let len = packer.graph.ty(self.input).element_count();
        let layer = kernels::Logistic {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            len: len.extent(),
        };
        Ok(Action::Kernel(call!(logistic_f32(layer)).sized("len", len)))
    }
}

descriptor!(Logistic { input, output, len });
