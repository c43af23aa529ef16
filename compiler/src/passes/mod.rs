//! Rewrites of the graph that suit every target. They run in a fixed order, and the graph is
//! verified after each. None changes a result, except for the rounding of floats where constants
//! become `f16` or are scaled.

mod affine;
mod f16_constants;
mod fold;
mod fuse;
mod maps;
mod merge;
mod saturation;
#[cfg(test)]
mod testing;
mod views;

use std::sync::Arc;

pub use fold::fold_constants;
pub use maps::{MapLimits, fuse_maps};
pub use views::simplify_views;

use crate::ir::{Body, Graph, LayerOperands, NodeId, Op, Value, verify};
use crate::{Options, Result};

/// A name for errors, and the rewrite.
pub type Pass<'a> = (&'static str, &'a dyn Fn(&mut Graph));

/// The passes that always run, and those that the options ask for. Returns any warnings.
pub fn prepare(graph: &mut Graph, options: &Options, limits: MapLimits) -> Result<Vec<String>> {
    optimize(graph, limits)?;
    let warnings = if options.precision_loss_allowed {
        f16_constants::store_constants_as_f16(graph)
    } else {
        Vec::new()
    };
    verify(graph)?;
    Ok(warnings)
}

/// The passes that always run.
pub fn optimize(graph: &mut Graph, limits: MapLimits) -> Result<()> {
    simplify(graph)?;
    run(
        graph,
        &[("fold factors and offsets", &each_node(affine::fold_affine))],
    )?;
    fuse(graph, limits)
}

/// The first part of [`optimize`], which changes no bit of a result.
pub fn simplify(graph: &mut Graph) -> Result<()> {
    run(
        graph,
        &[
            ("remove dead code", &|graph| {
                graph.remove_unused(graph.schedule())
            }),
            // First, so that weights which many layers transpose are folded once.
            ("merge duplicates", &merge::merge_duplicates),
            ("fold constants", &fold_constants),
            ("merge what was folded", &merge::merge_duplicates),
            ("simplify views", &simplify_views),
            ("fold their constants", &fold_constants),
        ],
    )
}

/// The last part of [`optimize`], which changes no bit of a result either.
pub fn fuse(graph: &mut Graph, limits: MapLimits) -> Result<()> {
    run(
        graph,
        &[
            ("fold padding", &each_node(fuse::fuse_border)),
            ("fuse activations", &each_node(fuse::fuse_clamp)),
            ("fuse residuals", &each_node(fuse::fuse_residual)),
            ("inline numbers", &|graph| {
                rewrite(graph, |graph, id| maps::inline_numbers(graph, id, limits))
            }),
            ("fuse maps", &|graph| fuse_maps(graph, limits)),
            ("remove idle clamps", &saturation::remove_idle_clamps),
        ],
    )
}

/// Runs passes over a graph and the bodies of its loops.
pub fn run(graph: &mut Graph, passes: &[Pass<'_>]) -> Result<()> {
    for id in graph.schedule() {
        if let Op::While(body) = &graph.node(id).op {
            let mut body = Graph::clone(&body.0);
            run(&mut body, passes)?;
            graph.replace(id, Op::While(Body(Arc::new(body))), &graph.operands(id));
        }
    }
    for (name, pass) in passes {
        pass(graph);
        verify(graph).map_err(|error| error.within(format_args!("after the pass \"{name}\"")))?;
    }
    Ok(())
}

/// Another way to compute a node's results.
pub struct Patch {
    pub op: Op,
    pub operands: Vec<Value>,
}

impl Patch {
    /// For a convolution or a matrix product.
    pub fn layer(op: Op, operands: LayerOperands) -> Self {
        Self {
            op,
            operands: operands.to_vec(),
        }
    }
}

/// Offers each node to `rule`, in running order, and applies its patches. A rule may add nodes for
/// its patch to read.
pub fn rewrite(graph: &mut Graph, mut rule: impl FnMut(&mut Graph, NodeId) -> Option<Patch>) {
    for id in graph.schedule() {
        if let Some(Patch { op, operands }) = rule(graph, id) {
            graph.replace(id, op, &operands);
        }
    }
}

/// The pass that [rewrites](rewrite) a graph with `rule`.
pub fn each_node(rule: fn(&mut Graph, NodeId) -> Option<Patch>) -> impl Fn(&mut Graph) + Copy {
    move |graph| rewrite(graph, rule)
}
