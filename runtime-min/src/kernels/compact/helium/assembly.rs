//! Helium's innermost loops. Stable Rust has no intrinsics for it, so they are naked functions, and the
//! structs have their fields in the order that the assembly loads them.
//!
//! A loop from `dlstp` or `wlstp` to `letp` counts elements, and its last round leaves out the lanes past
//! their end. So nothing here reads or writes past a tensor.

use core::arch::naked_asm;
use core::mem::offset_of;

use super::super::sliding::{TapSteps, Window};
use super::{GROUP, Parameters, VECTOR};
use crate::kernels::ByteRange;
use crate::memory::require;

/// The target's own core has no Helium, as far as the assembler knows.
macro_rules! helium {
    ($($rest:tt)*) => { naked_asm!(".cpu cortex-m55", $($rest)*) };
}

/// Rescales the sums in a register by the mantissas and the exponents at `r3`, and moves that past them.
/// It uses `q2` and `q3`. `vrshl` rounds ties upward, so a negative sum first loses 1 if it is shifted.
macro_rules! rescale {
    ($sums:literal) => {
        concat!(
            "vldrw.u32 q2, [r3], #16\n",
            concat!("vqrdmulh.s32 ", $sums, ", ", $sums, ", q2\n"),
            "vldrw.u32 q2, [r3], #16\n",
            concat!("vand q3, ", $sums, ", q2\n"),
            "vshr.s32 q3, q3, #31\n",
            concat!("vqadd.s32 ", $sums, ", ", $sums, ", q3\n"),
            concat!("vrshl.s32 ", $sums, ", ", $sums, ", q2"),
        )
    };
}

/// From a number to an `i8`: a clamp, and then the zero point.
#[repr(C)]
pub struct Narrowing {
    low: i32,
    high: i32,
    zero_point: i32,
}

impl Narrowing {
    pub fn new(range: ByteRange) -> Self {
        let [low, high] = range.centred();
        Self {
            low,
            high,
            zero_point: range.zero_point.into(),
        }
    }
}

/// A layer in which each channel reads all of a window.
#[repr(C)]
pub struct Dense {
    pub weights: *const [u8; VECTOR],
    pub parameters: *const Parameters,
    pub depth: usize,
    pub channels: usize,
    pub narrowing: Narrowing,
}

/// Computes all channels of a pixel. `r4` to `r10`, the even ones, hold the sums of a block. 10
/// instructions make 64 products. Over nibbles 12 do, and the last two channels then hold 16 times
/// their sums.
#[unsafe(naked)]
pub unsafe extern "C" fn dense_pixel<const NIBBLES: bool>(
    layer: &Dense,
    window: *const u8,
    output: *mut u8,
) {
    helium!(
        "   push {{r4-r11, lr}}
            vpush {{d8-d9}}
            mov r7, r2
            ldm r0, {{r2, r3, r5, r6, r8, r10, r12}}
            mov r11, r6
            vdup.32 q1, r8
            vdup.32 q4, r10
        2:  ldm r3!, {{r4, r6, r8, r10}}         @ A block starts from its biases.
            mov r0, r1
            .if {nibbles}
            lsl r8, r8, #4
            lsl r10, r10, #4
            dlstp.8 lr, r5
        3:  vldrb.u8 q0, [r0], #16
            vldrb.u8 q2, [r2], #16
            vshr.s8 q3, q2, #4
            vmladava.s8 r4, q0, q3
            vshl.i8 q3, q2, #4
            vmladava.s8 r8, q0, q3
            vldrb.u8 q2, [r2], #16
            vshr.s8 q3, q2, #4
            vmladava.s8 r6, q0, q3
            vshl.i8 q3, q2, #4
            vmladava.s8 r10, q0, q3
            letp lr, 3b
            asr r8, r8, #4
            asr r10, r10, #4
            .else
            dlstp.8 lr, r5
        3:  vldrb.u8 q0, [r0], #16
            .irp sum, r4, r6, r8, r10
            vldrb.u8 q2, [r2], #16
            vmladava.s8 \\sum, q0, q2
            .endr
            letp lr, 3b
            .endif
            vmov q0[2], q0[0], r4, r8
            vmov q0[3], q0[1], r6, r10",
        rescale!("q0"),
        "   vmax.s32 q0, q0, q1
            vmin.s32 q0, q0, q4
            vadd.i32 q0, q0, r12
            vctp.32 r11                          @ The last block may have fewer channels.
            vpst
            vstrbt.32 q0, [r7], #4
            subs r11, #4
            bhi 2b
            vpop {{d8-d9}}
            pop {{r4-r11, pc}}",
        nibbles = const NIBBLES as u8,
    )
}

