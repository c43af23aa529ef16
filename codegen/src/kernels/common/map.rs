//! What the kernels of maps share.

use nnbake_compiler::ir::{Expr, Op};
use nnbake_compiler::nest::{Access, LoopNest};
use nnbake_compiler::plan::Overlap;

use crate::kernels::kernel::{Needs, Site};

/// The expression of a map with an 8-bit result, if each of its operands has that result's shape.
pub fn flat_byte_map<'a>(site: &Site<'a, '_>) -> Option<&'a Expr> {
    let Op::Map(expr) = site.op else { return None };
    let is_flat = |(position, &operand)| {
        site.graph.ty(operand).count() == site.result.count()
            && expr.picked_axis(position).is_none()
    };
    let are_flat = site.operands.iter().enumerate().all(is_flat);
    (site.result.element.is_byte() && are_flat).then_some(expr)
}

/// The needs of any kernel that goes through a map's elements in order.
pub fn map_needs(site: &Site<'_, '_>, nest: &LoopNest) -> Needs {
    let overlap = |access: &Access| {
        let has_same_element = site.graph.ty(access.value).element == site.result.element;
        if has_same_element && nest.is_flat(access) && access.offset == 0 {
            Overlap::InPlace
        } else {
            Overlap::None
        }
    };
    // The caller's slices are aligned only for bytes.
    let reads_borrowed = match site.operands[..] {
        [only] => site.graph.ty(only).element.is_byte(),
        _ => false,
    };
    Needs {
        overlaps: nest.operands.iter().map(overlap).collect(),
        reads_borrowed,
        ..Needs::ranged()
    }
}

/// The same for a kernel that has no nest of its own.
pub fn flat_map_needs(site: &Site<'_, '_>) -> Needs {
    let nest = LoopNest::of(site.graph, site.node).expect("a map is a loop nest");
    map_needs(site, &nest)
}
