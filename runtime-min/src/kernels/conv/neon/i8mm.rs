//! Dense layers of bytes by `smmla`, which multiplies two pixels by two channels over two taps.
//!
//! It wants a channel's weights for both taps side by side. The other instructions do not, so a
//! panel is rearranged on the stack, once for a run of pixels.

use core::arch::aarch64::*;
use core::arch::asm;
use core::mem::MaybeUninit;

use super::{Quarters, STEP_TAPS, from_quarters, is_dense_bytes, load, load_inputs, to_quarters};
use crate::kernels::conv::checked::CheckedConv;
use crate::kernels::conv::epilogue::{Destination, Epilogue};
use crate::kernels::conv::microkernel::PanelGroup;
use crate::kernels::conv::pixels::Pixels;
use crate::kernels::conv::product::Product;
use crate::simd::{Simd, VECTOR_BYTES};

/// The pixels of a tile, in pairs.
const PAIRS: usize = 3;
const HEIGHT: usize = 2 * PAIRS;

/// With fewer steps or pixels, rearranging the sums and the weights takes longer than it saves.
const MIN_STEPS: usize = 2;
const MIN_PIXELS: usize = 3 * HEIGHT;

/// These take 40 KiB of stack.
const MAX_STEPS: usize = 160;

/// For each two taps of a step, a register for each two channels.
type PairedStep = [[int32x4_t; 8]; 2];

impl<P: Product, E: Epilogue> CheckedConv<'_, P, E> {
    /// Computes one `panel` for all `pixels`, if `smmla` can and that pays. Returns whether it did.
    #[cfg_attr(optimized, inline(always))]
    pub(in crate::kernels::conv) fn compute_with_i8mm<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        panel: usize,
    ) -> bool {
        if const { S::HAS_SDOT && is_dense_bytes::<P>() && CAPACITY > 1 }
            && simd.has_i8mm()
            && (MIN_STEPS..=MAX_STEPS).contains(&(self.taps.len() / STEP_TAPS))
            && pixels.len >= MIN_PIXELS
            && self.layer.epilogue.can_finish_in_registers()
        {
            simd.enter(
                #[cfg_attr(optimized, inline(always))]
                // SAFETY: the CPU has the extension.
                || unsafe { self.compute_paired(simd, pixels, panel) },
            );
            return true;
        }
        false
    }

    /// # Safety
    ///
    /// The CPU has `i8mm`, and the layer is a dense one of bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute_paired<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        panel: usize,
    ) {
        // Local copies, since LLVM has to assume that a tile's stores change the originals.
        let group = self.panel_group::<1>(panel);
        let epilogue = self.layer.epilogue;
        let destination = self.destination(panel);

        let mut room = [const { MaybeUninit::uninit() }; MAX_STEPS];
        let room = &mut room[..self.taps.len() / STEP_TAPS];
        // SAFETY: `CheckedConv::new` checked the panel and its header.
        let (weights, constants) = unsafe {
            let weights = pair_weights(group.panels[0], room);
            (weights, epilogue.prepare(simd, group.headers))
        };
        for first in (0..pixels.len).step_by(HEIGHT) {
            let tile = first..first + HEIGHT;
            let to = Destination {
                output_offsets: &pixels.output[tile.clone()],
                residual_offsets: &pixels.residual[tile.clone()],
                zero_point_sums: &pixels.zero_point_sums[tile.clone()],
                ..destination
            };
            // SAFETY: at every pixel, `CheckedConv::new` checked the window, all channels of the
            // output and whole panels of the residual.
            unsafe {
                let sums = tile_sums(simd, &group, weights, &pixels.input[tile]);
                epilogue.finish_in_registers::<S, HEIGHT, 1, false>(simd, &constants, sums, to);
            }
        }
    }
}

