//! The innermost operations of the kernels, once per instruction set.
//!
//! Kernels are written against the trait `Simd`, whose vector has 16 lanes of 32 bits whatever the
//! registers are. So one packing of the weights serves every CPU, and the choice can wait until run
//! time.

/// Defines methods of [`Simd`] whose bodies use intrinsics but touch no memory. Call it with
/// parentheses, inside which rustfmt formats.
#[cfg(any(x86_vectors, arm_vectors, wasm_vectors))]
macro_rules! operations {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[cfg_attr(optimized, inline(always))]
        #[allow(unused_unsafe, reason = "some intrinsics are safe on some targets")]
        fn $name(self, $($parameter: $type),*) -> $result {
            // SAFETY: `self` exists only where `detect` found the instructions, and any bits are
            // valid in a vector.
            unsafe { $body }
        }
    )*};
}

/// Evaluates `$body` on each of the four registers of the named vectors.
#[cfg(any(arm_vectors, wasm_vectors))]
macro_rules! quarters {
    (|$($operand:ident),*| $body:expr) => {
        [
            { $(let $operand = $operand[0];)* $body },
            { $(let $operand = $operand[1];)* $body },
            { $(let $operand = $operand[2];)* $body },
            { $(let $operand = $operand[3];)* $body },
        ]
    };
}

#[cfg(x86_vectors)]
mod avx2;
#[cfg(x86_vectors)]
mod avx512;
#[cfg(arm_vectors)]
mod neon;
mod peak;
mod portable;
mod select;
#[cfg(wasm_vectors)]
mod wasm;

use core::hint::black_box;
use core::ops::Range;

pub use peak::peak;
pub use select::{Level, dispatch, dispatch_widest};
pub(crate) use select::{SimdTask, run};

/// Lanes in a vector, and so output channels in a panel of packed weights.
pub const LANES: usize = 16;

/// Bytes in a vector.
pub const VECTOR_BYTES: usize = 4 * LANES;

/// Whether the bytes that a layer's products read are `i8`, as Arm's instructions want, or else
/// `u8`.
pub(crate) const SIGNED_INPUT: bool = cfg!(any(target_arch = "aarch64", target_arch = "arm64ec"));

/// How many vectors of accumulators an instruction set can hold without spilling.
#[allow(dead_code, reason = "no target has every kind")]
pub(crate) enum Registers {
    /// Room for 24 accumulators and their operands.
    Many,
    /// Room for 6.
    Few,
    /// Room for 2.
    Scant,
    /// Perhaps no vector registers at all, so small code counts for more than large tiles.
    Unknown,
}

/// How [`Simd::narrow`] turns lanes into bytes: add, clamp, then flip the top bit for `u8`.
#[derive(Clone, Copy)]
pub(crate) struct Narrowing {
    pub zero_point: i8,
    pub low: i8,
    pub high: i8,
    pub flip: u8,
}

impl Narrowing {
    /// Whether saturating to `u8` does all of it, as after most ReLUs.
    #[cfg(x86_vectors)]
    #[cfg_attr(optimized, inline(always))]
    fn only_saturates(self) -> bool {
        (self.zero_point, self.low, self.high, self.flip) == (i8::MIN, i8::MIN, i8::MAX, 0x80)
    }
}

/// An instruction set. Holding a value proves that the CPU has it.
///
/// Integer arithmetic wraps. Methods are fast only inside [`Simd::enter`].
pub(crate) trait Simd: Copy {
    /// 16 lanes, read as `i32`, `f32`, a *pair* of `i16` or a *quad* of bytes by each operation.
    type Vector: Copy;
    /// A vector of bytes, made ready for [`Simd::dot_quads`].
    type Quads: Copy;
    /// An `i16` for each lane, made ready for [`Simd::multiply_bytes`].
    type Shorts: Copy;

    const REGISTERS: Registers;
    /// Whether storing part of a vector is one instruction.
    const MASKS_STORES: bool = false;
    /// Whether [`Simd::Quads`] take twice the registers of a vector.
    const UNPACKS_QUADS: bool = false;
    /// Whether [`Simd::dot_small_quads`] gains so much that tiles look for the taps that allow it,
    /// with [`Simd::large_inputs`] and [`Simd::has_large_weights`].
    const SORTS_QUADS: bool = false;
    /// Whether [`Simd::multiply_add`] rounds only once.
    const FUSES: bool = false;

