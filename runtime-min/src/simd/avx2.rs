//! AVX2 with FMA and F16C: a vector is two registers. With `VNNI`, which is AVX-VNNI, four byte
//! products take one instruction.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use super::{LANES, Narrowing, Registers, Simd, VECTOR_BYTES};

cpufeatures::new!(cpu, "avx2", "fma", "f16c");
cpufeatures::new!(vnni, "avxvnni");

#[derive(Clone, Copy)]
pub(super) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    #[inline]
    pub fn detect() -> Option<Self> {
        (cpu::get() && (!VNNI || vnni::get())).then_some(Self(()))
    }
}

type Vector = [__m256i; 2];

/// Evaluates `$body` on the first registers of the named vectors, and again on the second.
macro_rules! both {
    (|$($operand:ident),*| $body:expr) => {
        [{ $(let $operand = $operand[0];)* $body }, { $(let $operand = $operand[1];)* $body }]
    };
}

/// Applies an intrinsic for floats to both registers.
macro_rules! floats {
    ($intrinsic:ident($($operand:ident),*)) => {
        both!(|$($operand),*| _mm256_castps_si256($intrinsic($(_mm256_castsi256_ps($operand)),*)))
    };
}

/// Hides where a register came from, so that LLVM leaves the instructions around it as they are.
#[target_feature(enable = "avx2")]
#[inline]
fn opaque(mut register: __m256i) -> __m256i {
    // SAFETY: the assembly is empty.
    unsafe {
        asm!("/* {0} */", inout(ymm_reg) register, options(pure, nomem, nostack, preserves_flags))
    };
    register
}

/// `sum` plus the products of the `i16` pairs. LLVM would reassociate a chain of these sums and
/// then spill the products.
#[target_feature(enable = "avx2")]
#[inline]
fn add_products(sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
    opaque(_mm256_add_epi32(sum, _mm256_madd_epi16(a, b)))
}

#[target_feature(enable = "avx2")]
#[inline]
fn narrow_pair(a: Vector, b: Vector, how: Narrowing) -> __m256i {
    let a = _mm256_packs_epi32(a[0], a[1]);
    let b = _mm256_packs_epi32(b[0], b[1]);
    let bytes = if how.only_saturates() {
        _mm256_packus_epi16(a, b)
    } else {
        let zero_point = _mm256_set1_epi16(how.zero_point.into());
        let bytes = _mm256_packs_epi16(
            _mm256_adds_epi16(a, zero_point),
            _mm256_adds_epi16(b, zero_point),
        );
        let bytes = _mm256_min_epi8(
            _mm256_max_epi8(bytes, _mm256_set1_epi8(how.low)),
            _mm256_set1_epi8(how.high),
        );
        _mm256_xor_si256(bytes, _mm256_set1_epi8(how.flip.cast_signed()))
    };
    // Packing works within 128-bit lanes, which interleaves the four registers.
    _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
}

/// A shuffle looks up the low four bits in 16 entries, and gives 0 if the top bit is set. The other
/// three bits then choose among the shuffles.
#[target_feature(enable = "avx2")]
#[inline]
fn look_up_register(bytes: __m256i, table: &[u8; 256]) -> __m256i {
    let rows: &[[u8; 16]; 16] = bytemuck::cast_ref(table);
    let flipped = _mm256_xor_si256(bytes, _mm256_set1_epi8(i8::MIN));
    let mut entries = [bytes; 8];
    unrolled!(row < 8 => {
        let low = _mm256_broadcastsi128_si256(bytemuck::cast(rows[row]));
        let high = _mm256_broadcastsi128_si256(bytemuck::cast(rows[row + 8]));
        let low = _mm256_shuffle_epi8(low, bytes);
        entries[row] = _mm256_or_si256(low, _mm256_shuffle_epi8(high, flipped));
    });
    let bit_6 = _mm256_slli_epi16::<1>(bytes);
    let bit_5 = _mm256_slli_epi16::<2>(bytes);
    let bit_4 = _mm256_slli_epi16::<3>(bytes);
    unrolled!(row < 4 => entries[row] = _mm256_blendv_epi8(entries[row], entries[row + 4], bit_6));
    unrolled!(row < 2 => entries[row] = _mm256_blendv_epi8(entries[row], entries[row + 2], bit_5));
    _mm256_blendv_epi8(entries[0], entries[1], bit_4)
}

