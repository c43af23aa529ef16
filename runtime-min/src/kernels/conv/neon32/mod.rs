//! The hot loops of the portable kernels, in assembly for 32-bit Arm's NEON.
//!
//! Each is a naked function, since `asm!` has no NEON registers on a target that does not promise
//! them. They assemble as Arm and as Thumb-2, from Armv6 on, and take no float as an argument.

/// The body of a naked function that may change `r0` to `r12` and every NEON register.
macro_rules! neon_function {
    ([$($line:expr),* $(,)?] $(, $name:ident = const $value:expr)* $(,)?) => {
        core::arch::naked_asm!(
            ".fpu neon-vfpv4",
            "push {{r4-r11}}",
            "vpush {{d8-d15}}",
            $($line,)*
            "vpop {{d8-d15}}",
            "pop {{r4-r11}}",
            "bx lr",
            $($name = const $value,)*
        )
    };
}

/// Joins lines of assembly.
macro_rules! lines {
    ($($line:expr),* $(,)?) => {
        concat!($($line, "\n"),*)
    };
}

mod depthwise_3x3;
mod requantize;
mod sums;

pub(super) use depthwise_3x3::depthwise_3x3;
pub(super) use requantize::requantize;
pub(super) use sums::row_sums;

use crate::simd::VECTOR_BYTES;

/// A panel's sums for one pixel.
type Sums = [u8; VECTOR_BYTES];
