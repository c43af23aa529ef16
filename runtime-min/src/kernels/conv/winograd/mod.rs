//! A 3×3 convolution of floats at stride 1 by Winograd's F(4,3), with a quarter of the products.
//!
//! The output is cut into *patches* of 4×4 pixels, each of which reads 6×6 pixels of input. A run
//! of patches goes through three stages:
//!
//! 1. Each patch's input is transformed, into 6×6 *positions*.
//! 2. At each position, a matrix product takes the input channels to the output channels.
//! 3. Each patch's 6×6 products are transformed into its 4×4 pixels.
//!
//! The transformed weights are four times as large. So [`narrow`] and [`large`] layers store them
//! as they come, and transform them at each run.

mod large;
mod narrow;
mod patches;
mod product;
mod stages;
mod transforms;

pub use large::{LargeWinograd, large_winograd_f32};
pub use narrow::{NarrowWinograd, narrow_winograd_f32};

use core::ops::Range;
use core::ptr::null;

use patches::{Patch, Planes, patches};

use super::activation::CheckedActivation;
use super::epilogue::{Epilogue, FloatEpilogue};
use crate::kernels::{Extent, Grid, product};
use crate::memory::{Memory, Place};
use crate::simd::{self, LANES, Simd, SimdTask};
use crate::threads::{self, addresses, are_apart};

/// The most patches in a run, which share one pass over the weights.
const MAX_RUN: usize = 12;

const POSITIONS: usize = 6 * 6;
const FLOAT_BYTES: usize = size_of::<f32>();

/// A layer with whole panels of channels, and at least 4×4 pixels. At an edge, the last patch
/// overlaps the one before.
#[derive(Clone, Copy, Debug)]
pub struct Winograd {
    /// Of the output.
    pub pixels: Extent,
    /// A multiple of 16.
    pub input_channels: usize,
    /// A multiple of 16.
    pub output_channels: usize,
    /// It has two rows and two columns more than the output.
    pub input: Grid,
    /// Where each output pixel goes.
    pub output: Grid,
    /// The arena offset of [`Self::scratch_bytes`].
    pub scratch: usize,
    /// Each position's panels.
    pub panels: Place,
    /// The offset among the constants of the layer's biases.
    pub biases: usize,
    /// What becomes of the sums.
    pub epilogue: FloatEpilogue,
}

impl Winograd {
    /// The transforms interpolate at 0, plus and minus each of these, and infinity. They lose less
    /// precision than the textbook's 1 and 2.
    pub const POINTS: [f32; 2] = [0.625, 1.5];

    /// The size of the transformed weights.
    pub fn panels_bytes(input_channels: usize, output_channels: usize) -> usize {
        product([POSITIONS, input_channels, output_channels, FLOAT_BYTES])
    }

    /// The working memory of a layer.
    pub fn scratch_bytes(input_channels: usize, output_channels: usize) -> usize {
        let bytes = |channels| Planes::bytes(MAX_RUN, channels, channels);
        bytes(input_channels).saturating_add(bytes(output_channels))
    }
}

/// Runs a [`Winograd`].
pub fn winograd_f32(layer: &Winograd, memory: &mut Memory<'_>) {
    let [inputs, outputs] = [layer.input_channels, layer.output_channels];
    let layout = Layout {
        run_len: MAX_RUN,
        block_channels: [inputs, outputs],
        panels_bytes: Winograd::panels_bytes(inputs, outputs),
    };
    simd::run(CheckedWinograd::new(layer, layout, memory));
}

/// What differs between the kinds of layer.
struct Layout {
    /// The patches that the scratch space has room for.
    run_len: usize,
    /// The channels in a block of [`Planes`], before the products and after them.
    block_channels: [usize; 2],
    panels_bytes: usize,
}

/// A layer whose pointers are good for all of it.
#[derive(Clone, Copy)]
struct CheckedWinograd {
    layer: Winograd,
    input: *const u8,
    output: *mut u8,
    /// Null if there is none.
    residual: *const u8,
    panels: *const u8,
    biases: *const u8,
    activation: Option<CheckedActivation>,
    /// What the first stage leaves for the second.
    transformed: Planes,
    /// What the second stage leaves for the third.
    products: Planes,
    /// Whether the scratch space and each pixel of the output lie apart from all else.
    allows_threads: bool,
}

