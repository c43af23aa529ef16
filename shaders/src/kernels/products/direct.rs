//! The loop in which each invocation loads its own operands. It can split its sums, so it fills a GPU
//! even with few results.

use nnbake_compiler::ir::Size;

use super::Product;
use super::tiling::Tile;
use crate::kernels::splits::{BUSY_INVOCATIONS, COALESCED_ITEMS, Splits};
use crate::shader::{Shader, ShaderBuilder};
use crate::sizes::wgsl;
use crate::writer::{Code, emit};

/// Largest first. A larger tile loads less for each product, but leaves fewer invocations.
const LARGE_TILES: [Tile; 3] = [Tile::new(4, 2), Tile::new(4, 1), Tile::new(2, 1)];

/// The splits of a large tile's sums can make up for that, within these bounds.
const MAX_SPLITS: usize = 16;
const MIN_CHANNELS_PER_SPLIT: usize = 32;

/// Neighbouring tiles take neighbouring channels, so that they load contiguous weights and share
/// their inputs. After a *band* of those come the next pixels, which share the band's weights.
pub struct Direct {
    pub tile: Tile,
    /// The tiles across the channels of a band.
    band_width: usize,
    /// The bands of one batch.
    bands: Size,
    /// The tiles along the pixels of a band.
    band_length: Size,
    pub splits: Splits,
}

impl Direct {
    pub fn new(product: &Product) -> Self {
        let outputs = product.outputs();
        let pixels = product.pixels.extent();
        let terms = product.terms().extent();
        let sums = product.batches.extent() * pixels * outputs.quads();
        let channels = terms * product.iteration.channels.max(4);
        let splits = (channels / MIN_CHANNELS_PER_SPLIT).clamp(1, MAX_SPLITS);
        let fits = |tile: &Tile| {
            // A tile must not straddle two groups of channels, nor the last channel.
            let divides =
                !outputs.is_ranged && outputs.quads_per_group().is_multiple_of(tile.quads);
            tile.pixels <= pixels
                && (tile.quads == 1 || divides)
                && sums / tile.area() * splits >= BUSY_INVOCATIONS
        };
        let tile = LARGE_TILES.into_iter().find(fits);
        let tile = tile.unwrap_or(Tile::new(1, 1));
        let across = outputs.quads() / tile.quads;
        let band_width = across.div_ceil(across.div_ceil(COALESCED_ITEMS));
        let bands = product.quads().div_ceil((band_width * tile.quads) as i64);
        let band_length = product.pixels.div_ceil(tile.pixels as i64);
        let tiles = product.batches.extent() * bands.extent() * band_width * band_length.extent();
        Self {
            tile,
            band_width,
            bands,
            band_length,
            splits: Splits::new(tiles, tile.area(), terms),
        }
    }

    fn tiles(&self, product: &Product) -> Size {
        &product.batches * &self.bands * self.band_width * &self.band_length
    }

    pub fn invocations(&self, product: &Product) -> usize {
        self.tiles(product).extent() * self.splits.count
    }

    pub fn finish<'a>(&self, product: &Product, shader: ShaderBuilder<'a>) -> Shader<'a> {
        let tiles = self.tiles(product);
        self.splits.for_each_item(shader, &tiles, "Sum", |code| {
            self.locate_tile(code, product);
            self.accumulate(code, product);
            product.combine_and_store(code, self.tile, self.splits);
        })
    }

    /// Declares where this invocation's tile starts. `quad` is `first_quad`, clamped for loads.
    fn locate_tile(&self, code: &mut Code, product: &Product) {
        let Tile { pixels, quads } = self.tile;
        let band_width = self.band_width;
        let bands = wgsl(&self.bands);
        let band_length = wgsl(&self.band_length);
        emit!(code, "let band = item / {band_width} / {band_length};");
        if product.batches.extent() > 1 {
            emit!(code, "let batch = band / {bands};");
        } else {
            code.lines("let batch = 0u;");
        }
        emit!(
            code,
            "let first_pixel = item / {band_width} % {band_length} * {pixels};
            let first_quad = (band % {bands} * {band_width} + item % {band_width}) * {quads};
            let quad = min(first_quad, QUADS - {quads});"
        );
        for p in 0..pixels {
            product.locate_pixel(code, p, &format!("first_pixel + {p}"));
        }
    }

    fn accumulate(&self, code: &mut Code, product: &Product) {
        let Self { tile, splits, .. } = *self;
        let sums = product.declare_sums(code, tile, splits.count);
        let add_term = |code: &mut Code, iteration: &str, term: &str| {
            for p in 0..tile.pixels {
                emit!(
                    code,
                    "let x{p} = load_inputs(start{p}, {iteration}, is_inside{p});"
                );
            }
            tile.load_weights_and_add_products(code, term);
            sums.carry(code);
        };
        let iterations = product.iterations();
        if product.window.is_none() {
            product.locate_inputs(code, tile.pixels);
            splits.for_each_term_to(code, 0, &iterations, 1, |code| {
                add_term(code, "term", "term");
            });
        } else if iterations.extent().is_multiple_of(splits.count) {
            let header = format!("for (var tap = 0u; tap < {}; tap++)", product.taps());
            code.block(header, |code| {
                product.locate_inputs(code, tile.pixels);
                splits.for_each_term_to(code, 0, &iterations, 1, |code| {
                    add_term(code, "term", "tap * ITERATIONS + term");
                });
            });
        } else {
            // The splits cannot share the channels evenly, so they share the taps too.
            splits.for_each_term_to(code, 0, &product.terms(), 1, |code| {
                code.lines("let tap = term / ITERATIONS;");
                product.locate_inputs(code, tile.pixels);
                add_term(code, "term % ITERATIONS", "term");
            });
        }
        sums.finish(code);
    }
}

#[cfg(test)]
mod tests {
    use nnbake_compiler::ir::ElementType;

    use super::super::iteration::Iteration;
    use super::*;

    #[test]
    fn tiles_cover_the_result_and_each_stays_within_a_group() {
        for pixels in [1, 2, 3, 5, 64, 10_001] {
            for per_group in 1..=70 {
                for depth in [4, 64, 400_000] {
                    let product = Product {
                        batches: Size::ONE,
                        pixels: pixels.into(),
                        output_count: (3 * per_group).into(),
                        groups: 3,
                        window: None,
                        depth: depth.into(),
                        iteration: Iteration {
                            input: ElementType::F32,
                            channels: 4,
                        },
                        zero_points: None,
                        has_packed_weights: true,
                        computes_inputs: false,
                    };
                    let outputs = product.outputs();
                    let direct = Direct::new(&product);
                    let covered = direct.bands.extent() * direct.band_width * direct.tile.quads;
                    assert!(outputs.quads_per_group().is_multiple_of(direct.tile.quads));
                    assert!(covered >= outputs.quads());
                }
            }
        }
    }
}
