//! Fails a run on an index that is out of range.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Value};

use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Check {
    node: NodeId,
    indices: Value,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Check = site.op else { return None };
    Some(Box::new(Check {
        node: site.node,
        indices: site.operands[0],
    }))
}

impl Kernel for Check {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Check {
            input: packer.place(self.indices),
            output: packer.offset(self.node),
        })
    }
}
