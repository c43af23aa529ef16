//! The innermost loop of a convolution: the sums of one tile, over all taps.

use core::marker::PhantomData;

use super::product::{Product, Shortcut};
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::Simd;

/// Some neighbouring panels of a layer, and the input that they read.
pub(super) struct Column<'a, P, const WIDTH: usize> {
    pub taps: &'a [u32],
    /// For a lone pixel, a bit for each of the first taps that says whether it has to do without the shortcut.
    /// They all lie in the first [`PRODUCT_BLOCK`].
    pub ordinary: &'a [u64],
    pub input: *const u8,
    pub headers: [*const u8; WIDTH],
    pub panels: [*const u8; WIDTH],
    pub product: PhantomData<P>,
}

/// Where the two factors of a product are, in bytes.
#[derive(Clone, Copy)]
struct Tap {
    /// From the start of a window.
    input: usize,
    /// From the start of a panel.
    weights: usize,
}

impl<P: Product, const WIDTH: usize> Column<'_, P, WIDTH> {
    /// The bias plus all products, for `HEIGHT` of the layer's window offsets.
    ///
    /// # Safety
    ///
    /// The panels and their headers are readable, and so is what each tap of each reads from `input` plus each offset.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn sums<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        offsets: &[u32],
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
        let windows: [_; HEIGHT] =
            core::array::from_fn(|pixel| self.input.wrapping_add(offsets[pixel] as usize));
        let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
        for (panel, header) in self.headers.into_iter().enumerate() {
            // SAFETY: the caller's promise; a header starts with the bias.
            let bias = unsafe { simd.load(header) };
            unrolled!(pixel < HEIGHT => sums[pixel][panel] = bias);
        }
        let mut unmasked = 0;
        if const { HEIGHT == 1 && P::SHORTCUT.gains::<S>() } {
            for (first, &mask) in (0..).step_by(64).zip(self.ordinary) {
                let mut left = mask;
                while left != 0 {
                    let tap = self.tap(first + left.trailing_zeros() as usize);
                    // SAFETY: the caller's promise.
                    unsafe { self.step(simd, &mut sums, &windows, tap) };
                    left &= left - 1;
                }
                if const { matches!(P::SHORTCUT, Shortcut::Small) } {
                    left = !mask & u64::MAX >> (first + 64).saturating_sub(self.taps.len());
                    while left != 0 {
                        let tap = self.tap(first + left.trailing_zeros() as usize);
                        // SAFETY: the caller's promise.
                        unsafe { self.small_step(simd, &mut sums[0], windows[0], tap) };
                        left &= left - 1;
                    }
                }
            }
            unmasked = 64 * self.ordinary.len();
        }
        let first_len = if P::IS_FLOAT {
            self.taps.len().min(PRODUCT_BLOCK)
        } else {
            self.taps.len()
        };
        let (first_block, mut later_taps) = self.taps.split_at(first_len);
        let mut block = first_block.get(unmasked..).unwrap_or_default();
        let mut weights = unmasked.min(first_len) * P::WEIGHT_BYTES;
        let mut totals = None;
        loop {
            for &input in block {
                // SAFETY: the caller's promise.
                unsafe {
                    self.step(
                        simd,
                        &mut sums,
                        &windows,
                        Tap {
                            input: input as usize,
                            weights,
                        },
                    )
                };
                weights += P::WEIGHT_BYTES;
            }
            if first_len == self.taps.len() {
                return sums;
            }
            let so_far = add_block(simd, &mut totals, &{ sums });
            if later_taps.is_empty() {
                return *so_far;
            }
            sums = [[simd.splat(0); WIDTH]; HEIGHT];
            (block, later_taps) = later_taps.split_at(later_taps.len().min(PRODUCT_BLOCK));
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn tap(&self, index: usize) -> Tap {
        Tap {
            input: self.taps[index] as usize,
            weights: index * P::WEIGHT_BYTES,
        }
    }

    /// # Safety
    ///
    /// As for [`Self::step`].
    #[cfg_attr(optimized, inline(always))]
    unsafe fn small_step<S: Simd>(
        &self,
        simd: S,
        sums: &mut [S::Vector; WIDTH],
        window: *const u8,
        tap: Tap,
    ) {
        // SAFETY: the caller's promise about the input, whose taps are four bytes; a panel has a vector for each.
        unsafe {
            let input = simd.splat(window.add(tap.input).cast::<i32>().read_unaligned());
            unrolled!(panel < WIDTH => sums[panel] = simd.dot_small_quads(sums[panel], input, simd.load(self.panels[panel].add(tap.weights))));
        }
    }

    /// Adds the products of one tap.
    ///
    /// # Safety
    ///
    /// As for [`Self::sums`], with the offsets added to make `windows`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn step<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        windows: &[*const u8; HEIGHT],
        tap: Tap,
    ) {
        let mut weights = [P::weights(simd, simd.splat(0)); WIDTH];
        for (weights, panel) in weights.iter_mut().zip(self.panels) {
            // SAFETY: a panel has a vector for each tap.
            *weights = P::weights(simd, unsafe { P::load(simd, panel.add(tap.weights)) });
        }
        for pixel in 0..HEIGHT {
            for panel in 0..WIDTH {
                // SAFETY: the caller's promise about the input.
                sums[pixel][panel] = unsafe {
                    P::accumulate(
                        simd,
                        sums[pixel][panel],
                        windows[pixel].add(tap.input + panel * P::PANEL_STEP),
                        weights[panel],
                    )
                };
            }
        }
    }
}

