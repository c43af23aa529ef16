//! Kernels for microcontrollers: little code, little stack, no vectors, and nothing that can panic.
//!
//! They clip windows instead of reading a border, and finish the result's pixels in order. That
//! lets the planner put a result over the part of its input that is no longer needed.
//!
//! The tuned `i8` layers differ between cores only in the innermost loops, which are the trait
//! `Core`. All cores take the same weights: *blocks* of a few output channels, each with their
//! `i32` biases and then their weights. A *quad* is four consecutive inputs.
//!
//! The kernels in each module `nibbles` take the same blocks with 4 bits for a weight. The weights
//! of each quad, or of each tap of a depthwise layer, are *folded*: their first half is in the high
//! nibbles of half as many bytes, and their second half in the low ones. A block is padded to whole
//! words. Some cores multiply by 16 times each weight, so these sums have to fit [`NIBBLE_SUM_BITS`].

/// Defines the tuned kernels for one [`Core`], whose parameter says whether it reads nibbles.
macro_rules! tuned_kernels {
    ($core:ident) => {
        tuned_kernels!(all of $core<false>);

        /// The same kernels for weights of 4 bits.
        pub mod nibbles {
            tuned_kernels!(all of super::$core<true>);
        }
    };
    (all of $core:ty) => {
        tuned_kernels!($core, conv::Gathered, conv_i8, shared_conv_i8);
        tuned_kernels!($core, matvec::Matvec, matvec_i8, shared_matvec_i8);
        tuned_kernels!($core, depthwise::Depthwise, depthwise_i8, shared_depthwise_i8);
    };
    ($core:ty, $module:ident::$layer:ident, $kernel:ident, $shared_kernel:ident) => {
        /// Runs a layer whose blocks hold its own biases.
        pub fn $kernel(layer: &crate::kernels::$layer, memory: &mut crate::memory::Memory<'_>) {
            crate::kernels::compact::$module::run::<$core>(layer, None, memory);
        }

        /// Runs a layer whose blocks hold another layer's biases.
        pub fn $shared_kernel(
            shared: &crate::kernels::SharedBlocks<crate::kernels::$layer>,
            memory: &mut crate::memory::Memory<'_>,
        ) {
            let corrections = Some(shared.corrections);
            crate::kernels::compact::$module::run::<$core>(&shared.layer, corrections, memory);
        }
    };
}

mod add;
mod conv;
mod depthwise;
mod direct;
#[cfg(cortex_m_dsp)]
pub mod dsp;
mod finish;
mod floats;
#[cfg(cortex_m_helium)]
pub mod helium;
pub mod helium_lanes;
mod lstm;
mod matvec;
pub mod mixed;
mod plain;
mod pool;
pub mod rolling;
mod shared;
mod sliding;
mod svdf;
#[cfg(thumb1)]
mod thumb1;

pub use add::add_8bit;
pub use conv::Gathered;
pub use depthwise::Depthwise;
pub use direct::*;
pub use finish::{ByteAddend, Scaling};
pub use floats::{TiledFloats, conv_f32, depthwise_f32, long_conv_f32};
pub use lstm::{lstm_i8, lstm_i16};
pub use matvec::Matvec;
pub use mixed::{Mixed, MixedDepthwise, Segmented, ShortRounding, ShortScaling, WideScaling};
pub use plain::*;
pub use pool::*;
pub use shared::SharedBlocks;
pub use sliding::{Axis, Sliding};
pub use svdf::*;

/// How many bytes past a tensor a kernel may read, since it loads whole words.
pub const OVERREAD: usize = 3;

/// The bits of a sum over weights of 4 bits, with its bias and its sign.
pub const NIBBLE_SUM_BITS: u32 = 28;

/// The channels of a [`Strip`]. The channels of every kind of block divide it.
const STRIP: usize = 32;

/// The sums of consecutive channels of one pixel, which wait on the stack to be rescaled together.
type Strip = [i32; STRIP];

/// The innermost loops. Each takes consecutive blocks of weights, and fills in whole blocks of sums
/// until it has `channels` of them, which is between 1 and [`STRIP`]. Sums wrap.
trait Core {
    /// Whether its blocks hold two weights to a byte.
    const HAS_NIBBLES: bool;

    const WEIGHTS_PER_BYTE: usize = if Self::HAS_NIBBLES { 2 } else { 1 };

    /// The words of a block in which each of an even number of channels has so many quads.
    #[cfg_attr(optimized, inline(always))]
    fn block_words(channels: usize, quads: usize) -> usize {
        channels + channels / Self::WEIGHTS_PER_BYTE * quads
    }

    /// Widens four bytes and subtracts their zero point. Gives the even ones, then the odd ones.
    ///
    /// # Safety
    ///
    /// `from` points to four readable bytes.
    unsafe fn widen(from: *const i8, zero_point: i8) -> [conv::Pair; 2];

    /// The sums of three pixels, over blocks as [`Gathered`] describes them.
    ///
    /// # Safety
    ///
    /// The blocks are readable and aligned, and there is at least one quad.
    unsafe fn conv_sums(
        blocks: *const u32,
        windows: &[conv::TileQuad],
        channels: usize,
        sums: &mut [Strip; conv::TILE_PIXELS],
    );

    /// The sums of one row, over blocks as [`Matvec`] describes them.
    ///
    /// # Safety
    ///
    /// The blocks are readable and aligned, and there is at least one quad.
    unsafe fn matvec_sums(blocks: *const u32, input: &[[i8; 4]], channels: usize, sums: &mut Strip);

    /// The sums of one pixel, over blocks as [`Depthwise`] describes them. `input` is the first
    /// channel of the first tap inside the image.
    ///
    /// # Safety
    ///
    /// The blocks are readable and aligned. At each tap, the channels of whole blocks are readable.
    unsafe fn depthwise_sums(
        blocks: *const u32,
        input: *const i8,
        taps: &depthwise::Taps,
        channels: usize,
        sums: &mut Strip,
    );
}
