//! Any function from one byte to another, as a table.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_runtime::kernels;

use super::lookup_images;
use super::map::map_needs;
use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

struct Lookup {
    node: NodeId,
    input: Value,
    nest: LoopNest,
    needs: Needs,
    /// Present if it maps images, and reads nothing else.
    rows: Option<usize>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    if !site.result.element.is_byte() {
        return None;
    }
    let nest = LoopNest::of(site.graph, site.node)?;
    let input = nest.only_byte(site.graph)?;
    let rows = match site.result.shape[..] {
        [_, rows, _, _] if site.operands == [input] => Some(rows),
        _ => None,
    };
    Some(Box::new(Lookup {
        node: site.node,
        input,
        needs: Needs {
            writes_inside_border: lookup_images::suits(site),
            ..map_needs(site, &nest)
        },
        nest,
        rows,
    }))
}

impl Kernel for Lookup {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn rolling_axis(&self) -> Option<kernels::Axis> {
        self.rows.map(kernels::Axis::pointwise)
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
