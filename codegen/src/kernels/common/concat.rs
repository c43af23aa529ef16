//! A concatenation, as a copy of each part that was not made in its place.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Size, Value};
use nnbake_compiler::plan::{Overlap, WindowAxis, Windows};
use nnbake_runtime::kernels::{Place, Rows};

use crate::descriptor::call;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site, Update};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Concat {
    node: NodeId,
    axis: usize,
    /// Present if the result starts with all of a state that grows, and so can be in its place.
    growing: Option<Value>,
    /// How the result may lie over the first part.
    overlap: Overlap,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Concat { axis } = *site.op else {
        return None;
    };
    let first = site.graph.origin(site.operands[0]);
    let is_appended_to = matches!(site.graph.node(first.node).op, Op::State(_))
        && site.graph.ty(first).is_ranged()
        && site.result.around(axis)[0] == 1;
    Some(Box::new(Concat {
        node: site.node,
        axis,
        growing: is_appended_to.then_some(site.operands[0]),
        overlap: first_overlap(site, axis),
    }))
}

/// The first part is copied before any other, row by row, so the result may trail it.
fn first_overlap(site: &Site<'_, '_>, axis: usize) -> Overlap {
    let [rows, ..] = site.result.around(axis);
    let first = site.graph.ty(site.operands[0]);
    let has_rows = rows > 1 && first.around(axis)[0] == rows && first.count() > 0;
    if !has_rows || !site.target.is_compact() {
        return Overlap::None;
    }
    Overlap::Trailing(Windows {
        images: rows,
        down: WindowAxis::SINGLE,
        across: WindowAxis::SINGLE,
        reads_window_first: false,
    })
}

impl Kernel for Concat {
    fn needs(&self) -> Needs {
        let update = |operand| Update {
            operand,
            result: self.node.into(),
        };
        Needs {
            updates: Vec::from_iter(self.growing.map(update)),
            overlaps: vec![self.overlap],
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let graph = packer.graph;
        let result = graph.ty(self.node.into());
        let [rows, len, inner] = result.sizes_around(self.axis);
        let index_bytes = inner * result.element.size();
        let output_pitch = len * &index_bytes;
        let mut copies = Vec::new();
        // Where the next part starts in the first row of the result.
        let mut output = Size::from(packer.offset(self.node));
        for part in graph.operands(self.node) {
            let len = graph.ty(part).size(self.axis) * &index_bytes;
            let input = packer.place(part);
            let is_in_place = rows.is(1)
                && output
                    .fixed()
                    .is_some_and(|offset| input == Place::Arena(offset as usize));
            if !is_in_place {
                // A part of one row is repeated.
                let is_repeated = graph.ty(part).around(self.axis)[0] == 1;
                let input_pitch = if is_repeated { Size::ZERO } else { len.clone() };
                let call = call!(copy_rows(Rows {
                    input,
                    output: output.extent(),
                    rows: rows.extent(),
                    len: len.extent(),
                    input_pitch: input_pitch.extent(),
                    output_pitch: output_pitch.extent(),
                }));
                let call = call
                    .sized("output", &output)
                    .sized("rows", &rows)
                    .sized("len", &len);
                copies.push(
                    call.sized("input_pitch", input_pitch)
                        .sized("output_pitch", &output_pitch),
                );
            }
            output = output + len;
        }
        Ok(Action::Copies(copies))
    }
}
