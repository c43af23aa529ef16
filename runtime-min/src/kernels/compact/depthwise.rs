//! Depthwise convolution over `i8`, a pixel at a time, in words of four channels.

use super::finish::{Finish, Scaling};
use super::shared::Corrections;
use super::sliding::TapSteps;
use super::{Core, STRIP, Sliding};
use crate::kernels::product;
use crate::memory::{Memory, require};

const BLOCK_CHANNELS: usize = 4;

/// A block is four channels, and has a word of their four weights for each tap. No window may lie
/// wholly in the padding.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise {
    /// Where the windows and the results are. A pixel is read up to the next whole word.
    pub sliding: Sliding,
    /// The input's zero point.
    pub zero_point: i8,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// How sums become bytes.
    pub scaling: Scaling,
}

/// The taps of a window that are inside the image, and where their weights are in a block.
pub(super) struct Taps {
    /// Neither count is zero.
    pub rows: usize,
    pub columns: usize,
    pub steps: TapSteps,
    /// The index in a block of the first unit of these taps. A *unit* is a word, or half of one in
    /// a block of nibbles.
    pub first_unit: usize,
    /// The units of a row of the whole window.
    pub row_units: usize,
    pub block_words: usize,
    pub zero_point: i8,
}

/// The size of a unit of [`Taps`].
pub(super) const fn unit_bytes(has_nibbles: bool) -> usize {
    if has_nibbles { 2 } else { 4 }
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn run<C: Core>(layer: &Depthwise, corrections: Option<usize>, memory: &mut Memory<'_>) {
    let sliding = &layer.sliding;
    let channels = sliding.input_channels;
    require(channels == sliding.output_channels);
    let steps = sliding.tap_steps();
    let row_units = sliding.across.taps;
    let weight_words = product([sliding.down.taps, row_units]).div_ceil(C::WEIGHTS_PER_BYTE);
    let block_words = weight_words.saturating_add(BLOCK_CHANNELS);
    let bias_units = BLOCK_CHANNELS * C::WEIGHTS_PER_BYTE;
    let words = product([channels.div_ceil(BLOCK_CHANNELS), block_words]);
    let blocks = memory.table::<u32>(layer.blocks, words).as_ptr();
    let overread = channels.wrapping_neg() % BLOCK_CHANNELS;
    let input = sliding.source::<i8>(memory, overread);
    let corrections = Corrections::new(corrections, channels, memory);
    let output_len = sliding.output_len();
    let finish = Finish::new(&layer.scaling, memory, sliding.output, output_len, channels);

    let mut sums = [0; STRIP];
    let mut done = 0;
    sliding.for_each_window(
        #[cfg_attr(optimized, inline(always))]
        |window| {
            require(!window.rows.is_empty() && !window.columns.is_empty());
            let taps = Taps {
                rows: window.rows.len(),
                columns: window.columns.len(),
                steps,
                first_unit: bias_units + window.rows.start * row_units + window.columns.start,
                row_units,
                block_words,
                zero_point: layer.zero_point,
            };
            let mut channel = 0;
            while channel < channels {
                let count = STRIP.min(channels - channel);
                // SAFETY: the blocks, the results and the input with its last word were checked
                // above, and these taps are inside the image.
                unsafe {
                    let blocks = blocks.add(channel / BLOCK_CHANNELS * block_words);
                    let input = input.add(window.start + channel);
                    C::depthwise_sums(blocks, input, &taps, count, &mut sums);
                    corrections.apply(&mut sums, channel);
                    finish.store(&sums, count, channel, done + channel);
                }
                channel += count;
            }
            done += channels;
        },
    );
}
