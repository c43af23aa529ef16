//! Any map or view, as loops in the generated code.

use nnbake_compiler::Result;
use nnbake_compiler::ir::UnaryOp::{Erf, Exp, Logistic, Round, Tanh};
use nnbake_compiler::ir::{ElementType, Expr, NodeId, Op, TensorType};
use nnbake_compiler::nest::LoopNest;
use nnbake_runtime::kernels::Axis;

use super::map::{map_needs, map_rows};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::{self, Action};

struct Loops {
    node: NodeId,
    /// The loops for a dense result. One inside a border gets others.
    nest: LoopNest,
    is_compute_bound: bool,
    needs: Needs,
    rows: Option<Axis>,
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let nest = LoopNest::of(site.graph, site.node)?;
    let mut needs = Needs::ranged();
    if matches!(site.op, Op::Map(_)) {
        needs = map_needs(site, &nest);
    }
    // A result inside a border cannot overwrite its operand, which costs memory.
    let is_for_speed = !site.target.wants_smallest_arena();
    // The loops take each operand as an array of its greatest size.
    let is_fixed =
        !site.graph.has_ranged_port(site.node) && !site.graph.depends_on_sizes(site.node);
    needs.reads_borrowed = is_fixed;
    needs.writes_inside_border = is_for_speed
        && has_long_rows(site.result)
        && match site.op {
            Op::Map(_) => site.result.element == ElementType::F32,
            _ => is_fixed,
        };
    Some(Box::new(Loops {
        node: site.node,
        is_compute_bound: is_compute_bound(&nest),
        nest,
        needs,
        rows: map_rows(site).filter(|_| is_fixed && treats_rows_alike(site)),
    }))
}

/// Whether it is a map that makes each row from the same row of its operands, and the same constants.
fn treats_rows_alike(site: &Site<'_, '_>) -> bool {
    let Op::Map(expr) = site.op else { return false };
    let graph = site.graph;
    site.operands
        .iter()
        .enumerate()
        .all(|(position, &operand)| {
            let ty = graph.ty(operand);
            let picked_axis = expr.picked_axis(position);
            if graph.is_constant(graph.origin(operand)) {
                let shape = ty.picked_shape(picked_axis);
                shape.iter().rev().skip(2).all(|&extent| extent == 1)
            } else {
                ty.shape == site.result.shape && picked_axis.is_none()
            }
        })
}

/// Whether it is an image whose rows fill vectors.
fn has_long_rows(ty: &TensorType) -> bool {
    const MIN_ELEMENTS: usize = 64;

    matches!(ty.shape[..], [_, _, columns, channels] if columns * channels >= MIN_ELEMENTS)
}

fn is_compute_bound(nest: &LoopNest) -> bool {
    const MIN_ELEMENTS: usize = 128;

    let mut has_slow_function = false;
    nest.expr.visit(&mut |part| {
        has_slow_function |= matches!(part, Expr::Unary(Exp | Logistic | Tanh | Erf | Round, _));
    });
    has_slow_function && nest.extents.iter().product::<usize>() >= MIN_ELEMENTS
}

impl Kernel for Loops {
    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn rolling_axis(&self) -> Option<Axis> {
        self.rows
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let inside_border = packer.pitches(self.node.into()).and_then(|pitches| {
            let pitches = [pitches.image, pitches.row];
            LoopNest::with_pitches(packer.graph, self.node, Some(pitches))
        });
        let nest = inside_border.unwrap_or_else(|| self.nest.clone());
        let accesses = nest.operands.iter();
        let operands = accesses.map(|access| packer.place(access.value)).collect();
        Ok(Action::Loops(program::Loops {
            operands,
            nest,
            output: packer.offset(self.node),
            is_compute_bound: self.is_compute_bound,
        }))
    }
}
