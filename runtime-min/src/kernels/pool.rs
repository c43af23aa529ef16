//! Maximum and average over a sliding window, 16 channels at a time.

use core::marker::PhantomData;
use core::ops::Range;

use bytemuck::cast;

use super::{Extent, Grid, Strides, product};
use crate::memory::{Memory, Place};
use crate::scalar::sums::{LONGEST_PLAIN_SUM, SUM_BLOCK, Totals};
use crate::simd::{self, LANES, Narrowing, Simd, SimdTask};

/// A pooling layer over images. Padding counts for nothing.
#[derive(Clone, Copy, Debug)]
pub struct Pool<T> {
    /// Read up to 15 elements past its end.
    pub input: Place,
    /// The bytes from one image and from one row of the input to the next, unless it is dense. Only
    /// this file's kernels take them.
    pub pitches: Option<[usize; 2]>,
    /// An arena offset.
    pub output: usize,
    /// The number of images.
    pub images: usize,
    /// How the window moves down the rows.
    pub vertical: PoolAxis,
    /// How it moves along a row.
    pub horizontal: PoolAxis,
    /// The elements of a pixel.
    pub channels: usize,
    /// The least and the greatest result.
    pub clamp: [T; 2],
}

/// One axis of a [`Pool`], in pixels.
#[derive(Clone, Copy, Debug)]
pub struct PoolAxis {
    /// The length of the input.
    pub input_len: usize,
    /// The length of the output.
    pub output_len: usize,
    /// The length of the window.
    pub window: usize,
    /// How far it moves.
    pub stride: usize,
    /// How far the first window starts outside the image.
    pub padding: usize,
}

