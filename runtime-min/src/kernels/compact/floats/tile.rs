//! The sums of a tile, for one block of channels after the other.
//!
//! With `IS_LONG`, a sum is split into partial sums of [`PRODUCT_BLOCK`] products each, which
//! bounds its rounding error.

use core::hint::black_box;
use core::mem::take;
use core::ops::Range;

use super::{FloatResults, TiledFloats};
use crate::kernels::compact::plain::load_in_order;
use crate::kernels::compact::sliding::{TapSteps, Window};
use crate::kernels::product;
use crate::memory::{Memory, require};
use crate::scalar::sums::PRODUCT_BLOCK;

/// A [`TiledFloats`] whose operands have been checked.
pub struct Layer<const IS_DEPTHWISE: bool, const IS_LONG: bool> {
    input: Range<*const f32>,
    weights: *const f32,
    biases: *const f32,
    results: FloatResults,
    /// Of the result.
    pub channels: usize,
    /// The inputs from a window to the next one in its row.
    pub pixel_step: usize,
    steps: TapSteps,
    /// The weights that a channel has for one tap.
    tap_len: usize,
    /// The same for a row of the whole window.
    row_len: usize,
    /// The same for the whole window.
    filter_len: usize,
    /// Whether the taps of a row lie apart.
    is_dilated: bool,
}

/// How to walk over the clipped window of a pixel. A *run* is the adjacent inputs of a row of taps,
/// or of one tap if they lie apart.
pub struct Walk {
    /// The first input.
    input: *const f32,
    /// The index of its weight among those of a channel.
    first_weight: usize,
    rows: usize,
    runs_per_row: usize,
    run_len: usize,
    /// The index of the pixel's first result.
    index: usize,
}

impl<const IS_DEPTHWISE: bool, const IS_LONG: bool> Layer<IS_DEPTHWISE, IS_LONG> {
    pub fn new(layer: &TiledFloats, memory: &Memory<'_>) -> Self {
        let sliding = &layer.sliding;
        let channels = sliding.output_channels;
        require(!IS_DEPTHWISE || channels == sliding.input_channels);
        let tap_len = if IS_DEPTHWISE {
            1
        } else {
            sliding.input_channels
        };
        let row_len = product([sliding.across.taps, tap_len]);
        let filter_len = product([sliding.down.taps, row_len]);
        let input = sliding.source::<f32>(memory, 0);
        Self {
            input: input..input.wrapping_add(sliding.input_len()),
            weights: memory
                .table(layer.blocks, product([channels, filter_len]))
                .as_ptr(),
            biases: memory.aligned_source(layer.bias, channels),
            results: FloatResults::new(layer.epilogue, sliding, memory),
            channels,
            pixel_step: sliding.across.stride.wrapping_mul(sliding.input_channels),
            steps: sliding.tap_steps(),
            tap_len,
            row_len,
            filter_len,
            is_dilated: sliding.across.gap > 0,
        }
    }

    /// For the pixel with this window, whose results begin at `index`.
    #[cfg_attr(optimized, inline(always))]
    pub fn walk(&self, window: &Window, index: usize) -> Walk {
        let columns = window.columns.len();
        let has_gaps = IS_DEPTHWISE || self.is_dilated;
        let skipped_rows = window.rows.start.wrapping_mul(self.row_len);
        let skipped_columns = window.columns.start.wrapping_mul(self.tap_len);
        Walk {
            input: self.input.start.wrapping_add(window.start),
            first_weight: skipped_rows.wrapping_add(skipped_columns),
            rows: if columns > 0 { window.rows.len() } else { 0 },
            runs_per_row: if has_gaps { columns } else { 1 },
            run_len: self.tap_len * if has_gaps { 1 } else { columns },
            index,
        }
    }

    /// Moves on to the next pixel, as if its window were clipped alike.
    #[cfg_attr(optimized, inline(always))]
    pub fn advance(&self, walk: &mut Walk) {
        walk.input = walk.input.wrapping_add(self.pixel_step);
        walk.index += self.channels;
    }

    /// Whether the results of so many pixels may be written in any order while their windows are read.
    #[cfg_attr(optimized, inline(always))]
    pub fn allows_any_order(&self, first: &Walk, pixels: usize) -> bool {
        let len = pixels * self.channels;
        let lie_before = self.results.address(first.index + len) <= first.input.addr();
        let lie_after = self.results.address(first.index) >= self.input.end.addr();
        (lie_before || lie_after) && self.results.allows_any_order(len)
    }

    /// Writes the results of `PIXELS` for each block of `CHANNELS` from `channel` on. Gives the channel
    /// after those.
    ///
    /// # Safety
    ///
    /// `walk` is that of the first of so many pixels, whose windows are clipped alike and `pixel_step`
    /// apart. No wider block is left.
    #[inline(never)]
    pub unsafe fn blocks<const PIXELS: usize, const CHANNELS: usize>(
        &self,
        walk: &Walk,
        mut channel: usize,
    ) -> usize {
        while self.channels - channel >= CHANNELS {
            // SAFETY: the caller's promise.
            unsafe {
                let tile = self.sums::<PIXELS, CHANNELS>(walk, channel);
                unrolled!(pixel < PIXELS => {
                    // The tile would leave its registers if its own address were taken.
                    let mut sums = [0.0; CHANNELS];
                    unrolled!(at < CHANNELS => sums[at] = tile.sums[pixel][at]);
                    write(&self.results, &sums, walk.index + pixel * self.channels + channel);
                });
            }
            channel += CHANNELS;
        }
        channel
    }

