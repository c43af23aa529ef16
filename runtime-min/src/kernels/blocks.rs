//! Products of floats with 4-bit weights, which have a scale and a zero point for each block of
//! inputs.
//!
//! A panel has a lane for each of 16 channels. There, a *word* is the weights of eight inputs, the
//! first in the lowest nibble. A few rows widen the words in registers. More rows share panels that
//! are widened into scratch space, for the general kernel.

use core::ops::Range;

use super::prefetch::prefetch;
use super::{Conv, Extent, FloatEpilogue, Grid, Strides, Taps, conv_f32, product};
use crate::memory::{Memory, Place, require};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};
use crate::threads;

/// The weights in a word.
const NIBBLES: usize = 8;

/// Up to here, widening the weights for each row costs less than storing them.
const FEW_ROWS: usize = 3;

/// A vector among the constants.
type Stored = [u8; VECTOR_BYTES];

/// `output[row][channel] = bias[channel] + sum of input[row][k] * (weight - zero point) * scale`
#[derive(Clone, Copy, Debug)]
pub struct BlockProduct {
    /// Dense rows of floats.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// Of the input and the output.
    pub rows: usize,
    /// A tap for each float of a row, in order.
    pub taps: Taps,
    /// Of the output.
    pub channels: usize,
    /// The words of a block. The last block may reach past the end of a row.
    pub block_words: usize,
    /// The offset among the constants of each panel's words.
    pub weights: usize,
    /// The same for each panel's scales, a vector for each block.
    pub scales: usize,
    /// The same for each panel's biases.
    pub biases: usize,
    /// What is taken off the weights.
    pub zero_points: ZeroPoints,
    /// The arena offset of [`Self::scratch_bytes`].
    pub scratch: usize,
    /// How many panels are widened at a time.
    pub widened_panels: usize,
}

/// The zero points of a [`BlockProduct`].
#[derive(Clone, Copy, Debug)]
pub enum ZeroPoints {
    /// The bits of one float for all blocks.
    Shared(u32),
    /// The offset among the constants of floats that lie as the scales do.
    PerBlock(usize),
}

/// The inputs that a word multiplies.
#[derive(Clone, Copy)]
#[repr(C)]
struct WordInputs {
    /// Each is divided by the place value of its nibble in its half of the word.
    scaled: [f32; NIBBLES],
    /// What the zero point multiplies.
    negated_sum: f32,
}

// SAFETY: it has only floats, and no padding.
unsafe impl bytemuck::Zeroable for WordInputs {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for WordInputs {}

impl BlockProduct {
    /// The working memory for rows of `depth` floats.
    pub fn scratch_bytes(depth: usize, widened_panels: usize) -> usize {
        const { assert!(FEW_ROWS * size_of::<WordInputs>() <= NIBBLES * VECTOR_BYTES) };
        product([
            widened_panels,
            depth.div_ceil(NIBBLES),
            NIBBLES,
            VECTOR_BYTES,
        ])
    }
}

/// Runs a [`BlockProduct`].
pub fn block_matmul_f32(layer: &BlockProduct, memory: &mut Memory<'_>) {
    let weights = Weights::new(layer, memory);
    if layer.rows <= FEW_ROWS && prepare_inputs(layer, memory) {
        multiply_few_rows(layer, weights, memory);
    } else {
        multiply_many_rows(layer, weights, memory);
    }
}

/// The constants of some panels.
#[derive(Clone, Copy)]
struct Weights<'a> {
    words: &'a [Stored],
    scales: &'a [Stored],
    /// Empty if `shared_zero_point` serves all.
    zero_points: &'a [Stored],
    shared_zero_point: f32,
    /// Of a panel.
    blocks: usize,
    block_words: usize,
}

impl<'a> Weights<'a> {
    fn new(layer: &BlockProduct, memory: &Memory<'a>) -> Self {
        let block_words = layer.block_words;
        require(block_words > 0 && layer.taps.len > 0 && layer.widened_panels > 0);
        let blocks = layer.taps.len.div_ceil(NIBBLES).div_ceil(block_words);
        let all_blocks = product([layer.channels.div_ceil(LANES), blocks]);
        let (zero_points, shared_zero_point) = match layer.zero_points {
            ZeroPoints::Shared(bits) => (&[][..], f32::from_bits(bits)),
            ZeroPoints::PerBlock(offset) => (memory.table(offset, all_blocks), 0.0),
        };
        Self {
            words: memory.table(layer.weights, product([all_blocks, block_words])),
            scales: memory.table(layer.scales, all_blocks),
            zero_points,
            shared_zero_point,
            blocks,
            block_words,
        }
    }

