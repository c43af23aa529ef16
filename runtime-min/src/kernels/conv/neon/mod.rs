//! Loops for the dense layers on 64-bit Arm, which take four taps at a time.
//!
//! A multiplication there can pick one of its factors from a lane. So one register holds a pixel's
//! input for four taps, and a tile of six pixels fills all 32: 24 of sums, 6 of input and 2 of
//! weights. The multiplications are assembly that is not `pure`, which keeps them in order. LLVM
//! would otherwise interleave them, and spill the sums.

mod i8mm;
mod lanes;

use core::arch::aarch64::{int32x4_t, vld1q_s8, vreinterpretq_s32_s8};
use core::mem::transmute;

pub(super) use lanes::add_row_steps;

use super::product::Product;
use crate::simd::{Simd, VECTOR_BYTES};

/// The taps of a step, whose inputs share a register.
const STEP_TAPS: usize = 4;

/// A vector as its four registers.
type Quarters = [int32x4_t; 4];

/// The other dense products are of floats, or have half a vector of weights for each tap.
const fn is_dense_bytes<P: Product>() -> bool {
    P::IS_INTEGER && !P::IS_DEPTHWISE && P::WEIGHT_BYTES == VECTOR_BYTES
}

#[cfg_attr(optimized, inline(always))]
fn to_quarters<S: Simd>(simd: S, vector: S::Vector) -> Quarters {
    // SAFETY: any bits are valid in a register.
    unsafe { transmute::<[u8; VECTOR_BYTES], Quarters>(simd.bytes(vector)) }
}

#[cfg_attr(optimized, inline(always))]
fn from_quarters<S: Simd>(simd: S, quarters: Quarters) -> S::Vector {
    // SAFETY: a register has no padding.
    simd.vector(unsafe { transmute::<Quarters, [u8; VECTOR_BYTES]>(quarters) })
}

/// # Safety
///
/// `from` points to 16 readable bytes.
#[cfg_attr(optimized, inline(always))]
unsafe fn load(from: *const u8) -> int32x4_t {
    // SAFETY: the caller's promise; bytes need no alignment.
    unsafe { vreinterpretq_s32_s8(vld1q_s8(from.cast())) }
}

/// For each window, a register with a lane for each of the `taps`. Most taps lie side by side.
///
/// # Safety
///
/// Each window is readable up to four bytes past each tap.
#[cfg_attr(optimized, inline(always))]
unsafe fn load_inputs<const HEIGHT: usize>(
    windows: &[*const u8; HEIGHT],
    taps: &[u32; STEP_TAPS],
) -> [int32x4_t; HEIGHT] {
    let first = taps[0] as usize;
    // SAFETY: the caller's promise. Sixteen bytes from the first tap end where the last one does.
    unsafe {
        let mut inputs = [core::mem::zeroed(); HEIGHT];
        if (1..STEP_TAPS).all(|lane| taps[lane] as usize == first + 4 * lane) {
            unrolled!(pixel < HEIGHT => inputs[pixel] = load(windows[pixel].add(first)));
        } else {
            unrolled!(pixel < HEIGHT => {
                let mut lanes = [0; STEP_TAPS];
                unrolled!(lane < STEP_TAPS => {
                    let input = windows[pixel].add(taps[lane] as usize);
                    lanes[lane] = input.cast::<i32>().read_unaligned();
                });
                inputs[pixel] = transmute::<[i32; STEP_TAPS], int32x4_t>(lanes);
            });
        }
        inputs
    }
}