/// The taps of a window that are inside the image. Steps and gaps are in bytes.
#[repr(C)]
pub struct TapWalk {
    rows: usize,
    columns: usize,
    tap_step: usize,
    /// From one step past a row's last tap to the next row's first, in the input and in the weights.
    input_gap: usize,
    weight_gap: usize,
}

impl TapWalk {
    /// `row_taps` is the width of the whole window, and each tap has `tap_bytes` of weights.
    #[cfg_attr(optimized, inline(always))]
    pub(in super::super) fn new(
        window: &Window,
        steps: TapSteps,
        row_taps: usize,
        tap_bytes: usize,
    ) -> Self {
        let [rows, columns] = [window.rows.len(), window.columns.len()];
        require(rows > 0 && columns > 0);
        Self {
            rows,
            columns,
            tap_step: steps.across,
            input_gap: steps.down.wrapping_sub(columns.wrapping_mul(steps.across)),
            weight_gap: row_taps.wrapping_sub(columns).wrapping_mul(tap_bytes),
        }
    }
}

/// What a depthwise layer needs for its groups of channels.
#[repr(C)]
pub struct ChannelWalk {
    pub parameters: *const [Parameters; 2],
    pub groups: usize,
    /// The negative of the input's zero point.
    pub centring: i32,
    pub block_bytes: usize,
    pub narrowing: Narrowing,
}

