//! Convolutions and matrix products over `i8`, three pixels by two channels at a time, which is as much
//! as a Cortex-M's registers hold.

use super::finish::{Finish, Scaling};
use super::{Core, STRIP, Sliding};
use crate::kernels::product;
use crate::memory::{Memory, require};

/// Pixels in a tile.
pub(super) const PIXELS: usize = 3;

/// Two inputs less their zero point.
pub(super) type Pair = [i16; 2];

/// Four inputs of each pixel: first the even ones of all, then the odd ones.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(super) struct Quad(pub [[Pair; PIXELS]; 2]);

/// A layer that gathers each window, widened, into scratch space before it writes that pixel.
///
/// A window is a list of *runs* of adjacent bytes: one for each row, or with gaps one for each tap.
/// A run takes whole quads. A block is two channels, `a` and `b`, and has `[a0, b0, a2, b2, a1, b1, a3, b3]`
/// for each quad, with zeros past the end of a run.
#[derive(Clone, Copy, Debug)]
pub struct Gathered {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// Of the input.
    pub zero_point: i8,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// An arena offset.
    pub scratch: usize,
    /// What becomes of the sums.
    pub scaling: Scaling,
}

impl Gathered {
    /// The runs in each row of a window, and the bytes of each.
    pub fn runs(sliding: &Sliding) -> [usize; 2] {
        let (across, channels) = (&sliding.axes[1], sliding.channels[0]);
        if across.gap == 0 {
            [1, product([across.taps, channels])]
        } else {
            [across.taps, channels]
        }
    }

    /// The room that a layer needs.
    pub fn scratch_bytes(sliding: &Sliding) -> usize {
        product([Self::quads(sliding), size_of::<Quad>()])
    }

    fn quads(sliding: &Sliding) -> usize {
        let [runs, bytes] = Self::runs(sliding);
        product([sliding.axes[0].taps, runs, bytes.div_ceil(4)])
    }
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn run<C: Core>(layer: &Gathered, memory: &mut Memory<'_>) {
    let (sliding, quads) = (&layer.sliding, Gathered::quads(&layer.sliding));
    let ([down, across], channels) = (&sliding.axes, sliding.channels[1]);
    require(quads > 0);
    let windows = memory.aligned_target::<Quad>(layer.scratch, quads);
    let block_words = 2 + 2 * quads;
    let blocks = memory
        .table::<u32>(layer.blocks, product([channels.div_ceil(2), block_words]))
        .as_ptr();
    let input = sliding.source::<i8>(memory, 0);
    let finish = Finish::new(
        &layer.scaling,
        memory,
        sliding.output,
        sliding.output_len(),
        channels,
    );
    let ([runs, run_bytes], row_bytes) = (
        Gathered::runs(sliding),
        across.len.wrapping_mul(sliding.channels[0]),
    );
    let gather = Gather {
        rows: down.taps,
        runs,
        run_quads: run_bytes.div_ceil(4),
        steps: sliding.tap_steps(),
        padding: across.padding.wrapping_mul(sliding.channels[0]),
        row_bytes,
        zero_point: layer.zero_point,
    };

    let (mut sums, mut gathered, mut done, pixels) = ([[0; STRIP]; PIXELS], 0, 0, sliding.pixels());
    for image in 0..sliding.images {
        for y in 0..down.positions {
            let rows = down.inside(y);
            let row = input.wrapping_add(
                (image * down.len)
                    .wrapping_add(rows.pixel)
                    .wrapping_mul(row_bytes),
            );
            for x in 0..across.positions {
                let start = x
                    .wrapping_mul(across.stride)
                    .wrapping_mul(sliding.channels[0]);
                // SAFETY: `inside` gives rows of the checked input, and the scratch has a whole window.
                unsafe {
                    gather.window::<C>(row, &rows.taps, start, windows.cast::<Pair>().add(gathered))
                };
                gathered += 1;
                if gathered < PIXELS && done + gathered < pixels {
                    continue;
                }
                let mut channel = 0;
                while channel < channels {
                    let count = STRIP.min(channels - channel);
                    // SAFETY: the blocks, the scratch and the results were checked above. Nothing
                    // writes to the arena while `tile` holds the slice.
                    unsafe {
                        let windows = core::slice::from_raw_parts(windows, quads);
                        C::tile(
                            blocks.add(channel / 2 * block_words),
                            windows,
                            count,
                            &mut sums,
                        );
                        for (pixel, sums) in (done..done + gathered).zip(&sums) {
                            finish.store(sums, count, channel, pixel * channels + channel);
                        }
                    }
                    channel += count;
                }
                (done, gathered) = (done + gathered, 0);
            }
        }
    }
}

/// How a window is laid out in the input. Distances are in bytes.
struct Gather {
    rows: usize,
    runs: usize,
    run_quads: usize,
    /// From one row of the window to the next, and from one run to the next.
    steps: [usize; 2],
    /// Left of the image.
    padding: usize,
    row_bytes: usize,
    zero_point: i8,
}

impl Gather {
    /// Widens the window that starts `start` bytes into the padded rows. `row` is the start of the
    /// image's row under the first tap of `inside`.
    ///
    /// # Safety
    ///
    /// Those rows are readable. `to` is a pixel's place in the first of enough quads.
    #[inline(never)]
    unsafe fn window<C: Core>(
        &self,
        mut row: *const i8,
        inside: &core::ops::Range<usize>,
        start: usize,
        mut to: *mut Pair,
    ) {
        for tap in 0..self.rows {
            let (is_inside, mut start) = (inside.contains(&tap), start);
            for _ in 0..self.runs {
                // Left of the image this wraps, and so is past the row's end like what is right of it.
                let first = start.wrapping_sub(self.padding);
                let row_bytes = if is_inside { self.row_bytes } else { 0 };
                let end = to.wrapping_add(self.run_quads * 2 * PIXELS);
                // SAFETY: the caller's promise, and each read is tested against the row's length.
                unsafe {
                    if first <= row_bytes && 4 * self.run_quads <= row_bytes - first {
                        let mut from = row.add(first);
                        while to != end {
                            to = put(to, C::widen(from, self.zero_point));
                            from = from.add(4);
                        }
                    } else {
                        self.clipped::<C>(
                            core::ptr::slice_from_raw_parts(row, row_bytes),
                            first,
                            to..end,
                        );
                    }
                }
                (to, start) = (end, start.wrapping_add(self.steps[1]));
            }
            row = row.wrapping_add(if is_inside { self.steps[0] } else { 0 });
        }
    }

