//! A concatenation, as a copy of each part that was not made in its place.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op};
use nnbake_runtime::kernels::Rows;

use crate::descriptor::call;
use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Concat {
    node: NodeId,
    axis: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Concat { axis } = *site.op else {
        return None;
    };
    Some(Box::new(Concat {
        node: site.node,
        axis,
    }))
}

impl Kernel for Concat {
    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let result = graph.ty(self.node.into());
        let [rows, ..] = result.around(self.axis);
        let mut copies = Vec::new();
        // The offset of the next part within each row of the result.
        let mut start = 0;
        for part in graph.operands(self.node) {
            let [own_rows, ..] = graph.ty(part).around(self.axis);
            let len = graph.ty(part).bytes() / own_rows;
            if packer.offset_inside(part, self.node.into()) != Some(start) {
                // A part of one row is repeated.
                let input_pitch = if own_rows == 1 { 0 } else { len };
                copies.push(call!(copy_rows(Rows {
                    input: packer.place(part),
                    output: packer.offset(self.node) + start,
                    rows,
                    len,
                    input_pitch,
                    output_pitch: result.bytes() / rows,
                })));
            }
            start += len;
        }
        Ok(Action::Copies(copies))
    }
}
