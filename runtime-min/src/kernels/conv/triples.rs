//! A depthwise layer whose nine taps are three rows of three, as in a 3×3 window, a row of pixels at a time.
//!
//! A *triple* is one column of a window. Each is read once, and serves all windows of the row that hold it. The three
//! bytes of a channel also share a lane, so that they take a single dot product.

use core::hint::black_box;
use core::ops::Range;

use super::checked::Checked;
use super::epilogue::{Destination, Epilogue};
use super::pixels::{RUN, Runs};
use super::product::{DepthwiseBytes, DepthwiseFloats, Product};
use super::{ByteEpilogue, Conv, FloatEpilogue};
use crate::kernels::product;
use crate::memory::Memory;
use crate::simd::{self, Kernel, LANES, Registers, Simd, VECTOR_BYTES};

/// The columns from one window to the next, if nine `taps` are three rows whose windows overlap at this `step`.
#[inline]
pub fn triple_stride(taps: &[u32], step: usize) -> Option<usize> {
    let ([first, second, _], 9) = (taps.first_chunk::<3>()?, taps.len()) else {
        return None;
    };
    let column = second.checked_sub(*first)?;
    let is_even = |row: &[u32]| {
        row.windows(2)
            .all(|pair| pair[1].checked_sub(pair[0]) == Some(column))
    };
    (1..=2)
        .find(|stride| product([*stride, column as usize]) == step)
        .filter(|_| taps.chunks(3).all(is_even))
}

/// Runs a depthwise [`Conv`] over bytes that has a [`triple_stride`] and no residual.
///
/// A panel has a vector for each column, in whose lanes are that column's three `i8` weights and a zero.
pub fn depthwise_3x3_8bit(layer: &Conv<ByteEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Bytes(Checked::with_panel_bytes(
        layer,
        3 * VECTOR_BYTES,
        memory,
    )));
}

struct Bytes<'a>(Checked<'a, DepthwiseBytes, ByteEpilogue>);

impl Kernel for Bytes<'_> {
    const USES_DOT: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        self.0
            .in_triples(simd, self.0.stride().expect("the windows share no columns"));
    }
}

/// Any depthwise layer of floats. Triples only gain where all nine weights stay in registers.
pub(super) struct Floats<'a>(pub Checked<'a, DepthwiseFloats, FloatEpilogue>);

impl Kernel for Floats<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        if const { matches!(S::REGISTERS, Registers::Many) }
            && let Some(stride) = self.0.stride().filter(|_| self.0.layer.pixels[2] >= 4)
        {
            self.0.in_triples(simd, stride);
        } else {
            self.0.run(simd);
        }
    }
}

/// How a triple of the input meets one of weights.
trait Triples: Product {
    type Triple<S: Simd>: Copy;

    /// # Safety
    ///
    /// Each of `rows` points to `TAP_BYTES` readable bytes.
    unsafe fn input<S: Simd>(simd: S, rows: [*const u8; 3]) -> Self::Triple<S>;

    /// # Safety
    ///
    /// `panel` is readable, and `column` is below 3.
    unsafe fn column<S: Simd>(simd: S, panel: *const u8, column: usize) -> Self::Triple<S>;

    fn add<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: Self::Triple<S>,
        weights: Self::Triple<S>,
    ) -> S::Vector;
}

impl Triples for DepthwiseBytes {
    type Triple<S: Simd> = S::Quads;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn input<S: Simd>(simd: S, [a, b, c]: [*const u8; 3]) -> S::Quads {
        // SAFETY: the caller's promise.
        simd.input_triples(unsafe { [*a.cast(), *b.cast(), *c.cast()] })
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn column<S: Simd>(simd: S, panel: *const u8, column: usize) -> S::Quads {
        // SAFETY: the caller's promise.
        simd.weight_quads(unsafe { simd.load(panel.add(column * VECTOR_BYTES)) })
    }

    #[cfg_attr(optimized, inline(always))]
    fn add<S: Simd>(simd: S, sum: S::Vector, input: S::Quads, weights: S::Quads) -> S::Vector {
        simd.dot_quads(sum, input, weights)
    }
}

impl Triples for DepthwiseFloats {
    type Triple<S: Simd> = [S::Vector; 3];

