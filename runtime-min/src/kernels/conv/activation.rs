//! The activations of a layer of floats, other than a clamp. A tile has no registers to spare for
//! them, so they are applied to each run of pixels once it is stored, while it is in the cache.

use core::f32::consts::FRAC_1_SQRT_2;

use crate::memory::{Memory, Place};
use crate::scalar::float;
use crate::simd::{LANES, Simd, VECTOR_BYTES};

/// The function that comes last in a layer of floats.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    /// `if x < 0 { x * slope } else { x }`
    Leaky {
        /// The offset among the constants of a slope for each channel, padded to whole panels.
        slopes: usize,
    },
    /// `x * clamp(x + 3, 0, 6) / 6`
    HardSwish,
    /// `x * logistic(x)`
    Silu,
    /// `x * (erf(x / sqrt(2)) + 1) / 2`
    Gelu,
}

impl Activation {
    pub(super) fn check(self, channels: usize, memory: &Memory<'_>) -> CheckedActivation {
        let pixel_bytes = channels.saturating_mul(size_of::<f32>());
        let slopes = match self {
            Self::Leaky { slopes } => {
                let padded_bytes = pixel_bytes.next_multiple_of(VECTOR_BYTES);
                memory.source(Place::Constant(slopes), padded_bytes)
            }
            _ => core::ptr::null(),
        };
        CheckedActivation {
            function: self,
            slopes,
            pixel_bytes,
        }
    }
}

/// An activation whose slopes are readable for all channels of a pixel.
#[derive(Clone, Copy)]
pub(super) struct CheckedActivation {
    function: Activation,
    slopes: *const u8,
    pixel_bytes: usize,
}

impl CheckedActivation {
    /// Applies the function in place.
    ///
    /// # Safety
    ///
    /// At each of `offsets`, `output` has a writable pixel.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn apply<S: Simd>(self, simd: S, output: *mut u8, offsets: &[u32]) {
        // These are macros, since a closure might not be compiled for the instruction set.

        /// Replaces each vector `x`, which starts `start` bytes into its pixel.
        macro_rules! map_vectors {
            (|$x:ident, $start:pat_param| $result:expr) => {
                for start in (0..self.pixel_bytes).step_by(VECTOR_BYTES) {
                    let $start = start;
                    let room = self.pixel_bytes - start;
                    for &offset in offsets {
                        // SAFETY: the caller promises `room` bytes here, and `check` covered any
                        // slopes for this vector.
                        unsafe {
                            let place = output.add(offset as usize + start);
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
        /// Replaces each float `x`, in a loop that LLVM vectorizes.
        macro_rules! map_floats {
            (|$x:ident| $result:expr) => {
                map_vectors!(|vector, _| {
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
            move || match self.function {
                Activation::Leaky { .. } => {
                    map_vectors!(|x, start| leaky(simd, x, simd.load(self.slopes.add(start))));
                }
                Activation::HardSwish => map_vectors!(|x, _| hard_swish(simd, x)),
                Activation::Silu => map_floats!(|x| x * float::logistic(x)),
                Activation::Gelu => {
                    map_floats!(|x| x * 0.5 * (float::erf(x * FRAC_1_SQRT_2) + 1.0));
                }
            },
        );
    }
}

#[cfg_attr(optimized, inline(always))]
fn leaky<S: Simd>(simd: S, x: S::Vector, slopes: S::Vector) -> S::Vector {
    // A choice between `x` and a product would become a masked store, which is slow on AMD's cores.
    let factor = simd.select(x, slopes, simd.splat_float(1.0));
    simd.multiply_add(simd.splat(0), x, factor)
}

#[cfg_attr(optimized, inline(always))]
fn hard_swish<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let ramp = simd.multiply_add(simd.splat_float(0.5), x, simd.splat_float(1.0 / 6.0));
    simd.multiply_add(simd.splat(0), x, simd.clamp_floats(ramp, [0.0, 1.0]))
}
