//! What the kernels of maps share.

use nnbake_compiler::ir::{ElementType, Expr, Op};
use nnbake_compiler::nest::{Access, LoopNest};
use nnbake_compiler::plan::Overlap;
use nnbake_runtime::kernels::Axis;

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
    needs(site, nest, |element| element == site.result.element)
}

/// The same for a kernel from bytes to bytes, which works in place between `i8` and `u8` too.
pub fn byte_map_needs(site: &Site<'_, '_>) -> Needs {
    let nest = LoopNest::of(site.graph, site.node).expect("a map is a loop nest");
    needs(site, &nest, |element| element.is_byte())
}

fn needs(site: &Site<'_, '_>, nest: &LoopNest, can_replace: impl Fn(ElementType) -> bool) -> Needs {
    let overlap = |access: &Access| {
        let element = site.graph.ty(access.value).element;
        if can_replace(element) && nest.is_flat(access) && access.offset == 0 {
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

/// [`map_needs`] for a kernel that has no nest of its own.
pub fn flat_map_needs(site: &Site<'_, '_>) -> Needs {
    let nest = LoopNest::of(site.graph, site.node).expect("a map is a loop nest");
    map_needs(site, &nest)
}

/// The vertical axis of a map over images.
pub fn map_rows(site: &Site<'_, '_>) -> Option<Axis> {
    let [_, rows, _, _] = site.result.shape[..] else {
        return None;
    };
    Some(Axis::pointwise(rows))
}