    #[cfg_attr(optimized, inline(always))]
    unsafe fn input<S: Simd>(simd: S, [a, b, c]: [*const u8; 3]) -> [S::Vector; 3] {
        // SAFETY: the caller's promise.
        unsafe { [simd.load(a), simd.load(b), simd.load(c)] }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn column<S: Simd>(simd: S, panel: *const u8, column: usize) -> [S::Vector; 3] {
        // SAFETY: the caller's promise; the panel has a vector for each tap.
        unsafe {
            Self::input(
                simd,
                [0, 3, 6].map(|row| panel.wrapping_add((row + column) * VECTOR_BYTES)),
            )
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn add<S: Simd>(
        simd: S,
        mut sum: S::Vector,
        input: [S::Vector; 3],
        weights: [S::Vector; 3],
    ) -> S::Vector {
        unrolled!(row < 3 => sum = simd.multiply_add(sum, input[row], weights[row]));
        sum
    }
}

#[allow(private_bounds, reason = "only this file calls these")]
impl<P: Triples, E: Epilogue> Checked<'_, P, E> {
    #[cfg_attr(optimized, inline(always))]
    fn stride(&self) -> Option<usize> {
        triple_stride(self.taps, self.layer.input.steps[2])
            .filter(|_| self.layer.epilogue.residual().is_none())
    }

    /// Computes the layer in runs of whole rows, a panel at a time.
    #[cfg_attr(optimized, inline(always))]
    fn in_triples<S: Simd>(&self, simd: S, stride: usize) {
        let [images, rows, columns] = self.layer.pixels;
        let sweep = if const { matches!(S::REGISTERS, Registers::Many) } {
            [Self::slide::<S, 1, 8>, Self::slide::<S, 2, 8>][stride - 1]
        } else {
            [Self::slide::<S, 1, 4>, Self::slide::<S, 2, 4>][stride - 1]
        };
        let at_once = (RUN / E::ELEMENT_BYTES).div_ceil(columns);
        let compute = |part: Range<usize>| {
            for run in part
                .clone()
                .step_by(at_once)
                .map(|first| first..part.end.min(first + at_once))
            {
                (0..self.layer.channels.div_ceil(LANES))
                    .for_each(|panel| sweep(self, simd, run.clone(), panel));
                if const { E::HAS_ACTIVATIONS } && self.activator.is_some() {
                    self.activate_rows(simd, run);
                }
            }
        };
        // SAFETY: each row has pixels of its own.
        unsafe { self.split(product([images, rows]), compute) };
    }

    #[cfg_attr(optimized, inline(always))]
    fn activate_rows<S: Simd>(&self, simd: S, run: Range<usize>) {
        let columns = self.layer.pixels[2];
        let mut runs = Runs::new(self.layer, run.start * columns..run.end * columns, RUN);
        while runs.advance(simd) {
            // SAFETY: they come from this layer's grids.
            unsafe { self.activate(simd, &runs.pixels) };
        }
    }

    /// Computes one of the panels for a `run` of the rows of all images, in tiles of `HEIGHT` pixels.
    #[cfg_attr(optimized, inline(always))]
    fn slide<S: Simd, const STRIDE: usize, const HEIGHT: usize>(
        &self,
        simd: S,
        run: Range<usize>,
        panel: usize,
    ) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                // Local copies, which the stores of a tile cannot be suspected of changing.
                let Conv { pixels: [_, rows, columns], channels, input, output, epilogue, .. } = *self.layer;
                let header = self.header(panel);
                let skipped = panel * P::PANEL_STEP;
                let (inputs, outputs) = (self.input.wrapping_add(skipped), self.output.wrapping_add(skipped));
                let room = channels * E::ELEMENT_BYTES - skipped;
                let is_simple = epilogue.is_simple() && (room >= P::PANEL_STEP || S::MASKS_STORES);
                // SAFETY: each panel was checked, and so was its header.
                let (constants, mut sums) = unsafe {
                    let sums =
                        Sums::<P, S, STRIDE>::new(simd, header, self.panel(panel), self.taps, input.steps[2]);
                    (epilogue.prepare(simd, [header]), sums)
                };
                let offsets: [u32; HEIGHT] = core::array::from_fn(|pixel| (pixel * output.steps[2]) as u32);
                // This also lets LLVM drop the code for both.
                assert!(epilogue.residual().is_none() && !epilogue.has_zero_point_panel());

                let mut start = [run.start / rows, run.start % rows, 0];
                for _ in run {
                    // SAFETY: every tap of each panel was checked at every pixel.
                    unsafe { sums.start_row(inputs.add(input.offset(start))) };
                    let mut next = outputs.wrapping_add(output.offset(start));
                    macro_rules! tile {
                        ($len:expr) => {{
                            let mut tile = [[sums.bias]; HEIGHT];
                            let to = Destination {
                                output: next,
                                residual: core::ptr::null(),
                                room,
                                output_offsets: &offsets[..$len],
                                residual_offsets: &[],
                                excess: &[0; HEIGHT],
                            };
                            // SAFETY: these pixels are in the row, whose windows and channels were checked. Only a
                            // whole or masked store is simple.
                            unsafe {
                                unrolled!(pixel < HEIGHT => if pixel < $len { tile[pixel] = [sums.next()] });
                                if is_simple {
                                    epilogue.finish_simple(simd, &constants, tile, to);
                                } else {
                                    let to = Destination { output_offsets: &{ offsets }[..$len], ..to };
                                    self.layer.epilogue.finish(simd, [header], &{ tile }[..$len], to);
                                }
                            }
                        }};
                    }
                    if const { matches!(S::REGISTERS, Registers::Unknown) } {
                        for first in (0..columns).step_by(HEIGHT) {
                            let len = HEIGHT.min(columns - first);
                            let mut tile = [[sums.bias]; HEIGHT];
                            let to = Destination {
                                output: next.wrapping_add(first * output.steps[2]),
                                residual: core::ptr::null(),
                                room,
                                output_offsets: &offsets[..len],
                                residual_offsets: &[],
                                excess: &[0; HEIGHT],
                            };
                            // SAFETY: these pixels are in the row, whose windows and channels were checked.
                            unsafe {
                                for sum in &mut tile[..len] {
                                    *sum = [sums.next()];
                                }
                                self.layer.epilogue.finish(simd, [header], &tile[..len], to);
                            }
                        }
                    } else {
                    for _ in 0..columns / HEIGHT {
                        tile!(HEIGHT);
                        // Otherwise LLVM steps a pointer for each load and store, and runs out of registers.
                        (sums.window, next) =
                            black_box((sums.window, next.wrapping_add(HEIGHT * output.steps[2])));
                    }
                    if columns % HEIGHT > 0 {
                        tile!(columns % HEIGHT);
                    }
                    }
                    start =
                        if start[1] + 1 < rows { [start[0], start[1] + 1, 0] } else { [start[0] + 1, 0, 0] };
                }
            },
        );
    }
}

