//! The innermost loop of a convolution: the sums of one tile, over all taps.

use core::marker::PhantomData;
use core::ops::Range;

use super::fast_taps::{TAPS_PER_MASK, WeightMask};
use super::product::{FastPath, Product, broadcast};
use crate::kernels::prefetch::prefetch;
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{Registers, Simd};

/// `WIDTH` neighbouring panels of a layer, and the input that they read.
pub(super) struct PanelGroup<'a, P, const WIDTH: usize> {
    pub taps: &'a [u32],
    /// The [masks](super::fast_taps) of the tile's input. The taps that they do not cover are slow.
    pub slow_inputs: &'a [u64],
    /// The same for the weights, which only count beside slow inputs.
    pub slow_weights: &'a [WeightMask],
    pub input: *const u8,
    pub headers: [*const u8; WIDTH],
    pub panels: [*const u8; WIDTH],
    pub ahead: Ahead,
    pub product: PhantomData<P>,
}

/// The places in each panel from which weights are asked for at once. Memory serves several pages
/// faster than one.
pub(super) const STREAMS: usize = 4;

/// Weights that a tile asks the cache for as it goes, so that later tiles do not wait for memory.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub start: *const u8,
    /// The bytes of each stream for each tap. It asks for nothing if this is 0.
    /// Any other step also says that the taps are consecutive from 0, as in a matrix product.
    pub step: usize,
}

impl Ahead {
    pub const NONE: Self = Self {
        start: core::ptr::null(),
        step: 0,
    };
}

/// Where the two factors of a product are, in bytes.
#[derive(Clone, Copy)]
struct Tap {
    /// From the start of a window.
    input: usize,
    /// From the start of a panel.
    weights: usize,
}

