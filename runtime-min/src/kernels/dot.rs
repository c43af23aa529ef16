//! Fully connected layers over weights as they come: a row per output, unpacked and unaligned.
//!
//! The lanes of a vector run along the depth here, and each output ends in a sum across them. That
//! also suits constant weights with too few outputs to fill a panel.

use core::ops::Range;

use super::product;
use super::requantize::ByteRange;
use crate::memory::{Memory, Place};
use crate::scalar;
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{self, Kernel, Registers, SIGNED_INPUT, Simd, VECTOR_BYTES};

/// For each batch, `output[row][channel] = finish(bias[channel] + input[row] . weights[channel])`
#[derive(Clone, Copy, Debug)]
pub struct Dot<F> {
    /// `[batches, rows, depth]`
    pub input: Place,
    /// `[batches, channels, depth]`
    pub weights: Place,
    /// An `f32` or `i32` per channel.
    pub bias: Place,
    /// The arena offset of `[batches, rows, channels]`.
    pub output: usize,
    /// The number of products, each with weights of its own.
    pub batches: usize,
    /// Of each batch.
    pub rows: usize,
    /// The length of a row.
    pub depth: usize,
    /// The results for each row.
    pub channels: usize,
    /// The clamp of floats, or a [`DotScaling`].
    pub finish: F,
}

/// The quantization of an 8-bit [`Dot`].
#[derive(Clone, Copy, Debug)]
pub struct DotScaling {
    /// Of the input and the weights, as stored.
    pub zero_points: [i32; 2],
    /// Whether the input and the weights are `u8`.
    pub unsigned: [bool; 2],
    /// The offset among the constants of a mantissa and an exponent, once or for each channel.
    pub multipliers: usize,
    /// Whether each channel has its own.
    pub per_channel: bool,
    /// What the result is stored as.
    pub output: ByteRange,
}

/// Runs a [`Dot`] over floats.
pub fn dot_f32(layer: &Dot<[f32; 2]>, memory: &mut Memory<'_>) {
    simd::run(Checked::new(
        layer,
        memory,
        Floats {
            clamp: layer.finish,
        },
    ));
}

/// Runs a [`Dot`] over `i8` or `u8`.
pub fn dot_8bit(layer: &Dot<DotScaling>, memory: &mut Memory<'_>) {
    let scaling = layer.finish;
    let multipliers = memory.table(
        scaling.multipliers,
        if scaling.per_channel {
            layer.channels
        } else {
            1
        },
    );
    // Both are flipped to the types that the instruction multiplies.
    let wants_unsigned = [!SIGNED_INPUT, false];
    let moves = [0, 1]
        .map(|side| 128 * (i32::from(wants_unsigned[side]) - i32::from(scaling.unsigned[side])));
    let (flips, zero_points) = (
        moves.map(|by| by as u8),
        [0, 1].map(|side| scaling.zero_points[side].wrapping_add(moves[side])),
    );
    // A flipped zero is -128 in the weights, and as much or its opposite in the input.
    let padding = (layer.depth.wrapping_neg() % VECTOR_BYTES) as i32 * moves[0] * moves[1];
    simd::run(Checked::new(
        layer,
        memory,
        Bytes {
            flips,
            zero_points,
            multipliers,
            padding,
            output: scaling.output,
        },
    ));
}

/// The arithmetic of one element type.
trait Arithmetic {
    type Element;
    type Operand<S: Simd>: Copy;

    /// The most bytes of a row that go into one running sum.
    const BLOCK_BYTES: usize;

    fn add<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector;
    fn input<S: Simd>(&self, simd: S, stored: S::Vector) -> Self::Operand<S>;
    fn weights<S: Simd>(&self, simd: S, stored: S::Vector) -> Self::Operand<S>;
    fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: Self::Operand<S>,
        weights: Self::Operand<S>,
    ) -> S::Vector;
    /// What zero points add to every output of a row (`side` 0) or of a channel (`side` 1).
    fn correction(&self, side: usize, stored: &[u8]) -> i32;
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: S::Vector,
        channel: usize,
        bias: i32,
        correction: i32,
    ) -> Self::Element;
}

