//! Bilinear resizing, one axis after the other. A row of the input is stretched once, into scratch
//! space, and each row of the result blends two such rows. That blend is over contiguous elements,
//! however few the channels are.

use super::float_math::Floats;
use super::{Extent, Grid, product};
use crate::memory::{Memory, Place, require};
use crate::simd::{self, LANES, Narrowing, Simd, SimdTask, VECTOR_BYTES};

/// What a row or a column of the result reads: two offsets in pixels, and the weight of the second.
/// That weight is the bits of an `f32`, or for bytes has [`Resize::WEIGHT_BITS`] fraction bits.
pub type Neighbours = [u32; 3];

/// Each pixel of the result is a weighted sum of four. Bytes are rounded once, with ties away from
/// zero.
#[derive(Clone, Copy, Debug)]
pub struct Resize {
    /// Dense images. Up to a vector past them is read.
    pub input: Place,
    /// The pixels of one of them.
    pub input_pixels: usize,
    /// The result, with contiguous rows.
    pub output: Grid,
    /// Of the result.
    pub pixels: Extent,
    /// The elements of a pixel.
    pub channels: usize,
    /// The offset among the constants of the [`Neighbours`] of each row, and then of each column.
    pub table: usize,
    /// The arena offset of [`Resize::scratch_bytes`].
    pub scratch: usize,
    /// Whether bytes are `u8`.
    pub is_unsigned: bool,
}

impl Resize {
    /// The greatest offset in an image that these `rows` and `columns` read.
    pub fn farthest_pixel(rows: &[Neighbours], columns: &[Neighbours]) -> u64 {
        let farthest = |table: &[Neighbours]| {
            let offsets = table.iter().map(|&[first, second, _]| first.max(second));
            u64::from(offsets.fold(0, u32::max))
        };
        farthest(rows) + farthest(columns)
    }

    /// The fraction bits of a weight for bytes.
    pub const WEIGHT_BITS: i32 = 10;

    /// Room for two stretched rows of `len` elements.
    pub fn scratch_bytes(len: usize) -> usize {
        // Stretching writes whole vectors, and blending bytes reads four at a time.
        let padded_len = len.saturating_add(2 * VECTOR_BYTES) / VECTOR_BYTES * VECTOR_BYTES;
        product([2, padded_len, size_of::<i32>()])
    }
}

/// Runs a [`Resize`] of floats.
pub fn resize_f32(layer: &Resize, memory: &mut Memory<'_>) {
    simd::run(Checked::<4>::new(layer, memory));
}

/// Runs a [`Resize`] of bytes.
pub fn resize_8bit(layer: &Resize, memory: &mut Memory<'_>) {
    simd::run(Checked::<1>::new(layer, memory));
}

/// A layer whose extents and tables have been checked. Its elements have `SIZE` bytes.
struct Checked<'a, const SIZE: usize> {
    layer: Resize,
    input: *const u8,
    output: *mut u8,
    /// Room for a stretched row each.
    lines: [*mut u8; 2],
    rows: &'a [Neighbours],
    columns: &'a [Neighbours],
}

impl<const SIZE: usize> SimdTask for Checked<'_, SIZE> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let layer = self.layer;
        for image in 0..layer.pixels.images {
            // The offset of the row that each line holds.
            let mut held = [None; 2];
            let mut lines = self.lines;
            for (row, &[top, bottom, weight]) in self.rows.iter().enumerate() {
                if held[1] == Some(top) && held[0] != Some(top) {
                    held.swap(0, 1);
                    lines.swap(0, 1);
                }
                for (line, wanted) in [top, bottom].into_iter().enumerate() {
                    let is_needed = line == 0 || bottom != top;
                    if is_needed && held[line].replace(wanted) != Some(wanted) {
                        let first_pixel = image * layer.input_pixels + wanted as usize;
                        // SAFETY: that is where a row of the table starts, and `line` is a line.
                        unsafe { self.stretch(simd, first_pixel, lines[line]) };
                    }
                }
                let blended = [lines[0], lines[usize::from(bottom != top)]];
                // SAFETY: `new` checked each row of the result.
                unsafe {
                    let to = self.output.add(layer.output.offset([image, row, 0]));
                    self.blend(simd, blended, weight, to);
                }
            }
        }
    }
}

impl<'a, const SIZE: usize> Checked<'a, SIZE> {
    fn new(&layer: &Resize, memory: &mut Memory<'a>) -> Self {
        let pixels = layer.pixels;
        let table = memory.table(layer.table, pixels.rows.saturating_add(pixels.columns));
        let (rows, columns) = table.split_at(pixels.rows);
        require(Resize::farthest_pixel(rows, columns) < layer.input_pixels as u64);

        let input_bytes = product([pixels.images, layer.input_pixels, layer.channels, SIZE]);
        let len = product([pixels.columns, layer.channels]);
        let row_starts = Extent {
            columns: 1,
            ..pixels
        };
        let scratch_bytes = Resize::scratch_bytes(len);
        let scratch = memory.target(layer.scratch, scratch_bytes);
        Self {
            layer,
            input: memory.source(layer.input, input_bytes.saturating_add(VECTOR_BYTES)),
            output: layer
                .output
                .target(memory, row_starts, product([len, SIZE])),
            lines: [scratch, scratch.wrapping_add(scratch_bytes / 2)],
            rows,
            columns,
        }
    }

