//! The forward transform of complex numbers, in Stockham's form: each stage goes from one buffer to
//! the other, and the last leaves the bins in order.

use core::mem::swap;

use super::MAX_FOURIER_RADIX;
use super::complex::{Complex, Factor};
use crate::memory::{require, required};

/// Two buffers of one length.
pub(super) struct Buffers<'a, const LANES: usize> {
    pub current: &'a mut [Complex<LANES>],
    pub spare: &'a mut [Complex<LANES>],
}

impl<const LANES: usize> Buffers<'_, LANES> {
    /// Transforms `current`. `roots[k]` is `exp(-2πik / len)`.
    #[cfg_attr(optimized, inline(always))]
    pub fn transform(&mut self, roots: &[Factor]) {
        require(self.current.len() == roots.len() && self.spare.len() == roots.len());
        let mut run = 1;
        let mut rest = roots.len();
        while rest > 1 {
            let (radix, runs) = first_radix(rest);
            let mut stage = Stage {
                from: self.current,
                to: self.spare,
                roots,
                run,
                runs,
            };
            // A constant radix unrolls its loops. A microcontroller saves the flash.
            match radix {
                4 => stage.of_four(),
                2 => stage.of_two(),
                3 if LANES > 1 => stage.of_odd::<1>(3),
                5 if LANES > 1 => stage.of_odd::<2>(5),
                _ => stage.of_odd::<{ MAX_FOURIER_RADIX / 2 }>(radix),
            }
            swap(&mut self.current, &mut self.spare);
            run *= radix;
            rest = runs;
        }
    }
}

/// The radix of the next stage, and what it leaves of the length.
fn first_radix(len: usize) -> (usize, usize) {
    let mut radix = if len.is_multiple_of(4) { 4 } else { 2 };
    while !len.is_multiple_of(radix) {
        radix = (radix + 1) | 1;
        require(radix <= MAX_FOURIER_RADIX);
    }
    (radix, required(len.checked_div(radix)))
}

/// `from` is `[radix, runs, run]` and `to` is `[runs, radix, run]`. A butterfly goes along the radix, and
/// those of one run have the same twiddle factors.
struct Stage<'a, const LANES: usize> {
    from: &'a [Complex<LANES>],
    to: &'a mut [Complex<LANES>],
    roots: &'a [Factor],
    run: usize,
    runs: usize,
}

impl<const LANES: usize> Stage<'_, LANES> {
    #[cfg_attr(optimized, inline(always))]
    fn root(&self, power: usize) -> Factor {
        *required(self.roots.get(power))
    }

    /// Operand `leg` of the butterfly at `start + step`.
    #[cfg_attr(optimized, inline(always))]
    fn operand(&self, [start, step]: [usize; 2], leg: usize) -> Complex<LANES> {
        *required(self.from.get(leg * self.runs * self.run + start + step))
    }

    /// Stores result `leg` of that butterfly, times its twiddle factor.
    #[cfg_attr(optimized, inline(always))]
    fn store(&mut self, radix: usize, [start, step]: [usize; 2], leg: usize, sum: Complex<LANES>) {
        let result = if leg == 0 || start == 0 {
            sum
        } else {
            sum * self.root(leg * start)
        };
        *required(self.to.get_mut(radix * start + leg * self.run + step)) = result;
    }

    #[cfg_attr(optimized, inline(always))]
    fn of_two(&mut self) {
        for index in 0..self.runs {
            for step in 0..self.run {
                let place = [index * self.run, step];
                let first = self.operand(place, 0);
                let second = self.operand(place, 1);
                self.store(2, place, 0, first + second);
                self.store(2, place, 1, first - second);
            }
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn of_four(&mut self) {
        for index in 0..self.runs {
            for step in 0..self.run {
                let place = [index * self.run, step];
                let even_sum = self.operand(place, 0) + self.operand(place, 2);
                let even_difference = self.operand(place, 0) - self.operand(place, 2);
                let odd_sum = self.operand(place, 1) + self.operand(place, 3);
                let odd_difference = (self.operand(place, 1) - self.operand(place, 3)).times_i();
                self.store(4, place, 0, even_sum + odd_sum);
                self.store(4, place, 1, even_difference - odd_difference);
                self.store(4, place, 2, even_sum - odd_sum);
                self.store(4, place, 3, even_difference + odd_difference);
            }
        }
    }

    /// Legs `k` and `radix - k` have conjugate roots, so each such pair shares its products. There are
    /// at most `PAIRS`.
    #[cfg_attr(optimized, inline(always))]
    fn of_odd<const PAIRS: usize>(&mut self, radix: usize) {
        let mut pairs = [[Complex::ZERO; 2]; PAIRS];
        let pairs = required(pairs.get_mut(..radix / 2));
        for index in 0..self.runs {
            for step in 0..self.run {
                let place = [index * self.run, step];
                let first = self.operand(place, 0);
                let mut total = first;
                for (pair, parts) in pairs.iter_mut().enumerate() {
                    let early = self.operand(place, pair + 1);
                    let late = self.operand(place, radix - 1 - pair);
                    *parts = [early + late, (early - late).times_i()];
                    total = total + parts[0];
                }
                self.store(radix, place, 0, total);

                for leg in 1..radix / 2 + 1 {
                    let mut shared = first;
                    let mut opposed = Complex::ZERO;
                    let mut power = 0;
                    for &[sum, difference] in &*pairs {
                        power += leg;
                        power -= if power >= radix { radix } else { 0 };
                        let [cos, sin] = self.root(power * self.runs * self.run);
                        shared = shared + sum * cos;
                        opposed = opposed + difference * sin;
                    }
                    self.store(radix, place, leg, shared + opposed);
                    self.store(radix, place, radix - leg, shared - opposed);
                }
            }
        }
    }
}
