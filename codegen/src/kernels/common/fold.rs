//! Folds and scans, as loops in the generated code.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, ElementType, NodeId, Op, Value};
use nnbake_runtime::kernels::sums::is_long_sum;

use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::{Action, FoldMethod};

struct Fold<'a> {
    node: NodeId,
    input: Value,
    fold: &'a ir::Fold,
    method: FoldMethod,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let Op::Fold(fold) = site.op else { return None };
    let input = site.operands[0];
    let [_, len, inner] = site.graph.ty(input).around(fold.axis);
    let is_float_sum = fold.is_exact_sum() && site.result.element == ElementType::F32;
    let method = if is_float_sum && is_long_sum(len, inner, fold.scan) {
        FoldMethod::LongSum
    } else if inner == 1 && fold.is_commutative() {
        FoldMethod::InAnyOrder
    } else {
        FoldMethod::InOrder
    };
    Some(Box::new(Fold {
        node: site.node,
        input,
        fold,
        method,
    }))
}

impl Kernel for Fold<'_> {
    fn needs(&self) -> Needs {
        Needs::ranged()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        Ok(Action::Fold {
            fold: self.fold.clone(),
            method: self.method,
            input: packer.place(self.input),
            output: packer.offset(self.node),
        })
    }
}
