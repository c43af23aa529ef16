//! One multiply-add of the sum, for each element type and kind of layer. Each also fixes what the
//! lanes of a panel hold.

use core::marker::PhantomData;

use crate::simd::{LANES, Simd, VECTOR_BYTES};

/// How a tap of the input is multiplied by a vector of a panel.
pub(super) trait Product {
    /// Bytes of input that a tap reads for one panel.
    const TAP_BYTES: usize;
    /// Bytes of a panel for each tap.
    const WEIGHT_BYTES: usize = VECTOR_BYTES;
    /// Whether each channel reads an input channel of its own.
    const IS_DEPTHWISE: bool;
    /// The bytes from one panel's input to the next one's.
    const PANEL_STEP: usize = if Self::IS_DEPTHWISE {
        Self::TAP_BYTES
    } else {
        0
    };
    /// Integers are unpacked in registers, which leaves fewer for sums.
    const IS_INTEGER: bool;
    const FAST_PATH: FastPath = FastPath::None;
    /// Each shape of tile adds to the time of a first build, so the rare kinds of layer go without
    /// those that gain least.
    const IS_RARE: bool = false;

    /// A tap's weights, ready to multiply.
    type Weights<S: Simd>: Copy;

    /// Loads a tap's weights, with a lane for each channel.
    ///
    /// # Safety
    ///
    /// `from` points to `WEIGHT_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller promises `WEIGHT_BYTES`, which here is a vector.
        unsafe { simd.load(from) }
    }

    /// The work on loaded weights that all pixels of a tile share.
    fn unpack<S: Simd>(simd: S, loaded: S::Vector) -> Self::Weights<S>;

    /// `sum + input * weights`
    ///
    /// # Safety
    ///
    /// `input` points to `TAP_BYTES` readable bytes.
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: Self::Weights<S>,
    ) -> S::Vector;
}

/// A cheaper way to multiply some inputs. Both kinds of input are common after a ReLU.
#[derive(Clone, Copy)]
pub(super) enum FastPath {
    None,
    /// An input of zero adds nothing.
    SkipZeros,
    /// Bytes whose pairs add up to at most 255 suit [`Simd::dot_small_quads`].
    SmallBytes,
}

impl FastPath {
    pub const fn is_faster_on<S: Simd>(self) -> bool {
        match self {
            Self::None => false,
            Self::SkipZeros => true,
            Self::SmallBytes => S::UNPACKS_QUADS,
        }
    }

    /// Whether a tap with these four bytes of `input` can take it.
    #[cfg_attr(optimized, inline(always))]
    pub fn applies(self, input: u32) -> bool {
        const EVEN_BYTES: u32 = 0x00FF_00FF;

        match self {
            Self::None => false,
            Self::SkipZeros => input == 0,
            Self::SmallBytes => {
                let pair_sums = (input & EVEN_BYTES) + ((input >> 8) & EVEN_BYTES);
                pair_sums & !EVEN_BYTES == 0
            }
        }
    }
}

/// The four bytes of a dense layer's tap, in every lane.
///
/// # Safety
///
/// `input` points to four readable bytes.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn broadcast<S: Simd>(simd: S, input: *const u8) -> S::Vector {
    // SAFETY: the caller promises four bytes.
    simd.splat(unsafe { input.cast::<i32>().read_unaligned() })
}

/// A lane holds its channel's weight for one input value.
pub(super) struct DenseFloats;

impl Product for DenseFloats {
    const TAP_BYTES: usize = 4;
    const IS_DEPTHWISE: bool = false;
    const IS_INTEGER: bool = false;
    const FAST_PATH: FastPath = FastPath::SkipZeros;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(_: S, loaded: S::Vector) -> S::Vector {
        loaded
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller promises the tap's four bytes.
        let input = unsafe { broadcast(simd, input) };
        simd.multiply_add(sum, input, weights)
    }
}

/// A lane holds the weight of its own input channel.
pub(super) struct DepthwiseFloats;

impl Product for DepthwiseFloats {
    const TAP_BYTES: usize = VECTOR_BYTES;
    const IS_DEPTHWISE: bool = true;
    const IS_INTEGER: bool = false;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(_: S, loaded: S::Vector) -> S::Vector {
        loaded
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller promises a float for each lane.
        let input = unsafe { simd.load(input) };
        simd.multiply_add(sum, input, weights)
    }
}

