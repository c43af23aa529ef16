//! How the sums of a convolution or matrix product are divided among invocations.

use nnbake_gpu::limits::{MAX_WORKGROUP_MEMORY_BYTES, MAX_WORKGROUP_SIZE};

use super::channels::Channels;
use crate::shader::{DEFAULT_WORKGROUP_SIZE, VEC4_BYTES};

/// Each invocation keeps a tile of `pixels` × `quads` sums in registers. A workgroup has
/// `pixel_invocations` × `quad_invocations` × `depth_splits` invocations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub pixels: usize,
    /// Quads of output channels.
    pub quads: usize,
    pub pixel_invocations: usize,
    pub quad_invocations: usize,
    /// The invocations that share each sum. They add their partial sums in workgroup memory.
    pub depth_splits: usize,
}

/// With fewer pixels than this, a workgroup spreads over the weights and not over the pixels.
const MIN_PIXEL_INVOCATIONS: usize = 8;

const MAX_QUAD_INVOCATIONS: usize = 16;

/// A shorter split of a sum would not pay for its part of the reduction.
const MIN_ITERATIONS_PER_SPLIT: usize = 16;

/// The limit for both sides of a tile. 4 pixels × 4 quads are 64 sums, which fit any GPU's
/// registers.
const MAX_TILE_SIDE: usize = 4;

/// A tile has several pixels only if the tiles still fill a subgroup of this size.
const SUBGROUP_SIZE: usize = 32;

impl Tiling {
    /// `iterations` is the length of the loop over the input channels.
    pub fn new(pixels: usize, outputs: Channels, iterations: usize) -> Self {
        if pixels < MIN_PIXEL_INVOCATIONS {
            Self::across_weights(pixels, outputs, iterations)
        } else {
            Self::across_pixels(pixels, outputs)
        }
    }

    /// Each invocation takes all pixels, and weights of its own.
    fn across_weights(pixels: usize, outputs: Channels, iterations: usize) -> Self {
        let quad_invocations = outputs
            .quads()
            .next_power_of_two()
            .min(MAX_QUAD_INVOCATIONS);
        // Each invocation leaves a quad for each pixel in workgroup memory.
        let max_size = MAX_WORKGROUP_SIZE.min(MAX_WORKGROUP_MEMORY_BYTES / (pixels * VEC4_BYTES));
        let splits = (iterations / MIN_ITERATIONS_PER_SPLIT).clamp(1, max_size / quad_invocations);
        Self {
            pixels,
            quads: 1,
            pixel_invocations: 1,
            quad_invocations,
            depth_splits: floor_to_power_of_two(splits),
        }
    }

    /// All invocations read the same weights, which a GPU loads once for the subgroup.
    fn across_pixels(pixels: usize, outputs: Channels) -> Self {
        // A tile must not straddle two groups of channels.
        let tile_quads = (1..=MAX_TILE_SIDE)
            .rfind(|&quads| outputs.quads_per_group().is_multiple_of(quads))
            .unwrap_or(1);
        let tile_pixels = floor_to_power_of_two((pixels / SUBGROUP_SIZE).clamp(1, MAX_TILE_SIDE));
        let tiles = pixels.div_ceil(tile_pixels);
        Self {
            pixels: tile_pixels,
            quads: tile_quads,
            pixel_invocations: tiles
                .next_multiple_of(MIN_PIXEL_INVOCATIONS)
                .min(DEFAULT_WORKGROUP_SIZE),
            quad_invocations: 1,
            depth_splits: 1,
        }
    }

    pub fn invocations_per_split(self) -> usize {
        self.pixel_invocations * self.quad_invocations
    }

    pub fn workgroup_size(self) -> usize {
        self.invocations_per_split() * self.depth_splits
    }

    /// The pixels that one workgroup computes.
    pub fn workgroup_pixels(self) -> usize {
        self.pixel_invocations * self.pixels
    }

    /// The quads of each of those pixels that it computes.
    pub fn workgroup_quads(self) -> usize {
        self.quad_invocations * self.quads
    }

    /// The pixel and the quad of each sum in a tile.
    pub fn sums(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.pixels).flat_map(move |pixel| (0..self.quads).map(move |quad| (pixel, quad)))
    }
}

fn floor_to_power_of_two(number: usize) -> usize {
    1 << number.ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_pixels_get_the_largest_tile_and_share_their_weights() {
        let expected = Tiling {
            pixels: 4,
            quads: 4,
            pixel_invocations: 64,
            quad_invocations: 1,
            depth_splits: 1,
        };
        assert_eq!(Tiling::new(56 * 56, Channels::ungrouped(64), 16), expected);
    }

    #[test]
    fn one_row_splits_a_long_sum_and_not_a_short_one() {
        let splits =
            |iterations| Tiling::new(1, Channels::ungrouped(1000), iterations).depth_splits;
        assert_eq!([31, 32, 100, 4096].map(splits), [1, 2, 4, 16]);
    }

    #[test]
    fn every_tiling_fits_webgpu_and_keeps_a_tile_within_a_group() {
        for pixels in (1..=9).chain([63, 64, 127, 128, 10_000]) {
            for per_group in 1..=70 {
                for iterations in [1, 16, 100, 100_000] {
                    let outputs = Channels {
                        groups: 3,
                        per_group,
                    };
                    let tiling = Tiling::new(pixels, outputs, iterations);
                    assert!(tiling.workgroup_size() <= MAX_WORKGROUP_SIZE, "{tiling:?}");
                    assert!(
                        outputs.quads_per_group().is_multiple_of(tiling.quads),
                        "{tiling:?}"
                    );
                    if tiling.depth_splits > 1 {
                        let bytes = tiling.workgroup_size() * tiling.sums().count() * VEC4_BYTES;
                        assert!(bytes <= MAX_WORKGROUP_MEMORY_BYTES, "{tiling:?}");
                    }
                }
            }
        }
    }
}
