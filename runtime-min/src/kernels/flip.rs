//! Turns `i8` into `u8` or back, which a generated loop would do too slowly in a dev build.

use crate::memory::{Memory, Place};
use crate::simd::dispatch;

/// Between `i8` and the `u8` that is 128 more. It may work in place.
#[derive(Clone, Copy, Debug)]
pub struct Flip {
    /// The bytes as they are.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
}

/// Runs a [`Flip`].
pub fn flip_8bit(layer: &Flip, memory: &mut Memory<'_>) {
    let (output, operands) = memory.split::<u8>(layer.output, layer.len);
    if layer.input == Place::Arena(layer.output) {
        return output.iter_mut().for_each(|byte| *byte ^= 0x80);
    }
    let input = operands.get::<u8>(layer.input, layer.len);
    dispatch(
        output,
        #[cfg_attr(optimized, inline(always))]
        move |output| {
            for (flipped, byte) in output.iter_mut().zip(input) {
                *flipped = byte ^ 0x80;
            }
        },
    );
}