impl<P: Product, const WIDTH: usize> PanelGroup<'_, P, WIDTH> {
    /// The bias plus all products, for the `HEIGHT` windows that start at `offsets` from the input.
    /// With `HALF`, the second half of each panel is zero, and the sum has to be a single block.
    ///
    /// # Safety
    ///
    /// The panels and their headers are readable. So is what each tap of each panel reads of each
    /// of those windows. `slow_weights` are for these taps.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn sums<S: Simd, const HEIGHT: usize, const HALF: bool>(
        &self,
        simd: S,
        offsets: &[u32],
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
        let windows: [_; HEIGHT] =
            core::array::from_fn(|pixel| self.input.wrapping_add(offsets[pixel] as usize));
        #[cfg(arm32_neon)]
        // SAFETY: the caller's promise.
        if let Some(sums) = unsafe { self.neon32_sums(simd, &windows) } {
            return sums;
        }
        let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
        for (panel, header) in self.headers.into_iter().enumerate() {
            // SAFETY: the caller promises that the header is readable. It starts with the bias.
            let bias = unsafe { simd.load(header) };
            unrolled!(pixel < HEIGHT => sums[pixel][panel] = bias);
        }

        let mut taps_done = 0;
        if const { HEIGHT == 1 && P::FAST_PATH.is_faster_on::<S>() || sorts_tiles::<S, P>() } {
            // First the taps that have masks. In a function of their own, LLVM would move the sums
            // between registers at each tap.
            for (slow_inputs, weights) in self.slow_inputs.iter().zip(self.slow_weights) {
                let mut slow = slow_inputs & weights.slow;
                let mut fast = weights.all & !slow;
                let take_tap = |mask: &mut u64| {
                    let index = taps_done + mask.trailing_zeros() as usize;
                    *mask &= *mask - 1;
                    Tap {
                        // SAFETY: the masks of the weights have bits only for the layer's taps.
                        input: unsafe { *self.taps.get_unchecked(index) } as usize,
                        weights: index * P::WEIGHT_BYTES,
                    }
                };
                while slow != 0 {
                    // SAFETY: the caller promises that the panels and the windows are readable.
                    unsafe { self.add_tap(simd, &mut sums, &windows, take_tap(&mut slow)) };
                }
                // The other fast path has nothing to add.
                while const { matches!(P::FAST_PATH, FastPath::SmallBytes) } && fast != 0 {
                    // SAFETY: as above, and this fast path is only for dense layers of bytes.
                    unsafe { self.add_small_tap(simd, &mut sums, &windows, take_tap(&mut fast)) };
                }
                taps_done += TAPS_PER_MASK;
            }
            if taps_done >= self.taps.len() {
                if const { HALF } {
                    unrolled!(pixel < HEIGHT => sums[pixel][0] = simd.first_half(sums[pixel][0]));
                }
                return sums;
            }
        }

        // A long sum of floats drifts, so each block of taps starts afresh. Integers are exact, and
        // are a single block.
        let first_len = if P::IS_INTEGER {
            self.taps.len()
        } else {
            self.taps.len().min(PRODUCT_BLOCK)
        };
        #[cfg(arm_vectors)]
        if taps_done == 0 {
            // SAFETY: the caller promises that the panels and the windows are readable.
            taps_done =
                unsafe { self.add_steps::<S, HEIGHT, HALF>(simd, &mut sums, &windows, first_len) };
        }
        // SAFETY: the caller promises that the panels and the windows are readable.
        unsafe { self.add_taps(simd, &mut sums, &windows, taps_done..first_len) };
        if const { HALF } {
            unrolled!(pixel < HEIGHT => sums[pixel][0] = simd.first_half(sums[pixel][0]));
        } else if const { !P::IS_INTEGER } && first_len < self.taps.len() {
            // A copy, since a reference would keep `sums` out of registers.
            let mut totals = sums;
            // SAFETY: as above.
            unsafe { self.add_later_blocks(simd, &mut totals, windows) };
            unrolled!(pixel < HEIGHT => sums[pixel] = totals[pixel]);
        }
        sums
    }

    /// Adds the sums of each later block of taps to the `totals` of the first. As a
    /// function of its own, it costs the usual layer no registers.
    ///
    /// # Safety
    ///
    /// The panels are readable, and so is what each tap of each panel reads of each window.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_later_blocks<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        totals: &mut [[S::Vector; WIDTH]; HEIGHT],
        windows: [*const u8; HEIGHT],
    ) {
        // A copy, since a reference would keep the caller's out of registers.
        let group = Self { ..*self };
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                let len = group.taps.len();
                for start in (PRODUCT_BLOCK..len).step_by(PRODUCT_BLOCK) {
                    let block = start..len.min(start + PRODUCT_BLOCK);
                    let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
                    // SAFETY: the caller promises that the panels and the windows are readable.
                    unsafe { group.add_taps(simd, &mut sums, &windows, block) };
                    add_vectors(simd, totals.as_flattened_mut(), { sums }.as_flattened());
                }
            },
        );
    }

    /// Adds the products of the taps with these `indices`.
    ///
    /// # Safety
    ///
    /// The panels are readable, and so is what each tap of each panel reads of each window.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn add_taps<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        windows: &[*const u8; HEIGHT],
        indices: Range<usize>,
    ) {
        let mut weights = indices.start * P::WEIGHT_BYTES;
        let mut taps = self.taps.get(indices.clone()).unwrap_or_default();
        if const { prefetches::<S, P>() && HEIGHT > 1 } && self.ahead.step != 0 {
            let Ahead { start, step } = self.ahead;
            let mut ahead = start.wrapping_add(indices.start * step);
            let stream_bytes = self.taps.len() * P::WEIGHT_BYTES / STREAMS;
            let mut input = indices.start * P::TAP_BYTES;
            let fours;
            (fours, taps) = taps.as_chunks::<4>();
            for _ in fours {
                for stream in 0..STREAMS * WIDTH {
                    prefetch(ahead.wrapping_add(stream * stream_bytes));
                }
                ahead = ahead.wrapping_add(4 * step);
                unrolled!(_tap < 4 => {
                    // SAFETY: the caller promises that the panels and the windows are readable, and
                    // with a step, the taps are consecutive from 0.
                    unsafe { self.add_tap(simd, sums, windows, Tap { input, weights }) };
                    input += P::TAP_BYTES;
                    weights += P::WEIGHT_BYTES;
                });
            }
        }
        for &input in taps {
            let input = input as usize;
            // SAFETY: the caller promises that the panels and the windows are readable.
            unsafe { self.add_tap(simd, sums, windows, Tap { input, weights }) };
            weights += P::WEIGHT_BYTES;
        }
    }

    /// Adds the products of one tap.
    ///
    /// # Safety
    ///
    /// The tap's weights are readable in each panel, and its input for each panel in each window.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_tap<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        windows: &[*const u8; HEIGHT],
        tap: Tap,
    ) {
        if const { P::IS_INTEGER && HEIGHT * WIDTH == 24 } {
            // LLVM loads the inputs of all pixels first here. Beside those and the sums, there is a
            // register for only one panel's weights at a time.
            for (panel, start) in self.panels.into_iter().enumerate() {
                // SAFETY: the caller promises that these weights and inputs are readable.
                unsafe {
                    let weights = P::load(simd, start.add(tap.weights));
                    let weights = P::unpack(simd, weights);
                    for pixel in 0..HEIGHT {
                        let sum = sums[pixel][panel];
                        let input = windows[pixel].add(tap.input + panel * P::PANEL_STEP);
                        sums[pixel][panel] = P::accumulate(simd, sum, input, weights);
                    }
                }
            }
            return;
        }
        let mut weights = [P::unpack(simd, simd.splat(0)); WIDTH];
        for (weights, panel) in weights.iter_mut().zip(self.panels) {
            // SAFETY: the caller promises that these weights are readable.
            *weights = P::unpack(simd, unsafe { P::load(simd, panel.add(tap.weights)) });
        }
        for pixel in 0..HEIGHT {
            for panel in 0..WIDTH {
                let sum = sums[pixel][panel];
                // SAFETY: the caller promises that this input is readable.
                sums[pixel][panel] = unsafe {
                    let input = windows[pixel].add(tap.input + panel * P::PANEL_STEP);
                    P::accumulate(simd, sum, input, weights[panel])
                };
            }
        }
    }

    /// Adds the products of one tap by [`FastPath::SmallBytes`].
    ///
    /// # Safety
    ///
    /// The tap has a readable vector in each panel, and four readable bytes in each window.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_small_tap<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        windows: &[*const u8; HEIGHT],
        tap: Tap,
    ) {
        // SAFETY: the caller promises that both are readable.
        each_panel!(panel < WIDTH => unsafe {
            let weights = simd.load(self.panels[panel].add(tap.weights));
            unrolled!(pixel < HEIGHT => {
                let input = broadcast(simd, windows[pixel].add(tap.input));
                sums[pixel][panel] = simd.dot_small_quads(sums[pixel][panel], input, weights);
            });
        });
    }
}

/// Whether tiles of several pixels have [masks](super::fast_taps).
pub(super) const fn sorts_tiles<S: Simd, P: Product>() -> bool {
    S::SORTS_QUADS && matches!(P::FAST_PATH, FastPath::SmallBytes)
}

/// Whether tiles have a second loop, which asks for the weights [`Ahead`].
pub(super) const fn prefetches<S: Simd, P: Product>() -> bool {
    let has_instruction =
        cfg!(any(x86_vectors, arm_vectors)) && !matches!(S::REGISTERS, Registers::Unknown);
    has_instruction && !P::IS_INTEGER && !P::IS_DEPTHWISE
}

/// A function of its own, which keeps `totals` out of the inner loop's registers.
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
