//! A view of contiguous bytes of its operand, which needs no copy.

use nnbake_compiler::Result;

use crate::kernels::aliasing::Enclosure;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Slice(Enclosure);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let offset = site.graph.slice_offset(site.node)?;
    let source = site.graph.origin(site.operands[0]);
    // A result has to be in the arena, so it cannot lie inside a constant.
    if site.graph.constant(source).is_some() {
        return None;
    }
    Some(Box::new(Slice(Enclosure {
        whole: source,
        offset,
        pitches: None,
    })))
}

impl Kernel for Slice {
    fn needs(&self) -> Needs {
        Needs {
            result_inside: Some(self.0),
            ..Needs::default()
        }
    }

    fn pack(&self, _: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Copies(Vec::new()))
    }
}
