//! Ends a run in an error.

use nnbake_compiler::Result;
use nnbake_compiler::ir::Op;

use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Fail<'a> {
    reason: &'a str,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Fail { reason } = site.op else {
        return None;
    };
    Some(Box::new(Fail { reason }))
}

impl Kernel for Fail<'_> {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, _: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Fail {
            reason: self.reason.to_owned(),
        })
    }
}
