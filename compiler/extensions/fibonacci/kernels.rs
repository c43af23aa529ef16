//! The first `n` Fibonacci numbers: 1, 1, 2, 3, 5 and so on.

type Outcome = Result<(), &'static str>;

const DOES_NOT_FIT: &str = "a value does not fit";

pub fn integer_to_float(n: i64, values: &mut [f32], count: &mut usize) -> Outcome {
    // An `f32` holds the same Fibonacci numbers as a `u128`, if not exactly.
    fill(n, values, count, |number| {
        Ok(number.ok_or(DOES_NOT_FIT)? as f32)
    })
}

pub fn float_to_float(n: &[f32], values: &mut [f32], count: &mut usize) -> Outcome {
    integer_to_float(truncate(n)?, values, count)
}

pub fn integer_to_quantized(
    n: i64,
    values: &mut [u64],
    scale: f64,
    zero_point: i64,
    count: &mut usize,
) -> Outcome {
    fill(n, values, count, |number| {
        let number = number.ok_or("only the first 186 numbers are computed")?;
        let integer =
            divide(number, scale).and_then(|steps| steps.checked_add_signed(zero_point.into()));
        integer
            .and_then(|integer| u64::try_from(integer).ok())
            .ok_or(DOES_NOT_FIT)
    })
}

pub fn float_to_quantized(
    n: &[f32],
    values: &mut [u64],
    scale: f64,
    zero_point: i64,
    count: &mut usize,
) -> Outcome {
    integer_to_quantized(truncate(n)?, values, scale, zero_point, count)
}

fn truncate(n: &[f32]) -> Result<i64, &'static str> {
    if n[0].is_nan() {
        Err("n is NaN")
    } else {
        Ok(n[0] as i64)
    }
}

/// `store` gets `None` for a number that is past a `u128`.
fn fill<T>(
    n: i64,
    values: &mut [T],
    count: &mut usize,
    store: impl Fn(Option<u128>) -> Result<T, &'static str>,
) -> Outcome {
    if n < 1 {
        return Err("n is less than 1");
    }
    *count = usize::try_from(n).unwrap_or(usize::MAX);
    let (mut previous, mut current) = (1_u128, 0_u128);
    for value in values.get_mut(..*count).ok_or("n is beyond the output")? {
        let next = current.checked_add(previous);
        *value = store(next)?;
        (previous, current) = (current, next.ok_or(DOES_NOT_FIT)?);
    }
    Ok(())
}

/// The integer nearest to `number / scale`, with ties upward. It is exact, where an `f64` would
/// keep only 53 bits.
fn divide(number: u128, scale: f64) -> Option<u128> {
    // scale = mantissa * 2^exponent
    let biased_exponent = (scale.to_bits() >> 52) as i32;
    let fraction = scale.to_bits() & ((1 << 52) - 1);
    let mantissa = u128::from(fraction | u64::from(biased_exponent > 0) << 52);
    let exponent = biased_exponent.max(1) - 1075;

    // Long division for twice the quotient, whose last bit decides the rounding.
    let dividend = number
        .checked_shr((exponent - 1).max(0) as u32)
        .unwrap_or(0);
    let mut doubled = dividend / mantissa;
    let mut rest = dividend % mantissa;
    for _ in exponent..1 {
        doubled = doubled.checked_mul(2)? + 2 * rest / mantissa;
        rest = 2 * rest % mantissa;
    }
    Some(doubled.div_ceil(2))
}
