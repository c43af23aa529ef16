//! A 3×3 convolution of floats at stride 1 by Winograd's F(4,3), with a quarter of the products.
//!
//! The output is cut into *patches* of 4×4 pixels, each of which reads 6×6 pixels of input. A run
//! of patches goes through three stages:
//!
//! 1. Each patch's input is transformed, into 6×6 *positions*.
//! 2. At each position, a matrix product takes the input channels to the output channels.
//! 3. Each patch's 6×6 products are transformed into its 4×4 pixels.

mod narrow;
mod stages;
mod transforms;

pub use narrow::{NarrowWinograd, narrow_winograd_f32};

use super::activation::CheckedActivation;
use super::epilogue::{Epilogue, FloatEpilogue};
use crate::kernels::{Extent, Grid, product};
use crate::memory::{Memory, Place};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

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
    /// The offset among the constants of a tap for each input channel.
    pub taps: usize,
    /// Each position's panels. Each follows a header of zeros.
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
        product([POSITIONS, input_channels + 1, output_channels, FLOAT_BYTES])
    }

    /// The working memory of a layer.
    pub fn scratch_bytes(input_channels: usize, output_channels: usize) -> usize {
        let both = plane_bytes(input_channels).saturating_add(plane_bytes(output_channels));
        product([POSITIONS, both])
    }
}

/// Runs a [`Winograd`].
pub fn winograd_f32(layer: &Winograd, memory: &mut Memory<'_>) {
    let pixels = layer.pixels;
    let inputs = layer.input_channels;
    let outputs = layer.output_channels;
    assert!(pixels.rows >= 4 && pixels.columns >= 4);
    assert!(inputs > 0 && inputs.is_multiple_of(LANES));
    assert!(outputs > 0 && outputs.is_multiple_of(LANES));
    let taps = memory.table::<u32>(layer.taps, inputs);
    let furthest_tap = taps.iter().copied().fold(0, u32::max) as usize;
    assert!(furthest_tap <= FLOAT_BYTES * (inputs - 1));

    let input_pixels = Extent {
        images: pixels.images,
        rows: pixels.rows.saturating_add(2),
        columns: pixels.columns.saturating_add(2),
    };
    let output_bytes = product([outputs, FLOAT_BYTES]);
    let panels_bytes = Winograd::panels_bytes(inputs, outputs);
    let scratch = memory.target(layer.scratch, Winograd::scratch_bytes(inputs, outputs));
    let residual = match layer.epilogue.residual() {
        Some(grid) => grid.source(memory, pixels, output_bytes),
        None => core::ptr::null(),
    };
    let activation = layer.epilogue.activation;
    simd::run(CheckedWinograd {
        layer: *layer,
        taps,
        input: layer
            .input
            .source(memory, input_pixels, FLOAT_BYTES * inputs),
        output: layer.output.target(memory, pixels, output_bytes),
        residual,
        panels: memory.source(layer.panels, panels_bytes),
        biases: memory.source(Place::Constant(layer.biases), output_bytes),
        activation: activation.map(|function| function.check(outputs, memory)),
        transformed: Planes {
            start: scratch,
            channels: inputs,
        },
        products: Planes {
            start: scratch.wrapping_add(POSITIONS * plane_bytes(inputs)),
            channels: outputs,
        },
    });
}

/// A layer whose pointers are good for all of it.
#[derive(Clone, Copy)]
struct CheckedWinograd<'a> {
    layer: Winograd,
    taps: &'a [u32],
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
}

/// The top left pixel of a patch, as `[image, row, column]`.
type Patch = [usize; 3];

impl SimdTask for CheckedWinograd<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let mut patches = patches(self.layer.pixels);
        let mut run = [Patch::default(); MAX_RUN];
        loop {
            let mut len = 0;
            for (slot, patch) in run.iter_mut().zip(&mut patches) {
                *slot = patch;
                len += 1;
            }
            if len == 0 {
                return;
            }
            self.transform_inputs(simd, &run[..len]);
            self.multiply(simd, len);
            self.transform_outputs(simd, &run[..len]);
        }
    }
}

/// The patches that cover an output of at least 4×4 pixels.
#[cfg_attr(optimized, inline(always))]
fn patches(pixels: Extent) -> impl Iterator<Item = Patch> {
    let starts = |len: usize| (0..len).step_by(4).map(move |start| start.min(len - 4));
    let of_row = move |image, row| starts(pixels.columns).map(move |column| [image, row, column]);
    let of_image = move |image| starts(pixels.rows).flat_map(move |row| of_row(image, row));
    (0..pixels.images).flat_map(of_image)
}

/// Scratch space with a *plane* for each position, which has the channels of each patch of a run.
#[derive(Clone, Copy)]
struct Planes {
    start: *mut u8,
    channels: usize,
}

impl Planes {
    /// Where one vector is.
    #[cfg_attr(optimized, inline(always))]
    fn slot(self, position: usize, patch: usize, panel: usize) -> *mut u8 {
        let in_plane = FLOAT_BYTES * (patch * self.channels + panel * LANES);
        self.start
            .wrapping_add(position * plane_bytes(self.channels) + in_plane)
    }
}

/// The extra vector keeps the 36 planes out of each other's cache sets.
fn plane_bytes(channels: usize) -> usize {
    product([MAX_RUN, channels, FLOAT_BYTES]).saturating_add(VECTOR_BYTES)
}
