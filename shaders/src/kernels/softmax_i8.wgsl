fn multiply(a: i32, b: i32) -> i32 { return multiply_fractions(vec4(a), vec4(b)).x; }

// The result has 19 fraction bits.
fn exponential(below_max: i32) -> i32 { return shift_rounding(vec4(table_at(u32(below_max))), vec4(12u)).x; }

// Saturates.
fn add(a: i32, b: i32) -> i32 { return i32(min(u32(a) + u32(b), 0x7fffffff)); }

// Gives the reciprocal of the sum's mantissa, by Newton's method as TFLite runs it, and the shift
// for its exponent.
fn invert(sum: i32) -> vec2<i32> {
    let positive = u32(max(sum, 1));
    let zeros = countLeadingZeros(positive);
    let half_denominator = i32((positive << zeros) >> 1);
    // 48/17 and -32/17, with 29 fraction bits.
    var estimate = 1515870810 + multiply(half_denominator, -1010580540);
    for (var iteration = 0; iteration < 3; iteration++) {
        estimate += 4 * multiply(estimate, 0x20000000 - multiply(half_denominator, estimate));
    }
    return vec2(add(estimate, estimate), 35 - i32(zeros));
}

fn probability(below_max: i32, scale: vec2<i32>) -> i32 {
    let fraction = multiply(scale.x, table_at(u32(below_max)));
    return select(shift_rounding(vec4(fraction), vec4(u32(min(scale.y, 31)))).x, 0, scale.y > 31) - 128;
}
