//! Convolutions and matrix products over `i8`, three pixels by two channels at a time, which is as
//! much as a Cortex-M's registers hold.

use core::ops::Range;
use core::{ptr, slice};

use super::finish::{Finish, Scaling};
use super::shared::Corrections;
use super::sliding::TapSteps;
use super::{Core, STRIP, Sliding, Strip};
use crate::kernels::product;
use crate::memory::{Memory, require};

/// The pixels whose sums are computed together.
pub(super) const TILE_PIXELS: usize = 3;

const BLOCK_CHANNELS: usize = 2;

/// Two inputs less their zero point.
pub(super) type Pair = [i16; 2];

/// A quad of each pixel of a tile: first the even inputs of all pixels, then the odd ones.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(super) struct TileQuad(pub [[Pair; TILE_PIXELS]; 2]);

/// A layer that gathers each window into scratch space, as `i16`, before it writes that pixel.
///
/// A window is a list of *runs* of adjacent bytes: one for each row, or with dilation one for each
/// tap. A run is padded to whole quads. A block is two channels, `a` and `b`, and has
/// `[a0, b0, a2, b2, a1, b1, a3, b3]` for each quad, with zeros past the end of a run.
#[derive(Clone, Copy, Debug)]
pub struct Gathered {
    /// Where the windows and the results are.
    pub sliding: Sliding,
    /// The input's zero point.
    pub zero_point: i8,
    /// The offset among the constants of the first block.
    pub blocks: usize,
    /// The arena offset of [`Gathered::scratch_bytes`].
    pub scratch: usize,
    /// How sums become bytes.
    pub scaling: Scaling,
}

impl Gathered {
    /// The length of each run of a window.
    pub fn run_bytes(sliding: &Sliding) -> usize {
        if sliding.across.gap == 0 {
            product([sliding.across.taps, sliding.input_channels])
        } else {
            sliding.input_channels
        }
    }

    /// The room for the windows of one tile.
    pub fn scratch_bytes(sliding: &Sliding) -> usize {
        product([Self::window_quads(sliding), size_of::<TileQuad>()])
    }

    fn runs_per_row(sliding: &Sliding) -> usize {
        if sliding.across.gap == 0 {
            1
        } else {
            sliding.across.taps
        }
    }

    fn window_quads(sliding: &Sliding) -> usize {
        let run_quads = Self::run_bytes(sliding).div_ceil(4);
        product([sliding.down.taps, Self::runs_per_row(sliding), run_quads])
    }
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn run<C: Core>(layer: &Gathered, corrections: Option<usize>, memory: &mut Memory<'_>) {
    let sliding = &layer.sliding;
    let Sliding { down, across, .. } = sliding;
    let tile = Tile::new::<C>(layer, corrections, memory);
    let input = sliding.source::<i8>(memory, 0);
    let gather = Gather::new(layer);

    let pixels = sliding.output_pixels();
    let mut sums = [[0; STRIP]; TILE_PIXELS];
    // The pixels that are written, and those after them whose windows wait in the scratch space.
    let mut done = 0;
    let mut gathered = 0;
    for image in 0..sliding.images {
        for y in 0..down.positions {
            let rows = down.clip(y);
            let first_row = (image * down.len).wrapping_add(rows.pixel);
            let row = input.wrapping_add(first_row.wrapping_mul(gather.row_bytes));
            for x in 0..across.positions {
                let column = x.wrapping_mul(across.stride);
                let start = column.wrapping_mul(sliding.input_channels);
                // SAFETY: `clip` gives rows of the checked input, and the scratch space has room
                // for the window of each pixel of a tile.
                unsafe {
                    let to = tile.windows.cast::<Pair>().add(gathered);
                    gather.window::<C>(row, &rows.taps, start, to);
                }
                gathered += 1;
                if gathered == TILE_PIXELS || done + gathered >= pixels {
                    // SAFETY: these are pixels of the result.
                    unsafe { tile.compute::<C>(done..done + gathered, &mut sums) };
                    done += gathered;
                    gathered = 0;
                }
            }
        }
    }
}

/// The checked memory that a tile's sums come from and go to.
struct Tile<'a> {
    windows: *mut TileQuad,
    window_quads: usize,
    blocks: *const u32,
    block_words: usize,
    channels: usize,
    corrections: Corrections<'a>,
    finish: Finish<'a>,
}

impl<'a> Tile<'a> {
    #[cfg_attr(optimized, inline(always))]
    fn new<C: Core>(layer: &'a Gathered, corrections: Option<usize>, memory: &Memory<'a>) -> Self {
        let sliding = &layer.sliding;
        let channels = sliding.output_channels;
        let window_quads = Gathered::window_quads(sliding);
        require(window_quads > 0);
        let windows = memory.aligned_target(layer.scratch, window_quads);
        let block_words = C::block_words(BLOCK_CHANNELS, window_quads);
        let words = product([channels.div_ceil(BLOCK_CHANNELS), block_words]);
        let len = sliding.output_len();
        Self {
            windows,
            window_quads,
            blocks: memory.table(layer.blocks, words).as_ptr(),
            block_words,
            channels,
            corrections: Corrections::new(corrections, channels, memory),
            finish: Finish::new(&layer.scaling, memory, sliding.output, len, channels),
        }
    }

