//! Layer normalization and RMS normalization of rows of floats.

use core::mem::MaybeUninit;
use core::ptr;

use super::float_math::FloatLanes;
use super::product;
use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::scalar::sums::{SUM_BLOCK, Totals};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

/// Divides each row by the root of its mean square plus `epsilon`, then scales and shifts it.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// The rows.
    pub input: Place,
    /// One for each element of a row.
    pub factors: Place,
    /// One for each element of a row.
    pub offsets: Place,
    /// An offset in the arena, which may be that of the input.
    pub output: usize,
    /// The number of rows.
    pub rows: usize,
    /// The elements of each.
    pub len: usize,
    /// Whether a row's mean is subtracted first.
    pub is_centred: bool,
    /// Added to the mean square.
    pub epsilon: f32,
}

/// Runs a [`Norm`].
pub fn norm_f32(layer: &Norm, memory: &mut Memory<'_>) {
    let row_bytes = product([layer.len, size_of::<f32>()]);
    let bytes = product([layer.rows, row_bytes]);
    simd::run(CheckedNorm {
        layer: *layer,
        input: memory.source(layer.input, bytes).cast(),
        factors: memory.source(layer.factors, row_bytes).cast(),
        offsets: memory.source(layer.offsets, row_bytes).cast(),
        output: memory.target(layer.output, bytes).cast(),
    });
}

/// A layer whose pointers are good for all of its rows. They may be unaligned.
struct CheckedNorm {
    layer: Norm,
    input: *const f32,
    factors: *const f32,
    offsets: *const f32,
    output: *mut f32,
}

/// Each pass over a row waits for the one before, so several rows take turns. They have about this
/// many elements, which stay in the first cache.
const ELEMENTS_AT_ONCE: usize = 4096;

/// A number for each of the rows that take turns.
type PerRow = [f32; LANES];

impl SimdTask for CheckedNorm {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Norm {
            rows,
            len,
            is_centred,
            epsilon,
            ..
        } = self.layer;
        let rows_at_once = (ELEMENTS_AT_ONCE / len.max(1)).clamp(1, LANES);
        // The lanes of a row's last vector that no whole vector before it has.
        let rest = len % LANES;
        let own_lanes = if len < LANES {
            0..len
        } else {
            LANES - rest..LANES
        };
        let mut mask = [0_i32; LANES];
        mask[own_lanes].fill(-1);
        let mask = simd.vector(bytemuck::cast(mask));

        let mut sums = [simd.splat(0); LANES];
        let mut squares = sums;
        for first in (0..rows).step_by(rows_at_once) {
            let rows = first..rows.min(first + rows_at_once);
            // A row's mean is in two parts. One float would be too coarse for a row that varies
            // little.
            let mut centres = [0.0; LANES];
            let mut excesses = [0.0; LANES];
            if is_centred {
                for (row, sum) in rows.clone().zip(&mut sums) {
                    // SAFETY: it is a row of the layer.
                    [*sum, _] = unsafe { self.moments(simd, row, 0.0, mask) };
                }
                centres = means(simd, &sums, len);
            }
            for (index, row) in (0..LANES).zip(rows.clone()) {
                // SAFETY: it is a row of the layer.
                [sums[index], squares[index]] =
                    unsafe { self.moments(simd, row, centres[index], mask) };
            }
            if is_centred {
                excesses = means(simd, &sums, len);
            }
            let scales = scales(means(simd, &squares, len), &excesses, epsilon, rows.len());
            for (index, row) in (0..LANES).zip(rows) {
                let shift = -excesses[index] * scales[index];
                // SAFETY: it is a row of the layer.
                unsafe { self.write(simd, row, centres[index], scales[index], shift) };
            }
        }
    }
}

/// The total of each of `sums`, divided by `len`. One transpose takes less time than the totals of
/// all vectors would.
#[cfg_attr(optimized, inline(always))]
fn means<S: Simd>(simd: S, sums: &[S::Vector; LANES], len: usize) -> PerRow {
    let rows = sums.each_ref().map(|sum| ptr::from_ref(sum).cast());
    let mut columns = MaybeUninit::<[S::Vector; LANES]>::uninit();
    // SAFETY: both have a vector for each lane, and the transpose writes all of its own.
    let columns = unsafe {
        simd.transpose(&rows, columns.as_mut_ptr().cast(), VECTOR_BYTES);
        columns.assume_init_ref()
    };
    let mut totals = [simd.splat(0); 4];
    for four in columns.as_chunks::<4>().0 {
        unrolled!(index < 4 => totals[index] = simd.add_floats(totals[index], four[index]));
    }
    let [a, b, c, d] = totals;
    let totals = simd.add_floats(simd.add_floats(a, b), simd.add_floats(c, d));
    simd.floats(totals).map(|total| total / len as f32)
}

