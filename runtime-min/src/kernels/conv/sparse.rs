//! A pruned layer of floats, which stores and multiplies only the weights that are not zero.
//!
//! Each channel has weights for other inputs, so here the lanes hold pixels. A run's input is
//! transposed onto the stack, and each panel's sums are transposed back for the epilogue.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::checked::CheckedConv;
use super::epilogue::{Destination, Epilogue};
use super::pixels::{Pixels, Runs};
use super::product::DenseFloats;
use super::{Conv, FloatEpilogue};
use crate::kernels::product;
use crate::memory::{Memory, Place, fault, require};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

/// Of pixels, in a run.
const VECTORS: usize = Sparse::RUN / LANES;

/// The pixels that go to the epilogue at once.
const HEIGHT: usize = 4;

/// A layer whose taps come in whole vectors of neighbouring floats.
///
/// The channels of a panel go in pairs, which take *steps* together. A panel starts with a word for
/// each of its eight pairs: the two lanes as bytes, then the number of steps. Each step is three
/// words: a weight for each lane of the pair, then the index of each one's tap as a `u16`.
#[derive(Clone, Copy, Debug)]
pub struct Sparse {
    /// The whole layer.
    pub layer: Conv<FloatEpilogue>,
    /// From one panel to the next.
    pub panel_words: usize,
}

impl Sparse {
    /// The pixels that are computed at once.
    pub const RUN: usize = 48;

    /// These take 48 KiB of stack.
    pub const MAX_TAPS: usize = 256;
}

/// Runs a [`Sparse`] layer.
pub fn sparse_f32(
    &Sparse {
        ref layer,
        panel_words,
    }: &Sparse,
    memory: &mut Memory<'_>,
) {
    let Place::Constant(offset) = layer.panels else {
        fault()
    };
    let panels = memory.table(
        offset,
        product([layer.channels.div_ceil(LANES), panel_words]),
    );
    let conv =
        CheckedConv::with_panel_bytes(layer, product([panel_words, size_of::<u32>()]), memory);
    let (blocks, rest) = conv.taps.as_chunks::<LANES>();
    let is_readable = |taps: &[u32; LANES]| taps[0] as usize <= conv.window_bytes - VECTOR_BYTES;
    require(rest.is_empty() && (1..=Sparse::MAX_TAPS).contains(&conv.taps.len()));
    require(conv.window_bytes >= VECTOR_BYTES && blocks.iter().all(is_readable));
    require(panel_words >= LANES / 2);
    simd::run(CheckedSparse {
        conv,
        panels,
        panel_words,
    });
}

struct CheckedSparse<'a> {
    conv: CheckedConv<'a, DenseFloats, FloatEpilogue>,
    panels: &'a [u32],
    panel_words: usize,
}

/// One channel of each pixel of a run.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Row([[u8; VECTOR_BYTES]; VECTORS]);

impl SimdTask for CheckedSparse<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let compute = |part| {
            simd.enter(
                #[cfg_attr(optimized, inline(always))]
                || self.compute(simd, part),
            );
        };
        let runs = self.conv.layer.pixels.count().div_ceil(Sparse::RUN);
        // SAFETY: a part is a range of runs, and only their pixels are written.
        unsafe { self.conv.split_between_threads(runs, compute) };
    }
}