    /// A run that is not wholly inside its row.
    ///
    /// # Safety
    ///
    /// `row` is readable, and `to` spans a pixel's places in some quads.
    #[inline(never)]
    unsafe fn clipped<C: Core>(
        &self,
        row: *const [i8],
        mut at: usize,
        mut to: core::ops::Range<*mut Pair>,
    ) {
        let (len, row) = (row.len(), row.cast::<i8>());
        while to.start != to.end {
            // SAFETY: the caller's promise, and each read is tested against the row's length.
            unsafe {
                let one = |index: usize| match at.wrapping_add(index) {
                    at if at < len => i16::from(row.add(at).read()) - i16::from(self.zero_point),
                    _ => 0,
                };
                let pairs = match (at < len, at.wrapping_add(3) < len) {
                    (true, true) => C::widen(row.add(at), self.zero_point),
                    // A row of one or two bytes can hide between the ends.
                    (false, false) if len == 0 || len > 2 => [[0; 2]; 2],
                    _ => [[one(0), one(2)], [one(1), one(3)]],
                };
                to.start = put(to.start, pairs);
            }
            at = at.wrapping_add(4);
        }
    }
}

/// Writes a pixel's part of a quad, and returns its place in the next.
///
/// # Safety
///
/// `to` is that pixel's place in a writable quad.
#[cfg_attr(optimized, inline(always))]
unsafe fn put(to: *mut Pair, [even, odd]: [Pair; 2]) -> *mut Pair {
    // SAFETY: the caller's promise, and a quad is aligned for words.
    unsafe {
        to.cast::<u32>().write(bytemuck::must_cast(even));
        to.add(PIXELS).cast::<u32>().write(bytemuck::must_cast(odd));
    }
    to.wrapping_add(2 * PIXELS)
}
