//! The innermost loops in plain Rust, for cores such as the Cortex-M0 and RISC-V. They also serve
//! as the definition of each.

use super::conv::{Pair, TILE_PIXELS, TileQuad};
use super::depthwise::{Taps, unit_bytes};
use super::{Core, Strip};

tuned_kernels!(Plain);

pub(super) struct Plain<const NIBBLES: bool>;

#[cfg_attr(optimized, inline(always))]
pub(super) fn add_product(sum: &mut i32, input: impl Into<i32>, weight: impl Into<i32>) {
    *sum = sum.wrapping_add(input.into() * weight.into());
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

/// A load that stays where it is written. LLVM would otherwise hoist all of an iteration's loads to
/// its start, and run out of registers.
#[cfg_attr(optimized, inline(always))]
pub(super) fn load_in_order<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// Returns the biases at `from`, and moves `from` past them.
///
/// # Safety
///
/// They are readable and aligned.
#[cfg_attr(optimized, inline(always))]
unsafe fn take_biases<const N: usize>(from: &mut *const u32) -> [i32; N] {
    let taken = from.cast::<[i32; N]>();
    // SAFETY: the caller's promise.
    unsafe {
        *from = taken.add(1).cast();
        taken.read()
    }
}

/// Weight `index` of the `LEN` that a quad or a tap has, which start at `weights`.
///
/// # Safety
///
/// They are readable, and aligned for `u16`.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn weight<const NIBBLES: bool, const LEN: usize>(
    weights: *const u32,
    index: usize,
) -> i8 {
    if !NIBBLES {
        // SAFETY: the caller's promise.
        return load_in_order(unsafe { &*weights.cast::<i8>().add(index) });
    }
    let byte = index % (LEN / 2);
    let lowest_bit = 8 * (byte % 2) + if index < LEN / 2 { 4 } else { 0 };
    // SAFETY: the caller's promise.
    let four_weights = unsafe { weights.cast::<u16>().add(byte / 2).read() };
    (i32::from(four_weights) << (28 - lowest_bit) >> 28) as i8
}

/// Returns `from`, and moves it past `count` weights.
#[cfg_attr(optimized, inline(always))]
fn take_weights<const NIBBLES: bool>(from: &mut *const u32, count: usize) -> *const u32 {
    let taken = *from;
    *from = taken.wrapping_byte_add(if NIBBLES { count / 2 } else { count });
    taken
}

/// [`Core::matvec_sums`] over any kind of quad, of which `read` gives one input.
///
/// # Safety
///
/// The blocks are readable and aligned.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn quad_sums<const NIBBLES: bool, Quad, Input: Copy + Into<i32>>(
    mut blocks: *const u32,
    quads: &[Quad],
    channels: usize,
    sums: &mut Strip,
    read: impl Fn(&Quad, usize) -> Input,
) {
    let (sums, _) = sums.as_chunks_mut::<4>();
    for sums in sums.iter_mut().take(channels.div_ceil(4)) {
        // SAFETY: the caller's promise.
        let mut block = unsafe { take_biases::<4>(&mut blocks) };
        for quad in quads {
            let weights = take_weights::<NIBBLES>(&mut blocks, 16);
            unrolled!(input < 4 => {
                let value = read(quad, input);
                unrolled!(channel < 4 => {
                    let word = input % 2 * 2 + channel / 2;
                    let index = 4 * word + input / 2 * 2 + channel % 2;
                    // SAFETY: the caller's promise.
                    let weight = unsafe { weight::<NIBBLES, 16>(weights, index) };
                    add_product(&mut block[channel], value, weight);
                });
            });
        }
        *sums = block;
    }
}

impl<const NIBBLES: bool> Core for Plain<NIBBLES> {
    const HAS_NIBBLES: bool = NIBBLES;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn widen(from: *const i8, zero_point: i8) -> [Pair; 2] {
        // SAFETY: the caller's promise.
        let input = |index| i16::from(unsafe { from.add(index).read() }) - i16::from(zero_point);
        [[input(0), input(2)], [input(1), input(3)]]
    }

