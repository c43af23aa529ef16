//! What becomes of a tile's sums: the rescale, the clamp, a residual sum and the store.

mod bytes;
mod destination;
mod floats;
mod sums;

pub use bytes::{ByteEpilogue, ByteResidual};
pub(super) use destination::Destination;
pub use floats::{FloatEpilogue, FloatResidual};
pub use sums::SumEpilogue;

use super::Activation;
use crate::kernels::Grid;
use crate::simd::Simd;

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

    /// Leaves out the first `count` channels of any residual.
    fn skip_channels(&mut self, count: usize) {
        if let Some(grid) = self.residual_mut() {
            grid.place = grid.place.after(count * Self::ELEMENT_BYTES);
        }
    }

    /// The elements of each pixel of the residual, in a layer of so many `channels`.
    #[cfg_attr(optimized, inline(always))]
    fn residual_channels(&self, channels: usize) -> usize {
        channels
    }

    /// The function that comes last.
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

    /// Finishes a tile without its sums leaving the registers. With `HALF` it is one panel wide, and
    /// only the first half of that counts.
    ///
    /// # Safety
    ///
    /// `to` is valid.
    unsafe fn finish_in_registers<
        S: Simd,
        const HEIGHT: usize,
        const WIDTH: usize,
        const HALF: bool,
    >(
        &self,
        simd: S,
        constants: &Self::Constants<S, WIDTH>,
        sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    );
}
