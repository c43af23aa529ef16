//! Flattens a layer's loops over images, rows and columns into short tables of offsets, so that a
//! tile can span rows and images.

use core::ops::Range;

use bytemuck::cast;

use super::Conv;
use super::checked::CheckedConv;
use super::epilogue::Epilogue;
use super::product::Product;
use crate::kernels::{Extent, Grid, product};
use crate::simd::{LANES, Registers, Simd};

/// The most pixels in a run. Their inputs stay in the cache during one pass over the weights.
pub(super) const MAX_RUN: usize = 144;

/// The capacity of the tables of a run. The only other one is 1, for a layer with a single pixel.
const RUN_CAPACITY: usize = MAX_RUN + LANES;

/// Where some consecutive output pixels are, as byte offsets into their grids. In a run, the last
/// offset is repeated for a vector's length, so that a tile may overhang the end.
pub(super) struct Pixels<const CAPACITY: usize> {
    pub len: usize,
    pub input: [u32; CAPACITY],
    pub output: [u32; CAPACITY],
    pub residual: [u32; CAPACITY],
    /// The sum of each pixel's window times the weights' zero point, which the epilogue subtracts.
    pub zero_point_sums: [i32; CAPACITY],
}

impl Pixels<1> {
    /// The only pixel of a layer.
    pub const SINGLE: Self = Self {
        len: 1,
        input: [0],
        output: [0],
        residual: [0],
        zero_point_sums: [0],
    };
}

impl<const CAPACITY: usize> Pixels<CAPACITY> {
    /// How far the tallest tile may read the tables.
    #[cfg_attr(optimized, inline(always))]
    pub fn padded_len(&self) -> usize {
        const MAX_TILE_HEIGHT: usize = 8;
        CAPACITY.min(self.len + MAX_TILE_HEIGHT - 1)
    }
}

/// Goes through a part of a layer's pixels, a run at a time.
pub(super) struct Runs<'a> {
    /// The current run.
    pub pixels: Pixels<RUN_CAPACITY>,
    /// Of the whole layer, which is not empty.
    extent: Extent,
    input: &'a Grid,
    output: &'a Grid,
    residual: Option<&'a Grid>,
    /// The image, row and column of the next pixel.
    next: [usize; 3],
    /// The pixels of the part from that one on.
    remaining: usize,
    /// The length of each run but the last.
    run_len: usize,
}

impl<'a> Runs<'a> {
    /// Starts before the first run of a `part` of the pixels. A run has about `wanted_len` at most.
    #[cfg_attr(optimized, inline(always))]
    pub fn new<E: Epilogue>(layer: &'a Conv<E>, part: Range<usize>, wanted_len: usize) -> Self {
        Self {
            pixels: Pixels {
                len: 0,
                input: [0; RUN_CAPACITY],
                output: [0; RUN_CAPACITY],
                residual: [0; RUN_CAPACITY],
                zero_point_sums: [0; RUN_CAPACITY],
            },
            extent: layer.pixels,
            input: &layer.input,
            output: &layer.output,
            residual: layer.epilogue.residual(),
            next: position(part.start, layer.pixels),
            remaining: part.len(),
            run_len: balanced_run_len(part.len(), wanted_len),
        }
    }

    /// Moves on to the next run, or returns false if no pixel is left. All kinds of layer share one
    /// copy of this code.
    ///
    /// An offset past 4 GiB wraps to a smaller one, which is wrong but still inside the grid.
    #[cfg_attr(optimized, inline(always))]
    pub fn advance<S: Simd>(&mut self, simd: S) -> bool {
        let has_more = self.has_more();
        if has_more {
            simd.enter(
                #[cfg_attr(optimized, inline(always))]
                || self.fill_tables(simd),
            );
        }
        has_more
    }

    #[cfg_attr(optimized, inline(always))]
    fn has_more(&self) -> bool {
        let [image, _, _] = self.next;
        self.remaining > 0 && image < self.extent.images
    }

