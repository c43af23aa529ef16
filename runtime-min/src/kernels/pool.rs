//! Maximum and average over a sliding window, 16 channels at a time.

use core::ops::Range;

use bytemuck::cast;

use super::product;
use crate::memory::{Memory, Place};
use crate::scalar::sums::{LONGEST_PLAIN_SUM, SUM_BLOCK, Totals};
use crate::simd::{self, Kernel, LANES, Narrowing, Simd};

/// A pooling layer. Pairs are vertical, then horizontal. Padding counts for nothing.
#[derive(Clone, Copy, Debug)]
pub struct Pool<T> {
    /// Read up to 15 elements past its end.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// Images, rows, columns and channels of the input.
    pub shape: [usize; 4],
    /// Rows and columns of the output.
    pub pixels: [usize; 2],
    /// The size of the window.
    pub window: [usize; 2],
    /// How far it moves.
    pub stride: [usize; 2],
    /// How far the first window starts outside the image.
    pub padding: [usize; 2],
    /// The least and the greatest result.
    pub clamp: [T; 2],
}

/// Runs a [`Pool`] that takes the maximum, and passes over NaN.
pub fn max_pool_f32(layer: &Pool<f32>, memory: &mut Memory<'_>) {
    simd::run(Pooling::<FloatMax<false>>(layer, memory));
}

/// Runs a [`Pool`] that takes the maximum, which is NaN if an element is.
pub fn max_or_nan_pool_f32(layer: &Pool<f32>, memory: &mut Memory<'_>) {
    simd::run(Pooling::<FloatMax<true>>(layer, memory));
}

/// Runs a [`Pool`] that takes the maximum.
pub fn max_pool_i8(layer: &Pool<i8>, memory: &mut Memory<'_>) {
    simd::run(Pooling::<ByteMax>(layer, memory));
}

/// Runs a [`Pool`] that takes the average.
pub fn average_pool_f32(layer: &Pool<f32>, memory: &mut Memory<'_>) {
    simd::run(Pooling::<FloatAverage>(layer, memory));
}

/// Runs a [`Pool`] that takes the average, with ties away from zero.
pub fn average_pool_i8(layer: &Pool<i8>, memory: &mut Memory<'_>) {
    simd::run(Pooling::<ByteAverage>(layer, memory));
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
        // SAFETY: the caller's promise.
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
        // SAFETY: the caller's promise.
        simd.widen(unsafe { from.cast::<[u8; LANES]>().read() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn narrow<S: Simd>(simd: S, lanes: S::Vector, [low, high]: [i8; 2]) -> S::Vector {
        simd.narrow(
            [lanes; 4],
            Narrowing {
                zero_point: 0,
                low,
                high,
                flip: 0,
            },
        )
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

struct ByteMax;

impl Reduction for ByteMax {
    type Element = i8;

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
        const LARGEST_BY_RECIPROCAL: u32 = 4000;

        let (count, zero) = (count.max(1) as u32, simd.splat(0));
        let magnitudes = simd.max(sums, simd.sub(zero, sums));
        let dividends = simd.add(magnitudes, simd.splat((count / 2).cast_signed()));
        let quotients = if (2..=LARGEST_BY_RECIPROCAL).contains(&count) {
            let reciprocal = simd.splat((1_u32 << 31).div_ceil(count).cast_signed());
            simd.multiply_high(simd.add(dividends, dividends), reciprocal)
        } else {
            let dividends: [u32; LANES] = cast(simd.bytes(dividends));
            simd.vector(cast(dividends.map(|dividend| dividend / count)))
        };
        simd.select(sums, simd.sub(zero, quotients), quotients)
    }
}

struct Pooling<'a, 'm, R: Reduction>(&'a Pool<R::Element>, &'a mut Memory<'m>);

impl<T> Pool<T> {
    /// The input rows (axis 0) or columns (axis 1) that output number `index` covers.
    #[cfg_attr(optimized, inline(always))]
    fn covered(&self, axis: usize, index: usize) -> Range<usize> {
        let start = index.saturating_mul(self.stride[axis]);
        let end = start
            .saturating_add(self.window[axis])
            .saturating_sub(self.padding[axis]);
        start.saturating_sub(self.padding[axis])..end.min(self.shape[axis + 1])
    }
}

impl<R: Reduction> Kernel for Pooling<'_, '_, R> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self(layer, memory) = self;
        let [images, height, width, channels] = layer.shape;
        let pixel = product([channels, size_of::<R::Element>()]);
        let block = LANES * size_of::<R::Element>();
        let overread = pixel.wrapping_neg() % block;
        let input = memory.source(
            layer.input,
            product([images, height, width, pixel]).saturating_add(overread),
        );
        let mut output = memory.target(
            layer.output,
            product([images, layer.pixels[0], layer.pixels[1], pixel]),
        );
        let is_long = R::DRIFTS && product(layer.window) > LONGEST_PLAIN_SUM;

        for image in 0..images {
            for rows in (0..layer.pixels[0]).map(|y| layer.covered(0, y)) {
                for columns in (0..layer.pixels[1]).map(|x| layer.covered(1, x)) {
                    for start in (0..pixel).step_by(block) {
                        let window = Window {
                            image: input.wrapping_add(image * height * width * pixel + start),
                            rows: rows.clone(),
                            columns: columns.clone(),
                            width,
                            pixel_bytes: pixel,
                        };
                        // SAFETY: `covered` stays in the image, and the check allowed for a whole last block.
                        // Only floats drift.
                        let combined = unsafe {
                            if is_long {
                                window.long_sums(simd)
                            } else {
                                window.combine::<S, R>(simd)
                            }
                        };
                        let pooled = R::finish(simd, combined, rows.len() * columns.len());
                        let bytes = R::Element::narrow(simd, pooled, layer.clamp);
                        // SAFETY: `output` is at one of the checked pixels.
                        unsafe { simd.store(output.add(start), bytes, 0..block, pixel - start) };
                    }
                    output = output.wrapping_add(pixel);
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
    width: usize,
    pixel_bytes: usize,
}

impl Window {
    #[cfg_attr(optimized, inline(always))]
    fn pixel(&self, row: usize, column: usize) -> *const u8 {
        self.image
            .wrapping_add((row * self.width + column) * self.pixel_bytes)
    }

    /// # Safety
    ///
    /// Each pixel has [`LANES`] readable elements.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn combine<S: Simd, R: Reduction>(&self, simd: S) -> S::Vector {
        let mut so_far = simd.splat(R::START);
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                // SAFETY: the caller's promise.
                so_far = R::combine(
                    simd,
                    unsafe { R::Element::load(simd, self.pixel(row, column)) },
                    so_far,
                );
            }
        }
        so_far
    }

    /// # Safety
    ///
    /// Each pixel has [`LANES`] readable floats.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn long_sums<S: Simd>(&self, simd: S) -> S::Vector {
        let mut totals = Totals::<LANES>::ZERO;
        let mut block = simd.splat(0);
        let mut room = SUM_BLOCK;
        for row in self.rows.clone() {
            for column in self.columns.clone() {
                // SAFETY: the caller's promise.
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
