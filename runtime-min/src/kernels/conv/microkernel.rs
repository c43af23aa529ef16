//! The innermost loop of a convolution: the sums of one tile, over all taps.

use core::marker::PhantomData;
use core::ops::Range;

use super::product::{FastPath, Product, broadcast};
use crate::kernels::prefetch::prefetch;
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{Registers, Simd};

/// The taps that one word of [`PanelGroup::slow_taps`] has a bit for.
pub(super) const TAPS_PER_MASK: usize = 64;

/// `WIDTH` neighbouring panels of a layer, and the input that they read.
pub(super) struct PanelGroup<'a, P, const WIDTH: usize> {
    pub taps: &'a [u32],
    /// For a layer with a single pixel, a bit for each tap that is set unless its input can take
    /// the [`FastPath`]. It covers at most the first [`PRODUCT_BLOCK`] taps. Otherwise it is empty.
    pub slow_taps: &'a [u64],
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
    ///
    /// # Safety
    ///
    /// The panels and their headers are readable. So is what each tap of each panel reads of each
    /// of those windows.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn sums<S: Simd, const HEIGHT: usize>(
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
        if const { HEIGHT == 1 && P::FAST_PATH.is_faster_on::<S>() } {
            // First the taps that have masks. In a function of their own, LLVM would move the sums
            // between registers at each tap.
            for (first, &mask) in (0..).step_by(TAPS_PER_MASK).zip(self.slow_taps) {
                let mut slow = mask;
                while slow != 0 {
                    let tap = self.tap(first + slow.trailing_zeros() as usize);
                    // SAFETY: the caller promises that the panels and the window are readable.
                    unsafe { self.add_tap(simd, &mut sums, &windows, tap) };
                    slow &= slow - 1;
                }
                // The other fast path has nothing to add.
                if const { matches!(P::FAST_PATH, FastPath::SmallBytes) } {
                    let bits_past_end = (first + TAPS_PER_MASK).saturating_sub(self.taps.len());
                    let mut fast = !mask & (u64::MAX >> bits_past_end);
                    while fast != 0 {
                        let tap = self.tap(first + fast.trailing_zeros() as usize);
                        // SAFETY: as above, and this fast path is only for dense layers of bytes.
                        unsafe { self.add_small_tap(simd, &mut sums[0], windows[0], tap) };
                        fast &= fast - 1;
                    }
                }
            }
            taps_done = TAPS_PER_MASK * self.slow_taps.len();
        }

        // A long sum of floats drifts, so each block of taps starts afresh. Integers are exact, and
        // are a single block.
        let first_len = if P::IS_INTEGER {
            self.taps.len()
        } else {
            self.taps.len().min(PRODUCT_BLOCK)
        };
        // SAFETY: the caller promises that the panels and the windows are readable.
        unsafe { self.add_taps(simd, &mut sums, &windows, taps_done..first_len) };
        if const { !P::IS_INTEGER } && first_len < self.taps.len() {
            // SAFETY: as above.
            return unsafe { self.with_later_blocks(simd, sums, windows) };
        }
        sums
    }

    /// `totals`, which are of the first block of taps, plus the sums of each later block. As a
    /// function of its own, it costs the usual layer no registers.
    ///
    /// # Safety
    ///
    /// The panels are readable, and so is what each tap of each panel reads of each window.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn with_later_blocks<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        mut totals: [[S::Vector; WIDTH]; HEIGHT],
        windows: [*const u8; HEIGHT],
    ) -> [[S::Vector; WIDTH]; HEIGHT] {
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
                totals
            },
        )
    }

    /// Adds the products of the taps with these `indices`.
    ///
    /// # Safety
    ///
    /// The panels are readable, and so is what each tap of each panel reads of each window.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_taps<S: Simd, const HEIGHT: usize>(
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

    #[cfg_attr(optimized, inline(always))]
    fn tap(&self, index: usize) -> Tap {
        Tap {
            input: self.taps[index] as usize,
            weights: index * P::WEIGHT_BYTES,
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
    /// The tap has a readable vector in each panel, and four readable bytes in the window.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_small_tap<S: Simd>(
        &self,
        simd: S,
        sums: &mut [S::Vector; WIDTH],
        window: *const u8,
        tap: Tap,
    ) {
        // SAFETY: the caller promises that both are readable.
        unsafe {
            let input = broadcast(simd, window.add(tap.input));
            unrolled!(panel < WIDTH => {
                let weights = simd.load(self.panels[panel].add(tap.weights));
                sums[panel] = simd.dot_small_quads(sums[panel], input, weights);
            });
        }
    }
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

/// A word of [`PanelGroup::slow_taps`], for up to 64 `taps` that each lie past the one before.
///
/// # Safety
///
/// `input` is readable up to four bytes past the furthest tap.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn slow_tap_mask<P: Product>(input: *const u8, taps: &[u32]) -> u64 {
    let is_slow = |bytes: u32| u32::from(!P::FAST_PATH.applies(bytes));
    let is_contiguous = taps.len() == 64 && taps[63].checked_sub(taps[0]) == Some(4 * 63);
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
