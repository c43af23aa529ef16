//! WebAssembly's simd128: a vector is four registers.

use core::arch::wasm32::*;
use core::mem::transmute;

use super::{LANES, Narrowing, Registers, Simd, VECTOR_BYTES};

#[derive(Clone, Copy)]
pub(super) struct Simd128(());

impl Simd128 {
    /// A module cannot ask, so this is compiled only if the build promises the extension.
    #[inline]
    pub fn detect() -> Option<Self> {
        Some(Self(()))
    }
}

type Vector = [v128; 4];

/// Lanes cannot shift by counts of their own, so they multiply by this.
#[inline]
fn power_of_two(exponents: v128) -> v128 {
    u32x4_trunc_sat_f32x4(i32x4_shl(i32x4_add(exponents, i32x4_splat(127)), 23))
}

/// 32 bits of each signed product, from bit `32 - shift` on.
#[inline]
fn upper_products(a: v128, b: v128, shift: u32) -> v128 {
    let low = i64x2_extmul_low_i32x4(a, b);
    let high = i64x2_extmul_high_i32x4(a, b);
    i32x4_shuffle::<1, 3, 5, 7>(i64x2_shl(low, shift), i64x2_shl(high, shift))
}

#[inline]
fn widen_shorts(low: v128, high: v128) -> Vector {
    [
        i32x4_extend_low_i16x8(low),
        i32x4_extend_high_i16x8(low),
        i32x4_extend_low_i16x8(high),
        i32x4_extend_high_i16x8(high),
    ]
}

/// Builds the upper and the lower half of each `f32` in 16-bit lanes, which takes half the steps.
#[inline]
fn widen_eight_f16(halves: v128) -> [v128; 2] {
    let exponent = u16x8_splat(0x7C00);
    let is_special = i16x8_eq(v128_and(halves, exponent), exponent);
    // The three bits that the exponent gains are set only in infinities and NaN.
    let upper = v128_bitselect(is_special, i16x8_shr(halves, 3), u16x8_splat(0x7000));
    let lower = i16x8_shl(halves, 13);
    // With an `f16`'s bias, a finite value is 2^112 too small.
    let scale = i32x4_splat((127 + 112) << 23);
    let first = i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(lower, upper);
    let second = i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(lower, upper);
    [f32x4_mul(first, scale), f32x4_mul(second, scale)]
}

/// `sum + a * b` in `f64`, where the product is exact, for the first two lanes.
#[inline]
fn fuse_two(sum: v128, a: v128, b: v128) -> v128 {
    let product = f64x2_mul(f64x2_promote_low_f32x4(a), f64x2_promote_low_f32x4(b));
    f32x4_demote_f64x2_zero(f64x2_add(f64x2_promote_low_f32x4(sum), product))
}

impl Simd for Simd128 {
    type Vector = Vector;
    /// The even and the odd bytes as `i16`.
    type Quads = [Vector; 2];
    type Shorts = [v128; 2];

    /// The engine may have as few as 16.
    const REGISTERS: Registers = Registers::Scant;

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    operations!(
        fn vector(bytes: [u8; VECTOR_BYTES]) -> Vector {
            transmute::<[u8; VECTOR_BYTES], Vector>(bytes)
        }

        fn bytes(vector: Vector) -> [u8; VECTOR_BYTES] {
            transmute::<Vector, [u8; VECTOR_BYTES]>(vector)
        }

        fn splat(value: i32) -> Vector {
            [i32x4_splat(value); 4]
        }

        fn widen(bytes: [u8; LANES]) -> Vector {
            let bytes = transmute::<[u8; LANES], v128>(bytes);
            widen_shorts(
                i16x8_extend_low_i8x16(bytes),
                i16x8_extend_high_i8x16(bytes),
            )
        }

        fn widen_unsigned(bytes: [u8; LANES]) -> Vector {
            let bytes = transmute::<[u8; LANES], v128>(bytes);
            widen_shorts(
                i16x8_extend_low_u8x16(bytes),
                i16x8_extend_high_u8x16(bytes),
            )
        }

        fn widen_f16(halves: [u16; LANES]) -> Vector {
            let [low, high] = transmute::<[u16; LANES], [v128; 2]>(halves);
            let [a, b] = widen_eight_f16(low);
            let [c, d] = widen_eight_f16(high);
            [a, b, c, d]
        }

        fn spread_shorts(shorts: [u16; LANES]) -> Vector {
            let [low, high] = transmute::<[u16; LANES], [v128; 2]>(shorts);
            let signed = widen_shorts(low, high);
            quarters!(|signed| v128_and(signed, i32x4_splat(0xFFFF)))
        }

        fn widen_pairs(bytes: [u8; 2 * LANES]) -> Vector {
            let [a, b] = transmute::<[u8; 2 * LANES], [v128; 2]>(bytes);
            [
                i16x8_extend_low_i8x16(a),
                i16x8_extend_high_i8x16(a),
                i16x8_extend_low_i8x16(b),
                i16x8_extend_high_i8x16(b),
            ]
        }

        fn narrow(vectors: [Vector; 4], how: Narrowing) -> Vector {
            quarters!(|vectors| {
                let [a, b, c, d] = vectors;
                let zero_point = i16x8_splat(how.zero_point.into());
                let low = i16x8_add_sat(i16x8_narrow_i32x4(a, b), zero_point);
                let high = i16x8_add_sat(i16x8_narrow_i32x4(c, d), zero_point);
                let bytes = i8x16_max(i8x16_narrow_i16x8(low, high), i8x16_splat(how.low));
                v128_xor(
                    i8x16_min(bytes, i8x16_splat(how.high)),
                    u8x16_splat(how.flip),
                )
            })
        }

        fn add(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| i32x4_add(a, b))
        }