    /// Runs `body` as a function of its own that is compiled for this instruction set. The closure
    /// and all that it calls must be forced inline.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    fn vector(self, bytes: [u8; VECTOR_BYTES]) -> Self::Vector;
    fn bytes(self, vector: Self::Vector) -> [u8; VECTOR_BYTES];
    fn splat(self, value: i32) -> Self::Vector;
    /// Sign-extends each byte to a lane.
    fn widen(self, bytes: [u8; LANES]) -> Self::Vector;
    /// Zero-extends each byte to a lane.
    fn widen_unsigned(self, bytes: [u8; LANES]) -> Self::Vector;
    /// Widens each `f16` to a lane.
    fn widen_f16(self, halves: [u16; LANES]) -> Self::Vector;
    /// Zero-extends each `i16` to a lane.
    fn spread_shorts(self, shorts: [u16; LANES]) -> Self::Vector;
    /// Sign-extends each byte to half a lane.
    fn widen_pairs(self, bytes: [u8; 2 * LANES]) -> Self::Vector;
    /// The lanes of four vectors as bytes, in order.
    fn narrow(self, vectors: [Self::Vector; 4], how: Narrowing) -> Self::Vector;

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The upper 16 bits of each lane, zero-extended.
    fn upper_halves(self, a: Self::Vector) -> Self::Vector;
    /// Each count is below 32.
    fn shift_left(self, a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// Keeps the sign. Each count is below 32.
    fn shift_right(self, a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    fn multiply(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The upper 32 bits of each signed product, where not both factors are `i32::MIN`.
    fn multiply_high(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `negative` where `sign` is below zero, else `otherwise`.
    fn select(
        self,
        sign: Self::Vector,
        negative: Self::Vector,
        otherwise: Self::Vector,
    ) -> Self::Vector;
    /// The sum of the lanes.
    fn total(self, a: Self::Vector) -> i32;

    /// Prepares input bytes for [`Simd::dot_quads`]. [`SIGNED_INPUT`] gives their type.
    fn input_quads(self, a: Self::Vector) -> Self::Quads;
    /// [`Simd::input_quads`] of three interleaved rows: a lane gets its byte of each row, and an
    /// unspecified fourth byte.
    fn input_rows(self, rows: [[u8; LANES]; 3]) -> Self::Quads;
    /// Prepares weights, which are `i8`, for [`Simd::dot_quads`].
    fn weight_quads(self, a: Self::Vector) -> Self::Quads;
    /// Adds to each lane the four products of its bytes, without saturating.
    fn dot_quads(self, sum: Self::Vector, input: Self::Quads, weights: Self::Quads)
    -> Self::Vector;
    /// Adds to each lane the two products of its `i16` halves.
    fn dot_pairs(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Prepares weights for [`Simd::multiply_bytes`]. Each lane is an `i16`, then a zero `i16`.
    fn shorts(self, a: Self::Vector) -> Self::Shorts;
    /// Adds to each lane the product of its byte of input and its weight.
    fn multiply_bytes(
        self,
        sum: Self::Vector,
        input: [u8; LANES],
        weights: Self::Shorts,
    ) -> Self::Vector;

    /// The nearest float to each `i32`.
    fn to_floats(self, a: Self::Vector) -> Self::Vector;
    fn add_floats(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `b` if either is NaN.
    fn min_floats(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `b` if either is NaN.
    fn max_floats(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN if either is.
    fn max_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `sum + a * b`, rounded once or twice.
    fn multiply_add(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn total_floats(self, a: Self::Vector) -> f32;

    /// [`Simd::dot_quads`] of unprepared vectors, if each aligned pair of input bytes adds up to at
    /// most 255, or each of weights to between -128 and 128. That is cheaper if
    /// [`Simd::UNPACKS_QUADS`].
    #[cfg_attr(optimized, inline(always))]
    fn dot_small_quads(
        self,
        sum: Self::Vector,
        input: Self::Vector,
        weights: Self::Vector,
    ) -> Self::Vector {
        self.dot_quads(sum, self.input_quads(input), self.weight_quads(weights))
    }

    /// A bit for each lane, which is set if any of the `inputs` may be too large there for
    /// [`Simd::dot_small_quads`].
    #[cfg_attr(optimized, inline(always))]
    fn large_inputs(self, _inputs: [Self::Vector; 4]) -> u16 {
        u16::MAX
    }

    /// Whether any lane may be too large for [`Simd::dot_small_quads`].
    #[cfg_attr(optimized, inline(always))]
    fn has_large_weights(self, _weights: Self::Vector) -> bool {
        true
    }

    /// Two [`Simd::dot_quads`] of unprepared vectors, if in each half of a lane the four products
    /// fit an `i16`, whichever of them are added. That is cheaper if [`Simd::UNPACKS_QUADS`].
    #[cfg_attr(optimized, inline(always))]
    fn dot_small_octets(
        self,
        sum: Self::Vector,
        input: [Self::Vector; 2],
        weights: [Self::Vector; 2],
    ) -> Self::Vector {
        let sum = self.dot_small_quads(sum, input[0], weights[0]);
        self.dot_small_quads(sum, input[1], weights[1])
    }

    /// Each byte's entry of the table, or `None` if that is no faster than a byte at a time.
    #[cfg_attr(optimized, inline(always))]
    fn look_up(self, _bytes: Self::Vector, _table: &[u8; 256]) -> Option<Self::Vector> {
        None
    }

    /// `sum + a * b`, rounded once. Without an instruction for that, it is computed in `f64`.
    #[cfg_attr(optimized, inline(always))]
    fn fused_multiply_add(
        self,
        sum: Self::Vector,
        a: Self::Vector,
        b: Self::Vector,
    ) -> Self::Vector {
        if Self::FUSES {
            return self.multiply_add(sum, a, b);
        }
        let [mut sum, a, b]: [[f32; LANES]; 3] =
            bytemuck::cast([self.bytes(sum), self.bytes(a), self.bytes(b)]);
        for lane in 0..LANES {
            sum[lane] = (f64::from(sum[lane]) + f64::from(a[lane]) * f64::from(b[lane])) as f32;
        }
        self.vector(bytemuck::cast(sum))
    }

    #[cfg_attr(optimized, inline(always))]
    fn splat_float(self, value: f32) -> Self::Vector {
        self.splat(value.to_bits().cast_signed())
    }

    /// Zeroes the last eight lanes. Where those have registers of their own, LLVM then drops all
    /// the work that led to them.
    #[cfg_attr(optimized, inline(always))]
    fn first_half(self, a: Self::Vector) -> Self::Vector {
        let mask = bytemuck::cast([[-1; LANES / 2], [0; LANES / 2]]);
        self.and(a, self.vector(mask))
    }

    /// Keeps NaN, as the reference kernels do.
    #[cfg_attr(optimized, inline(always))]
    fn clamp_floats(self, a: Self::Vector, [low, high]: [f32; 2]) -> Self::Vector {
        self.min_floats(
            self.splat_float(high),
            self.max_floats(self.splat_float(low), a),
        )
    }

    /// # Safety
    ///
    /// `from` points to a vector's worth of readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load(self, from: *const u8) -> Self::Vector {
        // SAFETY: the caller's promise; byte arrays need no alignment.
        self.vector(unsafe { from.cast::<[u8; VECTOR_BYTES]>().read() })
    }

    /// A vector, or with `HALF` only its first half and then zeros.
    ///
    /// # Safety
    ///
    /// `from` points to that many readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_part<const HALF: bool>(self, from: *const u8) -> Self::Vector {
        if const { !HALF } {
            // SAFETY: the caller's promise.
            return unsafe { self.load(from) };
        }
        // SAFETY: the caller's promise; byte arrays need no alignment.
        let half = unsafe { from.cast::<[u8; VECTOR_BYTES / 2]>().read() };
        self.vector(bytemuck::cast([half, [0; VECTOR_BYTES / 2]]))
    }

    /// Transposes the vectors at `rows`, and writes the results `pitch` bytes apart.
    ///
    /// # Safety
    ///
    /// Each row is a readable vector, and each result a writable one that is none of those.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn transpose(self, rows: &[*const u8; LANES], to: *mut u8, pitch: usize) {
        // LLVM turns squares of four lanes into shuffles.
        for (top, rows) in rows.as_chunks::<4>().0.iter().enumerate() {
            for left in 0..LANES / 4 {
                // SAFETY: the caller's promise.
                unsafe {
                    let square = rows.map(|row| row.cast::<[u32; 4]>().add(left).read_unaligned());
                    unrolled!(lane < 4 => {
                        let result = to.add((4 * left + lane) * pitch).cast::<[u32; 4]>();
                        result.add(top).write_unaligned(square.map(|row| row[lane]));
                    });
                }
            }
        }
    }

    /// `count` bytes, then zeros.
    ///
    /// # Safety
    ///
    /// `from` points to `count` readable bytes, fewer than a vector's.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_short(self, from: *const u8, count: usize) -> Self::Vector {
        let mut bytes = [0; VECTOR_BYTES];
        // SAFETY: the caller's promise, which also keeps the copy inside `bytes`.
        unsafe { copy_short(from, bytes.as_mut_ptr(), count) };
        self.vector(bytes)
    }

    /// Writes `count` bytes of `vector`, from byte `first` on.
    ///
    /// # Safety
    ///
    /// `to` has `count` writable bytes, fewer than a vector's and no more than follow `first`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn store_short(self, to: *mut u8, vector: Self::Vector, first: usize, count: usize) {
        // If LLVM saw these pieces, it would also cut the stores of the whole vector into them.
        let bytes = self.bytes(vector);
        // SAFETY: the caller's promise.
        unsafe { copy_short(black_box(&bytes).as_ptr().add(first), to, count) };
    }

    /// Writes a constant `part` of the vector's bytes, or only its first `room` if that is less.
    ///
    /// # Safety
    ///
    /// `to` has that many writable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn store(self, to: *mut u8, vector: Self::Vector, part: Range<usize>, room: usize) {
        let bytes = &self.bytes(vector)[part.clone()];
        // SAFETY: the caller's promise; `bytes` is a local copy.
        unsafe {
            if room >= bytes.len() {
                to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            } else {
                self.store_short(to, vector, part.start, room);
            }
        }
    }
}

/// Copies in pieces of fixed size, since a call to `memcpy` would spill every register.
///
/// # Safety
///
/// Both point to `count` bytes, fewer than a vector's, and do not overlap.
#[cfg_attr(optimized, inline(always))]
pub(crate) unsafe fn copy_short(from: *const u8, to: *mut u8, count: usize) {
    let mut done = 0;
    for piece in [32, 16, 8, 4, 2, 1] {
        if count & piece != 0 {
            // SAFETY: the pieces are the bits of `count`, so they add up to it.
            unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), piece) };
            done += piece;
        }
    }
}
