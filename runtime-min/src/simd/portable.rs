//! Plain Rust, for every CPU. It also serves as the definition of each operation.
//!
//! LLVM takes a vector apart into 16 numbers, and has to find the vector instructions again. It does
//! so if every lane takes the same steps in 32 bits, and mostly not after a cast to narrower lanes.

use core::hint::black_box;

use bytemuck::cast;

use super::{LANES, Narrowing, Registers, SIGNED_INPUT, Simd, VECTOR_BYTES};

#[derive(Clone, Copy)]
pub(super) struct Portable;

type Vector = [i32; LANES];

/// The arrays' own `map` takes much longer to compile.
#[cfg_attr(optimized, inline(always))]
fn map<T: Copy, U: Copy + Default, const N: usize>(
    items: [T; N],
    change: impl Fn(T) -> U,
) -> [U; N] {
    let mut changed = [U::default(); N];
    for index in 0..N {
        changed[index] = change(items[index]);
    }
    changed
}

#[cfg_attr(optimized, inline(always))]
fn zip<T: Copy>(mut a: [T; LANES], b: [T; LANES], combine: impl Fn(T, T) -> T) -> [T; LANES] {
    for lane in 0..LANES {
        a[lane] = combine(a[lane], b[lane]);
    }
    a
}

#[cfg_attr(optimized, inline(always))]
fn zip_floats(a: Vector, b: Vector, combine: impl Fn(f32, f32) -> f32) -> Vector {
    cast(zip(cast(a), cast(b), combine))
}

#[cfg_attr(optimized, inline(always))]
fn signed_byte(lane: i32, index: u32) -> i32 {
    (lane << (24 - 8 * index)) >> 24
}

#[cfg_attr(optimized, inline(always))]
fn signed_bytes(a: Vector) -> [Vector; 4] {
    [
        map(a, |a| signed_byte(a, 0)),
        map(a, |a| signed_byte(a, 1)),
        map(a, |a| signed_byte(a, 2)),
        map(a, |a| signed_byte(a, 3)),
    ]
}

/// Keeps LLVM from vectorizing the loop around it. Integer sums may be reordered, so it would put
/// several taps in a register instead of several lanes, and gather every operand.
#[cfg_attr(optimized, inline(always))]
fn vectorize_only_lanes() {
    black_box(());
}

/// It is long, so all kernels share it.
#[inline(never)]
fn narrow(vectors: &[Vector; 4], how: Narrowing) -> [u8; VECTOR_BYTES] {
    let zero_point = i16::from(how.zero_point);
    let low = i16::from(how.low) - zero_point;
    let high = i16::from(how.high) - zero_point;
    let mut bytes = [0; VECTOR_BYTES];
    for (byte, &lane) in bytes.iter_mut().zip(vectors.as_flattened()) {
        let short = lane.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
        *byte = (short.max(low).min(high) + zero_point) as u8 ^ how.flip;
    }
    bytes
}

/// Few CPUs have this for vectors, so all kernels share one copy of the 16 products.
#[inline(never)]
fn multiply_high(a: &Vector, b: &Vector) -> Vector {
    zip(*a, *b, |a, b| ((i64::from(a) * i64::from(b)) >> 32) as i32)
}

impl Portable {
    /// Extends each byte of a layer's input to a lane.
    #[cfg_attr(optimized, inline(always))]
    fn widen_input(self, bytes: [u8; LANES]) -> Vector {
        if SIGNED_INPUT {
            self.widen(bytes)
        } else {
            self.widen_unsigned(bytes)
        }
    }
}

impl Simd for Portable {
    type Vector = Vector;
    /// A vector for each of the four bytes. LLVM sees that their lanes are small, and picks a cheap
    /// multiplication.
    type Quads = [Vector; 4];
    type Shorts = Vector;

    const REGISTERS: Registers = Registers::Unknown;

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[cfg_attr(optimized, inline(always))]
    fn vector(self, bytes: [u8; VECTOR_BYTES]) -> Vector {
        cast(bytes)
    }

    #[cfg_attr(optimized, inline(always))]
    fn bytes(self, vector: Vector) -> [u8; VECTOR_BYTES] {
        cast(vector)
    }

    #[cfg_attr(optimized, inline(always))]
    fn splat(self, value: i32) -> Vector {
        [value; LANES]
    }

    #[cfg_attr(optimized, inline(always))]
    fn widen(self, bytes: [u8; LANES]) -> Vector {
        map(bytes, |byte| byte.cast_signed().into())
    }

    #[cfg_attr(optimized, inline(always))]
    fn widen_f16(self, halves: [u16; LANES]) -> Vector {
        cast(map(halves, crate::scalar::widen_f16))
    }

    #[cfg_attr(optimized, inline(always))]
    fn widen_unsigned(self, bytes: [u8; LANES]) -> Vector {
        map(bytes, i32::from)
    }

    #[cfg_attr(optimized, inline(always))]
    fn spread_shorts(self, shorts: [u16; LANES]) -> Vector {
        map(shorts, i32::from)
    }

    #[cfg_attr(optimized, inline(always))]
    fn widen_pairs(self, bytes: [u8; 2 * LANES]) -> Vector {
        vectorize_only_lanes();
        let pairs: [i16; LANES] = cast(bytes);
        map(map(pairs, i32::from), |pair| {
            (signed_byte(pair, 0) & 0xFFFF) | (pair >> 8) << 16
        })
    }

