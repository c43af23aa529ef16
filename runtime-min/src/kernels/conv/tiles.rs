//! The loops of a convolution: runs of pixels, groups of panels, tiles.

use core::marker::PhantomData;
use core::ops::Range;

use super::checked::Checked;
use super::column::{Column, ordinary_taps};
use super::epilogue::{Destination, Epilogue};
use super::pixels::{Pixels, RUN, Runs};
use super::product::Product;
use crate::kernels::product;
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{Kernel, LANES, Registers, Simd};

/// With more taps, the inputs of only half a run stay in the cache.
const MANY_TAPS: usize = 1024;

/// In bytes. Four larger panels would not stay in the second cache from one tile to the next.
const LARGE_PANEL: usize = 160 << 10;

impl<'a, P: Product, E: Epilogue> Checked<'a, P, E> {
    /// A lone pixel shares no work on its weights with another. Masks let it take its product's shortcut
    /// without a branch that could not be predicted.
    #[cfg_attr(optimized, inline(always))]
    fn lone_pixel<S: Simd>(self, simd: S) {
        let mut masks = [0; PRODUCT_BLOCK / 64];
        let masked = if const { P::SHORTCUT.gains::<S>() } {
            self.taps.len().div_ceil(64).min(masks.len())
        } else {
            0
        };
        for (mask, taps) in masks[..masked].iter_mut().zip(self.taps.chunks(64)) {
            // SAFETY: `Checked::new` checked the furthest tap.
            *mask = unsafe { ordinary_taps::<P>(self.input, taps) };
        }
        let masked = Checked {
            ordinary: &masks[..masked],
            ..self
        };
        let mut pixel = Pixels::LONE;
        masked.all_panels(simd, &mut pixel);
    }

    /// Computes a `part` of the layer's pixels, a run at a time.
    #[cfg_attr(optimized, inline(always))]
    fn runs<S: Simd>(&self, simd: S, part: Range<usize>) {
        let longest = if self.taps.len() > MANY_TAPS {
            RUN / 2
        } else {
            RUN
        };
        let mut runs = Runs::new(self.layer, part, longest);
        while runs.advance(simd) {
            self.all_panels(simd, &mut runs.pixels);
        }
    }

    /// Computes all channels of some pixels.
    #[cfg_attr(optimized, inline(always))]
    fn all_panels<S: Simd, const CAPACITY: usize>(&self, simd: S, pixels: &mut Pixels<CAPACITY>) {
        let panel_count = self.layer.channels.div_ceil(LANES);
        let widest = if CAPACITY > 1 && self.panel_bytes > LARGE_PANEL {
            2
        } else {
            panel_count
        };
        if const { E::ELEMENT_BYTES == 1 && P::PANEL_STEP == 0 }
            && self.layer.epilogue.has_zero_point_panel()
        {
            self.measure_excess(simd, pixels, panel_count);
        }
        let mut panel = 0;
        while panel < panel_count {
            panel += self.sweep_widest(simd, pixels, panel, widest.min(panel_count - panel));
        }
        // SAFETY: they come from this layer's grids.
        unsafe { self.activate(simd, pixels) };
    }

