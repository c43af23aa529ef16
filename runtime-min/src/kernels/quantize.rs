//! Turns floats into bytes, which a generated loop would do too slowly in a dev build.

use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::simd::dispatch;

/// `round(x / scale) + zero_point`, with ties away from zero. NaN gives 0.
#[derive(Clone, Copy, Debug)]
pub struct Quantize {
    /// The real numbers.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
    /// The output's scale.
    pub scale: f32,
    /// The output's zero point.
    pub zero_point: i16,
    /// The range of the output's type.
    pub clamp: [i16; 2],
}

/// Runs a [`Quantize`].
pub fn quantize_f32(layer: &Quantize, memory: &mut Memory<'_>) {
    let (output, operands) = memory.split::<u8>(layer.output, layer.len);
    let input = operands.get::<f32>(layer.input, layer.len);
    let Quantize {
        scale, zero_point, ..
    } = *layer;
    let [low, high] = layer.clamp.map(|bound| bound - zero_point);
    dispatch(
        output,
        #[cfg_attr(optimized, inline(always))]
        move |output| {
            for (byte, real) in output.iter_mut().zip(input) {
                let steps = real / scale;
                let nearest = i32::from(zero_point) + float::nearest_int(steps, low, high);
                *byte = if steps.is_nan() { 0 } else { nearest as u8 };
            }
        },
    );
}