    #[cfg_attr(optimized, inline(always))]
    fn narrow(self, vectors: [Vector; 4], how: Narrowing) -> Vector {
        cast(narrow(&vectors, how))
    }

    #[cfg_attr(optimized, inline(always))]
    fn add(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, i32::wrapping_add)
    }

    #[cfg_attr(optimized, inline(always))]
    fn sub(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, i32::wrapping_sub)
    }

    #[cfg_attr(optimized, inline(always))]
    fn min(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, i32::min)
    }

    #[cfg_attr(optimized, inline(always))]
    fn max(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, i32::max)
    }

    #[cfg_attr(optimized, inline(always))]
    fn and(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, |a, b| a & b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn upper_halves(self, a: Vector) -> Vector {
        map(a, |a| (a.cast_unsigned() >> 16).cast_signed())
    }

    #[cfg_attr(optimized, inline(always))]
    fn xor(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, |a, b| a ^ b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn shift_left(self, a: Vector, counts: Vector) -> Vector {
        zip(a, counts, |a, count| a.wrapping_shl(count as u32))
    }

    #[cfg_attr(optimized, inline(always))]
    fn shift_right(self, a: Vector, counts: Vector) -> Vector {
        zip(a, counts, |a, count| a.wrapping_shr(count as u32))
    }

    #[cfg_attr(optimized, inline(always))]
    fn multiply(self, a: Vector, b: Vector) -> Vector {
        zip(a, b, i32::wrapping_mul)
    }

    #[cfg_attr(optimized, inline(always))]
    fn multiply_high(self, a: Vector, b: Vector) -> Vector {
        multiply_high(&a, &b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn select(self, sign: Vector, negative: Vector, mut otherwise: Vector) -> Vector {
        for lane in 0..LANES {
            otherwise[lane] = if sign[lane] < 0 {
                negative[lane]
            } else {
                otherwise[lane]
            };
        }
        otherwise
    }

    #[cfg_attr(optimized, inline(always))]
    fn total(self, a: Vector) -> i32 {
        a.into_iter().fold(0, i32::wrapping_add)
    }

    #[cfg_attr(optimized, inline(always))]
    fn input_quads(self, a: Vector) -> [Vector; 4] {
        if SIGNED_INPUT {
            return signed_bytes(a);
        }
        [
            map(a, |a| a & 0xFF),
            map(a, |a| (a >> 8) & 0xFF),
            map(a, |a| (a >> 16) & 0xFF),
            map(a, |a| (a >> 24) & 0xFF),
        ]
    }

    #[cfg_attr(optimized, inline(always))]
    fn input_rows(self, [a, b, c]: [[u8; LANES]; 3]) -> [Vector; 4] {
        [
            self.widen_input(a),
            self.widen_input(b),
            self.widen_input(c),
            [0; LANES],
        ]
    }

    #[cfg_attr(optimized, inline(always))]
    fn weight_quads(self, a: Vector) -> [Vector; 4] {
        vectorize_only_lanes();
        signed_bytes(a)
    }

    #[cfg_attr(optimized, inline(always))]
    fn dot_quads(self, mut sum: Vector, input: [Vector; 4], weights: [Vector; 4]) -> Vector {
        unrolled!(byte < 4 => sum = self.add(sum, self.multiply(input[byte], weights[byte])));
        sum
    }

    #[cfg_attr(optimized, inline(always))]
    fn dot_pairs(self, mut sum: Vector, a: Vector, b: Vector) -> Vector {
        let [a, b]: [[[i16; 2]; LANES]; 2] = [cast(a), cast(b)];
        for lane in 0..LANES {
            let product = |half: usize| i32::from(a[lane][half]) * i32::from(b[lane][half]);
            sum[lane] = sum[lane].wrapping_add(product(0).wrapping_add(product(1)));
        }
        sum
    }

    #[cfg_attr(optimized, inline(always))]
    fn shorts(self, a: Vector) -> Vector {
        map(a, |a| (a << 16) >> 16)
    }

    #[cfg_attr(optimized, inline(always))]
    fn multiply_bytes(self, sum: Vector, input: [u8; LANES], weights: Vector) -> Vector {
        self.add(sum, self.multiply(self.widen_input(input), weights))
    }

    #[cfg_attr(optimized, inline(always))]
    fn to_floats(self, a: Vector) -> Vector {
        cast(map(a, |a| a as f32))
    }

    #[cfg_attr(optimized, inline(always))]
    fn add_floats(self, a: Vector, b: Vector) -> Vector {
        zip_floats(a, b, |a, b| a + b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn min_floats(self, a: Vector, b: Vector) -> Vector {
        zip_floats(a, b, |a, b| if a < b { a } else { b })
    }

    #[cfg_attr(optimized, inline(always))]
    fn max_floats(self, a: Vector, b: Vector) -> Vector {
        zip_floats(a, b, |a, b| if a > b { a } else { b })
    }

    #[cfg_attr(optimized, inline(always))]
    fn max_or_nan(self, a: Vector, b: Vector) -> Vector {
        zip_floats(a, b, crate::scalar::float::max_or_nan)
    }

    #[cfg_attr(optimized, inline(always))]
    fn multiply_add(self, sum: Vector, a: Vector, b: Vector) -> Vector {
        self.add_floats(sum, zip_floats(a, b, |a, b| a * b))
    }

    #[cfg_attr(optimized, inline(always))]
    fn total_floats(self, a: Vector) -> f32 {
        cast::<Vector, [f32; LANES]>(a).iter().sum()
    }
}
