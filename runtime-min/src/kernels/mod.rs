//! The tuned kernels. Each takes a constant descriptor that the compiler wrote, checks the extents
//! of its operands once, and does a whole layer.
//!
//! None is generic at this boundary: a generic kernel would be compiled in the user's crate, and
//! run hundreds of times slower in a dev build. Generated code imports all of this module, so
//! every name in a descriptor is exported here, with what generated loops call.

mod add;
mod arg_extreme;
mod attention;
mod blocks;
mod border;
mod byte_sums;
mod cells;
#[cfg(compact_kernels)]
pub mod compact;
mod concat;
mod conv;
mod copy;
mod dot;
mod extreme;
mod flip;
mod float_math;
mod fourier;
mod grid;
mod leaf_masks;
mod logistic;
mod lookup;
mod lookup_images;
mod norm;
mod plain_pool;
mod pool;
mod positions;
mod prefetch;
mod quantize;
mod requantize;
mod resize;
mod short_softmax;
mod signal;
mod softmax;
mod suppress;
mod top_k;
mod transpose;
mod trees;
mod wide_layer;

pub use add::SumScaling::{self, Linear, Rescaled};
pub use add::{Add, ByteEncoding, ByteSum, add_8bit};
pub use arg_extreme::{ArgExtreme, arg_extreme_8bit, arg_extreme_f32};
pub use attention::{Attention, Causal, Guard, Matrices, attention_f32};
pub use blocks::{BlockProduct, ZeroPoints, block_matmul_f32};
pub use border::{Border, PitchedBorder, border, pitched_border};
pub use byte_sums::{ByteSums, byte_sums};
pub use cells::{
    FloatCell, FloatGates, IntegerLstm, RowProduct, Svdf, cell_f32, lstm_i8, lstm_i16, svdf_f32,
    svdf_i8_i8, svdf_i8_i16, svdf_i16_i8, svdf_i16_i16,
};
#[cfg(compact_kernels)]
pub use compact::rolling::*;
#[cfg(compact_kernels)]
pub use compact::{
    Axis, ByteAddend, Depthwise, Direct, DirectBytes, DirectFloats, DirectScaled, FloatAddend,
    Gathered, Matvec, Mixed, MixedDepthwise, Scaling, Segmented, SharedBlocks, ShortRounding,
    ShortScaling, Sliding, SlidingPool, TiledFloats, WideScaling,
};
pub use concat::{Part, concat};
pub use conv::Activation::{self, Gelu, HardSwish, Leaky, Silu, TanhGelu};
pub use conv::{
    ByteEpilogue, ByteResidual, Conv, FloatEpilogue, FloatResidual, Link, LinkKernel,
    MAX_BANDS_AT_ONCE, Narrow, NarrowWinograd, Repacked, Scaled, SumEpilogue, Taps, Winograd,
    bands_8bit, bands_f32, conv_8bit, conv_f16, conv_f32, conv_i16, depthwise_3x3_8bit,
    depthwise_3x3_stride, depthwise_8bit, depthwise_f16, depthwise_f32, depthwise_i16, matmul_f32,
    narrow_winograd_f32, nibble_conv_8bit, nibble_conv_i16, scaled_conv_f32, scaled_row_f32,
    winograd_f32,
};
pub use conv::{
    Gated, LargeWinograd, LoneActivation, Sparse, activation_f32, gated_conv_f32,
    large_winograd_f32, sparse_f32,
};
pub use copy::{
    Rows, UpdateSlice, check_indices, copy_rows, is_set, load_slice, set_first_time, store_slice,
    update_slice,
};
pub use dot::{Dot, DotOperand, DotScaling, dot_8bit, dot_f32};
pub use extreme::{Extreme, extreme_f32};
pub use flip::{Flip, flip_8bit};
pub use fourier::{FOURIER_LANES, Fourier, MAX_FOURIER_RADIX, fourier_f32, fourier_lanes_f32};
pub use grid::{Extent, Grid, Strides};
pub use leaf_masks::{LeafMasks, MAX_MASKED_LEAVES, leaf_masks_f32};
pub use logistic::{Logistic, logistic_f32};
pub use lookup::{Lookup, lookup_8bit};
pub use lookup_images::{LookupImages, lookup_images_8bit};
pub use norm::{Norm, norm_f32};
pub use plain_pool::{average_pool_i16, average_pool_u8, max_pool_i16};
pub use pool::{
    Pool, PoolAxis, average_pool_f32, average_pool_i8, max_or_nan_pool_f32, max_pool_f32,
    max_pool_i8, max_pool_u8,
};
pub use positions::{Positions, positions};
pub use quantize::{DynamicQuantize, Quantize, dynamic_quantize_f32, quantize_f32};
pub use requantize::{ByteRange, FloatRescale, fits_vector_rescale};
pub use resize::{Neighbours, Resize, resize_8bit, resize_f32};
pub use short_softmax::{MAX_SHORT_DEPTH, short_softmax_f32};
pub use signal::*;
pub use softmax::{Softmax, Table, softmax_f32, softmax_i8};
pub use suppress::{SelectBoxes, Suppress, select_boxes, suppress};
pub use top_k::{TopK, top_k_f32, top_k_f64, top_k_i8, top_k_i16, top_k_i32, top_k_i64, top_k_u8};
pub use transpose::{CopyLoop, TILE_BYTES, Transpose, transpose_8bit, transpose_32bit};
pub use trees::{Aggregate, FAST_KEY_BITS, TreeWord, Trees, trees_f32, trees_f64};
pub use wide_layer::{Wide, wide_i8_i32, wide_i8_i64, wide_i16_i32, wide_i16_i64};

pub use crate::Error;
pub use crate::extension::{ErrorSite, copied_state, elements_mut};
pub use crate::memory::Place::{self, Arena, Borrowed, Constant};
pub use crate::memory::{Entries, Memory};
pub use crate::scalar::{Folding, Multiplier, double, float, int, sums, wide, widen_f16};
pub use crate::simd::{dispatch, dispatch_widest};

/// Keeps the loop that calls it from being vectorized, at no cost of its own. Once LLVM has
/// unrolled a short inner loop, it would vectorize the outer one, with a load for each lane.
#[inline(always)]
pub fn keep_scalar() {
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
}

/// A size in bytes or elements. It saturates, so that an overflow fails the check that follows.
#[inline]
fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}
