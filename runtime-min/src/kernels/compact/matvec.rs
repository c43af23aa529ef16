//! Rows of `i8` times constant weights, one at a time, for when they are too few to be worth gathering.

use super::finish::{Finish, Scaling};
use super::{Core, STRIP};
use crate::kernels::product;
use crate::memory::{Memory, Place, require};

/// A block is four channels, `a` to `d`, with the input's zero point folded into their biases. For
/// each four inputs it has `[a0, b0, a2, b2, c0, d0, c2, d2]`, then the same for inputs 1 and 3.
#[derive(Clone, Copy, Debug)]
pub struct Matvec {
    /// Read up to the next whole word, where the weights are zero.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of rows.
    pub rows: usize,
    /// The lengths of a row of the input and of the output.
    pub channels: [usize; 2],
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// What becomes of the sums.
    pub scaling: Scaling,
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn run<C: Core>(layer: &Matvec, memory: &mut Memory<'_>) {
    let [depth, channels] = layer.channels;
    let quads = depth.div_ceil(4);
    require(quads > 0);
    let input = memory.source(
        layer.input,
        product([layer.rows, depth]).saturating_add(depth.wrapping_neg() % 4),
    );
    let block_words = 4 + 4 * quads;
    let blocks = memory
        .table::<u32>(layer.blocks, product([channels.div_ceil(4), block_words]))
        .as_ptr();
    let finish = Finish::new(
        &layer.scaling,
        memory,
        layer.output,
        product([layer.rows, channels]),
        channels,
    );
    let mut sums = [0; STRIP];
    for row in 0..layer.rows {
        let mut channel = 0;
        while channel < channels {
            let count = STRIP.min(channels - channel);
            // SAFETY: the input, the blocks and the results were checked above. Nothing writes to the
            // arena while `row` holds the slice.
            unsafe {
                let input = core::slice::from_raw_parts(input.add(row * depth).cast(), quads);
                C::row(
                    blocks.add(channel / 4 * block_words),
                    input,
                    count,
                    &mut sums,
                );
                finish.store(&sums, count, channel, row * channels + channel);
            }
            channel += count;
        }
    }
}