/// Computes all channels of a pixel. `input` and `weights` are those of the first tap and the first group.
/// `q0` holds the sums of a group's even channels, and `q1` those of its odd ones.
#[unsafe(naked)]
pub unsafe extern "C" fn depthwise_pixel<const TAP_BYTES: usize>(
    taps: &TapWalk,
    input: *const i8,
    weights: *const [i8; TAP_BYTES],
    channels: &ChannelWalk,
    output: *mut u8,
) {
    helium!(
        "   push {{r4-r11, lr}}
            ldr r4, [sp, #36]
            vpush {{d8-d13}}
            ldm r3, {{r3, r5-r10}}
            push {{r7, r10}}                     @ The bytes of a block, and the result's zero point.
            vdup.16 q5, r8
            vdup.16 q6, r9
            mov r8, r2
        2:  vldrw.u32 q0, [r3], #16              @ A group starts from its biases.
            vldrw.u32 q1, [r3, #32]
            ldm r0, {{r9-r11}}
            mov r7, r1
            mov r2, r8
        3:  dls lr, r10
        4:  vldrb.s16 q2, [r7]
            vadd.i16 q2, q2, r6
            .if {nibbles}
            vldrb.u32 q3, [r2], #4
            vshl.i32 q3, q3, #8                  @ Each nibble goes to the top of an `i16`.
            vsli.32 q3, q3, #20
            vshr.s16 q3, q3, #12
            .else
            vldrb.s16 q3, [r2], #8
            .endif
            vmullb.s16 q4, q2, q3
            vadd.i32 q0, q0, q4
            vmullt.s16 q4, q2, q3
            add r7, r11
            vadd.i32 q1, q1, q4
            le lr, 4b
            ldrd r12, lr, [r0, #{gaps}]
            add r7, r12
            add r2, lr
            subs r9, #1
            bne 3b",
        rescale!("q0"),
        "   adds r3, #16",
        rescale!("q1"),
        "   ldrd r12, lr, [sp]
            vqmovnb.s32 q0, q0
            vqmovnt.s32 q0, q1
            vmax.s16 q0, q0, q5
            vmin.s16 q0, q0, q6
            vadd.i16 q0, q0, lr
            vstrb.16 q0, [r4], #8
            adds r1, #8
            add r8, r12
            subs r5, #1
            bne 2b
            add sp, #8
            vpop {{d8-d13}}
            pop {{r4-r11, pc}}",
        nibbles = const (TAP_BYTES < GROUP) as u8,
        gaps = const offset_of!(TapWalk, input_gap),
    )
}

/// Defines a function that folds the taps of a group of channels, from a start and with an instruction.
macro_rules! folds {
    ($($name:ident: $start:literal, $fold:literal;)*) => {$(
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name(taps: &TapWalk, input: *const i8, results: &mut [i16; GROUP]) {
            helium!(
                "   push {{r4-r6, lr}}
                    ldm r0, {{r3-r6}}",
                $start,
                "2: dls lr, r4
                3:  vldrb.s16 q1, [r1]
                    add r1, r5",
                $fold,
                "   le lr, 3b
                    add r1, r6
                    subs r3, #1
                    bne 2b
                    vstrh.16 q0, [r2]
                    pop {{r4-r6, pc}}",
            )
        }
    )*};
}

folds! {
    sums: "vmov.i16 q0, #0", "vadd.i16 q0, q0, q1";
    maxima: "vmov.i16 q0, #0x8000", "vmax.s16 q0, q0, q1";
}

/// `(a * factors[0] + b * factors[1] + offset) * 2^exponent` of two `i8`, rounded down.
#[repr(C)]
pub struct LinearSum {
    pub factors: [i32; 2],
    pub offset: i32,
    pub exponent: i32,
    pub narrowing: Narrowing,
}

#[unsafe(naked)]
pub unsafe extern "C" fn add(
    sum: &LinearSum,
    first: *const u8,
    second: *const u8,
    output: *mut u8,
    len: usize,
) {
    helium!(
        "   push {{r4-r10, lr}}
            ldr r12, [sp, #32]
            ldm r0, {{r4-r10}}
            vdup.32 q2, r8
            vdup.32 q3, r9
            wlstp.32 lr, r12, 3f
        2:  vldrb.s32 q0, [r1], #4
            vmul.i32 q0, q0, r4
            vldrb.s32 q1, [r2], #4
            vmla.s32 q0, q1, r5
            vadd.i32 q0, q0, r6
            vshl.s32 q0, r7
            vmax.s32 q0, q0, q2
            vmin.s32 q0, q0, q3
            vadd.i32 q0, q0, r10
            vstrb.32 q0, [r3], #4
            letp lr, 2b
        3:  pop {{r4-r10, pc}}",
    )
}

/// At least one row of at least one byte.
#[repr(C)]
pub struct Rows {
    pub count: usize,
    pub len: usize,
    pub from_step: usize,
    pub to_step: usize,
}

#[unsafe(naked)]
pub unsafe extern "C" fn copy_rows(to: *mut u8, from: *const u8, rows: &Rows) {
    helium!(
        "   push {{r4-r6, lr}}
            ldm r2, {{r3-r6}}
        2:  mov r2, r0
            mov r12, r1
            dlstp.8 lr, r4
        3:  vldrb.u8 q0, [r12], #16
            vstrb.8 q0, [r2], #16
            letp lr, 3b
            add r1, r5
            add r0, r6
            subs r3, #1
            bne 2b
            pop {{r4-r6, pc}}",
    )
}

/// `len` is not 0.
#[unsafe(naked)]
pub unsafe extern "C" fn fill(to: *mut u8, byte: i32, len: usize) {
    helium!(
        "   mov r12, lr
            vdup.8 q0, r1
            dlstp.8 lr, r2
        2:  vstrb.8 q0, [r0], #16
            letp lr, 2b
            bx r12",
    )
}
