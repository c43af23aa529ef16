//! The transforms of F(4,3) along one axis. Their six values belong to the points 0, `a`, `-a`,
//! `b`, `-b` and infinity, in that order. A point and its opposite share the terms of even and of
//! odd powers.

use super::Winograd;
use crate::simd::Simd;

/// From six pixels of input in a line, `d`, to a value for each point.
#[cfg_attr(optimized, inline(always))]
pub(super) fn input_transform<S: Simd>(simd: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
    let [a, b] = Winograd::POINTS;
    let aa = a * a;
    let bb = b * b;
    let even_a = plus(simd, d[4], -bb, d[2]);
    let odd_a = plus(simd, d[3], -bb, d[1]);
    let even_b = plus(simd, d[4], -aa, d[2]);
    let odd_b = plus(simd, d[3], -aa, d[1]);
    [
        plus(simd, plus(simd, d[4], -(aa + bb), d[2]), aa * bb, d[0]),
        plus(simd, even_a, a, odd_a),
        plus(simd, even_a, -a, odd_a),
        plus(simd, even_b, b, odd_b),
        plus(simd, even_b, -b, odd_b),
        plus(simd, plus(simd, d[5], -(aa + bb), d[3]), aa * bb, d[1]),
    ]
}

/// From three weights in a line, `w`, to a value for each point: their polynomial there, divided by
/// the product of the point's distances from the others.
#[cfg_attr(optimized, inline(always))]
pub(super) fn weight_transform<S: Simd>(simd: S, w: [S::Vector; 3]) -> [S::Vector; 6] {
    let [at_zero, at_a, _, at_b, ..] = const { weight_factors() };
    let zero = simd.splat(0);
    let even_a = plus(simd, plus(simd, zero, at_a[0], w[0]), at_a[2], w[2]);
    let even_b = plus(simd, plus(simd, zero, at_b[0], w[0]), at_b[2], w[2]);
    [
        plus(simd, zero, at_zero[0], w[0]),
        plus(simd, even_a, at_a[1], w[1]),
        plus(simd, even_a, -at_a[1], w[1]),
        plus(simd, even_b, at_b[1], w[1]),
        plus(simd, even_b, -at_b[1], w[1]),
        w[2],
    ]
}

/// [`weight_transform`] as a matrix: for each point, the factor of each weight.
pub(super) const fn weight_factors() -> [[f32; 3]; 6] {
    const fn at(point: f32, other: f32) -> [f32; 3] {
        let scale = 1.0 / (2.0 * point * point * (point * point - other * other));
        [scale, scale * point, scale * point * point]
    }
    let [a, b] = Winograd::POINTS;
    let at_zero = [1.0 / (a * a * b * b), 0.0, 0.0];
    [
        at_zero,
        at(a, b),
        at(-a, b),
        at(b, a),
        at(-b, a),
        [0.0, 0.0, 1.0],
    ]
}

/// From a product for each point, `m`, to four pixels of output in a line. Pixel `k` is the sum of
/// each product times the `k`th power of its point.
#[cfg_attr(optimized, inline(always))]
pub(super) fn output_transform<S: Simd>(simd: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
    let [a, b] = Winograd::POINTS;
    let zero = simd.splat(0);
    let even_a = simd.add_floats(m[1], m[2]);
    let odd_a = plus(simd, m[1], -1.0, m[2]);
    let even_b = simd.add_floats(m[3], m[4]);
    let odd_b = plus(simd, m[3], -1.0, m[4]);
    [
        simd.add_floats(m[0], simd.add_floats(even_a, even_b)),
        plus(simd, plus(simd, zero, a, odd_a), b, odd_b),
        plus(simd, plus(simd, zero, a * a, even_a), b * b, even_b),
        plus(simd, plus(simd, m[5], a * a * a, odd_a), b * b * b, odd_b),
    ]
}

/// `sum + factor * value`
#[cfg_attr(optimized, inline(always))]
fn plus<S: Simd>(simd: S, sum: S::Vector, factor: f32, value: S::Vector) -> S::Vector {
    simd.multiply_add(sum, simd.splat_float(factor), value)
}
