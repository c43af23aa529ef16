//! Layers over `i16` whose sums may pass 32 bits. The usual loops give partial sums that cannot, and
//! those are added to the bias in 64 bits.

#![allow(private_bounds, reason = "only the kernels of this module run a layer")]

use core::slice;

use super::gather::Gather;
use super::{Epilogue, MixedCore, Quad, ShortRounding, ShortScaling, Store};
use crate::kernels::compact::finish::StoredMultiplier;
use crate::kernels::compact::rolling::{Band, InBands};
use crate::kernels::compact::{STRIP, Sliding, Strip};
use crate::kernels::product;
use crate::memory::{Memory, require};

/// The quads of a *segment* of a window. A product is at most 2^22 in magnitude, also with 16 times
/// a weight of 4 bits, so `i32` holds the sum of fewer than 512.
pub const SEGMENT_QUADS: usize = 127;

/// The most channels of a block.
const MAX_BLOCK_CHANNELS: usize = 4;

/// The epilogue of a layer whose blocks have biases of zero.
#[derive(Clone, Copy, Debug)]
pub struct WideScaling {
    /// The offset among the constants of an `i64` for each channel.
    pub biases: usize,
    /// What follows those. It rounds once.
    pub shorts: ShortScaling,
}

/// A convolution or a matrix product of any depth.
///
/// A block of a [`Mixed`](super::Mixed) layer here becomes one for each segment, in order.
#[derive(Clone, Copy, Debug)]
pub struct Segmented {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// The arena offset of two bytes for each input of the kernel's windows, in whole quads.
    pub scratch: usize,
    /// How sums become results.
    pub scaling: WideScaling,
}

impl InBands for WideScaling {
    fn narrow(&mut self, _: &Band) {}
}

impl InBands for Segmented {
    fn narrow(&mut self, band: &Band) {
        self.sliding.narrow(band);
    }
}

impl Segmented {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn run<C: MixedCore, Q: Quad<PIXELS>, const PIXELS: usize>(
        &self,
        memory: &Memory<'_>,
    ) {
        let sliding = &self.sliding;
        let channels = sliding.output_channels;
        let gather = Gather::new(sliding, None, memory);
        let quads = gather.quads();
        require(quads > 0);
        let windows = memory.aligned_target::<Q>(self.scratch, quads);
        let further_biases = (quads.div_ceil(SEGMENT_QUADS) - 1) * Q::BLOCK_CHANNELS;
        let block_words = C::block_words(Q::BLOCK_CHANNELS, quads) + further_biases;
        let words = product([channels.div_ceil(Q::BLOCK_CHANNELS), block_words]);
        let blocks = memory.table::<u32>(self.blocks, words).as_ptr();
        let finish = WideFinish::new(&self.scaling, sliding, memory);

        let pixels = sliding.output_pixels();
        let mut sums = [[0; STRIP]; PIXELS];
        // The pixels that are written, and those after them whose windows wait in the scratch space.
        let mut done = 0;
        let mut gathered = 0;
        sliding.for_each_window(|window| {
            // SAFETY: the window is clipped, and the scratch space has the quads of each pixel.
            unsafe { gather.window::<PIXELS>(&window, windows.cast::<u32>().add(gathered)) };
            gathered += 1;
            if gathered < PIXELS && done + gathered < pixels {
                return;
            }
            let mut block = blocks;
            let mut first = 0;
            while first < channels {
                // SAFETY: the blocks and the scratch space were checked, and nothing writes to the
                // arena while `totals` holds the slice.
                let totals = unsafe {
                    totals::<C, Q, _>(block, slice::from_raw_parts(windows, quads), &mut sums)
                };
                let end = channels.min(first + Q::BLOCK_CHANNELS);
                for (pixel, totals) in (done..done + gathered).zip(&totals) {
                    for (channel, &total) in (first..end).zip(totals) {
                        // SAFETY: this is a channel of a pixel of the result.
                        unsafe { finish.write(total, channel, pixel * channels + channel) };
                    }
                }
                block = block.wrapping_add(block_words);
                first = end;
            }
            done += gathered;
            gathered = 0;
        });
    }
}

