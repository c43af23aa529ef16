//! The operators of expressions, for `f64`.

pub use libm::{
    acos, acosh, asin, asinh, atan, atan2, atanh, ceil, cos, cosh, erf, exp, expm1, floor,
    fmod as rem, log, log1p, pow, rint as round_even, round, sin, sinh, sqrt, tan, tanh,
};

ordered!(f64);

#[inline]
pub fn abs(x: f64) -> f64 {
    x.abs()
}

#[inline]
pub fn clamp(x: f64, low: f64, high: f64) -> f64 {
    x.clamp(low, high)
}

#[inline]
pub fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

#[inline]
pub fn float(x: f64) -> f32 {
    x as f32
}

#[inline]
pub fn int(x: f64) -> i32 {
    x as i32
}

#[inline]
pub fn wide(x: f64) -> i64 {
    x as i64
}
