//! Any convolution or matrix product, over weights as they come: for floats, `i16`, and the 8-bit layers
//! that are too rare for a kernel of their own.

use core::mem::take;
use core::ops::{Add, Range};

use super::finish::{Finish, Scaling};
use super::{STRIP, Sliding};
use crate::kernels::product;
use crate::memory::{Memory, Place, require};
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::scalar::{float, widen_half};

/// A layer with the arithmetic `A`.
#[derive(Clone, Copy, Debug)]
pub struct Direct<A> {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// `[outputs, height, width, channels of a group]`
    pub weights: Place,
    /// The elements from one image's weights to the next one's, which is 0 unless it is a batched product.
    pub weight_step: usize,
    /// An `f32` or `i32` per channel.
    pub bias: Place,
    /// The input and the output channels of each group.
    pub group: [usize; 2],
    /// A [`DirectFloats`] or [`DirectBytes`], or nothing if the results are the sums.
    pub arithmetic: A,
}

/// The end of a layer of floats.
#[derive(Clone, Copy, Debug)]
pub struct DirectFloats {
    /// The least and the greatest result.
    pub clamp: [f32; 2],
    /// A tensor to add after that, and the clamp of the sum.
    pub residual: Option<(Place, [f32; 2])>,
}

/// The quantization of an 8-bit layer.
#[derive(Clone, Copy, Debug)]
pub struct DirectBytes {
    /// Of the input and the weights, as stored.
    pub zero_points: [i32; 2],
    /// Whether the input and the weights are `u8`.
    pub unsigned: [bool; 2],
    /// What becomes of the sums.
    pub scaling: Scaling,
}

/// Runs a [`Direct`] layer of floats.
pub fn direct_f32(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, false>(layer, memory, |weight: f32| weight);
}

/// Runs a [`Direct`] layer of floats, with weights in `f16`.
pub fn direct_f16(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, false>(layer, memory, widen_half);
}

/// [`direct_f32`] for filters of more than [`PRODUCT_BLOCK`] weights.
pub fn long_direct_f32(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, true>(layer, memory, |weight: f32| weight);
}

/// [`direct_f16`] for filters of more than [`PRODUCT_BLOCK`] weights.
pub fn long_direct_f16(layer: &Direct<DirectFloats>, memory: &mut Memory<'_>) {
    floats::<_, true>(layer, memory, widen_half);
}

fn floats<W: Copy, const IN_BLOCKS: bool>(
    layer: &Direct<DirectFloats>,
    memory: &Memory<'_>,
    widen: impl Fn(W) -> f32,
) {
    let (DirectFloats { clamp, residual }, len) = (layer.arithmetic, layer.sliding.output_len());
    let output = memory.aligned_target::<f32>(layer.sliding.output, len);
    let residual = residual.map(|(place, clamp)| (memory.aligned_source::<f32>(place, len), clamp));
    // Comparisons keep a NaN, as the reference kernels do.
    let clamped = |value, [low, high]: [f32; 2]| float::min(high, float::max(low, value));
    let store = |sums: &[f32], _, first: usize| {
        for (at, &sum) in (first..).zip(sums) {
            let own = clamped(sum, clamp);
            // SAFETY: `run` stores only elements of the result, which both were checked for.
            unsafe {
                output.add(at).write(residual.map_or(own, |(other, clamp)| {
                    clamped(own + other.add(at).read(), clamp)
                }))
            };
        }
    };
    run::<_, _, _, _, IN_BLOCKS>(
        layer,
        memory,
        |sum, input: f32, weight| sum + input * widen(weight),
        store,
    );
}

/// Runs a [`Direct`] layer of `i8` or `u8`.
pub fn direct_8bit(layer: &Direct<DirectBytes>, memory: &mut Memory<'_>) {
    let (
        DirectBytes {
            zero_points,
            unsigned,
            scaling,
        },
        sliding,
    ) = (&layer.arithmetic, &layer.sliding);
    let finish = Finish::new(
        scaling,
        memory,
        sliding.output,
        sliding.output_len(),
        sliding.channels[1],
    );
    let centring = |side: usize| {
        let flip = if unsigned[side] { 0 } else { 0x80 };
        let zero_point = zero_points[side].wrapping_add(flip);
        move |stored: u8| (i32::from(stored) ^ flip).wrapping_sub(zero_point)
    };
    let (input, weight, mut strip) = (centring(0), centring(1), [0; STRIP]);
    let store = |sums: &[i32], channel, at| {
        strip
            .iter_mut()
            .zip(sums)
            .for_each(|(slot, &sum)| *slot = sum);
        // SAFETY: `run` stores only elements of the result, a few at a time.
        unsafe { finish.store(&strip, sums.len(), channel, at) };
    };
    run::<_, _, _, _, false>(
        layer,
        memory,
        |sum: i32, a, b| sum.wrapping_add(input(a).wrapping_mul(weight(b))),
        store,
    );
}

macro_rules! wide_kernels {
    ($($name:ident: $weight:ty => $sum:ty;)*) => {$(
        /// Runs a [`Direct`] layer of `i16`. The name has the types of its weights and its sums.
        pub fn $name(layer: &Direct<()>, memory: &mut Memory<'_>) {
            let output = memory.aligned_target::<$sum>(layer.sliding.output, layer.sliding.output_len());
            let store = |sums: &[$sum], _, first: usize| {
                // SAFETY: `run` stores only elements of the result, which was checked.
                (first..).zip(sums).for_each(|(at, &sum)| unsafe { output.add(at).write(sum) });
            };
            let add_product = |sum: $sum, input: i16, weight: $weight| sum.wrapping_add((i32::from(input) * i32::from(weight)).into());
            run::<_, _, _, _, false>(layer, memory, add_product, store);
        }
    )*};
}

