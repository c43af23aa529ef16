//! The loops of a [`Dot`]: over batches, runs of rows, tiles, and the depth.
//!
//! A tile is `HEIGHT` rows of the input by `WIDTH` rows of the weights, with a vector of partial
//! sums for each pair.

use core::ops::Range;

use super::Dot;
use super::arithmetic::Arithmetic;
use crate::kernels::product;
use crate::memory::Memory;
use crate::simd::{Registers, Simd, SimdTask, VECTOR_BYTES};

/// The most rows that share one pass over the weights. They stay in the cache during it.
const ROWS_PER_PASS: usize = 32;

/// Bounds-checked pointers into a layer, which advance after each batch.
pub(super) struct CheckedDot<A> {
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

impl<A: Arithmetic> SimdTask for CheckedDot<A> {
    const USES_DOT: bool = size_of::<A::Element>() == 1;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(mut self, simd: S) {
        let output_bytes = self.rows * self.channels * size_of::<A::Element>();
        for _ in 0..self.batches {
            self.compute_batch(simd);
            self.input = self.input.wrapping_add(self.rows * self.row_bytes);
            self.weights = self.weights.wrapping_add(self.channels * self.row_bytes);
            self.output = self.output.wrapping_add(output_bytes);
        }
    }
}

impl<A: Arithmetic> CheckedDot<A> {
    pub fn new<E>(layer: &Dot<E>, memory: &mut Memory<'_>, arithmetic: A) -> Self {
        let &Dot {
            batches,
            rows,
            channels,
            ..
        } = layer;
        let row_bytes = product([layer.depth, size_of::<A::Element>()]);
        let output_bytes = product([batches, rows, channels, size_of::<A::Element>()]);
        Self {
            input: memory.source(layer.input, product([batches, rows, row_bytes])),
            weights: memory.source(layer.weights, product([batches, channels, row_bytes])),
            bias: memory.source(layer.bias, product([channels, size_of::<i32>()])),
            output: memory.target(layer.output, output_bytes),
            batches,
            rows,
            row_bytes,
            channels,
            arithmetic,
        }
    }

    /// Picks for each run of rows the largest tile that it fills and the registers hold.
    #[cfg_attr(optimized, inline(always))]
    fn compute_batch<S: Simd>(&self, simd: S) {
        for start in (0..self.rows).step_by(ROWS_PER_PASS) {
            let rows = start..self.rows.min(start + ROWS_PER_PASS);
            if const { matches!(S::REGISTERS, Registers::Unknown | Registers::Scant) } {
                self.compute_run::<S, 1, 1>(simd, rows);
            } else if const { matches!(S::REGISTERS, Registers::Many) } && rows.len() > 2 {
                self.compute_run::<S, 4, 4>(simd, rows);
            } else if const { matches!(S::REGISTERS, Registers::Few) } && rows.len() > 1 {
                self.compute_run::<S, 2, 2>(simd, rows);
            } else {
                self.compute_run::<S, 1, 4>(simd, rows);
            }
        }
    }

