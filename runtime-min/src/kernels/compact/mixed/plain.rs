//! The innermost loops in plain Rust. They also serve as the definition of each.

use super::depthwise::{BLOCK_CHANNELS, Input, channel_sums};
use super::{MixedCore, RowQuad};
use crate::kernels::compact::Strip;
use crate::kernels::compact::depthwise::Taps;
use crate::kernels::compact::plain::{Plain, load_in_order, quad_sums};

mixed_kernels!(Plain);

impl<const NIBBLES: bool> MixedCore for Plain<NIBBLES> {
    #[inline(never)]
    unsafe fn row_sums(blocks: *const u32, row: &[RowQuad], channels: usize, sums: &mut Strip) {
        let read = |quad: &RowQuad, input: usize| load_in_order(&quad.0[input % 2][input / 2]);
        // SAFETY: the caller's promise.
        unsafe { quad_sums::<NIBBLES, _, _>(blocks, row, channels, sums, read) }
    }

    #[inline(never)]
    unsafe fn short_depthwise_sums<I: Input>(
        blocks: *const u32,
        input: *const I,
        taps: &Taps,
        channels: usize,
        sums: &mut Strip,
    ) {
        let (sums, _) = sums.as_chunks_mut::<BLOCK_CHANNELS>();
        let count = channels.div_ceil(BLOCK_CHANNELS);
        for (block, sums) in sums.iter_mut().enumerate().take(count) {
            // SAFETY: the caller's promise.
            *sums =
                unsafe { channel_sums::<Self, I, _>(blocks, input, taps, block * BLOCK_CHANNELS) };
        }
    }
}
