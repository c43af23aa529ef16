//! Copies a window of bytes or of `i16` into quads of `i16`.
//!
//! A quad has a word of even inputs for each of `PIXELS` windows, and then their words of odd ones.

use crate::kernels::compact::Sliding;
use crate::kernels::compact::sliding::{TapSteps, Window};
use crate::kernels::{ByteEncoding, product};
use crate::memory::Memory;

/// The checked input, and how a window is laid out in it.
pub(super) struct Gather {
    input: *const u8,
    bytes: Option<ByteEncoding>,
    channels: usize,
    /// The inputs of a row of the whole window.
    row_len: usize,
    /// The inputs of the whole window.
    depth: usize,
    steps: TapSteps,
    /// Whether the taps of a row lie apart.
    is_dilated: bool,
}

impl Gather {
    pub fn new(sliding: &Sliding, bytes: Option<ByteEncoding>, memory: &Memory<'_>) -> Self {
        let row_len = product([sliding.across.taps, sliding.input_channels]);
        Self {
            input: match bytes {
                Some(_) => sliding.source::<u8>(memory, 0),
                None => sliding.source::<i16>(memory, 0).cast(),
            },
            bytes,
            channels: sliding.input_channels,
            row_len,
            depth: product([sliding.down.taps, row_len]),
            steps: sliding.tap_steps(),
            is_dilated: sliding.across.gap > 0,
        }
    }

    /// The quads of a window. What the last has past the window's end is left as it is.
    pub fn quads(&self) -> usize {
        self.depth.div_ceil(4)
    }

    /// Copies a window, with the zero point for its padding. If it is of bytes, this gives their sum.
    ///
    /// # Safety
    ///
    /// The window is a clipped one of the layer. `to` is a pixel's first word among enough quads.
    #[inline(never)]
    pub unsafe fn window<const PIXELS: usize>(&self, window: &Window, to: *mut u32) -> i32 {
        let columns = window.columns.len();
        let inside = window.rows.len() * columns * self.channels;
        let mut total = 0;
        if inside < self.depth {
            let zero_point = self.bytes.map_or(0, |bytes| bytes.zero_point);
            let padding = u32::from(zero_point.cast_unsigned()) * 0x1_0001;
            for word in 0..2 * self.quads() {
                // SAFETY: the caller's promise.
                unsafe { to.add(word * PIXELS).write(padding) };
            }
            total = ((self.depth - inside) as i32).wrapping_mul(zero_point.into());
        }
        if inside == 0 {
            return total;
        }

        let runs = if self.is_dilated { columns } else { 1 };
        let len = self.channels * if self.is_dilated { 1 } else { columns };
        let mut row_start = window.start;
        for row in window.rows.clone() {
            let mut start = row_start;
            let mut index = row * self.row_len + window.columns.start * self.channels;
            for _ in 0..runs {
                // SAFETY: the run is inside the checked image and inside the window.
                let sum = unsafe {
                    match self.bytes {
                        Some(bytes) => {
                            copy_run::<_, PIXELS>(bytes, self.input.add(start), len, to, index)
                        }
                        None => {
                            let from = self.input.cast::<i16>().add(start);
                            copy_run::<_, PIXELS>(Shorts, from, len, to, index)
                        }
                    }
                };
                total = total.wrapping_add(sum);
                start = start.wrapping_add(self.steps.across);
                index += len;
            }
            row_start = row_start.wrapping_add(self.steps.down);
        }
        total
    }
}

/// How stored inputs become `i16`.
trait Widening: Copy {
    type Stored: Copy;

    /// Whether the inputs are so small that the two words of a quad add up without a carry.
    const IS_SUMMED: bool;

    fn one(self, stored: Self::Stored) -> i16;

    /// The even inputs, then the odd ones.
    fn quad(self, stored: [Self::Stored; 4]) -> [u32; 2];
}

impl Widening for ByteEncoding {
    type Stored = u8;

    const IS_SUMMED: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn one(self, stored: u8) -> i16 {
        self.unsigned(stored) as i16
    }

    #[cfg_attr(optimized, inline(always))]
    fn quad(self, stored: [u8; 4]) -> [u32; 2] {
        let word = u32::from_le_bytes(stored) ^ (u32::from(self.flip as u8) * 0x0101_0101);
        [word & 0x00FF_00FF, (word >> 8) & 0x00FF_00FF]
    }
}

#[derive(Clone, Copy)]
struct Shorts;

impl Widening for Shorts {
    type Stored = i16;

    const IS_SUMMED: bool = false;

    #[cfg_attr(optimized, inline(always))]
    fn one(self, stored: i16) -> i16 {
        stored
    }

    #[cfg_attr(optimized, inline(always))]
    fn quad(self, stored: [i16; 4]) -> [u32; 2] {
        bytemuck::must_cast([stored[0], stored[2], stored[1], stored[3]])
    }
}

/// Copies `len` adjacent inputs to their places in a window, from `index` on. Gives their sum if
/// they are bytes.
///
/// # Safety
///
/// They are readable, and `to` is the window's first word among quads that have those places.
#[cfg_attr(optimized, inline(always))]
unsafe fn copy_run<W: Widening, const PIXELS: usize>(
    widening: W,
    mut from: *const W::Stored,
    len: usize,
    to: *mut u32,
    mut index: usize,
) -> i32 {
    let end = index + len;
    let mut total = 0_i32;
    while index < end {
        let quad = to.wrapping_add(index / 4 * 2 * PIXELS);
        let whole_quads = (end - index) / 4;
        if index.is_multiple_of(4) && whole_quads > 0 {
            let mut quad = quad;
            for _ in 0..whole_quads {
                // SAFETY: the caller's promise.
                let [even, odd] = widening.quad(unsafe { from.cast::<[W::Stored; 4]>().read() });
                // SAFETY: the caller's promise.
                unsafe {
                    quad.write(even);
                    quad.add(PIXELS).write(odd);
                }
                if W::IS_SUMMED {
                    // The upper half of this product is the sum of both halves.
                    total = total.wrapping_add(((even + odd).wrapping_mul(0x1_0001) >> 16) as i32);
                }
                from = from.wrapping_add(4);
                quad = quad.wrapping_add(2 * PIXELS);
            }
            index += 4 * whole_quads;
        } else {
            // SAFETY: the caller's promise.
            let input = widening.one(unsafe { from.read() });
            let pair = quad.wrapping_add(index % 2 * PIXELS).cast::<i16>();
            // SAFETY: the caller's promise.
            unsafe { pair.add(index / 2 % 2).write(input) };
            if W::IS_SUMMED {
                total = total.wrapping_add(input.into());
            }
            from = from.wrapping_add(1);
            index += 1;
        }
    }
    total
}