impl CheckedWinograd {
    fn new(layer: &Winograd, layout: Layout, memory: &Memory<'_>) -> Self {
        let pixels = layer.pixels;
        let inputs = layer.input_channels;
        let outputs = layer.output_channels;
        assert!(pixels.rows >= 4 && pixels.columns >= 4);
        assert!(inputs > 0 && inputs.is_multiple_of(LANES));
        assert!(outputs > 0 && outputs.is_multiple_of(LANES));

        let input_pixels = Extent {
            images: pixels.images,
            rows: pixels.rows.saturating_add(2),
            columns: pixels.columns.saturating_add(2),
        };
        let input_bytes = product([inputs, FLOAT_BYTES]);
        let output_bytes = product([outputs, FLOAT_BYTES]);
        let [input_block, output_block] = layout.block_channels;
        let transformed_bytes = Planes::bytes(layout.run_len, inputs, input_block);
        let product_bytes = Planes::bytes(layout.run_len, outputs, output_block);
        let scratch_bytes = transformed_bytes.saturating_add(product_bytes);
        let scratch = memory.target(layer.scratch, scratch_bytes);
        let input = layer.input.source(memory, input_pixels, input_bytes);
        let output = layer.output.target(memory, pixels, output_bytes);
        let panels = memory.source(layer.panels, layout.panels_bytes);
        let (residual, residual_span) = match layer.epilogue.residual() {
            Some(grid) => (
                grid.source(memory, pixels, output_bytes),
                grid.span(pixels, output_bytes),
            ),
            None => (null(), 0),
        };

        let output_span = layer.output.span(pixels, output_bytes);
        let written = [
            addresses(output, output_span),
            addresses(scratch, scratch_bytes),
        ];
        let read = [
            addresses(input, layer.input.span(input_pixels, input_bytes)),
            addresses(residual, residual_span),
            addresses(panels, layout.panels_bytes),
        ];
        let allows_threads = cfg!(feature = "rayon")
            && u32::try_from(output_span).is_ok()
            && layer.output.has_disjoint_pixels(pixels, output_bytes)
            && are_apart(&written[0], &written[1..])
            && written.iter().all(|written| are_apart(written, &read));

        let activation = layer.epilogue.activation;
        Self {
            layer: *layer,
            input,
            output,
            residual,
            panels,
            biases: memory.source(Place::Constant(layer.biases), output_bytes),
            activation: activation.map(|function| function.check(outputs, memory)),
            transformed: Planes::new(scratch, layout.run_len, input_block),
            products: Planes::new(
                scratch.wrapping_add(transformed_bytes),
                layout.run_len,
                output_block,
            ),
            allows_threads,
        }
    }

    /// Takes each run of patches through the three stages. The second one is `multiply`, which gets
    /// the length of the run and a part of `0..parts`.
    ///
    /// # Safety
    ///
    /// The scratch space has room for `run_len` patches. Different parts write different products,
    /// and nothing else.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute<S: Simd>(
        &self,
        simd: S,
        run_len: usize,
        parts: usize,
        multiply: impl Fn(usize, Range<usize>),
    ) {
        /// Roughly the vector operations that a transform takes for each position.
        const TRANSFORM_WORK: usize = 4;

        let inputs = self.layer.input_channels;
        let outputs = self.layer.output_channels;
        let mut patches = patches(self.layer.pixels);
        let mut run = [Patch::default(); large::MAX_RUN];
        loop {
            let mut len = 0;
            for (slot, patch) in run[..run_len].iter_mut().zip(&mut patches) {
                *slot = patch;
                len += 1;
            }
            if len == 0 {
                return;
            }
            let work = |for_each_position: usize| {
                usize::from(self.allows_threads) * len * POSITIONS * for_each_position / LANES
            };
            // SAFETY: each patch has slots and pixels of its own, and there is work to split only
            // if those lie apart from all that is read.
            unsafe {
                threads::split(len, work(TRANSFORM_WORK * inputs), |part| {
                    self.transform_inputs(simd, &run, part);
                });
                threads::split(parts, work(inputs * outputs), |part| multiply(len, part));
                threads::split(len, work(TRANSFORM_WORK * outputs), |part| {
                    self.transform_outputs(simd, &run, part);
                });
            }
        }
    }
}

impl SimdTask for CheckedWinograd {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let multiply = |len, positions| self.multiply(simd, len, positions);
        // SAFETY: `winograd_f32` checked the scratch space for such a run, and a part is positions.
        unsafe { self.compute(simd, MAX_RUN, POSITIONS, multiply) };
    }
}