    /// The words, the scales and the zero points of a block. The panels' blocks are numbered in a
    /// row.
    #[cfg_attr(optimized, inline(always))]
    fn block<S: Simd>(&self, simd: S, index: usize) -> (&'a [Stored], S::Vector, S::Vector) {
        let words = &self.words[index * self.block_words..][..self.block_words];
        let zero_points = match self.zero_points.get(index) {
            Some(stored) => {
                prefetch_after(stored);
                simd.vector(*stored)
            }
            None => simd.splat_float(self.shared_zero_point),
        };
        let scales = &self.scales[index];
        prefetch_after(scales);
        (words, simd.vector(*scales), zero_points)
    }
}

/// A CPU's own prefetcher stops at each page.
#[cfg_attr(optimized, inline(always))]
fn prefetch_after(stored: &Stored) {
    const VECTORS_AHEAD: usize = 32;

    prefetch(stored.as_ptr().wrapping_add(VECTORS_AHEAD * VECTOR_BYTES));
}

/// Each weight of half a word, times 16 to the power of its `place`. That takes no shift.
#[cfg_attr(optimized, inline(always))]
fn in_place<S: Simd>(simd: S, half: S::Vector, place: usize) -> S::Vector {
    simd.to_floats(simd.and(half, simd.splat(0xF << (4 * place))))
}

/// What undoes the factor of [`in_place`], for each nibble of a word.
const PLACE_FACTORS: [f32; NIBBLES] = {
    let [a, b, c] = [1.0 / 16.0, 1.0 / 256.0, 1.0 / 4096.0];
    [1.0, a, b, c, 1.0, a, b, c]
};

/// Fills the scratch space with [`WordInputs`]. Returns false if an input is so large that a sum
/// could overflow before its zero point is taken off.
fn prepare_inputs(layer: &BlockProduct, memory: &mut Memory<'_>) -> bool {
    const LIMIT: f32 = 1e30;

    let depth = layer.taps.len;
    let row_words = depth.div_ceil(NIBBLES);
    let (prepared, operands) = memory.split(layer.scratch, product([layer.rows, row_words]));
    let input = operands.get::<f32>(layer.input, product([layer.rows, depth]));
    let prepare = |inputs: &[f32; NIBBLES]| {
        let mut scaled = PLACE_FACTORS;
        for index in 0..NIBBLES {
            scaled[index] *= inputs[index];
        }
        WordInputs {
            scaled,
            negated_sum: -inputs.iter().sum::<f32>(),
        }
    };
    for (words, row) in prepared.chunks_mut(row_words).zip(input.chunks(depth)) {
        let (whole, rest) = row.as_chunks();
        for (word, inputs) in words.iter_mut().zip(whole) {
            *word = prepare(inputs);
        }
        if let Some(word) = words.get_mut(whole.len()) {
            let mut padded = [0.0; NIBBLES];
            padded[..rest.len()].copy_from_slice(rest);
            *word = prepare(&padded);
        }
    }
    // It does not stop early, so that it vectorizes.
    input.iter().fold(true, |fit, x| fit & (x.abs() < LIMIT))
}

fn multiply_few_rows(layer: &BlockProduct, weights: Weights<'_>, memory: &mut Memory<'_>) {
    let panel_count = layer.channels.div_ceil(LANES);
    let row_words = layer.taps.len.div_ceil(NIBBLES);
    let biases = memory.table(layer.biases, panel_count);
    let (output, operands) =
        memory.split::<f32>(layer.output, product([layer.rows, layer.channels]));
    let inputs = operands.get(
        Place::Arena(layer.scratch),
        product([layer.rows, row_words]),
    );
    let output = output.as_mut_ptr();
    let multiply = |panels| {
        simd::run(FewRows {
            weights,
            biases,
            inputs,
            row_words,
            output,
            channels: layer.channels,
            panels,
        });
    };
    let work = product([panel_count, inputs.len(), NIBBLES]);
    // SAFETY: each panel writes only its own channels, and nothing reads the output.
    unsafe { threads::split(panel_count, work, multiply) };
}

/// Computes some `panels` of each row.
struct FewRows<'a> {
    weights: Weights<'a>,
    /// One for each panel of the `channels`.
    biases: &'a [Stored],
    inputs: &'a [WordInputs],
    row_words: usize,
    /// It has `channels` writable floats for each row of `inputs`.
    output: *mut f32,
    channels: usize,
    panels: Range<usize>,
}

