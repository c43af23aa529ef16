//! 64-bit Arm: a vector is four registers. With `DOT`, four byte products take one instruction.

use core::arch::aarch64::*;
use core::arch::asm;
use core::mem::transmute;

use super::{LANES, Narrowing, Registers, Simd, VECTOR_BYTES};

#[derive(Clone, Copy)]
pub(super) struct Neon<const DOT: bool> {
    has_i8mm: bool,
}

impl<const DOT: bool> Neon<DOT> {
    /// Without `std` there is no way to ask the CPU, so the build has to promise the extension.
    #[inline]
    pub fn detect() -> Option<Self> {
        #[cfg(feature = "std")]
        let has_dot = || std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(feature = "std"))]
        let has_dot = || cfg!(target_feature = "dotprod");
        (!DOT || has_dot()).then_some(Self { has_i8mm: false })
    }
}

/// Finds `i8mm`. Only one loop uses it, so this level shares its kernels with the one below.
pub(super) struct I8mm;

impl I8mm {
    #[inline]
    pub fn detect() -> Option<Neon<true>> {
        #[cfg(feature = "std")]
        let has_i8mm = std::arch::is_aarch64_feature_detected!("i8mm");
        #[cfg(not(feature = "std"))]
        let has_i8mm = cfg!(target_feature = "i8mm");
        (has_i8mm && Neon::<true>::detect().is_some()).then_some(Neon { has_i8mm })
    }
}

type Vector = [int32x4_t; 4];

/// Evaluates `$body` with the named vectors' registers as floats.
macro_rules! floats {
    (|$($operand:ident),*| $body:expr) => {
        quarters!(|$($operand),*| {
            $(let $operand = vreinterpretq_f32_s32($operand);)*
            vreinterpretq_s32_f32($body)
        })
    };
}

/// The intrinsic is not stable.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Eight `f16` as two registers of floats. The intrinsics are not stable.
#[inline]
fn widen_eight(halves: uint16x8_t) -> [int32x4_t; 2] {
    let (low, high);
    // SAFETY: the instructions touch only these registers.
    unsafe {
        asm!(
            "fcvtl {0:v}.4s, {2:v}.4h",
            "fcvtl2 {1:v}.4s, {2:v}.8h",
            out(vreg) low,
            out(vreg) high,
            in(vreg) halves,
            options(pure, nomem, nostack),
        );
    }
    [low, high]
}

/// The lower and the upper halves of the lanes of two registers.
#[target_feature(enable = "neon")]
#[inline]
fn unzip(a: int32x4_t, b: int32x4_t) -> [int16x8_t; 2] {
    let a = vreinterpretq_s16_s32(a);
    let b = vreinterpretq_s16_s32(b);
    [vuzp1q_s16(a, b), vuzp2q_s16(a, b)]
}

