//! Plain Rust, for every CPU. It also serves as the definition of each operation.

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

/// Adds to each lane the two products of its `i16` halves.
#[cfg_attr(optimized, inline(always))]
fn dot_pairs(mut sum: Vector, a: Vector, b: Vector) -> Vector {
    let [a, b]: [[[i16; 2]; LANES]; 2] = [cast(a), cast(b)];
    for lane in 0..LANES {
        let product = |half: usize| i32::from(a[lane][half]) * i32::from(b[lane][half]);
        sum[lane] = sum[lane].wrapping_add(product(0).wrapping_add(product(1)));
    }
    sum
}

impl Simd for Portable {
    type Vector = Vector;
    /// The even and the odd bytes as `i16`, whose products most CPUs can sum in pairs.
    type Quads = [Vector; 2];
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
        cast(map(bytes, |byte| i16::from(byte.cast_signed())))
    }

    #[cfg_attr(optimized, inline(always))]
    fn narrow(self, vectors: [Vector; 4], how: Narrowing) -> Vector {
        let zero_point = i32::from(how.zero_point);
        let low = i32::from(how.low) - zero_point;
        let high = i32::from(how.high) - zero_point;
        let mut bytes = [0_u8; VECTOR_BYTES];
        for (byte, &lane) in bytes.iter_mut().zip(vectors.as_flattened()) {
            *byte = (lane.max(low).min(high) + zero_point) as u8 ^ how.flip;
        }
        cast(bytes)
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
        zip(a, b, |a, b| ((i64::from(a) * i64::from(b)) >> 32) as i32)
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
    fn input_quads(self, a: Vector) -> [Vector; 2] {
        if SIGNED_INPUT {
            return self.weight_quads(a);
        }
        let pairs: [u16; 2 * LANES] = cast(a);
        [
            cast(map(pairs, |pair| pair & 0xFF)),
            cast(map(pairs, |pair| pair >> 8)),
        ]
    }

    #[cfg_attr(optimized, inline(always))]
    fn input_rows(self, [a, b, c]: [[u8; LANES]; 3]) -> [Vector; 2] {
        let a = self.widen_unsigned(a);
        let b = self.widen_unsigned(b);
        let c = self.widen_unsigned(c);
        self.input_quads(zip(zip(a, b, |a, b| a | b << 8), c, |low, c| low | c << 16))
    }

    #[cfg_attr(optimized, inline(always))]
    fn weight_quads(self, a: Vector) -> [Vector; 2] {
        let pairs: [i16; 2 * LANES] = cast(a);
        [
            cast(map(pairs, |pair| (pair << 8) >> 8)),
            cast(map(pairs, |pair| pair >> 8)),
        ]
    }

    #[cfg_attr(optimized, inline(always))]
    fn dot_quads(self, sum: Vector, input: [Vector; 2], weights: [Vector; 2]) -> Vector {
        dot_pairs(dot_pairs(sum, input[0], weights[0]), input[1], weights[1])
    }

    #[cfg_attr(optimized, inline(always))]
    fn dot_pairs(self, sum: Vector, a: Vector, b: Vector) -> Vector {
        dot_pairs(sum, a, b)
    }

    #[cfg_attr(optimized, inline(always))]
    fn shorts(self, a: Vector) -> Vector {
        a
    }

    #[cfg_attr(optimized, inline(always))]
    fn multiply_bytes(self, sum: Vector, input: [u8; LANES], weights: Vector) -> Vector {
        let input = if SIGNED_INPUT {
            self.widen(input)
        } else {
            self.widen_unsigned(input)
        };
        dot_pairs(sum, input, weights)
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