impl SimdTask for FewRows<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        for panel in self.panels.clone() {
            let bias = simd.vector(self.biases[panel]);
            let first = panel * LANES;
            let room = (self.channels - first) * size_of::<f32>();
            for (row, inputs) in self.inputs.chunks(self.row_words).enumerate() {
                let sums = simd.add_floats(self.sums(simd, panel, inputs), bias);
                // SAFETY: the panel has a bias, so it starts inside the row, which has `room` bytes
                // from there on.
                unsafe {
                    let to = self.output.add(row * self.channels + first);
                    simd.store(to.cast(), sums, 0..VECTOR_BYTES, room);
                }
            }
        }
    }
}

impl FewRows<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn sums<S: Simd>(&self, simd: S, panel: usize, inputs: &[WordInputs]) -> S::Vector {
        let weights = &self.weights;
        let mut total = simd.splat(0);
        for (block, inputs) in (panel * weights.blocks..).zip(inputs.chunks(weights.block_words)) {
            let (words, scales, zero_points) = weights.block(simd, block);

            let mut sum = simd.splat(0);
            for (word, inputs) in words.iter().zip(inputs) {
                prefetch_after(word);
                let word = simd.vector(*word);
                let halves = [word, simd.upper_halves(word)];
                // A sum waits for its last multiply-add, so each half has a short one of its own.
                // The zero point comes off word by word, since two long sums would cancel.
                let mut sums = [simd.splat_float(-0.0); 2];
                sums[0] =
                    simd.multiply_add(sums[0], simd.splat_float(inputs.negated_sum), zero_points);
                unrolled!(nibble < NIBBLES => {
                    let half = nibble / 4;
                    let input = simd.splat_float(inputs.scaled[nibble]);
                    let stored = in_place(simd, halves[half], nibble % 4);
                    sums[half] = simd.multiply_add(sums[half], input, stored);
                });
                sum = simd.add_floats(sum, simd.add_floats(sums[0], sums[1]));
            }
            total = simd.multiply_add(total, sum, scales);
        }
        total
    }
}

fn multiply_many_rows(layer: &BlockProduct, weights: Weights<'_>, memory: &mut Memory<'_>) {
    let depth = layer.taps.len;
    let panel_count = layer.channels.div_ceil(LANES);
    let rows_at = |place, floats| Grid {
        place,
        strides: Strides {
            image: 0,
            row: 0,
            pixel: product([floats, size_of::<f32>()]),
        },
    };
    for first in (0..panel_count).step_by(layer.widened_panels) {
        let len = layer.widened_panels.min(panel_count - first);
        let room = BlockProduct::scratch_bytes(depth, len) / VECTOR_BYTES;
        simd::run(Widening {
            weights,
            panels: first..first + len,
            depth,
            floats: memory.split(layer.scratch, room).0,
        });
        let skipped = first * VECTOR_BYTES;
        let part = Conv {
            pixels: Extent {
                images: 1,
                rows: 1,
                columns: layer.rows,
            },
            channels: (layer.channels - first * LANES).min(len * LANES),
            input: rows_at(layer.input, depth),
            output: rows_at(Place::Arena(layer.output + skipped), layer.channels),
            taps: layer.taps,
            headers: Place::Constant(layer.biases + skipped),
            panels: Place::Arena(layer.scratch),
            epilogue: FloatEpilogue {
                clamp: [f32::NEG_INFINITY, f32::INFINITY],
                residual: None,
                activation: None,
            },
        };
        conv_f32(&part, memory);
    }
}

/// Writes some `panels` as the general kernel reads them.
struct Widening<'a> {
    weights: Weights<'a>,
    panels: Range<usize>,
    depth: usize,
    /// With room for whole words, since a panel's last one may spill into the next panel.
    floats: &'a mut [Stored],
}

impl SimdTask for Widening<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let weights = &self.weights;
        let padded_depth = self.depth.next_multiple_of(NIBBLES);
        for (index, panel) in self.panels.enumerate() {
            let floats = &mut self.floats[index * self.depth..][..padded_depth];
            let blocks = floats
                .as_chunks_mut::<NIBBLES>()
                .0
                .chunks_mut(weights.block_words);
            for (block, floats) in (panel * weights.blocks..).zip(blocks) {
                let (words, scales, zero_points) = weights.block(simd, block);
                let offsets = simd.xor(zero_points, simd.splat_float(-0.0));
                for (word, floats) in words.iter().zip(floats) {
                    prefetch_after(word);
                    let word = simd.vector(*word);
                    let halves = [word, simd.upper_halves(word)];
                    unrolled!(nibble < NIBBLES => {
                        let stored = in_place(simd, halves[nibble / 4], nibble % 4);
                        let factor = simd.splat_float(PLACE_FACTORS[nibble]);
                        let centred = simd.multiply_add(offsets, stored, factor);
                        floats[nibble] = simd.bytes(simd.multiply_add(simd.splat_float(-0.0), centred, scales));
                    });
                }
            }
        }
    }
}
