//! Checks a layer's extents once, so that its loops need not.

use core::marker::PhantomData;
use core::ops::Range;

use super::Conv;
use super::activation::Activator;
use super::epilogue::Epilogue;
use super::pixels::Pixels;
use super::product::Product;
use crate::kernels::product;
use crate::memory::Memory;
use crate::simd::{LANES, Simd, dispatch};
use crate::threads;

/// A layer whose pointers are good for all of its pixels, taps and panels.
pub(super) struct Checked<'a, P, E> {
    pub layer: &'a Conv<E>,
    pub taps: &'a [u32],
    pub input: *const u8,
    pub output: *mut u8,
    pub residual: *const u8,
    pub activator: Option<Activator>,
    pub headers: *const u8,
    pub panels: *const u8,
    pub panel_bytes: usize,
    /// The bytes that a window spans.
    pub reach: usize,
    /// See [`Column::ordinary`](super::column::Column::ordinary).
    pub ordinary: &'a [u64],
    pub product: PhantomData<P>,
}

impl<'a, P: Product, E: Epilogue> Checked<'a, P, E> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new<'m: 'a>(layer: &'a Conv<E>, memory: &'a mut Memory<'m>) -> Self {
        Self::with_panel_bytes(layer, product([layer.taps.1, P::WEIGHT_BYTES]), memory)
    }

    /// For a kernel that reads its input as `P` does, but has panels of another size.
    #[cfg_attr(optimized, inline(always))]
    pub fn with_panel_bytes<'m: 'a>(
        layer: &'a Conv<E>,
        panel_bytes: usize,
        memory: &'a mut Memory<'m>,
    ) -> Self {
        assert!(
            layer.channels > 0 && !layer.pixels.contains(&0),
            "a layer is empty"
        );
        let taps = memory.table::<u32>(layer.taps.0, layer.taps.1);
        let panel_count = layer.channels.div_ceil(LANES);
        let stored_panels = panel_count + usize::from(layer.epilogue.has_zero_point_panel());
        let reach = product([stored_panels - 1, P::PANEL_STEP])
            .saturating_add(furthest(taps))
            .saturating_add(P::TAP_BYTES);
        let residual = layer.epilogue.residual().map_or(core::ptr::null(), |grid| {
            grid.source(
                memory,
                layer.pixels,
                product([panel_count, LANES, E::ELEMENT_BYTES]),
            )
        });
        Self {
            layer,
            taps,
            input: layer.input.source(memory, layer.pixels, reach),
            output: layer.output.target(
                memory,
                layer.pixels,
                product([layer.channels, E::ELEMENT_BYTES]),
            ),
            residual,
            activator: layer
                .epilogue
                .activation()
                .map(|function| Activator::new(function, layer.channels, memory)),
            headers: memory.source(layer.headers, product([stored_panels, E::HEADER_BYTES])),
            panels: memory.source(layer.panels, product([stored_panels, panel_bytes])),
            panel_bytes,
            reach,
            ordinary: &[],
            product: PhantomData,
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn header(&self, panel: usize) -> *const u8 {
        self.headers.wrapping_add(panel * E::HEADER_BYTES)
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn panel(&self, panel: usize) -> *const u8 {
        self.panels.wrapping_add(panel * self.panel_bytes)
    }

    /// Applies the layer's activation, if it has one, to `pixels` whose results are stored.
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
            && let Some(activator) = self.activator
        {
            // SAFETY: `new` checked all channels of the output at every pixel, and only floats have an activation.
            unsafe { activator.apply(simd, self.output, &pixels.output[..pixels.len]) };
        }
    }

    /// Calls `body` on parts that together are `0..len`, on several threads if that is safe and gains.
    ///
    /// # Safety
    ///
    /// Different parts write different pixels, and nothing else.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn split(&self, len: usize, body: impl Fn(Range<usize>)) {
        let per_pixel = product([
            self.layer.channels.div_ceil(LANES),
            (self.panel_bytes + E::HEADER_BYTES) / P::WEIGHT_BYTES + 4,
        ]);
        let may_split = cfg!(feature = "rayon") && self.are_pixels_independent();
        let work = if may_split {
            product([product(self.layer.pixels), per_pixel])
        } else {
            0
        };
        // SAFETY: there is work to split only if no pixel writes what another reads or writes.
        unsafe { threads::split(len, work, body) };
    }

    /// Whether each pixel writes bytes of its own, which lie outside all that the layer reads.
    fn are_pixels_independent(&self) -> bool {
        let (layer, panels) = (self.layer, self.layer.channels.div_ceil(LANES));
        let span = |start: *const u8, len: usize| start.addr()..start.addr().saturating_add(len);
        let written = span(
            self.output,
            layer
                .output
                .extent(layer.pixels, layer.channels * E::ELEMENT_BYTES),
        );
        let residual = layer
            .epilogue
            .residual()
            .map(|grid| grid.extent(layer.pixels, panels * LANES * E::ELEMENT_BYTES));
        let stored_panels = panels + usize::from(layer.epilogue.has_zero_point_panel());
        let read = [
            span(self.input, layer.input.extent(layer.pixels, self.reach)),
            span(self.residual, residual.unwrap_or(0)),
            span(self.headers, stored_panels * E::HEADER_BYTES),
            span(self.panels, stored_panels * self.panel_bytes),
        ];
        layer
            .output
            .is_one_to_one(layer.pixels, layer.channels * E::ELEMENT_BYTES)
            && u32::try_from(written.len()).is_ok()
            && read
                .iter()
                .all(|read| read.end <= written.start || written.end <= read.start)
    }
}

fn furthest(taps: &[u32]) -> usize {
    let mut furthest = 0;
    dispatch(
        &mut furthest,
        #[cfg_attr(optimized, inline(always))]
        |furthest| *furthest = taps.iter().copied().fold(0, u32::max) as usize,
    );
    furthest
}