impl<T> Pool<T> {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn input_pixels(&self) -> Extent {
        Extent {
            images: self.images,
            rows: self.vertical.input_len,
            columns: self.horizontal.input_len,
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn output_pixels(&self) -> Extent {
        Extent {
            images: self.images,
            rows: self.vertical.output_len,
            columns: self.horizontal.output_len,
        }
    }
}

impl PoolAxis {
    /// The pixels of the input in the window of the output's pixel `index`.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn covered(&self, index: usize) -> Range<usize> {
        let padded_start = index.saturating_mul(self.stride);
        let padded_end = padded_start.saturating_add(self.window);
        let start = padded_start.saturating_sub(self.padding);
        let end = padded_end.saturating_sub(self.padding);
        start..end.min(self.input_len)
    }
}

/// Runs a [`Pool`] that takes the maximum, and passes over NaN.
pub fn max_pool_f32(layer: &Pool<f32>, memory: &mut Memory<'_>) {
    simd::run(PoolKernel::<FloatMax<false>> { layer, memory });
}

/// Runs a [`Pool`] that takes the maximum, which is NaN if an element is.
pub fn max_or_nan_pool_f32(layer: &Pool<f32>, memory: &mut Memory<'_>) {
    simd::run(PoolKernel::<FloatMax<true>> { layer, memory });
}

/// Runs a [`Pool`] that takes the maximum.
pub fn max_pool_i8(layer: &Pool<i8>, memory: &mut Memory<'_>) {
    simd::run(PoolKernel::<ByteMax<i8>> { layer, memory });
}

/// Runs a [`Pool`] that takes the maximum.
pub fn max_pool_u8(layer: &Pool<u8>, memory: &mut Memory<'_>) {
    simd::run(PoolKernel::<ByteMax<u8>> { layer, memory });
}

/// Runs a [`Pool`] that takes the average.
pub fn average_pool_f32(layer: &Pool<f32>, memory: &mut Memory<'_>) {
    simd::run(PoolKernel::<FloatAverage> { layer, memory });
}

/// Runs a [`Pool`] that takes the average, with ties away from zero.
pub fn average_pool_i8(layer: &Pool<i8>, memory: &mut Memory<'_>) {
    simd::run(PoolKernel::<ByteAverage> { layer, memory });
}

/// What pooling needs from an element type.
trait Element: Copy {
    /// # Safety
    ///
    /// `from` points to [`LANES`] readable elements.
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector;
    /// The clamped lanes as elements, at the front of the result.
    fn narrow<S: Simd>(simd: S, lanes: S::Vector, clamp: [Self; 2]) -> S::Vector;
}

impl Element for f32 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller promises a float for each lane.
        unsafe { simd.load(from) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn narrow<S: Simd>(simd: S, lanes: S::Vector, clamp: [f32; 2]) -> S::Vector {
        simd.clamp_floats(lanes, clamp)
    }
}

impl Element for i8 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller promises a byte for each lane.
        simd.widen(unsafe { from.cast::<[u8; LANES]>().read() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn narrow<S: Simd>(simd: S, lanes: S::Vector, [low, high]: [i8; 2]) -> S::Vector {
        let narrowing = Narrowing {
            zero_point: 0,
            low,
            high,
            flip: 0,
        };
        simd.narrow([lanes; 4], narrowing)
    }
}

impl Element for u8 {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller promises a byte for each lane.
        simd.widen_unsigned(unsafe { from.cast::<[u8; LANES]>().read() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn narrow<S: Simd>(simd: S, lanes: S::Vector, [low, high]: [u8; 2]) -> S::Vector {
        let narrowing = Narrowing {
            zero_point: i8::MIN,
            low: (low ^ 0x80).cast_signed(),
            high: (high ^ 0x80).cast_signed(),
            flip: 0x80,
        };
        simd.narrow([lanes; 4], narrowing)
    }
}

/// How the elements of a window become one.
trait Reduction {
    type Element: Element;

    /// The bits of each lane before the first element.
    const START: i32;
    /// Whether it is a sum of floats, which drifts when it is long.
    const DRIFTS: bool = false;

    fn combine<S: Simd>(simd: S, next: S::Vector, so_far: S::Vector) -> S::Vector;

    /// The result for a window of `count` pixels.
    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(_simd: S, combined: S::Vector, _count: usize) -> S::Vector {
        combined
    }
}

struct FloatMax<const KEEPS_NAN: bool>;

impl<const KEEPS_NAN: bool> Reduction for FloatMax<KEEPS_NAN> {
    type Element = f32;

    const START: i32 = f32::NEG_INFINITY.to_bits().cast_signed();

    #[cfg_attr(optimized, inline(always))]
    fn combine<S: Simd>(simd: S, next: S::Vector, so_far: S::Vector) -> S::Vector {
        if KEEPS_NAN {
            simd.max_or_nan(next, so_far)
        } else {
            simd.max_floats(next, so_far)
        }
    }
}

struct FloatAverage;

impl Reduction for FloatAverage {
    type Element = f32;

    const START: i32 = 0;
    const DRIFTS: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn combine<S: Simd>(simd: S, next: S::Vector, so_far: S::Vector) -> S::Vector {
        simd.add_floats(next, so_far)
    }

    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(simd: S, sums: S::Vector, count: usize) -> S::Vector {
        simd.multiply_add(simd.splat(0), sums, simd.splat_float(1.0 / count as f32))
    }
}

struct ByteMax<T>(PhantomData<T>);

impl<T: Element> Reduction for ByteMax<T> {
    type Element = T;

    const START: i32 = i8::MIN as i32;

    #[cfg_attr(optimized, inline(always))]
    fn combine<S: Simd>(simd: S, next: S::Vector, so_far: S::Vector) -> S::Vector {
        simd.max(next, so_far)
    }
}

struct ByteAverage;

impl Reduction for ByteAverage {
    type Element = i8;

    const START: i32 = 0;

    #[cfg_attr(optimized, inline(always))]
    fn combine<S: Simd>(simd: S, next: S::Vector, so_far: S::Vector) -> S::Vector {
        simd.add(next, so_far)
    }

    #[cfg_attr(optimized, inline(always))]
    fn finish<S: Simd>(simd: S, sums: S::Vector, count: usize) -> S::Vector {
        // A product with the reciprocal, rounded up, gives the exact quotient as long as the
        // dividend times the divisor is below 2^31. Dividends are at most 129 times the divisor.
        const MAX_RECIPROCAL_COUNT: u32 = 4000;

        let count = count.max(1) as u32;
        let zero = simd.splat(0);
        let magnitudes = simd.max(sums, simd.sub(zero, sums));
        let dividends = simd.add(magnitudes, simd.splat((count / 2).cast_signed()));
        let quotients = if (2..=MAX_RECIPROCAL_COUNT).contains(&count) {
            let reciprocal = simd.splat((1_u32 << 31).div_ceil(count).cast_signed());
            // Doubled, since the reciprocal has 31 bits of fraction and this shifts by 32.
            simd.multiply_high(simd.add(dividends, dividends), reciprocal)
        } else {
            let dividends: [u32; LANES] = cast(simd.bytes(dividends));
            simd.vector(cast(dividends.map(|dividend| dividend / count)))
        };
        simd.select(sums, simd.sub(zero, quotients), quotients)
    }
}

struct PoolKernel<'a, 'm, R: Reduction> {
    layer: &'a Pool<R::Element>,
    memory: &'a mut Memory<'m>,
}

impl<R: Reduction> SimdTask for PoolKernel<'_, '_, R> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self { layer, memory } = self;
        let Pool {
            vertical,
            horizontal,
            ..
        } = layer;
        let height = vertical.input_len;
        let width = horizontal.input_len;
        let pixel_bytes = product([layer.channels, size_of::<R::Element>()]);
        let block_bytes = LANES * size_of::<R::Element>();
        // The last channels of a pixel are loaded as a whole block.
        let overread = pixel_bytes.wrapping_neg() % block_bytes;
        let dense_pitches = [
            product([height, width, pixel_bytes]),
            product([width, pixel_bytes]),
        ];
        let [image, row] = layer.pitches.unwrap_or(dense_pitches);
        let strides = Strides {
            image,
            row,
            pixel: pixel_bytes,
        };
        let grid = Grid {
            place: layer.input,
            strides,
        };
        let input = grid.source(
            memory,
            layer.input_pixels(),
            pixel_bytes.saturating_add(overread),
        );
        let output_bytes = product([layer.output_pixels().count(), pixel_bytes]);
        let mut output = memory.target(layer.output, output_bytes);
        let window_pixels = product([vertical.window, horizontal.window]);
        let is_long_sum = R::DRIFTS && window_pixels > LONGEST_PLAIN_SUM;

        for image in 0..layer.images {
            let image = input.wrapping_add(image * strides.image);
            for rows in (0..vertical.output_len).map(|y| vertical.covered(y)) {
                for columns in (0..horizontal.output_len).map(|x| horizontal.covered(x)) {
                    for start in (0..pixel_bytes).step_by(block_bytes) {
                        let window = Window {
                            image: image.wrapping_add(start),
                            rows: rows.clone(),
                            columns: columns.clone(),
                            strides,
                        };
                        // SAFETY: `covered` stays in the image, and the check allowed for a whole
                        // last block. Only a sum of floats is long.
                        let combined = unsafe {
                            if is_long_sum {
                                window.sum_in_blocks(simd)
                            } else {
                                window.combine::<S, R>(simd)
                            }
                        };
                        let pooled = R::finish(simd, combined, rows.len() * columns.len());
                        let bytes = R::Element::narrow(simd, pooled, layer.clamp);
                        let room = pixel_bytes - start;
                        // SAFETY: `output` is at one of the checked pixels.
                        unsafe { simd.store(output.add(start), bytes, 0..block_bytes, room) };
                    }
                    output = output.wrapping_add(pixel_bytes);
                }
            }
        }
    }
}

/// [`LANES`] channels of the pixels that a window covers.
struct Window {
    /// Those channels of the image's first pixel.
    image: *const u8,
    rows: Range<usize>,
    columns: Range<usize>,
    strides: Strides,
}

impl Window {
    #[cfg_attr(optimized, inline(always))]
    fn pixel(&self, row: usize, column: usize) -> *const u8 {
        self.image
            .wrapping_add(self.strides.offset([0, row, column]))
    }

    /// # Safety
    ///
    /// Each pixel has [`LANES`] readable elements.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn combine<S: Simd, R: Reduction>(&self, simd: S) -> S::Vector {
        let mut so_far = simd.splat(R::START);
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                // SAFETY: the caller promises that the pixel is readable.
                let next = unsafe { R::Element::load(simd, self.pixel(row, column)) };
                so_far = R::combine(simd, next, so_far);
            }
        }
        so_far
    }

    /// The sum of floats, which starts afresh every [`SUM_BLOCK`] pixels so that it does not drift.
    ///
    /// # Safety
    ///
    /// Each pixel has [`LANES`] readable floats.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sum_in_blocks<S: Simd>(&self, simd: S) -> S::Vector {
        let mut totals = Totals::<LANES>::ZERO;
        let mut block = simd.splat(0);
        let mut room = SUM_BLOCK;
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                // SAFETY: the caller promises that the pixel is readable.
                block = simd.add_floats(block, unsafe { simd.load(self.pixel(row, column)) });
                room -= 1;
                if room == 0 {
                    totals.add(cast(simd.bytes(block)));
                    block = simd.splat(0);
                    room = SUM_BLOCK;
                }
            }
        }
        simd.add_floats(simd.vector(cast(totals.sums)), block)
    }
}
