//! Any function from one byte to another, as a table.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_runtime::kernels;

use super::lookup_images;
use super::map::{byte_map_needs, map_rows};
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Lookup {
    node: NodeId,
    input: Value,
    nest: LoopNest,
    needs: Needs,
    rows: Option<kernels::Axis>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    if !site.result.element.is_byte() {
        return None;
    }
    let nest = LoopNest::of(site.graph, site.node)?;
    let input = nest.only_byte(site.graph)?;
    Some(Box::new(Lookup {
        node: site.node,
        input,
        needs: Needs {
            writes_inside_border: lookup_images::suits(site),
            ..byte_map_needs(site)
        },
        nest,
        rows: map_rows(site),
    }))
}

impl Kernel for Lookup {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        self.rows
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = packer.graph.ty(self.node.into());
        let table = self.nest.table(packer.graph, self.input, result.element);
        let table = packer.store(table.bytes());
        if let Some(call) = lookup_images::pack(self.node, self.input, Some(table), packer) {
            return Ok(Action::Kernel(call));
        }
        Ok(Action::Kernel(
            call!(lookup_8bit(kernels::Lookup {
                table,
                input: packer.place(self.input),
                output: packer.offset(self.node),
                len: result.count(),
            }))
            .sized("len", result.element_count()),
        ))
    }
}

descriptor!(Lookup {
    input,
    output,
    len,
    table
});
