//! Layer normalization and RMS normalization.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, NodeId, Op, Value};
use nnbake_compiler::plan::Overlap;
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Norm {
    node: NodeId,
    norm: ir::Norm,
    input: Value,
    factors: Value,
    offsets: Value,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let (&Op::Norm(norm), &[input, factors, offsets]) = (site.op, &site.operands[..]) else {
        return None;
    };
    Some(Box::new(Norm {
        node: site.node,
        norm,
        input,
        factors,
        offsets,
    }))
}

impl Kernel for Norm {
    fn needs(&self) -> Needs {
        Needs {
            overlaps: vec![Overlap::InPlace, Overlap::None, Overlap::None],
            reads_borrowed: true,
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = packer.graph.ty(self.node.into());
        let [rows, len, _] = result.sizes_around(result.shape.len() - 1);
        let call = call!(norm_f32(kernels::Norm {
            input: packer.place(self.input),
            factors: packer.place(self.factors),
            offsets: packer.place(self.offsets),
            output: packer.offset(self.node),
            rows: rows.extent(),
            len: len.extent(),
            is_centred: self.norm.is_centred,
            epsilon: self.norm.epsilon,
        }));
        Ok(Action::Kernel(call.sized("rows", rows).sized("len", len)))
    }
}

descriptor!(Norm {
    input,
    factors,
    offsets,
    output,
    rows,
    len,
    is_centred,
    epsilon
});
