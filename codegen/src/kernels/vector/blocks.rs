//! Products with constant 4-bit weights in blocks, which stay packed.

use nnbake_compiler::ir::{Data, Graph, NodeId, Op, Size, Value};
use nnbake_compiler::{Optimize, Result};
use nnbake_runtime::kernels::{self, ZeroPoints};
use nnbake_runtime::simd::LANES;
use proc_macro2::TokenStream;
use quote::quote;

use super::panels::{Format, Panels, bias_headers};
use super::taps::{consecutive_floats, store_taps};
use crate::descriptor::{Descriptor, call, descriptor, tuple_variant};
use crate::kernels::kernel::{Kernel, Needs, Selected, Site};
use crate::kernels::packer::Packer;
use crate::program::Action;

/// So many widened weights leave the rows room in the L2 cache.
const WIDENED_BYTES: usize = 64 << 10;

/// The widest tiles have this many panels.
const TILE_PANELS: usize = 4;

struct BlockProduct<'a> {
    node: NodeId,
    input: Value,
    rows: Size,
    depth: usize,
    channels: usize,
    block_words: usize,
    weights: &'a Data,
    scales: &'a Data,
    zero_points: &'a Data,
    biases: &'a Data,
    widened_panels: usize,
}

/// Whether the blocks of a `BlockMatMul` fill whole words, and all but its input is constant.
pub fn suits(graph: &Graph, id: NodeId) -> bool {
    let parameters = &graph.operands(id)[1..];
    let block_bytes = graph.ty(parameters[0]).shape[2];
    block_bytes.is_multiple_of(size_of::<u32>())
        && parameters
            .iter()
            .all(|&parameter| graph.is_constant(parameter))
}

pub fn select<'a>(site: &Site<'a, '_>) -> Selected<'a> {
    let (Op::BlockMatMul, &[input, weights, scales, zero_points, biases]) =
        (site.op, &site.operands[..])
    else {
        return None;
    };
    let graph = site.graph;
    let [channels, _, block_bytes] = graph.ty(weights).dimensions().ok()?;
    if !suits(graph, site.node) {
        return None;
    }
    let input_type = graph.ty(input);
    let [rows, depth, _] = input_type.sizes_around(input_type.shape.len() - 1);
    let depth = depth.extent();
    let panel_bytes = kernels::BlockProduct::scratch_bytes(depth, 1);
    let widened_panels = match site.target.optimize {
        Optimize::Speed => (WIDENED_BYTES / panel_bytes / TILE_PANELS).max(1) * TILE_PANELS,
        _ => 1,
    };
    Some(Box::new(BlockProduct {
        node: site.node,
        input,
        rows,
        depth,
        channels,
        block_words: block_bytes / size_of::<u32>(),
        weights: graph.constant(weights)?,
        scales: graph.constant(scales)?,
        zero_points: graph.constant(zero_points)?,
        biases: graph.constant(biases)?,
        widened_panels: widened_panels.min(channels.div_ceil(LANES)),
    }))
}

impl Kernel for BlockProduct<'_> {
    fn needs(&self) -> Needs {
        let scratch_bytes = kernels::BlockProduct::scratch_bytes(self.depth, self.widened_panels);
        Needs {
            scratch_bytes: Some(scratch_bytes),
            ..Needs::ranged()
        }
    }

    fn pack(&self, packer: &mut Packer<'_>) -> Result<Action> {
        let layer = kernels::BlockProduct {
            input: packer.place(self.input),
            output: packer.offset(self.node),
            rows: self.rows.extent(),
            taps: store_taps(&consecutive_floats(self.depth), packer),
            channels: self.channels,
            block_words: self.block_words,
            weights: self.store_panels(self.weights, packer)?,
            scales: self.store_panels(self.scales, packer)?,
            biases: packer.store(&bias_headers(self.biases, 1)),
            zero_points: self.store_zero_points(packer)?,
            scratch: packer.scratch().start,
            widened_panels: self.widened_panels,
        };
        Ok(Action::Kernel(
            call!(block_matmul_f32(layer)).sized("rows", &self.rows),
        ))
    }
}

impl BlockProduct<'_> {
    /// Gives each channel's row of 32-bit words a lane, and returns the offset.
    fn store_panels(&self, words: &Data, packer: &mut Packer<'_>) -> Result<usize> {
        let panels = Panels {
            format: Format::F32,
            channels: self.channels,
            taps: words.elements::<u32>().len() / self.channels,
            slots: vec![vec![0]],
        };
        packer.pool.store_packed(words, panels)
    }

    fn store_zero_points(&self, packer: &mut Packer<'_>) -> Result<ZeroPoints> {
        let all = self.zero_points.elements::<u32>();
        // Comparing the slices is fast even in an unoptimized build.
        Ok(if all[1..] == all[..all.len() - 1] {
            ZeroPoints::Shared(all[0])
        } else {
            ZeroPoints::PerBlock(self.store_panels(self.zero_points, packer)?)
        })
    }
}

descriptor!(BlockProduct {
    input,
    output,
    rows,
    taps,
    channels,
    block_words,
    weights,
    scales,
    biases,
    zero_points,
    scratch,
    widened_panels
});

impl Descriptor for ZeroPoints {
    fn tokens(&self) -> TokenStream {
        match self {
            Self::Shared(bits) => tuple_variant(quote!(ZeroPoints::Shared), bits),
            Self::PerBlock(offset) => tuple_variant(quote!(ZeroPoints::PerBlock), offset),
        }
    }
}
