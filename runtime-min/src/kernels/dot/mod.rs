//! Matrix products over weights as they come: a row for each output, unpacked and unaligned.
//!
//! The lanes of a vector run along the depth here, and each output ends in a sum across them. That
//! suits weights that arrive at run time, and constant ones with too few outputs to fill a panel.

mod arithmetic;
mod tiles;

use arithmetic::{Bytes, Floats};
use tiles::CheckedDot;

use super::requantize::ByteRange;
use crate::memory::{Memory, Place};
use crate::simd;

/// For each batch, `output[row][channel] = epilogue(bias[channel] + input[row] . weights[channel])`
#[derive(Clone, Copy, Debug)]
pub struct Dot<E> {
    /// `[batches, rows, depth]`
    pub input: Place,
    /// `[batches, channels, depth]`
    pub weights: Place,
    /// An `f32` or `i32` for each channel.
    pub bias: Place,
    /// The arena offset of `[batches, rows, channels]`.
    pub output: usize,
    /// The number of products, each with weights of its own.
    pub batches: usize,
    /// The rows in each batch.
    pub rows: usize,
    /// The length of a row.
    pub depth: usize,
    /// The results for each row.
    pub channels: usize,
    /// The clamp of floats, or a [`DotScaling`].
    pub epilogue: E,
}

/// The quantization of an 8-bit [`Dot`].
#[derive(Clone, Copy, Debug)]
pub struct DotScaling {
    /// How the input is stored.
    pub input: DotOperand,
    /// How the weights are stored.
    pub weights: DotOperand,
    /// The offset among the constants of a mantissa and an exponent, once or for each channel.
    pub multipliers: usize,
    /// Whether each channel has its own.
    pub per_channel: bool,
    /// How the result is stored.
    pub output: ByteRange,
}

/// What the bytes of an 8-bit [`Dot`]'s operand mean.
#[derive(Clone, Copy, Debug)]
pub struct DotOperand {
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// Whether the bytes are `u8`, or else `i8`.
    pub unsigned: bool,
}

/// Runs a [`Dot`] over floats.
pub fn dot_f32(layer: &Dot<[f32; 2]>, memory: &mut Memory<'_>) {
    let arithmetic = Floats {
        clamp: layer.epilogue,
    };
    simd::run(CheckedDot::new(layer, memory, arithmetic));
}

/// Runs a [`Dot`] over `i8` or `u8`.
pub fn dot_8bit(layer: &Dot<DotScaling>, memory: &mut Memory<'_>) {
    let arithmetic = Bytes::new(layer, memory);
    simd::run(CheckedDot::new(layer, memory, arithmetic));
}
