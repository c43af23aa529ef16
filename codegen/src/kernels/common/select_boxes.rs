//! Non-maximum suppression by scores.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct SelectBoxes {
    node: NodeId,
    operands: Vec<Value>,
    /// The most boxes of an image.
    count: usize,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::SelectBoxes = site.op else {
        return None;
    };
    let [_, count, _] = site.graph.ty(site.operands[0]).dimensions().ok()?;
    Some(Box::new(SelectBoxes {
        node: site.node,
        operands: site.operands.clone(),
        count,
    }))
}

impl Kernel for SelectBoxes {
    fn needs(&self) -> Needs {
        Needs {
            scratch_bytes: Some(self.count * size_of::<i64>()),
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let [boxes, scores, limit, max_overlap, ref threshold @ ..] = self.operands[..] else {
            unreachable!("the verifier found at least four operands")
        };
        let [images, classes, count] = packer.graph.ty(scores).axis_sizes()?;
        let [_, _, row_len] = packer.graph.ty(self.node.into()).dimensions()?;
        let call = call!(select_boxes(kernels::SelectBoxes {
            boxes: packer.place(boxes),
            scores: packer.place(scores),
            limit: packer.place(limit),
            max_overlap: packer.place(max_overlap),
            threshold: threshold.first().map(|&threshold| packer.place(threshold)),
            output: packer.offset(self.node),
            scratch: packer.scratch().start,
            images: images.extent(),
            classes: classes.extent(),
            count: count.extent(),
            row_len,
        }));
        Ok(Action::Kernel(
            call.sized("images", images)
                .sized("classes", classes)
                .sized("count", count),
        ))
    }
}

descriptor!(SelectBoxes {
    boxes,
    scores,
    limit,
    max_overlap,
    threshold,
    output,
    scratch,
    images,
    classes,
    count,
    row_len
});