    /// Picks the tile for up to `left` panels, and returns how many it took. The conditions are
    /// `const` so that only the tiles of this instruction set are compiled.
    #[cfg_attr(optimized, inline(always))]
    fn sweep_widest<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
        panel: usize,
        left: usize,
    ) -> usize {
        if const { matches!(S::REGISTERS, Registers::Unknown | Registers::Scant) } {
            if const { CAPACITY == 1 } {
                self.sweep::<S, 1, 1, 1, _>(simd, pixels, panel)
            } else {
                self.sweep::<S, 2, 2, 1, _>(simd, pixels, panel)
            }
        } else if const { CAPACITY == 1 } {
            // A lone pixel waits for the latency of its sums unless it has several panels.
            match left {
                4.. => self.sweep::<S, 1, 1, 4, _>(simd, pixels, panel),
                2.. => self.sweep::<S, 1, 1, 2, _>(simd, pixels, panel),
                _ => self.sweep::<S, 1, 1, 1, _>(simd, pixels, panel),
            }
        } else if const { matches!(S::REGISTERS, Registers::Many) && P::HAS_NARROW_TILES } {
            self.sweep::<S, 8, 4, 1, _>(simd, pixels, panel)
        } else if const {
            matches!(S::REGISTERS, Registers::Many) && P::NEEDS_TEMPORARIES && P::PANEL_STEP > 0
        } {
            // Every accumulator has an input of its own here, widened in a register of its own.
            match left {
                4.. => self.sweep::<S, 3, 3, 4, _>(simd, pixels, panel),
                2.. => self.sweep::<S, 6, 6, 2, _>(simd, pixels, panel),
                _ => self.sweep::<S, 8, 4, 1, _>(simd, pixels, panel),
            }
        } else if const {
            matches!(S::REGISTERS, Registers::Many) && P::NEEDS_TEMPORARIES && S::UNPACKS_QUADS
        } {
            match left {
                4.. => self.sweep::<S, 4, 2, 4, _>(simd, pixels, panel),
                2.. => self.sweep::<S, 8, 4, 2, _>(simd, pixels, panel),
                _ => self.sweep::<S, 8, 4, 1, _>(simd, pixels, panel),
            }
        } else if const { matches!(S::REGISTERS, Registers::Many) } {
            match left {
                4.. => self.sweep::<S, 6, 3, 4, _>(simd, pixels, panel),
                2.. => self.sweep::<S, 8, 4, 2, _>(simd, pixels, panel),
                _ => self.sweep::<S, 8, 4, 1, _>(simd, pixels, panel),
            }
        } else if const { P::NEEDS_TEMPORARIES } {
            self.sweep::<S, 4, 2, 1, _>(simd, pixels, panel)
        } else {
            self.sweep::<S, 6, 4, 1, _>(simd, pixels, panel)
        }
    }

    /// Computes `WIDTH` panels for all `pixels`, in tiles of `HEIGHT` pixels, or `SHORT` if that
    /// covers the rest. Returns `WIDTH`.
    #[cfg_attr(optimized, inline(always))]
    fn sweep<
        S: Simd,
        const HEIGHT: usize,
        const SHORT: usize,
        const WIDTH: usize,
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
                // Local copies, which the stores of a tile cannot be suspected of changing.
                let (column, epilogue, len) = (
                    self.column::<WIDTH>(first_panel),
                    self.layer.epilogue,
                    pixels.len,
                );
                let skipped = first_panel * LANES * E::ELEMENT_BYTES;
                let (output, residual) = (
                    self.output.wrapping_add(skipped),
                    self.residual.wrapping_add(skipped),
                );
                let room = self.layer.channels * E::ELEMENT_BYTES - skipped;
                let is_whole = room >= WIDTH * LANES * E::ELEMENT_BYTES;
                let is_simple = epilogue.is_simple() && (is_whole || S::MASKS_STORES);
                // SAFETY: `Checked::new` checked each header.
                let constants = unsafe { epilogue.prepare(simd, column.headers) };

                macro_rules! tile {
                    ($first:expr, $height:ident) => {{
                        let run = $first..$first + $height;
                        let to = Destination {
                            output,
                            residual,
                            room,
                            output_offsets: &pixels.output[run.clone()],
                            residual_offsets: &pixels.residual[run.clone()],
                            excess: &pixels.excess[run.clone()],
                        };
                        // SAFETY: at every pixel, `Checked::new` checked the window, all channels of the output
                        // and whole panels of the residual. Only a whole or masked store is simple.
                        unsafe {
                            let sums = column.sums::<S, $height>(simd, &pixels.input[run]);
                            if const { !matches!(S::REGISTERS, Registers::Unknown) } && is_simple {
                                epilogue.finish_simple(simd, &constants, sums, to);
                            } else {
                                self.layer.epilogue.finish(simd, column.headers, &{ sums }, to);
                            }
                        }
                    }};
                }
                for first in (0..len).step_by(HEIGHT) {
                    if const { HEIGHT > SHORT } && len - first <= SHORT {
                        tile!(first, SHORT)
                    } else {
                        tile!(first, HEIGHT)
                    }
                }
            },
        );
        WIDTH
    }

    /// Sums each window over the extra panel, whose weights are all the weights' zero point.
    #[cfg_attr(optimized, inline(always))]
    fn measure_excess<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &mut Pixels<CAPACITY>,
        panel: usize,
    ) {
        const HEIGHT: usize = 4;
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                let column = self.column::<1>(panel);
                let filled = pixels.filled();
                for (excesses, windows) in pixels.excess[..filled]
                    .chunks_mut(HEIGHT)
                    .zip(pixels.input.chunks(HEIGHT))
                {
                    let windows: [u32; HEIGHT] =
                        core::array::from_fn(|pixel| windows[pixel % windows.len()]);
                    // SAFETY: `Checked::new` checked the extra panel, and every pixel's window.
                    let sums = unsafe { column.sums::<S, HEIGHT>(simd, &windows) };
                    for (excess, [sum]) in excesses.iter_mut().zip(sums) {
                        *excess = bytemuck::cast::<_, [i32; LANES]>(simd.bytes(sum))[0];
                    }
                }
            },
        );
    }

    #[cfg_attr(optimized, inline(always))]
    fn column<const WIDTH: usize>(&self, first_panel: usize) -> Column<'a, P, WIDTH> {
        Column {
            taps: self.taps,
            ordinary: self.ordinary,
            input: self.input.wrapping_add(first_panel * P::PANEL_STEP),
            headers: core::array::from_fn(|panel| self.header(first_panel + panel)),
            panels: core::array::from_fn(|panel| self.panel(first_panel + panel)),
            product: PhantomData,
        }
    }
}

impl<P: Product, E: Epilogue> Kernel for Checked<'_, P, E> {
    const USES_DOT: bool = P::NEEDS_TEMPORARIES;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        if const { P::PANEL_STEP == 0 } && self.layer.pixels == [1; 3] {
            self.lone_pixel(simd)
        } else {
            // SAFETY: a part is some pixels.
            unsafe { self.split(product(self.layer.pixels), |part| self.runs(simd, part)) };
        }
    }
}
