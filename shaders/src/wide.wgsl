// WGSL has no 64-bit integer. Four of them are an array of their low halves and their high halves.

fn widen(x: vec4<i32>) -> array<vec4<i32>, 2> {
    return array(x, x >> vec4(31u));
}

fn wide_fits_int(x: array<vec4<i32>, 2>) -> vec4<bool> {
    return x[1] == (x[0] >> vec4(31u));
}

/// Saturates.
fn wide_to_int(x: array<vec4<i32>, 2>) -> vec4<i32> {
    return select((x[1] >> vec4(31u)) ^ vec4(0x7fffffff), x[0], wide_fits_int(x));
}

/// Rounds once: it converts the highest 32 bits, of which the lowest is set if any below them are.
fn wide_to_float(x: array<vec4<i32>, 2>) -> vec4<f32> {
    let is_negative = x[1] < vec4(0);
    let magnitude = wide_select(x, wide_sub(widen(vec4(0)), x), is_negative);
    let low = bitcast<vec4<u32>>(magnitude[0]);
    let high = bitcast<vec4<u32>>(magnitude[1]);
    let spare = min(countLeadingZeros(high), vec4(31u));
    let highest = (high << spare) | ((low >> vec4(1u)) >> (31 - spare)) | min(low << spare, vec4(1u));
    let large = vec4<f32>(highest) * vec4<f32>(vec4(0x80000000u) >> spare) * 2.0;
    return select(select(large, -large, is_negative), vec4<f32>(x[0]), wide_fits_int(x));
}

fn wide_select(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>, takes_b: vec4<bool>) -> array<vec4<i32>, 2> {
    return array(select(a[0], b[0], takes_b), select(a[1], b[1], takes_b));
}

fn is_below_unsigned(a: vec4<i32>, b: vec4<i32>) -> vec4<bool> {
    return bitcast<vec4<u32>>(a) < bitcast<vec4<u32>>(b);
}

fn wide_less(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> vec4<bool> {
    return select(b[1] > a[1], is_below_unsigned(a[0], b[0]), a[1] == b[1]);
}

fn wide_equal(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> vec4<bool> {
    return ((a[0] ^ b[0]) | (a[1] ^ b[1])) == vec4(0);
}

fn wide_min(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> array<vec4<i32>, 2> {
    return wide_select(a, b, wide_less(b, a));
}

fn wide_max(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> array<vec4<i32>, 2> {
    return wide_select(a, b, wide_less(a, b));
}

fn wide_add(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> array<vec4<i32>, 2> {
    let low = a[0] + b[0];
    return array(low, a[1] + b[1] + bool_to_int(is_below_unsigned(low, a[0])));
}

fn wide_sub(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> array<vec4<i32>, 2> {
    return array(a[0] - b[0], a[1] - b[1] - bool_to_int(is_below_unsigned(a[0], b[0])));
}

/// The high half of the product of two unsigned integers, from their 16-bit halves.
fn multiply_high(a: vec4<u32>, b: vec4<u32>) -> vec4<u32> {
    let mask = vec4(0xffffu);
    let bits = vec4(16u);
    let first = (a >> bits) * (b & mask) + (((a & mask) * (b & mask)) >> bits);
    let second = (a & mask) * (b >> bits) + (first & mask);
    return (a >> bits) * (b >> bits) + (first >> bits) + (second >> bits);
}

fn wide_mul(a: array<vec4<i32>, 2>, b: array<vec4<i32>, 2>) -> array<vec4<i32>, 2> {
    let carry = bitcast<vec4<i32>>(multiply_high(bitcast<vec4<u32>>(a[0]), bitcast<vec4<u32>>(b[0])));
    return array(a[0] * b[0], carry + a[0] * b[1] + a[1] * b[0]);
}
