//! The Fourier transform of real integers, in the place of its result.
//!
//! Two samples make one complex *point*. Each *stage* joins the transforms of a few *parts* of the
//! points, and divides by their number. The transform of all points is then *untangled* into the bins
//! of the real signal. An inverse tangles the bins first.

use super::complex::{Complex, Fraction};
use crate::memory::{Entries, Memory, Place, require, required};

/// The transform between real rows and their spectra, which have one bin more than they have points.
#[derive(Clone, Copy, Debug)]
pub struct IntegerFourier {
    /// The rows.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of rows.
    pub rows: usize,
    /// For each point, the `u16` index at which the first stage reads it.
    pub positions: Entries,
    /// A `u8` for each stage, from 2 to 5.
    pub radices: Entries,
    /// The complex factors of each stage in turn. One of an odd radix starts with the first
    /// `radix / 2` roots of unity after 1. Then each bin has one for every part but the first.
    pub twiddles: Entries,
    /// A complex factor for each bin from 1 to half the number of points.
    pub untangling: Entries,
}

/// From rows of `i16` to their spectra.
pub fn rfft_i16(layer: &IntegerFourier, memory: &mut Memory<'_>) {
    transform::<i16, false>(layer, memory);
}

/// From rows of `i32` to their spectra.
pub fn rfft_i32(layer: &IntegerFourier, memory: &mut Memory<'_>) {
    transform::<i32, false>(layer, memory);
}

/// From spectra to rows of `i16`.
pub fn irfft_i16(layer: &IntegerFourier, memory: &mut Memory<'_>) {
    transform::<i16, true>(layer, memory);
}

/// From spectra to rows of `i32`.
pub fn irfft_i32(layer: &IntegerFourier, memory: &mut Memory<'_>) {
    transform::<i32, true>(layer, memory);
}

fn transform<T: Fraction, const IS_INVERSE: bool>(layer: &IntegerFourier, memory: &mut Memory<'_>) {
    let positions = memory.table::<u16>(layer.positions.offset, layer.positions.len);
    let radices = memory.table::<u8>(layer.radices.offset, layer.radices.len);
    let twiddles = memory.table::<Complex<T>>(layer.twiddles.offset, layer.twiddles.len);
    let untangling = memory.table::<Complex<T>>(layer.untangling.offset, layer.untangling.len);
    let count = positions.len();
    let read = count + usize::from(IS_INVERSE);
    let written = count + usize::from(!IS_INVERSE);
    let (mut results, operands) = memory.split(layer.output, layer.rows.saturating_mul(written));
    let mut rows = operands.get::<Complex<T>>(layer.input, layer.rows.saturating_mul(read));

    for _ in 0..layer.rows {
        let row = required(rows.split_off(..read));
        let result = required(results.split_off_mut(..written));
        let points = required(result.get_mut(..count));
        let mut place =
            |position: u16, point| *required(points.get_mut(usize::from(position))) = point;
        if IS_INVERSE {
            tangle(row, untangling, |index, point| {
                place(*required(positions.get(index)), point);
            });
        } else {
            for (&position, &point) in positions.iter().zip(row) {
                place(position, point);
            }
        }
        stages::<T, IS_INVERSE>(points, radices, twiddles);
        if !IS_INVERSE {
            untangle(result, untangling);
        }
    }
}

fn stages<T: Fraction, const IS_INVERSE: bool>(
    points: &mut [Complex<T>],
    radices: &[u8],
    mut later_twiddles: &[Complex<T>],
) {
    let mut part_len = 1_usize;
    for &radix in radices {
        let radix = usize::from(radix);
        let roots = required(later_twiddles.split_off(..radix % 2 * (radix / 2)));
        let count = part_len.saturating_mul(radix.wrapping_sub(1));
        let twiddles = required(later_twiddles.split_off(..count));
        match (radix, roots) {
            (2, _) => stage(points, part_len, twiddles, |[a, b]| [a + b, a - b]),
            (3, &[root]) => stage(points, part_len, twiddles, |terms| radix_3(terms, root)),
            (5, &[first, second]) => {
                stage(points, part_len, twiddles, |terms| {
                    radix_5(terms, first, second)
                });
            }
            _ => stage(points, part_len, twiddles, radix_4::<T, IS_INVERSE>),
        }
        part_len = part_len.saturating_mul(radix);
    }
}

/// A loop over the indices below a radix. It is written out, since a build for size would not unroll it.
macro_rules! for_each_part {
    ($part:ident < $radix:ident, $body:block) => {
        for_each_part!($part < $radix, $body, 0 1 2 3 4)
    };
    ($part:ident < $radix:ident, $body:block, $($index:literal)*) => {$(
        let $part: usize = $index;
        if $part < $radix $body
    )*};
}

