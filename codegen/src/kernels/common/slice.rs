//! A view that is one run of its operand, and so stays where it is.

use nnbake_compiler::Result;

use crate::kernels::aliasing::Enclosure;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Slice(Enclosure);

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let offset = site.graph.slice_offset(site.node)?;
    let source = site.graph.origin(site.operands[0]);
    // A result is in the arena, and a constant is not.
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
