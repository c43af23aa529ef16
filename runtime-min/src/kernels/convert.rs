//! Changes of number format that would be too slow as generated loops in a dev build.

use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::simd::{self, Kernel, Simd, VECTOR_BYTES, dispatch};

/// Between `i8` and the `u8` that is 128 more.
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

/// Any function from one byte to another. It may work in place.
#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    /// The arguments.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
    /// The offset among the constants of the 256 results.
    pub table: usize,
}

/// Runs a [`Lookup`].
pub fn lookup_8bit(layer: &Lookup, memory: &mut Memory<'_>) {
    simd::run((layer, memory));
}

impl Kernel for (&Lookup, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let table = memory.aligned_source::<[u8; 256]>(Place::Constant(layer.table), 1);
        let input = memory.source(layer.input, layer.len);
        let output = memory.target(layer.output, layer.len);
        let mut done = 0;
        // SAFETY: all three were just checked.
        unsafe {
            while layer.len - done >= VECTOR_BYTES
                && let Some(entries) = simd.look_up(simd.load(input.add(done)), &*table)
            {
                simd.store(output.add(done), entries, 0..VECTOR_BYTES, VECTOR_BYTES);
                done += VECTOR_BYTES;
            }
            for index in done..layer.len {
                let argument = usize::from(input.add(index).read());
                output.add(index).write((*table)[argument]);
            }
        }
    }
}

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
