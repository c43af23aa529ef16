//! The operators of expressions, for `f32`. The common ones have no branch, so that loops
//! vectorize.

#[cfg(not(any(x86_vectors, arm_vectors, wasm_vectors)))]
pub use libm::logf as log;
#[cfg(not(x86_vectors))]
pub use libm::sqrtf as sqrt;
pub use libm::{
    acosf as acos, acoshf as acosh, asinf as asin, asinhf as asinh, atan2f as atan2,
    atanhf as atanh, cosf as cos, coshf as cosh, expm1f as expm1, fmodf as rem, log1pf as log1p,
    sinf as sin, sinhf as sinh, tanf as tan,
};

/// 2^23. From here on every float is an integer.
pub(crate) const WHOLE: f32 = 8_388_608.0;

/// Added before truncating, to round. Adding 0.5 itself would carry this very float up to 1.
const ALMOST_HALF: f32 = 0.5_f32.next_down();

/// The first part has so few bits that its product with a float's exponent is exact.
const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

ordered!(f32);

/// NaN if either is.
#[inline]
pub(crate) fn max_or_nan(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

#[inline]
pub fn abs(x: f32) -> f32 {
    x.abs()
}

#[inline]
pub fn clamp(x: f32, low: f32, high: f32) -> f32 {
    x.clamp(low, high)
}

#[inline]
pub fn int(x: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    let in_range = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: the number is finite and fits. The checked cast does not vectorize.
    let inside = unsafe { in_range.to_int_unchecked() };
    if x >= LIMIT {
        i32::MAX
    } else if x <= -LIMIT {
        i32::MIN
    } else {
        inside
    }
}

/// The exponent is mostly a literal, so that inlining leaves only one of the cases.
#[inline(always)]
pub fn pow(base: f32, exponent: f32) -> f32 {
    match exponent {
        2.0 => base * base,
        3.0 => base * base * base,
        _ => libm::powf(base, exponent),
    }
}

#[inline]
pub fn wide(x: f32) -> i64 {
    x as i64
}

#[inline]
pub fn double(x: f32) -> f64 {
    x.into()
}

#[inline]
pub fn round_even(x: f32) -> f32 {
    if x.abs() < WHOLE {
        (x.abs() + WHOLE - WHOLE).copysign(x)
    } else {
        x
    }
}

#[inline]
pub fn floor(x: f32) -> f32 {
    let nearest = round_even(x);
    if nearest > x { nearest - 1.0 } else { nearest }
}

#[inline]
pub fn ceil(x: f32) -> f32 {
    -floor(-x)
}

/// With ties away from zero.
#[inline]
pub fn round(x: f32) -> f32 {
    let magnitude = if x.abs() < WHOLE { x.abs() } else { 0.0 };
    // SAFETY: the number is between 0 and 2^23.
    let whole: i32 = unsafe { (magnitude + ALMOST_HALF).to_int_unchecked() };
    if x.abs() < WHOLE {
        (whole as f32).copysign(x)
    } else {
        x
    }
}

/// `int(clamp(round(x), low, high))` in a third of the instructions.
#[inline]
pub fn nearest_int(x: f32, low: i16, high: i16) -> i32 {
    let inside = if x.is_nan() {
        0.0
    } else {
        min(max(x, low.into()), high.into())
    };
    // SAFETY: the number is not NaN, and within 1 of the range of an `i16`.
    unsafe { (inside + ALMOST_HALF.copysign(inside)).to_int_unchecked() }
}

/// The coefficients start with the highest power's.
#[inline]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[1..]
        .iter()
        .fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

/// `2^n * e^rest`, with Taylor's series for a rest of at most `ln 2 / 2`.
#[inline]
pub fn exp(x: f32) -> f32 {
    /// Adding this leaves a small number's nearest integer in the low bits.
    const SHIFT: f32 = 1.5 * WHOLE;

    let x = x.clamp(-104.0, 89.0);
    let shifted = x * core::f32::consts::LOG2_E + SHIFT;
    let rest = x - (shifted - SHIFT) * LN_2[0] - (shifted - SHIFT) * LN_2[1];
    let series = polynomial(
        rest,
        [
            1.0 / 5040.0,
            1.0 / 720.0,
            1.0 / 120.0,
            1.0 / 24.0,
            1.0 / 6.0,
            0.5,
            1.0,
            1.0,
        ],
    );
    // In two factors, since 2^n alone may be past the range of a float.
    let n = shifted
        .to_bits()
        .wrapping_sub(SHIFT.to_bits())
        .cast_signed();
    let power = |n: i32| f32::from_bits(n.wrapping_add(127).cast_unsigned() << 23);
    series * power(n >> 1) * power(n.wrapping_sub(n >> 1))
}

/// libm's is in assembly, which keeps a loop from being vectorized.
#[cfg(x86_vectors)]
#[inline]
pub fn sqrt(x: f32) -> f32 {
    use core::arch::x86_64::{_mm_cvtss_f32, _mm_set1_ps, _mm_sqrt_ps};

    // SAFETY: `x86_vectors` is only set for a target with SSE2.
    unsafe { _mm_cvtss_f32(_mm_sqrt_ps(_mm_set1_ps(x))) }
}

/// `n * ln 2 + ln(1 + f)`, where `1 + f` is within a factor of the root of 2 from 1. Its logarithm is
/// `2 * atanh(f / (2 + f))`, whose series is arranged so that only a small term has rounding errors.
#[cfg(any(x86_vectors, arm_vectors, wasm_vectors))]
#[inline]
pub fn log(x: f32) -> f32 {
    const FRACTION_BITS: i32 = 23;
    const LOWEST: i32 = core::f32::consts::FRAC_1_SQRT_2.to_bits().cast_signed();

    let is_denormal = x < f32::MIN_POSITIVE;
    let normal = x * if is_denormal { WHOLE } else { 1.0 };
    let above_lowest = normal.to_bits().cast_signed().wrapping_sub(LOWEST);
    let n = ((above_lowest >> FRACTION_BITS) - i32::from(is_denormal) * FRACTION_BITS) as f32;
    let mantissa = LOWEST + (above_lowest & ((1 << FRACTION_BITS) - 1));
    let f = f32::from_bits(mantissa.cast_unsigned()) - 1.0;

    let s = f / (2.0 + f);
    let tail = s * s * polynomial(s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    let half_square = 0.5 * f * f;
    let small_terms = s * (half_square + tail) + n * LN_2[1] - half_square;
    let finite = small_terms + f + n * LN_2[0];

    let unusual = if x == 0.0 { f32::NEG_INFINITY } else { x };
    let is_usual = (x > 0.0) & (x < f32::INFINITY);
    let result = if is_usual { finite } else { unusual };
    if x < 0.0 { f32::NAN } else { result }
}

/// The argument is clamped where the result has reached 0 or 1, which avoids slow denormals.
#[inline]
pub fn logistic(x: f32) -> f32 {
    const LOWEST: f32 = -87.336;
    let inside = 1.0 / (1.0 + exp(-x.clamp(LOWEST, 20.0)));
    if x < LOWEST { 0.0 } else { inside }
}

/// Near zero the closed form would cancel, and the series takes over.
#[inline]
pub fn tanh(x: f32) -> f32 {
    let near = x * polynomial(
        x * x,
        [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0],
    );
    let far = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.3 { near } else { far }
}

/// Taylor's series, for what is left of the angle after 0, 45 or 90 degrees.
#[inline]
pub fn atan(x: f32) -> f32 {
    use core::f32::consts::{FRAC_PI_2, FRAC_PI_4, SQRT_2};

    let slope = x.abs();
    let [base, rise, run] = if slope > SQRT_2 + 1.0 {
        [FRAC_PI_2, -1.0, slope]
    } else if slope > SQRT_2 - 1.0 {
        [FRAC_PI_4, slope - 1.0, slope + 1.0]
    } else {
        [0.0, slope, 1.0]
    };
    let rest = rise / run;
    let coefficients = [-15.0, 13.0, -11.0, 9.0, -7.0, 5.0, -3.0, 1.0].map(f32::recip);
    (base + rest * polynomial(rest * rest, coefficients)).copysign(x)
}

/// The series near zero, and further out formula 7.1.26 of Abramowitz and Stegun.
#[inline]
pub fn erf(x: f32) -> f32 {
    let series = polynomial(x * x, [1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0]);
    let t = 1.0 / (1.0 + 0.327_591_1 * x.abs());
    let tail = polynomial(
        t,
        [
            1.061_405_4,
            -1.453_152,
            1.421_413_8,
            -0.284_496_72,
            0.254_829_6,
            0.0,
        ],
    );
    let far = (1.0 - tail * exp(-x * x)).copysign(x);
    if x.abs() < 0.4 {
        core::f32::consts::FRAC_2_SQRT_PI * x * series
    } else {
        far
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Floats of every magnitude and both signs.
    fn samples() -> impl Iterator<Item = f32> {
        (0..u32::MAX).step_by(40_009).map(f32::from_bits).chain([
            0.5,
            -2.5,
            0.499_999_97,
            f32::INFINITY,
            -f32::INFINITY,
        ])
    }

    #[test]
    fn roundings_are_exact() {
        for x in samples().filter(|x| !x.is_nan()) {
            let expected = [
                libm::roundf(x),
                libm::rintf(x),
                libm::floorf(x),
                libm::ceilf(x),
            ];
            assert_eq!(
                [round(x), round_even(x), floor(x), ceil(x)],
                expected,
                "{x}"
            );
        }
    }

    #[test]
    fn the_short_way_to_the_nearest_integer_is_exact() {
        let ties = (-130..130)
            .map(|whole| whole as f32 + 0.5)
            .flat_map(|x| [x.next_down(), x, x.next_up()]);
        for x in samples().chain(ties) {
            for [low, high] in [[-127, 127], [3, 9], [i16::MIN, i16::MAX]] {
                assert_eq!(
                    nearest_int(x, low, high),
                    int(clamp(round(x), low.into(), high.into())),
                    "{x}"
                );
            }
        }
    }

    #[test]
    fn a_conversion_saturates() {
        for x in samples().chain([
            i32::MIN as f32,
            i32::MAX as f32,
            (i32::MAX as f32).next_down(),
        ]) {
            assert_eq!(int(x), x as i32, "{x}");
        }
    }

    #[test]
    fn a_root_is_exact_and_a_logarithm_within_one_unit() {
        let near_one = (-2000..2000).map(|step| 1.0 + step as f32 * 3e-4);
        for x in samples().chain(near_one).chain([-0.0, 1.0]) {
            let root = libm::sqrt(x.into()) as f32;
            assert!(
                sqrt(x) == root || (sqrt(x).is_nan() && root.is_nan()),
                "{x}"
            );
            let exact = libm::log(x.into()) as f32;
            let is_close = (exact.next_down()..=exact.next_up()).contains(&log(x));
            assert!(is_close || (log(x).is_nan() && exact.is_nan()), "{x}");
        }
        assert_eq!(log(1.0), 0.0);
        assert_eq!(
            [0.0, f32::INFINITY].map(log),
            [-f32::INFINITY, f32::INFINITY]
        );
    }

    #[test]
    fn approximations_are_within_a_few_units() {
        for x in samples() {
            let wide = f64::from(x);
            let exact = [
                libm::exp(wide),
                1.0 / (1.0 + libm::exp(-wide)),
                libm::tanh(wide),
                libm::erf(wide),
                libm::atan(wide),
            ];
            for (found, exact) in [exp(x), logistic(x), tanh(x), erf(x), atan(x)]
                .into_iter()
                .zip(exact.map(|it| it as f32))
            {
                let is_close = found == exact
                    || (found - exact).abs() <= 1.5e-6 * exact.abs() + f32::MIN_POSITIVE;
                assert!(
                    is_close || (found.is_nan() && x.is_nan()),
                    "{x} gives {found}, not {exact}"
                );
            }
        }
    }
}