struct Floats {
    clamp: [f32; 2],
}

impl Arithmetic for Floats {
    type Element = f32;
    type Operand<S: Simd> = S::Vector;

    const BLOCK_BYTES: usize = PRODUCT_BLOCK * VECTOR_BYTES;

    #[cfg_attr(optimized, inline(always))]
    fn add<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        simd.add_floats(a, b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn input<S: Simd>(&self, _: S, stored: S::Vector) -> S::Vector {
        stored
    }

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(&self, _: S, stored: S::Vector) -> S::Vector {
        stored
    }

    #[cfg_attr(optimized, inline(always))]
    fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: S::Vector,
        weights: S::Vector,
    ) -> S::Vector {
        simd.multiply_add(sum, input, weights)
    }

    #[cfg_attr(optimized, inline(always))]
    fn correction(&self, _: usize, _: &[u8]) -> i32 {
        0
    }

    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(&self, simd: S, sum: S::Vector, _: usize, bias: i32, _: i32) -> f32 {
        let value = simd.total_floats(sum) + f32::from_bits(bias.cast_unsigned());
        // Comparisons rather than `max` and `min`, which would drop a NaN.
        let value = if value < self.clamp[0] {
            self.clamp[0]
        } else {
            value
        };
        if value > self.clamp[1] {
            self.clamp[1]
        } else {
            value
        }
    }
}

/// Expands `sum (a - za)(w - zw)` into `sum a w - zw sum a - za sum (w - zw)`.
struct Bytes<'a> {
    flips: [u8; 2],
    /// Of the flipped input and weights.
    zero_points: [i32; 2],
    multipliers: &'a [[i32; 2]],
    /// What the padding of a row to whole vectors adds to each sum.
    padding: i32,
    output: ByteRange,
}

impl Arithmetic for Bytes<'_> {
    type Element = u8;
    type Operand<S: Simd> = S::Quads;

    const BLOCK_BYTES: usize = usize::MAX;

    #[cfg_attr(optimized, inline(always))]
    fn add<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        simd.add(a, b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn input<S: Simd>(&self, simd: S, stored: S::Vector) -> S::Quads {
        simd.input_quads(simd.xor(stored, simd.splat(i32::from_ne_bytes([self.flips[0]; 4]))))
    }

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(&self, simd: S, stored: S::Vector) -> S::Quads {
        simd.weight_quads(simd.xor(stored, simd.splat(i32::from_ne_bytes([self.flips[1]; 4]))))
    }

    #[cfg_attr(optimized, inline(always))]
    fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: S::Quads,
        weights: S::Quads,
    ) -> S::Vector {
        simd.dot_quads(sum, input, weights)
    }

    #[cfg_attr(optimized, inline(always))]
    fn correction(&self, side: usize, stored: &[u8]) -> i32 {
        let factor = self.zero_points[1 - side];
        if factor == 0 {
            return 0;
        }
        // Summed as `u8`, which CPUs do fastest; an `i8` is then 128 too large.
        let lift = if side == 1 || SIGNED_INPUT { 0x80 } else { 0 };
        let (flip, excess) = (
            self.flips[side] ^ lift,
            [0, self.zero_points[1]][side].wrapping_add(lift.into()),
        );
        let mut sum = excess.wrapping_mul(stored.len() as i32).wrapping_neg();
        for byte in stored {
            sum = sum.wrapping_add((byte ^ flip).into());
        }
        sum.wrapping_mul(factor).wrapping_neg()
    }

    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(
        &self,
        simd: S,
        sum: S::Vector,
        channel: usize,
        bias: i32,
        correction: i32,
    ) -> u8 {
        let [mantissa, exponent] = self.multipliers[channel.min(self.multipliers.len() - 1)];
        let sum = simd
            .total(sum)
            .wrapping_add(bias)
            .wrapping_add(correction)
            .wrapping_sub(self.padding);
        self.output.byte(scalar::rescale(sum, mantissa, exponent))
    }
}

