//! Turns `i8` into `u8` or back, with the same meaning.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::flip_sign;
use nnbake_compiler::ir::{NodeId, Value};
use nnbake_runtime::kernels;

use super::lookup_images;
use super::map::{byte_map_needs, flat_byte_map, map_rows};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Flip {
    node: NodeId,
    input: Value,
    needs: Needs,
    rows: Option<kernels::Axis>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let expr = flat_byte_map(site)?;
    let [input] = site.operands[..] else {
        return None;
    };
    let from = site.graph.ty(input).element;
    let to = site.result.element;
    if !from.is_byte() || from == to || *expr != flip_sign(to) {
        return None;
    }
    Some(Box::new(Flip {
        node: site.node,
        input,
        needs: Needs {
            writes_inside_border: lookup_images::suits(site),
            ..byte_map_needs(site)
        },
        rows: map_rows(site),
    }))
}

impl Kernel for Flip {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        self.rows
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        if let Some(call) = lookup_images::pack(self.node, self.input, None, packer) {
            return Ok(Action::Kernel(call));
        }
        let len = packer.graph.ty(self.input).element_count();
        let call = call!(flip_8bit(kernels::Flip {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            len: len.extent(),
        }));
        Ok(Action::Kernel(call.sized("len", len)))
    }
}

descriptor!(Flip { input, output, len });