    /// Writes every channel of the pixels whose windows have been gathered.
    ///
    /// # Safety
    ///
    /// `pixels` are among those of the result.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute<C: Core>(&self, pixels: Range<usize>, sums: &mut [Strip; TILE_PIXELS]) {
        let mut channel = 0;
        while channel < self.channels {
            let count = STRIP.min(self.channels - channel);
            // SAFETY: `new` checked the blocks, the scratch space and the results. Nothing writes
            // to the arena while `conv_sums` holds the slice.
            unsafe {
                let windows = slice::from_raw_parts(self.windows, self.window_quads);
                let blocks = self.blocks.add(channel / BLOCK_CHANNELS * self.block_words);
                C::conv_sums(blocks, windows, count, sums);
                for (pixel, strip) in pixels.clone().zip(&mut *sums) {
                    self.corrections.apply(strip, channel);
                    let index = pixel * self.channels + channel;
                    self.finish.store(strip, count, channel, index);
                }
            }
            channel += count;
        }
    }
}

/// How a window is laid out in the input.
struct Gather {
    window_rows: usize,
    runs_per_row: usize,
    run_quads: usize,
    /// The bytes from one row of the window to the next, and from one run to the next.
    steps: TapSteps,
    /// The bytes of padding left of the image.
    padding: usize,
    /// The bytes of a row of the image.
    row_bytes: usize,
    zero_point: i8,
}

impl Gather {
    #[cfg_attr(optimized, inline(always))]
    fn new(layer: &Gathered) -> Self {
        let sliding = &layer.sliding;
        Self {
            window_rows: sliding.down.taps,
            runs_per_row: Gathered::runs_per_row(sliding),
            run_quads: Gathered::run_bytes(sliding).div_ceil(4),
            steps: sliding.tap_steps(),
            padding: sliding.across.padding.wrapping_mul(sliding.input_channels),
            row_bytes: sliding.across.len.wrapping_mul(sliding.input_channels),
            zero_point: layer.zero_point,
        }
    }

    /// Widens the window that starts `start` bytes into the padded rows. `inside` has the rows of
    /// the window that are inside the image, and `row` is the start of the first of those.
    ///
    /// # Safety
    ///
    /// Those rows are readable. `to` is a pixel's place in the first of enough quads.
    #[inline(never)]
    unsafe fn window<C: Core>(
        &self,
        mut row: *const i8,
        inside: &Range<usize>,
        start: usize,
        mut to: *mut Pair,
    ) {
        for window_row in 0..self.window_rows {
            let is_inside = inside.contains(&window_row);
            let mut run_start = start;
            for _ in 0..self.runs_per_row {
                // Left of the image this wraps, so one comparison finds the padding on both sides.
                let first = run_start.wrapping_sub(self.padding);
                let row_bytes = if is_inside { self.row_bytes } else { 0 };
                let end = to.wrapping_add(self.run_quads * 2 * TILE_PIXELS);
                // SAFETY: the caller's promise, and each read is tested against the row's length.
                unsafe {
                    if first <= row_bytes && 4 * self.run_quads <= row_bytes - first {
                        let mut from = row.add(first);
                        while to != end {
                            to = write_quad(to, C::widen(from, self.zero_point));
                            from = from.add(4);
                        }
                    } else {
                        let row = ptr::slice_from_raw_parts(row, row_bytes);
                        self.clipped_run::<C>(row, first, to..end);
                    }
                }
                to = end;
                run_start = run_start.wrapping_add(self.steps.across);
            }
            row = row.wrapping_add(if is_inside { self.steps.down } else { 0 });
        }
    }

    /// Widens a run that starts at byte `at` and is not wholly inside its row.
    ///
    /// # Safety
    ///
    /// `row` is readable, and `to` spans a pixel's places in some quads.
    #[inline(never)]
    unsafe fn clipped_run<C: Core>(
        &self,
        row: *const [i8],
        mut at: usize,
        mut to: Range<*mut Pair>,
    ) {
        let len = row.len();
        let row = row.cast::<i8>();
        while to.start != to.end {
            // SAFETY: the caller's promise, and each read is tested against the row's length.
            unsafe {
                let input = |index: usize| match at.wrapping_add(index) {
                    at if at < len => i16::from(row.add(at).read()) - i16::from(self.zero_point),
                    _ => 0,
                };
                let starts_inside = at < len;
                let ends_inside = at.wrapping_add(3) < len;
                let pairs = match (starts_inside, ends_inside) {
                    (true, true) => C::widen(row.add(at), self.zero_point),
                    // A row of one or two bytes could lie between the quad's two ends.
                    (false, false) if len == 0 || len > 2 => [[0; 2]; 2],
                    _ => [[input(0), input(2)], [input(1), input(3)]],
                };
                to.start = write_quad(to.start, pairs);
            }
            at = at.wrapping_add(4);
        }
    }
}

/// Writes a pixel's part of a [`TileQuad`], and returns its place in the next.
///
/// # Safety
///
/// `to` is that pixel's place in a writable quad.
#[cfg_attr(optimized, inline(always))]
unsafe fn write_quad(to: *mut Pair, [even, odd]: [Pair; 2]) -> *mut Pair {
    // SAFETY: the caller's promise, and a quad is aligned for words.
    unsafe {
        to.cast::<u32>().write(bytemuck::must_cast(even));
        to.add(TILE_PIXELS)
            .cast::<u32>()
            .write(bytemuck::must_cast(odd));
    }
    to.wrapping_add(2 * TILE_PIXELS)
}
