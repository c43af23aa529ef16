//! The rewrites that one family of kernels needs. None changes a result, apart from the flushing of
//! denormal weights.

mod batches;
mod broadcasts;
mod byte_products;
mod convolutions;
mod dequantized;
mod groups;
mod heads;
mod lookups;
mod maps;
mod one_hot;
mod pools;
mod prune;
mod rescaling;
mod signedness;
mod split_rescales;
mod state;
mod tables;
#[cfg(test)]
#[path = "../../../compiler/src/passes/testing.rs"]
mod testing;
mod views;
mod weights;

#[cfg(feature = "gpu")]
pub use byte_products::multiply_bytes;
pub use heads::gather_heads;
pub use maps::{MAP_LIMITS, VECTOR_MAP_LIMITS};
use nnbake_compiler::ir::{Cell, ElementType, Graph, NodeId, Op, WeightScaling};
use nnbake_compiler::passes::{self, each_node};
use nnbake_compiler::{Result, limits};

use crate::kernels::vector;
use crate::target::KernelFamily;

/// Brings an optimized graph into the forms that `kernels` take.
pub fn legalize(graph: &mut Graph, kernels: KernelFamily) -> Result<()> {
    match kernels {
        KernelFamily::Vector { bytes } => for_vectors(graph, bytes)?,
        KernelFamily::Compact { .. } => for_microcontrollers(graph)?,
    }
    passes::run(graph, &[("copy out of slots", &state::copy_out_of_slots)])
}

/// Whether the vector kernels take an attention, a normalization or a 4-bit product whole.
pub fn has_vector_kernel(graph: &Graph, id: NodeId) -> bool {
    match &graph.node(id).op {
        Op::Attention(attention) => vector::attention::suits(attention),
        Op::Norm(_) => true,
        Op::BlockMatMul => vector::blocks::suits(graph, id),
        _ => false,
    }
}

/// The compact kernels take every convolution as it is.
fn for_microcontrollers(graph: &mut Graph) -> Result<()> {
    passes::run(
        graph,
        &[
            ("inline gates", &each_node(lookups::inline_gate)),
            ("fold borders into pools", &each_node(pools::fold_border)),
            ("widen bytes", &|graph| {
                byte_products::widen_inputs(graph, None)
            }),
            ("split rescales", &split_rescales::split_rescales),
            ("decompose cells of floats", &|graph| {
                passes::decompose_cells(graph, Cell::has_float_gates)
            }),
            (
                "fuse the sums of their gates",
                &each_node(passes::fuse_residual),
            ),
            ("dequantize weights with zero points", &|graph| {
                passes::dequantize_weights(graph, WeightScaling::is_symmetric)
            }),
        ],
    )
}

/// The vector kernels read 8-bit activations as `bytes`.
fn for_vectors(graph: &mut Graph, bytes: ElementType) -> Result<()> {
    limits::check_graph(graph, groups::nodes_after_split)?;
    passes::run(
        graph,
        &[
            ("widen bytes", &|graph| {
                byte_products::widen_inputs(graph, Some(bytes))
            }),
            ("multiply bytes", &|graph| {
                byte_products::multiply_bytes(graph, bytes)
            }),
            ("prune channels", &prune::prune_channels),
            ("narrow sums", &each_node(weights::narrow_sums)),
            ("fuse their maps", &|graph| {
                passes::fuse_maps(graph, VECTOR_MAP_LIMITS)
            }),
            (
                "rescale in 32 bits",
                &each_node(rescaling::rescale_in_32_bits),
            ),
            ("gather one-hot products", &one_hot::gather_products),
            ("split groups", &each_node(groups::split_groups)),
            ("simplify the groups' views", &passes::simplify_views),
            ("fold the groups' weights", &passes::fold_constants),
            ("move constants into bodies", &passes::simplify_control),
        ],
    )?;
    // Only now is it settled which weights are constant.
    limits::check_graph(graph, batches::nodes_after_split)?;
    passes::run(
        graph,
        &[
            ("dequantize weights that are not constant", &|graph| {
                passes::dequantize_weights(graph, |_| true)
            }),
            ("split batches", &batches::split_batches),
            (
                "flush denormal weights",
                &each_node(weights::flush_denormals),
            ),
            (
                "store exact weights as f16",
                &each_node(weights::store_as_f16),
            ),
            ("repack gathered tables", &tables::repack_tables),
            ("repeat channels", &each_node(convolutions::repeat_channels)),
            ("keep bytes", &dequantized::keep_bytes),
            ("shrink broadcast maps", &each_node(broadcasts::shrink_map)),
            ("compose lookups", &lookups::compose),
            ("store activations as the target reads them", &|graph| {
                signedness::store_activations_as(graph, bytes)
            }),
            ("compose lookups with flips", &lookups::compose),
            ("make borders", &each_node(convolutions::make_border)),
            ("share borders", &passes::merge_duplicates),
            ("view images whole", &each_node(views::view_as_images)),
        ],
    )
}
