//! A 3×3 layer of bytes at stride 1 by Winograd's F(2,3), for a CPU that multiplies `i16` nearly as
//! fast as bytes. A *patch* of 2×2 pixels takes 16 products for each channel, in place of 36.
//!
//! It is exact. The transforms only add and subtract, and give four times each sum. It reads the
//! general loop's panels, which it transforms a block at a time onto the stack.

use core::mem::MaybeUninit;
use core::ops::Range;

use bytemuck::cast;

use super::ByteEpilogue;
use super::checked::{CheckedConv, are_consecutive};
use super::epilogue::{Destination, Epilogue};
use super::product::DenseBytes;
use super::stack::{Aligned, Vector};
use crate::kernels::{Grid, product};
use crate::simd::{LANES, Simd, SimdTask};

/// The values that the transforms make of a patch's 4×4 inputs, and of a filter.
const POSITIONS: usize = 4 * 4;

/// The patches whose sums are in registers at once.
const TILE: usize = 4;

/// The most patches in a run, which share one transform of the weights.
const MAX_RUN: usize = 4 * TILE;

/// The transformed inputs of a run, which take 32 KiB.
const MAX_INPUTS: usize = 16 << 10;

/// With fewer input channels, the transforms take as long as they save.
const MIN_CHANNELS: usize = 32;

/// With more, a run would have fewer than two tiles.
const MAX_CHANNELS: usize = MAX_INPUTS / POSITIONS / (2 * TILE);

/// The pairs of input channels whose weights are transformed at once.
const BLOCK_PAIRS: usize = 16;

type Layer<'a> = CheckedConv<'a, DenseBytes, ByteEpilogue>;

/// Its top left pixel, as `[image, row, column]`, and how many of its four pixels it writes.
type Patch = ([usize; 3], usize);

/// Sixteen channels. Each pair is the even or the odd bytes of a tap, as a panel's lane has them.
type Inputs = [i16; LANES];

/// A pair of weights for each lane.
type Weights = [i16; 2 * LANES];

/// Takes any dense layer of bytes, and picks the loop that suits it.
pub(super) struct ByteKernel<'a>(pub Layer<'a>);

impl SimdTask for ByteKernel<'_> {
    const USES_DOT: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self(conv) = self;
        if const { S::SORTS_QUADS } && conv.suits_winograd() {
            // SAFETY: just checked.
            unsafe { conv.compute_by_winograd(simd) };
        } else {
            conv.run(simd);
        }
    }
}

