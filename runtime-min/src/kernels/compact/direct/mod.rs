//! Any convolution or matrix product, over weights that are not repacked: for the layers that
//! are too rare for a kernel of their own.
//!
//! This file has what differs between element types: how to add a product, and how to store a sum.

mod loops;

use loops::run;

use super::finish::{Finish, Scaling};
use super::floats::FloatResults;
use super::{STRIP, Sliding};
use crate::kernels::ByteEncoding;
use crate::memory::{Memory, Place, required};
use crate::scalar::widen_f16;

/// A layer with the arithmetic `A`.
#[derive(Clone, Copy, Debug)]
pub struct Direct<A> {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// `[outputs, height, width, group_inputs]`
    pub weights: Place,
    /// The elements from one image's weights to the next one's: 0 except in a batched product.
    pub weight_step: usize,
    /// One for each channel, of the type of the sums.
    pub bias: Place,
    /// The input channels of each group.
    pub group_inputs: usize,
    /// The output channels of each group.
    pub group_outputs: usize,
    /// A [`DirectFloats`], [`DirectScaled`] or [`DirectBytes`], or `()` if the results are the sums.
    pub arithmetic: A,
}

/// The epilogue of a layer of floats.
#[derive(Clone, Copy, Debug)]
pub struct DirectFloats {
    /// The least and the greatest result.
    pub clamp: [f32; 2],
    /// A tensor to add after the clamp.
    pub residual: Option<FloatAddend>,
}

/// The epilogue of a layer of floats with `i8` weights. Its bias is zeros.
#[derive(Clone, Copy, Debug)]
pub struct DirectScaled {
    /// The offset among the constants of a factor and an offset for each channel's sums.
    pub lines: usize,
    /// What follows those.
    pub floats: DirectFloats,
}

/// A tensor that is added to a float layer's result.
#[derive(Clone, Copy, Debug)]
pub struct FloatAddend {
    /// It has the shape of the result.
    pub tensor: Place,
    /// The least and the greatest sum.
    pub clamp: [f32; 2],
}

/// The quantization of an 8-bit layer.
#[derive(Clone, Copy, Debug)]
pub struct DirectBytes {
    /// How the input is stored.
    pub input: ByteEncoding,
    /// How the weights are stored.
    pub weights: ByteEncoding,
    /// How sums become bytes.
    pub scaling: Scaling,
}

/// Runs a [`Direct`] layer of floats.
pub fn direct_f32(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, false>(layer, memory, |weight: f32| weight);
}

/// Runs a [`Direct`] layer of floats, with weights in `f16`.
pub fn direct_f16(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, false>(layer, memory, widen_f16);
}

/// [`direct_f32`] for filters longer than [`PRODUCT_BLOCK`](crate::scalar::sums::PRODUCT_BLOCK).
pub fn long_direct_f32(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, true>(layer, memory, |weight: f32| weight);
}

/// [`direct_f16`] for filters longer than [`PRODUCT_BLOCK`](crate::scalar::sums::PRODUCT_BLOCK).
pub fn long_direct_f16(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, true>(layer, memory, widen_f16);
}

/// Runs a [`Direct`] layer of floats, with weights in `i8`.
pub fn direct_scaled(layer: &Direct<DirectScaled>, memory: &mut Memory<'_>) {
    let DirectScaled { lines, floats } = layer.arithmetic;
    let lines = memory.table::<[f32; 2]>(lines, layer.sliding.output_channels);
    let finish = |sum: f32, channel: usize| {
        let [factor, offset] = *required(lines.get(channel));
        sum * factor + offset
    };
    finished_floats::<_, i8, true>(layer, floats, memory, f32::from, finish);
}

fn floats<W: Copy, const IS_LONG: bool>(
    layer: &Direct<DirectFloats>,
    memory: &Memory<'_>,
    widen: impl Fn(W) -> f32,
) {
    finished_floats::<_, _, IS_LONG>(layer, layer.arithmetic, memory, widen, |sum, _| sum);
}

/// `finish` takes a sum and its channel, before the clamp.
fn finished_floats<A, W: Copy, const IS_LONG: bool>(
    layer: &Direct<A>,
    floats: DirectFloats,
    memory: &Memory<'_>,
    widen: impl Fn(W) -> f32,
    finish: impl Fn(f32, usize) -> f32,
) {
    let results = FloatResults::new(floats, &layer.sliding, memory);
    let store = |sums: &[f32], channel: usize, first: usize| {
        for (offset, &sum) in sums.iter().enumerate() {
            // SAFETY: `run` stores only elements of the result.
            unsafe { results.write(&[finish(sum, channel + offset)], first + offset) };
        }
    };
    let add_product = |sum, input: f32, weight| sum + input * widen(weight);
    run::<_, _, _, _, IS_LONG>(layer, memory, add_product, store);
}

/// Runs a [`Direct`] layer of `i8` or `u8`.
pub fn direct_8bit(layer: &Direct<DirectBytes>, memory: &mut Memory<'_>) {
    let sliding = &layer.sliding;
    let finish = Finish::new(
        &layer.arithmetic.scaling,
        memory,
        sliding.output,
        sliding.output_len(),
        sliding.output_channels,
    );
    // LLVM makes a shorter loop if it knows that `flip` has only these two values.
    let centring = |encoding: ByteEncoding| {
        let flip = if encoding.flip == 0 { 0 } else { 0x80 };
        let zero_point = i32::from(encoding.zero_point);
        move |stored: u8| (i32::from(stored) ^ flip) - zero_point
    };
    let centred_input = centring(layer.arithmetic.input);
    let centred_weight = centring(layer.arithmetic.weights);
    let add_product = |sum: i32, input, weight| {
        sum.wrapping_add(centred_input(input).wrapping_mul(centred_weight(weight)))
    };
    let mut strip = [0; STRIP];
    let store = |sums: &[i32], channel, index| {
        for (slot, &sum) in strip.iter_mut().zip(sums) {
            *slot = sum;
        }
        // SAFETY: `run` stores only elements of the result, at most four at a time.
        unsafe { finish.store(&strip, sums.len(), channel, index) };
    };
    run::<_, _, _, _, false>(layer, memory, add_product, store);
}

macro_rules! i16_kernels {
    ($($name:ident: $weight:ty => $sum:ty;)*) => {$(
        /// Runs a [`Direct`] layer of `i16`. The name has the types of its weights and its sums.
        pub fn $name(layer: &Direct<()>, memory: &mut Memory<'_>) {
            let sliding = &layer.sliding;
            let output = memory.aligned_target::<$sum>(sliding.output, sliding.output_len());
            let store = |sums: &[$sum], _channel, first: usize| {
                for (index, &sum) in (first..).zip(sums) {
                    // SAFETY: `run` stores only elements of the result, which was checked.
                    unsafe { output.add(index).write(sum) };
                }
            };
            let add_product = |sum: $sum, input: i16, weight: $weight| {
                sum.wrapping_add((i32::from(input) * i32::from(weight)).into())
            };
            run::<_, _, _, _, false>(layer, memory, add_product, store);
        }
    )*};
}

i16_kernels! {
    direct_i8_i32: i8 => i32;
    direct_i8_i64: i8 => i64;
    direct_i16_i32: i16 => i32;
    direct_i16_i64: i16 => i64;
}