/// For each pixel, the sums of one block's channels over all segments. It overwrites `sums`.
///
/// # Safety
///
/// The block of each segment is readable and aligned.
#[cfg_attr(optimized, inline(always))]
unsafe fn totals<C: MixedCore, Q: Quad<PIXELS>, const PIXELS: usize>(
    mut block: *const u32,
    windows: &[Q],
    sums: &mut [Strip; PIXELS],
) -> [[i64; MAX_BLOCK_CHANNELS]; PIXELS] {
    let mut totals = [[0_i64; MAX_BLOCK_CHANNELS]; PIXELS];
    for segment in windows.chunks(SEGMENT_QUADS) {
        // SAFETY: the caller's promise, and no chunk is empty.
        unsafe { Q::sums::<C>(block, segment, Q::BLOCK_CHANNELS, sums) };
        for (totals, sums) in totals.iter_mut().zip(&*sums) {
            for (total, &sum) in totals.iter_mut().zip(sums).take(Q::BLOCK_CHANNELS) {
                *total = total.wrapping_add(sum.into());
            }
        }
        block = block.wrapping_add(C::block_words(Q::BLOCK_CHANNELS, segment.len()));
    }
    totals
}

/// A [`WideScaling`] whose pointers have been checked for all of the result.
struct WideFinish<'a> {
    scaling: &'a ShortScaling,
    biases: *const i64,
    multipliers: *const StoredMultiplier,
    output: *mut i16,
}

impl<'a> WideFinish<'a> {
    fn new(scaling: &'a WideScaling, sliding: &Sliding, memory: &Memory<'_>) -> Self {
        let channels = sliding.output_channels;
        require(scaling.shorts.rounding != ShortRounding::Twice);
        Self {
            scaling: &scaling.shorts,
            biases: memory.table(scaling.biases, channels).as_ptr(),
            multipliers: scaling.shorts.checked_multipliers(channels, memory),
            output: memory.aligned_target(sliding.output, sliding.output_len()),
        }
    }

    /// Writes element `index` of the result, from a sum without its bias.
    ///
    /// # Safety
    ///
    /// The channel and the element are among those that were checked.
    #[inline(never)]
    unsafe fn write(&self, sum: i64, channel: usize, index: usize) {
        let scaling = self.scaling;
        // SAFETY: the caller's promise.
        let sum = sum.wrapping_add(unsafe { self.biases.add(channel).read() });
        let multiplier_index = if scaling.per_channel { channel } else { 0 };
        // SAFETY: the caller's promise.
        let [mantissa, exponent] = unsafe { self.multipliers.add(multiplier_index).read() };
        let rescaled = if scaling.rounding == ShortRounding::Upward {
            // Only the upper half of such a mantissa counts, which leaves the sum 48 bits.
            round_upward(sum, mantissa >> 16, 14 - exponent)
        } else {
            let magnitude = round_upward(sum.wrapping_abs(), mantissa, 30 - exponent);
            if sum < 0 {
                magnitude.wrapping_neg()
            } else {
                magnitude
            }
        };
        let [low, high] = scaling.clamp.map(i32::from);
        let result = rescaled.saturating_add(scaling.zero_point.into());
        // SAFETY: the caller's promise.
        unsafe {
            self.output
                .add(index)
                .write(result.max(low).min(high) as i16)
        };
    }
}

/// `sum * mantissa / 2^(shift + 1)`, saturated.
#[cfg_attr(optimized, inline(always))]
fn round_upward(sum: i64, mantissa: i32, shift: i32) -> i32 {
    let product = sum.wrapping_mul(mantissa.into());
    let twice_result = product.wrapping_shr(shift.cast_unsigned());
    crate::scalar::wide::int(twice_result.wrapping_add(1) >> 1)
}

impl Epilogue for WideScaling {
    fn checked(&self, sliding: &Sliding, memory: &Memory<'_>) -> impl Store {
        WideFinish::new(self, sliding, memory)
    }
}

impl Store for WideFinish<'_> {
    unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, index: usize) {
        for (offset, &sum) in sums.iter().enumerate().take(count) {
            // SAFETY: the caller's promise.
            unsafe { self.write(sum.into(), channel + offset, index + offset) };
        }
    }
}
