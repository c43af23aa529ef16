//! Folds and scans, as loops in the generated code.

use nnbake_compiler::Result;
use nnbake_compiler::ir::{self, Domain, ElementType, NodeId, Op, Value};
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
    } else if inner == 1 && fold.is_commutative() && has_short_rows(site, len) {
        FoldMethod::InShortRows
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

/// Whether a CPU with vectors would spend most of a row's time on combining its lanes. Those of
/// integers combine faster, so only a row with leftover elements gains there.
fn has_short_rows(site: &Site<'_, '_>, len: usize) -> bool {
    const MIN_ROWS: usize = 32;

    let suits_len = match site.result.element.domain() {
        Domain::Float => (8..256).contains(&len),
        _ => (32..256).contains(&len) && !len.is_multiple_of(16),
    };
    suits_len
        && site.result.count() >= MIN_ROWS
        && !site.target.is_compact()
        && !site.graph.has_ranged_port(site.node)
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
