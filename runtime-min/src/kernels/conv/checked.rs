//! Checks a layer's extents once, so that its loops need not.

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::null;

use super::Conv;
use super::activation::CheckedActivation;
use super::epilogue::{Destination, Epilogue};
use super::pixels::Pixels;
use super::product::Product;
use crate::kernels::product;
use crate::memory::Memory;
use crate::simd::{LANES, Simd, dispatch};
use crate::threads::{self, addresses, are_apart};

/// A layer with so many weights is likely part of a model that the L2 cache does not hold.
const MANY_WEIGHT_BYTES: usize = 48 << 10;

/// A layer whose pointers are good for all of its pixels, taps and panels.
pub(super) struct CheckedConv<'a, P, E> {
    pub layer: &'a Conv<E>,
    pub taps: &'a [u32],
    pub input: *const u8,
    pub output: *mut u8,
    /// Null if there is none.
    pub residual: *const u8,
    pub activation: Option<CheckedActivation>,
    pub headers: *const u8,
    pub panels: *const u8,
    pub panel_bytes: usize,
    /// From the start of a window to the end of the last byte that any panel reads of it.
    pub window_bytes: usize,
    /// The [masks](super::fast_taps) of the current pixels, if there are any.
    pub slow_inputs: &'a [u64],
    /// Whether it has many weights and several pixels, and its taps are consecutive floats from 0.
    pub is_large_product: bool,
    pub product: PhantomData<P>,
}

