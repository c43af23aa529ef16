//! Layer normalization and RMS normalization of rows of floats.

use super::float_math::FloatLanes;
use super::product;
use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::scalar::sums::SUM_BLOCK;
use crate::simd::{self, LANES, Simd, SimdTask};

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

/// Each pass over a row waits for the one before, so several rows take turns.
const ROWS_AT_ONCE: usize = 8;

/// A row's mean, in two parts. One float would be too coarse for a row that varies little.
#[derive(Clone, Copy, Default)]
struct Mean {
    centre: f32,
    excess: f32,
}

impl SimdTask for CheckedNorm {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Norm {
            rows,
            len,
            is_centred,
            ..
        } = self.layer;
        let share = 1.0 / len as f64;
        for first in (0..rows).step_by(ROWS_AT_ONCE) {
            let mut means = [Mean::default(); ROWS_AT_ONCE];
            let means = &mut means[..ROWS_AT_ONCE.min(rows - first)];
            if is_centred {
                for (row, mean) in (first..).zip(&mut *means) {
                    // SAFETY: it is a row of the layer.
                    let [sum, _] = unsafe { self.moments(simd, row, 0.0) };
                    mean.centre = (sum * share) as f32;
                }
            }
            let mut variances = [0.0; ROWS_AT_ONCE];
            for ((row, mean), variance) in (first..).zip(&mut *means).zip(&mut variances) {
                // SAFETY: it is a row of the layer.
                let [sum, squares] = unsafe { self.moments(simd, row, mean.centre) };
                let excess = if is_centred { sum * share } else { 0.0 };
                mean.excess = excess as f32;
                *variance = (squares * share - excess * excess).abs() as f32;
            }
            let scales = scales(variances, self.layer.epsilon);
            for ((row, &mean), scale) in (first..).zip(&*means).zip(scales) {
                // SAFETY: it is a row of the layer.
                unsafe { self.write(simd, row, mean, scale) };
            }
        }
    }
}

/// On x86 a root is an SSE instruction, which would be slow amid wider ones.
#[inline(never)]
fn scales(variances: [f32; ROWS_AT_ONCE], epsilon: f32) -> [f32; ROWS_AT_ONCE] {
    variances.map(|variance| 1.0 / float::sqrt(variance + epsilon))
}

impl CheckedNorm {
    /// The sum of a row's distances from `centre`, and that of their squares.
    ///
    /// # Safety
    ///
    /// It is a row of the layer.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn moments<S: Simd>(&self, simd: S, row: usize, centre: f32) -> [f64; 2] {
        let len = self.layer.len;
        let input = self.input.wrapping_add(row * len);
        let vectors = len / LANES;
        let mut moments = [0.0; 2];
        for first in (0..vectors).step_by(SUM_BLOCK) {
            let mut sums = simd.splat(0);
            let mut squares = simd.splat(0);
            for vector in first..vectors.min(first + SUM_BLOCK) {
                // SAFETY: the vector lies within the row, which `norm_f32` checked.
                let x = unsafe { simd.load(input.add(vector * LANES).cast()) };
                let distance = simd.add_floats(x, simd.splat_float(-centre));
                sums = simd.add_floats(sums, distance);
                squares = simd.multiply_add(squares, distance, distance);
            }
            moments[0] += f64::from(simd.total_floats(sums));
            moments[1] += f64::from(simd.total_floats(squares));
        }
        for at in vectors * LANES..len {
            // SAFETY: so does the element.
            let distance = f64::from(unsafe { input.add(at).read_unaligned() } - centre);
            moments[0] += distance;
            moments[1] += distance * distance;
        }
        moments
    }

    /// # Safety
    ///
    /// It is a row of the layer.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn write<S: Simd>(&self, simd: S, row: usize, mean: Mean, scale: f32) {
        let centre = mean.centre;
        let shift = -mean.excess * scale;
        let len = self.layer.len;
        let input = self.input.wrapping_add(row * len);
        let output = self.output.wrapping_add(row * len);
        let vectors = len / LANES;
        for vector in 0..vectors {
            let at = vector * LANES;
            // SAFETY: the vector lies within a row, and `norm_f32` checked each operand for that.
            unsafe {
                let distance =
                    simd.add_floats(simd.load(input.add(at).cast()), simd.splat_float(-centre));
                let standard =
                    simd.multiply_add(simd.splat_float(shift), distance, simd.splat_float(scale));
                let factors = simd.load(self.factors.add(at).cast());
                let offsets = simd.load(self.offsets.add(at).cast());
                let result = simd.floats(simd.multiply_add(offsets, standard, factors));
                output
                    .add(at)
                    .cast::<[f32; LANES]>()
                    .write_unaligned(result);
            }
        }
        for at in vectors * LANES..len {
            // SAFETY: so does the element.
            unsafe {
                let standard = (input.add(at).read_unaligned() - centre) * scale + shift;
                let scaled = standard * self.factors.add(at).read_unaligned();
                output
                    .add(at)
                    .write_unaligned(scaled + self.offsets.add(at).read_unaligned());
            }
        }
    }
}
