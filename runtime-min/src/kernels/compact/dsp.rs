//! The innermost loops for a Cortex-M with the DSP extension. `sxtb16` widens the even bytes of a
//! word, or after a rotation the odd ones, and `smlad` adds two products of `i16`.
//!
//! The loops use all 14 registers, more than `asm!` hands out, so they are naked functions. Their
//! fifth argument is on the stack.
//!
//! A nibble at the top of a byte, with zeros below it, is an `i8` of 16 times its value. So the loops
//! over nibbles only add masks to the others, and hold 16 times each sum.

use core::arch::{asm, naked_asm};

use super::conv::{Pair, TILE_PIXELS, TileQuad};
use super::depthwise::{Taps, unit_bytes};
use super::{Core, Strip};

tuned_kernels!(Dsp);

pub(super) struct Dsp<const NIBBLES: bool>;

/// In a loop over nibbles, shifts each of some sums by 4 bits.
macro_rules! scale_sums {
    ($shift:literal, $sums:literal) => {
        concat!(
            ".if {nibbles}\n",
            concat!(".irp sum, ", $sums, "\n"),
            concat!($shift, " \\sum, \\sum, #4\n"),
            ".endr\n",
            ".endif",
        )
    };
}

/// Loads the four nibbles of a tap into `r4` as bytes, and advances `r0` past them.
macro_rules! load_tap_nibbles {
    () => {
        "   ldrh r4, [r0], #2
            orr r4, r4, r4, lsl #20
            and r4, r4, #0xF0F0F0F0"
    };
}

pub(super) use {load_tap_nibbles, scale_sums};

/// What `sxtab16` adds to two widened bytes to take off their zero point.
#[cfg_attr(optimized, inline(always))]
fn centring(zero_point: i16) -> u32 {
    u32::from((-zero_point).cast_unsigned()) * 0x1_0001
}

