//! The innermost loops for a Cortex-M with the DSP extension. `sxtb16` widens the even bytes of a
//! word, or after a rotation the odd ones, and `smlad` adds two products of halves.
//!
//! The loops use all 14 registers, more than `asm!` hands out, so they are naked functions. Their
//! fifth argument is on the stack.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use super::conv::{self, PIXELS, Pair, Quad};
use super::depthwise::{self, Taps};
use super::{Core, Depthwise, Gathered, Matvec, Strip, matvec};
use crate::memory::Memory;

/// Runs a [`Gathered`] layer.
pub fn conv_i8(layer: &Gathered, memory: &mut Memory<'_>) {
    conv::run::<Dsp>(layer, memory);
}

/// Runs a [`Depthwise`] layer.
pub fn depthwise_i8(layer: &Depthwise, memory: &mut Memory<'_>) {
    depthwise::run::<Dsp>(layer, memory);
}

/// Runs a [`Matvec`].
pub fn matvec_i8(layer: &Matvec, memory: &mut Memory<'_>) {
    matvec::run::<Dsp>(layer, memory);
}

struct Dsp;

/// What `sxtab16` adds to two widened bytes to take off their zero point.
#[cfg_attr(optimized, inline(always))]
fn centring(zero_point: i8) -> u32 {
    u32::from((-i16::from(zero_point)).cast_unsigned()) * 0x1_0001
}

