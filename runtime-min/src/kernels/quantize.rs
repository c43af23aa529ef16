//! Turns floats into bytes, which a generated loop would do too slowly in a dev build.

use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::simd::{self, LANES, Narrowing, Simd, SimdTask, VECTOR_BYTES, dispatch};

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

/// The same to `u8` with ties to even, by a scale and a zero point that the run has worked out.
#[derive(Clone, Copy, Debug)]
pub struct DynamicQuantize {
    /// The real numbers.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
    /// One `f32`.
    pub scale: Place,
    /// One `u8`.
    pub zero_point: Place,
}

/// Runs a [`DynamicQuantize`].
pub fn dynamic_quantize_f32(layer: &DynamicQuantize, memory: &mut Memory<'_>) {
    let (output, operands) = memory.split::<u8>(layer.output, layer.len);
    let [scale] = *operands.array(layer.scale);
    let [zero_point] = *operands.array(layer.zero_point);
    simd::run(ToBytes {
        input: operands.get(layer.input, layer.len),
        output,
        scale,
        zero_point,
    });
}

struct ToBytes<'a> {
    input: &'a [f32],
    output: &'a mut [u8],
    scale: f32,
    zero_point: u8,
}

impl SimdTask for ToBytes<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        /// Adding this leaves a small number's nearest integer in the low bits.
        const SHIFT: f32 = 1.5 * float::WHOLE;

        let zero_point = i32::from(self.zero_point);
        let [low, high] = [-zero_point as f32, (255 - zero_point) as f32];
        let scale = self.scale;
        // The comparisons turn NaN into `low`.
        let shifted = |real: f32| float::min(float::max(real / scale, low), high) + SHIFT;
        let offset = zero_point - SHIFT.to_bits().cast_signed();
        let unsigned = Narrowing {
            zero_point: i8::MIN,
            low: i8::MIN,
            high: i8::MAX,
            flip: 0x80,
        };

        let (groups, last_reals) = self.input.as_chunks::<VECTOR_BYTES>();
        let (vectors, last_bytes) = self.output.as_chunks_mut();
        for (bytes, reals) in vectors.iter_mut().zip(groups) {
            let mut integers = [simd.splat(0); 4];
            unrolled!(quarter < 4 => {
                let mut lanes = [0.0; LANES];
                for lane in 0..LANES {
                    lanes[lane] = shifted(reals[quarter * LANES + lane]);
                }
                integers[quarter] = simd.add(simd.vector(bytemuck::cast(lanes)), simd.splat(offset));
            });
            *bytes = simd.bytes(simd.narrow(integers, unsigned));
        }
        for (byte, &real) in last_bytes.iter_mut().zip(last_reals) {
            *byte = (shifted(real).to_bits().cast_signed() + offset) as u8;
        }
    }
}
