//! Writes a part into a tensor. If nothing else needs that tensor, it is not copied.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site, Update};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct UpdateSlice {
    node: NodeId,
    axis: usize,
    whole: Value,
    part: Value,
    start: Value,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let (&Op::UpdateSlice { axis }, &[whole, part, start]) = (site.op, &site.operands[..]) else {
        return None;
    };
    Some(Box::new(UpdateSlice {
        node: site.node,
        axis,
        whole,
        part,
        start,
    }))
}

impl Kernel for UpdateSlice {
    fn needs(&self) -> Needs {
        Needs {
            updates: vec![Update {
                operand: self.whole,
                result: self.node.into(),
            }],
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let whole = graph.ty(self.whole);
        let [rows, _, inner] = whole.around(self.axis);
        let call = call!(update_slice(kernels::UpdateSlice {
            whole: packer.place(self.whole),
            part: packer.place(self.part),
            start: packer.place(self.start),
            output: packer.offset(self.node),
            rows,
            len: whole.bytes() / rows,
            part_len: graph.ty(self.part).bytes() / rows,
            index_bytes: inner * whole.element.size(),
        }));
        let [rows, len, inner] = whole.sizes_around(self.axis);
        let index_bytes = inner * whole.element.size();
        let part_len = graph.ty(self.part).size(self.axis);
        Ok(Action::Kernel(
            call.sized("rows", rows)
                .sized("len", len * &index_bytes)
                .sized("part_len", part_len * &index_bytes)
                .sized("index_bytes", index_bytes),
        ))
    }
}

descriptor!(UpdateSlice {
    whole,
    part,
    start,
    output,
    rows,
    len,
    part_len,
    index_bytes
});
