//! The least or the greatest float of a large tensor. A generated loop is several times slower over
//! a length that only the run knows.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{BinaryOp, ElementType, Expr, NodeId, Op, Value};
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// Fewer elements gain nothing from a kernel.
const MIN_LEN: usize = 2048;

struct Extreme {
    node: NodeId,
    input: Value,
    is_greatest: bool,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Fold(fold) = site.op else { return None };
    let input = site.operands[0];
    let ty = site.graph.ty(input);
    let is_of_floats = [ty.element, site.result.element] == [ElementType::F32; 2];
    let is_whole = site.result.count() == 1 && !site.result.is_ranged();
    if !is_of_floats || !is_whole || ty.count() < MIN_LEN || !fold.is_commutative() {
        return None;
    }
    let folds_by = |op| fold.expr == Expr::Operand(0).with(op, Expr::Operand(1));
    let is_greatest = folds_by(BinaryOp::Max);
    if !is_greatest && !folds_by(BinaryOp::Min) {
        return None;
    }
    Some(Box::new(Extreme {
        node: site.node,
        input,
        is_greatest,
    }))
}

impl Kernel for Extreme {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let len = packer.graph.ty(self.input).element_count();
        let layer = kernels::Extreme {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            len: len.extent(),
            is_greatest: self.is_greatest,
        };
        Ok(Action::Kernel(call!(extreme_f32(layer)).sized("len", len)))
    }
}

descriptor!(Extreme {
    input,
    output,
    len,
    is_greatest
});
