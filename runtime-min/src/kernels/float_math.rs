//! Arithmetic on vectors of floats that follows from the operations of [`Simd`].

use core::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;

use crate::scalar::float::WHOLE;
use crate::simd::{LANES, Registers, Simd};

pub(super) trait FloatLanes: Simd {
    /// How many vectors take turns in a long formula, each step of which waits for the last.
    const TURNS: usize = match Self::REGISTERS {
        Registers::Many | Registers::Few => 2,
        Registers::Scant | Registers::Unknown => 1,
    };

    #[cfg_attr(optimized, inline(always))]
    fn of_floats(self, lanes: [f32; LANES]) -> Self::Vector {
        self.vector(cast(lanes))
    }

    #[cfg_attr(optimized, inline(always))]
    fn floats(self, a: Self::Vector) -> [f32; LANES] {
        cast(self.bytes(a))
    }
}

impl<S: Simd> FloatLanes for S {}

/// `N` vectors that go through a formula side by side.
#[derive(Clone, Copy)]
pub(super) struct Floats<S: Simd, const N: usize> {
    pub simd: S,
    pub vectors: [S::Vector; N],
}

/// Evaluates `$body` on each vector of the named [`Floats`].
macro_rules! each {
    (|$first:ident $(, $other:ident)*| $body:expr) => {{
        let mut result = $first;
        for index in 0..N {
            let $first = $first.vectors[index];
            $(let $other = $other.vectors[index];)*
            result.vectors[index] = $body;
        }
        result
    }};
}

