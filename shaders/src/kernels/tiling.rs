//! How the sums of a convolution or matrix product are shared out among invocations.

use nnbake_gpu::limits;

use super::channels::Channels;
use crate::shader::LANES;

/// A workgroup has a lane for each combination of `pixel_lanes`, `quad_lanes` and `parts`.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// The register tile of one invocation.
    pub pixels: usize,
    pub quads: usize,
    pub pixel_lanes: usize,
    pub quad_lanes: usize,
    /// How many lanes share each sum. They add their parts up in workgroup memory.
    pub parts: usize,
}

/// Below this many pixels, lanes take different weights, since there are too few to share them.
const FEW_PIXELS: usize = 8;

/// A part of a sum is worth its share of the reduction from this many steps on.
const STEPS_PER_PART: usize = 16;

/// The most pixels and the most quads of a register tile. Its 64 sums fit any GPU's registers.
const MAX_TILE: usize = 4;

/// A tile has several pixels only if they still fill this many lanes.
const WAVE: usize = 32;

const QUAD_BYTES: usize = 16;

impl Tiling {
    /// `steps` is how many turns the innermost loop takes.
    pub fn new(pixels: usize, outputs: Channels, steps: usize) -> Self {
        if pixels < FEW_PIXELS {
            let quad_lanes = outputs.quads().next_power_of_two().min(16);
            // Each lane leaves a quad for each pixel in workgroup memory.
            let lanes =
                limits::WORKGROUP_SIZE.min(limits::WORKGROUP_MEMORY_BYTES / (pixels * QUAD_BYTES));
            let parts = (steps / STEPS_PER_PART).clamp(1, lanes / quad_lanes);
            return Self {
                pixels,
                quads: 1,
                pixel_lanes: 1,
                quad_lanes,
                parts: 1 << parts.ilog2(),
            };
        }
        // All lanes read the same weights, which a GPU loads once for the wave.
        let quads = (1..=MAX_TILE)
            .rfind(|&quads| outputs.quads_per_group().is_multiple_of(quads))
            .unwrap_or(1);
        let tile = (pixels / WAVE).clamp(1, MAX_TILE);
        let tile = 1 << tile.ilog2();
        let pixel_lanes = pixels.div_ceil(tile).next_multiple_of(8).min(LANES);
        Self {
            pixels: tile,
            quads,
            pixel_lanes,
            quad_lanes: 1,
            parts: 1,
        }
    }

    pub fn lanes(self) -> usize {
        self.pixel_lanes * self.quad_lanes * self.parts
    }

    /// Each pixel and quad of the register tile.
    pub fn sums(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.pixels).flat_map(move |pixel| (0..self.quads).map(move |quad| (pixel, quad)))
    }
}
