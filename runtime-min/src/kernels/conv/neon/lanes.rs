//! The sums of a tile by multiplications that pick their input from a lane.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Quarters, STEP_TAPS, from_quarters, is_dense_bytes, load, load_inputs, to_quarters};
use crate::kernels::conv::microkernel::{Ahead, PanelGroup, STREAMS};
use crate::kernels::conv::product::Product;
use crate::kernels::prefetch::prefetch;
use crate::simd::{Simd, VECTOR_BYTES};

/// The registers of eight channels.
type Half = [int32x4_t; 2];

/// Whether the instruction set can pick this product's input from a lane.
const fn has_lane_loop<S: Simd, P: Product>() -> bool {
    S::IS_NEON && !P::IS_DEPTHWISE && (S::HAS_SDOT || !is_dense_bytes::<P>())
}

impl<P: Product, const WIDTH: usize> PanelGroup<'_, P, WIDTH> {
    /// Adds the products of the whole steps in the first `len` taps, if this tile has a loop for
    /// that. Returns how many taps it took.
    ///
    /// # Safety
    ///
    /// The panels are readable, and so is what each tap reads of each window.
    #[cfg_attr(optimized, inline(always))]
    pub(in crate::kernels::conv) unsafe fn add_steps<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        windows: &[*const u8; HEIGHT],
        len: usize,
    ) -> usize {
        if const { has_lane_loop::<S, P>() && WIDTH == 1 && HEIGHT > 1 } {
            let mut tile = [to_quarters(simd, sums[0][0]); HEIGHT];
            unrolled!(pixel < HEIGHT => tile[pixel] = to_quarters(simd, sums[pixel][0]));

            let (steps, _) = self.taps.get(..len).unwrap_or_default().as_chunks();
            let stream_bytes = self.taps.len() * P::WEIGHT_BYTES / STREAMS;
            let Ahead { mut start, step } = self.ahead;
            let mut weights = self.panels[0];
            for taps in steps {
                if const { !P::IS_INTEGER } && step != 0 {
                    for stream in 0..STREAMS {
                        prefetch(start.wrapping_add(stream * stream_bytes));
                    }
                    start = start.wrapping_add(STEP_TAPS * step);
                }
                // SAFETY: the caller promises the windows, and the weights of these taps. Bytes
                // only come here with `sdot`.
                unsafe {
                    let inputs = load_inputs(windows, taps);
                    add_tap::<P, HEIGHT, 0>(&mut tile, &inputs, weights);
                    add_tap::<P, HEIGHT, 1>(&mut tile, &inputs, weights);
                    add_tap::<P, HEIGHT, 2>(&mut tile, &inputs, weights);
                    add_tap::<P, HEIGHT, 3>(&mut tile, &inputs, weights);
                    weights = weights.add(STEP_TAPS * P::WEIGHT_BYTES);
                }
            }
            unrolled!(pixel < HEIGHT => sums[pixel][0] = from_quarters(simd, tile[pixel]));
            STEP_TAPS * steps.len()
        } else {
            0
        }
    }
}

/// Adds the products of a step's tap number `LANE`.
///
/// # Safety
///
/// `step` points to the readable weights of a step. For bytes, the CPU has `sdot`.
#[cfg_attr(optimized, inline(always))]
unsafe fn add_tap<P: Product, const HEIGHT: usize, const LANE: i32>(
    tile: &mut [Quarters; HEIGHT],
    inputs: &[int32x4_t; HEIGHT],
    step: *const u8,
) {
    // SAFETY: the caller's promise.
    unrolled!(half < 2 => unsafe {
        let from = step.add((2 * LANE as usize + half) * P::WEIGHT_BYTES / 2);
        let weights = if const { P::WEIGHT_BYTES == VECTOR_BYTES } {
            [load(from), load(from.add(16))]
        } else if const { P::IS_INTEGER } {
            widen_pairs(load(from))
        } else {
            widen_f16(load(from))
        };
        unrolled!(pixel < HEIGHT => {
            let input = inputs[pixel];
            let sums = &mut tile[pixel].as_chunks_mut().0[half];
            if const { !P::IS_INTEGER } {
                unrolled!(part < 2 => sums[part] = fmla::<LANE>(sums[part], weights[part], input));
            } else if const { is_dense_bytes::<P>() } {
                unrolled!(part < 2 => sums[part] = sdot::<LANE>(sums[part], weights[part], input));
            } else {
                *sums = smlal::<LANE>(*sums, weights, input);
            }
        });
    });
}

#[target_feature(enable = "neon")]
#[inline]
fn fmla<const LANE: i32>(sum: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    vreinterpretq_s32_f32(vfmaq_laneq_f32::<LANE>(
        vreinterpretq_f32_s32(sum),
        vreinterpretq_f32_s32(weights),
        vreinterpretq_f32_s32(inputs),
    ))
}

/// The intrinsic is not stable.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot<const LANE: i32>(mut sum: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{lane}]",
            inout(vreg) sum,
            in(vreg) weights,
            in(vreg) inputs,
            lane = const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Multiplies a lane's two `i16` by the weights from [`widen_pairs`].
#[target_feature(enable = "neon")]
#[inline]
fn smlal<const LANE: i32>(sums: Half, weights: Half, inputs: int32x4_t) -> Half {
    let [mut low, mut high] = sums;
    let inputs = vreinterpretq_s16_s32(inputs);
    macro_rules! add {
        ($($half_lane:literal),*) => {{$(
            let weights = vreinterpretq_s16_s32(weights[$half_lane & 1]);
            low = vmlal_laneq_s16::<$half_lane>(low, vget_low_s16(weights), inputs);
            high = vmlal_high_laneq_s16::<$half_lane>(high, weights, inputs);
        )*}};
    }
    match LANE {
        0 => add!(0, 1),
        1 => add!(2, 3),
        2 => add!(4, 5),
        _ => add!(6, 7),
    }
    [low, high]
}

/// The first of each channel's two weights as `i16`, and the second.
#[target_feature(enable = "neon")]
#[inline]
fn widen_pairs(pairs: int32x4_t) -> Half {
    let pairs = vreinterpretq_s16_s32(pairs);
    [
        vreinterpretq_s32_s16(vshrq_n_s16::<8>(vshlq_n_s16::<8>(pairs))),
        vreinterpretq_s32_s16(vshrq_n_s16::<8>(pairs)),
    ]
}

/// The second result replaces the operand, since a tile has no third register to spare.
#[inline]
fn widen_f16(halves: int32x4_t) -> Half {
    let (low, high);
    // SAFETY: the instructions touch only these registers.
    unsafe {
        asm!(
            "fcvtl {0:v}.4s, {1:v}.4h",
            "fcvtl2 {1:v}.4s, {1:v}.8h",
            out(vreg) low,
            inout(vreg) halves => high,
            options(pure, nomem, nostack),
        );
    }
    [low, high]
}
