//! Rewrites of the graph. They run in a fixed order, and the graph is verified after each. All keep
//! every result the same, except for the rounding of floats where constants are halved, flushed or scaled.

mod affine;
mod fold;
mod fuse;
mod groups;
mod halve;
mod lower;
mod maps;
mod merge;
mod prune;
mod saturation;
mod signedness;
mod views;
mod weights;

use std::sync::Arc;

use crate::ir::{Body, ElementType, Graph, NodeId, Op, Value, verify};
use crate::{Options, Result, limits};

type Pass = (&'static str, fn(&mut Graph));

/// The passes that serve every back end, and those that the options ask for. Returns any warnings.
pub fn prepare(graph: &mut Graph, options: &Options) -> Result<Vec<String>> {
    optimize(graph)?;
    let warnings = if options.precision_loss_allowed { halve::halve_constants(graph) } else { Vec::new() };
    verify(graph).map(|()| warnings)
}

/// The passes that always run.
pub fn optimize(graph: &mut Graph) -> Result<()> {
    simplify(graph)?;
    run(graph, &[("fold factors and offsets", |graph| rewrite(graph, affine::fold_affine))])?;
    fuse(graph)
}

/// The first part of [`optimize`], which changes no bit of a result.
pub fn simplify(graph: &mut Graph) -> Result<()> {
    run(
        graph,
        &[
            ("remove dead code", |graph| graph.remove_unused(graph.schedule())),
            ("fold constants", fold::fold_constants),
            ("merge duplicates", merge::merge_duplicates),
            ("simplify views", views::simplify_views),
            ("fold their constants", fold::fold_constants),
        ],
    )
}

/// Its last part, which changes none either.
pub fn fuse(graph: &mut Graph) -> Result<()> {
    run(
        graph,
        &[
            ("fold padding", |graph| rewrite(graph, fuse::fuse_border)),
            ("fuse activations", |graph| rewrite(graph, fuse::fuse_clamp)),
            ("fuse residuals", |graph| rewrite(graph, fuse::fuse_residual)),
            ("inline numbers", |graph| rewrite(graph, maps::inline_numbers)),
            ("fuse maps", maps::fuse_maps),
            ("remove idle clamps", saturation::remove_idle_clamps),
        ],
    )
}

/// Brings convolutions into the forms that the vector kernels take. They read `bytes` as that type.
pub fn lower_for_vectors(graph: &mut Graph, bytes: ElementType) -> Result<()> {
    limits::check_graph(graph, groups::nodes_after_split)?;
    let store_bytes =
        if bytes == ElementType::U8 { signedness::store_unsigned } else { signedness::store_signed };
    run(
        graph,
        &[
            ("prune channels", prune::prune_channels),
            ("narrow sums", |graph| rewrite(graph, weights::narrow_sums)),
            ("fuse their maps", maps::fuse_maps),
            ("split groups", |graph| rewrite(graph, groups::split_groups)),
            ("simplify the groups' views", views::simplify_views),
            ("fold the groups' weights", fold::fold_constants),
            ("copy state that leaves", |graph| rewrite(graph, lower::copy_state)),
            ("flush denormal weights", |graph| rewrite(graph, weights::flush_denormals)),
            ("halve weights that lose nothing", |graph| rewrite(graph, weights::halve_exact)),
            ("repeat channels", |graph| rewrite(graph, lower::repeat_channels)),
            ("store activations as the target reads them", store_bytes),
            ("make borders", |graph| rewrite(graph, lower::make_border)),
        ],
    )
}

/// The kernels of a microcontroller take every convolution as it is.
pub fn lower_for_microcontrollers(graph: &mut Graph) -> Result<()> {
    run(graph, &[("copy state that leaves", |graph| rewrite(graph, lower::copy_state))])
}

fn run(graph: &mut Graph, passes: &[Pass]) -> Result<()> {
    for id in graph.schedule() {
        if let Op::While(body) = &graph.node(id).op {
            let mut body = Graph::clone(&body.0);
            run(&mut body, passes)?;
            graph.replace(id, Op::While(Body(Arc::new(body))), &graph.operands(id));
        }
    }
    passes.iter().try_for_each(|(name, pass)| {
        pass(graph);
        verify(graph).map_err(|error| error.within(format_args!("after the pass \"{name}\"")))
    })
}

/// Another way to compute a node's results.
struct Patch {
    op: Op,
    operands: Vec<Value>,
}

/// Offers each node to `rule`, in running order, and applies its patches. A rule may add nodes for
/// its patch to read.
fn rewrite(graph: &mut Graph, mut rule: impl FnMut(&mut Graph, NodeId) -> Option<Patch>) {
    for id in graph.schedule() {
        if let Some(Patch { op, operands }) = rule(graph, id) {
            graph.replace(id, op, &operands);
        }
    }
}