impl<'a, P: Product, E: Epilogue> CheckedConv<'a, P, E> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new<'m: 'a>(layer: &'a Conv<E>, memory: &'a mut Memory<'m>) -> Self {
        Self::with_panel_bytes(layer, product([layer.taps.len, P::WEIGHT_BYTES]), memory)
    }

    /// For a kernel that reads its input as `P` does, but has panels of another size.
    #[cfg_attr(optimized, inline(always))]
    pub fn with_panel_bytes<'m: 'a>(
        layer: &'a Conv<E>,
        panel_bytes: usize,
        memory: &'a mut Memory<'m>,
    ) -> Self {
        let pixels = layer.pixels;
        assert!(layer.channels > 0 && !pixels.is_empty(), "a layer is empty");
        let taps = layer.taps.get(memory);
        let panel_count = layer.channels.div_ceil(LANES);
        let stored_panels = panel_count + usize::from(layer.epilogue.has_zero_point_panel());
        let window_bytes = product([stored_panels - 1, P::PANEL_STEP])
            .saturating_add(furthest(taps))
            .saturating_add(P::TAP_BYTES);
        let output_bytes = product([layer.channels, E::ELEMENT_BYTES]);
        let residual = match layer.epilogue.residual() {
            Some(grid) => grid.source(memory, pixels, layer.residual_bytes()),
            None => null(),
        };
        let activation = layer.epilogue.activation();
        let is_large_product = const { !P::IS_INTEGER && !P::IS_DEPTHWISE }
            && product([panel_count, panel_bytes]) >= MANY_WEIGHT_BYTES
            && !pixels.is_one_pixel()
            && taps.first() == Some(&0)
            && are_consecutive(taps);
        Self {
            layer,
            taps,
            input: layer.input.source(memory, pixels, window_bytes),
            output: layer.output.target(memory, pixels, output_bytes),
            residual,
            activation: activation.map(|function| function.check(layer.channels, memory)),
            headers: memory.source(layer.headers, product([stored_panels, E::HEADER_BYTES])),
            panels: memory.source(layer.panels, product([stored_panels, panel_bytes])),
            panel_bytes,
            window_bytes,
            slow_inputs: &[],
            is_large_product,
            product: PhantomData,
        }
    }

    /// The panels that hold channels. That of the weights' zero point follows them.
    #[cfg_attr(optimized, inline(always))]
    pub fn panel_count(&self) -> usize {
        self.layer.channels.div_ceil(LANES)
    }

    /// Whether the second half of the last panel has no channels.
    #[cfg_attr(optimized, inline(always))]
    pub fn ends_in_half_panel(&self) -> bool {
        (1..=LANES / 2).contains(&(self.layer.channels % LANES))
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn header(&self, panel: usize) -> *const u8 {
        self.headers.wrapping_add(panel * E::HEADER_BYTES)
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn panel(&self, panel: usize) -> *const u8 {
        self.panels.wrapping_add(panel * self.panel_bytes)
    }

    /// For the tiles that start at this `panel`, once it has their offsets.
    #[cfg_attr(optimized, inline(always))]
    pub fn destination(&self, panel: usize) -> Destination<'static> {
        let layer = self.layer;
        let skipped = panel * LANES * E::ELEMENT_BYTES;
        let residual_bytes = layer.epilogue.residual_channels(layer.channels) * E::ELEMENT_BYTES;
        let residual_room = residual_bytes.saturating_sub(skipped);
        let residual_start = if residual_room == 0 { 0 } else { skipped };
        let slopes = self.activation.map_or(null(), |function| function.slopes);
        Destination {
            output: self.output.wrapping_add(skipped),
            residual: self.residual.wrapping_add(residual_start),
            slopes: slopes.wrapping_add(skipped),
            room: layer.channels * E::ELEMENT_BYTES - skipped,
            residual_room,
            output_offsets: &[],
            residual_offsets: &[],
            zero_point_sums: &[],
        }
    }

    /// The activation, if the epilogue leaves it for later.
    #[cfg_attr(optimized, inline(always))]
    pub fn late_activation(&self) -> Option<CheckedActivation> {
        let is_late = |activation: &CheckedActivation| !activation.function.fits_registers();
        self.activation.filter(is_late)
    }

    /// Applies any [late activation](Self::late_activation) to `pixels` whose results are stored.
    ///
    /// # Safety
    ///
    /// They are pixels of this layer.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn activate<S: Simd, const CAPACITY: usize>(
        &self,
        simd: S,
        pixels: &Pixels<CAPACITY>,
    ) {
        if const { E::HAS_ACTIVATIONS }
            && let Some(activation) = self.late_activation()
        {
            // SAFETY: `new` checked all channels of the output at every pixel, and only floats
            // have an activation.
            unsafe { activation.apply(simd, self.output, &pixels.output[..pixels.len]) };
        }
    }

    /// Calls `body` on parts that together are `0..len`, on several threads if that is safe and
    /// the layer is large enough.
    ///
    /// # Safety
    ///
    /// Different parts write different pixels or channels of the output, and nothing else.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn split_between_threads(&self, len: usize, body: impl Fn(Range<usize>)) {
        /// Roughly the vector operations that storing a panel takes.
        const STORE_WORK: usize = 4;

        let work = if cfg!(feature = "rayon") && self.are_pixels_independent() {
            let panel_work = (self.panel_bytes + E::HEADER_BYTES) / P::WEIGHT_BYTES + STORE_WORK;
            product([self.layer.pixels.count(), self.panel_count(), panel_work])
        } else {
            0
        };
        // SAFETY: there is work to split only if no pixel writes what another reads or writes.
        unsafe { threads::split(len, work, body) };
    }

    /// Whether each pixel writes bytes of its own, which lie outside all that the layer reads.
    fn are_pixels_independent(&self) -> bool {
        let layer = self.layer;
        let pixels = layer.pixels;

        let output_bytes = layer.channels * E::ELEMENT_BYTES;
        let written = addresses(self.output, layer.output.span(pixels, output_bytes));

        let residual_span = match layer.epilogue.residual() {
            Some(grid) => grid.span(pixels, layer.residual_bytes()),
            None => 0,
        };
        let stored_panels = self.panel_count() + usize::from(layer.epilogue.has_zero_point_panel());
        let read = [
            addresses(self.input, layer.input.span(pixels, self.window_bytes)),
            addresses(self.residual, residual_span),
            addresses(self.headers, stored_panels * E::HEADER_BYTES),
            addresses(self.panels, stored_panels * self.panel_bytes),
        ];

        // The offsets of pixels are `u32`, so two could wrap to the same in a larger output.
        u32::try_from(written.len()).is_ok()
            && layer.output.has_disjoint_pixels(pixels, output_bytes)
            && are_apart(&written, &read)
    }
}

#[allow(private_bounds, reason = "only this file calls it")]
impl<E: Epilogue> Conv<E> {
    /// What is read at each pixel of the residual: whole panels, and at least one.
    #[cfg_attr(optimized, inline(always))]
    fn residual_bytes(&self) -> usize {
        let channels = self.epilogue.residual_channels(self.channels).max(1);
        product([channels.div_ceil(LANES), LANES, E::ELEMENT_BYTES])
    }
}

/// The greatest of `taps`. A fully connected layer has so many that this is worth vectors.
fn furthest(taps: &[u32]) -> usize {
    let mut furthest = 0;
    dispatch(
        &mut furthest,
        #[cfg_attr(optimized, inline(always))]
        |furthest| *furthest = taps.iter().copied().fold(0, u32::max) as usize,
    );
    furthest
}

/// Whether each of the `taps` starts where the four bytes of the one before end.
#[cfg_attr(optimized, inline(always))]
pub(super) fn are_consecutive(taps: &[u32]) -> bool {
    let mut differences = 0;
    for (tap, next) in taps.iter().zip(taps.get(1..).unwrap_or_default()) {
        differences |= next.wrapping_sub(*tap) ^ 4;
    }
    // Offsets that have wrapped around end lower than they start.
    differences == 0 && taps.len() <= (u32::MAX / 4) as usize && taps.first() <= taps.last()
}