/// One panel's sums, from the start of a row to its end.
struct Sums<P: Triples, S: Simd, const STRIDE: usize> {
    simd: S,
    bias: S::Vector,
    weights: [P::Triple<S>; 3],
    taps: [usize; 9],
    /// The next pixel's.
    window: *const u8,
    step: usize,
    /// The sums of the next two pixels, over the columns that they share with earlier ones.
    begun: [S::Vector; 2],
}

impl<P: Triples, S: Simd, const STRIDE: usize> Sums<P, S, STRIDE> {
    /// # Safety
    ///
    /// `header` and `panel` are readable.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn new(simd: S, header: *const u8, panel: *const u8, taps: &[u32], step: usize) -> Self {
        // SAFETY: the caller's promise.
        let bias = unsafe { simd.load(header) };
        // SAFETY: the caller's promise.
        let weights = unsafe {
            [
                P::column(simd, panel, 0),
                P::column(simd, panel, 1),
                P::column(simd, panel, 2),
            ]
        };
        let taps = core::array::from_fn(|tap| taps[..9][tap] as usize);
        Self {
            simd,
            bias,
            weights,
            taps,
            window: core::ptr::null(),
            step,
            begun: [bias; 2],
        }
    }

    /// # Safety
    ///
    /// Each tap of `window` has `TAP_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn start_row(&mut self, window: *const u8) {
        self.window = window;
        // SAFETY: the caller's promise.
        unsafe {
            self.begun[0] = self.add(self.bias, self.triple(0), 0);
            if STRIDE == 1 {
                let middle = self.triple(1);
                self.begun = [
                    self.add(self.begun[0], middle, 1),
                    self.add(self.bias, middle, 0),
                ];
            }
        }
    }

    /// # Safety
    ///
    /// The row has another window, of which the same holds as of its first.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn next(&mut self) -> S::Vector {
        let [mut sum, following] = self.begun;
        // SAFETY: the caller's promise.
        let last = unsafe {
            if STRIDE == 2 {
                sum = self.add(sum, self.triple(1), 1);
            }
            self.triple(2)
        };
        let fresh = self.add(self.bias, last, 0);
        self.begun = [
            if STRIDE == 1 {
                self.add(following, last, 1)
            } else {
                fresh
            },
            fresh,
        ];
        self.window = self.window.wrapping_add(self.step);
        self.add(sum, last, 2)
    }

    /// # Safety
    ///
    /// Each tap of the window has `TAP_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn triple(&self, column: usize) -> P::Triple<S> {
        let row = |row: usize| self.window.wrapping_add(self.taps[3 * row + column]);
        // SAFETY: the caller's promise.
        unsafe { P::input(self.simd, [row(0), row(1), row(2)]) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn add(&self, sum: S::Vector, triple: P::Triple<S>, column: usize) -> S::Vector {
        P::add(self.simd, sum, triple, self.weights[column])
    }
}