/// Adds the sums of a block of taps to those of the blocks before it. As a function of its own, it keeps the totals
/// out of the inner loop's registers.
#[cold]
#[inline(never)]
fn add_block<'a, S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    simd: S,
    totals: &'a mut Option<[[S::Vector; WIDTH]; HEIGHT]>,
    sums: &[[S::Vector; WIDTH]; HEIGHT],
) -> &'a [[S::Vector; WIDTH]; HEIGHT] {
    match totals {
        Some(totals) => {
            add_vectors(simd, totals.as_flattened_mut(), sums.as_flattened());
            totals
        }
        None => totals.insert(*sums),
    }
}

fn add_vectors<S: Simd>(simd: S, totals: &mut [S::Vector], sums: &[S::Vector]) {
    simd.enter(
        #[cfg_attr(optimized, inline(always))]
        || {
            for (total, &sum) in totals.iter_mut().zip(sums) {
                *total = simd.add_floats(*total, sum);
            }
        },
    );
}

/// A word of [`Column::ordinary`], for up to 64 `taps` that each lie past the one before.
///
/// # Safety
///
/// `input` is readable up to four bytes past the furthest tap.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn ordinary_taps<P: Product>(input: *const u8, taps: &[u32]) -> u64 {
    let is_ordinary = |bits: u32| u32::from(!P::SHORTCUT.applies(bits));
    if taps.len() == 64 && taps[63].checked_sub(taps[0]) == Some(4 * 63) {
        // SAFETY: the caller's promise. These taps touch, which lets LLVM read them as vectors.
        let halves = unsafe {
            input
                .add(taps[0] as usize)
                .cast::<[[u32; 32]; 2]>()
                .read_unaligned()
        };
        let mut masks = [0; 2];
        unrolled!(half < 2 => for (index, &bits) in halves[half].iter().enumerate() {
            masks[half] |= is_ordinary(bits) << index;
        });
        return u64::from(masks[1]) << 32 | u64::from(masks[0]);
    }
    // SAFETY: the caller's promise.
    let read = |tap: u32| unsafe { input.add(tap as usize).cast::<u32>().read_unaligned() };
    taps.iter()
        .rev()
        .fold(0, |mask, &tap| 2 * mask + u64::from(is_ordinary(read(tap))))
}
