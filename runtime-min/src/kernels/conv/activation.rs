//! Functions of a layer's floats that are no clamp. They follow each run of pixels while it is in the cache, since
//! a tile has no registers to spare for them.

use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::simd::{LANES, Simd, VECTOR_BYTES};

/// What comes last in a layer of floats.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    /// Scales what is negative. The offset among the constants of a slope for each channel of whole panels.
    Leaky(usize),
    /// `x * clamp(x + 3, 0, 6) / 6`
    HardSwish,
    /// `x * logistic(x)`
    Silu,
    /// By the error function.
    Gelu,
}

/// An activation whose slopes are good for all of a pixel.
#[derive(Clone, Copy)]
pub(super) struct Activator {
    function: Activation,
    slopes: *const u8,
    pixel_bytes: usize,
}

impl Activator {
    pub fn new(function: Activation, channels: usize, memory: &Memory<'_>) -> Self {
        let pixel_bytes = channels.saturating_mul(size_of::<f32>());
        let slopes = match function {
            Activation::Leaky(offset) => memory.source(
                Place::Constant(offset),
                pixel_bytes.next_multiple_of(VECTOR_BYTES),
            ),
            _ => core::ptr::null(),
        };
        Self {
            function,
            slopes,
            pixel_bytes,
        }
    }

    /// # Safety
    ///
    /// At each of `offsets`, `output` has a writable pixel.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn apply<S: Simd>(self, simd: S, output: *mut u8, offsets: &[u32]) {
        // Macros, since a closure might not be compiled for the instruction set.
        macro_rules! each_vector {
            (|$x:ident, $at:pat_param| $result:expr) => {
                for at in (0..self.pixel_bytes).step_by(VECTOR_BYTES) {
                    let ($at, room) = (at, self.pixel_bytes - at);
                    for &offset in offsets {
                        // SAFETY: the caller's promise, and `new` checked any slopes for this vector.
                        unsafe {
                            let place = output.add(offset as usize + at);
                            let $x = if room < VECTOR_BYTES {
                                simd.load_short(place, room)
                            } else {
                                simd.load(place)
                            };
                            simd.store(place, $result, 0..VECTOR_BYTES, room);
                        }
                    }
                }
            };
        }
        macro_rules! each_lane {
            (|$x:ident| $result:expr) => {
                each_vector!(|vector, _| {
                    let mut lanes: [f32; LANES] = bytemuck::cast(simd.bytes(vector));
                    for lane in &mut lanes {
                        let $x = *lane;
                        *lane = $result;
                    }
                    simd.vector(bytemuck::cast(lanes))
                })
            };
        }
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let zero = simd.splat(0);
                match self.function {
                    // A choice between `x` and a product would become a masked store, which is slow on AMD's cores.
                    Activation::Leaky(_) => each_vector!(|x, at| {
                        let factor =
                            simd.select(x, simd.load(self.slopes.add(at)), simd.splat_float(1.0));
                        simd.multiply_add(zero, x, factor)
                    }),
                    Activation::HardSwish => each_vector!(|x, _| {
                        let ramp = simd.multiply_add(
                            simd.splat_float(0.5),
                            x,
                            simd.splat_float(1.0 / 6.0),
                        );
                        simd.multiply_add(zero, x, simd.clamp_floats(ramp, [0.0, 1.0]))
                    }),
                    Activation::Silu => each_lane!(|x| x * float::logistic(x)),
                    Activation::Gelu => {
                        each_lane!(|x| x
                            * 0.5
                            * (float::erf(x * core::f32::consts::FRAC_1_SQRT_2) + 1.0))
                    }
                }
            },
        );
    }
}
