//! Panels that are stored narrower than the general kernel reads them, and are widened a block at a
//! time.

use nnbake_compiler::ir::{Data, LinearLayer, WeightScaling};
use nnbake_compiler::{Optimize, Result};
use nnbake_runtime::kernels::{self, Conv};
use nnbake_runtime::simd::{LANES, VECTOR_BYTES};

use super::panels::{ByteLayout, Format, Panels};
use crate::descriptor::descriptor;
use crate::kernels::numbers::fit_nibbles;
use crate::kernels::packer::Packer;
use crate::weights::Packing;

/// Fewer weights save less as nibbles than the room for widening them costs.
const MIN_NIBBLES: usize = 4096;

/// A block of this size leaves the layer's input room in the L2 cache.
const BLOCK_BYTES: usize = 64 << 10;

/// The widest tiles have this many panels.
const TILE_PANELS: usize = 4;

/// Whether some `i8` are worth storing in 4 bits each, and fit those.
pub fn are_nibbles(weights: &Data) -> bool {
    weights.bytes().len() >= MIN_NIBBLES && fit_nibbles(weights)
}

/// Halves the bytes of an even number of `i8` that fit 4 bits each. The first of a pair is lowest.
pub fn pack_nibbles(bytes: &[u8]) -> Vec<u8> {
    let mut packed = vec![0; bytes.len() / 2];
    let mut pair = bytes;
    for both in &mut packed {
        let [low, high, rest @ ..] = pair else { break };
        *both = *low & 0xF | *high << 4;
        pair = rest;
    }
    packed
}

/// How a layer widens its stored weights as it runs.
#[derive(Clone, Copy)]
pub(super) struct Widening {
    pub has_nibbles: bool,
    /// Whether the layer is one pixel of floats, whose kernel needs no blocks.
    pub is_scaled_row: bool,
    pub scratch_bytes: usize,
    block_panels: usize,
}

impl Widening {
    /// `None` if the layer's kernel reads its panels as they are stored.
    pub fn new(
        layer: &LinearLayer<'_>,
        format: &Format,
        weights: &Data,
        joined_pixels: usize,
        optimize: Optimize,
    ) -> Option<Self> {
        let (has_nibbles, tap_bytes) = match format {
            Format::ScaledI8 => (are_nibbles(weights), VECTOR_BYTES),
            Format::I8Pair if are_nibbles(weights) => (true, VECTOR_BYTES / 2),
            Format::Quantized(quantized, ByteLayout::Dense)
                if !quantized.is_unsigned && quantized.zero_point == 0 && are_nibbles(weights) =>
            {
                (true, VECTOR_BYTES)
            }
            _ => return None,
        };
        // Pixels of the window may share a tap, but only the plan decides whether they touch.
        let pixel_bytes = layer.group_channels() * layer.element(layer.input).size();
        let window_pixels = layer.depth() / layer.group_channels();
        let most_taps = joined_pixels * window_pixels * pixel_bytes.div_ceil(size_of::<u32>());
        let panel_bytes = most_taps * tap_bytes;
        let block_panels = match optimize {
            Optimize::Speed => (BLOCK_BYTES / panel_bytes / TILE_PANELS).max(1) * TILE_PANELS,
            _ => 1,
        };
        let block_panels = block_panels.min((joined_pixels * layer.outputs()).div_ceil(LANES));
        let is_scaled_row = *format == Format::ScaledI8 && layer.pixels() == 1;
        let scratch_bytes = if is_scaled_row {
            kernels::Scaled::row_scratch_bytes(layer.outputs(), most_taps)
        } else {
            block_panels * panel_bytes
        };
        Some(Self {
            has_nibbles,
            is_scaled_row,
            scratch_bytes,
            block_panels,
        })
    }

    /// Takes a layer whose `panels` are what [`store_panels`] gave.
    pub fn descriptor<E>(self, mut layer: Conv<E>, packer: &Packer<'_>) -> kernels::Narrow<E> {
        let scratch = kernels::Place::Arena(packer.scratch().start);
        let kernels::Place::Constant(weights) = std::mem::replace(&mut layer.panels, scratch)
        else {
            unreachable!("the panels are constant")
        };
        kernels::Narrow {
            layer,
            weights,
            block_panels: self.block_panels,
        }
    }
}

/// Returns the offset.
pub(super) fn store_panels(
    weights: &Data,
    panels: Panels,
    as_nibbles: bool,
    packer: &mut Packer<'_>,
) -> Result<usize> {
    if as_nibbles {
        packer.pool.store_packed(weights, Nibbles(panels))
    } else {
        packer.pool.store_packed(weights, panels)
    }
}

#[derive(PartialEq)]
struct Nibbles(Panels);

impl Packing for Nibbles {
    fn packed_bytes(&self) -> usize {
        self.0.packed_bytes() / 2
    }

    fn pack(&self, constant: &Data) -> Vec<u32> {
        let nibbles = pack_nibbles(bytemuck::cast_slice(&self.0.pack(constant)));
        Data::new(&nibbles).elements().to_vec()
    }
}

/// For each panel, its zero points and its scales.
pub(super) fn panel_scalings(
    scaling: &WeightScaling,
    joined_pixels: usize,
) -> Vec<[[f32; LANES]; 2]> {
    let channels = scaling.scales.len();
    let lanes = channels * joined_pixels;
    let mut panels = vec![[[0.0; LANES]; 2]; lanes.div_ceil(LANES)];
    for lane in 0..lanes {
        let [zero_points, scales] = &mut panels[lane / LANES];
        zero_points[lane % LANES] = scaling.zero_points[lane % channels] as f32;
        scales[lane % LANES] = scaling.scales[lane % channels];
    }
    panels
}

descriptor!(Narrow<E> { layer, weights, block_panels });
descriptor!(Scaled {
    narrow,
    has_nibbles,
    scalings
});
