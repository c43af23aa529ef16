//! The outer loops of a convolution: over runs of pixels, then groups of panels, then tiles.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Range;

use super::checked::CheckedConv;
use super::epilogue::{Destination, Epilogue};
use super::fast_taps::{MAX_MASKS, RUN_MASKS, TAPS_PER_MASK, TILE_HEIGHT, pixel_mask};
use super::microkernel::{Ahead, PanelGroup, STREAMS, prefetches, sorts_tiles};
use super::pixels::{MAX_RUN, Pixels, Runs};
use super::product::Product;
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{LANES, Registers, Simd, SimdTask, VECTOR_BYTES};

/// With more taps, the inputs of only half a run stay in the cache.
const MANY_TAPS: usize = MAX_MASKS / 2 * TAPS_PER_MASK;

/// With fewer, sorting a panel's weights takes longer than it saves.
const MIN_PIXELS_TO_SORT: usize = 24;

/// With fewer, going through masks takes longer than it saves.
const MIN_TAPS_TO_SORT: usize = 12;

/// The most panels in a tile.
pub(super) const WIDEST: usize = 4;

/// Four larger panels would not stay in the L2 cache from one tile to the next.
const LARGE_PANEL_BYTES: usize = 160 << 10;

impl<P: Product, E: Epilogue> SimdTask for CheckedConv<'_, P, E> {
    const USES_DOT: bool = P::IS_INTEGER;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let pixels = self.layer.pixels;
        if const { !P::IS_DEPTHWISE } && pixels.is_one_pixel() {
            self.compute_single_pixel(simd);
        } else {
            let compute = |part| self.compute_runs(simd, part);
            // SAFETY: a part is a range of pixels, and only those are written.
            unsafe { self.split_between_threads(pixels.count(), compute) };
        }
    }
}

impl<'a, P: Product, E: Epilogue> CheckedConv<'a, P, E> {
    /// A single pixel shares its loads of weights with no other, so it gains from the product's
    /// fast path.
    #[cfg_attr(optimized, inline(always))]
    fn compute_single_pixel<S: Simd>(self, simd: S) {
        const { assert!(MAX_MASKS * TAPS_PER_MASK <= PRODUCT_BLOCK) };
        let mut masks = [0; MAX_MASKS];
        let mask_count = if const { P::FAST_PATH.is_faster_on::<S>() } {
            self.mask_count()
        } else {
            0
        };
        let masks = &mut masks[..mask_count];
        for (mask, taps) in masks.iter_mut().zip(self.taps.chunks(TAPS_PER_MASK)) {
            // SAFETY: `CheckedConv::new` checked the furthest tap.
            *mask = unsafe { pixel_mask::<P>(self.input, taps) };
        }
        let masked = CheckedConv {
            slow_inputs: masks,
            ..self
        };
        let panel_count = self.panel_count();
        let compute = |groups: Range<usize>| {
            let panels = groups.start * WIDEST..panel_count.min(groups.end * WIDEST);
            masked.compute_panels(simd, &mut { Pixels::SINGLE }, panels);
        };
        // SAFETY: a part is a range of panels, and only their channels are written. The offsets of
        // the only pixel are 0.
        unsafe {
            masked.split_between_threads(panel_count.div_ceil(WIDEST), compute);
            masked.activate(simd, &Pixels::SINGLE);
        }
    }

