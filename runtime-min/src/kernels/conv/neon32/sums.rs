//! The sums of a tile, two pixels at a time.

use core::any::TypeId;
use core::arch::naked_asm;
use core::mem::MaybeUninit;

use super::Sums;
use crate::kernels::conv::microkernel::PanelGroup;
use crate::kernels::conv::product::{
    DenseBytes, DenseFloats, DenseI16, DepthwiseBytes, DepthwiseFloats, DepthwiseI16, F16Weights,
    Product,
};
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{Neon32, Simd, VECTOR_BYTES};

static ZEROS: Sums = [0; VECTOR_BYTES];

/// Some taps of a panel. The assembly reads the fields in this order.
#[repr(C)]
struct Block {
    /// What each pixel's sums start as.
    start: *const u8,
    weights: *const u8,
    /// Null for [`consecutive_floats`].
    taps: *const u32,
    /// At least 1.
    len: usize,
}

/// Takes two windows, and writes the sums of the first or of both.
type Loop = unsafe extern "C" fn(*const u8, *const u8, *mut Sums, &Block);

impl Block {
    /// # Safety
    ///
    /// The CPU can run the `loops`, for one pixel and for two. All that they read of this block and
    /// of the `windows` is readable.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<const HEIGHT: usize>(
        &self,
        [one, two]: [Loop; 2],
        windows: &[*const u8; HEIGHT],
    ) -> [Sums; HEIGHT] {
        let mut sums = MaybeUninit::<[Sums; HEIGHT]>::uninit();
        for pixel in (0..HEIGHT).step_by(2) {
            let last = (pixel + 1).min(HEIGHT - 1);
            let sum = if last > pixel { two } else { one };
            let to = sums.as_mut_ptr().cast::<Sums>().wrapping_add(pixel);
            // SAFETY: the caller's promise, and `sums` has these pixels.
            unsafe { sum(windows[pixel], windows[last], to, self) };
        }
        // SAFETY: the loops wrote each pixel.
        unsafe { sums.assume_init() }
    }
}

impl<P: Product, const WIDTH: usize> PanelGroup<'_, P, WIDTH> {
    /// [`PanelGroup::sums`] of these `windows`, or `None` if NEON cannot give them.
    ///
    /// # Safety
    ///
    /// As for that function.
    #[cfg_attr(optimized, inline(always))]
    pub(in crate::kernels::conv) unsafe fn neon32_sums<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        windows: &[*const u8; HEIGHT],
    ) -> Option<[[S::Vector; WIDTH]; HEIGHT]> {
        let loops = loops::<P>(Neon32::get()?)?;
        if WIDTH != 1 || self.taps.is_empty() {
            return None;
        }
        let block_sums = |start, first: usize, len| {
            let block = Block {
                start,
                weights: self.panels[0].wrapping_add(first * P::WEIGHT_BYTES),
                taps: self.taps.as_ptr().wrapping_add(first),
                len,
            };
            // SAFETY: the CPU has these loops' instructions. The block is a part of the taps, for
            // which the caller promises the panel and the windows.
            unsafe { block.sums(loops, windows) }
        };

        let len = self.taps.len();
        // A long sum of floats drifts, so each block of taps starts afresh.
        let block_len = if P::IS_INTEGER { len } else { PRODUCT_BLOCK };
        let first_sums = block_sums(self.headers[0], 0, len.min(block_len));
        let mut totals = [[simd.splat(0); WIDTH]; HEIGHT];
        unrolled!(pixel < HEIGHT => totals[pixel][0] = simd.vector(first_sums[pixel]));
        if const { P::IS_INTEGER } {
            return Some(totals);
        }
        for first in (block_len..len).step_by(block_len) {
            let sums = block_sums(ZEROS.as_ptr(), first, block_len.min(len - first));
            for (total, sums) in totals.as_flattened_mut().iter_mut().zip(sums) {
                *total = simd.add_floats(*total, simd.vector(sums));
            }
        }
        // SAFETY: the CPU has NEON.
        (unsafe { take_flush_flags() } == 0).then_some(totals)
    }
}

/// Sets `sums` to the products of `rows` of `len` consecutive floats with a `panel`, and returns
/// `len`. If NEON cannot give them, it only returns 0.
///
/// # Safety
///
/// The rows and the panel are readable.
#[cfg_attr(optimized, inline(always))]
pub(in crate::kernels::conv) unsafe fn row_sums<
    S: Simd,
    const HEIGHT: usize,
    const WIDTH: usize,
