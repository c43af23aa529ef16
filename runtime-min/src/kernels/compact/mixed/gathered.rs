//! Convolutions and matrix products that gather each window into scratch space, as `i16`.

#![allow(private_bounds, reason = "only the kernels of this module run a layer")]

use core::slice;

use super::gather::Gather;
use super::{Epilogue, MixedCore, Quad, Store};
use crate::kernels::compact::rolling::{Band, InBands};
use crate::kernels::compact::shared::Corrections;
use crate::kernels::compact::{STRIP, Sliding, Strip};
use crate::kernels::{ByteEncoding, product};
use crate::memory::{Memory, require};

/// A layer with the epilogue `S`.
///
/// The blocks of a `conv_*` kernel are those of a [`Gathered`](crate::kernels::Gathered) whose
/// window is one run, and those of a `matvec_*` kernel are a [`Matvec`](crate::kernels::Matvec)'s.
/// Bytes are multiplied as `u8`, so the biases take off the input's zero point.
#[derive(Clone, Copy, Debug)]
pub struct Mixed<S> {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// How an input of bytes is stored. Otherwise it is `i16`.
    pub bytes: Option<ByteEncoding>,
    /// The zero point of the weights, which are `i8`. It is 0 unless the input is bytes.
    pub weight_zero: i8,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// Present if the blocks hold another layer's biases, as in a
    /// [`SharedBlocks`](crate::kernels::SharedBlocks).
    pub corrections: Option<usize>,
    /// The arena offset of two bytes for each input of the kernel's windows, in whole quads.
    pub scratch: usize,
    /// How sums become results.
    pub scaling: S,
}

impl<S: InBands> InBands for Mixed<S> {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
        self.scaling.narrow(band);
    }
}

impl<S: Epilogue> Mixed<S> {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn run<C: MixedCore, Q: Quad<PIXELS>, const PIXELS: usize>(
        &self,
        memory: &Memory<'_>,
    ) {
        let sliding = &self.sliding;
        let channels = sliding.output_channels;
        let gather = Gather::new(sliding, self.bytes, memory);
        let quads = gather.quads();
        require(quads > 0);
        let windows = memory.aligned_target::<Q>(self.scratch, quads);
        let block_words = C::block_words(Q::BLOCK_CHANNELS, quads);
        let words = product([channels.div_ceil(Q::BLOCK_CHANNELS), block_words]);
        let blocks = memory.table::<u32>(self.blocks, words).as_ptr();
        let corrections = Corrections::new(self.corrections, channels, memory);
        let finish = self.scaling.checked(sliding, memory);
        let weight_zero = i32::from(self.weight_zero);

        let pixels = sliding.output_pixels();
        let mut sums = [[0; STRIP]; PIXELS];
        // What the weights' zero point adds to each sum of a pixel.
        let mut excesses = [0; PIXELS];
        // The pixels that are written, and those after them whose windows wait in the scratch space.
        let mut done = 0;
        let mut gathered = 0;
        sliding.for_each_window(
            #[cfg_attr(optimized, inline(always))]
            |window| {
                // SAFETY: the window is clipped, and the scratch space has the quads of each pixel.
                let total = unsafe {
                    gather.window::<PIXELS>(&window, windows.cast::<u32>().add(gathered))
                };
                if let Some(excess) = excesses.get_mut(gathered) {
                    *excess = total.wrapping_mul(weight_zero);
                }
                gathered += 1;
                if gathered < PIXELS && done + gathered < pixels {
                    return;
                }
                let mut channel = 0;
                while channel < channels {
                    let count = STRIP.min(channels - channel);
                    let blocks = blocks.wrapping_add(channel / Q::BLOCK_CHANNELS * block_words);
                    // SAFETY: the blocks and the scratch space were checked, and nothing writes to the
                    // arena while `sums` holds the slice.
                    unsafe {
                        Q::sums::<C>(
                            blocks,
                            slice::from_raw_parts(windows, quads),
                            count,
                            &mut sums,
                        )
                    };
                    let mut index = done * channels + channel;
                    for (strip, &excess) in sums.iter_mut().zip(&excesses).take(gathered) {
                        corrections.apply(strip, channel);
                        if excess != 0 {
                            subtract(strip, count, excess);
                        }
                        // SAFETY: these are channels of a pixel of the result.
                        unsafe { finish.store(strip, count, channel, index) };
                        index += channels;
                    }
                    channel += count;
                }
                done += gathered;
                gathered = 0;
            },
        );
    }
}

/// Takes `excess` off at least the first `count` sums.
#[inline(never)]
fn subtract(sums: &mut Strip, count: usize, excess: i32) {
    let (groups, _) = sums.as_chunks_mut::<8>();
    for group in groups.iter_mut().take(count.div_ceil(8)) {
        unrolled!(index < 8 => group[index] = group[index].wrapping_sub(excess));
    }
}
