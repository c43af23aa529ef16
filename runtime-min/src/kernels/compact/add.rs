//! The sum of two quantized tensors, alone or as the epilogue of a layer.

use crate::kernels::{Add, ByteSum, SumScaling};
use crate::memory::Memory;
use crate::scalar::{Multiplier, rescale};

/// Runs an [`Add`], and reads nothing past its inputs.
pub fn add_8bit(layer: &Add, memory: &mut Memory<'_>) {
    let [first, second] = layer.inputs;
    let first = memory.source(first, layer.len);
    let second = memory.source(second, layer.len);
    let output = memory.target(layer.output, layer.len);
    // SAFETY: all three were just checked.
    unsafe { add(&layer.sum, [first, second], output, layer.len) }
}

/// # Safety
///
/// Each pointer is valid for `len` bytes.
#[inline(never)]
pub(super) unsafe fn add(sum: &ByteSum, inputs: [*const u8; 2], output: *mut u8, len: usize) {
    let sum = *sum;
    let [first_input, second_input] = inputs;
    let read = |input: *const u8, index: usize| {
        // SAFETY: the caller's promise.
        unsafe { input.add(index).read() }
    };
    let write = |index: usize, value: i32| {
        // SAFETY: the caller's promise.
        unsafe { output.add(index).write(sum.output.byte(value)) }
    };
    match sum.scaling {
        SumScaling::Linear {
            factors: [first_factor, second_factor],
            offset,
            shift,
        } => {
            let products = |first: i32, second: i32| {
                let first = first.wrapping_mul(first_factor);
                first.wrapping_add(second.wrapping_mul(second_factor))
            };
            // The zero points fold into the offset. Without `black_box`, LLVM would undo that.
            let excess = products(sum.first.zero_point.into(), sum.second.zero_point.into());
            let offset = core::hint::black_box(offset.wrapping_sub(excess));
            for index in 0..len {
                let first = sum.first.unsigned(read(first_input, index));
                let second = sum.second.unsigned(read(second_input, index));
                write(index, products(first, second).wrapping_add(offset) >> shift);
            }
        }
        SumScaling::Rescaled {
            terms: [first_multiplier, second_multiplier],
            result,
        } => {
            let apply = |value: i32, by: Multiplier| rescale(value, by.mantissa, by.exponent);
            for index in 0..len {
                let first = sum.first.centred(read(first_input, index));
                let first = apply(first << SumScaling::FRACTION_BITS, first_multiplier);
                let second = sum.second.centred(read(second_input, index));
                let second = apply(second << SumScaling::FRACTION_BITS, second_multiplier);
                write(index, apply(first + second, result));
            }
        }
    }
}
