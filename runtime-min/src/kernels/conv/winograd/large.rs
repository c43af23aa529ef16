//! A Winograd layer whose transformed weights would not stay in the cache. It transforms a few at a
//! time, just before it multiplies by them.

use core::ops::Range;

use super::patches::Planes;
use super::product::{Product, SHORT_TILE, TILE};
use super::transforms::{weight_factors, weight_transform};
use super::{CheckedWinograd, Layout, Winograd};
use crate::kernels::conv::stack::{Aligned, Vector};
use crate::kernels::prefetch::prefetch;
use crate::kernels::{Extent, product};
use crate::memory::Memory;
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

/// The most patches in a run, which share one transform of the weights.
pub(super) const MAX_RUN: usize = 3 * TILE;

/// The input channels whose weights are transformed at once. They stay in the first cache.
const BLOCK: usize = 48;

/// A layer whose `panels` are not transformed. For each pixel of the window, they have
/// [`Self::pixel_taps`].
#[derive(Clone, Copy, Debug)]
pub struct LargeWinograd {
    /// The whole layer. Its scratch space has [`Self::scratch_bytes`].
    pub layer: Winograd,
    /// Whether the weights are `f16`.
    pub has_halves: bool,
}

impl LargeWinograd {
    /// A tap for each input channel, and a spare one that keeps the nine pixels out of each other's
    /// cache sets.
    pub fn pixel_taps(input_channels: usize) -> usize {
        input_channels.saturating_add(1)
    }

    /// The working memory of a layer with at most these `pixels`.
    pub fn scratch_bytes(pixels: Extent, input_channels: usize, output_channels: usize) -> usize {
        let run_len = run_capacity(pixels);
        let products = Planes::bytes(run_len, output_channels, LANES);
        Planes::bytes(run_len, input_channels, BLOCK).saturating_add(products)
    }
}

fn patch_count(pixels: Extent) -> usize {
    product([
        pixels.images,
        pixels.rows.div_ceil(4),
        pixels.columns.div_ceil(4),
    ])
}

/// The patches in the tiles of the longest run.
fn run_capacity(pixels: Extent) -> usize {
    match patch_count(pixels) {
        ..=SHORT_TILE => SHORT_TILE,
        count => count.min(MAX_RUN).next_multiple_of(TILE),
    }
}

/// Runs a [`LargeWinograd`].
pub fn large_winograd_f32(large: &LargeWinograd, memory: &mut Memory<'_>) {
    let layer = &large.layer;
    let weight_bytes = if large.has_halves { 2 } else { 4 };
    let layout = Layout {
        run_len: run_capacity(layer.pixels),
        block_channels: [BLOCK, LANES],
        panels_bytes: product([
            layer.output_channels,
            3 * 3,
            LargeWinograd::pixel_taps(layer.input_channels),
            weight_bytes,
        ]),
    };
    simd::run(CheckedLarge {
        checked: CheckedWinograd::new(layer, layout, memory),
        tap_bytes: LANES * weight_bytes,
    });
}

#[derive(Clone, Copy)]
struct CheckedLarge {
    checked: CheckedWinograd,
    /// Of a panel.
    tap_bytes: usize,
}

/// The weights of one row of positions, for a block of input channels.
type TransformedRow = [[Vector; BLOCK]; 6];

impl SimdTask for CheckedLarge {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let layer = self.checked.layer;
        let patches = patch_count(layer.pixels).max(1);
        let run_len = patches.div_ceil(patches.div_ceil(MAX_RUN));
        let multiply = |len, panels| self.multiply(simd, len, panels);
        // SAFETY: no run is longer than `run_capacity`, and a part is panels.
        unsafe {
            self.checked
                .compute(simd, run_len, layer.output_channels / LANES, multiply)
        };
    }
}

impl CheckedLarge {
    /// The second stage, for some `panels` of a run of `len` patches.
    #[cfg_attr(optimized, inline(always))]
    fn multiply<S: Simd>(self, simd: S, len: usize, panels: Range<usize>) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let checked = &self.checked;
                let inputs = checked.layer.input_channels;
                let mut row = [[Vector::uninit(); BLOCK]; 6];
                for panel in panels {
                    for y in 0..6 {
                        for first in (0..inputs).step_by(BLOCK) {
                            let block = first..inputs.min(first + BLOCK);
                            // SAFETY: they are a panel and input channels of the layer.
                            unsafe { self.transform(simd, panel, y, block.clone(), &mut row) };
                            for (x, weights) in row.iter().enumerate() {
                                let product = Product {
                                    depth: block.len(),
                                    input: checked.transformed.slot(0, first / LANES),
                                    input_pitch: BLOCK * size_of::<f32>(),
                                    weights: weights.as_ptr().cast(),
                                    output: checked.products.slot(0, panel),
                                    output_pitch: VECTOR_BYTES,
                                    is_first: first == 0,
                                };
                                // SAFETY: the block's weights are written, and the scratch space
                                // was checked for every position and for whole tiles of patches.
                                unsafe {
                                    product.at(checked, 6 * y + x).compute::<S, 1>(simd, len)
                                };
                            }
                        }
                    }
                }
            },
        );
    }

    /// Fills in row `y` of the positions for a `block` of input channels.
    ///
    /// # Safety
    ///
    /// The layer has this panel and those channels.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn transform<S: Simd>(
        &self,
        simd: S,
        panel: usize,
        y: usize,
        block: Range<usize>,
        transformed: &mut TransformedRow,
    ) {
        const FACTORS: [[f32; 3]; 6] = weight_factors();

        let inputs = self.checked.layer.input_channels;
        let pixel_bytes = LargeWinograd::pixel_taps(inputs) * self.tap_bytes;
        let panel = self.checked.panels.wrapping_add(panel * 9 * pixel_bytes);
        // A step for each row and channel covers the next panel, which is still in memory.
        let step = 9 * self.tap_bytes / 6;
        let next_panel = panel.wrapping_add(9 * pixel_bytes + y * inputs * step);
        for (index, input) in (0..BLOCK).zip(block) {
            prefetch(next_panel.wrapping_add(input * step));
            prefetch(next_panel.wrapping_add(input * step + step / 2));
            let mut columns = [simd.splat(0); 3];
            unrolled!(row < 3 => unrolled!(x < 3 => {
                // SAFETY: `large_winograd_f32` checked each pixel of the window in each panel.
                let weights = unsafe {
                    let tap = panel.add((3 * row + x) * pixel_bytes + input * self.tap_bytes);
                    if self.tap_bytes == VECTOR_BYTES {
                        simd.load(tap)
                    } else {
                        simd.widen_f16(tap.cast::<[u16; LANES]>().read_unaligned())
                    }
                };
                columns[x] = simd.multiply_add(columns[x], simd.splat_float(FACTORS[y][row]), weights);
            }));
            let values = weight_transform(simd, columns);
            unrolled!(x < 6 => transformed[x][index].write(Aligned(simd.bytes(values[x]))));
        }
    }
}
