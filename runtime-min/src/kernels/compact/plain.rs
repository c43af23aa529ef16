//! The innermost loops in plain Rust, for cores such as the Cortex-M0 and RISC-V. They also serve as
//! the definition of each.

use super::conv::{self, PIXELS, Pair, Quad};
use super::depthwise::{self, Taps};
use super::{Core, Depthwise, Gathered, Matvec, Strip, matvec};
use crate::memory::Memory;

/// Runs a [`Gathered`] layer.
pub fn conv_i8(layer: &Gathered, memory: &mut Memory<'_>) {
    conv::run::<Plain>(layer, memory);
}

/// Runs a [`Depthwise`] layer.
pub fn depthwise_i8(layer: &Depthwise, memory: &mut Memory<'_>) {
    depthwise::run::<Plain>(layer, memory);
}

/// Runs a [`Matvec`].
pub fn matvec_i8(layer: &Matvec, memory: &mut Memory<'_>) {
    matvec::run::<Plain>(layer, memory);
}

struct Plain;

#[cfg_attr(optimized, inline(always))]
fn add_product(sum: &mut i32, input: impl Into<i32>, weight: i8) {
    *sum = sum.wrapping_add(input.into() * i32::from(weight));
    // Without a barrier, LLVM reassociates the sums and then spills the products.
    #[cfg(any(target_arch = "arm", target_arch = "riscv32"))]
    // SAFETY: the assembly is empty.
    unsafe {
        core::arch::asm!(
            "/* {} */",
            inout(reg) * sum,
            options(nomem, nostack, preserves_flags)
        );
    }
}

/// Loads no earlier than the code says. LLVM would start with all of a loop's loads, and run out of registers.
#[cfg_attr(optimized, inline(always))]
fn in_turn<T: Copy>(value: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { core::ptr::read_volatile(value) }
}

/// What `from` points to, and then it points past that.
///
/// # Safety
///
/// It is readable and aligned.
#[cfg_attr(optimized, inline(always))]
unsafe fn take<'a, T>(from: &mut *const u32) -> &'a T {
    let taken = from.cast::<T>();
    // SAFETY: the caller's promise.
    unsafe {
        *from = taken.add(1).cast();
        &*taken
    }
}

impl Core for Plain {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn widen(from: *const i8, zero_point: i8) -> [Pair; 2] {
        // SAFETY: the caller's promise.
        let one = |index| i16::from(unsafe { from.add(index).read() }) - i16::from(zero_point);
        [[one(0), one(2)], [one(1), one(3)]]
    }

    #[cfg(thumb1)]
    #[cfg_attr(optimized, inline(always))]
    unsafe fn tile(
        blocks: *const u32,
        windows: &[Quad],
        channels: usize,
        sums: &mut [Strip; PIXELS],
    ) {
        let (windows, sums) = (windows.as_ptr_range(), sums.as_mut_ptr().cast::<i32>());
        // SAFETY: the caller's promise.
        unsafe { super::thumb1::tile(blocks, windows.start, windows.end, sums, sums.add(channels)) }
    }

    #[cfg(not(thumb1))]
    #[inline(never)]
    unsafe fn tile(
        mut blocks: *const u32,
        windows: &[Quad],
        channels: usize,
        sums: &mut [Strip; PIXELS],
    ) {
        for block in (0..super::STRIP / 2).take(channels.div_ceil(2)) {
            // SAFETY: the caller's promise.
            let biases = *unsafe { take::<[i32; 2]>(&mut blocks) };
            // At `opt-level = "s"`, a repeat expression is a loop that keeps the array in memory.
            let mut tile = [biases, biases, biases];
            for Quad(halves) in windows {
                // SAFETY: the caller's promise.
                let weights = unsafe { take::<[[[i8; 2]; 2]; 2]>(&mut blocks) };
                unrolled!(input < 4 => {
                    let (half, member) = (input / 2, input % 2);
                    let weights = [in_turn(&weights[half][member][0]), in_turn(&weights[half][member][1])];
                    unrolled!(pixel < PIXELS => {
                        let value = in_turn(&halves[half][pixel][member]);
                        unrolled!(side < 2 => add_product(&mut tile[pixel][side], value, weights[side]));
                    });
                });
            }
            unrolled!(pixel < PIXELS => sums[pixel].as_chunks_mut().0[block % (super::STRIP / 2)] = tile[pixel]);
        }
    }

    #[inline(never)]
    unsafe fn row(mut blocks: *const u32, input: &[[i8; 4]], channels: usize, sums: &mut Strip) {
        for sums in sums
            .as_chunks_mut::<4>()
            .0
            .iter_mut()
            .take(channels.div_ceil(4))
        {
            // SAFETY: the caller's promise.
            let mut block = *unsafe { take::<[i32; 4]>(&mut blocks) };
            for quad in input {
                // SAFETY: the caller's promise.
                let weights = unsafe { take::<[[[[i8; 2]; 2]; 2]; 2]>(&mut blocks) };
                unrolled!(input < 4 => {
                    let value = in_turn(&quad[input]);
                    unrolled!(channel < 4 => {
                        let weight = in_turn(&weights[input % 2][channel / 2][input / 2][channel % 2]);
                        add_product(&mut block[channel], value, weight);
                    });
                });
            }
            *sums = block;
        }
    }

    #[inline(never)]
    unsafe fn taps(
        mut blocks: *const u32,
        mut input: *const i8,
        taps: &Taps,
        channels: usize,
        sums: &mut Strip,
    ) {
        let zero_point = i32::from(taps.zero_point);
        for sums in sums
            .as_chunks_mut::<4>()
            .0
            .iter_mut()
            .take(channels.div_ceil(4))
        {
            // SAFETY: the caller's promise.
            let mut block = unsafe { blocks.cast::<[i32; 4]>().read() };
            let (mut row, mut row_weights) = (input, blocks.wrapping_add(taps.first_word));
            for _ in 0..taps.counts[0] {
                let (mut tap, mut weights) = (row, row_weights);
                for _ in 0..taps.counts[1] {
                    // SAFETY: the caller's promise.
                    let (values, weights) =
                        unsafe { (&*tap.cast::<[i8; 4]>(), take::<[i8; 4]>(&mut weights)) };
                    unrolled!(channel < 4 => {
                        add_product(&mut block[channel], i32::from(in_turn(&values[channel])) - zero_point, in_turn(&weights[channel]))
                    });
                    tap = tap.wrapping_add(taps.steps[1]);
                }
                (row, row_weights) = (
                    row.wrapping_add(taps.steps[0]),
                    row_weights.wrapping_add(taps.row_words),
                );
            }
            *sums = block;
            (blocks, input) = (blocks.wrapping_add(taps.block_words), input.wrapping_add(4));
        }
    }
}
