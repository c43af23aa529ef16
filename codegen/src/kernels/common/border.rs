//! Surrounds images with zeros.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{Graph, NodeId, Op, Padding, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::{Packer, dense_strides};
use crate::program::Action;

struct Border {
    node: NodeId,
    image: Value,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Border { .. } = site.op else {
        return None;
    };
    Some(Box::new(Border {
        node: site.node,
        image: site.operands[0],
    }))
}

impl Kernel for Border {
    fn needs(&self) -> Needs {
        Needs {
            reads_inside_border: true,
            reads_borrowed: true,
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = self.node.into();
        let is_in_place = packer.offset_inside(self.image, result).is_some();
        let layer = kernels::Border {
            input: (!is_in_place).then(|| packer.grid(self.image)),
            ..margins(packer.graph, result, packer.offset(result))
        };
        let mut call = if packer.has_fixed_pitches(result) {
            let pitches = packer.grid(result).strides;
            call!(pitched_border(kernels::PitchedBorder { layer, pitches }))
        } else {
            call!(border(layer))
        };
        if !is_in_place {
            call = packer.sized_grid(call, "input", self.image);
        }
        let image = packer.graph.ty(self.image);
        let row_bytes = image.size(2) * dense_strides(image).pixel;
        Ok(Action::Kernel(
            call.sized("images", image.size(0))
                .sized("rows[1]", image.size(1))
                .sized("columns[1]", row_bytes),
        ))
    }
}

/// The descriptor that fills only the margins of `images`, which are at the offset `output`. They
/// are empty unless `images` is the result of a border.
pub fn margins(graph: &Graph, images: Value, output: usize) -> kernels::Border {
    let (padding, zero) = match graph.node(images.node).op {
        Op::Border { padding, zero } => (padding, zero),
        _ => (Padding::default(), 0),
    };
    let [[top, bottom], [left, right]] = padding;
    let ty = graph.ty(images);
    let pixel_bytes = dense_strides(ty).pixel;
    kernels::Border {
        input: None,
        output,
        images: ty.shape[0],
        rows: [top, ty.shape[1] - top - bottom, bottom],
        columns: [left, ty.shape[2] - left - right, right].map(|pixels| pixels * pixel_bytes),
        fill: zero as u8,
    }
}

descriptor!(Border {
    input,
    output,
    images,
    rows,
    columns,
    fill
});
descriptor!(PitchedBorder { layer, pitches });
