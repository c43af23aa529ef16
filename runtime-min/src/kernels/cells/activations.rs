//! The activations of gates, on vectors. Each next step waits for them, so they take half the
//! operations of the scalar ones. Both are within 1e-6 of their result, and keep a NaN.

use bytemuck::cast;

use crate::simd::{LANES, Simd};

#[cfg_attr(optimized, inline(always))]
pub(super) fn multiply<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    // Adding -0 changes nothing, so LLVM leaves it out.
    simd.multiply_add(simd.splat_float(-0.0), a, b)
}

#[cfg_attr(optimized, inline(always))]
fn divide<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    let mut quotients: [f32; LANES] = cast(simd.bytes(a));
    let divisors: [f32; LANES] = cast(simd.bytes(b));
    for lane in 0..LANES {
        quotients[lane] /= divisors[lane];
    }
    simd.vector(cast(quotients))
}

/// `a + x * b`
#[cfg_attr(optimized, inline(always))]
fn line<S: Simd>(simd: S, a: f32, b: f32, x: S::Vector) -> S::Vector {
    simd.multiply_add(simd.splat_float(a), x, simd.splat_float(b))
}

/// `e^x - 1` for `x` from -87 to 87, as `2^n * (e^rest - 1) + (2^n - 1)`. It does not cancel near 0.
#[cfg_attr(optimized, inline(always))]
fn exp_minus_one<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    /// Adding this leaves the nearest integer, plus the bias of an exponent, in the low bits.
    const SHIFT: f32 = 1.5 * 8_388_608.0 + 127.0;
    /// The first part has so few bits that its product with `n` is exact.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

    let shifted = line(simd, SHIFT, core::f32::consts::LOG2_E, x);
    let n = simd.add_floats(shifted, simd.splat_float(-SHIFT));
    let rest = simd.multiply_add(x, n, simd.splat_float(-LN_2[0]));
    let rest = simd.multiply_add(rest, n, simd.splat_float(-LN_2[1]));

    // Taylor's series, in pairs of terms that do not wait for each other.
    let square = multiply(simd, rest, rest);
    let high = line(simd, 1.0 / 24.0, 1.0 / 120.0, rest);
    let high = simd.multiply_add(high, square, simd.splat_float(1.0 / 720.0));
    let low = simd.multiply_add(line(simd, 0.5, 1.0 / 6.0, rest), square, high);
    let series = simd.multiply_add(rest, square, low);

    let power = simd.shift_left(shifted, simd.splat(23));
    simd.multiply_add(
        simd.add_floats(power, simd.splat_float(-1.0)),
        power,
        series,
    )
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn logistic<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // Further out, the result is 1, or too small to matter and soon a slow denormal.
    let negated = simd.xor(simd.clamp_floats(x, [-80.0, 20.0]), simd.splat_float(-0.0));
    let divisor = simd.add_floats(exp_minus_one(simd, negated), simd.splat_float(2.0));
    divide(simd, simd.splat_float(1.0), divisor)
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn tanh<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let x = simd.clamp_floats(x, [-10.0, 10.0]);
    let grown = exp_minus_one(simd, simd.add_floats(x, x));
    divide(simd, grown, simd.add_floats(grown, simd.splat_float(2.0)))
}