impl<const NIBBLES: bool> Core for Dsp<NIBBLES> {
    const HAS_NIBBLES: bool = NIBBLES;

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
                centring = in(reg) centring(zero_point.into()),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        bytemuck::must_cast([even, odd])
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn conv_sums(
        blocks: *const u32,
        windows: &[TileQuad],
        channels: usize,
        sums: &mut [Strip; TILE_PIXELS],
    ) {
        let windows = windows.as_ptr_range();
        let sums = sums.as_mut_ptr().cast::<i32>();
        // SAFETY: the caller's promise.
        unsafe {
            conv_sums::<NIBBLES>(blocks, windows.start, windows.end, sums, sums.add(channels))
        }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn matvec_sums(
        blocks: *const u32,
        input: &[[i8; 4]],
        channels: usize,
        sums: &mut Strip,
    ) {
        let input = input.as_ptr_range();
        let sums = sums.as_mut_ptr();
        // SAFETY: the caller's promise.
        unsafe { matvec_sums::<NIBBLES>(blocks, input.start, input.end, sums, sums.add(channels)) }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn depthwise_sums(
        blocks: *const u32,
        input: *const i8,
        window: &Taps,
        channels: usize,
        sums: &mut Strip,
    ) {
        let sums = sums.as_mut_ptr();
        let walk = TapWalk::new::<NIBBLES>(window, 1, window.zero_point.into());
        let before_first_row = walk.before_first_row(input);
        // SAFETY: the caller's promise.
        unsafe {
            depthwise_sums::<NIBBLES>(blocks, before_first_row, &walk, sums, sums.add(channels))
        }
    }
}

/// `r8` to `lr` hold the sums, two channels for each pixel. 22 instructions make 24 products, or
/// 25 over nibbles.
#[unsafe(naked)]
unsafe extern "C" fn conv_sums<const NIBBLES: bool>(
    blocks: *const u32,
    quads: *const TileQuad,
    end: *const TileQuad,
    sums: *mut i32,
    sums_end: *mut i32,
) {
    naked_asm!(
        env!("NNBAKE_DSP_DIRECTIVE"),
        "   push {{r1, r3-r11, lr}}
        2:  ldm r0!, {{r8, r9}}                 @ A block starts from its biases.",
        scale_sums!("lsl", "r8, r9"),
        "   mov r10, r8
            mov r11, r9
            mov r12, r8
            mov lr, r9
            ldr r1, [sp]
        3:  .irp parity, 0, 1                   @ The even inputs of a quad, then the odd ones.
            .if {nibbles} == 0
            ldr r7, [r0], #4
            .elseif \\parity == 0
            ldr r7, [r0]
            and r7, r7, #0xF0F0F0F0
            .else
            ldr r7, [r0], #4
            lsls r7, r7, #4
            and r7, r7, #0xF0F0F0F0
            .endif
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
            bne 3b",
        scale_sums!("asr", "r8, r9, r10, r11, r12, lr"),
        "   ldr r3, [sp, #4]                    @ The sums so far end here.
            ldr r4, [sp, #44]
            strd r10, r11, [r3, #{strip}]
            strd r12, lr, [r3, #2 * {strip}]
            strd r8, r9, [r3], #8
            str r3, [sp, #4]
            cmp r3, r4
            blo 2b
            pop {{r1, r3-r11, pc}}",
        nibbles = const NIBBLES as u8,
        strip = const size_of::<Strip>(),
    )
}

/// The body of a function like [`matvec_sums`]. `$load` advances `r1` by a quad, whose even inputs
/// it puts in `r3` and its odd ones in `r4`. `r10` to `lr` hold the sums.
macro_rules! matvec_loop {
    ($weights:literal * $inputs:literal => $first:literal, $second:literal) => {
        concat!(
            concat!("sxtb16 r9, ", $weights, "\n"),
            concat!("smlad ", $first, ", ", $inputs, ", r9, ", $first, "\n"),
            concat!("sxtb16 r9, ", $weights, ", ror #8\n"),
            concat!("smlad ", $second, ", ", $inputs, ", r9, ", $second),
        )
    };
    ($nibbles:ident, $load:literal) => {
        naked_asm!(
            env!("NNBAKE_DSP_DIRECTIVE"),
            "   push {{r1, r3-r11, lr}}
            2:  ldm r0!, {{r10-r12, lr}}        @ A block starts from its biases.",
            scale_sums!("lsl", "r10, r11, r12, lr"),
            "   ldr r1, [sp]
            3:",
            $load,
            "   .if {nibbles}
                ldm r0!, {{r7, r8}}
                mov r9, #0xF0F0F0F0
                and r5, r9, r7
                and r6, r9, r8
                and r7, r9, r7, lsl #4
                and r8, r9, r8, lsl #4
                .else
                ldm r0!, {{r5-r8}}
                .endif",
            matvec_loop!("r5" * "r3" => "r10", "r11"),
            matvec_loop!("r6" * "r3" => "r12", "lr"),
            matvec_loop!("r7" * "r4" => "r10", "r11"),
            matvec_loop!("r8" * "r4" => "r12", "lr"),
            "   cmp r1, r2
                bne 3b",
            scale_sums!("asr", "r10, r11, r12, lr"),
            "   ldr r3, [sp, #4]                @ The sums so far end here.
                ldr r4, [sp, #44]
                stm r3!, {{r10-r12, lr}}
                str r3, [sp, #4]
                cmp r3, r4
                blo 2b
                pop {{r1, r3-r11, pc}}",
            nibbles = const $nibbles as u8,
        )
    };
}

pub(super) use matvec_loop;

/// 22 instructions make 16 products, or 27 over nibbles.
#[unsafe(naked)]
unsafe extern "C" fn matvec_sums<const NIBBLES: bool>(
    blocks: *const u32,
    input: *const [i8; 4],
    end: *const [i8; 4],
    sums: *mut i32,
    sums_end: *mut i32,
) {
    matvec_loop!(
        NIBBLES,
        "   ldr r4, [r1], #4
            sxtb16 r3, r4
            sxtb16 r4, r4, ror #8"
    )
}

/// [`Taps`] in bytes, in the order that the assembly loads them.
///
/// Each row of taps starts by advancing both pointers. The input pointer is then at the row's end,
/// and a negative offset from it counts up to zero.
#[repr(C)]
pub(super) struct TapWalk {
    /// Advances the input pointer by a row.
    row_step: usize,
    /// Advances the weight pointer past the clipped taps between two rows.
    weight_gap: usize,
    /// The offset of a row's first tap from its end.
    first_tap: usize,
    tap_step: usize,
    centring: u32,
    /// The offset in a block of the first tap's weights, less one `weight_gap`.
    pub weight_start: usize,
    block_bytes: usize,
    pub rows: usize,
}

impl TapWalk {
    /// For blocks that have `tap_units` for each tap, and inputs with this zero point.
    #[cfg_attr(optimized, inline(always))]
    pub fn new<const NIBBLES: bool>(window: &Taps, tap_units: usize, zero_point: i16) -> Self {
        let row_span = window.columns.wrapping_mul(window.steps.across);
        let weight_gap = unit_bytes(NIBBLES) * (window.row_units - tap_units * window.columns);
        Self {
            row_step: window.steps.down,
            weight_gap,
            first_tap: row_span.wrapping_neg(),
            tap_step: window.steps.across,
            centring: centring(zero_point),
            weight_start: (unit_bytes(NIBBLES) * window.first_unit).wrapping_sub(weight_gap),
            block_bytes: 4 * window.block_words,
            rows: window.rows,
        }
    }

    /// Where the input pointer starts, if the first tap is at `input`.
    #[cfg_attr(optimized, inline(always))]
    pub fn before_first_row(&self, input: *const i8) -> *const i8 {
        input
            .wrapping_sub(self.first_tap)
            .wrapping_sub(self.row_step)
    }
}

/// The body of a function like [`depthwise_sums`], whose blocks each read `$input_bytes` of a pixel.
///
/// `$tap` adds one tap to the sums in `r10` to `lr`. Its inputs are at `r1 + r5`, their centring is
/// `r7`, and it advances `r0` past their weights. It may change `r3`, `r4`, `r8` and `r9`.
macro_rules! depthwise_loop {
    ($nibbles:expr, $input_bytes:literal, $($tap:expr),+) => {
        naked_asm!(
            env!("NNBAKE_DSP_DIRECTIVE"),
            "   push {{r0-r11, lr}}
                ldm r2, {{r3-r7}}
                push {{r3-r5}}                  @ The arguments are now from 12 on.
            2:  ldrd r0, r1, [sp, #12]
                ldr r2, [sp, #20]
                ldm r0, {{r10-r12, lr}}         @ A block starts from its biases.",
            scale_sums!("lsl", "r10, r11, r12, lr"),
            "   ldrd r3, r4, [r2, #{weight_start}]
                ldr r2, [r2, #{rows}]
                add r4, r0
                adds r5, r1, #{input_bytes}
                strd r4, r5, [sp, #12]          @ The next block and its input.
                add r0, r3
            3:  ldm sp, {{r3-r5}}
                add r1, r3
                add r0, r4
            4:",
            $($tap,)+
            "   adds r5, r6
                bne 4b
                subs r2, #1
                bne 3b",
            scale_sums!("asr", "r10, r11, r12, lr"),
            "   ldr r3, [sp, #24]               @ The sums so far end here.
                ldr r4, [sp, #64]
                stm r3!, {{r10-r12, lr}}
                str r3, [sp, #24]
                cmp r3, r4
                blo 2b
                add sp, #28
                pop {{r4-r11, pc}}",
            nibbles = const $nibbles as u8,
            input_bytes = const $input_bytes,
            weight_start = const core::mem::offset_of!(TapWalk, weight_start),
            rows = const core::mem::offset_of!(TapWalk, rows),
        )
    };
}

pub(super) use depthwise_loop;

/// 12 instructions make 4 products, or 14 over nibbles.
#[unsafe(naked)]
unsafe extern "C" fn depthwise_sums<const NIBBLES: bool>(
    blocks: *const u32,
    input: *const i8,
    walk: &TapWalk,
    sums: *mut i32,
    sums_end: *mut i32,
) {
    depthwise_loop!(
        NIBBLES,
        4,
        "   ldr r3, [r1, r5]
            .if {nibbles}",
        load_tap_nibbles!(),
        "   .else
            ldr r4, [r0], #4
            .endif
            sxtab16 r8, r7, r3
            sxtab16 r3, r7, r3, ror #8
            sxtb16 r9, r4
            sxtb16 r4, r4, ror #8
            smlabb r10, r8, r9, r10
            smlabb r11, r3, r4, r11
            smlatt r12, r8, r9, r12
            smlatt lr, r3, r4, lr"
    )
}