/// A layer whose pointers are good for its shape. They point to the next batch.
struct Checked<A> {
    input: *const u8,
    weights: *const u8,
    bias: *const u8,
    output: *mut u8,
    batches: usize,
    rows: usize,
    row_bytes: usize,
    channels: usize,
    arithmetic: A,
}

/// Rows that share one pass over the weights, and stay in the cache during it.
const BAND: usize = 32;

impl<A: Arithmetic> Kernel for Checked<A> {
    const USES_DOT: bool = size_of::<A::Element>() == 1;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(mut self, simd: S) {
        let output_bytes = self.rows * self.channels * size_of::<A::Element>();
        for _ in 0..self.batches {
            self.batch(simd);
            self.input = self.input.wrapping_add(self.rows * self.row_bytes);
            self.weights = self.weights.wrapping_add(self.channels * self.row_bytes);
            self.output = self.output.wrapping_add(output_bytes);
        }
    }
}

impl<A: Arithmetic> Checked<A> {
    fn new<F>(layer: &Dot<F>, memory: &mut Memory<'_>, arithmetic: A) -> Self {
        let &Dot {
            batches,
            rows,
            depth,
            channels,
            ..
        } = layer;
        let row_bytes = product([depth, size_of::<A::Element>()]);
        Self {
            input: memory.source(layer.input, product([batches, rows, row_bytes])),
            weights: memory.source(layer.weights, product([batches, channels, row_bytes])),
            bias: memory.source(layer.bias, product([channels, 4])),
            output: memory.target(
                layer.output,
                product([batches, rows, channels, size_of::<A::Element>()]),
            ),
            batches,
            rows,
            row_bytes,
            channels,
            arithmetic,
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn batch<S: Simd>(&self, simd: S) {
        for start in (0..self.rows).step_by(BAND) {
            let rows = start..self.rows.min(start + BAND);
            if const { matches!(S::REGISTERS, Registers::Unknown | Registers::Scant) } {
                self.band::<S, 1, 1>(simd, rows);
            } else if const { matches!(S::REGISTERS, Registers::Many) } && rows.len() > 2 {
                self.band::<S, 4, 4>(simd, rows);
            } else if const { matches!(S::REGISTERS, Registers::Few) } && rows.len() > 1 {
                self.band::<S, 2, 2>(simd, rows);
            } else {
                self.band::<S, 1, 4>(simd, rows);
            }
        }
    }

    /// Computes `rows` in tiles of `R` rows by `C` channels. A tile past an edge repeats the last.
    #[cfg_attr(optimized, inline(always))]
    fn band<S: Simd, const R: usize, const C: usize>(&self, simd: S, rows: Range<usize>) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                let mut row_corrections = [0; BAND];
                for (correction, row) in row_corrections.iter_mut().zip(rows.clone()) {
                    *correction = self.correction(0, row);
                }
                for first_channel in (0..self.channels).step_by(C) {
                    let (mut weights, mut corrections) = ([self.weights; C], [0; C]);
                    for c in 0..C {
                        let channel = (first_channel + c).min(self.channels - 1);
                        weights[c] = self.row(1, channel);
                        corrections[c] = self.correction(1, channel);
                    }
                    for first_row in rows.clone().step_by(R) {
                        let mut inputs = [self.input; R];
                        for (r, input) in inputs.iter_mut().enumerate() {
                            *input = self.row(0, (first_row + r).min(rows.end - 1));
                        }
                        let sums = self.tile(simd, inputs, weights);
                        for (row, sums) in (first_row..rows.end).zip(&sums) {
                            for (c, channel) in (0..C).zip(first_channel..self.channels) {
                                let correction =
                                    corrections[c].wrapping_add(row_corrections[row - rows.start]);
                                self.write(simd, [row, channel], sums[c], correction);
                            }
                        }
                    }
                }
            },
        );
    }

    /// The start of a row of the input (`side` 0) or of the weights (`side` 1). It is a pointer, since a slice of the
    /// arena must not outlive a write to it.
    #[cfg_attr(optimized, inline(always))]
    fn row(&self, side: usize, index: usize) -> *const u8 {
        let (start, count) = [(self.input, self.rows), (self.weights, self.channels)][side];
        assert!(index < count);
        start.wrapping_add(index * self.row_bytes)
    }

    #[cfg_attr(optimized, inline(always))]
    fn correction(&self, side: usize, index: usize) -> i32 {
        // SAFETY: `new` checked the row, and nothing is written while the slice lives.
        let stored = unsafe { core::slice::from_raw_parts(self.row(side, index), self.row_bytes) };
        self.arithmetic.correction(side, stored)
    }

    #[cfg_attr(optimized, inline(always))]
    fn write<S: Simd>(&self, simd: S, [row, channel]: [usize; 2], sum: S::Vector, correction: i32) {
        // SAFETY: `band` passes a row and a channel of the shape that `new` checked.
        unsafe {
            let bias = self.bias.cast::<i32>().add(channel).read_unaligned();
            let value = self.arithmetic.finish(simd, sum, channel, bias, correction);
            self.output
                .cast::<A::Element>()
                .add(row * self.channels + channel)
                .write_unaligned(value);
        }
    }

    /// Every input row times every weight row, still spread over the lanes.
    #[cfg_attr(optimized, inline(always))]
    fn tile<S: Simd, const R: usize, const C: usize>(
        &self,
        simd: S,
        inputs: [*const u8; R],
        weights: [*const u8; C],
    ) -> [[S::Vector; C]; R] {
        let mut totals = [[simd.splat(0); C]; R];
        let mut start = 0;
        loop {
            let len = A::BLOCK_BYTES.min(self.row_bytes - start);
            let sums = self.block(simd, inputs, weights, start..start + len);
            if len == self.row_bytes {
                return sums;
            }
            for (total, &sum) in totals
                .as_flattened_mut()
                .iter_mut()
                .zip(sums.as_flattened())
            {
                *total = A::add(simd, *total, sum);
            }
            start += len;
            if start == self.row_bytes {
                return totals;
            }
        }
    }

    /// The same over some `bytes` of each row.
    #[cfg_attr(optimized, inline(always))]
    fn block<S: Simd, const R: usize, const C: usize>(
        &self,
        simd: S,
        inputs: [*const u8; R],
        weights: [*const u8; C],
        bytes: Range<usize>,
    ) -> [[S::Vector; C]; R] {
        let mut sums = [[simd.splat(0); C]; R];
        let (mut input_lanes, mut weight_lanes) = ([simd.splat(0); R], [simd.splat(0); C]);
        let rest = bytes.len() % VECTOR_BYTES;
        let whole = bytes.end - rest;
        for at in (bytes.start..whole).step_by(VECTOR_BYTES) {
            for r in 0..R {
                // SAFETY: a whole vector is left in the row.
                input_lanes[r] = unsafe { simd.load(inputs[r].add(at)) };
            }
            for c in 0..C {
                // SAFETY: a whole vector is left in the row.
                weight_lanes[c] = unsafe { simd.load(weights[c].add(at)) };
            }
            self.step(simd, &mut sums, input_lanes, weight_lanes);
        }
        if rest > 0 {
            // Stored zeros pad both. Their product is zero unless both are flipped, which `finish` undoes.
            for r in 0..R {
                // SAFETY: `rest` bytes are left in the row.
                input_lanes[r] = unsafe { simd.load_short(inputs[r].add(whole), rest) };
            }
            for c in 0..C {
                // SAFETY: `rest` bytes are left in the row.
                weight_lanes[c] = unsafe { simd.load_short(weights[c].add(whole), rest) };
            }
            self.step(simd, &mut sums, input_lanes, weight_lanes);
        }
        sums
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd, const R: usize, const C: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; C]; R],
        inputs: [S::Vector; R],
        weights: [S::Vector; C],
    ) {
        for c in 0..C {
            let weights = self.arithmetic.weights(simd, weights[c]);
            for r in 0..R {
                sums[r][c] = A::accumulate(
                    simd,
                    sums[r][c],
                    self.arithmetic.input(simd, inputs[r]),
                    weights,
                );
            }
        }
    }
}