/// Implements operators a lane at a time, which LLVM turns into an instruction for each register.
macro_rules! operators {
    ($($name:ident::$method:ident),*) => {$(
        impl<S: Simd, const N: usize> $name for Floats<S, N> {
            type Output = Self;

            #[cfg_attr(optimized, inline(always))]
            fn $method(self, b: Self) -> Self {
                let (simd, a) = (self.simd, self);
                each!(|a, b| {
                    let (mut a, b) = (simd.floats(a), simd.floats(b));
                    for lane in 0..LANES {
                        a[lane] = a[lane].$method(b[lane]);
                    }
                    simd.of_floats(a)
                })
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<S: Simd, const N: usize> Floats<S, N> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, vectors: [S::Vector; N]) -> Self {
        Self { simd, vectors }
    }

    /// As many vectors, with `value` in every lane.
    #[cfg_attr(optimized, inline(always))]
    pub fn constant(self, value: f32) -> Self {
        Self::new(self.simd, [self.simd.splat_float(value); N])
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn abs(self) -> Self {
        let (simd, x) = (self.simd, self);
        each!(|x| {
            let mut lanes = simd.floats(x);
            for lane in &mut lanes {
                *lane = lane.abs();
            }
            simd.of_floats(lanes)
        })
    }

    /// `self`, which has no minus sign, with that of `sign`.
    #[cfg_attr(optimized, inline(always))]
    pub fn with_sign_of(self, sign: Self) -> Self {
        let (simd, x) = (self.simd, self);
        each!(|x, sign| simd.xor(x, simd.and(sign, simd.splat(i32::MIN))))
    }

    /// Keeps NaN.
    #[cfg_attr(optimized, inline(always))]
    pub fn at_most(self, limit: f32) -> Self {
        let (simd, x) = (self.simd, self);
        each!(|x| simd.min_floats(simd.splat_float(limit), x))
    }

    /// `self * factor + addend`, rounded once or twice.
    #[cfg_attr(optimized, inline(always))]
    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        let (simd, x) = (self.simd, self);
        each!(|x, factor, addend| simd.multiply_add(addend, x, factor))
    }

    /// The coefficients start with the highest power's.
    #[cfg_attr(optimized, inline(always))]
    pub fn polynomial<const TERMS: usize>(self, coefficients: [f32; TERMS]) -> Self {
        let mut sum = self.constant(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.multiply_add(self, self.constant(coefficient));
        }
        sum
    }

    /// `2^(self * factor)` for a constant `factor` that makes that exponent at most 0. It is within
    /// 1e-6 of its result, exactly 0 far below, and keeps a NaN.
    #[cfg_attr(optimized, inline(always))]
    pub fn decay(self, factor: f32) -> Self {
        /// The result is 0 from this exponent down. Its products would soon be slow denormals.
        const VANISHING: i32 = -96;
        /// Adding this leaves the nearest integer, counted from [`VANISHING`], in the low bits.
        const ROUNDING: f32 = 1.5 * WHOLE - VANISHING as f32;
        /// Makes up for the bias of a float's exponent, which would be 127.
        const BIAS: f32 = (1_u32 << (127 + VANISHING)) as f32;
        /// Fitted to `2^x` from -1/2 to 1/2.
        const SERIES: [f32; 6] = [
            0.001_326_474_2 * BIAS,
            0.009_671_518 * BIAS,
            0.055_507_336 * BIAS,
            0.240_222_42 * BIAS,
            core::f32::consts::LN_2 * BIAS,
            BIAS,
        ];

        let (simd, x) = (self.simd, self);
        let limit = simd.splat_float(VANISHING as f32 / factor);
        let x = if factor > 0.0 {
            each!(|x| simd.max_floats(limit, x))
        } else {
            each!(|x| simd.min_floats(limit, x))
        };
        let [fraction, power] = x.split_exponent(factor, ROUNDING);
        fraction.polynomial(SERIES) * power
    }

    /// `1 + 2^(self * factor)` for a constant, negative `factor`. It is within 3e-6 of its result,
    /// and infinite far above.
    #[cfg_attr(optimized, inline(always))]
    pub fn one_plus_power(self, factor: f32) -> Self {
        /// The result is infinite from this exponent up. Its quotients would soon be slow denormals.
        const OVERFLOWING: i32 = 96;
        /// From this exponent down, the power does not show beside 1.
        const NEGLIGIBLE: f32 = -32.0;
        /// Adding this leaves the nearest integer in the low bits, which are all ones at
        /// [`OVERFLOWING`].
        const ROUNDING: f32 = 1.5 * WHOLE + (255 - OVERFLOWING) as f32;
        /// Makes up for the bias of a float's exponent, which would be 127.
        const BIAS: f32 = 1.0 / (1_u64 << (128 - OVERFLOWING)) as f32;
        /// Fitted to `2^x` from -1/2 to 1/2.
        const SERIES: [f32; 5] = [
            0.009_582_853 * BIAS,
            0.055_906_426 * BIAS,
            0.240_240_99 * BIAS,
            0.693_124_2 * BIAS,
            BIAS,
        ];

        let (simd, x) = (self.simd, self);
        let bounds = [OVERFLOWING as f32 / factor, NEGLIGIBLE / factor];
        let x = each!(|x| simd.clamp_floats(x, bounds));
        let [fraction, power] = x.split_exponent(factor, ROUNDING);
        let mantissa = fraction.polynomial(SERIES);
        mantissa.multiply_add(power, x.constant(1.0))
    }

    /// Splits `self * factor` at the nearest integer. Gives the rest, and the float whose exponent
    /// field is that integer plus the low bits of `rounding`.
    #[cfg_attr(optimized, inline(always))]
    fn split_exponent(self, factor: f32, rounding: f32) -> [Self; 2] {
        let (simd, x) = (self.simd, self);
        let factor = x.constant(factor);
        let rounded = x.multiply_add(factor, x.constant(rounding));
        let fraction = x.multiply_add(factor, x.constant(rounding) - rounded);
        [
            fraction,
            each!(|rounded| simd.shift_left(rounded, simd.splat(23))),
        ]
    }
}

/// `e^(x - greatest)` for vectors that are at most `greatest`. See [`Floats::decay`].
#[cfg_attr(optimized, inline(always))]
pub(super) fn relative_exp<S: Simd, const N: usize>(
    simd: S,
    x: [S::Vector; N],
    greatest: S::Vector,
) -> [S::Vector; N] {
    let relative = Floats::new(simd, x) - Floats::new(simd, [greatest; N]);
    relative.decay(core::f32::consts::LOG2_E).vectors
}
