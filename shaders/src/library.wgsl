// A shader gets each of these functions if it calls it, together with its `///` comment.

/// Four consecutive indices from `first`, each clamped to `last`.
fn quad_indices(first: u32, last: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u), vec4(last));
}

fn unpack_i8(word: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>(vec4(word) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
}

fn unpack_u8(word: u32) -> vec4<i32> {
    return bitcast<vec4<i32>>((vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu));
}

fn unpack_i16(words: vec2<u32>) -> vec4<i32> {
    return bitcast<vec4<i32>>(vec4(words.xx, words.yy) << vec4(16u, 0u, 16u, 0u)) >> vec4(16u);
}

/// The byte with this index in each word.
fn signed_bytes(words: vec4<u32>, index: u32) -> vec4<f32> {
    return vec4<f32>(bitcast<vec4<i32>>(words << vec4(24 - 8 * index)) >> vec4(24u));
}

/// The nibble with this index in each word.
fn nibbles(words: vec4<u32>, index: u32) -> vec4<f32> {
    return vec4<f32>((words >> vec4(4 * index)) & vec4(15u));
}

fn unpack_f16(words: vec2<u32>) -> vec4<f32> {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn pack_low_bytes(values: vec4<i32>) -> u32 {
    let bytes = (bitcast<vec4<u32>>(values) & vec4(0xffu)) << vec4(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

fn pack_i8(values: vec4<i32>) -> u32 {
    return pack_low_bytes(clamp(values, vec4(-128), vec4(127)));
}

fn pack_u8(values: vec4<i32>) -> u32 {
    return pack_low_bytes(clamp(values, vec4(0), vec4(255)));
}

fn pack_i16(values: vec4<i32>) -> vec2<u32> {
    let halves = bitcast<vec4<u32>>(clamp(values, vec4(-32768), vec4(32767))) & vec4(0xffffu);
    return halves.xz | (halves.yw << vec2(16u));
}

/// Only tensors within f16's range are packed. WGSL does not define the result for a NaN.
fn pack_f16(values: vec4<f32>) -> vec2<u32> {
    let nan_bits = select(vec4(0u), vec4(0x7e00u, 0x7e000000u, 0x7e00u, 0x7e000000u), is_nan(values));
    return vec2(pack2x16float(values.xy), pack2x16float(values.zw)) | nan_bits.xz | nan_bits.yw;
}

/// Adds the products of four input channels. Each `w` has one channel's weights for four outputs.
fn multiply_add(sum: vec4<f32>, x: vec4<f32>, w0: vec4<f32>, w1: vec4<f32>, w2: vec4<f32>, w3: vec4<f32>) -> vec4<f32> {
    return sum + x.x * w0 + x.y * w1 + x.z * w2 + x.w * w3;
}

/// The dot product of four signed bytes with four more. Do not call the built-in directly: naga's
/// MSL declares a variable twice if two such calls share an operand.
fn dot_word(a: u32, b: u32) -> i32 {
    return dot4I8Packed(a, b);
}

/// The dot product of the four signed bytes in `inputs` with those in each of `words`.
fn dot_bytes(inputs: u32, words: vec4<u32>) -> vec4<i32> {
    let low = vec2(dot_word(inputs, words.x), dot_word(inputs, words.y));
    return vec4(low, dot_word(inputs, words.z), dot_word(inputs, words.w));
}

/// Rounds ties away from zero. WGSL's `round` takes them to even.
fn round_away(x: vec4<f32>) -> vec4<f32> {
    let whole = trunc(x);
    return select(whole, whole + sign(x), abs(x - whole) >= vec4(0.5));
}

/// a * b / 2^31, with ties upward. It multiplies 16-bit halves, since WGSL has no 64-bit integer.
fn multiply_fractions(a: vec4<i32>, b: vec4<i32>) -> vec4<i32> {
    let a_low = a & vec4(0xffff);
    let b_low = b & vec4(0xffff);
    let a_high = a >> vec4(16u);
    let b_high = b >> vec4(16u);
    let lowest = (bitcast<vec4<u32>>(a_low) * bitcast<vec4<u32>>(b_low)) >> vec4(16u);
    let first = a_high * b_low + bitcast<vec4<i32>>(lowest);
    let second = a_low * b_high + (first & vec4(0xffff)) + 0x4000;
    return 2 * (a_high * b_high + (first >> vec4(16u))) + (second >> vec4(15u));
}

/// x / 2^bits with ties away from zero, for up to 31 bits.
fn shift_rounding(x: vec4<i32>, bits: vec4<u32>) -> vec4<i32> {
    let mask = bitcast<vec4<i32>>((vec4(1u) << bits) - 1);
    let threshold = (mask >> vec4(1u)) - (x >> vec4(31u));
    return (x >> bits) + select(vec4(0), vec4(1), (x & mask) > threshold);
}

/// x * mantissa * 2^(exponent - 31), rounded twice as TFLite does.
fn rescale(x: vec4<i32>, mantissa: vec4<i32>, exponent: vec4<i32>) -> vec4<i32> {
    let shifted = bitcast<vec4<i32>>(bitcast<vec4<u32>>(x) << vec4<u32>(max(exponent, vec4(0))));
    return shift_rounding(multiply_fractions(shifted, mantissa), vec4<u32>(max(-exponent, vec4(0))));
}

fn bool_to_int(conditions: vec4<bool>) -> vec4<i32> {
    return select(vec4(0), vec4(1), conditions);
}

fn shift_distance(bits: vec4<i32>) -> vec4<u32> {
    return vec4<u32>(clamp(bits, vec4(0), vec4(31)));
}

fn shift_left(x: vec4<i32>, bits: vec4<i32>) -> vec4<i32> {
    return bitcast<vec4<i32>>(bitcast<vec4<u32>>(x) << shift_distance(bits));
}

/// `shift_rounding` for any number of bits. From 32 bits on the result is 0, except that
/// -2^31 / 2^32 is a tie, which rounds to -1.
fn shift_rounding_unbounded(x: vec4<i32>, bits: vec4<i32>) -> vec4<i32> {
    let beyond = -bool_to_int(bits == vec4(32)) * bool_to_int(x < vec4(-2147483647));
    return select(shift_rounding(x, shift_distance(bits)), beyond, bits > vec4(31));
}

/// `multiply_fractions`, except that -2^31 squared saturates.
fn multiply_saturating(a: vec4<i32>, b: vec4<i32>) -> vec4<i32> {
    return select(multiply_fractions(a, b), vec4(2147483647), max(a, b) < vec4(-2147483647));
}

/// Gives 0 for a divisor of 0, where WGSL's `/` gives the dividend.
fn divide(a: vec4<i32>, b: vec4<i32>) -> vec4<i32> {
    return select(a / b, vec4(0), b == vec4(0));
}

fn remainder(a: vec4<i32>, b: vec4<i32>) -> vec4<i32> {
    return select(a - a / b * b, vec4(0), b == vec4(0));
}

/// Tests the bits, since a GPU's compiler may assume that a float equals itself.
fn is_nan(x: vec4<f32>) -> vec4<bool> {
    return (bitcast<vec4<u32>>(x) & vec4(0x7fffffffu)) > vec4(0x7f800000u);
}

/// `result`, or NaN where `x` is. WGSL's `min`, `max` and `clamp` may drop a NaN.
fn keep_nan(x: vec4<f32>, result: vec4<f32>) -> vec4<f32> {
    return select(result, x, is_nan(x));
}

/// `b` if either is NaN.
fn minimum(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return select(min(a, b), b, is_nan(a) | is_nan(b));
}

/// `b` if either is NaN.
fn maximum(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return select(max(a, b), b, is_nan(a) | is_nan(b));
}

fn clamp_floats(x: vec4<f32>, low: vec4<f32>, high: vec4<f32>) -> vec4<f32> {
    return keep_nan(x, clamp(x, low, high));
}

/// Goes through a variable, since WGSL refuses an infinite constant.
fn negative_infinity() -> vec4<f32> {
    var bits = vec4(0xff800000u);
    return bitcast<vec4<f32>>(bits);
}

fn logistic(x: vec4<f32>) -> vec4<f32> {
    return keep_nan(x, 1.0 / (1.0 + exp(min(-x, vec4(80.0)))));
}

/// On some GPUs the built-in `tanh` overflows for large arguments, and is imprecise for small ones.
fn hyperbolic_tangent(x: vec4<f32>) -> vec4<f32> {
    let magnitude = min(abs(x), vec4(20.0));
    let square = magnitude * magnitude;
    let series = magnitude * (1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0))));
    return keep_nan(x, sign(x) * select(1.0 - 2.0 / (exp(2.0 * magnitude) + 1.0), series, magnitude < vec4(0.25)));
}

/// The Taylor series near zero, and further out formula 7.1.26 of Abramowitz and Stegun.
fn error_function(x: vec4<f32>) -> vec4<f32> {
    let magnitude = min(abs(x), vec4(6.0));
    let square = magnitude * magnitude;
    let series = 1.1283792 * magnitude * (1.0 + square * (-1.0 / 3.0 + square * (0.1 - square / 42.0)));
    let t = 1.0 / (1.0 + 0.3275911 * magnitude);
    let tail = t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.453152 + t * 1.0614054))));
    return keep_nan(x, sign(x) * select(1.0 - tail * exp(-square), series, magnitude < vec4(0.3)));
}

/// WGSL's `pow` is not defined for a base that is not positive. For a negative base, `sqrt` makes
/// the NaN of a fractional exponent, and an odd exponent flips the sign.
fn power(base: vec4<f32>, exponent: vec4<f32>) -> vec4<f32> {
    let of_zero = select(vec4(0.0), 1.0 / abs(base), exponent < vec4(0.0));
    let magnitude = select(pow(abs(base), exponent), of_zero, base == vec4(0.0));
    let of_negative = select(sqrt(base), magnitude * (1.0 - 4.0 * fract(exponent * 0.5)), exponent == trunc(exponent));
    return select(select(magnitude, of_negative, base < vec4(0.0)), vec4(1.0), exponent == vec4(0.0));
}