#[target_feature(enable = "neon")]
#[inline]
fn widen_shorts(low: int16x8_t, high: int16x8_t) -> Vector {
    [
        vmovl_s16(vget_low_s16(low)),
        vmovl_high_s16(low),
        vmovl_s16(vget_low_s16(high)),
        vmovl_high_s16(high),
    ]
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type Vector = Vector;
    /// Without `DOT`, for each eight lanes: the first two bytes of all, then the last two.
    type Quads = [int8x16_t; 4];
    type Shorts = [int16x8_t; 2];

    const REGISTERS: Registers = Registers::Few;
    const WIDENS_PRODUCTS: bool = !DOT;
    const FUSES: bool = true;
    const IS_NEON: bool = true;
    const HAS_SDOT: bool = DOT;

    #[cfg_attr(optimized, inline(always))]
    fn has_i8mm(self) -> bool {
        self.has_i8mm
    }

    #[cfg_attr(optimized, inline(always))]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        #[inline(never)]
        fn with_dot<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        fn without<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if const { DOT } {
            // SAFETY: with `DOT`, `self` exists only where `detect` found the extension.
            unsafe { with_dot(body) }
        } else {
            without(body)
        }
    }

    operations!(
        fn vector(bytes: [u8; VECTOR_BYTES]) -> Vector {
            transmute::<[u8; VECTOR_BYTES], Vector>(bytes)
        }

        fn bytes(vector: Vector) -> [u8; VECTOR_BYTES] {
            transmute::<Vector, [u8; VECTOR_BYTES]>(vector)
        }

        fn splat(value: i32) -> Vector {
            [vdupq_n_s32(value); 4]
        }

        fn widen(bytes: [u8; LANES]) -> Vector {
            let bytes = transmute::<[u8; LANES], int8x16_t>(bytes);
            widen_shorts(vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes))
        }

        fn widen_unsigned(bytes: [u8; LANES]) -> Vector {
            let bytes = transmute::<[u8; LANES], uint8x16_t>(bytes);
            widen_shorts(
                vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes))),
                vreinterpretq_s16_u16(vmovl_high_u8(bytes)),
            )
        }

        fn widen_f16(halves: [u16; LANES]) -> Vector {
            let [low, high] = transmute::<[u16; LANES], [uint16x8_t; 2]>(halves);
            let [a, b] = widen_eight(low);
            let [c, d] = widen_eight(high);
            [a, b, c, d]
        }

        fn spread_shorts(shorts: [u16; LANES]) -> Vector {
            let fours = transmute::<[u16; LANES], [uint16x4_t; 4]>(shorts);
            quarters!(|fours| vreinterpretq_s32_u32(vmovl_u16(fours)))
        }

        fn widen_pairs(bytes: [u8; 2 * LANES]) -> Vector {
            let eights = transmute::<[u8; 2 * LANES], [int8x8_t; 4]>(bytes);
            quarters!(|eights| vreinterpretq_s32_s16(vmovl_s8(eights)))
        }

        fn narrow(vectors: [Vector; 4], how: Narrowing) -> Vector {
            quarters!(|vectors| {
                let [a, b, c, d] = vectors;
                let zero_point = vdupq_n_s16(how.zero_point.into());
                let low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), zero_point);
                let high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), zero_point);
                let bytes = vmaxq_s8(vqmovn_high_s16(vqmovn_s16(low), high), vdupq_n_s8(how.low));
                let bytes = vminq_s8(bytes, vdupq_n_s8(how.high));
                vreinterpretq_s32_s8(veorq_s8(bytes, vdupq_n_s8(how.flip.cast_signed())))
            })
        }

        fn add(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vaddq_s32(a, b))
        }

        fn sub(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vsubq_s32(a, b))
        }

        fn multiply(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vmulq_s32(a, b))
        }

        fn min(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vminq_s32(a, b))
        }

        fn max(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vmaxq_s32(a, b))
        }

        fn and(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vandq_s32(a, b))
        }

        fn upper_halves(a: Vector) -> Vector {
            quarters!(|a| vreinterpretq_s32_u32(vshrq_n_u32::<16>(vreinterpretq_u32_s32(a))))
        }

        fn xor(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| veorq_s32(a, b))
        }

        fn shift_left(a: Vector, counts: Vector) -> Vector {
            quarters!(|a, counts| vshlq_s32(a, counts))
        }

        fn shift_right(a: Vector, counts: Vector) -> Vector {
            quarters!(|a, counts| vshlq_s32(a, vnegq_s32(counts)))
        }

        // The instruction doubles the product, and saturates only if both factors are `i32::MIN`.
        fn multiply_high(a: Vector, b: Vector) -> Vector {
            quarters!(|a, b| vshrq_n_s32::<1>(vqdmulhq_s32(a, b)))
        }

        fn select(sign: Vector, negative: Vector, otherwise: Vector) -> Vector {
            quarters!(|sign, negative, otherwise| vbslq_s32(vcltzq_s32(sign), negative, otherwise))
        }

        fn total(a: Vector) -> i32 {
            vaddvq_s32(vaddq_s32(vaddq_s32(a[0], a[1]), vaddq_s32(a[2], a[3])))
        }

        fn input_quads(a: Vector) -> [int8x16_t; 4] {
            if const { DOT } {
                return quarters!(|a| vreinterpretq_s8_s32(a));
            }
            transmute::<[[int16x8_t; 2]; 2], [int8x16_t; 4]>([unzip(a[0], a[1]), unzip(a[2], a[3])])
        }

        fn input_rows(rows: [[u8; LANES]; 3]) -> [int8x16_t; 4] {
            let [a, b, c] = transmute::<[[u8; LANES]; 3], [int8x16_t; 3]>(rows);
            let pairs = [
                vzip1q_s8(a, b),
                vzip1q_s8(c, c),
                vzip2q_s8(a, b),
                vzip2q_s8(c, c),
            ];
            if const { !DOT } {
                return pairs;
            }
            let [a, b, c, d] = quarters!(|pairs| vreinterpretq_s16_s8(pairs));
            let lanes = [
                vzip1q_s16(a, b),
                vzip2q_s16(a, b),
                vzip1q_s16(c, d),
                vzip2q_s16(c, d),
            ];
            quarters!(|lanes| vreinterpretq_s8_s16(lanes))
        }

        fn dot_quads(sum: Vector, input: [int8x16_t; 4], weights: [int8x16_t; 4]) -> Vector {
            if const { DOT } {
                return quarters!(|sum, input, weights| sdot(sum, input, weights));
            }
            let mut sum = sum;
            unrolled!(part < 4 => {
                let low = part / 2 * 2;
                let a = input[part];
                let b = weights[part];
                sum[low] = vpadalq_s16(sum[low], vmull_s8(vget_low_s8(a), vget_low_s8(b)));
                sum[low + 1] = vpadalq_s16(sum[low + 1], vmull_high_s8(a, b));
            });
            sum
        }

        fn dot_pairs(sum: Vector, a: Vector, b: Vector) -> Vector {
            quarters!(|sum, a, b| {
                let a = vreinterpretq_s16_s32(a);
                let b = vreinterpretq_s16_s32(b);
                vaddq_s32(
                    sum,
                    vpaddq_s32(
                        vmull_s16(vget_low_s16(a), vget_low_s16(b)),
                        vmull_high_s16(a, b),
                    ),
                )
            })
        }

        fn shorts(a: Vector) -> [int16x8_t; 2] {
            [unzip(a[0], a[1])[0], unzip(a[2], a[3])[0]]
        }

        fn multiply_bytes(sum: Vector, input: [u8; LANES], weights: [int16x8_t; 2]) -> Vector {
            let input = transmute::<[u8; LANES], int8x16_t>(input);
            let low = vmovl_s8(vget_low_s8(input));
            let high = vmovl_high_s8(input);
            [
                vmlal_s16(sum[0], vget_low_s16(low), vget_low_s16(weights[0])),
                vmlal_high_s16(sum[1], low, weights[0]),
                vmlal_s16(sum[2], vget_low_s16(high), vget_low_s16(weights[1])),
                vmlal_high_s16(sum[3], high, weights[1]),
            ]
        }

        fn to_floats(a: Vector) -> Vector {
            quarters!(|a| vreinterpretq_s32_f32(vcvtq_f32_s32(a)))
        }

        fn add_floats(a: Vector, b: Vector) -> Vector {
            floats!(|a, b| vaddq_f32(a, b))
        }

        fn min_floats(a: Vector, b: Vector) -> Vector {
            floats!(|a, b| vbslq_f32(vcltq_f32(a, b), a, b))
        }

        fn max_floats(a: Vector, b: Vector) -> Vector {
            floats!(|a, b| vbslq_f32(vcgtq_f32(a, b), a, b))
        }

        fn max_or_nan(a: Vector, b: Vector) -> Vector {
            floats!(|a, b| vmaxq_f32(a, b))
        }

        fn multiply_add(sum: Vector, a: Vector, b: Vector) -> Vector {
            floats!(|sum, a, b| vfmaq_f32(sum, a, b))
        }

        fn total_floats(a: Vector) -> f32 {
            let [a, b, c, d] = quarters!(|a| vreinterpretq_f32_s32(a));
            vaddvq_f32(vaddq_f32(vaddq_f32(a, b), vaddq_f32(c, d)))
        }
    );

    #[cfg_attr(optimized, inline(always))]
    fn weight_quads(self, a: Vector) -> Self::Quads {
        self.input_quads(a)
    }
}
