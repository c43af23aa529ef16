//! The rewrites that one family of kernels needs. Each keeps every result the same, apart from denormal weights.

mod batches;
mod convolutions;
mod groups;
mod maps;
mod prune;
mod signedness;
mod state;
#[cfg(test)]
#[path = "../../../compiler/src/passes/testing.rs"]
mod testing;
mod weights;

pub use maps::MAP_LIMITS;
use nnbake_compiler::ir::{ElementType, Graph};
use nnbake_compiler::passes::{self, rewrite};
use nnbake_compiler::{Result, limits};

use crate::target::Kernels;

/// Brings an optimized graph into the forms that `kernels` take.
pub fn legalize(graph: &mut Graph, kernels: Kernels) -> Result<()> {
    match kernels {
        Kernels::Vector { bytes } => for_vectors(graph, bytes),
        // These take every convolution as it is.
        Kernels::Compact { .. } => passes::run(
            graph,
            &[("copy state that leaves", &|graph| {
                rewrite(graph, state::copy_state)
            })],
        ),
    }
}

/// Layers read 8-bit activations as `bytes`.
fn for_vectors(graph: &mut Graph, bytes: ElementType) -> Result<()> {
    limits::check_graph(graph, groups::nodes_after_split)?;
    let store_bytes = if bytes == ElementType::U8 {
        signedness::store_unsigned
    } else {
        signedness::store_signed
    };
    passes::run(
        graph,
        &[
            ("prune channels", &prune::prune_channels),
            ("narrow sums", &|graph| rewrite(graph, weights::narrow_sums)),
            ("fuse their maps", &|graph| {
                passes::fuse_maps(graph, MAP_LIMITS)
            }),
            ("split groups", &|graph| {
                rewrite(graph, groups::split_groups)
            }),
            ("simplify the groups' views", &passes::simplify_views),
            ("fold the groups' weights", &passes::fold_constants),
        ],
    )?;
    // Only now is it settled which weights are constant.
    limits::check_graph(graph, batches::nodes_after_split)?;
    passes::run(
        graph,
        &[
            ("split batches", &batches::split_batches),
            ("copy state that leaves", &|graph| {
                rewrite(graph, state::copy_state)
            }),
            ("flush denormal weights", &|graph| {
                rewrite(graph, weights::flush_denormals)
            }),
            ("store exact weights as f16", &|graph| {
                rewrite(graph, weights::store_as_f16)
            }),
            ("repeat channels", &|graph| {
                rewrite(graph, convolutions::repeat_channels)
            }),
            ("store activations as the target reads them", &store_bytes),
            ("make borders", &|graph| {
                rewrite(graph, convolutions::make_border)
            }),
        ],
    )
}
