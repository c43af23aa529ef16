//! How the sums of a convolution or matrix product are divided among invocations.

use super::splits::{BUSY_INVOCATIONS, COALESCED_ITEMS, Splits};
use super::weights::WeightLayout;

/// Pixels and quads, largest first. A larger tile loads less for each product, but leaves fewer
/// invocations.
const LARGE_TILES: [[usize; 2]; 3] = [[4, 2], [4, 1], [2, 1]];

/// The splits of a large tile's sums can make up for that, within these bounds.
const MAX_SPLITS: usize = 16;
const MIN_ITERATIONS_PER_SPLIT: usize = 8;

/// Each invocation keeps a tile of `pixels` × `quads` sums in registers.
///
/// Neighbouring tiles take neighbouring channels, so that they load contiguous weights and share
/// their inputs. After a *band* of those come the next pixels, which share the band's weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub pixels: usize,
    /// Quads of output channels.
    pub quads: usize,
    /// The tiles across the channels of a band.
    pub band_width: usize,
    /// The bands of one batch.
    pub bands: usize,
    pub splits: Splits,
}

impl Tiling {
    /// For `pixels` in each batch, and sums that take so many `iterations` of the inner loop.
    pub fn new(pixels: usize, layout: WeightLayout, iterations: usize) -> Self {
        let sums = layout.batches * pixels * layout.outputs.quads();
        let splits = (iterations / MIN_ITERATIONS_PER_SPLIT).clamp(1, MAX_SPLITS);
        let fits = |&[tile_pixels, tile_quads]: &[usize; 2]| {
            // A tile must not straddle two groups of channels.
            tile_pixels <= pixels
                && layout.outputs.quads_per_group().is_multiple_of(tile_quads)
                && sums / (tile_pixels * tile_quads) * splits >= BUSY_INVOCATIONS
        };
        let [tile_pixels, tile_quads] = LARGE_TILES.into_iter().find(fits).unwrap_or([1, 1]);
        let across = layout.outputs.quads() / tile_quads;
        let bands = across.div_ceil(COALESCED_ITEMS);
        let band_width = across.div_ceil(bands);
        let band_length = pixels.div_ceil(tile_pixels);
        let tiles = layout.batches * bands * band_width * band_length;
        Self {
            pixels: tile_pixels,
            quads: tile_quads,
            band_width,
            bands,
            splits: Splits::new(tiles, tile_pixels * tile_quads, iterations),
        }
    }

    /// The pixel and the quad of each sum in a tile.
    pub fn sums(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.pixels).flat_map(move |pixel| (0..self.quads).map(move |quad| (pixel, quad)))
    }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::ElementType;

    use super::super::channels::Channels;
    use super::*;

    fn tiling(pixels: usize, outputs: Channels, iterations: usize) -> Tiling {
        let layout = WeightLayout {
            element: ElementType::F32,
            batches: 1,
            outputs,
            taps: 1,
            depth: 4 * iterations,
        };
        Tiling::new(pixels, layout, iterations)
    }

    #[test]
    fn a_tile_grows_only_while_the_device_stays_busy() {
        let chosen = |pixels, outputs, iterations| {
            let tiling = tiling(pixels, Channels::ungrouped(outputs), iterations);
            [tiling.pixels, tiling.quads, tiling.splits.count]
        };
        assert_eq!(chosen(8 * 8, 64, 144), [1, 1, 32]);
        assert_eq!(chosen(14 * 14, 256, 576), [4, 1, 8]);
        assert_eq!(chosen(128 * 128, 128, 288), [4, 2, 1]);
    }

    #[test]
    fn tiles_cover_the_result_and_each_stays_within_a_group() {
        for pixels in [1, 2, 3, 5, 64, 10_001] {
            for per_group in 1..=70 {
                for iterations in [1, 16, 100_000] {
                    let outputs = Channels {
                        groups: 3,
                        per_group,
                    };
                    let tiling = tiling(pixels, outputs, iterations);
                    assert!(outputs.quads_per_group().is_multiple_of(tiling.quads));
                    assert!(tiling.bands * tiling.band_width * tiling.quads >= outputs.quads());
                }
            }
        }
    }
}