    /// Computes all channels of some `rows`. A tile past an edge repeats the last row or channel.
    #[cfg_attr(optimized, inline(always))]
    fn compute_run<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
    ) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                let mut input_corrections = [0; ROWS_PER_PASS];
                for (correction, row) in input_corrections.iter_mut().zip(rows.clone()) {
                    *correction = self.input_correction(row);
                }
                for first_channel in (0..self.channels).step_by(WIDTH) {
                    let mut weights = [self.weights; WIDTH];
                    let mut weight_corrections = [0; WIDTH];
                    for x in 0..WIDTH {
                        let channel = (first_channel + x).min(self.channels - 1);
                        weights[x] = self.weight_row(channel);
                        weight_corrections[x] = self.weight_correction(channel);
                    }
                    for first_row in rows.clone().step_by(HEIGHT) {
                        let mut inputs = [self.input; HEIGHT];
                        for (y, input) in inputs.iter_mut().enumerate() {
                            *input = self.input_row((first_row + y).min(rows.end - 1));
                        }
                        let sums = self.tile_sums(simd, inputs, weights);
                        for (row, sums) in (first_row..rows.end).zip(&sums) {
                            for (x, channel) in (0..WIDTH).zip(first_channel..self.channels) {
                                let of_row = input_corrections[row - rows.start];
                                let correction = weight_corrections[x].wrapping_add(of_row);
                                self.finish(simd, row, channel, sums[x], correction);
                            }
                        }
                    }
                }
            },
        );
    }

    /// A pointer, since a slice of the arena must not outlive a write to it.
    #[cfg_attr(optimized, inline(always))]
    fn input_row(&self, row: usize) -> *const u8 {
        assert!(row < self.rows);
        self.input.wrapping_add(row * self.row_bytes)
    }

    #[cfg_attr(optimized, inline(always))]
    fn weight_row(&self, channel: usize) -> *const u8 {
        assert!(channel < self.channels);
        self.weights.wrapping_add(channel * self.row_bytes)
    }

    #[cfg_attr(optimized, inline(always))]
    fn input_correction(&self, row: usize) -> i32 {
        // SAFETY: `new` checked the row, and nothing is written while the slice lives.
        let row = unsafe { core::slice::from_raw_parts(self.input_row(row), self.row_bytes) };
        self.arithmetic.input_correction(row)
    }

    #[cfg_attr(optimized, inline(always))]
    fn weight_correction(&self, channel: usize) -> i32 {
        // SAFETY: `new` checked the row, and nothing is written while the slice lives.
        let row = unsafe { core::slice::from_raw_parts(self.weight_row(channel), self.row_bytes) };
        self.arithmetic.weight_correction(row)
    }

    /// Writes one result.
    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(
        &self,
        simd: S,
        row: usize,
        channel: usize,
        sum: S::Vector,
        correction: i32,
    ) {
        // SAFETY: `compute_run` passes a row and a channel of the shape that `new` checked.
        unsafe {
            let bias = self.bias.cast::<i32>().add(channel).read_unaligned();
            let result = self.arithmetic.finish(simd, sum, channel, bias, correction);
            let index = row * self.channels + channel;
            self.output
                .cast::<A::Element>()
                .add(index)
                .write_unaligned(result);
        }
    }

    /// Each of the rows `inputs` times each of the rows `weights`, still spread over the lanes.
    #[cfg_attr(optimized, inline(always))]
    fn tile_sums<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        inputs: [*const u8; HEIGHT],
        weights: [*const u8; WIDTH],
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
        let mut totals = [[simd.splat(0); WIDTH]; HEIGHT];
        let mut start = 0;
        loop {
            let len = A::BLOCK_BYTES.min(self.row_bytes - start);
            let sums = self.block_sums(simd, inputs, weights, start..start + len);
            // A single block needs no totals.
            if len == self.row_bytes {
                return sums;
            }
            let each_total = totals.as_flattened_mut().iter_mut();
            for (total, &sum) in each_total.zip(sums.as_flattened()) {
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
    fn block_sums<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        inputs: [*const u8; HEIGHT],
        weights: [*const u8; WIDTH],
        bytes: Range<usize>,
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
        let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
        let mut input_vectors = [simd.splat(0); HEIGHT];
        let mut weight_vectors = [simd.splat(0); WIDTH];
        let tail_len = bytes.len() % VECTOR_BYTES;
        let tail = bytes.end - tail_len;
        for start in (bytes.start..tail).step_by(VECTOR_BYTES) {
            for y in 0..HEIGHT {
                // SAFETY: a whole vector is left in the row.
                input_vectors[y] = unsafe { simd.load(inputs[y].add(start)) };
            }
            for x in 0..WIDTH {
                // SAFETY: a whole vector is left in the row.
                weight_vectors[x] = unsafe { simd.load(weights[x].add(start)) };
            }
            self.accumulate(simd, &mut sums, input_vectors, weight_vectors);
        }
        if tail_len > 0 {
            // Both are padded with zeros. `Arithmetic::finish` takes out whatever those add.
            for y in 0..HEIGHT {
                // SAFETY: `tail_len` bytes are left in the row.
                input_vectors[y] = unsafe { simd.load_short(inputs[y].add(tail), tail_len) };
            }
            for x in 0..WIDTH {
                // SAFETY: `tail_len` bytes are left in the row.
                weight_vectors[x] = unsafe { simd.load_short(weights[x].add(tail), tail_len) };
            }
            self.accumulate(simd, &mut sums, input_vectors, weight_vectors);
        }
        sums
    }

    /// Adds the products of one vector of each row.
    #[cfg_attr(optimized, inline(always))]
    fn accumulate<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        inputs: [S::Vector; HEIGHT],
        weights: [S::Vector; WIDTH],
    ) {
        for x in 0..WIDTH {
            let weights = self.arithmetic.unpack_weights(simd, weights[x]);
            for y in 0..HEIGHT {
                let input = self.arithmetic.unpack_input(simd, inputs[y]);
                sums[y][x] = A::accumulate(simd, sums[y][x], input, weights);
            }
        }
    }
}
