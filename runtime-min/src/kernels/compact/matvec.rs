//! Rows of `i8` times constant weights, one row at a time, when they are too few for gathering to
//! pay.

use super::finish::{Finish, Scaling};
use super::shared::Corrections;
use super::{Core, STRIP};
use crate::kernels::product;
use crate::memory::{Memory, Place, require};

const BLOCK_CHANNELS: usize = 4;

/// A block is four channels, `a` to `d`, with the input's zero point folded into their biases. For
/// each quad it has `[a0, b0, a2, b2, c0, d0, c2, d2]`, then the same for inputs 1 and 3.
#[derive(Clone, Copy, Debug)]
pub struct Matvec {
    /// Each row is read up to the next whole quad, where the weights are zero.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of rows.
    pub rows: usize,
    /// The length of a row of the input.
    pub depth: usize,
    /// The length of a row of the output.
    pub channels: usize,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// How sums become bytes.
    pub scaling: Scaling,
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn run<C: Core>(layer: &Matvec, corrections: Option<usize>, memory: &mut Memory<'_>) {
    let depth = layer.depth;
    let channels = layer.channels;
    let quads = depth.div_ceil(4);
    require(quads > 0);
    let overread = depth.wrapping_neg() % 4;
    let input_len = product([layer.rows, depth]).saturating_add(overread);
    let input = memory.source(layer.input, input_len);
    let block_words = C::block_words(BLOCK_CHANNELS, quads);
    let words = product([channels.div_ceil(BLOCK_CHANNELS), block_words]);
    let blocks = memory.table::<u32>(layer.blocks, words).as_ptr();
    let corrections = Corrections::new(corrections, channels, memory);
    let output_len = product([layer.rows, channels]);
    let finish = Finish::new(&layer.scaling, memory, layer.output, output_len, channels);

    let mut sums = [0; STRIP];
    for row in 0..layer.rows {
        let mut channel = 0;
        while channel < channels {
            let count = STRIP.min(channels - channel);
            // SAFETY: the input, the blocks and the results were checked above. Nothing writes to
            // the arena while `matvec_sums` holds the slice.
            unsafe {
                let input = core::slice::from_raw_parts(input.add(row * depth).cast(), quads);
                let blocks = blocks.add(channel / BLOCK_CHANNELS * block_words);
                C::matvec_sums(blocks, input, count, &mut sums);
                corrections.apply(&mut sums, channel);
                finish.store(&sums, count, channel, row * channels + channel);
            }
            channel += count;
        }
    }
}