        fn sub(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| i32x4_sub(a, b))
        }

        fn multiply(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| i32x4_mul(a, b))
        }

        fn min(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| i32x4_min(a, b))
        }

        fn max(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| i32x4_max(a, b))
        }

        fn and(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| v128_and(a, b))
        }

        fn upper_halves(a: Vector) -> Vector {
            quarters!(|a| u32x4_shr(a, 16))
        }

        fn xor(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| v128_xor(a, b))
        }

        fn multiply_high(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| upper_products(a, b, 0))
        }

        fn shift_left(a: Vector, counts: Vector) -> Vector {
            quarters!(|a, counts| i32x4_mul(a, power_of_two(counts)))
        }

        fn shift_right(a: Vector, counts: Vector) -> Vector {
            quarters!(|a, counts| {
                let shifted =
                    upper_products(a, power_of_two(i32x4_sub(i32x4_splat(31), counts)), 1);
                v128_bitselect(a, shifted, i32x4_eq(counts, i32x4_splat(0)))
            })
        }

        fn select(sign: Vector, negative: Vector, otherwise: Vector) -> Vector {
            quarters!(|sign, negative, otherwise| v128_bitselect(
                negative,
                otherwise,
                i32x4_shr(sign, 31)
            ))
        }

        fn total(a: Vector) -> i32 {
            let four = transmute::<v128, [i32; 4]>(i32x4_add(
                i32x4_add(a[0], a[1]),
                i32x4_add(a[2], a[3]),
            ));
            four.into_iter().fold(0, i32::wrapping_add)
        }

        fn input_quads(a: Vector) -> [Vector; 2] {
            [
                quarters!(|a| v128_and(a, i16x8_splat(0xFF))),
                quarters!(|a| u16x8_shr(a, 8)),
            ]
        }

        fn input_rows(rows: [[u8; LANES]; 3]) -> [Vector; 2] {
            let [a, b, c] = transmute::<[[u8; LANES]; 3], [v128; 3]>(rows);
            let low = u8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, c);
            let high =
                u8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, c);
            let shorts = |bytes| {
                [
                    i16x8_extend_low_u8x16(bytes),
                    i16x8_extend_high_u8x16(bytes),
                ]
            };
            let [first, second] = shorts(low);
            let [third, fourth] = shorts(high);
            [
                [first, second, third, fourth],
                widen_shorts(i16x8_extend_low_u8x16(b), i16x8_extend_high_u8x16(b)),
            ]
        }

        fn weight_quads(a: Vector) -> [Vector; 2] {
            [
                quarters!(|a| i16x8_shr(i16x8_shl(a, 8), 8)),
                quarters!(|a| i16x8_shr(a, 8)),
            ]
        }

        fn dot_quads(sum: Vector, input: [Vector; 2], weights: [Vector; 2]) -> Vector {
            let [a, b] = input;
            let [c, d] = weights;
            quarters!(|sum, a, b, c, d| i32x4_add(
                sum,
                i32x4_add(i32x4_dot_i16x8(a, c), i32x4_dot_i16x8(b, d))
            ))
        }

        fn dot_pairs(sum: Vector, a: Vector, b: Vector) -> Vector {
            quarters!(|sum, a, b| i32x4_add(sum, i32x4_dot_i16x8(a, b)))
        }

        fn shorts(a: Vector) -> [v128; 2] {
            [
                i16x8_shuffle::<0, 2, 4, 6, 8, 10, 12, 14>(a[0], a[1]),
                i16x8_shuffle::<0, 2, 4, 6, 8, 10, 12, 14>(a[2], a[3]),
            ]
        }

        fn multiply_bytes(sum: Vector, input: [u8; LANES], weights: [v128; 2]) -> Vector {
            let input = transmute::<[u8; LANES], v128>(input);
            let low = i16x8_extend_low_u8x16(input);
            let high = i16x8_extend_high_u8x16(input);
            let products = [
                i32x4_extmul_low_i16x8(low, weights[0]),
                i32x4_extmul_high_i16x8(low, weights[0]),
                i32x4_extmul_low_i16x8(high, weights[1]),
                i32x4_extmul_high_i16x8(high, weights[1]),
            ];
            quarters!(|sum, products| i32x4_add(sum, products))
        }

        fn to_floats(a: Vector) -> Vector {
            quarters!(|a| f32x4_convert_i32x4(a))
        }

        fn add_floats(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| f32x4_add(a, b))
        }

        fn min_floats(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| f32x4_pmin(b, a))
        }

        fn max_floats(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| f32x4_pmax(b, a))
        }

        fn max_or_nan(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| f32x4_max(a, b))
        }

        fn multiply_add(sum: Vector, a: Vector, b: Vector) -> Vector {
            quarters!(|sum, a, b| f32x4_add(sum, f32x4_mul(a, b)))
        }

        fn fused_multiply_add(sum: Vector, a: Vector, b: Vector) -> Vector {
            let last_two = |lanes| i64x2_shuffle::<1, 1>(lanes, lanes);
            quarters!(|sum, a, b| i64x2_shuffle::<0, 2>(
                fuse_two(sum, a, b),
                fuse_two(last_two(sum), last_two(a), last_two(b))
            ))
        }

        fn total_floats(a: Vector) -> f32 {
            transmute::<v128, [f32; 4]>(f32x4_add(f32x4_add(a[0], a[1]), f32x4_add(a[2], a[3])))
                .iter()
                .sum()
        }
    );
}
