//! The loops of a [`Direct`] layer, for inputs `I`, weights `W` and sums `S`.
//!
//! With `IS_LONG`, a sum is split into partial sums of [`PRODUCT_BLOCK`] products each, which
//! bounds the rounding error of floats.

use core::mem::take;
use core::ops::Add;

use super::Direct;
use crate::kernels::compact::sliding::{TapSteps, Window};
use crate::kernels::product;
use crate::memory::{Memory, require};
use crate::scalar::sums::PRODUCT_BLOCK;

pub(super) trait Sum: Copy + Default + Add<Output = Self> {}

impl<T: Copy + Default + Add<Output = T>> Sum for T {}

/// Computes every sum of the result, in order. `store` takes the sums of up to four channels, the
/// first one's channel, and its index in the result.
#[cfg_attr(optimized, inline(always))]
pub(super) fn run<A, I: Copy, W: Copy, S: Sum, const IS_LONG: bool>(
    layer: &Direct<A>,
    memory: &Memory<'_>,
    add_product: impl Fn(S, I, W) -> S,
    mut store: impl FnMut(&[S], usize, usize),
) {
    let sliding = &layer.sliding;
    let depth = layer.group_inputs;
    let group_outputs = layer.group_outputs;
    let outputs = sliding.output_channels;
    let groups = sliding.input_channels.checked_div(depth).unwrap_or(0);
    require(product([groups, group_outputs]) == outputs);
    let filter_len = product([sliding.down.taps, sliding.across.taps, depth]);
    let input = sliding.source::<I>(memory, 0);
    let biases = memory.aligned_source::<S>(layer.bias, outputs);
    let last_image_start = product([sliding.images.saturating_sub(1), layer.weight_step]);
    let weight_count = last_image_start.saturating_add(product([outputs, filter_len]));
    let weights = memory.aligned_source::<W>(layer.weights, weight_count);

    let mut done = 0;
    sliding.for_each_window(|window| {
        let pixel = Pixel::<I, W, S, IS_LONG> {
            input,
            weights: weights.wrapping_add(window.image * layer.weight_step),
            biases,
            window,
            steps: sliding.tap_steps(),
            depth,
            row_len: sliding.across.taps * depth,
            filter_len,
        };
        // SAFETY: the three operands were checked above for all groups, and the window is clipped.
        unsafe { pixel.compute(outputs, group_outputs, done, &add_product, &mut store) };
        done += outputs;
    });
}

/// What the sums of one pixel of the result read.
struct Pixel<I, W, S, const IS_LONG: bool> {
    input: *const I,
    weights: *const W,
    biases: *const S,
    window: Window,
    steps: TapSteps,
    /// The weights that an output channel has for one tap.
    depth: usize,
    /// The same for a row of the whole window.
    row_len: usize,
    /// The same for the whole window.
    filter_len: usize,
}

impl<I: Copy, W: Copy, S: Sum, const IS_LONG: bool> Pixel<I, W, S, IS_LONG> {
    /// Stores all `outputs` channels from index `first` on, four at a time where it can.
    ///
    /// # Safety
    ///
    /// The biases and weights of those channels are readable, and so are their groups' inputs at
    /// each tap.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute(
        &self,
        outputs: usize,
        group_outputs: usize,
        first: usize,
        add_product: &impl Fn(S, I, W) -> S,
        store: &mut impl FnMut(&[S], usize, usize),
    ) {
        let mut channel = 0;
        let mut group = 0;
        let mut left_in_group = group_outputs;
        while channel < outputs {
            let start = self.window.start.wrapping_add(group * self.depth);
            let input = self.input.wrapping_add(start);
            let mut finish = |sums: &[S]| {
                store(sums, channel, first + channel);
                sums.len()
            };
            // SAFETY: the caller's promise, and each case takes only channels that are left.
            let count = unsafe {
                if left_in_group >= 4 {
                    finish(&self.sums::<4>(channel, input, 0, add_product))
                } else if group_outputs == 1 && outputs - channel >= 4 {
                    // Four groups of one channel each, as in a depthwise layer.
                    group += 3;
                    finish(&self.sums::<4>(channel, input, self.depth, add_product))
                } else {
                    finish(&self.sums::<1>(channel, input, 0, add_product))
                }
            };
            channel += count;
            if left_in_group > count {
                left_in_group -= count;
            } else {
                group += 1;
                left_in_group = group_outputs;
            }
        }
    }

    /// The sums of `N` channels from `first_channel` on. The first reads from `input`, and each
    /// further one `input_step` elements later.
    ///
    /// # Safety
    ///
    /// Their biases and weights are readable, and so are their inputs at each tap.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<const N: usize>(
        &self,
        first_channel: usize,
        mut input: *const I,
        input_step: usize,
        add_product: &impl Fn(S, I, W) -> S,
    ) -> [S; N] {
        // SAFETY: the caller's promise.
        unsafe {
            let filters = self.weights.add(first_channel * self.filter_len);
            let mut sums = self.biases.add(first_channel).cast::<[S; N]>().read();
            // For `IS_LONG`: the finished partial sums, and the products that `sums` still take.
            let mut totals = [S::default(); N];
            let mut room = PRODUCT_BLOCK;
            for row in self.window.rows.clone() {
                let mut tap = input;
                for column in self.window.columns.clone() {
                    let weights = filters.add(row * self.row_len + column * self.depth);
                    let mut start = 0;
                    loop {
                        let end = if IS_LONG {
                            self.depth.min(start + room)
                        } else {
                            self.depth
                        };
                        for index in start..end {
                            unrolled!(channel < N => {
                                let weight = weights.add(channel * self.filter_len + index).read();
                                let value = tap.add(channel * input_step + index).read();
                                sums[channel] = add_product(sums[channel], value, weight);
                            });
                        }
                        if IS_LONG {
                            room -= end - start;
                            if room == 0 {
                                unrolled!(channel < N => {
                                    totals[channel] = totals[channel] + take(&mut sums[channel]);
                                });
                                room = PRODUCT_BLOCK;
                            }
                        }
                        if end == self.depth {
                            break;
                        }
                        start = end;
                    }
                    tap = tap.wrapping_add(self.steps.across);
                }
                input = input.wrapping_add(self.steps.down);
            }
            if IS_LONG {
                unrolled!(channel < N => sums[channel] = totals[channel] + sums[channel]);
            }
            sums
        }
    }
}
