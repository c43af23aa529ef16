//! Finds the taps that can take a product's [`FastPath`](super::product::FastPath).
//!
//! A branch on each tap could not be predicted. So the taps are sorted into *masks* first, with a
//! bit that is set for each slow one. A tile of bytes is only slow at a tap where both its inputs
//! and its weights are large.

use core::mem::MaybeUninit;

use super::checked::{CheckedConv, are_consecutive};
use super::epilogue::Epilogue;
use super::pixels::{MAX_RUN, Pixels};
use super::product::Product;
use crate::simd::{LANES, Simd, VECTOR_BYTES};

pub(super) const TAPS_PER_MASK: usize = 64;

/// For a pixel, a tile or a panel. Later taps are slow.
pub(super) const MAX_MASKS: usize = 32;

/// The pixels that share masks.
pub(super) const TILE_HEIGHT: usize = 4;

/// For all tiles of a run. A run with more than half of [`MAX_MASKS`] is half as long.
pub(super) const RUN_MASKS: usize = MAX_RUN / TILE_HEIGHT * MAX_MASKS / 2;

/// The mask of some weights.
#[derive(Clone, Copy)]
pub(super) struct WeightMask {
    /// Some of `all`.
    pub slow: u64,
    /// A bit for each tap that the layer has there.
    pub all: u64,
}

impl<P: Product, E: Epilogue> CheckedConv<'_, P, E> {
    /// For each pixel, tile or panel.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn mask_count(&self) -> usize {
        self.taps.len().div_ceil(TAPS_PER_MASK).min(MAX_MASKS)
    }

    /// Fills in masks by which all weights are slow, and returns those.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn unsorted_weights<'m>(
        &self,
        masks: &'m mut [MaybeUninit<WeightMask>; MAX_MASKS],
    ) -> &'m mut [WeightMask] {
        let masks = &mut masks[..self.mask_count()];
        for (mask, taps) in masks.iter_mut().zip(self.taps.chunks(TAPS_PER_MASK)) {
            let all = u64::MAX >> (TAPS_PER_MASK - taps.len());
            mask.write(WeightMask { slow: all, all });
        }
        // SAFETY: there are taps for each of these masks.
        unsafe { masks.assume_init_mut() }
    }

    /// Sorts the weights of a panel of bytes.
    ///
    /// # Safety
    ///
    /// It is one of the layer's panels, and the `masks` are from [`Self::unsorted_weights`].
    #[cfg_attr(optimized, inline(always))]
    pub(super) unsafe fn sort_weights<S: Simd>(
        &self,
        simd: S,
        panel: usize,
        masks: &mut [WeightMask],
    ) {
        let mut next_weights = self.panel(panel);
        for mask in masks {
            for tap in 0..mask.all.trailing_ones() {
                // SAFETY: `CheckedConv::new` checked a vector for each tap of the panel.
                let is_fast = !simd.has_large_weights(unsafe { simd.load(next_weights) });
                mask.slow ^= u64::from(is_fast) << tap;
                next_weights = next_weights.wrapping_add(VECTOR_BYTES);
            }
        }
    }

    /// Fills in the masks of the input bytes of each tile of a run, and returns those.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn sort_inputs<'m, S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        masks: &'m mut [u64; RUN_MASKS],
    ) -> &'m [u64] {
        let mask_count = self.mask_count();
        let tile_count = pixels.len.div_ceil(TILE_HEIGHT);
        let tiles = &pixels.input.as_chunks::<TILE_HEIGHT>().0[..tile_count];
        let masks = &mut masks[..tile_count * mask_count];
        masks.fill(0);
        let input = self.input;
        let readable = self.layer.input.span(self.layer.pixels, self.window_bytes);
        for (word, taps) in self.taps.chunks(TAPS_PER_MASK).take(mask_count).enumerate() {
            // One load covers up to a vector of taps that touch.
            let stretches = taps.chunk_by(|tap, next| tap.checked_add(4) == Some(*next));
            let mut bit = 0;
            for taps in stretches.flat_map(|stretch| stretch.chunks(LANES)) {
                let own_lanes = u16::MAX >> (LANES - taps.len());
                let start = taps[0] as usize;
                for (tile, windows) in tiles.iter().enumerate() {
                    let furthest = windows.iter().copied().fold(0, u32::max) as usize;
                    let mut large = own_lanes;
                    if furthest + start + VECTOR_BYTES <= readable {
                        let mut inputs = [simd.splat(0); TILE_HEIGHT];
                        unrolled!(pixel < TILE_HEIGHT => {
                            let offset = windows[pixel] as usize + start;
                            // SAFETY: it ends within the bytes that `CheckedConv::new` checked.
                            inputs[pixel] = unsafe { simd.load(input.add(offset)) };
                        });
                        large &= simd.large_inputs(inputs);
                    }
                    masks[tile * mask_count + word] |= u64::from(large) << bit;
                }
                bit += taps.len();
            }
        }
        masks
    }
}

/// The mask of a single pixel's input, for up to 64 `taps`.
///
/// # Safety
///
/// `input` is readable up to four bytes past the furthest tap.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn pixel_mask<P: Product>(input: *const u8, taps: &[u32]) -> u64 {
    let is_slow = |bytes: u32| u32::from(!P::FAST_PATH.applies(bytes));
    let is_contiguous = taps.len() == 64 && are_consecutive(taps);
    if is_contiguous {
        // One read of all the taps lets LLVM test them as vectors.
        // SAFETY: it ends four bytes past the last tap, as far as the caller promises.
        let halves = unsafe {
            let first = input.add(taps[0] as usize);
            first.cast::<[[u32; 32]; 2]>().read_unaligned()
        };
        let mut masks = [0; 2];
        unrolled!(half < 2 => for (index, &bytes) in halves[half].iter().enumerate() {
            masks[half] |= is_slow(bytes) << index;
        });
        let [low, high] = masks;
        return u64::from(high) << 32 | u64::from(low);
    }
    let mut mask = 0;
    for &tap in taps.iter().rev() {
        // SAFETY: the caller promises four readable bytes at each tap.
        let bytes = unsafe { input.add(tap as usize).cast::<u32>().read_unaligned() };
        mask = 2 * mask + u64::from(is_slow(bytes));
    }
    mask
}
