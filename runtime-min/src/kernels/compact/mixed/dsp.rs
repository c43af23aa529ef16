//! The innermost loops for a Cortex-M with the DSP extension, in the manner of
//! [those for `i8`](crate::kernels::compact::dsp).

use core::arch::naked_asm;

use super::depthwise::{Input, tap_units};
use super::{MixedCore, RowQuad};
use crate::kernels::compact::Strip;
use crate::kernels::compact::depthwise::Taps;
use crate::kernels::compact::dsp::{
    Dsp, TapWalk, depthwise_loop, load_tap_nibbles, matvec_loop, scale_sums,
};

mixed_kernels!(Dsp);

impl<const NIBBLES: bool> MixedCore for Dsp<NIBBLES> {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn row_sums(blocks: *const u32, row: &[RowQuad], channels: usize, sums: &mut Strip) {
        let row = row.as_ptr_range();
        let sums = sums.as_mut_ptr();
        // SAFETY: the caller's promise.
        unsafe { row_sums::<NIBBLES>(blocks, row.start, row.end, sums, sums.add(channels)) }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn short_depthwise_sums<I: Input>(
        blocks: *const u32,
        input: *const I,
        taps: &Taps,
        channels: usize,
        sums: &mut Strip,
    ) {
        let sums = sums.as_mut_ptr();
        let walk = TapWalk::new::<NIBBLES>(taps, tap_units(NIBBLES), I::zero_point(taps) as i16);
        let input = walk.before_first_row(input.cast());
        const { assert!(!(NIBBLES && I::IS_BYTE)) };
        let kernel = if I::IS_BYTE {
            depthwise_u8_sums
        } else {
            depthwise_i16_sums::<NIBBLES>
        };
        // SAFETY: the caller's promise.
        unsafe { kernel(blocks, input, &walk, sums, sums.add(channels)) }
    }
}

/// 20 instructions make 16 products, or 25 over nibbles.
#[unsafe(naked)]
unsafe extern "C" fn row_sums<const NIBBLES: bool>(
    blocks: *const u32,
    row: *const RowQuad,
    end: *const RowQuad,
    sums: *mut i32,
    sums_end: *mut i32,
) {
    matvec_loop!(NIBBLES, "ldm r1!, {{r3, r4}}")
}

/// 10 instructions make 4 products.
#[unsafe(naked)]
unsafe extern "C" fn depthwise_u8_sums(
    blocks: *const u32,
    input: *const i8,
    walk: &TapWalk,
    sums: *mut i32,
    sums_end: *mut i32,
) {
    depthwise_loop!(
        false,
        4,
        "   ldr r3, [r1, r5]
            ldm r0!, {{r4, r9}}
            uxtab16 r8, r7, r3
            uxtab16 r3, r7, r3, ror #8
            smlabb r10, r8, r4, r10
            smlabt r11, r3, r4, r11
            smlatb r12, r8, r9, r12
            smlatt lr, r3, r9, lr"
    )
}

/// 10 instructions make 4 products, or 14 over nibbles. A pixel need not be aligned for `ldrd`.
#[unsafe(naked)]
unsafe extern "C" fn depthwise_i16_sums<const NIBBLES: bool>(
    blocks: *const u32,
    input: *const i8,
    walk: &TapWalk,
    sums: *mut i32,
    sums_end: *mut i32,
) {
    depthwise_loop!(
        NIBBLES,
        8,
        "   add r8, r1, r5
            ldr r3, [r8]
            ldr r8, [r8, #4]
            .if {nibbles}",
        load_tap_nibbles!(),
        "   sxtb16 r9, r4
            sxtb16 r4, r4, ror #8
            smlabb r10, r3, r9, r10
            smlatb r11, r3, r4, r11
            smlabt r12, r8, r9, r12
            smlatt lr, r8, r4, lr
            .else
            ldm r0!, {{r4, r9}}
            smlabb r10, r3, r4, r10
            smlatt r11, r3, r4, r11
            smlabb r12, r8, r9, r12
            smlatt lr, r8, r9, lr
            .endif"
    )
}
