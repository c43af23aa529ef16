//! The sum of two quantized tensors, alone or as the end of a layer.

use crate::kernels::{Add, ByteSum, SumScaling};
use crate::memory::Memory;
use crate::scalar::{Multiplier, rescale};

/// Runs an [`Add`], and reads nothing past its inputs.
pub fn add_8bit(layer: &Add, memory: &mut Memory<'_>) {
    let inputs = [
        memory.source(layer.inputs[0], layer.len),
        memory.source(layer.inputs[1], layer.len),
    ];
    // SAFETY: all three were just checked.
    unsafe {
        add(
            &layer.sum,
            inputs,
            memory.target(layer.output, layer.len),
            layer.len,
        )
    }
}

/// # Safety
///
/// Each pointer is good for `len` bytes.
#[inline(never)]
pub(super) unsafe fn add(sum: &ByteSum, inputs: [*const u8; 2], output: *mut u8, len: usize) {
    let ByteSum {
        zero_points,
        unsigned,
        scaling,
        output: range,
    } = *sum;
    let term = |side: usize, index: usize| {
        let flip = if unsigned[side] { 0 } else { 0x80 };
        // SAFETY: the caller's promise.
        let stored = i32::from(unsafe { inputs[side].add(index).read() });
        (stored ^ flip).wrapping_sub(zero_points[side].wrapping_add(flip))
    };
    // SAFETY: the caller's promise.
    let write = |index: usize, value: i32| unsafe { output.add(index).write(range.byte(value)) };
    match scaling {
        SumScaling::Linear {
            factors,
            offset,
            shift,
        } => {
            for index in 0..len {
                let products = term(0, index) * factors[0] + term(1, index) * factors[1];
                write(index, products.wrapping_add(offset) >> shift);
            }
        }
        SumScaling::Rescaled([first, second, last]) => {
            let apply = |value: i32, by: Multiplier| rescale(value, by.mantissa, by.exponent);
            for index in 0..len {
                write(
                    index,
                    apply(
                        apply(term(0, index) << 20, first) + apply(term(1, index) << 20, second),
                        last,
                    ),
                );
            }
        }
    }
}
