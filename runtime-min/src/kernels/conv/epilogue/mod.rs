//! What becomes of a tile's sums: the rescale, the clamp, a residual sum and the store.

mod bytes;
mod floats;
mod sums;

pub use bytes::{ByteEpilogue, ByteResidual};
pub use floats::{FloatEpilogue, FloatResidual};
pub use sums::SumEpilogue;

use super::Activation;
use crate::kernels::Grid;
use crate::kernels::prefetch::prefetch;
use crate::simd::{Simd, VECTOR_BYTES};

/// Finishes the tiles of a layer, in one of two ways. [`Self::finish_in_registers`] is inlined into
/// each tile and takes the usual cases. [`Self::finish`] takes all, in code that tiles share.
pub(super) trait Epilogue: Copy {
    /// The size of each panel's header, whose first vector is the bias.
    const HEADER_BYTES: usize;
    /// The size of an element of the output and the residual.
    const ELEMENT_BYTES: usize;
    /// Whether [`Self::activation`] can give one.
    const HAS_ACTIVATIONS: bool = false;

    /// What [`Self::finish_in_registers`] needs for every tile of `WIDTH` panels.
    type Constants<S: Simd, const WIDTH: usize>;

    fn residual(&self) -> Option<&Grid>;
    fn residual_mut(&mut self) -> Option<&mut Grid>;

    /// What is still to do once the results are stored.
    #[cfg_attr(optimized, inline(always))]
    fn activation(&self) -> Option<Activation> {
        None
    }

    /// See [`ByteEpilogue::has_zero_point_panel`].
    #[cfg_attr(optimized, inline(always))]
    fn has_zero_point_panel(&self) -> bool {
        false
    }

    /// Whether [`Self::finish_in_registers`] does all that this epilogue asks for.
    #[cfg_attr(optimized, inline(always))]
    fn can_finish_in_registers(&self) -> bool {
        true
    }

    /// Finishes any tile, in a function of its own that tiles of every height and product share.
    ///
    /// # Safety
    ///
    /// Each of `headers` is readable, and `to` is valid.
    unsafe fn finish<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
        sums: &[[S::Vector; WIDTH]],
        to: Destination<'_>,
    );

    /// Loads the constants of some panels, once for all their tiles.
    ///
    /// # Safety
    ///
    /// Each of `headers` is readable.
    unsafe fn prepare<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
    ) -> Self::Constants<S, WIDTH>;

    /// Finishes a tile without its sums leaving the registers.
    ///
    /// # Safety
    ///
    /// `to` is valid, and has room for whole panels unless `S` masks stores.
    unsafe fn finish_in_registers<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        constants: &Self::Constants<S, WIDTH>,
        sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    );
}

/// Where the pixels of a tile go.
///
/// It is *valid* if `room` bytes are writable at each output offset, and if the layer has a
/// residual, all of the tile's panels are readable at each residual offset.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    /// The tile's first channel in the first pixel of the output.
    pub output: *mut u8,
    /// The same in the residual.
    pub residual: *const u8,
    /// The bytes from the tile's first channel to the end of a pixel, which is inside the tile's
    /// last panel or past it.
    pub room: usize,
    /// One for each pixel to store. The tile may have more pixels.
    pub output_offsets: &'a [u32],
    /// One for each pixel, if there is a residual.
    pub residual_offsets: &'a [u32],
    /// One for each pixel, in a layer of bytes.
    pub zero_point_sums: &'a [i32],
}

impl Destination<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn output(&self, pixel: usize, byte: usize) -> *mut u8 {
        let offset = self.output_offsets[pixel] as usize;
        self.output.wrapping_add(offset + byte)
    }

    #[cfg_attr(optimized, inline(always))]
    fn residual(&self, pixel: usize, byte: usize) -> *const u8 {
        let offset = self.residual_offsets[pixel] as usize;
        self.residual.wrapping_add(offset + byte)
    }

    /// Asks the cache for the output and the residual of a tile of floats.
    #[cfg_attr(optimized, inline(always))]
    pub fn prefetch<const WIDTH: usize>(&self, has_residual: bool) {
        for pixel in 0..self.output_offsets.len() {
            for panel in 0..WIDTH {
                prefetch(self.output(pixel, panel * VECTOR_BYTES));
                if has_residual {
                    prefetch(self.residual(pixel, panel * VECTOR_BYTES));
                }
            }
        }
    }

    /// Writes a pixel of 32-bit elements, unless it has no output offset.
    ///
    /// # Safety
    ///
    /// `self` is valid. `room` is its own, or anything larger if that covers whole panels.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn store_words<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        panels: [S::Vector; WIDTH],
        pixel: usize,
        room: usize,
    ) {
        if pixel >= self.output_offsets.len() {
            return;
        }
        for (panel, words) in panels.into_iter().enumerate() {
            let start = panel * VECTOR_BYTES;
            let room = if panel + 1 < WIDTH {
                VECTOR_BYTES
            } else {
                room - start
            };
            // SAFETY: the caller promises `room`, and only the last panel can be short.
            unsafe { simd.store(self.output(pixel, start), words, 0..VECTOR_BYTES, room) };
        }
    }

    /// The `room` for [`Epilogue::finish_in_registers`]. Without masked stores its panels are
    /// whole, and a constant that says so drops the code for short stores.
    #[cfg_attr(optimized, inline(always))]
    fn room_in_registers<S: Simd>(&self) -> usize {
        if S::MASKS_STORES {
            self.room
        } else {
            usize::MAX
        }
    }
}
