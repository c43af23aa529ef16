//! Non-maximum suppression.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Suppress {
    node: NodeId,
    boxes: Value,
    candidates: Value,
    overlap: f32,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Suppress { overlap } = *site.op else {
        return None;
    };
    let [boxes, candidates] = site.operands[..] else {
        return None;
    };
    Some(Box::new(Suppress {
        node: site.node,
        boxes,
        candidates,
        overlap,
    }))
}

impl Kernel for Suppress {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let [box_count, _] = graph.ty(self.boxes).dimensions()?;
        let [_, max_kept] = graph.ty(self.node.into()).dimensions()?;
        let [rows, len] = graph.ty(self.candidates).dimensions()?;
        Ok(Action::Kernel(call!(suppress(kernels::Suppress {
            boxes: packer.place(self.boxes),
            box_count,
            candidates: packer.place(self.candidates),
            output: packer.offset(self.node),
            rows,
            len,
            max_kept,
            max_overlap: self.overlap,
        }))))
    }
}

descriptor!(Suppress {
    boxes,
    box_count,
    candidates,
    output,
    rows,
    len,
    max_kept,
    max_overlap
});
