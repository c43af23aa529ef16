//! An arg-max or an arg-min. In the graph it is a fold for the extreme, a map to candidate indices, and
//! a fold for the least of those. The kernel needs neither of the tensors between them.

use nnbake_compiler::Result;
use nnbake_compiler::formulas::candidate_index;
use nnbake_compiler::ir::BinaryOp::{Max, Min};
use nnbake_compiler::ir::ElementType::{F32, I8, I32, U8};
use nnbake_compiler::ir::{Expr, Fold, Graph, NodeId, Op, Value};
use nnbake_compiler::nest::LoopNest;
use nnbake_runtime::kernels;

use crate::descriptor::{call, descriptor};
use crate::kernels::kernel::{Kernel, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// Of the elements that lie side by side. Generated loops do better with fewer.
const MIN_LANES: usize = 8;

struct ArgExtreme {
    input: Value,
    /// The fold for the extreme.
    extreme: NodeId,
    /// `[outer, len, inner]`.
    extents: [usize; 3],
    is_greatest: bool,
    later_nodes: Vec<NodeId>,
    result: NodeId,
}

/// The step starts at the first fold, or at the map if something else needs the extreme too.
pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let graph = site.graph;
    let mut to_map = Vec::new();
    if matches!(site.op, Op::Fold(_)) {
        to_map = path_to_next_step(graph, site.node)?;
    }
    let mut search = ArgExtreme::around(graph, *to_map.last().unwrap_or(&site.node))?;
    if !to_map.is_empty() && search.extreme != site.node {
        return None;
    }
    search.later_nodes.splice(0..0, to_map);
    Some(Box::new(search))
}

/// Any reshapes of a result and the step after them, if each is read only once.
fn path_to_next_step(graph: &Graph, mut id: NodeId) -> Option<Vec<NodeId>> {
    let mut path = Vec::new();
    loop {
        let value = id.into();
        (id, _) = graph
            .uses(value)
            .next()
            .filter(|_| !graph.is_shared(value))?;
        path.push(id);
        if graph.node(id).op != Op::Reshape {
            return Some(path);
        }
    }
}

/// A fold that is no scan, and its operand's `[outer, len, inner]`.
fn as_reduction(graph: &Graph, id: NodeId) -> Option<(&Fold, [usize; 3])> {
    let Op::Fold(fold @ Fold { scan: false, .. }) = &graph.node(id).op else {
        return None;
    };
    Some((fold, graph.ty(graph.first_operand(id)).around(fold.axis)))
}

impl ArgExtreme {
    /// The search whose candidates come from `map`.
    fn around(graph: &Graph, map: NodeId) -> Option<Self> {
        let expr = graph.node(map).op.as_map()?;
        let [input, extreme, indices] = graph.operands(map)[..] else {
            return None;
        };
        let element = graph.ty(input).element;
        let extreme = graph.origin(extreme).node;
        let (first_fold, extents) = as_reduction(graph, extreme)?;
        let later_nodes = path_to_next_step(graph, map)?;
        let result = *later_nodes.last()?;
        let (second_fold, second_extents) = as_reduction(graph, result)?;

        let [so_far, next] = [0, 1].map(Expr::Operand);
        let folds_by = |op| match element {
            F32 => first_fold.expr == so_far.clone().skipping_nan(op, next.clone()),
            _ => first_fold.expr == so_far.clone().with(op, next.clone()),
        };
        let [_, len, inner] = extents;
        let lanes = if inner == 1 { len } else { inner };
        let element_of = |id: NodeId| graph.ty(id.into()).element;
        let is_search = [F32, I8, U8].contains(&element)
            && lanes >= MIN_LANES
            && (2..=kernels::ArgExtreme::MAX_LEN).contains(&len)
            && !graph.has_ranged_port(map)
            && [extreme, map, result].map(element_of) == [element, I32, I32]
            && graph.origin(graph.first_operand(extreme)) == graph.origin(input)
            && (folds_by(Max) || folds_by(Min))
            && *expr == candidate_index(element == F32, len as i32 - 1, 0)
            && second_fold.expr == so_far.clone().with(Min, next.clone())
            && second_extents == extents
            && counts_to(graph, indices, len)
            && broadcasts_along_axis(&LoopNest::of(graph, map)?, extents);
        is_search.then(|| Self {
            input,
            extreme,
            extents,
            is_greatest: folds_by(Max),
            later_nodes,
            result,
        })
    }
}

/// Whether a value is the constant `0, 1, ..` of `len` elements.
fn counts_to(graph: &Graph, value: Value, len: usize) -> bool {
    let data = graph.constant(graph.origin(value));
    graph.ty(value).element == I32
        && data.is_some_and(|data| data.elements::<i32>().iter().copied().eq(0..len as i32))
}

/// Whether the map gives each element the extreme of its own run, and its index in that run.
fn broadcasts_along_axis(nest: &LoopNest, extents: [usize; 3]) -> bool {
    let [_, len, inner] = extents;
    let without_units = |numbers: [usize; 3]| {
        let axes = numbers.into_iter().zip(extents);
        axes.filter_map(|(number, extent)| (extent > 1).then_some(number))
    };
    let strides = [[len * inner, inner, 1], [inner, 0, 1], [0, 1, 0]];
    nest.extents.iter().copied().eq(without_units(extents))
        && nest.operands.iter().zip(strides).all(|(access, strides)| {
            let expected = without_units(strides).map(usize::cast_signed);
            access.strides.iter().copied().eq(expected)
        })
}

impl Kernel for ArgExtreme {
    fn later_nodes(&self) -> Vec<NodeId> {
        self.later_nodes.clone()
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let element = packer.graph.ty(self.input).element;
        let order = if self.is_greatest { 0 } else { -1 };
        let layer = kernels::ArgExtreme {
            input: packer.place(self.input),
            output: packer.offset(self.result),
            extents: self.extents,
            flip: if element == I8 { order ^ 0x80 } else { order },
        };
        Ok(Action::Kernel(match element {
            F32 => call!(arg_extreme_f32(layer)),
            _ => call!(arg_extreme_8bit(layer)),
        }))
    }
}

descriptor!(ArgExtreme {
    input,
    output,
    extents,
    flip
});