>(
    simd: S,
    sums: &mut [[S::Vector; WIDTH]; HEIGHT],
    rows: &[*const u8; HEIGHT],
    panel: *const u8,
    len: usize,
) -> usize {
    if WIDTH != 1 || len == 0 || Neon32::get().is_none() {
        return 0;
    }
    let block = Block {
        start: ZEROS.as_ptr(),
        weights: panel,
        taps: core::ptr::null(),
        len,
    };
    // SAFETY: the caller's promise, and the CPU has NEON.
    unsafe {
        let found = block.sums([consecutive_floats::<1>, consecutive_floats::<2>], rows);
        if take_flush_flags() != 0 {
            return 0;
        }
        unrolled!(row < HEIGHT => sums[row][0] = simd.vector(found[row]));
    }
    len
}

/// The loops of a product for one pixel and for two, if this CPU has any.
#[cfg_attr(optimized, inline(always))]
fn loops<P: Product>(neon: Neon32) -> Option<[Loop; 2]> {
    macro_rules! find {
        ($($product:ty $(where $condition:expr)? => $name:ident,)*) => {
            $(if TypeId::of::<P>() == TypeId::of::<$product>() $(&& $condition)? {
                return Some([$name::<1>, $name::<2>]);
            })*
        };
    }
    find! {
        DenseBytes => dense_bytes,
        DenseI16 => dense_i16,
        DenseFloats => dense_floats,
        F16Weights<DenseFloats> where neon.widens_f16() => dense_f16,
        DepthwiseBytes => depthwise_bytes,
        DepthwiseI16 => depthwise_i16,
        DepthwiseFloats => depthwise_floats,
        F16Weights<DepthwiseFloats> where neon.widens_f16() => depthwise_f16,
    }
    None
}

/// NEON takes every denormal float for zero, which scalar code does not. This reads and clears the
/// flags that say that it did so to an operand or a result.
#[unsafe(naked)]
unsafe extern "C" fn take_flush_flags() -> u32 {
    naked_asm!(
        ".fpu neon-vfpv4",
        "vmrs r1, fpscr",
        "ands r0, r1, #{flags}",
        "beq 2f",
        "bic r1, r1, #{flags}",
        "vmsr fpscr, r1",
        "2:",
        "bx lr",
        flags = const 1 << 7 | 1 << 3,
    )
}

/// Defines a [`Loop`]. For each tap, `$weights` loads from `r4` into `q0` to `q3` and advances
/// `r4`. `$multiply` adds one pixel's products to four registers, with `q4` to `q7` to work in.
/// `$next_tap` puts the tap's offset in `r3` and advances `r5`.
macro_rules! tap_loop {
    ($name:ident, $weights:expr, $multiply:ident) => {
        tap_loop!($name, $weights, $multiply, "ldr r3, [r5], #4");
    };
    ($name:ident, $weights:expr, $multiply:ident, $next_tap:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name<const PIXELS: usize>(
            first: *const u8,
            second: *const u8,
            sums: *mut Sums,
            block: &Block,
        ) {
            neon_function!(
                [
                    "ldm r3, {{r3-r6}}",
                    "vld1.8 {{q8, q9}}, [r3]!",
                    "vld1.8 {{q10, q11}}, [r3]",
                    "vmov q12, q8",
                    "vmov q13, q9",
                    "vmov q14, q10",
                    "vmov q15, q11",
                    "2:",
                    $next_tap,
                    $weights,
                    "add r12, r0, r3",
                    $multiply!("q8", "q9", "q10", "q11"),
                    ".if {pixels} == 2",
                    "add r12, r1, r3",
                    $multiply!("q12", "q13", "q14", "q15"),
                    ".endif",
                    "subs r6, r6, #1",
                    "bne 2b",
                    "vst1.8 {{q8, q9}}, [r2]!",
                    "vst1.8 {{q10, q11}}, [r2]!",
                    ".if {pixels} == 2",
                    "vst1.8 {{q12, q13}}, [r2]!",
                    "vst1.8 {{q14, q15}}, [r2]",
                    ".endif",
                ],
                pixels = const PIXELS,
            )
        }
    };
}

/// The lower halves of eight lanes in `q0` and their upper halves in `q1`, then the same of the
/// other eight.
macro_rules! unzipped_weights {
    () => {
        lines!("vld2.16 {{d0-d3}}, [r4]!", "vld2.16 {{d4-d7}}, [r4]!")
    };
}

macro_rules! float_weights {
    () => {
        lines!("vld1.32 {{q0, q1}}, [r4]!", "vld1.32 {{q2, q3}}, [r4]!")
    };
}

macro_rules! f16_weights {
    () => {
        lines!(
            "vld1.16 {{q4, q5}}, [r4]!",
            "vcvt.f32.f16 q0, d8",
            "vcvt.f32.f16 q1, d9",
            "vcvt.f32.f16 q2, d10",
            "vcvt.f32.f16 q3, d11",
        )
    };
}

/// The first weight of every lane's pair in `q0` and `q1`, and the second in `q2` and `q3`.
macro_rules! widened_pairs {
    () => {
        lines!(
            "vld2.8 {{d8-d11}}, [r4]!",
            "vmovl.s8 q0, d8",
            "vmovl.s8 q1, d9",
            "vmovl.s8 q2, d10",
            "vmovl.s8 q3, d11",
        )
    };
}