impl Core for Dsp {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn widen(from: *const i8, zero_point: i8) -> [Pair; 2] {
        let (even, odd): (u32, u32);
        // SAFETY: the caller's promise, and the instructions touch only these registers.
        unsafe {
            asm!(
                env!("NNBAKE_DSP_DIRECTIVE"),
                "sxtab16 {even}, {centring}, {bytes}",
                "sxtab16 {bytes}, {centring}, {bytes}, ror #8",
                even = out(reg) even,
                bytes = inout(reg) from.cast::<u32>().read_unaligned() => odd,
                centring = in(reg) centring(zero_point),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        bytemuck::must_cast([even, odd])
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn tile(
        blocks: *const u32,
        windows: &[Quad],
        channels: usize,
        sums: &mut [Strip; PIXELS],
    ) {
        let (windows, sums) = (windows.as_ptr_range(), sums.as_mut_ptr().cast::<i32>());
        // SAFETY: the caller's promise.
        unsafe { tile(blocks, windows.start, windows.end, sums, sums.add(channels)) }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn row(blocks: *const u32, input: &[[i8; 4]], channels: usize, sums: &mut Strip) {
        let (input, sums) = (input.as_ptr_range(), sums.as_mut_ptr());
        // SAFETY: the caller's promise.
        unsafe { row(blocks, input.start, input.end, sums, sums.add(channels)) }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn taps(
        blocks: *const u32,
        input: *const i8,
        window: &Taps,
        channels: usize,
        sums: &mut Strip,
    ) {
        let (span, sums) = (
            window.counts[1].wrapping_mul(window.steps[1]),
            sums.as_mut_ptr(),
        );
        let weight_gap = 4 * (window.row_words - window.counts[1]);
        let walk = Walk {
            row_step: window.steps[0],
            weight_gap,
            first_tap: span.wrapping_neg(),
            tap_step: window.steps[1],
            centring: centring(window.zero_point),
            weight_start: (4 * window.first_word).wrapping_sub(weight_gap),
            block_bytes: 4 * window.block_words,
            rows: window.counts[0],
        };
        let before_first_row = input.wrapping_add(span).wrapping_sub(window.steps[0]);
        // SAFETY: the caller's promise.
        unsafe { taps(blocks, before_first_row, &walk, sums, sums.add(channels)) }
    }
}

/// `r8` to `lr` hold the sums, two channels for each pixel. 22 instructions make 24 products.
#[unsafe(naked)]
unsafe extern "C" fn tile(
    blocks: *const u32,
    quads: *const Quad,
    end: *const Quad,
    sums: *mut i32,
    last: *mut i32,
) {
    naked_asm!(
        env!("NNBAKE_DSP_DIRECTIVE"),
        "   push {{r1, r3-r11, lr}}
        2:  ldm r0!, {{r8, r9}}                 @ A block starts from its biases.
            mov r10, r8
            mov r11, r9
            mov r12, r8
            mov lr, r9
            ldr r1, [sp]
        3:  .rept 2                             @ The even inputs of a quad, then the odd ones.
            ldr r7, [r0], #4
            ldm r1!, {{r3-r5}}
            sxtb16 r6, r7
            sxtb16 r7, r7, ror #8
            smlad r8, r3, r6, r8
            smlad r9, r3, r7, r9
            smlad r10, r4, r6, r10
            smlad r11, r4, r7, r11
            smlad r12, r5, r6, r12
            smlad lr, r5, r7, lr
            .endr
            cmp r1, r2
            bne 3b
            ldr r3, [sp, #4]                    @ The sums so far end here.
            ldr r4, [sp, #44]
            strd r10, r11, [r3, #{strip}]
            strd r12, lr, [r3, #2 * {strip}]
            strd r8, r9, [r3], #8
            str r3, [sp, #4]
            cmp r3, r4
            blo 2b
            pop {{r1, r3-r11, pc}}",
        strip = const size_of::<Strip>(),
    )
}

/// `r10` to `lr` hold the sums. 22 instructions make 16 products.
#[unsafe(naked)]
unsafe extern "C" fn row(
    blocks: *const u32,
    input: *const [i8; 4],
    end: *const [i8; 4],
    sums: *mut i32,
    last: *mut i32,
) {
    macro_rules! two_channels {
        ($weights:literal * $inputs:literal => $first:literal, $second:literal) => {
            concat!(
                concat!("sxtb16 r9, ", $weights, "\n"),
                concat!("smlad ", $first, ", ", $inputs, ", r9, ", $first, "\n"),
                concat!("sxtb16 r9, ", $weights, ", ror #8\n"),
                concat!("smlad ", $second, ", ", $inputs, ", r9, ", $second),
            )
        };
    }
    naked_asm!(
        env!("NNBAKE_DSP_DIRECTIVE"),
        "   push {{r1, r3-r11, lr}}
        2:  ldm r0!, {{r10-r12, lr}}            @ A block starts from its biases.
            ldr r1, [sp]
        3:  ldr r4, [r1], #4
            ldm r0!, {{r5-r8}}
            sxtb16 r3, r4
            sxtb16 r4, r4, ror #8",
        two_channels!("r5" * "r3" => "r10", "r11"),
        two_channels!("r6" * "r3" => "r12", "lr"),
        two_channels!("r7" * "r4" => "r10", "r11"),
        two_channels!("r8" * "r4" => "r12", "lr"),
        "   cmp r1, r2
            bne 3b
            ldr r3, [sp, #4]                    @ The sums so far end here.
            ldr r4, [sp, #44]
            stm r3!, {{r10-r12, lr}}
            str r3, [sp, #4]
            cmp r3, r4
            blo 2b
            pop {{r1, r3-r11, pc}}",
    )
}

/// [`Taps`] in bytes, in the order that the loop loads them. Each row first moves both pointers on,
/// and its taps count up to zero from the row's end.
#[repr(C)]
struct Walk {
    row_step: usize,
    weight_gap: usize,
    first_tap: usize,
    tap_step: usize,
    centring: u32,
    weight_start: usize,
    block_bytes: usize,
    rows: usize,
}

/// `r10` to `lr` hold the sums. 12 instructions make 4 products.
#[unsafe(naked)]
unsafe extern "C" fn taps(
    blocks: *const u32,
    input: *const i8,
    walk: &Walk,
    sums: *mut i32,
    last: *mut i32,
) {
    naked_asm!(
        env!("NNBAKE_DSP_DIRECTIVE"),
        "   push {{r0-r11, lr}}
            ldm r2, {{r3-r7}}
            push {{r3-r5}}                      @ The arguments are now from 12 on.
        2:  ldrd r0, r1, [sp, #12]
            ldr r2, [sp, #20]
            ldm r0, {{r10-r12, lr}}             @ A block starts from its biases.
            ldrd r3, r4, [r2, #{weight_start}]
            ldr r2, [r2, #{rows}]
            add r4, r0
            adds r5, r1, #4
            strd r4, r5, [sp, #12]              @ The next block and its input.
            add r0, r3
        3:  ldm sp, {{r3-r5}}
            add r1, r3
            add r0, r4
        4:  ldr r3, [r1, r5]
            ldr r4, [r0], #4
            sxtab16 r8, r7, r3
            sxtab16 r3, r7, r3, ror #8
            sxtb16 r9, r4
            sxtb16 r4, r4, ror #8
            smlabb r10, r8, r9, r10
            smlabb r11, r3, r4, r11
            smlatt r12, r8, r9, r12
            smlatt lr, r3, r4, lr
            adds r5, r6
            bne 4b
            subs r2, #1
            bne 3b
            ldr r3, [sp, #24]                   @ The sums so far end here.
            ldr r4, [sp, #64]
            stm r3!, {{r10-r12, lr}}
            str r3, [sp, #24]
            cmp r3, r4
            blo 2b
            add sp, #28
            pop {{r4-r11, pc}}",
        weight_start = const offset_of!(Walk, weight_start),
        rows = const offset_of!(Walk, rows),
    )
}