wide_kernels! {
    direct_i8_i32: i8 => i32;
    direct_i8_i64: i8 => i64;
    direct_i16_i32: i16 => i32;
    direct_i16_i64: i16 => i64;
}

/// `store` takes some sums, the channel of the first, and its index in the result. `IN_BLOCKS` starts a new
/// running sum after each [`PRODUCT_BLOCK`].
#[cfg_attr(optimized, inline(always))]
fn run<A, I: Copy, W: Copy, S: Sum, const IN_BLOCKS: bool>(
    layer: &Direct<A>,
    memory: &Memory<'_>,
    add_product: impl Fn(S, I, W) -> S,
    mut store: impl FnMut(&[S], usize, usize),
) {
    let (sliding, [depth, each]) = (&layer.sliding, layer.group);
    let ([inputs, outputs], [down, across]) = (sliding.channels, &sliding.axes);
    let groups = inputs.checked_div(depth).unwrap_or(0);
    require(product([groups, each]) == outputs);
    let filter = product([down.taps, across.taps, depth]);
    let (input, biases) = (
        sliding.source::<I>(memory, 0),
        memory.aligned_source::<S>(layer.bias, outputs),
    );
    let last_weights = product([sliding.images.saturating_sub(1), layer.weight_step]);
    let weight_count = last_weights.saturating_add(product([outputs, filter]));
    let weights = memory.aligned_source::<W>(layer.weights, weight_count);
    let mut done = 0;
    sliding.for_each_window(|image, first, taps| {
        let weights = weights.wrapping_add(image * layer.weight_step);
        let window = Window {
            taps,
            steps: sliding.tap_steps(),
            depth,
            row: across.taps * depth,
            filter,
        };
        let (mut channel, mut group, mut left) = (0, 0, each);
        while channel < outputs {
            let input = input.wrapping_add(first.wrapping_add(group * depth));
            // SAFETY: the three were checked above, the taps are inside the image, and each case
            // takes only channels that are left.
            let taken = unsafe {
                let (weights, biases) = (weights.add(channel * filter), biases.add(channel));
                let mut finish = |sums: &[S]| {
                    store(sums, channel, done + channel);
                    sums.len()
                };
                if left >= 4 {
                    finish(&window.sums::<4, _, _, _, IN_BLOCKS>(
                        input,
                        0,
                        weights,
                        biases,
                        &add_product,
                    ))
                } else if each == 1 && outputs - channel >= 4 {
                    group += 3;
                    finish(&window.sums::<4, _, _, _, IN_BLOCKS>(
                        input,
                        depth,
                        weights,
                        biases,
                        &add_product,
                    ))
                } else {
                    finish(&window.sums::<1, _, _, _, IN_BLOCKS>(
                        input,
                        0,
                        weights,
                        biases,
                        &add_product,
                    ))
                }
            };
            channel += taken;
            (group, left) = if left > taken {
                (group, left - taken)
            } else {
                (group + 1, each)
            };
        }
        done += outputs;
    });
}

trait Sum: Copy + Default + Add<Output = Self> {}

impl<T: Copy + Default + Add<Output = T>> Sum for T {}

/// The taps inside the image. Distances are in elements.
struct Window {
    taps: [Range<usize>; 2],
    /// Between taps in the input, down and across.
    steps: [usize; 2],
    /// The weights of a tap, of a row of the whole window, and of a channel.
    depth: usize,
    row: usize,
    filter: usize,
}

impl Window {
    /// The sums of `N` channels, whose inputs are `apart`.
    ///
    /// # Safety
    ///
    /// Their biases and weights are readable, and so are their inputs at each tap.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<const N: usize, I: Copy, W: Copy, S: Sum, const IN_BLOCKS: bool>(
        &self,
        mut input: *const I,
        apart: usize,
        weights: *const W,
        biases: *const S,
        add_product: &impl Fn(S, I, W) -> S,
    ) -> [S; N] {
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = biases.cast::<[S; N]>().read();
            let mut totals = [S::default(); N];
            let mut room = PRODUCT_BLOCK;
            for row in self.taps[0].clone() {
                let mut tap = input;
                for column in self.taps[1].clone() {
                    let weights = weights.add(row * self.row + column * self.depth);
                    let mut start = 0;
                    loop {
                        let end = if IN_BLOCKS {
                            self.depth.min(start + room)
                        } else {
                            self.depth
                        };
                        for index in start..end {
                            unrolled!(channel < N => {
                                let weight = weights.add(channel * self.filter + index).read();
                                sums[channel] = add_product(sums[channel], tap.add(channel * apart + index).read(), weight);
                            });
                        }
                        if IN_BLOCKS {
                            room -= end - start;
                            if room == 0 {
                                unrolled!(channel < N => totals[channel] = totals[channel] + take(&mut sums[channel]));
                                room = PRODUCT_BLOCK;
                            }
                        }
                        if end == self.depth {
                            break;
                        }
                        start = end;
                    }
                    tap = tap.wrapping_add(self.steps[1]);
                }
                input = input.wrapping_add(self.steps[0]);
            }
            if IN_BLOCKS {
                unrolled!(channel < N => sums[channel] = totals[channel] + sums[channel]);
            }
            sums
        }
    }
}