/// What each of `count` rows is multiplied by. On x86 a root is an SSE instruction, which would be
/// slow amid wider ones.
#[inline(never)]
fn scales(mut squares: PerRow, excesses: &PerRow, epsilon: f32, count: usize) -> PerRow {
    for (square, excess) in squares.iter_mut().zip(excesses).take(count) {
        *square = 1.0 / float::sqrt((*square - excess * excess).abs() + epsilon);
    }
    squares
}

impl CheckedNorm {
    /// Vectors that add up to a row's distances from `centre`, and to their squares.
    ///
    /// # Safety
    ///
    /// It is a row of the layer.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn moments<S: Simd>(
        &self,
        simd: S,
        row: usize,
        centre: f32,
        last_mask: S::Vector,
    ) -> [S::Vector; 2] {
        let len = self.layer.len;
        let input = self.input.wrapping_add(row * len);
        let vectors = len / LANES;
        let minus_centre = simd.splat_float(-centre);
        let mut moments = [simd.splat(0); 2];
        if !len.is_multiple_of(LANES) {
            // SAFETY: `norm_f32` checked the row.
            let last = unsafe { self.load_last(simd, input) };
            let distance = simd.and(simd.add_floats(last, minus_centre), last_mask);
            moments = [
                distance,
                simd.multiply_add(simd.splat(0), distance, distance),
            ];
        }
        if vectors <= SUM_BLOCK {
            // SAFETY: `norm_f32` checked the row.
            return unsafe { add_moments(simd, moments, input, vectors, minus_centre) };
        }
        let mut totals = [Totals::ZERO; 2];
        for first in (0..vectors).step_by(SUM_BLOCK) {
            let count = SUM_BLOCK.min(vectors - first);
            // SAFETY: these vectors lie within the row, which `norm_f32` checked.
            let block = unsafe {
                add_moments(simd, moments, input.add(first * LANES), count, minus_centre)
            };
            unrolled!(moment < 2 => totals[moment].add(simd.floats(block[moment])));
            moments = [simd.splat(0); 2];
        }
        [
            simd.of_floats(totals[0].sums),
            simd.of_floats(totals[1].sums),
        ]
    }

    /// The last vector of a row, or all of a shorter one.
    ///
    /// # Safety
    ///
    /// `row` has as many readable floats as a row of the layer.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_last<S: Simd>(&self, simd: S, row: *const f32) -> S::Vector {
        let len = self.layer.len;
        // SAFETY: the caller's promise.
        unsafe {
            match len.checked_sub(LANES) {
                Some(start) => simd.load(row.add(start).cast()),
                None => simd.load_short(row.cast(), len * size_of::<f32>()),
            }
        }
    }

    /// Standardizes each element `x` as `(x - centre) * scale + shift`, and applies its weights.
    ///
    /// # Safety
    ///
    /// It is a row of the layer.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn write<S: Simd>(&self, simd: S, row: usize, centre: f32, scale: f32, shift: f32) {
        let len = self.layer.len;
        let input = self.input.wrapping_add(row * len);
        let output = self.output.wrapping_add(row * len);
        // A closure might not be compiled for the instruction set.
        macro_rules! result {
            (|$operand:ident| $load:expr) => {{
                let [x, factors, offsets] = [
                    {
                        let $operand = input;
                        $load
                    },
                    {
                        let $operand = self.factors;
                        $load
                    },
                    {
                        let $operand = self.offsets;
                        $load
                    },
                ];
                let distance = simd.add_floats(x, simd.splat_float(-centre));
                let standard =
                    simd.multiply_add(simd.splat_float(shift), distance, simd.splat_float(scale));
                simd.multiply_add(offsets, standard, factors)
            }};
        }
        // SAFETY: each vector lies within a row, and `norm_f32` checked each operand for that.
        unsafe {
            // It may overlap the vector before, so it is read before the row changes in place.
            let last = result!(|operand| self.load_last(simd, operand));
            let last_start = len.saturating_sub(LANES);
            for at in (0..last_start).step_by(LANES) {
                let result = result!(|operand| simd.load(operand.add(at).cast()));
                simd.store(output.add(at).cast(), result, 0..VECTOR_BYTES, VECTOR_BYTES);
            }
            let room = len * size_of::<f32>();
            simd.store(output.add(last_start).cast(), last, 0..VECTOR_BYTES, room);
        }
    }
}

/// Adds the distances of `count` vectors from a centre to `sums`, and their squares to `squares`.
///
/// # Safety
///
/// `input` has that many readable vectors.
#[cfg_attr(optimized, inline(always))]
unsafe fn add_moments<S: Simd>(
    simd: S,
    [mut sums, mut squares]: [S::Vector; 2],
    input: *const f32,
    count: usize,
    minus_centre: S::Vector,
) -> [S::Vector; 2] {
    for vector in 0..count {
        // SAFETY: the caller's promise.
        let x = unsafe { simd.load(input.add(vector * LANES).cast()) };
        let distance = simd.add_floats(x, minus_centre);
        sums = simd.add_floats(sums, distance);
        squares = simd.multiply_add(squares, distance, distance);
    }
    [sums, squares]
}