    /// Interpolates between the columns of a row. What a vector writes past its pixel, the next pixel
    /// overwrites.
    ///
    /// # Safety
    ///
    /// A row of the table starts at `first_pixel` of the input, and `line` is one of the lines.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn stretch<S: Simd>(&self, simd: S, first_pixel: usize, line: *mut u8) {
        let channels = self.layer.channels;
        for (column, &[left, right, weight]) in self.columns.iter().enumerate() {
            let mut channel = 0;
            while channel < channels {
                let offset = |pixel: u32| (first_pixel + pixel as usize) * channels + channel;
                // SAFETY: `new` checked the farthest pixel and a vector past it, and a line ends in
                // a spare vector.
                unsafe {
                    let left = self.load(simd, offset(left));
                    let right = self.load(simd, offset(right));
                    let between = Self::between(simd, left, right, weight);
                    let to = line.add((column * channels + channel) * size_of::<i32>());
                    simd.store(to, between, 0..VECTOR_BYTES, VECTOR_BYTES);
                }
                channel += LANES;
            }
        }
    }

    /// # Safety
    ///
    /// The input has an element with this index.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(&self, simd: S, index: usize) -> S::Vector {
        // SAFETY: `new` checked a vector past the last element.
        let bytes = unsafe {
            let from = self.input.add(index * SIZE);
            if SIZE > 1 {
                return simd.load(from);
            }
            from.cast::<[u8; LANES]>().read()
        };
        if self.layer.is_unsigned {
            simd.widen_unsigned(bytes)
        } else {
            simd.widen(bytes)
        }
    }

    /// Integers gain the fraction bits of the weight.
    #[cfg_attr(optimized, inline(always))]
    fn between<S: Simd>(simd: S, first: S::Vector, second: S::Vector, weight: u32) -> S::Vector {
        let weights = simd.splat(weight.cast_signed());
        if SIZE == 1 {
            let step = simd.multiply(simd.sub(second, first), weights);
            let start = simd.shift_left(first, simd.splat(Resize::WEIGHT_BITS));
            return simd.add(start, step);
        }
        let first = Floats::new(simd, [first]);
        let [start] = (first * first.constant(1.0 - f32::from_bits(weight))).vectors;
        simd.multiply_add(start, second, weights)
    }

    /// Writes a row of the result.
    ///
    /// # Safety
    ///
    /// `lines` are among the lines, and `to` has the bytes of a row.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn blend<S: Simd>(&self, simd: S, lines: [*mut u8; 2], weight: u32, to: *mut u8) {
        let row_bytes = self.columns.len() * self.layer.channels * SIZE;
        let mut done = 0;
        while done < row_bytes {
            let mut blended = [simd.splat(0); 4];
            unrolled!(index < 4 => if index * SIZE < 4 {
                let offset = done * (4 / SIZE) + index * VECTOR_BYTES;
                // SAFETY: a line ends in four spare vectors.
                let [top, bottom] = unsafe {
                    [simd.load(lines[0].add(offset)), simd.load(lines[1].add(offset))]
                };
                blended[index] = Self::between(simd, top, bottom, weight);
            });
            let results = if SIZE == 1 {
                self.rounded(simd, blended)
            } else {
                blended[0]
            };
            // SAFETY: the caller's promise.
            unsafe { simd.store(to.add(done), results, 0..VECTOR_BYTES, row_bytes - done) };
            done += VECTOR_BYTES;
        }
    }

    /// Sums with the fraction bits of two weights, as bytes.
    #[cfg_attr(optimized, inline(always))]
    fn rounded<S: Simd>(&self, simd: S, mut sums: [S::Vector; 4]) -> S::Vector {
        const BITS: i32 = 2 * Resize::WEIGHT_BITS;

        unrolled!(index < 4 => {
            let sign = simd.shift_right(sums[index], simd.splat(31));
            let half = simd.add(sign, simd.splat(1 << (BITS - 1)));
            sums[index] = simd.shift_right(simd.add(sums[index], half), simd.splat(BITS));
        });
        let is_unsigned = self.layer.is_unsigned;
        let narrowing = Narrowing {
            zero_point: if is_unsigned { i8::MIN } else { 0 },
            low: i8::MIN,
            high: i8::MAX,
            flip: if is_unsigned { 0x80 } else { 0 },
        };
        simd.narrow(sums, narrowing)
    }
}