    /// Each iteration adds as many pixels of one row as the run has room for.
    #[cfg_attr(optimized, inline(always))]
    fn fill_tables<S: Simd>(&mut self, simd: S) {
        let Extent { rows, columns, .. } = self.extent;
        let mut len = 0;
        while len < self.run_len && self.has_more() {
            let first = self.next;
            let [image, row, column] = first;
            let room = self.run_len - len;
            let taken = (columns - column).min(room).min(self.remaining);
            let slots = len..len + taken;
            let pixels = &mut self.pixels;
            fill(simd, &mut pixels.input, slots.clone(), self.input, first);
            fill(simd, &mut pixels.output, slots.clone(), self.output, first);
            if let Some(residual) = self.residual {
                fill(simd, &mut pixels.residual, slots, residual, first);
            }
            len += taken;
            self.remaining -= taken;
            self.next = if column + taken < columns {
                [image, row, column + taken]
            } else if row + 1 < rows {
                [image, row + 1, 0]
            } else {
                [image + 1, 0, 0]
            };
        }
        let pixels = &mut self.pixels;
        pixels.len = len;
        for table in [&mut pixels.input, &mut pixels.output, &mut pixels.residual] {
            let last = table[len - 1];
            table[len..][..LANES].fill(last);
        }
    }
}

impl<P: Product, E: Epilogue> CheckedConv<'_, P, E> {
    /// Cuts the layer into runs of whole rows, for `compute_rows`, and applies any late activation.
    /// The rows of all images are numbered in one sequence.
    ///
    /// # Safety
    ///
    /// `compute_rows` writes only the pixels of its rows.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn for_runs_of_rows<S: Simd>(&self, simd: S, compute_rows: impl Fn(Range<usize>)) {
        /// Neighbouring rows share most of their input.
        const MIN_ROWS: usize = 4;

        let Extent {
            images,
            rows,
            columns,
        } = self.layer.pixels;
        let run_len = if const { matches!(S::REGISTERS, Registers::Many) } {
            MAX_RUN / E::ELEMENT_BYTES
        } else {
            MAX_RUN
        };
        let rows_per_run = run_len.div_ceil(columns).max(MIN_ROWS);
        let compute = |part: Range<usize>| {
            for first in part.clone().step_by(rows_per_run) {
                let end = part.end.min(first + rows_per_run);
                compute_rows(first..end);
                if const { E::HAS_ACTIVATIONS } && self.late_activation().is_some() {
                    let mut runs = Runs::new(self.layer, first * columns..end * columns, MAX_RUN);
                    while runs.advance(simd) {
                        // SAFETY: the offsets come from this layer's grids.
                        unsafe { self.activate(simd, &runs.pixels) };
                    }
                }
            }
        };
        // SAFETY: a part is a range of rows, and only their pixels are written.
        unsafe { self.split_between_threads(product([images, rows]), compute) };
    }
}

/// The image, row and column of the pixel with this index.
#[inline]
fn position(index: usize, extent: Extent) -> [usize; 3] {
    // Divisions would show in the time of a tiny layer.
    if index == 0 {
        return [0; 3];
    }
    let row = index / extent.columns;
    [row / extent.rows, row % extent.rows, index % extent.columns]
}

/// The length that cuts `len` pixels into nearly equal runs, of about `wanted_len` at most.
#[inline]
fn balanced_run_len(len: usize, wanted_len: usize) -> usize {
    /// Every tile height divides it.
    const WHOLE_TILES: usize = 24;

    if len <= wanted_len {
        return len.min(MAX_RUN);
    }
    let runs = len.div_ceil(wanted_len);
    let run_len = len.div_ceil(runs);
    run_len.next_multiple_of(WHOLE_TILES).min(MAX_RUN)
}

/// Writes the offsets of neighbouring pixels, from the one at `first` on, to some `slots` of a
/// table. It writes whole vectors, so offsets that lie outside the grid may follow those slots.
#[cfg_attr(optimized, inline(always))]
fn fill<S: Simd>(
    simd: S,
    table: &mut [u32; RUN_CAPACITY],
    slots: Range<usize>,
    grid: &Grid,
    first: [usize; 3],
) {
    const LANE_NUMBERS: [i32; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

    let stride = grid.strides.pixel as i32;
    let distances = simd.multiply(simd.vector(cast(LANE_NUMBERS)), simd.splat(stride));
    let mut offsets = simd.add(simd.splat(grid.offset(first) as i32), distances);
    let mut start = slots.start;
    while start < slots.end {
        table[start..][..LANES].copy_from_slice(&cast::<_, [u32; LANES]>(simd.bytes(offsets)));
        offsets = simd.add(offsets, simd.splat(stride.wrapping_mul(LANES as i32)));
        start += LANES;
    }
}
