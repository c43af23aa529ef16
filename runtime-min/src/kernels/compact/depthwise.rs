//! Depthwise convolution over `i8`, a pixel at a time, in words of four channels.

use super::finish::{Finish, Scaling};
use super::{Core, STRIP, Sliding};
use crate::kernels::product;
use crate::memory::{Memory, require};

/// A block is four channels, and has their four weights for each tap. No window may lie wholly in
/// the padding.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise {
    /// Where the windows and the results are. A pixel is read up to the next whole word.
    pub sliding: Sliding,
    /// Of the input.
    pub zero_point: i8,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// What becomes of the sums.
    pub scaling: Scaling,
}

/// The part of a window that is inside the image. Pairs are down, then across.
pub(super) struct Taps {
    /// Neither is zero.
    pub counts: [usize; 2],
    /// Bytes of the input from one tap to the next.
    pub steps: [usize; 2],
    /// Words of a block: before the first of these taps, in a row of the whole window, and in all.
    pub first_word: usize,
    pub row_words: usize,
    pub block_words: usize,
    pub zero_point: i8,
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn run<C: Core>(layer: &Depthwise, memory: &mut Memory<'_>) {
    let (sliding, channels) = (&layer.sliding, layer.sliding.channels[0]);
    require(channels == sliding.channels[1]);
    let (steps, row_words) = (sliding.tap_steps(), sliding.axes[1].taps);
    let block_words = product([sliding.axes[0].taps, row_words]).saturating_add(4);
    let blocks = memory
        .table::<u32>(layer.blocks, product([channels.div_ceil(4), block_words]))
        .as_ptr();
    let input = sliding.source::<i8>(memory, channels.wrapping_neg() % 4);
    let finish = Finish::new(
        &layer.scaling,
        memory,
        sliding.output,
        sliding.output_len(),
        channels,
    );
    let (mut sums, mut done) = ([0; STRIP], 0);
    sliding.for_each_window(
        #[cfg_attr(optimized, inline(always))]
        |_, first, [rows, columns]| {
            require(!rows.is_empty() && !columns.is_empty());
            let (counts, first_word) = (
                [rows.len(), columns.len()],
                4 + rows.start * row_words + columns.start,
            );
            let taps = Taps {
                counts,
                steps,
                first_word,
                row_words,
                block_words,
                zero_point: layer.zero_point,
            };
            let mut channel = 0;
            while channel < channels {
                let count = STRIP.min(channels - channel);
                // SAFETY: the blocks, the results and the input with its last word were checked above,
                // and these taps are inside the image.
                unsafe {
                    C::taps(
                        blocks.add(channel / 4 * block_words),
                        input.add(first + channel),
                        &taps,
                        count,
                        &mut sums,
                    );
                    finish.store(&sums, count, channel, done + channel);
                }
                channel += count;
            }
            done += channels;
        },
    );
}
