//! Complex numbers with a lane for each of several rows.

use core::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// A constant of the transform, which all lanes share: its real and its imaginary part.
pub(super) type Factor = [f32; 2];

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<const LANES: usize> {
    pub real: [f32; LANES],
    pub imaginary: [f32; LANES],
}

// SAFETY: it is nothing but floats.
unsafe impl<const LANES: usize> Zeroable for Complex<LANES> {}
// SAFETY: it is `repr(C)`, and two arrays of floats have no padding between them.
unsafe impl<const LANES: usize> Pod for Complex<LANES> {}

/// Evaluates two formulas, for the real and the imaginary part, in each lane.
macro_rules! lanewise {
    (|$lane:ident| $real:expr, $imaginary:expr) => {{
        let mut result = Self::ZERO;
        for $lane in 0..LANES {
            result.real[$lane] = $real;
        }
        for $lane in 0..LANES {
            result.imaginary[$lane] = $imaginary;
        }
        result
    }};
}

impl<const LANES: usize> Complex<LANES> {
    pub const ZERO: Self = Self {
        real: [0.0; LANES],
        imaginary: [0.0; LANES],
    };

    #[cfg_attr(optimized, inline(always))]
    pub fn conjugate(self) -> Self {
        lanewise!(|lane| self.real[lane], -self.imaginary[lane])
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn times_i(self) -> Self {
        lanewise!(|lane| -self.imaginary[lane], self.real[lane])
    }
}

impl<const LANES: usize> Add for Complex<LANES> {
    type Output = Self;

    #[cfg_attr(optimized, inline(always))]
    fn add(self, other: Self) -> Self {
        lanewise!(
            |lane| self.real[lane] + other.real[lane],
            self.imaginary[lane] + other.imaginary[lane]
        )
    }
}

impl<const LANES: usize> Sub for Complex<LANES> {
    type Output = Self;

    #[cfg_attr(optimized, inline(always))]
    fn sub(self, other: Self) -> Self {
        lanewise!(
            |lane| self.real[lane] - other.real[lane],
            self.imaginary[lane] - other.imaginary[lane]
        )
    }
}

impl<const LANES: usize> Mul<f32> for Complex<LANES> {
    type Output = Self;

    #[cfg_attr(optimized, inline(always))]
    fn mul(self, scale: f32) -> Self {
        lanewise!(|lane| self.real[lane] * scale, self.imaginary[lane] * scale)
    }
}

impl<const LANES: usize> Mul<Factor> for Complex<LANES> {
    type Output = Self;

    #[cfg_attr(optimized, inline(always))]
    fn mul(self, [real, imaginary]: Factor) -> Self {
        self * real + self.times_i() * imaginary
    }
}
