//! Rewrites of the graph that suit every target. They run in a fixed order, and the graph is
//! verified after each. None changes a result, except for the rounding of floats where constants
//! become `f16` or are scaled.

mod affine;
mod attention;
mod chunks;
mod control;
mod f16_constants;
mod flatten;
mod fold;
mod fuse;
mod hoist;
mod maps;
mod merge;
mod narrow;
mod norms;
mod projections;
mod saturation;
#[cfg(test)]
mod testing;
mod views;

use std::sync::Arc;

pub use control::simplify_control;
pub use flatten::{CanRepeat, decompose_cells};
pub use fold::fold_constants;
pub use fuse::fuse_residual;
pub use maps::{MapLimits, fuse_maps};
pub use merge::merge_duplicates;
pub use narrow::dequantize_weights;
pub use views::simplify_views;

use flatten::decompose;

use crate::ir::{Cell, Graph, LayerOperands, NodeId, Op, Value, verify};
use crate::{Error, Options, Result};

/// A name for errors, and the rewrite.
pub type Pass<'a> = (&'static str, &'a dyn Fn(&mut Graph));

/// Whether a back end takes an attention, a normalization or a 4-bit product whole.
pub type HasKernel = fn(&Graph, NodeId) -> bool;

/// The passes that always run, and those that the options ask for, for a back end without kernels
/// for transformers. Returns any warnings.
pub fn prepare(graph: &mut Graph, options: &Options, limits: MapLimits) -> Result<Vec<String>> {
    run(
        graph,
        &[("decompose", &|graph| decompose(graph, &|_, _| true))],
    )?;
    optimize(graph, limits)?;
    apply_options(graph, options)
}

/// [`prepare`] for a back end with such kernels, whose operators are also looked for in plain nodes.
pub fn prepare_for_kernels(
    graph: &mut Graph,
    options: &Options,
    limits: MapLimits,
    has_kernel: HasKernel,
) -> Result<Vec<String>> {
    // Only then is it settled which operands are constant.
    simplify(graph)?;
    let revision = graph.revision();
    run(
        graph,
        &[("decompose", &|graph| {
            decompose(graph, &|graph, id| !has_kernel(graph, id))
        })],
    )?;
    if graph.revision() != revision {
        simplify(graph)?;
    }
    run(
        graph,
        &[
            ("fold factors and offsets", &affine::fold_affine),
            ("recognize normalizations", &norms::recognize_norms),
            ("recognize attention", &|graph| {
                attention::recognize_attention(graph, has_kernel)
            }),
            ("join projections", &projections::join_projections),
        ],
    )?;
    fuse(graph, limits)?;
    apply_options(graph, options)
}

fn apply_options(graph: &mut Graph, options: &Options) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if options.precision_loss_allowed {
        // The weights of this cell can only be `f16` in a map.
        let is_svdf = |cell| matches!(cell, Cell::Svdf { .. });
        run(
            graph,
            &[("decompose cells", &|graph| decompose_cells(graph, is_svdf))],
        )?;
        with_bodies(graph, &mut |graph| {
            warnings.extend(f16_constants::store_constants_as_f16(graph));
            Ok(())
        })?;
    }
    verify(graph)?;
    Ok(warnings)
}

/// The passes that always run.
pub fn optimize(graph: &mut Graph, limits: MapLimits) -> Result<()> {
    simplify(graph)?;
    run(graph, &[("fold factors and offsets", &affine::fold_affine)])?;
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
            ("keep weights narrow", &narrow::keep_weights_narrow),
            ("fold constants", &fold_constants),
            ("merge what was folded", &merge::merge_duplicates),
            ("simplify loops and branches", &simplify_control),
            ("simplify views", &simplify_views),
            ("fold their constants", &fold_constants),
            ("move those into bodies", &simplify_control),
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

/// Multiplies what loops scan before those loops, for up to `max_bytes` of results at a time. It comes
/// before [`prepare`], which may fuse such a product with what follows it.
pub fn hoist_products(graph: &mut Graph, max_bytes: usize) -> Result<()> {
    if nodes_with_bodies(graph).is_empty() {
        return Ok(());
    }
    simplify(graph)?;
    let hoist = |graph: &mut Graph| hoist::hoist_products(graph, max_bytes);
    run(graph, &[("hoist products", &hoist)])
}

/// For a back end without branches, cells and updates, and with only those counted loops that it
/// `can_repeat`. The graph is optimized, and stays so.
pub fn flatten(graph: &mut Graph, limits: MapLimits, can_repeat: CanRepeat<'_>) -> Result<()> {
    let revision = graph.revision();
    flatten::flatten(graph, limits, can_repeat)?;
    if graph.revision() != revision {
        verify(graph).map_err(|error| error.within("after flattening"))?;
        simplify(graph)?;
        fuse(graph, limits)?;
    }
    run(
        graph,
        &[("dequantize weights", &|graph| {
            dequantize_weights(graph, |_| true)
        })],
    )
}

/// Runs passes over a graph, and then over its bodies.
pub fn run(graph: &mut Graph, passes: &[Pass<'_>]) -> Result<()> {
    with_bodies(graph, &mut |graph| {
        for (name, pass) in passes {
            let revision = graph.revision();
            pass(graph);
            if graph.revision() != revision {
                let blame = |error: Error| error.within(format_args!("after the pass \"{name}\""));
                verify(graph).map_err(blame)?;
            }
        }
        Ok(())
    })
}

/// Changes a graph, and then each body in it.
fn with_bodies(graph: &mut Graph, change: &mut dyn FnMut(&mut Graph) -> Result<()>) -> Result<()> {
    change(graph)?;
    for id in nodes_with_bodies(graph) {
        let mut op = graph.node(id).op.clone();
        for body in op.bodies_mut() {
            with_bodies(Arc::make_mut(&mut body.0), change)?;
        }
        graph.replace(id, op, &graph.operands(id));
    }
    Ok(())
}

fn nodes_with_bodies(graph: &Graph) -> Vec<NodeId> {
    let has_bodies = |&id: &NodeId| !graph.node(id).op.bodies().is_empty();
    graph.node_ids().filter(has_bodies).collect()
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