    /// # Safety
    ///
    /// As for [`Self::blocks`], and a block of `CHANNELS` starts at `first_channel`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<const PIXELS: usize, const CHANNELS: usize>(
        &self,
        walk: &Walk,
        first_channel: usize,
    ) -> Tile<PIXELS, CHANNELS, IS_DEPTHWISE> {
        let mut tile = Tile {
            sums: [[0.0; CHANNELS]; PIXELS],
            pixel_step: self.pixel_step,
        };
        unrolled!(channel < CHANNELS => {
            // SAFETY: the caller's promise.
            let bias = unsafe { self.biases.add(first_channel + channel).read() };
            unrolled!(pixel < PIXELS => tile.sums[pixel][channel] = bias);
        });
        // For `IS_LONG`: the finished partial sums, and the products that the tile still takes.
        let mut totals = [[0.0; CHANNELS]; PIXELS];
        let mut room = PRODUCT_BLOCK;

        let mut row_input = walk
            .input
            .wrapping_add(if IS_DEPTHWISE { first_channel } else { 0 });
        let block = self.weights.wrapping_add(first_channel * self.filter_len);
        let mut row_weights = block
            .cast::<[f32; CHANNELS]>()
            .wrapping_add(walk.first_weight);
        for _ in 0..walk.rows {
            let mut input = row_input;
            let mut weights = row_weights;
            for _ in 0..walk.runs_per_row {
                // SAFETY: the caller's promise, and the run is inside the image and the window.
                unsafe {
                    if IS_DEPTHWISE {
                        tile.add_products(input, weights);
                        keep_rolled();
                    } else if IS_LONG {
                        let mut done = 0;
                        while done < walk.run_len {
                            let len = room.min(walk.run_len - done);
                            tile.add_run(input.add(done), weights.add(done), len);
                            done += len;
                            room -= len;
                            if room == 0 {
                                tile.move_into(&mut totals);
                                room = PRODUCT_BLOCK;
                            }
                        }
                    } else {
                        tile.add_run(input, weights, walk.run_len);
                    }
                }
                input = input.wrapping_add(self.steps.across);
                weights = weights.wrapping_add(if IS_DEPTHWISE { 1 } else { walk.run_len });
            }
            row_input = row_input.wrapping_add(self.steps.down);
            row_weights = row_weights.wrapping_add(self.row_len);
        }
        if IS_LONG {
            tile.move_into(&mut totals);
            tile.sums = totals;
        }
        tile
    }
}

/// Keeps LLVM from unrolling the loop that calls it, which would take kilobytes and more registers.
#[cfg_attr(optimized, inline(always))]
fn keep_rolled() {
    black_box(());
}

/// [`FloatResults::write`] in a function of its own, which all tiles of a width share.
///
/// # Safety
///
/// As for that.
#[inline(never)]
unsafe fn write<const N: usize>(results: &FloatResults, sums: &[f32; N], index: usize) {
    // SAFETY: the caller's promise.
    unsafe { results.write(sums, index) }
}

struct Tile<const PIXELS: usize, const CHANNELS: usize, const IS_DEPTHWISE: bool> {
    sums: [[f32; CHANNELS]; PIXELS],
    /// From an input of one pixel to the same of the next.
    pixel_step: usize,
}

impl<const PIXELS: usize, const CHANNELS: usize, const IS_DEPTHWISE: bool>
    Tile<PIXELS, CHANNELS, IS_DEPTHWISE>
{
    /// Adds the products of `len` adjacent inputs.
    ///
    /// # Safety
    ///
    /// Those of each pixel are readable, and so are their weights.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_run(
        &mut self,
        mut input: *const f32,
        mut weights: *const [f32; CHANNELS],
        len: usize,
    ) {
        // A load of a float cannot advance its pointer, so a few inputs share those steps. With any more,
        // LLVM loads so far ahead that it runs out of registers.
        let at_once = const { 4 / PIXELS };
        let end = input.wrapping_add(len);
        let end_of_groups = end.wrapping_sub(len % at_once);
        while input != end_of_groups {
            // SAFETY: the caller's promise.
            unrolled!(at < 4 / PIXELS => unsafe { self.add_products(input.add(at), weights.add(at)) });
            input = input.wrapping_add(at_once);
            weights = weights.wrapping_add(at_once);
            keep_rolled();
        }
        while input != end {
            // SAFETY: the caller's promise.
            unsafe { self.add_products(input, weights) };
            input = input.wrapping_add(1);
            weights = weights.wrapping_add(1);
            keep_rolled();
        }
    }

    /// Adds one product to each sum. `input` is that of the first pixel and the first channel.
    ///
    /// # Safety
    ///
    /// The inputs of all sums are readable, and so are the weights.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_products(&mut self, input: *const f32, weights: *const [f32; CHANNELS]) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut values = [0.0; PIXELS];
            unrolled!(channel < CHANNELS => {
                if IS_DEPTHWISE || channel == 0 {
                    unrolled!(pixel < PIXELS => {
                        values[pixel] = load_in_order(&*input.add(pixel * self.pixel_step + channel));
                    });
                }
                let weight = load_in_order(&(*weights)[channel]);
                unrolled!(pixel < PIXELS => self.sums[pixel][channel] += values[pixel] * weight);
            });
        }
    }

    /// Adds each sum to its total, and starts it again from zero.
    #[cfg_attr(optimized, inline(always))]
    fn move_into(&mut self, totals: &mut [[f32; CHANNELS]; PIXELS]) {
        unrolled!(pixel < PIXELS => {
            unrolled!(channel < CHANNELS => totals[pixel][channel] += take(&mut self.sums[pixel][channel]));
        });
    }
}
