//! Arithmetic on closed intervals, whose ends may be infinite.

use std::ops::{Add, Mul, Neg};

use nnbake_compiler::ir::Bounds;

/// The relative error that any one operation may have. Rounding to `f16` has an eighth of it.
const ERROR: f64 = 1.0 / 256.0;

pub const MIN_NORMAL_F32: f64 = f32::MIN_POSITIVE as f64;
pub const MIN_NORMAL_F16: f64 = 1.0 / 16384.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub const ANY: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    pub const ZERO: Self = Self::new(0.0, 0.0);

    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    /// The least that holds all the numbers.
    pub fn around(numbers: impl IntoIterator<Item = f64>) -> Self {
        let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
        for number in numbers {
            low = low.min(number);
            high = high.max(number);
        }
        // Neither end may be the other's infinity, or sums of ends could be NaN.
        if low == f64::INFINITY || high == f64::NEG_INFINITY {
            return Self::ANY;
        }
        Self::new(low, high)
    }

    pub fn magnitude(self) -> f64 {
        self.high.max(-self.low)
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// Of a function that never falls.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self::around([self.low, self.high].map(function))
    }

    pub fn clamp(self, bounds: Bounds) -> Self {
        self.map(|end| end.clamp(bounds.low, bounds.high))
    }

    /// With room for an operation's error, for its overflow and for its underflow.
    pub fn rounded(self) -> Self {
        self.rounded_to(MIN_NORMAL_F32)
    }

    /// The same for a type with this least normal number.
    pub fn rounded_to(self, min_normal: f64) -> Self {
        let raised = |high: f64| match high + high.abs() * ERROR {
            high if high > f32::MAX.into() => f64::INFINITY,
            high if high > 0.0 => high.max(min_normal),
            high if high > -min_normal => 0.0,
            high => high,
        };
        Self::new(-raised(-self.low), raised(self.high))
    }

    /// Of a sum of at most `count` such numbers.
    pub fn sum_of(self, count: usize) -> Self {
        self * Self::new(0.0, count as f64)
    }
}

impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::around([self.low + other.low, self.high + other.high])
    }
}

impl Neg for Interval {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(-self.high, -self.low)
    }
}

impl Mul for Interval {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let times = |end: f64| [end * other.low, end * other.high];
        let corners = [self.low, self.high].into_iter().flat_map(times);
        // Zero times any number is zero, however large the interval of that number is.
        Self::around(corners.map(|corner| if corner.is_nan() { 0.0 } else { corner }))
    }
}
