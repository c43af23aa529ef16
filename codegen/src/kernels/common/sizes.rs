//! Writes integers that follow from a run's sizes into a tensor.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Size};

use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Sizes<'a> {
    node: NodeId,
    sizes: &'a [Size],
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Sizes(sizes) = site.op else {
        return None;
    };
    Some(Box::new(Sizes {
        node: site.node,
        sizes,
    }))
}

impl Kernel for Sizes<'_> {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Sizes {
            sizes: self.sizes.to_vec(),
            output: packer.offset(self.node),
        })
    }
}
