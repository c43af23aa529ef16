//! What becomes of a tile's sums: scaling, the activation, a residual sum and the store.

mod bytes;
mod floats;
mod sums;

pub use bytes::ByteEpilogue;
pub use floats::FloatEpilogue;
pub use sums::SumEpilogue;

use super::Activation;
use crate::kernels::Grid;
use crate::simd::{Simd, VECTOR_BYTES};

/// Where the pixels of a tile go. Only those that have an output offset are stored. Each has an excess if it is of
/// bytes, and a residual offset if there is a residual.
///
/// At each output offset there are `room` writable bytes, which reach into the tile's last panel.
/// At each residual offset, if there is a residual, all of the tile's panels are readable.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    /// Both point at the tile's first channel in the first pixel of their grid.
    pub output: *mut u8,
    pub residual: *const u8,
    pub room: usize,
    pub output_offsets: &'a [u32],
    pub residual_offsets: &'a [u32],
    pub excess: &'a [i32],
}

impl Destination<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn output(&self, pixel: usize, byte: usize) -> *mut u8 {
        self.output
            .wrapping_add(self.output_offsets[pixel] as usize + byte)
    }

    #[cfg_attr(optimized, inline(always))]
    fn residual(&self, pixel: usize, byte: usize) -> *const u8 {
        self.residual
            .wrapping_add(self.residual_offsets[pixel] as usize + byte)
    }

    /// Writes a pixel of 32-bit elements.
    ///
    /// # Safety
    ///
    /// `self` is as its type describes, and `room` is its own or covers only whole panels of that.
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
            let room = if panel + 1 < WIDTH {
                VECTOR_BYTES
            } else {
                room - panel * VECTOR_BYTES
            };
            // SAFETY: the caller's promise; only the last panel can be short.
            unsafe {
                simd.store(
                    self.output(pixel, panel * VECTOR_BYTES),
                    words,
                    0..VECTOR_BYTES,
                    room,
                )
            };
        }
    }

    /// `room` for a simple tile. Without masks that has whole panels, and saying so drops the code
    /// for short stores.
    #[cfg_attr(optimized, inline(always))]
    fn simple_room<S: Simd>(&self) -> usize {
        if S::MASKS_STORES {
            self.room
        } else {
            usize::MAX
        }
    }
}

pub(super) trait Epilogue: Copy {
    /// The size of each panel's header, whose first vector is the bias.
    const HEADER_BYTES: usize;
    /// The size of an element of the output and the residual.
    const ELEMENT_BYTES: usize;
    /// Whether [`Self::activation`] can give one.
    const HAS_ACTIVATIONS: bool = false;

    /// What the simple tiles over some panels share.
    type Constants<S: Simd, const WIDTH: usize>;

    fn residual(&self) -> Option<&Grid>;
    fn residual_mut(&mut self) -> Option<&mut Grid>;

    /// What is still to do once the results are stored.
    #[cfg_attr(optimized, inline(always))]
    fn activation(&self) -> Option<Activation> {
        None
    }

    #[cfg_attr(optimized, inline(always))]
    fn has_zero_point_panel(&self) -> bool {
        false
    }

    /// Whether [`Self::finish_simple`] does all that this epilogue asks for.
    #[cfg_attr(optimized, inline(always))]
    fn is_simple(&self) -> bool {
        true
    }

    /// Finishes any tile, in a function of its own that tiles of every height and kind share.
    ///
    /// # Safety
    ///
    /// Each of `headers` is readable, and `to` is as its type describes.
    unsafe fn finish<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
        sums: &[[S::Vector; WIDTH]],
        to: Destination<'_>,
    );

    /// # Safety
    ///
    /// Each of `headers` is readable.
    unsafe fn prepare<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        headers: [*const u8; WIDTH],
    ) -> Self::Constants<S, WIDTH>;

    /// Finishes the usual tile without its sums leaving the registers.
    ///
    /// # Safety
    ///
    /// `to` is as its type describes, with room for whole panels unless `S` masks stores.
    unsafe fn finish_simple<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        constants: &Self::Constants<S, WIDTH>,
        sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    );
}
