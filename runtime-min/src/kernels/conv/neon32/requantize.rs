//! From a panel's sums to its bytes.

use super::Sums;
use crate::kernels::conv::ByteEpilogue;
use crate::kernels::conv::epilogue::Destination;
use crate::kernels::requantize::FloatRescale;
use crate::simd::{LANES, Neon32, Simd, VECTOR_BYTES};

/// Some pixels of a panel. The assembly reads the fields in this order.
#[repr(C)]
struct Tile {
    sums: *const Sums,
    zero_point_sums: *const i32,
    output: *mut u8,
    output_offsets: *const u32,
    /// At least 1.
    len: usize,
    /// The mantissas, and then the exponents.
    multipliers: *const u8,
    zero_point: i32,
    low: i32,
    high: i32,
    flip: u32,
}

/// Does what [`Epilogue::finish`](crate::kernels::conv::epilogue::Epilogue::finish) does, in the
/// usual cases. Returns whether this was one.
///
/// # Safety
///
/// As for that function.
#[cfg_attr(optimized, inline(always))]
pub(in crate::kernels::conv) unsafe fn requantize<S: Simd, const WIDTH: usize>(
    epilogue: &ByteEpilogue,
    headers: [*const u8; WIDTH],
    sums: &[[S::Vector; WIDTH]],
    to: &Destination<'_>,
) -> bool {
    const { assert!(size_of::<S::Vector>() == size_of::<Sums>()) };

    let &ByteEpilogue {
        output,
        has_zero_point_panel: _,
        sums_are_wide: false,
        residual: None,
    } = epilogue
    else {
        return false;
    };
    let multipliers = headers[0].wrapping_add(VECTOR_BYTES);
    // SAFETY: the caller promises the header's three vectors.
    let last_vector = unsafe { multipliers.add(VECTOR_BYTES).cast::<f32>().read_unaligned() };
    let has_floats = last_vector >= FloatRescale::WHOLE;
    let len = sums.len().min(to.output_offsets.len());
    if WIDTH != 1 || has_floats || len == 0 || Neon32::get().is_none() {
        return false;
    }

    let narrowing = output.narrowing();
    let tile = Tile {
        sums: sums.as_ptr().cast(),
        zero_point_sums: to.zero_point_sums[..len].as_ptr(),
        output: to.output,
        output_offsets: to.output_offsets.as_ptr(),
        len,
        multipliers,
        zero_point: narrowing.zero_point.into(),
        low: narrowing.low.into(),
        high: narrowing.high.into(),
        flip: narrowing.flip.into(),
    };
    // SAFETY: the CPU has NEON, the tables have `len` pixels, and `to` is valid.
    unsafe { store_bytes(&tile, to.room.min(LANES)) };
    true
}

/// Rescales the sums in one register, as [`crate::scalar::rescale`] does. `q2` holds the pixel's
/// zero point sum, and `q3` zeros.
macro_rules! rescale {
    ($sums:literal, $mantissas:literal, $exponents:literal) => {
        lines!(
            concat!("vsub.i32 ", $sums, ", ", $sums, ", q2"),
            concat!("vmax.s32 q0, ", $exponents, ", q3"),
            concat!("vmin.s32 q1, ", $exponents, ", q3"),
            concat!("vshl.s32 ", $sums, ", ", $sums, ", q0"),
            concat!("vqrdmulh.s32 ", $sums, ", ", $sums, ", ", $mantissas),
            // The shift takes a tie upward, so a negative value that it shifts loses 1 first.
            concat!("vand q0, ", $sums, ", q1"),
            concat!("vsra.s32 ", $sums, ", q0, #31"),
            concat!("vrshl.s32 ", $sums, ", ", $sums, ", q1"),
        )
    };
}

/// Writes the first `channels` bytes of each pixel, which are 1 to 16.
#[unsafe(naked)]
unsafe extern "C" fn store_bytes(tile: &Tile, channels: usize) {
    neon_function!([
        "ldm r0, {{r2-r11}}",
        "vld1.8 {{q8, q9}}, [r7]!",
        "vld1.8 {{q10, q11}}, [r7]!",
        "vld1.8 {{q12, q13}}, [r7]!",
        "vld1.8 {{q14, q15}}, [r7]",
        "vmov.i32 q3, #0",
        "2:",
        "vld1.8 {{q4, q5}}, [r2]!",
        "vld1.8 {{q6, q7}}, [r2]!",
        "vld1.32 {{d4[], d5[]}}, [r3]!",
        rescale!("q4", "q8", "q12"),
        rescale!("q5", "q9", "q13"),
        rescale!("q6", "q10", "q14"),
        rescale!("q7", "q11", "q15"),
        "vqmovn.s32 d0, q4",
        "vqmovn.s32 d1, q5",
        "vqmovn.s32 d2, q6",
        "vqmovn.s32 d3, q7",
        "vdup.16 q4, r8",
        "vdup.8 q5, r9",
        "vdup.8 q6, r10",
        "vdup.8 q7, r11",
        "vqadd.s16 q0, q0, q4",
        "vqadd.s16 q1, q1, q4",
        "vqmovn.s16 d0, q0",
        "vqmovn.s16 d1, q1",
        "vmax.s8 q0, q0, q5",
        "vmin.s8 q0, q0, q6",
        "veor q0, q0, q7",
        "ldr r0, [r5], #4",
        "add r0, r4, r0",
        "cmp r1, #16",
        "bne 4f",
        "vst1.8 {{q0}}, [r0]",
        "3:",
        "subs r6, r6, #1",
        "bne 2b",
        "b 8f",
        // A short panel is stored in pieces, one for each bit of its length.
        "4:",
        "tst r1, #8",
        "beq 5f",
        "vst1.8 {{d0}}, [r0]!",
        "vmov d0, d1",
        "5:",
        "tst r1, #4",
        "beq 6f",
        "vst1.32 {{d0[0]}}, [r0]!",
        "vshr.u64 d0, d0, #32",
        "6:",
        "tst r1, #2",
        "beq 7f",
        "vst1.16 {{d0[0]}}, [r0]!",
        "vshr.u64 d0, d0, #16",
        "7:",
        "tst r1, #1",
        "beq 3b",
        "vst1.8 {{d0[0]}}, [r0]",
        "b 3b",
        "8:",
    ])
}
