// Arithmetic that rounds as IEEE 754 does, for floats that become integers. WGSL's division may be
// off by 2.5 ULP, and a driver may reorder sums, or merge a product with the sum that follows it.

fn magnitude_bits(x: vec4<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(x) & vec4(0x7fffffffu);
}

fn sign_bit(x: vec4<f32>) -> vec4<u32> {
    return bitcast<vec4<u32>>(x) & vec4(0x80000000u);
}

fn is_zero(x: vec4<f32>) -> vec4<bool> {
    return magnitude_bits(x) == vec4(0u);
}

fn is_infinite(x: vec4<f32>) -> vec4<bool> {
    return magnitude_bits(x) == vec4(0x7f800000u);
}

/// The significand, with fewer than 24 bits if `x` is subnormal. It is 1 for a zero.
fn stored_significand(x: vec4<f32>) -> vec4<u32> {
    let bits = magnitude_bits(x);
    let normal = (bits & vec4(0x7fffffu)) | vec4(0x800000u);
    return select(normal, max(bits, vec4(1u)), bits < vec4(0x800000u));
}

/// It has 24 bits, and |x| = significand_of(x) * 2^exponent_of(x).
fn significand_of(x: vec4<f32>) -> vec4<u32> {
    let stored = stored_significand(x);
    return stored << (countLeadingZeros(stored) - 8);
}

fn exponent_of(x: vec4<f32>) -> vec4<i32> {
    let biased = max(magnitude_bits(x) >> vec4(23u), vec4(1u));
    return vec4<i32>(biased) - vec4<i32>(countLeadingZeros(stored_significand(x))) - 142;
}

/// The bits of the float nearest to significand * 2^exponent, with ties to even. The significand has
/// 26 to 28 bits. Its lowest is set if any that were cut off are.
fn nearest_float(significand: vec4<u32>, exponent: vec4<i32>) -> vec4<u32> {
    let top = 31 - vec4<i32>(countLeadingZeros(significand));
    let biased = top + exponent + 127;
    let dropped = vec4<u32>(min(top - 23 + max(1 - biased, vec4(0)), vec4(31)));
    let is_odd = (significand >> dropped) & vec4(1u);
    let kept = (significand + (vec4(1u) << (dropped - 1)) - 1 + is_odd) >> dropped;
    let field = vec4<u32>(clamp(biased, vec4(1), vec4(255)) - 1);
    return min((field << vec4(23u)) + kept, vec4(0x7f800000u));
}

/// A product or a quotient of `a` and `b`, whose magnitude has these `bits` unless an operand makes it
/// zero or infinite.
fn signed_result(a: vec4<f32>, b: vec4<f32>, bits: vec4<u32>, zero: vec4<bool>, infinite: vec4<bool>) -> vec4<f32> {
    let magnitude = select(select(bits, vec4(0u), zero), vec4(0x7f800000u), infinite);
    let is_undefined = is_nan(a) | is_nan(b) | (zero & infinite);
    return bitcast<vec4<f32>>(select(magnitude | (sign_bit(a) ^ sign_bit(b)), vec4(0x7fc00000u), is_undefined));
}

/// The significands get three more bits, of which the lowest stands for all that aligning cuts off.
fn add_exactly(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    let is_a_larger = magnitude_bits(a) >= magnitude_bits(b);
    let large = select(b, a, is_a_larger);
    let small = select(a, b, is_a_larger);
    let distance = vec4<u32>(min(exponent_of(large) - exponent_of(small), vec4(31)));
    let unaligned = select(significand_of(small) * 8, vec4(0u), is_zero(small));
    let aligned = (unaligned >> distance) | min(unaligned & ((vec4(1u) << distance) - 1), vec4(1u));
    let is_difference = sign_bit(a) != sign_bit(b);
    let total = significand_of(large) * 8 + select(aligned, vec4(0u) - aligned, is_difference);
    let nonzero = max(total, vec4(1u));
    let cancelled = max(countLeadingZeros(nonzero), vec4(5u)) - 5;
    let rounded = nearest_float(nonzero << cancelled, exponent_of(large) - 3 - vec4<i32>(cancelled));
    let gives_zero = (total == vec4(0u)) | is_zero(large);
    let finite = select(rounded | sign_bit(large), sign_bit(a) & sign_bit(b), gives_zero);
    let defined = select(finite, bitcast<vec4<u32>>(large), is_infinite(large));
    let is_undefined = is_nan(large) | (is_infinite(small) & is_difference);
    return bitcast<vec4<f32>>(select(defined, vec4(0x7fc00000u), is_undefined));
}

fn subtract_exactly(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return add_exactly(a, bitcast<vec4<f32>>(bitcast<vec4<u32>>(b) ^ vec4(0x80000000u)));
}

/// Multiplies halves of 12 bits.
fn multiply_exactly(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    let mask = vec4(0xfffu);
    let x = significand_of(a);
    let y = significand_of(b);
    let low = (x & mask) * (y & mask);
    let middle = (x >> vec4(12u)) * (y & mask) + (x & mask) * (y >> vec4(12u)) + (low >> vec4(12u));
    let high = (x >> vec4(12u)) * (y >> vec4(12u)) * 8 + (middle >> vec4(9u));
    let cut_off = min((middle & vec4(0x1ffu)) | (low & mask), vec4(1u));
    let bits = nearest_float(high | cut_off, exponent_of(a) + exponent_of(b) + 21);
    return signed_result(a, b, bits, is_zero(a) | is_zero(b), is_infinite(a) | is_infinite(b));
}

/// Starts from a little below the GPU's quotient of the significands, and corrects that by its
/// remainder. The remainder is small, so its lowest 32 bits are all of it.
fn divide_exactly(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    let divisor = significand_of(b);
    let doubled = select(vec4(0u), vec4(1u), significand_of(a) < divisor);
    let dividend = significand_of(a) << doubled;
    let estimate = vec4<u32>(vec4<f32>(dividend) / vec4<f32>(divisor) * 33554432.0) - 64;
    let excess = (dividend << vec4(25u)) - estimate * divisor;
    let quotient = (estimate + excess / divisor) | min(excess % divisor, vec4(1u));
    let bits = nearest_float(quotient, exponent_of(a) - exponent_of(b) - vec4<i32>(doubled) - 25);
    return signed_result(a, b, bits, is_zero(a) | is_infinite(b), is_infinite(a) | is_zero(b));
}

/// Saturates, and gives 0 for NaN.
fn to_integer(x: vec4<f32>) -> vec4<i32> {
    let number = select(x, vec4(0.0), is_nan(x));
    let clamped = vec4<i32>(clamp(number, vec4(-2147483648.0), vec4(2147483520.0)));
    return select(clamped, vec4(2147483647), number >= vec4(2147483648.0));
}
