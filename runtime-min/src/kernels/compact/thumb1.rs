//! The innermost loop of a convolution for a Cortex-M0 or M23. Only 8 of their registers can
//! multiply, and LLVM keeps the sums on the stack rather than in the others.

use core::arch::naked_asm;

use super::Strip;
use super::conv::TileQuad;

/// `r8` to `lr` hold the sums, two channels for each pixel. 49 instructions make 12 products, over
/// nibbles too.
///
/// # Safety
///
/// As for `Core::conv_sums`, with the ends of the quads and of the first pixel's sums.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn conv_sums<const NIBBLES: bool>(
    blocks: *const u32,
    quads: *const TileQuad,
    end: *const TileQuad,
    sums: *mut i32,
    sums_end: *mut i32,
) {
    macro_rules! pixel {
        ($first:literal, $second:literal) => {
            concat!(
                "ldm r1!, {{r6}}\n",
                concat!("sxth r7, r6\n muls r7, r2, r7\n add ", $first, ", r7\n"),
                concat!("sxth r7, r6\n muls r7, r3, r7\n add ", $second, ", r7\n"),
                concat!(
                    "asrs r7, r6, #16\n muls r7, r4, r7\n add ",
                    $first,
                    ", r7\n"
                ),
                concat!(
                    "asrs r7, r6, #16\n muls r7, r5, r7\n add ",
                    $second,
                    ", r7\n"
                ),
            )
        };
    }
    macro_rules! pixels {
        () => {
            concat!(
                pixel!("r8", "r9"),
                pixel!("r10", "r11"),
                pixel!("r12", "lr")
            )
        };
    }
    naked_asm!(
        "   push {{r4-r7, lr}}
            mov r4, r8
            mov r5, r9
            mov r6, r10
            mov r7, r11
            push {{r1-r7}}
        2:  ldm r0!, {{r2, r3}}                 @ A block starts from its biases.
            mov r8, r2
            mov r9, r3
            mov r10, r2
            mov r11, r3
            mov r12, r2
            mov lr, r3
            ldr r1, [sp]
        3:  .if {nibbles}
            ldr r5, [r0]                        @ The high nibbles go to r2 to r5.
            lsls r2, r5, #24
            lsls r3, r5, #16
            lsls r4, r5, #8
            .irp weight, r2, r3, r4, r5
            asrs \\weight, \\weight, #28
            .endr",
        pixels!(),
        "   ldm r0!, {{r5}}                     @ Then the low ones.
            lsls r2, r5, #28
            lsls r3, r5, #20
            lsls r4, r5, #12
            lsls r5, r5, #4
            .irp weight, r2, r3, r4, r5
            asrs \\weight, \\weight, #28
            .endr
            .else
            ldm r0!, {{r5}}                     @ Its four weights go to r2 to r5.
            sxtb r2, r5
            lsls r3, r5, #16
            asrs r3, r3, #24
            lsls r4, r5, #8
            asrs r4, r4, #24
            asrs r5, r5, #24
            .endif",
        pixels!(),
        "   ldr r7, [sp, #4]
            cmp r1, r7
            bne 3b
            ldr r1, [sp, #8]                    @ The sums so far end here.
            mov r2, r8
            mov r3, r9
            stm r1!, {{r2, r3}}
            str r1, [sp, #8]
            movs r4, r1
            adds r4, #{strip} - 8
            mov r2, r10
            mov r3, r11
            stm r4!, {{r2, r3}}
            adds r4, #{strip} - 8
            mov r2, r12
            mov r3, lr
            stm r4!, {{r2, r3}}
            ldr r4, [sp, #48]
            cmp r1, r4
            blo 2b
            pop {{r1-r7}}
            mov r8, r4
            mov r9, r5
            mov r10, r6
            mov r11, r7
            pop {{r4-r7, pc}}",
        nibbles = const NIBBLES as u8,
        strip = const size_of::<Strip>(),
    )
}