    /// Computes a `part` of the layer's pixels, a run at a time.
    #[cfg_attr(optimized, inline(always))]
    fn compute_runs<S: Simd>(&self, simd: S, part: Range<usize>) {
        let wanted_len = if self.taps.len() > MANY_TAPS {
            MAX_RUN / 2
        } else {
            MAX_RUN
        };
        let mut runs = Runs::new(self.layer, part, wanted_len);
        let mut masks = [0; RUN_MASKS];
        while runs.advance(simd) {
            if const { sorts_tiles::<S, P>() } && self.taps.len() >= MIN_TAPS_TO_SORT {
                let slow_inputs = simd.enter(
                    #[cfg_attr(optimized, inline(always))]
                    || self.sort_inputs(simd, &runs.pixels, &mut masks),
                );
                let masked = CheckedConv {
                    slow_inputs,
                    ..*self
                };
                masked.compute_panels(simd, &mut runs.pixels, 0..self.panel_count());
            } else {
                self.compute_panels(simd, &mut runs.pixels, 0..self.panel_count());
            }
            // SAFETY: the offsets come from this layer's grids.
            unsafe { self.activate(simd, &runs.pixels) };
        }
    }

    /// Computes some of the layer's `panels` for some pixels, all but the activation.
    #[cfg_attr(optimized, inline(always))]
    fn compute_panels<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &mut Pixels<CAPACITY>,
        panels: Range<usize>,
    ) {
        let panel_count = self.panel_count();
        let max_width = if CAPACITY > 1 && self.panel_bytes > LARGE_PANEL_BYTES {
            2
        } else {
            panel_count
        };
        if const { E::ELEMENT_BYTES == 1 && !P::IS_DEPTHWISE }
            && self.layer.epilogue.has_zero_point_panel()
        {
            self.compute_zero_point_sums(simd, pixels, panel_count);
        }
        let mut panel = panels.start;
        while panel < panels.end {
            let max_width = max_width.min(panels.end - panel);
            panel += self.compute_widest_group(simd, pixels, panel, max_width);
        }
    }

    /// Computes up to `max_width` panels in the widest tiles that fit the registers, and returns
    /// how many it took. The conditions are `const`, so that only the tiles of this instruction set
    /// are compiled.
    #[cfg_attr(optimized, inline(always))]
    fn compute_widest_group<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        first_panel: usize,
        max_width: usize,
    ) -> usize {
        macro_rules! tiles {
            (width: $width:literal, height: $height:literal, short: $short:literal) => {
                if const { CAPACITY == 1 && P::FAST_PATH.is_faster_on::<S>() } {
                    tiles!($height, $short, $width, false, true)
                } else {
                    tiles!($height, $short, $width, false, false)
                }
            };
            (half, height: $height:literal) => {
                tiles!($height, $height, 1, true, false)
            };
            (sorted, half: $half:literal) => {
                tiles!(TILE_HEIGHT, TILE_HEIGHT, 1, $half, true)
            };
            ($($parameter:tt),*) => {
                self.compute_group::<S, $($parameter,)* _>(simd, pixels, first_panel)
            };
        }
        if const { matches!(S::REGISTERS, Registers::Unknown | Registers::Scant) } {
            if const { CAPACITY == 1 } {
                tiles!(width: 1, height: 1, short: 1)
            } else if const { P::IS_INTEGER && matches!(S::REGISTERS, Registers::Unknown) } {
                // The sums stay in memory, and unpacking the weights costs as much as a pixel.
                tiles!(width: 1, height: 8, short: 4)
            } else if const { P::IS_INTEGER || P::WEIGHT_BYTES < VECTOR_BYTES } {
                // Sharing the unpacked weights gains more than spilling some sums costs.
                tiles!(width: 1, height: 4, short: 4)
            } else {
                tiles!(width: 1, height: 2, short: 2)
            }
        } else if const { CAPACITY == 1 } {
            // A single pixel is latency-bound unless it has several panels.
            match max_width {
                4.. => tiles!(width: 4, height: 1, short: 1),
                2.. => tiles!(width: 2, height: 1, short: 1),
                _ => tiles!(width: 1, height: 1, short: 1),
            }
        } else if const { matches!(S::REGISTERS, Registers::Few) } {
            let is_half = first_panel + 1 == self.panel_count()
                && self.ends_in_half_panel()
                && self.taps.len() <= PRODUCT_BLOCK;
            if const { sorts_tiles::<S, P>() } && !self.slow_inputs.is_empty() {
                if is_half {
                    tiles!(sorted, half: true)
                } else {
                    tiles!(sorted, half: false)
                }
            } else if const { !P::IS_RARE } && is_half {
                tiles!(half, height: 8)
            } else if const { P::IS_INTEGER && (S::WIDENS_PRODUCTS || P::IS_DEPTHWISE) } {
                tiles!(width: 1, height: 4, short: 2)
            } else {
                #[cfg(arm_vectors)]
                if self.compute_with_i8mm(simd, pixels, first_panel) {
                    return 1;
                }
                tiles!(width: 1, height: 6, short: 4)
            }
        } else if const { P::IS_RARE && P::IS_DEPTHWISE } {
            // From here on there are many registers.
            tiles!(width: 1, height: 8, short: 4)
        } else if const { P::IS_INTEGER && P::IS_DEPTHWISE } {
            // Each sum has an input of its own, which takes a register to widen.
            match max_width {
                4.. => tiles!(width: 4, height: 3, short: 3),
                2.. => tiles!(width: 2, height: 6, short: 6),
                _ => tiles!(width: 1, height: 8, short: 4),
            }
        } else if const { P::IS_INTEGER && S::UNPACKS_QUADS } {
            match max_width {
                4.. => tiles!(width: 4, height: 4, short: 2),
                2.. => tiles!(width: 2, height: 8, short: 4),
                _ => tiles!(width: 1, height: 8, short: 4),
            }
        } else {
            match max_width {
                4.. => tiles!(width: 4, height: 6, short: 3),
                2.. => tiles!(width: 2, height: 8, short: 4),
                _ => tiles!(width: 1, height: 8, short: 4),
            }
        }
    }

    /// Computes `WIDTH` panels for all `pixels`, and returns `WIDTH`. Tiles are `HEIGHT` pixels
    /// high, but the last one or two are `SHORT` if that covers the rest. With `HALF`, only the
    /// first half of the one panel has channels. With `SORTED`, each tile has masks.
    #[cfg_attr(optimized, inline(always))]
    fn compute_group<
        S: Simd,
        const HEIGHT: usize,
        const SHORT: usize,
        const WIDTH: usize,
        const HALF: bool,
        const SORTED: bool,
        const CAPACITY: usize,
    >(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        first_panel: usize,
    ) -> usize {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                // Local copies, since LLVM has to assume that a tile's stores change the originals.
                let mut group = self.panel_group::<WIDTH>(first_panel);
                let epilogue = self.layer.epilogue;
                // The limit lets LLVM drop the checks of the tables.
                let len = pixels.len.min(CAPACITY.min(MAX_RUN));
                if const { prefetches::<S, P>() && HEIGHT > 1 } {
                    group.ahead = self.ahead(first_panel + WIDTH, len.div_ceil(HEIGHT));
                }

                let mut input_masks = self.slow_inputs;
                let mut weight_masks = [MaybeUninit::uninit(); MAX_MASKS];
                if const { SORTED } {
                    let masks = self.unsorted_weights(&mut weight_masks);
                    if const { CAPACITY > 1 } && len >= MIN_PIXELS_TO_SORT {
                        // SAFETY: it is one of the layer's panels.
                        unsafe { self.sort_weights(simd, first_panel, masks) };
                    }
                    group.slow_weights = masks;
                }

                let destination = self.destination(first_panel);
                let in_registers = epilogue.can_finish_in_registers();
                // SAFETY: `CheckedConv::new` checked each header.
                let constants = unsafe { epilogue.prepare(simd, group.headers) };

                macro_rules! tile {
                    ($first:expr, $height:ident) => {{
                        let tile = $first..$first + $height;
                        let to = Destination {
                            output_offsets: &pixels.output[tile.clone()],
                            residual_offsets: &pixels.residual[tile.clone()],
                            zero_point_sums: &pixels.zero_point_sums[tile.clone()],
                            ..destination
                        };
                        if const { SORTED } {
                            let count = group.slow_weights.len();
                            (group.slow_inputs, input_masks) = input_masks.split_at(count);
                        }
                        if const { prefetches::<S, P>() && HEIGHT > 1 } && group.ahead.step != 0 {
                            to.prefetch::<WIDTH>(epilogue.residual().is_some());
                        }
                        // SAFETY: at every pixel, `CheckedConv::new` checked the window, all
                        // channels of the output and whole panels of the residual.
                        unsafe {
                            let sums = group.sums::<S, $height, HALF>(simd, &pixels.input[tile]);
                            if const { !matches!(S::REGISTERS, Registers::Unknown) } && in_registers
                            {
                                epilogue.finish_in_registers::<S, $height, WIDTH, HALF>(
                                    simd, &constants, sums, to,
                                );
                            } else {
                                // The braces copy it, since a reference would keep `sums` out of
                                // registers.
                                self.layer
                                    .epilogue
                                    .finish(simd, group.headers, &{ sums }, to);
                            }
                        }
                    }};
                }
                let mut first = 0;
                while first < len {
                    let rest = len - first;
                    let is_short = rest <= SHORT || (rest > HEIGHT && rest <= 2 * SHORT);
                    if const { HEIGHT > SHORT } && is_short {
                        tile!(first, SHORT);
                        first += SHORT;
                    } else {
                        tile!(first, HEIGHT);
                        first += HEIGHT;
                    }
                    let asked = group.taps.len() * group.ahead.step;
                    group.ahead.start = group.ahead.start.wrapping_add(asked);
                }
            },
        );
        WIDTH
    }

    /// Shares the panels from this one on between so many `tiles`, to ask for. After the last panel
    /// come, as a rule, the weights of the next layer.
    #[cfg_attr(optimized, inline(always))]
    fn ahead(&self, panel: usize, tiles: usize) -> Ahead {
        if !self.is_large_product {
            return Ahead::NONE;
        }
        Ahead {
            start: self.panel(panel),
            step: P::WEIGHT_BYTES.div_ceil(STREAMS * tiles),
        }
    }

    /// Fills [`Pixels::zero_point_sums`] from the extra `panel`, in which every weight is the
    /// weights' zero point.
    #[cfg_attr(optimized, inline(always))]
    fn compute_zero_point_sums<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &mut Pixels<CAPACITY>,
        panel: usize,
    ) {
        const HEIGHT: usize = 4;
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                let group = self.panel_group::<1>(panel);
                let len = pixels.padded_len();
                let tiles = pixels.zero_point_sums[..len].chunks_mut(HEIGHT);
                for (results, windows) in tiles.zip(pixels.input.chunks(HEIGHT)) {
                    // A single pixel is repeated to fill the tile.
                    let windows: [u32; HEIGHT] =
                        core::array::from_fn(|pixel| windows[pixel % windows.len()]);
                    // SAFETY: `CheckedConv::new` checked the extra panel, and every pixel's window.
                    let sums = unsafe { group.sums::<S, HEIGHT, true>(simd, &windows) };
                    for (result, [sum]) in results.iter_mut().zip(sums) {
                        let lanes: [i32; LANES] = bytemuck::cast(simd.bytes(sum));
                        *result = lanes[0];
                    }
                }
            },
        );
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn panel_group<const WIDTH: usize>(
        &self,
        first_panel: usize,
    ) -> PanelGroup<'a, P, WIDTH> {
        PanelGroup {
            taps: self.taps,
            slow_inputs: &[],
            slow_weights: &[],
            input: self.input.wrapping_add(first_panel * P::PANEL_STEP),
            headers: core::array::from_fn(|panel| self.header(first_panel + panel)),
            panels: core::array::from_fn(|panel| self.panel(first_panel + panel)),
            ahead: Ahead::NONE,
            product: PhantomData,
        }
    }
}