/// Fills `room` with the first steps of a `panel`.
///
/// # Safety
///
/// The panel has that many readable steps.
#[cfg_attr(optimized, inline(always))]
unsafe fn pair_weights(panel: *const u8, room: &mut [MaybeUninit<PairedStep>]) -> &[PairedStep] {
    // SAFETY: the caller's promise, and the loop writes every step.
    unsafe {
        for (step, slot) in room.iter_mut().enumerate() {
            let mut paired = [[vdupq_n_s32(0); 8]; 2];
            unrolled!(half < 2 => unrolled!(quarter < 4 => {
                let tap = STEP_TAPS * step + 2 * half;
                let from = panel.add(tap * VECTOR_BYTES + 16 * quarter);
                let first = load(from);
                let second = load(from.add(VECTOR_BYTES));
                paired[half][2 * quarter] = vzip1q_s32(first, second);
                paired[half][2 * quarter + 1] = vzip2q_s32(first, second);
            }));
            slot.write(paired);
        }
        room.assume_init_ref()
    }
}

/// [`PanelGroup::sums`], with the `weights` of the group's whole steps.
///
/// # Safety
///
/// As for that function, and the CPU has `i8mm`.
#[cfg_attr(optimized, inline(always))]
unsafe fn tile_sums<S: Simd, P: Product>(
    simd: S,
    group: &PanelGroup<'_, P, 1>,
    weights: &[PairedStep],
    offsets: &[u32],
) -> [[S::Vector; 1]; HEIGHT] {
    let windows = core::array::from_fn(|pixel| group.input.wrapping_add(offsets[pixel] as usize));
    // SAFETY: the caller's promise.
    unsafe {
        // A register has two channels of one pixel, and then the same of the next.
        let bias = to_quarters(simd, simd.load(group.headers[0]));
        let mut blocks = [[bias[0]; 8]; PAIRS];
        unrolled!(pair < PAIRS => unrolled!(quarter < 4 => {
            [blocks[pair][2 * quarter], blocks[pair][2 * quarter + 1]] =
                transpose(bias[quarter], bias[quarter]);
        }));

        for (taps, weights) in group.taps.as_chunks().0.iter().zip(weights) {
            let inputs = load_inputs::<HEIGHT>(&windows, taps);
            let mut pairs = [[inputs[0]; 2]; PAIRS];
            unrolled!(pair < PAIRS => pairs[pair] = transpose(inputs[2 * pair], inputs[2 * pair + 1]));
            unrolled!(half < 2 => unrolled!(column < 8 => unrolled!(pair < PAIRS => {
                let block = &mut blocks[pair][column];
                *block = smmla(*block, pairs[pair][half], weights[half][column]);
            })));
        }

        let mut tile: [Quarters; HEIGHT] = [bias; HEIGHT];
        unrolled!(pair < PAIRS => unrolled!(quarter < 4 => {
            [tile[2 * pair][quarter], tile[2 * pair + 1][quarter]] =
                transpose(blocks[pair][2 * quarter], blocks[pair][2 * quarter + 1]);
        }));
        let mut sums = [[simd.splat(0)]; HEIGHT];
        unrolled!(pixel < HEIGHT => sums[pixel] = [from_quarters(simd, tile[pixel])]);
        let rest = STEP_TAPS * weights.len()..group.taps.len();
        group.add_taps(simd, &mut sums, &windows, rest);
        sums
    }
}

/// The lower halves of two registers, and their upper halves. For the intrinsics, LLVM takes an
/// instruction and some registers more.
#[inline]
fn transpose(a: int32x4_t, b: int32x4_t) -> [int32x4_t; 2] {
    let (lower, upper);
    // SAFETY: the instructions touch only these registers.
    unsafe {
        asm!(
            "zip1 {0:v}.2d, {1:v}.2d, {2:v}.2d",
            "zip2 {2:v}.2d, {1:v}.2d, {2:v}.2d",
            out(vreg) lower,
            in(vreg) a,
            inout(vreg) b => upper,
            options(nomem, nostack, preserves_flags),
        );
    }
    [lower, upper]
}

/// The intrinsic is not stable. With a target feature in place of the directive, every kernel
/// would be compiled once more.
///
/// # Safety
///
/// The CPU has `i8mm`.
#[cfg_attr(optimized, inline(always))]
unsafe fn smmla(mut sums: int32x4_t, pixels: int32x4_t, channels: int32x4_t) -> int32x4_t {
    // SAFETY: the caller's promise, and the instruction touches only these registers.
    unsafe {
        asm!(
            ".arch_extension i8mm",
            "smmla {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) pixels,
            in(vreg) channels,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}
