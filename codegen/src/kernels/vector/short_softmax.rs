//! A softmax of floats over many short rows.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{NodeId, Op, Softmax, Value};
use nnbake_runtime::kernels::{self, MAX_SHORT_DEPTH};

use crate::descriptor::call;
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// Fewer rows leave most lanes idle.
const MIN_ROWS: usize = 16;

struct ShortSoftmax {
    node: NodeId,
    logits: Value,
    beta: f32,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Softmax(Softmax::Float { beta }) = *site.op else {
        return None;
    };
    let [rows, depth, _] = site.result.around(site.result.shape.len() - 1);
    if beta <= 0.0 || rows < MIN_ROWS || depth > MAX_SHORT_DEPTH {
        return None;
    }
    Some(Box::new(ShortSoftmax {
        node: site.node,
        logits: site.operands[0],
        beta,
    }))
}

impl Kernel for ShortSoftmax {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let result = packer.graph.ty(self.node.into());
        let [rows, depth, _] = result.sizes_around(result.shape.len() - 1);
        let call = call!(short_softmax_f32(kernels::Softmax {
            input: packer.place(self.logits),
            output: packer.offset(self.node),
            rows: rows.extent(),
            depth: depth.extent(),
            exponential: self.beta,
        }));
        Ok(Action::Kernel(
            call.sized("rows", rows).sized("depth", depth),
        ))
    }
}