/// The product of floats `P`, with each weight stored as an `f16`.
pub(super) struct F16Weights<P>(PhantomData<P>);

impl<P: Product> Product for F16Weights<P> {
    const TAP_BYTES: usize = P::TAP_BYTES;
    const WEIGHT_BYTES: usize = VECTOR_BYTES / 2;
    const IS_DEPTHWISE: bool = P::IS_DEPTHWISE;
    const IS_INTEGER: bool = P::IS_INTEGER;
    const FAST_PATH: FastPath = P::FAST_PATH;
    const IS_RARE: bool = P::IS_DEPTHWISE;

    type Weights<S: Simd> = P::Weights<S>;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller promises two bytes for each lane.
        simd.widen_f16(unsafe { from.cast::<[u16; LANES]>().read_unaligned() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(simd: S, loaded: S::Vector) -> P::Weights<S> {
        P::unpack(simd, loaded)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: P::Weights<S>,
    ) -> S::Vector {
        // SAFETY: the caller promises `TAP_BYTES`, which are those of `P`.
        unsafe { P::accumulate(simd, sum, input, weights) }
    }
}

/// A lane holds its channel's `i8` weights for four adjacent bytes of the input.
pub(super) struct DenseBytes;

impl Product for DenseBytes {
    const TAP_BYTES: usize = 4;
    const IS_DEPTHWISE: bool = false;
    const IS_INTEGER: bool = true;
    const FAST_PATH: FastPath = FastPath::SmallBytes;

    type Weights<S: Simd> = S::Quads;

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(simd: S, loaded: S::Vector) -> S::Quads {
        simd.weight_quads(loaded)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Quads,
    ) -> S::Vector {
        // SAFETY: the caller promises the tap's four bytes.
        let input = unsafe { broadcast(simd, input) };
        simd.dot_quads(sum, simd.input_quads(input), weights)
    }
}

/// A lane holds the weight of its own input channel as an `i16`, then a zero `i16`.
pub(super) struct DepthwiseBytes;

impl Product for DepthwiseBytes {
    const TAP_BYTES: usize = LANES;
    const IS_DEPTHWISE: bool = true;
    const IS_INTEGER: bool = true;

    type Weights<S: Simd> = S::Shorts;

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(simd: S, loaded: S::Vector) -> S::Shorts {
        simd.shorts(loaded)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Shorts,
    ) -> S::Vector {
        // SAFETY: the caller promises a byte for each lane.
        let input = unsafe { input.cast::<[u8; LANES]>().read() };
        simd.multiply_bytes(sum, input, weights)
    }
}

/// A channel has `i8` weights for two adjacent `i16` of the input, so a panel has half a vector for
/// each tap.
pub(super) struct DenseI16;

impl Product for DenseI16 {
    const TAP_BYTES: usize = 4;
    const WEIGHT_BYTES: usize = VECTOR_BYTES / 2;
    const IS_DEPTHWISE: bool = false;
    const IS_INTEGER: bool = true;
    const IS_RARE: bool = true;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller promises two bytes for each lane.
        simd.widen_pairs(unsafe { from.cast::<[u8; 2 * LANES]>().read() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(_: S, loaded: S::Vector) -> S::Vector {
        loaded
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller promises the tap's four bytes.
        let input = unsafe { broadcast(simd, input) };
        simd.dot_pairs(sum, input, weights)
    }
}

/// A lane holds the weight of its own `i16` input channel as an `i16`, then a zero `i16`.
pub(super) struct DepthwiseI16;

impl Product for DepthwiseI16 {
    const TAP_BYTES: usize = 2 * LANES;
    const IS_DEPTHWISE: bool = true;
    const IS_INTEGER: bool = true;
    const IS_RARE: bool = true;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    fn unpack<S: Simd>(_: S, loaded: S::Vector) -> S::Vector {
        loaded
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller promises an `i16` for each lane.
        let input = unsafe { input.cast::<[u16; LANES]>().read_unaligned() };
        simd.dot_pairs(sum, simd.spread_shorts(input), weights)
    }
}