impl Layer<'_> {
    /// Whether this kernel takes the layer, and is the faster one.
    fn suits_winograd(&self) -> bool {
        let layer = self.layer;
        let channels = layer.input.strides.pixel;
        let is_large = layer.pixels.rows >= 2
            && layer.pixels.columns >= 2
            && layer.pixels.count() >= 4 * 2 * TILE
            && layer.channels > LANES / 2;
        let has_whole_panels =
            (MIN_CHANNELS..=MAX_CHANNELS).contains(&channels) && channels.is_multiple_of(LANES);
        if !is_large || !has_whole_panels || self.taps.len() != 9 * channels / 4 {
            return false;
        }
        let is_row = |(y, taps): (usize, &[u32])| {
            taps[0] as usize == product([y, layer.input.strides.row]) && are_consecutive(taps)
        };
        let epilogue = layer.epilogue;
        !epilogue.has_zero_point_panel
            && epilogue.can_finish_in_registers()
            && self.taps.chunks(3 * channels / 4).enumerate().all(is_row)
    }

    /// # Safety
    ///
    /// The layer [suits](Self::suits_winograd) this kernel. Its taps are then the 3×3 pixels from the
    /// start of a window, so the windows of a patch cover all of its 4×4 inputs.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute_by_winograd<S: Simd>(&self, simd: S) {
        let pixels = self.layer.pixels;
        let compute = |part| {
            simd.enter(
                #[cfg_attr(optimized, inline(always))]
                // SAFETY: the caller's promise, and the part is rows of patches.
                || unsafe { self.compute_patch_rows(simd, part) },
            );
        };
        // SAFETY: each row of patches writes pixels of its own.
        unsafe { self.split_between_threads(pixels.images * pixels.rows.div_ceil(2), compute) };
    }

    /// The patches of some rows of them. At an edge the last one overlaps the one before, which
    /// leaves its second row to it.
    #[cfg_attr(optimized, inline(always))]
    fn patches(&self, patch_rows: Range<usize>) -> impl Iterator<Item = Patch> {
        let pixels = self.layer.pixels;
        patch_rows.flat_map(move |index| {
            let image = index / pixels.rows.div_ceil(2);
            let row = (2 * (index % pixels.rows.div_ceil(2))).min(pixels.rows - 2);
            let written = if row + 3 == pixels.rows { 2 } else { 4 };
            let columns = (0..pixels.columns).step_by(2);
            columns.map(move |column| ([image, row, column.min(pixels.columns - 2)], written))
        })
    }

    /// # Safety
    ///
    /// The layer suits this kernel, and has these rows of patches.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute_patch_rows<S: Simd>(&self, simd: S, patch_rows: Range<usize>) {
        let channels = self.layer.input.strides.pixel;
        let patch_len = POSITIONS * channels / LANES;
        let max_run = (MAX_INPUTS / LANES / patch_len / TILE * TILE).min(MAX_RUN);
        let mut remaining = patch_rows.len() * self.layer.pixels.columns.div_ceil(2);
        let mut patches = self.patches(patch_rows);

        let mut inputs = [MaybeUninit::<Inputs>::uninit(); MAX_INPUTS / LANES];
        let mut weights = [[Vector::uninit(); BLOCK_PAIRS]; POSITIONS];
        let mut products = [[MaybeUninit::<S::Vector>::uninit(); POSITIONS]; MAX_RUN];
        let mut run = [Patch::default(); MAX_RUN];
        while remaining > 0 {
            let len = remaining
                .div_ceil(remaining.div_ceil(max_run))
                .next_multiple_of(TILE);
            let own_len = len.min(remaining);
            remaining -= own_len;
            // The last tile is filled up with repeats, which are never stored.
            let mut patch = Patch::default();
            for (index, transformed) in inputs.chunks_mut(patch_len).take(len).enumerate() {
                if index < own_len {
                    patch = patches.next().unwrap_or(patch);
                }
                run[index] = patch;
                // SAFETY: it is a patch of the layer.
                unsafe { self.transform_input(patch.0, transformed) };
            }

            for panel in 0..self.panel_count() {
                for first in (0..channels / 2).step_by(BLOCK_PAIRS) {
                    let pairs = first..(channels / 2).min(first + BLOCK_PAIRS);
                    let tiles = products[..len].as_chunks_mut::<TILE>().0;
                    // SAFETY: the layer has this panel and these pairs. The inputs of all `len`
                    // patches are written, and the first block writes their products.
                    unsafe {
                        self.transform_weights(panel, pairs.clone(), &mut weights);
                        for (tile, inputs) in tiles.iter_mut().zip(inputs.chunks(TILE * patch_len))
                        {
                            multiply(
                                simd,
                                inputs.as_ptr().cast(),
                                channels / 2,
                                pairs.clone(),
                                &weights,
                                tile,
                            );
                        }
                    }
                }
                // SAFETY: they are patches and a panel of the layer, and their products are written.
                unsafe { self.finish_patches(simd, &run[..own_len], &products, panel) };
            }
        }
    }

    /// Writes `[position][channel]`.
    ///
    /// # Safety
    ///
    /// The layer suits this kernel, and has a patch at `corner`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn transform_input(&self, corner: [usize; 3], transformed: &mut [MaybeUninit<Inputs>]) {
        let grid = self.layer.input;
        let groups = grid.strides.pixel / LANES;
        for group in 0..groups {
            let start = self.input.wrapping_add(grid.offset(corner) + group * LANES);
            let mut rows = [[[0; LANES]; 4]; 4];
            unrolled!(y < 4 => {
                let mut row = [[0; LANES]; 4];
                unrolled!(x < 4 => {
                    // SAFETY: `CheckedConv::new` checked the windows that cover these pixels.
                    let bytes = unsafe { start.add(grid.offset([0, y, x])).cast::<[u8; LANES]>().read() };
                    for (lane, input) in row[x].iter_mut().enumerate() {
                        *input = bytes[lane / 4 * 4 + [0, 2, 1, 3][lane % 4]].into();
                    }
                });
                rows[y] = input_transform(row);
            });
            unrolled!(x < 4 => {
                let column = input_transform([rows[0][x], rows[1][x], rows[2][x], rows[3][x]]);
                unrolled!(y < 4 => transformed[(4 * y + x) * groups + group].write(column[y]));
            });
        }
    }

    /// Writes `[position][pair]`.
    ///
    /// # Safety
    ///
    /// The layer suits this kernel, and has this panel and these pairs of channels.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn transform_weights(
        &self,
        panel: usize,
        pairs: Range<usize>,
        transformed: &mut [[Vector; BLOCK_PAIRS]; POSITIONS],
    ) {
        let pixel_taps = self.layer.input.strides.pixel / 4;
        let panel = self.panel(panel).cast::<Weights>();
        for (index, pair) in (0..BLOCK_PAIRS).zip(pairs) {
            // This moves the even bytes to the top, from where a shift extends their sign.
            let to_top = if pair % 2 == 0 { 8 } else { 0 };
            let mut rows = [[[0; 2 * LANES]; 4]; 3];
            unrolled!(y < 3 => {
                let mut row = [[0; 2 * LANES]; 3];
                unrolled!(x < 3 => {
                    // SAFETY: `CheckedConv::new` checked a vector for each tap of the panel.
                    row[x] = unsafe { panel.add((3 * y + x) * pixel_taps + pair / 2).read_unaligned() };
                    for weight in &mut row[x] {
                        *weight = *weight << to_top >> 8;
                    }
                });
                rows[y] = weight_transform(row);
            });
            unrolled!(x < 4 => {
                let column = weight_transform([rows[0][x], rows[1][x], rows[2][x]]);
                unrolled!(y < 4 => transformed[4 * y + x][index].write(Aligned(cast(column[y]))));
            });
        }
    }

    /// Transforms one panel's `products` back, and hands them to the epilogue.
    ///
    /// # Safety
    ///
    /// The layer has these patches and this panel, and the products of each are written.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_patches<S: Simd>(
        &self,
        simd: S,
        patches: &[Patch],
        products: &[[MaybeUninit<S::Vector>; POSITIONS]],
        panel: usize,
    ) {
        let epilogue = self.layer.epilogue;
        let output = self.layer.output;
        // Without a residual, its offsets are not used.
        let residual = *epilogue.residual().unwrap_or(&output);
        let offsets =
            |grid: Grid| [0, 1, 2, 3].map(|pixel| grid.offset([0, pixel / 2, pixel % 2]) as u32);
        let [output_offsets, residual_offsets] = [offsets(output), offsets(residual)];
        let destination = self.destination(panel);
        // SAFETY: the caller's promise. `CheckedConv::new` checked the header, and the output and the
        // residual at every pixel.
        unsafe {
            let bias = simd.load(self.header(panel));
            let constants = epilogue.prepare(simd, [self.header(panel)]);
            for (&(corner, written), products) in patches.iter().zip(products) {
                let products = products.assume_init_ref().as_chunks::<4>().0;
                let mut rows = [[bias; 2]; 4];
                unrolled!(y < 4 => rows[y] = output_transform(simd, products[y]));
                let mut sums = [[bias]; 4];
                unrolled!(x < 2 => {
                    let column = output_transform(simd, [rows[0][x], rows[1][x], rows[2][x], rows[3][x]]);
                    unrolled!(y < 2 => {
                        sums[2 * y + x] = [simd.add(bias, simd.shift_right(column[y], simd.splat(2)))];
                    });
                });
                let to = Destination {
                    output: destination.output.wrapping_add(output.offset(corner)),
                    residual: destination.residual.wrapping_add(residual.offset(corner)),
                    output_offsets: &output_offsets[..written],
                    residual_offsets: &residual_offsets,
                    zero_point_sums: &[0; 4],
                    ..destination
                };
                epilogue.finish_in_registers::<S, 4, 1, false>(simd, &constants, sums, to);
            }
        }
    }
}

