//! Depthwise convolution over `u8` or `i16`, a pixel at a time, with weights in `i16` or in
//! nibbles.

#![allow(private_bounds, reason = "only the kernels of this module run a layer")]

use super::{Epilogue, MixedCore, Store};
use crate::kernels::compact::depthwise::{Taps, unit_bytes};
use crate::kernels::compact::plain::{add_product, load_in_order, weight};
use crate::kernels::compact::rolling::{Band, InBands};
use crate::kernels::compact::shared::Corrections;
use crate::kernels::compact::sliding::TapSteps;
use crate::kernels::compact::{STRIP, Sliding};
use crate::kernels::product;
use crate::memory::{Memory, require};

pub(super) const BLOCK_CHANNELS: usize = 4;

/// The units of [`Taps`] that a block has for each tap.
pub(super) const fn tap_units(has_nibbles: bool) -> usize {
    if has_nibbles { 1 } else { 2 }
}

/// A layer with the epilogue `S`. A block is four channels. For each tap it has their four
/// weights, less their zero point.
#[derive(Clone, Copy, Debug)]
pub struct MixedDepthwise<S> {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// The zero point of an input of `u8`, less 128. One of `i16` has none.
    pub zero_point: i8,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// Present if the blocks hold another layer's biases, as in a
    /// [`SharedBlocks`](crate::kernels::SharedBlocks).
    pub corrections: Option<usize>,
    /// How sums become results.
    pub scaling: S,
}

/// `u8` or `i16`.
pub(super) trait Input: Copy + Into<i32> {
    const IS_BYTE: bool = size_of::<Self>() == 1;

    /// What to subtract from each input.
    #[cfg_attr(optimized, inline(always))]
    fn zero_point(taps: &Taps) -> i32 {
        if Self::IS_BYTE {
            i32::from(taps.zero_point) + 128
        } else {
            0
        }
    }
}

impl Input for u8 {}
impl Input for i16 {}

impl<S: InBands> InBands for MixedDepthwise<S> {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
        self.scaling.narrow(band);
    }
}

impl<S: Epilogue> MixedDepthwise<S> {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn run<C: MixedCore, I: Input>(&self, memory: &Memory<'_>) {
        let sliding = &self.sliding;
        let channels = sliding.input_channels;
        require(channels == sliding.output_channels);
        let element_steps = sliding.tap_steps();
        let steps = TapSteps {
            down: element_steps.down.wrapping_mul(size_of::<I>()),
            across: element_steps.across.wrapping_mul(size_of::<I>()),
        };
        let row_units = product([sliding.across.taps, tap_units(C::HAS_NIBBLES)]);
        let weight_words = product([sliding.down.taps, row_units]).div_ceil(C::WEIGHTS_PER_BYTE);
        let block_words = weight_words.saturating_add(BLOCK_CHANNELS);
        let bias_units = BLOCK_CHANNELS * C::WEIGHTS_PER_BYTE;
        let words = product([channels.div_ceil(BLOCK_CHANNELS), block_words]);
        let blocks = memory.table::<u32>(self.blocks, words).as_ptr();
        let input = sliding.source::<I>(memory, 0);
        let corrections = Corrections::new(self.corrections, channels, memory);
        let finish = self.scaling.checked(sliding, memory);

        let mut sums = [0; STRIP];
        let mut done = 0;
        sliding.for_each_window(
            #[cfg_attr(optimized, inline(always))]
            |window| {
                let skipped_rows = window.rows.start.wrapping_mul(row_units);
                let skipped_columns = window.columns.start.wrapping_mul(tap_units(C::HAS_NIBBLES));
                let skipped_units = skipped_rows.wrapping_add(skipped_columns);
                let taps = Taps {
                    rows: window.rows.len(),
                    columns: window.columns.len(),
                    steps,
                    first_unit: skipped_units.wrapping_add(bias_units),
                    row_units,
                    block_words,
                    zero_point: self.zero_point,
                };
                let is_empty = taps.rows == 0 || taps.columns == 0;
                let mut channel = 0;
                while channel < channels {
                    let count = STRIP.min(channels - channel);
                    let blocks = blocks.wrapping_add(channel / BLOCK_CHANNELS * block_words);
                    let input = input.wrapping_add(window.start).wrapping_add(channel);
                    // The core's loop takes whole blocks, and at least one tap.
                    let whole = if is_empty {
                        0
                    } else {
                        count - count % BLOCK_CHANNELS
                    };
                    // SAFETY: the blocks, the input and the results were checked above, and these
                    // taps are inside the image.
                    unsafe {
                        if whole > 0 {
                            C::short_depthwise_sums(blocks, input, &taps, whole, &mut sums);
                        }
                        for (lone, sum) in sums.iter_mut().enumerate().take(count).skip(whole) {
                            *sum = lone_sum::<C, I>(blocks, input, &taps, lone);
                        }
                        corrections.apply(&mut sums, channel);
                        finish.store(&sums, count, channel, done + channel);
                    }
                    channel += count;
                }
                done += channels;
            },
        );
    }
}

/// [`channel_sums`] of one channel, in a function of its own since few layers need it.
///
/// # Safety
///
/// As for that.
#[inline(never)]
unsafe fn lone_sum<C: MixedCore, I: Input>(
    blocks: *const u32,
    input: *const I,
    taps: &Taps,
    channel: usize,
) -> i32 {
    // SAFETY: the caller's promise.
    let [sum] = unsafe { channel_sums::<C, I, 1>(blocks, input, taps, channel) };
    sum
}

/// The sums of `N` channels of one block, from `first` on. `blocks` and `input` are channel 0's.
///
/// # Safety
///
/// Their block is readable and aligned, and so are their inputs at each tap.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn channel_sums<C: MixedCore, I: Input, const N: usize>(
    blocks: *const u32,
    input: *const I,
    taps: &Taps,
    first: usize,
) -> [i32; N] {
    let zero_point = I::zero_point(taps);
    let block = blocks.wrapping_add(first / BLOCK_CHANNELS * taps.block_words);
    let slot = first % BLOCK_CHANNELS;
    // SAFETY: the caller's promise.
    let mut sums = unsafe { block.add(slot).cast::<[i32; N]>().read() };
    let mut row = input.wrapping_add(first);
    let unit_bytes = unit_bytes(C::HAS_NIBBLES);
    let mut row_weights = block.wrapping_byte_add(taps.first_unit.wrapping_mul(unit_bytes));
    for _ in 0..taps.rows {
        let mut tap = row;
        let mut tap_weights = row_weights;
        for _ in 0..taps.columns {
            // SAFETY: the caller's promise.
            let values = unsafe { &*tap.cast::<[I; N]>() };
            unrolled!(channel < N => {
                let value = load_in_order(&values[channel]).into() - zero_point;
                // SAFETY: the caller's promise.
                let weight = unsafe {
                    if C::HAS_NIBBLES {
                        weight::<true, BLOCK_CHANNELS>(tap_weights, slot + channel).into()
                    } else {
                        load_in_order(&*tap_weights.cast::<i16>().add(slot + channel))
                    }
                };
                add_product(&mut sums[channel], value, weight);
            });
            tap = tap.wrapping_byte_add(taps.steps.across);
            tap_weights = tap_weights.wrapping_byte_add(tap_units(C::HAS_NIBBLES) * unit_bytes);
        }
        row = row.wrapping_byte_add(taps.steps.down);
        row_weights = row_weights.wrapping_byte_add(taps.row_units.wrapping_mul(unit_bytes));
    }
    sums
}