// Each of these reads its input at `r12`.

/// Three registers take turns for the products, so that none is needed at once.
macro_rules! times_four_bytes {
    ($a:literal, $b:literal, $c:literal, $d:literal) => {
        lines!(
            "vld2.16 {{d8[], d9[]}}, [r12]",
            "vmull.s8 q5, d0, d8",
            "vmull.s8 q6, d1, d8",
            "vmull.s8 q7, d4, d8",
            concat!("vpadal.s16 ", $a, ", q5"),
            "vmull.s8 q5, d5, d8",
            concat!("vpadal.s16 ", $b, ", q6"),
            "vmull.s8 q6, d2, d9",
            concat!("vpadal.s16 ", $c, ", q7"),
            "vmull.s8 q7, d3, d9",
            concat!("vpadal.s16 ", $d, ", q5"),
            "vmull.s8 q5, d6, d9",
            concat!("vpadal.s16 ", $a, ", q6"),
            "vmull.s8 q6, d7, d9",
            concat!("vpadal.s16 ", $b, ", q7"),
            concat!("vpadal.s16 ", $c, ", q5"),
            concat!("vpadal.s16 ", $d, ", q6"),
        )
    };
}

macro_rules! times_two_i16 {
    ($a:literal, $b:literal, $c:literal, $d:literal) => {
        lines!(
            "vld2.16 {{d8[], d9[]}}, [r12]",
            concat!("vmlal.s16 ", $a, ", d0, d8"),
            concat!("vmlal.s16 ", $b, ", d1, d8"),
            concat!("vmlal.s16 ", $c, ", d2, d8"),
            concat!("vmlal.s16 ", $d, ", d3, d8"),
            concat!("vmlal.s16 ", $a, ", d4, d9"),
            concat!("vmlal.s16 ", $b, ", d5, d9"),
            concat!("vmlal.s16 ", $c, ", d6, d9"),
            concat!("vmlal.s16 ", $d, ", d7, d9"),
        )
    };
}

macro_rules! times_one_float {
    ($a:literal, $b:literal, $c:literal, $d:literal) => {
        lines!(
            "vld1.32 {{d8[]}}, [r12]",
            concat!("vmla.f32 ", $a, ", q0, d8[0]"),
            concat!("vmla.f32 ", $b, ", q1, d8[0]"),
            concat!("vmla.f32 ", $c, ", q2, d8[0]"),
            concat!("vmla.f32 ", $d, ", q3, d8[0]"),
        )
    };
}

/// Of the `i16` in `q4` and `q5`.
macro_rules! times_loaded_i16 {
    ($a:literal, $b:literal, $c:literal, $d:literal) => {
        lines!(
            concat!("vmlal.s16 ", $a, ", d0, d8"),
            concat!("vmlal.s16 ", $b, ", d1, d9"),
            concat!("vmlal.s16 ", $c, ", d4, d10"),
            concat!("vmlal.s16 ", $d, ", d5, d11"),
        )
    };
}

macro_rules! times_own_byte {
    ($($sums:literal),*) => {
        lines!(
            "vld1.8 {{q6}}, [r12]",
            "vmovl.s8 q4, d12",
            "vmovl.s8 q5, d13",
            times_loaded_i16!($($sums),*),
        )
    };
}

macro_rules! times_own_i16 {
    ($($sums:literal),*) => {
        lines!("vld1.16 {{q4, q5}}, [r12]", times_loaded_i16!($($sums),*))
    };
}

macro_rules! times_own_float {
    ($a:literal, $b:literal, $c:literal, $d:literal) => {
        lines!(
            "vld1.32 {{q4, q5}}, [r12]!",
            "vld1.32 {{q6, q7}}, [r12]",
            concat!("vmla.f32 ", $a, ", q0, q4"),
            concat!("vmla.f32 ", $b, ", q1, q5"),
            concat!("vmla.f32 ", $c, ", q2, q6"),
            concat!("vmla.f32 ", $d, ", q3, q7"),
        )
    };
}

tap_loop!(dense_bytes, unzipped_weights!(), times_four_bytes);
tap_loop!(dense_i16, widened_pairs!(), times_two_i16);
tap_loop!(dense_floats, float_weights!(), times_one_float);
tap_loop!(dense_f16, f16_weights!(), times_one_float);
tap_loop!(depthwise_bytes, unzipped_weights!(), times_own_byte);
tap_loop!(depthwise_i16, unzipped_weights!(), times_own_i16);
tap_loop!(depthwise_floats, float_weights!(), times_own_float);
tap_loop!(depthwise_f16, f16_weights!(), times_own_float);
tap_loop!(
    consecutive_floats,
    float_weights!(),
    times_one_float,
    lines!("mov r3, r5", "add r5, r5, #4")
);