/// Adds the products of some `pairs` to those of a tile. The first pairs replace them.
///
/// # Safety
///
/// `inputs` has `[patch][position]` of `pair_count` readable pairs. The `weights` of these pairs are
/// written, and so are the `products` unless the pairs are the first.
#[cfg_attr(optimized, inline(always))]
unsafe fn multiply<S: Simd>(
    simd: S,
    inputs: *const i32,
    pair_count: usize,
    pairs: Range<usize>,
    weights: &[[Vector; BLOCK_PAIRS]; POSITIONS],
    products: &mut [[MaybeUninit<S::Vector>; POSITIONS]; TILE],
) {
    for (position, weights) in weights.iter().enumerate() {
        let mut sums = [simd.splat(0); TILE];
        // SAFETY: the caller's promise.
        unsafe {
            if pairs.start > 0 {
                unrolled!(patch < TILE => sums[patch] = products[patch][position].assume_init());
            }
            for (weights, pair) in weights.iter().zip(pairs.clone()) {
                let weights = simd.vector(weights.assume_init().0);
                unrolled!(patch < TILE => {
                    let input = inputs.add((patch * POSITIONS + position) * pair_count + pair).read_unaligned();
                    sums[patch] = simd.dot_pairs(sums[patch], simd.splat(input), weights);
                });
            }
        }
        unrolled!(patch < TILE => products[patch][position].write(sums[patch]));
    }
}

/// `a + sign * b` in each lane. No value here passes 9 × 128 or 4 × 255.
#[cfg_attr(optimized, inline(always))]
fn plus<const N: usize>(mut a: [i16; N], sign: i16, b: [i16; N]) -> [i16; N] {
    for lane in 0..N {
        a[lane] += sign * b[lane];
    }
    a
}

/// Along one axis, for the points 0, 1, -1 and infinity.
#[cfg_attr(optimized, inline(always))]
fn input_transform(d: [Inputs; 4]) -> [Inputs; 4] {
    [
        plus(d[0], -1, d[2]),
        plus(d[1], 1, d[2]),
        plus(d[2], -1, d[1]),
        plus(d[1], -1, d[3]),
    ]
}

/// The textbook halves the two in the middle.
#[cfg_attr(optimized, inline(always))]
fn weight_transform(w: [Weights; 3]) -> [Weights; 4] {
    let ends = plus(w[0], 1, w[2]);
    [w[0], plus(ends, 1, w[1]), plus(ends, -1, w[1]), w[2]]
}

/// So this doubles the two at the ends, and gives twice each result.
#[cfg_attr(optimized, inline(always))]
fn output_transform<S: Simd>(simd: S, m: [S::Vector; 4]) -> [S::Vector; 2] {
    [
        simd.add(simd.add(m[0], m[0]), simd.add(m[1], m[2])),
        simd.sub(simd.sub(m[1], m[2]), simd.add(m[3], m[3])),
    ]
}
