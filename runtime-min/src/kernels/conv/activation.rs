//! The activations of a layer of floats, other than a clamp. The epilogue applies the short ones. A
//! tile has no registers to spare for the others, so those are applied to each run of pixels once
//! it is stored, while it is in the cache.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::kernels::float_math::{FloatLanes, Floats};
use crate::memory::{Memory, Place, fault};
use crate::simd::{Simd, VECTOR_BYTES};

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
    /// `x * (tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) + 1) / 2`
    TanhGelu,
}

impl Activation {
    /// Whether a tile applies it to its sums.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn fits_registers(self) -> bool {
        matches!(self, Self::Leaky { .. } | Self::HardSwish)
    }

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
    pub function: Activation,
    /// Null if it has none.
    pub slopes: *const u8,
    pixel_bytes: usize,
}

impl CheckedActivation {
    /// Applies the function in place. Only an epilogue can apply a leaky one.
    ///
    /// # Safety
    ///
    /// At each of `offsets`, `output` has a writable pixel.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn apply<S: Simd>(self, simd: S, output: *mut u8, offsets: &[u32]) {
        /// Takes so many vectors at a time. A closure might not be compiled for the instruction set.
        macro_rules! map_pixels {
            ($function:ident, turns: $turns:literal) => {
                for &offset in offsets {
                    let pixel = output.wrapping_add(offset as usize);
                    let mut done = 0;
                    // SAFETY: the caller promises `pixel_bytes` here.
                    unsafe {
                        while const { $turns <= S::TURNS }
                            && self.pixel_bytes - done >= $turns * VECTOR_BYTES
                        {
                            let place = pixel.add(done).cast::<[S::Vector; $turns]>();
                            let x = Floats::new(simd, place.read_unaligned());
                            place.write_unaligned($function(x).vectors);
                            done += $turns * VECTOR_BYTES;
                        }
                        for start in (done..self.pixel_bytes).step_by(VECTOR_BYTES) {
                            let room = self.pixel_bytes - start;
                            let x = Floats::new(simd, [load(simd, pixel.add(start), room)]);
                            let [result] = $function(x).vectors;
                            simd.store(pixel.add(start), result, 0..VECTOR_BYTES, room);
                        }
                    }
                }
            };
        }
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || match self.function {
                Activation::Leaky { .. } => fault(),
                Activation::HardSwish => map_pixels!(hard_swishes, turns: 1),
                Activation::Silu => map_pixels!(silu, turns: 1),
                Activation::Gelu => map_pixels!(gelu, turns: 2),
                Activation::TanhGelu => map_pixels!(tanh_gelu, turns: 2),
            },
        );
    }
}

/// A vector, or only `room` bytes of one if that is less.
///
/// # Safety
///
/// `from` has that many readable bytes.
#[cfg_attr(optimized, inline(always))]
unsafe fn load<S: Simd>(simd: S, from: *const u8, room: usize) -> S::Vector {
    // SAFETY: the caller's promise.
    unsafe {
        if room == VECTOR_BYTES / 2 {
            simd.load_part::<true>(from)
        } else if room < VECTOR_BYTES {
            simd.load_short(from, room)
        } else {
            simd.load(from)
        }
    }
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn leaky<S: Simd>(simd: S, x: S::Vector, slopes: S::Vector) -> S::Vector {
    // A choice between `x` and a product would become a masked store, which is slow on AMD's cores.
    let factor = simd.select(x, slopes, simd.splat_float(1.0));
    simd.multiply_add(simd.splat(0), x, factor)
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn hard_swish<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let ramp = simd.multiply_add(simd.splat_float(0.5), x, simd.splat_float(1.0 / 6.0));
    simd.multiply_add(simd.splat(0), x, simd.clamp_floats(ramp, [0.0, 1.0]))
}

#[cfg_attr(optimized, inline(always))]
fn hard_swishes<S: Simd, const N: usize>(mut x: Floats<S, N>) -> Floats<S, N> {
    for vector in &mut x.vectors {
        *vector = hard_swish(x.simd, *vector);
    }
    x
}

#[cfg_attr(optimized, inline(always))]
fn silu<S: Simd, const N: usize>(x: Floats<S, N>) -> Floats<S, N> {
    x / x.one_plus_power(-LOG2_E)
}

/// `(tanh(y) + 1) / 2` is `logistic(2 * y)`.
#[cfg_attr(optimized, inline(always))]
fn tanh_gelu<S: Simd, const N: usize>(x: Floats<S, N>) -> Floats<S, N> {
    const LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * LOG2_E;

    let slope = (x * x).polynomial([0.044_715 * LINEAR, LINEAR]);
    x / (x * slope).one_plus_power(-1.0)
}

/// `x` times the chance that a normal variable is below it. Formula 26.2.19 of Abramowitz and Stegun
/// gives that distribution's tail. The result is within 1e-6 of `|x|`.
#[cfg_attr(optimized, inline(always))]
fn gelu<S: Simd, const N: usize>(x: Floats<S, N>) -> Floats<S, N> {
    /// Beyond, the tail does not show beside 1/2, and would soon be a slow denormal.
    const NEGLIGIBLE: f32 = 8.0;
    /// The tail is half of this polynomial to the power of -16.
    const BASE: [f32; 7] = [
        5.383e-6,
        4.889_06e-5,
        3.800_36e-5,
        3.277_626_3e-3,
        0.021_141_006,
        0.049_867_347,
        1.0,
    ];

    let mut power = x.abs().at_most(NEGLIGIBLE).polynomial(BASE);
    unrolled!(_squaring < 4 => power = power * power);
    let half = x.constant(0.5);
    x * (half + (half - half / power).with_sign_of(x))
}
