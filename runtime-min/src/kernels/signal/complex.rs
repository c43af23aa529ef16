//! Complex numbers in fixed point. Sums wrap, and products round to the nearest with ties upward.

use core::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// A fraction, of which all bits but the sign are after the point.
pub(super) trait Fraction: Pod {
    /// The nearest that is no more than `1 / divisor`, where the greatest fraction stands for 1.
    fn reciprocal(divisor: usize) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn halved(self) -> Self;
    /// Half of the sum, which wraps only at 32 bits.
    fn half_sum(self, other: Self) -> Self;
    /// Half of the difference, which wraps only at 32 bits.
    fn half_difference(self, other: Self) -> Self;
    fn times(self, factor: Self) -> Self;
    /// The product of two complex numbers, with each part rounded once.
    fn complex_product(number: [Self; 2], factor: [Self; 2]) -> [Self; 2];
}

macro_rules! fraction {
    ($narrow:ty, $wide:ty) => {
        impl Fraction for $narrow {
            #[inline(always)]
            fn reciprocal(divisor: usize) -> Self {
                Self::MAX / divisor as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn halved(self) -> Self {
                self >> 1
            }

            #[inline(always)]
            fn half_sum(self, other: Self) -> Self {
                (i32::from(self).wrapping_add(other.into()) >> 1) as Self
            }

            #[inline(always)]
            fn half_difference(self, other: Self) -> Self {
                (i32::from(self).wrapping_sub(other.into()) >> 1) as Self
            }

            #[inline(always)]
            fn times(self, factor: Self) -> Self {
                let exact = <$wide>::from(self) * <$wide>::from(factor);
                ((exact + (1 << (Self::BITS - 2))) >> (Self::BITS - 1)) as Self
            }

            #[inline(always)]
            fn complex_product([a, b]: [Self; 2], [c, d]: [Self; 2]) -> [Self; 2] {
                let exact = |x: Self, y: Self| <$wide>::from(x) * <$wide>::from(y);
                let half = 1 << (Self::BITS - 2);
                let real = (exact(a, c) + half).wrapping_sub(exact(b, d));
                let imaginary = (exact(a, d) + half).wrapping_add(exact(b, c));
                [
                    (real >> (Self::BITS - 1)) as Self,
                    (imaginary >> (Self::BITS - 1)) as Self,
                ]
            }
        }
    };
}

fraction!(i16, i32);
fraction!(i32, i64);

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T> {
    pub real: T,
    pub imaginary: T,
}

// SAFETY: both fields are `Zeroable`.
unsafe impl<T: Fraction> Zeroable for Complex<T> {}

// SAFETY: both fields are `Pod`, and since they have one type, `repr(C)` leaves no padding.
unsafe impl<T: Fraction> Pod for Complex<T> {}

impl<T: Fraction> Complex<T> {
    #[inline(always)]
    pub fn new(real: T, imaginary: T) -> Self {
        Self { real, imaginary }
    }

    #[inline(always)]
    pub fn scaled(self, factor: T) -> Self {
        Self::new(self.real.times(factor), self.imaginary.times(factor))
    }

    #[inline(always)]
    pub fn divided(self, divisor: usize) -> Self {
        self.scaled(T::reciprocal(divisor))
    }

    #[inline(always)]
    pub fn conjugate(self) -> Self {
        Self::new(self.real, T::zeroed().minus(self.imaginary))
    }

    /// This plus `offset` times i, and this minus that.
    #[inline(always)]
    pub fn around(self, offset: Self) -> [Self; 2] {
        let Self { real, imaginary } = self;
        [
            Self::new(real.minus(offset.imaginary), imaginary.plus(offset.real)),
            Self::new(real.plus(offset.imaginary), imaginary.minus(offset.real)),
        ]
    }
}

impl<T: Fraction> Add for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::new(
            self.real.plus(other.real),
            self.imaginary.plus(other.imaginary),
        )
    }
}

impl<T: Fraction> Sub for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self::new(
            self.real.minus(other.real),
            self.imaginary.minus(other.imaginary),
        )
    }
}

impl<T: Fraction> Mul for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: Self) -> Self {
        let [real, imaginary] =
            T::complex_product([self.real, self.imaginary], [factor.real, factor.imaginary]);
        Self::new(real, imaginary)
    }
}
