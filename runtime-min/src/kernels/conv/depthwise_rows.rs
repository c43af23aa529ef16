//! Depthwise layers of floats, whose neighbouring windows share columns.
//!
//! The general loop loads an input for each product, which is more than a core can load. Here a
//! tile is neighbouring pixels of one row. For each row of the window, it holds the weights in
//! registers, and loads each input once for all of the pixels that read it. A CPU with few registers
//! takes half a panel at a time.

use core::ops::Range;

use super::FloatEpilogue;
use super::checked::CheckedConv;
use super::epilogue::{Destination, Epilogue};
use super::product::DepthwiseFloats;
use crate::kernels::product;
use crate::simd::{Registers, Simd, SimdTask, VECTOR_BYTES};

/// Takes any depthwise layer of floats, and picks the loop that suits it.
pub(super) struct FloatKernel<'a>(pub CheckedConv<'a, DepthwiseFloats, FloatEpilogue>);

impl SimdTask for FloatKernel<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        const MIN_COLUMNS_TO_SLIDE: usize = 4;

        let Self(conv) = self;
        // Sliding keeps all nine vectors of weights in registers.
        if const { matches!(S::REGISTERS, Registers::Many) }
            && let Some(stride) = conv.sliding_stride()
            && conv.layer.pixels.columns >= MIN_COLUMNS_TO_SLIDE
        {
            conv.slide(simd, stride);
        } else if const { matches!(S::REGISTERS, Registers::Many | Registers::Few) }
            && let Some(compute_rows) = conv.row_loop::<S>()
        {
            // SAFETY: `row_loop` chose it for this layer, and it writes only those rows.
            unsafe { conv.for_runs_of_rows(simd, |rows| compute_rows(&conv, simd, rows)) };
        } else {
            conv.run(simd);
        }
    }
}

type Layer<'a> = CheckedConv<'a, DepthwiseFloats, FloatEpilogue>;

/// Computes some rows.
type RowLoop<'a, S> = unsafe fn(&Layer<'a>, S, Range<usize>);

impl<'a> Layer<'a> {
    /// The loop for this layer's window, if there is one.
    #[cfg_attr(optimized, inline(always))]
    fn row_loop<S: Simd>(&self) -> Option<RowLoop<'a, S>> {
        let columns = self.layer.pixels.columns;
        if self.layer.epilogue.residual.is_some() {
            return None;
        }
        // The last tile of a row overlaps the one before, so each length wastes some time. Each
        // also adds to the time of a first build.
        macro_rules! with_tile {
            (width: $width:literal, stride: $stride:literal, lengths: $($len:literal),*) => {{
                let loops = [$(($len, Self::compute_rows::<S, $width, $stride, $len> as RowLoop<'a, S>)),*];
                let fitting = loops.into_iter().filter(|&(len, _)| len <= columns);
                let best = fitting.min_by_key(|&(len, _)| columns.div_ceil(len) * (len + 1));
                best.map(|(_, compute_rows)| compute_rows)
            }};
        }
        match self.width_and_stride()? {
            (3, 1) if const { matches!(S::REGISTERS, Registers::Few) } => {
                with_tile!(width: 3, stride: 1, lengths: 8, 7, 6)
            }
            (3, 2) if const { matches!(S::REGISTERS, Registers::Few) } => {
                with_tile!(width: 3, stride: 2, lengths: 8, 6)
            }
            (5, 1) => with_tile!(width: 5, stride: 1, lengths: 8, 7),
            (5, 2) => with_tile!(width: 5, stride: 2, lengths: 7),
            (7, 1) => with_tile!(width: 7, stride: 1, lengths: 7),
            _ => None,
        }
    }

    /// Both are in columns of the window. Present if the taps are rows of evenly spaced columns, and
    /// the next window starts at one of those.
    fn width_and_stride(&self) -> Option<(usize, usize)> {
        let column_step = self.taps.get(1)?.checked_sub(self.taps[0])?;
        let is_step = |tap: &u32, next: &u32| tap.checked_add(column_step) == Some(*next);
        let width = self.taps.chunk_by(is_step).next()?.len();
        let is_grid = self.taps.chunk_by(is_step).all(|row| row.len() == width);
        let window_step = self.layer.input.strides.pixel;
        let stride =
            (1..=2).find(|&stride| product([stride, column_step as usize]) == window_step)?;
        is_grid.then_some((width, stride))
    }

    /// Computes some `rows`, in tiles of `TILE` pixels.
    ///
    /// # Safety
    ///
    /// The layer has this `WIDTH` and `STRIDE`, these rows and at least `TILE` columns.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute_rows<S: Simd, const WIDTH: usize, const STRIDE: usize, const TILE: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
    ) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                // SAFETY: the caller's promise.
                unsafe {
                    if const { matches!(S::REGISTERS, Registers::Many) } {
                        self.compute_parts::<S, WIDTH, STRIDE, TILE, false>(simd, rows);
                    } else {
                        self.compute_parts::<S, WIDTH, STRIDE, TILE, true>(simd, rows);
                    }
                }
            },
        );
    }

    /// The same a panel at a time, or with `HALF` half a panel.
    ///
    /// # Safety
    ///
    /// As for [`Self::compute_rows`].
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute_parts<
        S: Simd,
        const WIDTH: usize,
        const STRIDE: usize,
        const TILE: usize,
        const HALF: bool,
    >(
        &self,
        simd: S,
        rows: Range<usize>,
    ) {
        // Local copies, since LLVM has to assume that a tile's stores change the originals.
        let layer = *self.layer;
        let epilogue = FloatEpilogue {
            residual: None,
            ..layer.epilogue
        };
        let output_offsets: [u32; TILE] =
            core::array::from_fn(|pixel| (pixel * layer.output.strides.pixel) as u32);
        let destination = Destination {
            output_offsets: &output_offsets,
            ..self.destination(0)
        };
        let pixel_bytes = destination.room;
        let window = Window {
            taps: self.taps,
            column_step: layer.input.strides.pixel / STRIDE,
            headers: self.headers,
            panels: self.panels,
        };
        let input = self.input;
        let columns = layer.pixels.columns;

        // A tile goes through a group of channels, and then down, where it finds most of its input in
        // the first cache. A smaller group would use only some of that cache's sets.
        let group_bytes = if WIDTH == 3 { 512 } else { 128 };
        for first in (0..pixel_bytes).step_by(group_bytes) {
            let group = first..pixel_bytes.min(first + group_bytes);
            for column in (0..columns).step_by(TILE) {
                let column = column.min(columns - TILE);
                for [image, row] in layer.pixels.positions(rows.clone()) {
                    let input = input.wrapping_add(layer.input.offset([image, row, column]));
                    let output = destination
                        .output
                        .wrapping_add(layer.output.offset([image, row, column]));
                    let mut start = group.start;
                    while start < group.end {
                        let to = Destination {
                            output,
                            ..destination
                        }
                        .after(start);
                        // SAFETY: the row has `TILE` pixels from this column on. At each of those,
                        // `CheckedConv::new` checked the output, and whole panels at every tap.
                        unsafe {
                            let sums =
                                window.sums::<S, WIDTH, STRIDE, TILE, HALF>(simd, input, start);
                            epilogue.finish_in_registers::<S, TILE, 1, HALF>(simd, &(), sums, to);
                        }
                        start += VECTOR_BYTES >> u8::from(HALF);
                    }
                }
            }
        }
    }
}

