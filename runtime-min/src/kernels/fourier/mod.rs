//! Fast Fourier transforms of any length.
//!
//! All are made of one forward transform of complex *points*:
//!
//! - An inverse is the conjugate of the forward transform of the conjugates.
//! - A real signal of even length is half as many points, with two samples to each.
//! - A length with a large prime factor becomes a convolution, by Bluestein's method.

mod complex;
mod stages;

use complex::{Complex, Factor};
use stages::Buffers;

use super::product;
use crate::memory::{Entries, Memory, Place, require, required};
use crate::simd::dispatch;

/// The largest prime factor of a length that is transformed directly.
pub const MAX_FOURIER_RADIX: usize = 31;

/// The rows that [`fourier_lanes_f32`] transforms side by side.
pub const FOURIER_LANES: usize = 8;

/// The transform of each row. The tables hold complex numbers.
#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    /// The rows. A complex number is its real part, and then its imaginary part.
    pub input: Place,
    /// The arena offset of the results.
    pub output: usize,
    /// The arena offset of [`Fourier::scratch_floats`].
    pub scratch: usize,
    /// The number of rows.
    pub rows: usize,
    /// The samples of a signal.
    pub len: usize,
    /// Whether it goes from the spectrum to the signal, and divides by `len`.
    pub is_inverse: bool,
    /// Whether the signal is real, and the spectrum has `len / 2 + 1` bins.
    pub is_real: bool,
    /// `exp(-2πik / n)` for each `k` below `n`, which is the number of points or the length of their
    /// convolution.
    pub roots: Entries,
    /// For a real signal of even length: `-i exp(-2πik / len)` for each `k` up to `len / 4`.
    pub untangling: Entries,
    /// For a convolution: `exp(-πik² / points)` for each point.
    pub chirp: Entries,
    /// For a convolution: the spectrum of the conjugate chirp, over the number of roots.
    pub filter: Entries,
}

impl Fourier {
    /// The length of the complex transform for a signal.
    pub fn points(len: usize, is_real: bool) -> usize {
        if is_real && len.is_multiple_of(2) {
            len / 2
        } else {
            len
        }
    }

    /// Two buffers of complex numbers.
    pub fn scratch_floats(roots: usize, lanes: usize) -> usize {
        product([4, roots, lanes])
    }

    /// The floats in a row of the input, and in one of the output.
    fn row_floats(&self) -> [usize; 2] {
        let [signal, spectrum] = if self.is_real {
            [self.len, product([2, self.len / 2 + 1])]
        } else {
            [product([2, self.len]); 2]
        };
        if self.is_inverse {
            [spectrum, signal]
        } else {
            [signal, spectrum]
        }
    }
}

/// Runs a [`Fourier`] a row at a time.
pub fn fourier_f32(layer: &Fourier, memory: &mut Memory<'_>) {
    let (job, output, scratch) = Job::new(layer, memory, 1);
    job.run::<1>(output, scratch);
}

/// Runs a [`Fourier`] with a row in each lane of a vector.
pub fn fourier_lanes_f32(layer: &Fourier, memory: &mut Memory<'_>) {
    let (job, output, scratch) = Job::new(layer, memory, FOURIER_LANES);
    dispatch(
        scratch,
        #[cfg_attr(optimized, inline(always))]
        |scratch| job.run::<FOURIER_LANES>(output, scratch),
    );
}

/// All that a transform reads.
struct Job<'a> {
    layer: &'a Fourier,
    points: usize,
    input: &'a [f32],
    roots: &'a [Factor],
    untangling: &'a [Factor],
    chirp: &'a [Factor],
    filter: &'a [Factor],
}

impl<'a> Job<'a> {
    /// Also gives the output and the scratch space.
    fn new(
        layer: &'a Fourier,
        memory: &'a mut Memory<'_>,
        lanes: usize,
    ) -> (Self, &'a mut [f32], &'a mut [f32]) {
        let points = Fourier::points(layer.len, layer.is_real);
        require((1..=layer.roots.len).contains(&points));
        let [roots, untangling, chirp, filter] =
            [layer.roots, layer.untangling, layer.chirp, layer.filter]
                .map(|table| memory.table(table.offset, table.len));
        let [read, written] = layer.row_floats();
        let ([output, scratch], operands) = memory.split_two([
            (layer.output, product([layer.rows, written])),
            (layer.scratch, Fourier::scratch_floats(roots.len(), lanes)),
        ]);
        let job = Self {
            layer,
            points,
            input: operands.get(layer.input, product([layer.rows, read])),
            roots,
            untangling,
            chirp,
            filter,
        };
        (job, output, scratch)
    }

    #[cfg_attr(optimized, inline(always))]
    fn run<const LANES: usize>(&self, output: &mut [f32], scratch: &mut [f32]) {
        let numbers = required(bytemuck::try_cast_slice_mut(scratch).ok());
        let (current, spare) = required(numbers.split_at_mut_checked(self.roots.len()));
        let mut buffers = Buffers::<LANES> { current, spare };
        let [read, written] = self.layer.row_floats();
        let mut first = 0;
        while first < self.layer.rows {
            let count = LANES.min(self.layer.rows - first);
            let mut rows = [&[][..]; LANES];
            for (lane, row) in rows.iter_mut().enumerate() {
                // Spare lanes repeat the last row.
                let start = (first + lane.min(count - 1)) * read;
                *row = required(self.input.get(start..start + read));
            }
            self.load(&rows, required(buffers.current.get_mut(..self.points)));
            self.transform(&mut buffers);
            let results = required(output.get_mut(first * written..(first + count) * written));
            let points = required(buffers.current.get_mut(..self.points));
            self.store(points, results, written);
            first += count;
        }
    }

