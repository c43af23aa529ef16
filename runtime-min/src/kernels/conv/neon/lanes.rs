//! The sums of a tile by multiplications that pick their input from a lane.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Quarters, STEP_TAPS, from_quarters, is_dense_bytes, load, load_inputs, to_quarters};
use crate::kernels::conv::microkernel::{Ahead, PanelGroup, STREAMS};
use crate::kernels::conv::product::{DenseFloats, Product};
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
    /// that. Returns how many taps it took. With `HALF`, it leaves out the panel's second half.
    ///
    /// # Safety
    ///
    /// The panels are readable, and so is what each tap reads of each window.
    #[cfg_attr(optimized, inline(always))]
    pub(in crate::kernels::conv) unsafe fn add_steps<
        S: Simd,
        const HEIGHT: usize,
        const HALF: bool,
    >(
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
                    add_step::<P, HEIGHT, HALF>(&mut tile, &load_inputs(windows, taps), weights);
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

/// [`PanelGroup::add_steps`] for `rows` of `len` consecutive floats, and a `panel` of their weights.
///
/// # Safety
///
/// Those are readable.
#[cfg_attr(optimized, inline(always))]
pub(in crate::kernels::conv) unsafe fn add_row_steps<
    S: Simd,
    const HEIGHT: usize,
    const WIDTH: usize,
>(
    simd: S,
    sums: &mut [[S::Vector; WIDTH]; HEIGHT],
    rows: &[*const u8; HEIGHT],
    panel: *const u8,
    len: usize,
) -> usize {
    if const { S::IS_NEON && WIDTH == 1 } {
        let mut tile = [to_quarters(simd, sums[0][0]); HEIGHT];
        unrolled!(row < HEIGHT => tile[row] = to_quarters(simd, sums[row][0]));
        let steps = len / STEP_TAPS;
        for step in 0..steps {
            let first = STEP_TAPS * step;
            // SAFETY: the caller promises these floats and their weights.
            unsafe {
                let mut inputs = [tile[0][0]; HEIGHT];
                unrolled!(row < HEIGHT => inputs[row] = load(rows[row].add(4 * first)));
                add_step::<DenseFloats, HEIGHT, false>(
                    &mut tile,
                    &inputs,
                    panel.add(first * VECTOR_BYTES),
                );
            }
        }
        unrolled!(row < HEIGHT => sums[row][0] = from_quarters(simd, tile[row]));
        STEP_TAPS * steps
    } else {
        0
    }
}

/// # Safety
///
/// `weights` points to the readable weights of a step. For bytes, the CPU has `sdot`.
#[cfg_attr(optimized, inline(always))]
unsafe fn add_step<P: Product, const HEIGHT: usize, const HALF: bool>(
    tile: &mut [Quarters; HEIGHT],
    inputs: &[int32x4_t; HEIGHT],
    weights: *const u8,
) {
    // SAFETY: the caller's promise.
    unsafe {
        add_tap::<P, HEIGHT, HALF, 0>(tile, inputs, weights);
        add_tap::<P, HEIGHT, HALF, 1>(tile, inputs, weights);
        add_tap::<P, HEIGHT, HALF, 2>(tile, inputs, weights);
        add_tap::<P, HEIGHT, HALF, 3>(tile, inputs, weights);
    }
}

/// Adds the products of a step's tap number `LANE`.
///
/// # Safety
///
/// As for [`add_step`].
#[cfg_attr(optimized, inline(always))]
unsafe fn add_tap<P: Product, const HEIGHT: usize, const HALF: bool, const LANE: i32>(
    tile: &mut [Quarters; HEIGHT],
    inputs: &[int32x4_t; HEIGHT],
    step: *const u8,
) {
    // SAFETY: the caller's promise.
    unrolled!(half < if HALF { 1 } else { 2 } => unsafe {
        let from = step.add((2 * LANE as usize + half) * P::WEIGHT_BYTES / 2);
        let weights = if const { P::WEIGHT_BYTES == VECTOR_BYTES } {
            [load(from), load(from.add(16))]
        } else if const { P::IS_INTEGER } {
            widen_pairs(load(from))
        } else {
            widen_f16(load(from))
        };
        unrolled!(part < 2 => unrolled!(pixel < HEIGHT => {
            let input = inputs[pixel];
            let sums = &mut tile[pixel].as_chunks_mut().0[half];
            if const { !P::IS_INTEGER } {
                sums[part] = fmla::<LANE>(sums[part], weights[part], input);
            } else if const { is_dense_bytes::<P>() } {
                sums[part] = sdot::<LANE>(sums[part], weights[part], input);
            } else if part == 0 {
                *sums = smlal::<LANE, 0>(*sums, weights[0], input);
            } else {
                *sums = smlal::<LANE, 1>(*sums, weights[1], input);
            }
        }));
    });
}

#[inline]
fn fmla<const LANE: i32>(mut sum: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "fmla {:v}.4s, {:v}.4s, {:v}.s[{lane}]",
            inout(vreg) sum,
            in(vreg) weights,
            in(vreg) inputs,
            lane = const LANE,
            options(nomem, nostack),
        );
    }
    sum
}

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
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Multiplies eight weights by the first or the second `i16` of a lane.
#[inline]
fn smlal<const LANE: i32, const PART: i32>(
    sums: Half,
    weights: int32x4_t,
    inputs: int32x4_t,
) -> Half {
    let [mut low, mut high] = sums;
    // SAFETY: the instructions touch only these registers.
    unsafe {
        asm!(
            "smlal {0:v}.4s, {2:v}.4h, {3:v}.h[{index}]",
            "smlal2 {1:v}.4s, {2:v}.8h, {3:v}.h[{index}]",
            inout(vreg) low,
            inout(vreg) high,
            in(vreg) weights,
            in(vreg_low16) inputs,
            index = const 2 * LANE + PART,
            options(nomem, nostack, preserves_flags),
        );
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
            options(nomem, nostack),
        );
    }
    [low, high]
}