/// What the tiles multiply.
struct Window<'a> {
    taps: &'a [u32],
    /// The bytes from one column of input to the next.
    column_step: usize,
    headers: *const u8,
    panels: *const u8,
}

impl Window<'_> {
    /// The sums of `TILE` pixels, for the part of a panel that begins at byte `start` of a pixel.
    ///
    /// # Safety
    ///
    /// That panel and its header are readable. So is that part at each tap of `TILE` windows, the
    /// first of which is at `input`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<
        S: Simd,
        const WIDTH: usize,
        const STRIDE: usize,
        const TILE: usize,
        const HALF: bool,
    >(
        &self,
        simd: S,
        input: *const u8,
        start: usize,
    ) -> [[S::Vector; 1]; TILE] {
        // SAFETY: the caller's promise. Each column that is loaded is a tap of one of the windows.
        unsafe {
            let bias = simd.load_part::<HALF>(self.headers.add(start));
            let mut sums = [[bias]; TILE];
            let in_panel = start % VECTOR_BYTES;
            let mut next_weights = self
                .panels
                .add((start - in_panel) * self.taps.len() + in_panel);
            for row in self.taps.as_chunks::<WIDTH>().0 {
                let mut weights = [bias; WIDTH];
                unrolled!(x < WIDTH => {
                    weights[x] = simd.load_part::<HALF>(next_weights.add(x * VECTOR_BYTES));
                });
                next_weights = next_weights.wrapping_add(WIDTH * VECTOR_BYTES);

                let mut next_input = input.add(start + row[0] as usize);
                unrolled!(
                    column in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18]
                        < (TILE - 1) * STRIDE + WIDTH => {
                        let value = simd.load_part::<HALF>(next_input);
                        next_input = next_input.wrapping_add(self.column_step);
                        add_column::<S, WIDTH, STRIDE, TILE>(simd, &mut sums, &weights, column, value);
                    }
                );
            }
            sums
        }
    }
}

/// Adds the input in one `column` of a tile to the sum of each pixel whose window holds it.
#[cfg_attr(optimized, inline(always))]
fn add_column<S: Simd, const WIDTH: usize, const STRIDE: usize, const TILE: usize>(
    simd: S,
    sums: &mut [[S::Vector; 1]; TILE],
    weights: &[S::Vector; WIDTH],
    column: usize,
    input: S::Vector,
) {
    unrolled!(x < WIDTH => {
        let start = column.wrapping_sub(x);
        if start.is_multiple_of(STRIDE) && let Some([sum]) = sums.get_mut(start / STRIDE) {
            *sum = simd.multiply_add(*sum, input, weights[x]);
        }
    });
}