/// [`Simd::transpose`], by eight rows of four lanes. Its loads put two rows in a register, so that
/// no shuffle has to cross the middle.
///
/// # Safety
///
/// As there, and the CPU has AVX2.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn transpose(rows: &[*const u8; LANES], to: *mut u8, pitch: usize) {
    // SAFETY: the caller's promise.
    unrolled!(half < 2 => unrolled!(quarter < 4 => unsafe {
        let mut pairs = [_mm256_setzero_ps(); 4];
        unrolled!(row < 4 => {
            let low = rows[8 * half + row].add(16 * quarter);
            let high = rows[8 * half + row + 4].add(16 * quarter);
            pairs[row] = _mm256_loadu2_m128(high.cast(), low.cast());
        });
        let [a, b, c, d] = pairs;
        let [ab_low, cd_low] = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
        let [ab_high, cd_high] = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
        let columns = [
            _mm256_shuffle_ps::<0b01_00_01_00>(ab_low, cd_low),
            _mm256_shuffle_ps::<0b11_10_11_10>(ab_low, cd_low),
            _mm256_shuffle_ps::<0b01_00_01_00>(ab_high, cd_high),
            _mm256_shuffle_ps::<0b11_10_11_10>(ab_high, cd_high),
        ];
        unrolled!(lane < 4 => {
            let result = to.add((4 * quarter + lane) * pitch + 32 * half);
            _mm256_storeu_ps(result.cast(), columns[lane]);
        });
    }));
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Vector = Vector;
    /// The even and the odd bytes as `i16`, since `vpmaddubsw` saturates. With `VNNI` it is the
    /// bytes as they are, twice.
    type Quads = [Vector; 2];
    type Shorts = Vector;

    const REGISTERS: Registers = Registers::Few;
    const UNPACKS_QUADS: bool = !VNNI;
    const SORTS_QUADS: bool = !VNNI;
    const FUSES: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        #[inline(never)]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c")]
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
            [_mm256_set1_epi32(value); 2]
        }

        fn widen(bytes: [u8; LANES]) -> Vector {
            let eights: [i64; 2] = bytemuck::cast(bytes);
            both!(|eights| _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(eights)))
        }

        fn widen_f16(halves: [u16; LANES]) -> Vector {
            let halves: [__m128i; 2] = bytemuck::cast(halves);
            both!(|halves| _mm256_castps_si256(_mm256_cvtph_ps(halves)))
        }

        fn widen_unsigned(bytes: [u8; LANES]) -> Vector {
            let eights: [i64; 2] = bytemuck::cast(bytes);
            both!(|eights| _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(eights)))
        }

        fn spread_shorts(shorts: [u16; LANES]) -> Vector {
            let shorts: [__m128i; 2] = bytemuck::cast(shorts);
            both!(|shorts| _mm256_cvtepu16_epi32(shorts))
        }

        fn widen_pairs(bytes: [u8; 2 * LANES]) -> Vector {
            let bytes: [__m128i; 2] = bytemuck::cast(bytes);
            both!(|bytes| _mm256_cvtepi8_epi16(bytes))
        }

        fn narrow(vectors: [Vector; 4], how: Narrowing) -> Vector {
            let [a, b, c, d] = vectors;
            [narrow_pair(a, b, how), narrow_pair(c, d, how)]
        }

        fn add(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_add_epi32(a, b))
        }

        fn sub(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_sub_epi32(a, b))
        }

        fn multiply(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_mullo_epi32(a, b))
        }

        fn min(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_min_epi32(a, b))
        }

        fn max(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_max_epi32(a, b))
        }

        fn and(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_and_si256(a, b))
        }

        fn upper_halves(a: Vector) -> Vector {
            both!(|a| _mm256_srli_epi32::<16>(a))
        }

        fn xor(a: Vector, b: Vector) -> Vector {
            both!(|a, b| _mm256_xor_si256(a, b))
        }

        fn shift_left(a: Vector, counts: Vector) -> Vector {
            both!(|a, counts| _mm256_sllv_epi32(a, counts))
        }

        fn shift_right(a: Vector, counts: Vector) -> Vector {
            both!(|a, counts| _mm256_srav_epi32(a, counts))
        }

        fn multiply_high(a: Vector, b: Vector) -> Vector {
            both!(|a, b| {
                let even = _mm256_mul_epi32(a, b);
                let odd = _mm256_mul_epi32(_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
                _mm256_blend_epi32::<0b1010_1010>(_mm256_srli_epi64::<32>(even), odd)
            })
        }

        fn select(sign: Vector, negative: Vector, otherwise: Vector) -> Vector {
            floats!(_mm256_blendv_ps(otherwise, negative, sign))
        }

        fn total(a: Vector) -> i32 {
            let eight = _mm256_add_epi32(a[0], a[1]);
            let four = _mm_add_epi32(
                _mm256_castsi256_si128(eight),
                _mm256_extracti128_si256::<1>(eight),
            );
            let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
            _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64::<32>(two)))
        }

        fn input_quads(a: Vector) -> [Vector; 2] {
            if const { VNNI } {
                return [a; 2];
            }
            [
                both!(|a| _mm256_and_si256(a, _mm256_set1_epi16(0xFF))),
                both!(|a| _mm256_srli_epi16::<8>(a)),
            ]
        }

        fn input_rows(rows: [[u8; LANES]; 3]) -> [Vector; 2] {
            let [a, b, c]: [[i64; 2]; 3] = bytemuck::cast(rows);
            let order = _mm256_setr_epi8(
                0, -1, 8, -1, 1, -1, 9, -1, 2, -1, 10, -1, 3, -1, 11, -1, 4, -1, 12, -1, 5, -1, 13,
                -1, 6, -1, 14, -1, 7, -1, 15, -1,
            );
            let even = both!(|a, c| {
                // LLVM would replace these loads by slower shuffles.
                let a = opaque(_mm256_set1_epi64x(a));
                let c = opaque(_mm256_set1_epi64x(c));
                _mm256_shuffle_epi8(_mm256_blend_epi32::<0b1100_1100>(a, c), order)
            });
            if const { VNNI } {
                let second_bytes = _mm256_setr_epi8(
                    -1, 0, -1, -1, -1, 1, -1, -1, -1, 2, -1, -1, -1, 3, -1, -1, -1, 4, -1, -1, -1,
                    5, -1, -1, -1, 6, -1, -1, -1, 7, -1, -1,
                );
                let odd = both!(|b| _mm256_shuffle_epi8(_mm256_set1_epi64x(b), second_bytes));
                return [both!(|even, odd| _mm256_or_si256(even, odd)); 2];
            }
            [even, both!(|b| _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(b)))]
        }

        fn weight_quads(a: Vector) -> [Vector; 2] {
            if const { VNNI } {
                return [a; 2];
            }
            // Multiplying a pair of bytes by 1 and 0 sign-extends the even one in one instruction.
            let even = both!(|a| _mm256_maddubs_epi16(_mm256_set1_epi16(1), a));
            [even, both!(|a| _mm256_srai_epi16::<8>(a))]
        }

        fn dot_pairs(sum: Vector, a: Vector, b: Vector) -> Vector {
            if const { VNNI } {
                return both!(|sum, a, b| _mm256_dpwssd_avx_epi32(sum, a, b));
            }
            both!(|sum, a, b| add_products(sum, a, b))
        }

        fn look_up(bytes: Vector, table: &[u8; 256]) -> Option<Vector> {
            Some(both!(|bytes| look_up_register(bytes, table)))
        }

        fn shorts(a: Vector) -> Vector {
            a
        }

        fn dot_quads(sum: Vector, input: [Vector; 2], weights: [Vector; 2]) -> Vector {
            let [a, b] = input;
            let [c, d] = weights;
            if const { VNNI } {
                return both!(|sum, a, c| _mm256_dpbusd_avx_epi32(sum, a, c));
            }
            both!(|sum, a, b, c, d| add_products(add_products(sum, a, c), b, d))
        }

        fn dot_small_quads(sum: Vector, input: Vector, weights: Vector) -> Vector {
            both!(|sum, input, weights| add_products(
                sum,
                _mm256_maddubs_epi16(input, weights),
                _mm256_set1_epi16(1)
            ))
        }

        fn large_inputs(inputs: [Vector; 4]) -> u16 {
            let [a, b, c, d] = inputs;
            let [low, high] = both!(|a, b, c, d| {
                let greatest = _mm256_max_epu8(_mm256_max_epu8(a, b), _mm256_max_epu8(c, d));
                let pairs = _mm256_maddubs_epi16(greatest, _mm256_set1_epi8(1));
                let carries = _mm256_srli_epi16::<8>(pairs);
                let is_large = _mm256_cmpgt_epi32(carries, _mm256_setzero_si256());
                _mm256_movemask_ps(_mm256_castsi256_ps(is_large))
            });
            (low | high << 8) as u16
        }

        fn has_large_weights(weights: Vector) -> bool {
            let ones = _mm256_set1_epi8(1);
            let [a, b] = both!(|weights| _mm256_abs_epi16(_mm256_maddubs_epi16(ones, weights)));
            let is_large = _mm256_cmpgt_epi16(_mm256_max_epi16(a, b), _mm256_set1_epi16(128));
            _mm256_movemask_epi8(is_large) != 0
        }

        fn first_half(a: Vector) -> Vector {
            [a[0], _mm256_setzero_si256()]
        }

        fn dot_small_octets(sum: Vector, input: [Vector; 2], weights: [Vector; 2]) -> Vector {
            let [a, b] = input;
            let [c, d] = weights;
            both!(|sum, a, b, c, d| add_products(
                sum,
                _mm256_add_epi16(_mm256_maddubs_epi16(a, c), _mm256_maddubs_epi16(b, d)),
                _mm256_set1_epi16(1)
            ))
        }

        fn to_floats(a: Vector) -> Vector {
            both!(|a| _mm256_castps_si256(_mm256_cvtepi32_ps(a)))
        }

        fn add_floats(a: Vector, b: Vector) -> Vector {
            floats!(_mm256_add_ps(a, b))
        }

        fn min_floats(a: Vector, b: Vector) -> Vector {
            floats!(_mm256_min_ps(a, b))
        }

        fn max_floats(a: Vector, b: Vector) -> Vector {
            floats!(_mm256_max_ps(a, b))
        }

        fn multiply_add(sum: Vector, a: Vector, b: Vector) -> Vector {
            floats!(_mm256_fmadd_ps(a, b, sum))
        }

        fn max_or_nan(a: Vector, b: Vector) -> Vector {
            both!(|a, b| {
                let a = _mm256_castsi256_ps(a);
                let b = _mm256_castsi256_ps(b);
                // The mask of all ones is a NaN.
                let a_is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a);
                _mm256_castps_si256(_mm256_or_ps(_mm256_max_ps(a, b), a_is_nan))
            })
        }

        fn total_floats(a: Vector) -> f32 {
            let eight = _mm256_add_ps(_mm256_castsi256_ps(a[0]), _mm256_castsi256_ps(a[1]));
            let four = _mm_add_ps(
                _mm256_castps256_ps128(eight),
                _mm256_extractf128_ps::<1>(eight),
            );
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    );

    #[cfg_attr(optimized, inline(always))]
    fn multiply_bytes(self, sum: Vector, input: [u8; LANES], weights: Vector) -> Vector {
        self.dot_pairs(sum, self.widen_unsigned(input), weights)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn transpose(self, rows: &[*const u8; LANES], to: *mut u8, pitch: usize) {
        // SAFETY: the caller's promise, and `self` exists only where `detect` found AVX2.
        unsafe { transpose(rows, to, pitch) };
    }
}
