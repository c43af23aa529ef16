//! AVX-512: a vector is one register. With `VNNI`, four byte products take one instruction.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use super::{LANES, Narrowing, Registers, Simd, VECTOR_BYTES};

cpufeatures::new!(
    cpu, "avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"
);
cpufeatures::new!(vnni, "avx512vnni");

#[derive(Clone, Copy)]
pub(super) struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    #[inline]
    pub fn detect() -> Option<Self> {
        (cpu::get() && (!VNNI || vnni::get())).then_some(Self(()))
    }
}

type Vector = __m512i;

/// Applies an intrinsic for floats.
macro_rules! floats {
    ($intrinsic:ident($($operand:expr),*)) => {
        _mm512_castps_si512($intrinsic($(_mm512_castsi512_ps($operand)),*))
    };
}

/// Hides where a vector came from, so that LLVM leaves the instructions around it as they are.
#[target_feature(enable = "avx512f")]
#[inline]
fn opaque(mut vector: Vector) -> Vector {
    // SAFETY: the assembly is empty.
    unsafe {
        asm!("/* {0} */", inout(zmm_reg) vector, options(pure, nomem, nostack, preserves_flags))
    };
    vector
}

/// `sum` plus the products of the `i16` pairs. LLVM would reassociate a chain of these sums and
/// then spill the products.
#[target_feature(enable = "avx512f,avx512bw")]
#[inline]
fn add_products(sum: Vector, a: Vector, b: Vector) -> Vector {
    opaque(_mm512_add_epi32(sum, _mm512_madd_epi16(a, b)))
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type Vector = Vector;
    /// The even and the odd bytes as `i16`, or with `VNNI` the bytes as they are, twice.
    type Quads = [Vector; 2];
    type Shorts = Vector;

    const REGISTERS: Registers = Registers::Many;
    const MASKS_STORES: bool = true;
    const UNPACKS_QUADS: bool = !VNNI;
    const FUSES: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
        #[inline(never)]
        fn without<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only where `detect` found these features.
        unsafe {
            if const { VNNI } {
                with_vnni(body)
            } else {
                without(body)
            }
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
            _mm512_set1_epi32(value)
        }

        fn widen(bytes: [u8; LANES]) -> Vector {
            _mm512_cvtepi8_epi32(bytemuck::cast(bytes))
        }

        fn widen_f16(halves: [u16; LANES]) -> Vector {
            _mm512_castps_si512(_mm512_cvtph_ps(bytemuck::cast(halves)))
        }

        fn widen_unsigned(bytes: [u8; LANES]) -> Vector {
            _mm512_cvtepu8_epi32(bytemuck::cast(bytes))
        }

        fn spread_shorts(shorts: [u16; LANES]) -> Vector {
            _mm512_cvtepu16_epi32(bytemuck::cast(shorts))
        }

        fn widen_pairs(bytes: [u8; 2 * LANES]) -> Vector {
            _mm512_cvtepi8_epi16(bytemuck::cast(bytes))
        }

        fn narrow(vectors: [Vector; 4], how: Narrowing) -> Vector {
            let first = _mm512_packs_epi32(vectors[0], vectors[1]);
            let second = _mm512_packs_epi32(vectors[2], vectors[3]);
            let bytes = if how.only_saturates() {
                _mm512_packus_epi16(first, second)
            } else {
                let zero_point = _mm512_set1_epi16(how.zero_point.into());
                let bytes = _mm512_packs_epi16(
                    _mm512_adds_epi16(first, zero_point),
                    _mm512_adds_epi16(second, zero_point),
                );
                let bytes = _mm512_min_epi8(
                    _mm512_max_epi8(bytes, _mm512_set1_epi8(how.low)),
                    _mm512_set1_epi8(how.high),
                );
                _mm512_xor_si512(bytes, _mm512_set1_epi8(how.flip.cast_signed()))
            };
            // Packing works within 128-bit lanes, which interleaves the four vectors.
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            opaque(_mm512_permutexvar_epi32(order, bytes))
        }

        fn add(a: Vector, b: Vector) -> Vector {
            _mm512_add_epi32(a, b)
        }

        fn sub(a: Vector, b: Vector) -> Vector {
            _mm512_sub_epi32(a, b)
        }

        fn multiply(a: Vector, b: Vector) -> Vector {
            _mm512_mullo_epi32(a, b)
        }

        fn min(a: Vector, b: Vector) -> Vector {
            _mm512_min_epi32(a, b)
        }

        fn max(a: Vector, b: Vector) -> Vector {
            _mm512_max_epi32(a, b)
        }

        fn and(a: Vector, b: Vector) -> Vector {
            _mm512_and_si512(a, b)
        }

        fn upper_halves(a: Vector) -> Vector {
            _mm512_srli_epi32::<16>(a)
        }

        fn xor(a: Vector, b: Vector) -> Vector {
            _mm512_xor_si512(a, b)
        }

        fn shift_left(a: Vector, counts: Vector) -> Vector {
            _mm512_sllv_epi32(a, counts)
        }

        fn shift_right(a: Vector, counts: Vector) -> Vector {
            _mm512_srav_epi32(a, counts)
        }

        fn total(a: Vector) -> i32 {
            _mm512_reduce_add_epi32(a)
        }

        fn multiply_high(a: Vector, b: Vector) -> Vector {
            let even = _mm512_mul_epi32(a, b);
            let odd = _mm512_mul_epi32(_mm512_srli_epi64::<32>(a), _mm512_srli_epi64::<32>(b));
            _mm512_mask_shuffle_epi32::<_MM_PERM_DDBB>(odd, 0x5555, even)
        }

        fn select(sign: Vector, negative: Vector, otherwise: Vector) -> Vector {
            _mm512_mask_blend_epi32(_mm512_movepi32_mask(sign), otherwise, negative)
        }

        fn input_quads(a: Vector) -> [Vector; 2] {
            if const { VNNI } {
                [a; 2]
            } else {
                [
                    _mm512_and_si512(a, _mm512_set1_epi16(0xFF)),
                    _mm512_srli_epi16::<8>(a),
                ]
            }
        }

        fn input_rows(rows: [[u8; LANES]; 3]) -> [Vector; 2] {
            let [a, b, c]: [__m128i; 3] = bytemuck::cast(rows);
            if const { !VNNI } {
                let pairs = _mm256_set_m128i(_mm_unpackhi_epi8(a, c), _mm_unpacklo_epi8(a, c));
                return [_mm512_cvtepu8_epi16(pairs), _mm512_cvtepu8_epi32(b)];
            }
            // Bytes move only within 128 bits, so first each of those gets its four channels of
            // every row.
            let words = _mm512_setr_epi32(0, 4, 16, 16, 1, 5, 17, 17, 2, 6, 18, 18, 3, 7, 19, 19);
            let first = _mm512_castsi256_si512(_mm256_set_m128i(b, a));
            let second = _mm512_castsi128_si512(c);
            let bytes = _mm512_broadcast_i32x4(_mm_setr_epi8(
                0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15,
            ));
            let grouped = _mm512_permutex2var_epi32(first, opaque(words), second);
            [_mm512_shuffle_epi8(grouped, bytes); 2]
        }

        fn weight_quads(a: Vector) -> [Vector; 2] {
            if const { VNNI } {
                return [a; 2];
            }
            // Multiplying a pair of bytes by 1 and 0 sign-extends the even one in one instruction.
            [
                _mm512_maddubs_epi16(_mm512_set1_epi16(1), a),
                _mm512_srai_epi16::<8>(a),
            ]
        }

        fn dot_quads(sum: Vector, input: [Vector; 2], weights: [Vector; 2]) -> Vector {
            if const { VNNI } {
                return _mm512_dpbusd_epi32(sum, input[0], weights[0]);
            }
            add_products(
                add_products(sum, input[0], weights[0]),
                input[1],
                weights[1],
            )
        }

        fn dot_small_quads(sum: Vector, input: Vector, weights: Vector) -> Vector {
            add_products(
                sum,
                _mm512_maddubs_epi16(input, weights),
                _mm512_set1_epi16(1),
            )
        }

        fn dot_pairs(sum: Vector, a: Vector, b: Vector) -> Vector {
            if const { VNNI } {
                _mm512_dpwssd_epi32(sum, a, b)
            } else {
                add_products(sum, a, b)
            }
        }

        fn look_up(bytes: Vector, table: &[u8; 256]) -> Option<Vector> {
            // The permutation takes `i16`, so each index fetches a pair of entries and shifts its
            // own down.
            let [a, b, c, d] = transmute::<[u8; 256], [Vector; 4]>(*table);
            let mut entries = [bytes, _mm512_srli_epi16::<8>(bytes)];
            for entry in &mut entries {
                let pair = _mm512_srli_epi16::<1>(*entry);
                let is_upper = _mm512_test_epi16_mask(*entry, _mm512_set1_epi16(0x80));
                let lower = _mm512_permutex2var_epi16(a, pair, b);
                let upper = _mm512_permutex2var_epi16(c, pair, d);
                let pairs = _mm512_mask_blend_epi16(is_upper, lower, upper);
                let is_odd = _mm512_test_epi16_mask(*entry, _mm512_set1_epi16(1));
                *entry = _mm512_mask_srli_epi16::<8>(pairs, is_odd, pairs);
            }
            Some(_mm512_mask_blend_epi8(
                0xAAAA_AAAA_AAAA_AAAA,
                entries[0],
                _mm512_slli_epi16::<8>(entries[1]),
            ))
        }

        fn shorts(a: Vector) -> Vector {
            a
        }

        fn dot_small_octets(sum: Vector, input: [Vector; 2], weights: [Vector; 2]) -> Vector {
            let halves = _mm512_add_epi16(
                _mm512_maddubs_epi16(input[0], weights[0]),
                _mm512_maddubs_epi16(input[1], weights[1]),
            );
            add_products(sum, halves, _mm512_set1_epi16(1))
        }

        fn to_floats(a: Vector) -> Vector {
            _mm512_castps_si512(_mm512_cvtepi32_ps(a))
        }

        fn add_floats(a: Vector, b: Vector) -> Vector {
            floats!(_mm512_add_ps(a, b))
        }

        fn min_floats(a: Vector, b: Vector) -> Vector {
            floats!(_mm512_min_ps(a, b))
        }

        fn max_floats(a: Vector, b: Vector) -> Vector {
            floats!(_mm512_max_ps(a, b))
        }

        fn multiply_add(sum: Vector, a: Vector, b: Vector) -> Vector {
            floats!(_mm512_fmadd_ps(a, b, sum))
        }

        fn total_floats(a: Vector) -> f32 {
            _mm512_reduce_add_ps(_mm512_castsi512_ps(a))
        }

        fn max_or_nan(a: Vector, b: Vector) -> Vector {
            let a = _mm512_castsi512_ps(a);
            let b = _mm512_castsi512_ps(b);
            _mm512_castps_si512(_mm512_mask_max_ps(a, _mm512_cmpord_ps_mask(a, a), a, b))
        }
    );

    #[cfg_attr(optimized, inline(always))]
    fn multiply_bytes(self, sum: Vector, input: [u8; LANES], weights: Vector) -> Vector {
        self.dot_pairs(sum, self.widen_unsigned(input), weights)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_short(self, from: *const u8, count: usize) -> Vector {
        // SAFETY: the mask limits the access to the `count` bytes that the caller promises.
        unsafe { _mm512_maskz_loadu_epi8((1 << count) - 1, from.cast()) }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn store_short(self, to: *mut u8, vector: Vector, first: usize, count: usize) {
        // SAFETY: the mask limits the access to the `count` bytes that the caller promises.
        unsafe {
            _mm512_mask_storeu_epi8(
                to.wrapping_sub(first).cast(),
                ((1 << count) - 1) << first,
                vector,
            )
        }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn transpose(self, rows: &[*const u8; LANES], to: *mut u8, pitch: usize) {
        // SAFETY: the caller's promise, and `self` exists only where `detect` found AVX2.
        unsafe { super::avx2::transpose(rows, to, pitch) };
    }
}
