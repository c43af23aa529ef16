//! The tuned layers whose integers are not all `i8`: those over `u8`, those whose weights have a
//! zero point, and those with an `i16` input or result. They sum in 32 bits, and rescale each
//! strip of sums at once.

/// Defines the kernels for one [`MixedCore`].
macro_rules! mixed_kernels {
    ($core:ty) => {
        mixed_kernels!($core, Scaling, conv_8bit, matvec_8bit, depthwise_u8, u8);
        mixed_kernels!(
            $core,
            ShortScaling,
            conv_i16,
            matvec_i16,
            depthwise_i16,
            i16
        );
    };
    ($core:ty, $scaling:ident, $conv:ident, $matvec:ident, $depthwise:ident, $input:ty) => {
        /// Runs a layer three pixels at a time. The name has the type of its result.
        pub fn $conv(
            layer: &crate::kernels::Mixed<crate::kernels::$scaling>,
            memory: &mut crate::memory::Memory<'_>,
        ) {
            layer.run_in_tiles::<$core>(memory);
        }

        /// Runs a layer a pixel at a time. The name has the type of its result.
        pub fn $matvec(
            layer: &crate::kernels::Mixed<crate::kernels::$scaling>,
            memory: &mut crate::memory::Memory<'_>,
        ) {
            layer.run_in_rows::<$core>(memory);
        }

        /// Runs a depthwise layer. The name has the type of its input.
        pub fn $depthwise(
            layer: &crate::kernels::MixedDepthwise<crate::kernels::$scaling>,
            memory: &mut crate::memory::Memory<'_>,
        ) {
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

pub use depthwise::MixedDepthwise;
pub use gathered::Mixed;
pub use plain::*;
pub use shorts::{ShortRounding, ShortScaling};

use super::conv::Pair;
use super::depthwise::Taps;
use super::finish::{Finish, Scaling};
use super::{Core, Sliding, Strip};
use crate::memory::Memory;

/// A quad of a lone pixel: its even inputs, then its odd ones.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
struct RowQuad([Pair; 2]);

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

/// How a layer's sums become its result: a [`Scaling`] or a [`ShortScaling`].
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
