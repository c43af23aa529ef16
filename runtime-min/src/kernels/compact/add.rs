//! The sum of two quantized tensors, alone or as the epilogue of a layer.

use crate::kernels::{Add, ByteEncoding, ByteSum, SumScaling};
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
    let term = |encoding: ByteEncoding, input: *const u8, index: usize| {
        // SAFETY: the caller's promise.
        encoding.centred(unsafe { input.add(index).read() })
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
            for index in 0..len {
                let first = term(sum.first, first_input, index) * first_factor;
                let second = term(sum.second, second_input, index) * second_factor;
                write(index, (first + second).wrapping_add(offset) >> shift);
            }
        }
        SumScaling::Rescaled {
            terms: [first_multiplier, second_multiplier],
            result,
        } => {
            let apply = |value: i32, by: Multiplier| rescale(value, by.mantissa, by.exponent);
            for index in 0..len {
                let first = term(sum.first, first_input, index) << SumScaling::FRACTION_BITS;
                let first = apply(first, first_multiplier);
                let second = term(sum.second, second_input, index) << SumScaling::FRACTION_BITS;
                let second = apply(second, second_multiplier);
                write(index, apply(first + second, result));
            }
        }
    }
}
