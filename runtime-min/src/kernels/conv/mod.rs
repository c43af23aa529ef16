//! Convolution, depthwise convolution and fully connected layers over packed weights.
//!
//! All three are one loop:
//!
//! ```text
//! output[pixel][channel] = epilogue(sum over k of input[pixel + taps[k]] * weights[k][channel])
//! ```
//!
//! `taps` is a table of byte offsets, so the kernel knows nothing of windows, dilation or padding.
//! A *tap* is four bytes, one `f32`, two `i16` or four 8-bit values, that every channel reads; in a depthwise
//! layer it is one element per channel.
//!
//! Weights come in *panels* of 16 channels. A panel has a vector per tap, which [`product`] describes, and
//! spare channels are zero. Each panel also has a *header* of vectors that the epilogue describes, which starts with
//! the bias. Headers lie apart from panels, so that layers with different biases can share their weights.
//!
//! [`triples`] is a second loop, for the depthwise layers whose windows share columns.

mod activation;
mod bands;
mod checked;
mod column;
mod epilogue;
mod pixels;
mod product;
mod repack;
mod tiles;
mod triples;
mod winograd;

pub use activation::Activation;
pub use bands::{Kind, Link, MOST_BANDS_AT_ONCE, bands_8bit, bands_f32};
use checked::Checked;
pub use epilogue::{ByteEpilogue, FloatEpilogue, SumEpilogue};
use product::{
    DenseBytes, DenseFloats, DenseShorts, DepthwiseBytes, DepthwiseFloats, DepthwiseShorts, Halved,
};
pub use repack::{Repacked, matmul_f32};
pub use triples::{depthwise_3x3_8bit, triple_stride};
pub use winograd::{Winograd, winograd_f32};

use super::Grid;
use crate::memory::{Memory, Place};
use crate::simd;

/// A layer of any of the three kinds.
#[derive(Clone, Copy, Debug)]
pub struct Conv<E> {
    /// Images, rows and columns of the output.
    pub pixels: [usize; 3],
    /// Channels of the output.
    pub channels: usize,
    /// Where the window of each output pixel starts. The last tap or panel may read past the end of
    /// the tensor, into bytes that are weighted zero or not stored.
    pub input: Grid,
    /// Where each output pixel goes.
    pub output: Grid,
    /// The offset among the constants of the `u32` taps, and their number.
    pub taps: (usize, usize),
    /// The first panel's header.
    pub headers: Place,
    /// The first panel.
    pub panels: Place,
    /// What becomes of the sums.
    pub epilogue: E,
}

/// Runs a [`Conv`] over floats.
pub fn conv_f32(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<DenseFloats, _>::new(layer, memory));
}

/// Runs a [`Conv`] over floats, with weights in `f16`.
pub fn conv_f16(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<Halved<DenseFloats>, _>::new(layer, memory));
}

/// Runs a depthwise [`Conv`] over floats, with weights in `f16`.
pub fn depthwise_f16(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<Halved<DepthwiseFloats>, _>::new(layer, memory));
}

/// Runs a [`Conv`] over bytes, which are `i8` on 64-bit Arm and `u8` elsewhere.
pub fn conv_8bit(layer: &Conv<ByteEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<DenseBytes, _>::new(layer, memory));
}

/// Runs a [`Conv`] over `i16`.
pub fn conv_i16(layer: &Conv<SumEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<DenseShorts, _>::new(layer, memory));
}

/// Runs a depthwise [`Conv`] over `i16`.
pub fn depthwise_i16(layer: &Conv<SumEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<DepthwiseShorts, _>::new(layer, memory));
}

/// Runs a depthwise [`Conv`] over floats.
pub fn depthwise_f32(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    simd::run(triples::Floats(Checked::new(layer, memory)));
}

/// Runs a depthwise [`Conv`] over bytes, which are `i8` on 64-bit Arm and `u8` elsewhere.
pub fn depthwise_8bit(layer: &Conv<ByteEpilogue>, memory: &mut Memory<'_>) {
    simd::run(Checked::<DepthwiseBytes, _>::new(layer, memory));
}