    /// Fills in the points of the forward transform.
    #[cfg_attr(optimized, inline(always))]
    fn load<const LANES: usize>(&self, rows: &[&[f32]; LANES], points: &mut [Complex<LANES>]) {
        let &Fourier {
            len,
            is_real,
            is_inverse,
            ..
        } = self.layer;
        let is_packed = self.points < len;
        if is_real && !is_packed && !is_inverse {
            for (index, point) in points.iter_mut().enumerate() {
                point.real = gather(rows, index);
                point.imaginary = [0.0; LANES];
            }
            return;
        }

        let given = points.len().min(rows[0].len() / 2);
        for (index, point) in points.iter_mut().take(given).enumerate() {
            point.real = gather(rows, 2 * index);
            point.imaginary = gather(rows, 2 * index + 1);
            if is_inverse {
                *point = point.conjugate();
            }
        }
        if is_real && is_inverse {
            let first = required(points.first_mut());
            first.imaginary = [0.0; LANES];
            if is_packed {
                // This point has half the sum and half the difference of the two real bins.
                first.imaginary = gather(rows, len);
                *first = *first * [0.5, -0.5];
                self.untangle(points);
            } else {
                for index in given..len {
                    *at(points, index) = at(points, len - index).conjugate();
                }
            }
        }
    }

    /// Transforms the points, directly or as a convolution with the chirp.
    #[cfg_attr(optimized, inline(always))]
    fn transform<const LANES: usize>(&self, buffers: &mut Buffers<'_, LANES>) {
        let is_convolution = !self.chirp.is_empty();
        if is_convolution {
            for (point, &factor) in buffers.current.iter_mut().zip(self.chirp) {
                *point = *point * factor;
            }
            required(buffers.current.get_mut(self.points..)).fill(Complex::ZERO);
        }
        // A loop, so that the stages are compiled only once.
        let mut is_last = !is_convolution;
        loop {
            buffers.transform(self.roots);
            if is_last {
                break;
            }
            for (bin, &factor) in buffers.current.iter_mut().zip(self.filter) {
                *bin = (*bin * factor).conjugate();
            }
            is_last = true;
        }
        for (point, &factor) in buffers.current.iter_mut().zip(self.chirp) {
            *point = point.conjugate() * factor;
        }
    }

    /// Writes a row of `row_len` floats for each lane that `results` has room for.
    #[cfg_attr(optimized, inline(always))]
    fn store<const LANES: usize>(
        &self,
        points: &mut [Complex<LANES>],
        results: &mut [f32],
        row_len: usize,
    ) {
        let &Fourier {
            len,
            is_real,
            is_inverse,
            ..
        } = self.layer;
        let is_packed = self.points < len;
        // The two real bins of a packed signal are the sum and the difference of this point's parts.
        let first = *at(points, 0);
        if is_inverse {
            let scale = 1.0 / self.points as f32;
            for point in &mut *points {
                *point = point.conjugate() * scale;
            }
        } else if is_packed {
            self.untangle(points);
        }

        let mut rest = results;
        for lane in 0..LANES {
            let Some((row, later)) = rest.split_at_mut_checked(row_len) else {
                break;
            };
            rest = later;
            if is_real && is_inverse && !is_packed {
                for (sample, point) in row.iter_mut().zip(&*points) {
                    *sample = point.real[lane];
                }
                continue;
            }
            let pairs = row.as_chunks_mut().0;
            for (pair, point) in pairs.iter_mut().zip(&*points) {
                *pair = [point.real[lane], point.imaginary[lane]];
            }
            if is_packed && !is_inverse {
                *at(pairs, 0) = [first.real[lane] + first.imaginary[lane], 0.0];
                *at(pairs, self.points) = [first.real[lane] - first.imaginary[lane], 0.0];
            }
        }
    }

    /// Turns the spectrum of packed points into that of their samples, but for bin 0. It also turns
    /// the conjugates of the latter back into those of the former.
    #[cfg_attr(optimized, inline(always))]
    fn untangle<const LANES: usize>(&self, points: &mut [Complex<LANES>]) {
        for (index, &factor) in self.untangling.iter().enumerate().skip(1) {
            let mirrored = points.len().wrapping_sub(index);
            let early = *at(points, index);
            let late = at(points, mirrored).conjugate();
            let even = early + late;
            let odd = (early - late) * factor;
            *at(points, index) = (even + odd) * 0.5;
            *at(points, mirrored) = (even - odd).conjugate() * 0.5;
        }
    }
}

#[cfg_attr(optimized, inline(always))]
fn at<T>(items: &mut [T], index: usize) -> &mut T {
    required(items.get_mut(index))
}

/// One float of each row.
#[cfg_attr(optimized, inline(always))]
fn gather<const LANES: usize>(rows: &[&[f32]; LANES], index: usize) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    unrolled!(lane < LANES => lanes[lane] = *required(rows[lane].get(index)));
    lanes
}