impl CheckedSparse<'_> {
    /// Computes a `part` of the runs.
    #[cfg_attr(optimized, inline(always))]
    fn compute<S: Simd>(&self, simd: S, part: Range<usize>) {
        let conv = &self.conv;
        let pixels =
            part.start * Sparse::RUN..conv.layer.pixels.count().min(part.end * Sparse::RUN);
        let mut runs = Runs::new(conv.layer, pixels, Sparse::RUN);
        let mut inputs = [MaybeUninit::uninit(); Sparse::MAX_TAPS];
        let mut sums = [Row([[0; VECTOR_BYTES]; VECTORS]); LANES];
        let mut transposed = [[simd.splat(0); HEIGHT]; Sparse::RUN / HEIGHT];
        while runs.advance(simd) {
            let inputs = self.transpose_input(simd, &runs.pixels, &mut inputs);
            for (index, panel) in self.panels.chunks(self.panel_words).enumerate() {
                multiply(simd, inputs, panel, &mut sums);
                // SAFETY: the offsets come from this layer's grids, and it has this panel.
                unsafe { self.finish(simd, &sums, &mut transposed, &runs.pixels, index) };
            }
            // SAFETY: the offsets come from this layer's grids.
            unsafe { conv.activate(simd, &runs.pixels) };
        }
    }

    /// Gives a row for each tap. A short run repeats its last pixel.
    #[cfg_attr(optimized, inline(always))]
    fn transpose_input<'r, S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        rows: &'r mut [MaybeUninit<Row>; Sparse::MAX_TAPS],
    ) -> &'r [Row] {
        let taps = self.conv.taps;
        let rows = &mut rows[..taps.len()];
        for vector in 0..VECTORS {
            let offset = |lane: usize| pixels.input[(vector * LANES + lane).min(pixels.len - 1)];
            let windows: [_; LANES] =
                core::array::from_fn(|lane| self.conv.input.wrapping_add(offset(lane) as usize));
            for (rows, taps) in rows.chunks_mut(LANES).zip(taps.chunks(LANES)) {
                let sources = windows.map(|window| window.wrapping_add(taps[0] as usize));
                // SAFETY: `sparse_f32` checked a vector at the first tap of each whole chunk.
                unsafe {
                    let to = rows.as_mut_ptr().cast::<u8>().add(vector * VECTOR_BYTES);
                    simd.transpose(&sources, to, size_of::<Row>());
                }
            }
        }
        // SAFETY: each vector of each row has been written.
        unsafe { rows.assume_init_ref() }
    }

    /// Hands the `sums` of a panel to the epilogue, by way of `transposed`.
    ///
    /// # Safety
    ///
    /// The pixels and the panel are the layer's.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        sums: &[Row; LANES],
        transposed: &mut [[S::Vector; HEIGHT]; Sparse::RUN / HEIGHT],
        pixels: &Pixels<CAPACITY>,
        panel: usize,
    ) {
        let epilogue = self.conv.layer.epilogue;
        let destination = self.conv.destination(panel);
        // SAFETY: `CheckedConv::new` checked each header.
        let bias = unsafe { simd.load(self.conv.header(panel)) };
        for (vector, tiles) in transposed.chunks_mut(LANES / HEIGHT).enumerate() {
            let sources = core::array::from_fn(|lane| sums[lane].0[vector].as_ptr());
            // SAFETY: the sources are vectors, and these tiles have one for each lane.
            unsafe { simd.transpose(&sources, tiles.as_mut_ptr().cast(), VECTOR_BYTES) };
        }
        for (first, tile) in (0..pixels.len).step_by(HEIGHT).zip(transposed) {
            let mut sums = [[bias]; HEIGHT];
            unrolled!(pixel < HEIGHT => sums[pixel] = [simd.add_floats(tile[pixel], bias)]);
            let to = Destination {
                output_offsets: &pixels.output[first..][..HEIGHT],
                residual_offsets: &pixels.residual[first..][..HEIGHT],
                ..destination
            };
            // SAFETY: `CheckedConv::new` checked the output and the residual at every pixel.
            unsafe { epilogue.finish_in_registers::<S, HEIGHT, 1, false>(simd, &(), sums, to) };
        }
    }
}

/// Fills in a row of `sums` for each lane of a `panel`.
#[cfg_attr(optimized, inline(always))]
fn multiply<S: Simd>(simd: S, inputs: &[Row], panel: &[u32], sums: &mut [Row; LANES]) {
    let (pairs, steps) = panel.split_at(LANES / 2);
    let (mut steps, _) = steps.as_chunks::<3>();
    for pair in pairs {
        let own_steps;
        (own_steps, steps) = steps.split_at(*pair as usize >> 16);
        let mut totals = [[simd.splat(0); VECTORS]; 2];
        for step in own_steps {
            unrolled!(side < 2 => {
                let weight = simd.splat(step[side].cast_signed());
                let input = &inputs[usize::from((step[2] >> (16 * side)) as u16)];
                unrolled!(vector < VECTORS => {
                    let total = &mut totals[side][vector];
                    *total = simd.multiply_add(*total, simd.vector(input.0[vector]), weight);
                });
            });
        }
        unrolled!(side < 2 => {
            let row = &mut sums[usize::from(pair.to_le_bytes()[side]) % LANES];
            unrolled!(vector < VECTORS => row.0[vector] = simd.bytes(totals[side][vector]));
        });
    }
}