/// Each stage is a function of its own, so that it has all registers.
#[inline(never)]
fn stage<T: Fraction, const RADIX: usize>(
    mut points: &mut [Complex<T>],
    part_len: usize,
    twiddles: &[Complex<T>],
    butterfly: impl Fn([Complex<T>; RADIX]) -> [Complex<T>; RADIX],
) {
    // These twiddles are the greatest fraction, which changes no number that has been divided.
    if part_len == 1 {
        for block in points.as_chunks_mut::<RADIX>().0 {
            let mut terms = *block;
            for_each_part!(part < RADIX, {
                terms[part] = terms[part].divided(RADIX);
            });
            *block = butterfly(terms);
        }
        return;
    }
    require(part_len > 0 && Some(twiddles.len()) == part_len.checked_mul(RADIX - 1));
    while let Some(block) = points.split_off_mut(..part_len.saturating_mul(RADIX)) {
        for bin in 0..part_len {
            // SAFETY: `block` has `RADIX` parts of `part_len` points, and `twiddles` has `RADIX - 1`
            // factors for each of as many bins.
            unsafe {
                let first = block.as_mut_ptr().add(bin);
                let factors = twiddles.as_ptr().add(bin * (RADIX - 1));
                let mut terms = [first.read(); RADIX];
                for_each_part!(part < RADIX, {
                    terms[part] = first.add(part * part_len).read().divided(RADIX);
                    if let Some(index) = part.checked_sub(1) {
                        terms[part] = terms[part] * factors.add(index).read();
                    }
                });
                let results = butterfly(terms);
                for_each_part!(part < RADIX, {
                    first.add(part * part_len).write(results[part]);
                });
            }
        }
    }
}

#[inline(always)]
fn radix_3<T: Fraction>([a, b, c]: [Complex<T>; 3], root: Complex<T>) -> [Complex<T>; 3] {
    let sum = b + c;
    let centre = a - Complex::new(sum.real.halved(), sum.imaginary.halved());
    let [first, second] = centre.around((b - c).scaled(root.imaginary));
    [a + sum, first, second]
}

#[inline(always)]
fn radix_4<T: Fraction, const IS_INVERSE: bool>([a, b, c, d]: [Complex<T>; 4]) -> [Complex<T>; 4] {
    let [first, third] = (a - c).around(if IS_INVERSE { b - d } else { d - b });
    [(a + c) + (b + d), first, (a + c) - (b + d), third]
}

/// `root` turns by a fifth of a circle, and `squared` by two.
#[inline(always)]
fn radix_5<T: Fraction>(
    [a, b, c, d, e]: [Complex<T>; 5],
    root: Complex<T>,
    squared: Complex<T>,
) -> [Complex<T>; 5] {
    let centre = |outer, inner| a + (b + e).scaled(outer) + (c + d).scaled(inner);
    let outer = |factor: Complex<T>| (b - e).scaled(factor.imaginary);
    let inner = |factor: Complex<T>| (c - d).scaled(factor.imaginary);
    let [first, fourth] = centre(root.real, squared.real).around(outer(root) + inner(squared));
    let [second, third] = centre(squared.real, root.real).around(outer(squared) - inner(root));
    [a + (b + e) + (c + d), first, second, third, fourth]
}

/// What the even and what the odd samples add to a bin.
#[inline(always)]
fn even_and_odd<T: Fraction>(
    own: Complex<T>,
    mirrored: Complex<T>,
    factor: Complex<T>,
) -> [Complex<T>; 2] {
    let own = own.divided(2);
    let mirrored = mirrored.conjugate().divided(2);
    [own + mirrored, (own - mirrored) * factor]
}

/// `bins` starts with the transform of the points.
#[inline(never)]
fn untangle<T: Fraction>(bins: &mut [Complex<T>], factors: &[Complex<T>]) {
    let [first, between @ .., last] = bins else {
        return;
    };
    let Complex { real, imaginary } = first.divided(2);
    *first = Complex::new(real.plus(imaginary), T::zeroed());
    *last = Complex::new(real.minus(imaginary), T::zeroed());
    require(factors.len() <= between.len());
    for (index, &factor) in factors.iter().enumerate() {
        let mirror = between.len() - 1 - index;
        let own = *required(between.get(index));
        let [even, odd] = even_and_odd(own, *required(between.get(mirror)), factor);
        *required(between.get_mut(index)) = Complex::new(
            even.real.half_sum(odd.real),
            even.imaginary.half_sum(odd.imaginary),
        );
        *required(between.get_mut(mirror)) = Complex::new(
            even.real.half_difference(odd.real),
            odd.imaginary.half_difference(even.imaginary),
        );
    }
}

/// Hands each point to `place`, with its index.
fn tangle<T: Fraction>(
    bins: &[Complex<T>],
    factors: &[Complex<T>],
    mut place: impl FnMut(usize, Complex<T>),
) {
    let [first, between @ .., last] = bins else {
        return;
    };
    let ends = Complex::new(first.real.plus(last.real), first.real.minus(last.real));
    place(0, ends.divided(2));
    let pairs = between.iter().zip(between.iter().rev());
    for (index, ((&own, &mirrored), &factor)) in pairs.zip(factors).enumerate() {
        let [even, odd] = even_and_odd(own, mirrored, factor);
        place(index + 1, even + odd);
        place(between.len() - index, (even - odd).conjugate());
    }
}
