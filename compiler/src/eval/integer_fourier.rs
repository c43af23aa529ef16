//! The Fourier transform of integers, as a recursion. Sums stay wide until they are multiplied,
//! halved or stored, and only then wrap to the element type.

use crate::ir::{Data, ElementType, IntegerFourier, Scalar};

/// Its real and its imaginary part.
type Complex = [i64; 2];

/// `len` is the number of samples of the signal.
pub(super) fn integer_fourier(
    fourier: IntegerFourier,
    element: ElementType,
    len: usize,
    input: &Data,
) -> Data {
    let transform = Transform {
        fourier,
        element,
        points: len / 2,
    };
    let radices = IntegerFourier::radices(len).expect("the verifier checked the length");
    let scalars = input.scalars(element);
    let pairs = scalars.as_chunks::<2>().0.iter();
    let pairs = Vec::from_iter(pairs.map(|pair| pair.map(Scalar::wide)));

    let mut results = Vec::new();
    for row in pairs.chunks(transform.points + usize::from(fourier.is_inverse)) {
        results.extend(if fourier.is_inverse {
            transform.stages(&transform.tangled(row), &radices)
        } else {
            transform.untangled(&transform.stages(row, &radices))
        });
    }
    let parts = results.as_flattened().iter();
    let stored = parts.map(|&part| Scalar::Int(transform.wrapped(part) as i32));
    Data::from_scalars(element, stored)
}

fn sum(a: Complex, b: Complex) -> Complex {
    [a[0] + b[0], a[1] + b[1]]
}

fn difference(a: Complex, b: Complex) -> Complex {
    [a[0] - b[0], a[1] - b[1]]
}

fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}

fn times_i([real, imaginary]: Complex) -> Complex {
    [-imaginary, real]
}

struct Transform {
    fourier: IntegerFourier,
    element: ElementType,
    points: usize,
}

impl Transform {
    fn wrapped(&self, number: i64) -> i64 {
        let spare_bits = 64 - 8 * self.element.size();
        number << spare_bits >> spare_bits
    }

    /// `factor` is a fraction, of which all bits but the sign are after the point.
    fn product(&self, number: Complex, factor: [i32; 2]) -> Complex {
        let [a, b] = number.map(|part| self.wrapped(part));
        let [c, d] = factor.map(i64::from);
        let bits = 8 * self.element.size() - 1;
        [a * c - b * d, a * d + b * c].map(|exact| (exact + (1 << (bits - 1))) >> bits)
    }

    fn scaled(&self, number: Complex, factor: i32) -> Complex {
        self.product(number, [factor, 0])
    }

    fn divided(&self, number: Complex, divisor: usize) -> Complex {
        self.scaled(number, self.element.range().end() / divisor as i32)
    }

    /// The factor that turns by `index / len` of a circle. `len` divides the number of points.
    fn twiddle(&self, index: usize, len: usize) -> [i32; 2] {
        let steps = index * (self.points / len);
        self.fourier.twiddle(self.element, steps, self.points)
    }

    /// The complex transform, which decimates in time.
    fn stages(&self, signal: &[Complex], radices: &[usize]) -> Vec<Complex> {
        let Some((&radix, earlier)) = radices.split_first() else {
            return signal.to_vec();
        };
        let parts = Vec::from_iter((0..radix).map(|first| {
            let decimated = signal[first..].iter().copied().step_by(radix);
            self.stages(&Vec::from_iter(decimated), earlier)
        }));
        let part_len = signal.len() / radix;
        let mut spectrum = signal.to_vec();
        for bin in 0..part_len {
            let mut terms = Vec::from_iter(parts.iter().map(|part| self.divided(part[bin], radix)));
            for (part, term) in terms.iter_mut().enumerate().skip(1) {
                *term = self.product(*term, self.twiddle(part * bin, signal.len()));
            }
            for (part, result) in self.butterfly(&terms).into_iter().enumerate() {
                spectrum[part * part_len + bin] = result;
            }
        }
        spectrum
    }

    fn butterfly(&self, terms: &[Complex]) -> Vec<Complex> {
        // Two results that mirror each other share a centre, and lie on both sides of it.
        let around = |centre, offset| {
            let turned = times_i(offset);
            [sum(centre, turned), difference(centre, turned)]
        };
        match *terms {
            [a, b] => vec![sum(a, b), difference(a, b)],
            [a, b, c] => {
                let [_, sine] = self.twiddle(1, 3);
                let half = sum(b, c).map(|part| self.wrapped(part) >> 1);
                let [first, second] =
                    around(difference(a, half), self.scaled(difference(b, c), sine));
                vec![sum(a, sum(b, c)), first, second]
            }
            [a, b, c, d] => {
                let offset = if self.fourier.is_inverse {
                    difference(b, d)
                } else {
                    difference(d, b)
                };
                let [first, third] = around(difference(a, c), offset);
                let [even, odd] = [sum(a, c), sum(b, d)];
                vec![sum(even, odd), first, difference(even, odd), third]
            }
            [a, b, c, d, e] => {
                let [[cos_1, sin_1], [cos_2, sin_2]] = [1, 2].map(|index| self.twiddle(index, 5));
                let centre = |outer, inner| {
                    let outer = self.scaled(sum(b, e), outer);
                    sum(a, sum(outer, self.scaled(sum(c, d), inner)))
                };
                let outer = |sine| self.scaled(difference(b, e), sine);
                let inner = |sine| self.scaled(difference(c, d), sine);
                let [first, fourth] = around(centre(cos_1, cos_2), sum(outer(sin_1), inner(sin_2)));
                let [second, third] =
                    around(centre(cos_2, cos_1), difference(outer(sin_2), inner(sin_1)));
                let total = [b, c, d, e].into_iter().fold(a, sum);
                vec![total, first, second, third, fourth]
            }
            _ => unreachable!("a radix is from 2 to 5"),
        }
    }

    /// What the even and what the odd samples add to a bin.
    fn even_and_odd(&self, row: &[Complex], bin: usize) -> [Complex; 2] {
        let own = self.divided(row[bin], 2);
        let mirrored = self.divided(conjugate(row[self.points - bin]), 2);
        let factor = self.fourier.untangling(self.element, bin, self.points);
        let odd = self.product(difference(own, mirrored), factor);
        [sum(own, mirrored), odd].map(|number| number.map(|part| self.wrapped(part)))
    }

    /// From the transform of the points to the bins of the real signal.
    fn untangled(&self, row: &[Complex]) -> Vec<Complex> {
        // C adds even `i16`s in 32 bits.
        let halved = |number: Complex| number.map(|part| i64::from(part as i32 >> 1));
        let mut bins = vec![[0; 2]; self.points + 1];
        let [even, odd] = self.divided(row[0], 2);
        bins[0][0] = even + odd;
        bins[self.points][0] = even - odd;
        for bin in 1..=self.points / 2 {
            let [even, odd] = self.even_and_odd(row, bin);
            bins[bin] = halved(sum(even, odd));
            bins[self.points - bin] = halved(conjugate(difference(even, odd)));
        }
        bins
    }

    /// The way back from [`Self::untangled`].
    fn tangled(&self, bins: &[Complex]) -> Vec<Complex> {
        let [first, last] = [0, self.points].map(|bin| bins[bin][0]);
        let mut row = vec![self.divided([first + last, first - last], 2); self.points];
        for bin in 1..=self.points / 2 {
            let [even, odd] = self.even_and_odd(bins, bin);
            row[bin] = sum(even, odd);
            row[self.points - bin] = conjugate(difference(even, odd));
        }
        row
    }
}