    #[cfg(thumb1)]
    #[cfg_attr(optimized, inline(always))]
    unsafe fn conv_sums(
        blocks: *const u32,
        windows: &[TileQuad],
        channels: usize,
        sums: &mut [Strip; TILE_PIXELS],
    ) {
        let windows = windows.as_ptr_range();
        let sums = sums.as_mut_ptr().cast::<i32>();
        let kernel = super::thumb1::conv_sums::<NIBBLES>;
        // SAFETY: the caller's promise.
        unsafe { kernel(blocks, windows.start, windows.end, sums, sums.add(channels)) }
    }

    #[cfg(not(thumb1))]
    #[inline(never)]
    unsafe fn conv_sums(
        mut blocks: *const u32,
        windows: &[TileQuad],
        channels: usize,
        sums: &mut [Strip; TILE_PIXELS],
    ) {
        const BLOCKS: usize = super::STRIP / 2;

        for block in (0..BLOCKS).take(channels.div_ceil(2)) {
            // SAFETY: the caller's promise.
            let biases = unsafe { take_biases::<2>(&mut blocks) };
            // At `opt-level = "s"`, a repeat expression is a loop that keeps the array in memory.
            let mut tile = [biases, biases, biases];
            for TileQuad(inputs) in windows {
                let quad = take_weights::<NIBBLES>(&mut blocks, 8);
                unrolled!(input < 4 => {
                    let parity = input / 2;
                    let member = input % 2;
                    // SAFETY: the caller's promise.
                    let weights = unsafe {
                        let first = weight::<NIBBLES, 8>(quad, 2 * input);
                        [first, weight::<NIBBLES, 8>(quad, 2 * input + 1)]
                    };
                    unrolled!(pixel < TILE_PIXELS => {
                        let value = load_in_order(&inputs[parity][pixel][member]);
                        unrolled!(channel < 2 => {
                            add_product(&mut tile[pixel][channel], value, weights[channel]);
                        });
                    });
                });
            }
            unrolled!(pixel < TILE_PIXELS => {
                // The remainder spares a bounds check.
                sums[pixel].as_chunks_mut().0[block % BLOCKS] = tile[pixel];
            });
        }
    }

    #[inline(never)]
    unsafe fn matvec_sums(
        blocks: *const u32,
        input: &[[i8; 4]],
        channels: usize,
        sums: &mut Strip,
    ) {
        let read = |quad: &[i8; 4], input: usize| load_in_order(&quad[input]);
        // SAFETY: the caller's promise.
        unsafe { quad_sums::<NIBBLES, _, _>(blocks, input, channels, sums, read) }
    }

    #[inline(never)]
    unsafe fn depthwise_sums(
        mut blocks: *const u32,
        mut input: *const i8,
        taps: &Taps,
        channels: usize,
        sums: &mut Strip,
    ) {
        let zero_point = i32::from(taps.zero_point);
        let (sums, _) = sums.as_chunks_mut::<4>();
        for sums in sums.iter_mut().take(channels.div_ceil(4)) {
            // SAFETY: the caller's promise.
            let mut block = unsafe { blocks.cast::<[i32; 4]>().read() };
            let mut row = input;
            let mut row_weights = blocks.wrapping_byte_add(taps.first_unit * unit_bytes(NIBBLES));
            for _ in 0..taps.rows {
                let mut tap = row;
                let mut tap_weights = row_weights;
                for _ in 0..taps.columns {
                    // SAFETY: the caller's promise.
                    let values = unsafe { &*tap.cast::<[i8; 4]>() };
                    let weights = take_weights::<NIBBLES>(&mut tap_weights, 4);
                    unrolled!(channel < 4 => {
                        let value = i32::from(load_in_order(&values[channel])) - zero_point;
                        // SAFETY: the caller's promise.
                        let weight = unsafe { weight::<NIBBLES, 4>(weights, channel) };
                        add_product(&mut block[channel], value, weight);
                    });
                    tap = tap.wrapping_add(taps.steps.across);
                }
                row = row.wrapping_add(taps.steps.down);
                row_weights = row_weights.wrapping_byte_add(taps.row_units * unit_bytes(NIBBLES));
            }
            *sums = block;
            blocks = blocks.wrapping_add(taps.block_words);
            input = input.wrapping_add(4);
        }
    }
}
