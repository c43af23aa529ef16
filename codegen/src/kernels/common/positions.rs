//! Finds the elements that are not 0.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Positions {
    node: NodeId,
    flags: Value,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Positions = site.op else { return None };
    Some(Box::new(Positions {
        node: site.node,
        flags: site.operands[0],
    }))
}

impl Kernel for Positions {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let len = packer.graph.ty(self.flags).element_count();
        let count = packer.graph.ty(self.node.into()).element_count();
        let call = call!(positions(kernels::Positions {
            flags: packer.place(self.flags),
            len: len.extent(),
            output: packer.offset(self.node),
            count: count.extent(),
        }));
        Ok(Action::Kernel(call.sized("len", len).sized("count", count)))
    }
}

descriptor!(Positions {
    flags,
    len,
    output,
    count
});
