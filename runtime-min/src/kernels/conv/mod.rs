//! Convolution, depthwise convolution and fully connected layers over packed weights.
//!
//! All three are one loop:
//!
//! ```text
//! output[pixel][channel] = epilogue(sum over k of input[pixel + taps[k]] * weights[k][channel])
//! ```
//!
//! `taps` is a table of byte offsets, so the kernel knows nothing of windows, dilation or padding.
//! They may repeat, and need not ascend.
//!
//! - A *tap* is four bytes of input that every channel reads: one `f32`, two `i16` or four 8-bit
//!   values. In a depthwise layer it is one element for each channel.
//! - A *panel* holds the weights of 16 output channels, as a vector for each tap. Spare channels
//!   are zero.
//! - A panel's *header* holds its bias, and then whatever else the epilogue needs for each
//!   channel. Headers lie apart from panels, so that layers with different biases can share their
//!   weights.
//! - A *tile* is the sums that are in registers at once: `HEIGHT` pixels by `WIDTH` panels.
//! - A *run* is the pixels that share one pass over the weights.
//!
//! A call goes through these modules in turn: [`checked`] checks the extents, [`pixels`] cuts the
//! pixels into runs, [`tiles`] cuts a run into tiles, [`microkernel`] sums a tile with the
//! arithmetic of a [`product`], and an [`epilogue`] stores it. An [`activation`] may follow.
//! [`fast_taps`] finds the taps that have a cheaper product.
//!
//! [`depthwise_3x3`], [`depthwise_rows`], [`winograd`] and [`byte_winograd`] are faster loops for some windows, and
//! [`sparse`] is one for pruned weights.
//! [`bands`], [`gated`], [`halves`], [`narrow`], [`silent`], [`scaled_row`] and [`repack`] call the other
//! kernels on parts of their work.

mod activation;
mod bands;
mod byte_winograd;
mod checked;
mod depthwise_3x3;
mod depthwise_rows;
mod epilogue;
mod fast_taps;
mod gated;
mod halves;
mod lone_activation;
mod microkernel;
mod narrow;
#[cfg(arm_vectors)]
mod neon;
#[cfg(arm32_neon)]
mod neon32;
mod pixels;
mod product;
mod repack;
mod scaled_row;
mod silent;
mod sparse;
mod stack;
mod stored;
mod tiles;
mod winograd;

pub use activation::Activation;
pub use bands::{Link, LinkKernel, MAX_BANDS_AT_ONCE, bands_8bit, bands_f32};
use checked::CheckedConv;
pub use depthwise_3x3::{depthwise_3x3_8bit, depthwise_3x3_stride};
pub use epilogue::{ByteEpilogue, ByteResidual, FloatEpilogue, FloatResidual, SumEpilogue};
pub use gated::{Gated, gated_conv_f32};
pub use halves::{conv_f16, depthwise_f16};
pub use lone_activation::{LoneActivation, activation_f32};
pub use narrow::{Narrow, Scaled, nibble_conv_8bit, nibble_conv_i16, scaled_conv_f32};
use product::{DenseFloats, DenseI16, DepthwiseBytes, DepthwiseFloats, DepthwiseI16};
pub use repack::{Repacked, matmul_f32};
pub use scaled_row::scaled_row_f32;
pub use sparse::{Sparse, sparse_f32};
pub use winograd::{
    LargeWinograd, NarrowWinograd, Winograd, large_winograd_f32, narrow_winograd_f32, winograd_f32,
};

use super::{Extent, Grid};
use crate::memory::{Memory, Place};
use crate::simd;

/// A convolution, a depthwise convolution or a fully connected layer.
#[derive(Clone, Copy, Debug)]
pub struct Conv<E> {
    /// Of the output.
    pub pixels: Extent,
    /// Of the output.
    pub channels: usize,
    /// Where the window of each output pixel starts. The last tap or panel may read past the end of
    /// the tensor, into bytes that are weighted zero or not stored.
    pub input: Grid,
    /// Where each output pixel goes.
    pub output: Grid,
    /// In bytes.
    pub taps: Taps,
    /// The first panel's header.
    pub headers: Place,
    /// The first panel.
    pub panels: Place,
    /// What becomes of the sums.
    pub epilogue: E,
}

/// A table of `u32` with the distance of each tap from the start of its window.
#[derive(Clone, Copy, Debug)]
pub struct Taps {
    /// Where the table is among the constants.
    pub offset: usize,
    /// The number of taps.
    pub len: usize,
}

impl Taps {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn get<'m>(self, memory: &Memory<'m>) -> &'m [u32] {
        memory.table(self.offset, self.len)
    }
}

/// Runs a [`Conv`] over floats.
pub fn conv_f32(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    let conv = CheckedConv::new(layer, memory);
    if conv.may_have_silent_channels() {
        silent::run_live_channels(layer, memory);
    } else {
        run_dense_floats(conv);
    }
}

#[inline(never)]
fn run_dense_floats(conv: CheckedConv<'_, DenseFloats, FloatEpilogue>) {
    simd::run(conv);
}

/// Runs a [`Conv`] over bytes, which are `i8` on Arm and `u8` elsewhere.
pub fn conv_8bit(layer: &Conv<ByteEpilogue>, memory: &mut Memory<'_>) {
    simd::run(byte_winograd::ByteKernel(CheckedConv::new(layer, memory)));
}

/// Runs a [`Conv`] over `i16`.
pub fn conv_i16(layer: &Conv<SumEpilogue>, memory: &mut Memory<'_>) {
    simd::run(CheckedConv::<DenseI16, _>::new(layer, memory));
}

/// Runs a depthwise [`Conv`] over floats.
pub fn depthwise_f32(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    run_depthwise_floats(CheckedConv::new(layer, memory));
}

#[inline(never)]
fn run_depthwise_floats(conv: CheckedConv<'_, DepthwiseFloats, FloatEpilogue>) {
    simd::run(depthwise_rows::FloatKernel(conv));
}

/// Runs a depthwise [`Conv`] over bytes, which are `i8` on Arm and `u8` elsewhere.
pub fn depthwise_8bit(layer: &Conv<ByteEpilogue>, memory: &mut Memory<'_>) {
    simd::run(CheckedConv::<DepthwiseBytes, _>::new(layer, memory));
}

/// Runs a depthwise [`Conv`] over `i16`.
pub fn depthwise_i16(layer: &Conv<SumEpilogue>, memory: &mut Memory<'_>) {
    simd::run(CheckedConv::<DepthwiseI16, _>::new(layer, memory));
}
