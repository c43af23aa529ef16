//! The tuned layers whose integers are not all `i8`: those over `u8`, those whose weights have a
//! zero point, and those with an `i16` input or result. They sum in 32 bits, and rescale each
//! strip of sums at once. The `wide_*` kernels add such sums up in 64 bits.

/// Defines the kernels for one [`MixedCore`], whose parameter says whether it reads nibbles.
macro_rules! mixed_kernels {
    ($core:ident) => {
        use crate::kernels::{Mixed, MixedDepthwise, Scaling, Segmented, ShortScaling, WideScaling};

        mixed_kernels!($core<false>, u8, Mixed<Scaling>, Scaling: conv_8bit, matvec_8bit, depthwise_u8);
        mixed_kernels!(over shorts $core<false>);

        /// The kernels over `i16` for weights of 4 bits.
        pub mod nibbles {
            use crate::kernels::{Mixed, MixedDepthwise, Segmented, ShortScaling, WideScaling};

            mixed_kernels!(over shorts super::$core<true>);
        }
    };
    (over shorts $core:ty) => {
        mixed_kernels!($core, i16, Mixed<ShortScaling>, ShortScaling: conv_i16, matvec_i16, depthwise_i16);
        mixed_kernels!($core, i16, Segmented, WideScaling: wide_conv_i16, wide_matvec_i16, wide_depthwise_i16);
    };
    ($core:ty, $input:ty, $dense:ty, $scaling:ty: $conv:ident, $matvec:ident, $depthwise:ident) => {
        /// Runs a layer three pixels at a time. The name has the type of its result.
        pub fn $conv(layer: &$dense, memory: &mut crate::memory::Memory<'_>) {
            layer.run::<$core, crate::kernels::compact::conv::TileQuad, _>(memory);
        }

        /// Runs a layer a pixel at a time. The name has the type of its result.
        pub fn $matvec(layer: &$dense, memory: &mut crate::memory::Memory<'_>) {
            layer.run::<$core, crate::kernels::compact::mixed::RowQuad, _>(memory);
        }

        /// Runs a depthwise layer. The name has the type of its input.
        pub fn $depthwise(layer: &MixedDepthwise<$scaling>, memory: &mut crate::memory::Memory<'_>) {
            layer.run::<$core, $input>(memory);
        }
    };
}

mod depthwise;
#[cfg(cortex_m_dsp)]
pub mod dsp;
mod gather;
mod gathered;
mod plain;
mod shorts;
mod wide;

pub use depthwise::MixedDepthwise;
pub use gathered::Mixed;
pub use plain::*;
pub use shorts::{ShortRounding, ShortScaling};
pub use wide::{SEGMENT_QUADS, Segmented, WideScaling};

use super::conv::{Pair, TILE_PIXELS, TileQuad};
use super::depthwise::Taps;
use super::finish::{Finish, Scaling};
use super::{Core, Sliding, Strip};
use crate::memory::Memory;

/// A quad of a lone pixel: its even inputs, then its odd ones.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
struct RowQuad([Pair; 2]);

/// A quad of each of `PIXELS` windows, with the loop that sums over those.
trait Quad<const PIXELS: usize>: Sized {
    const BLOCK_CHANNELS: usize;

    /// # Safety
    ///
    /// The blocks are readable and aligned, and there is at least one quad.
    unsafe fn sums<C: MixedCore>(
        blocks: *const u32,
        quads: &[Self],
        channels: usize,
        sums: &mut [Strip; PIXELS],
    );
}

impl Quad<TILE_PIXELS> for TileQuad {
    const BLOCK_CHANNELS: usize = 2;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<C: MixedCore>(
        blocks: *const u32,
        quads: &[Self],
        channels: usize,
        sums: &mut [Strip; TILE_PIXELS],
    ) {
        // SAFETY: the caller's promise.
        unsafe { C::conv_sums(blocks, quads, channels, sums) }
    }
}

impl Quad<1> for RowQuad {
    const BLOCK_CHANNELS: usize = 4;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums<C: MixedCore>(
        blocks: *const u32,
        quads: &[Self],
        channels: usize,
        [sums]: &mut [Strip; 1],
    ) {
        // SAFETY: the caller's promise.
        unsafe { C::row_sums(blocks, quads, channels, sums) }
    }
}

/// The innermost loops that [`Core`] lacks. They take and fill whole blocks, as its own do.
trait MixedCore: Core {
    /// The sums of one pixel, over blocks as [`Matvec`](super::Matvec) describes them.
    ///
    /// # Safety
    ///
    /// The blocks are readable and aligned, and there is at least one quad.
    unsafe fn row_sums(blocks: *const u32, row: &[RowQuad], channels: usize, sums: &mut Strip);

    /// The sums of one pixel, over blocks as [`MixedDepthwise`] describes them. `input` is the
    /// first channel of the first tap inside the image, and the steps between taps are in bytes.
    ///
    /// # Safety
    ///
    /// The blocks are readable and aligned. At each tap, the channels of whole blocks are readable.
    unsafe fn short_depthwise_sums<I: depthwise::Input>(
        blocks: *const u32,
        input: *const I,
        taps: &Taps,
        channels: usize,
        sums: &mut Strip,
    );
}

/// How a layer's sums become its result: a [`Scaling`], a [`ShortScaling`] or a [`WideScaling`].
trait Epilogue {
    /// Checks the multipliers, and all of the result.
    fn checked(&self, sliding: &Sliding, memory: &Memory<'_>) -> impl Store;
}

trait Store {
    /// Rescales the first `count` sums, which belong to the channels from `channel` on, and writes
    /// them to the result from element `index` on.
    ///
    /// # Safety
    ///
    /// Those are among the channels and the results that were checked, and fit a [`Strip`].
    unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, index: usize);
}

impl Epilogue for Scaling {
    fn checked(&self, sliding: &Sliding, memory: &Memory<'_>) -> impl Store {
        let len = sliding.output_len();
        Finish::checked::<true>(self, memory, sliding.output, len, sliding.output_channels)
    }
}

impl Store for Finish<'_> {
    #[inline(never)]
    unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, index: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.store_as::<true>(sums, count, channel, index) }
    }
}
