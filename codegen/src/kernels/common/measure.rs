//! Gives a measured range its size.

use std::sync::Arc;

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Range, Value};

use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Measure<'a> {
    node: NodeId,
    size: Value,
    range: &'a Arc<Range>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Measure(range) = site.op else {
        return None;
    };
    Some(Box::new(Measure {
        node: site.node,
        size: site.operands[0],
        range,
    }))
}

impl Kernel for Measure<'_> {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Measure {
            range: self.range.clone(),
            input: packer.place(self.size),
            output: packer.offset(self.node),
        })
    }
}
