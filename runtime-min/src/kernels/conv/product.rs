//! One step of the sum, for each element type and kind of layer.

use core::marker::PhantomData;

use crate::simd::{LANES, Simd, VECTOR_BYTES};

/// What makes a tap of four bytes cheap for a lone pixel. Both are common after a ReLU.
#[derive(Clone, Copy)]
pub(super) enum Shortcut {
    None,
    /// It adds nothing.
    Zero,
    /// It suits [`Simd::dot_small_quads`].
    Small,
}

impl Shortcut {
    pub const fn gains<S: Simd>(self) -> bool {
        matches!(self, Self::Zero) || (matches!(self, Self::Small) && S::UNPACKS_QUADS)
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn applies(self, tap: u32) -> bool {
        const EVEN: u32 = 0x00FF_00FF;

        match self {
            Self::None => false,
            Self::Zero => tap == 0,
            Self::Small => ((tap & EVEN) + (tap >> 8 & EVEN)) & !EVEN == 0,
        }
    }
}

/// How a tap of the input meets a vector of a panel.
pub(super) trait Product {
    /// Bytes of input that a tap reads for one panel.
    const TAP_BYTES: usize;
    /// How much further on the next panel reads. Zero if all channels read the same input.
    const PANEL_STEP: usize;
    /// Whether operands are unpacked in registers, which leaves fewer for accumulators. It holds for integers.
    const NEEDS_TEMPORARIES: bool;
    const SHORTCUT: Shortcut = Shortcut::None;
    /// Whether its sums are floats, which drift when they are long.
    const IS_FLOAT: bool = !Self::NEEDS_TEMPORARIES;

    /// Whether its tiles are one panel wide on every CPU. Each shape of tile adds to the time of a first build, and a
    /// depthwise layer shares no input between panels, so the rare kinds go without the wider ones.
    const HAS_NARROW_TILES: bool = false;

    /// Bytes of a panel for each tap.
    const WEIGHT_BYTES: usize = VECTOR_BYTES;

    type Weights<S: Simd>: Copy;

    /// # Safety
    ///
    /// `from` points to `WEIGHT_BYTES` readable bytes.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe { simd.load(from) }
    }

    fn weights<S: Simd>(simd: S, packed: S::Vector) -> Self::Weights<S>;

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

/// A lane holds its channel's weight for one input value.
pub(super) struct DenseFloats;

impl Product for DenseFloats {
    const TAP_BYTES: usize = 4;
    const PANEL_STEP: usize = 0;
    const NEEDS_TEMPORARIES: bool = false;
    const SHORTCUT: Shortcut = Shortcut::Zero;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(_: S, packed: S::Vector) -> S::Vector {
        packed
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.multiply_add(
            sum,
            simd.splat(unsafe { input.cast::<i32>().read_unaligned() }),
            weights,
        )
    }
}

/// Like a product of floats, with each weight stored as an `f16`.
pub(super) struct Halved<P>(PhantomData<P>);

impl<P: Product> Product for Halved<P> {
    const TAP_BYTES: usize = P::TAP_BYTES;
    const PANEL_STEP: usize = P::PANEL_STEP;
    const NEEDS_TEMPORARIES: bool = P::NEEDS_TEMPORARIES;
    const SHORTCUT: Shortcut = P::SHORTCUT;
    const HAS_NARROW_TILES: bool = P::PANEL_STEP > 0;
    const WEIGHT_BYTES: usize = VECTOR_BYTES / 2;

    type Weights<S: Simd> = P::Weights<S>;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.widen_halves(unsafe { from.cast::<[u16; LANES]>().read_unaligned() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(simd: S, packed: S::Vector) -> P::Weights<S> {
        P::weights(simd, packed)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: P::Weights<S>,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe { P::accumulate(simd, sum, input, weights) }
    }
}

/// A lane holds its channel's `i8` weights for four adjacent bytes of the input.
pub(super) struct DenseBytes;

impl Product for DenseBytes {
    const TAP_BYTES: usize = 4;
    const PANEL_STEP: usize = 0;
    const NEEDS_TEMPORARIES: bool = true;
    const SHORTCUT: Shortcut = Shortcut::Small;

    type Weights<S: Simd> = S::Quads;

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(simd: S, packed: S::Vector) -> S::Quads {
        simd.weight_quads(packed)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Quads,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        let stored = simd.splat(unsafe { input.cast::<i32>().read_unaligned() });
        simd.dot_quads(sum, simd.input_quads(stored), weights)
    }
}

/// A lane holds its channel's `i8` weights for two adjacent `i16` of the input, so a panel has half a
/// vector for each tap.
pub(super) struct DenseShorts;

impl Product for DenseShorts {
    const TAP_BYTES: usize = 4;
    const PANEL_STEP: usize = 0;
    const NEEDS_TEMPORARIES: bool = true;
    const WEIGHT_BYTES: usize = VECTOR_BYTES / 2;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<S: Simd>(simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.widen_pairs(unsafe { from.cast::<[u8; 2 * LANES]>().read() })
    }

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(_: S, packed: S::Vector) -> S::Vector {
        packed
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.dot_pairs(
            sum,
            simd.splat(unsafe { input.cast::<i32>().read_unaligned() }),
            weights,
        )
    }
}

/// A lane holds the weight of its own `i16` input channel as an `i16`, then a zero `i16`.
pub(super) struct DepthwiseShorts;

impl Product for DepthwiseShorts {
    const TAP_BYTES: usize = 2 * LANES;
    const PANEL_STEP: usize = 2 * LANES;
    const HAS_NARROW_TILES: bool = true;
    const NEEDS_TEMPORARIES: bool = true;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(_: S, packed: S::Vector) -> S::Vector {
        packed
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.dot_pairs(
            sum,
            simd.spread_shorts(unsafe { input.cast::<[u16; LANES]>().read_unaligned() }),
            weights,
        )
    }
}

/// A lane holds the weight of its own input channel.
pub(super) struct DepthwiseFloats;

impl Product for DepthwiseFloats {
    const TAP_BYTES: usize = VECTOR_BYTES;
    const PANEL_STEP: usize = VECTOR_BYTES;
    const NEEDS_TEMPORARIES: bool = false;

    type Weights<S: Simd> = S::Vector;

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(_: S, packed: S::Vector) -> S::Vector {
        packed
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Vector,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.multiply_add(sum, unsafe { simd.load(input) }, weights)
    }
}

/// A lane holds the weight of its own input channel as an `i16`, then a zero `i16`.
pub(super) struct DepthwiseBytes;

impl Product for DepthwiseBytes {
    const TAP_BYTES: usize = LANES;
    const PANEL_STEP: usize = LANES;
    const NEEDS_TEMPORARIES: bool = true;

    type Weights<S: Simd> = S::Shorts;

    #[cfg_attr(optimized, inline(always))]
    fn weights<S: Simd>(simd: S, packed: S::Vector) -> S::Shorts {
        simd.shorts(packed)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn accumulate<S: Simd>(
        simd: S,
        sum: S::Vector,
        input: *const u8,
        weights: S::Shorts,
    ) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.multiply_bytes(sum, unsafe { input.cast::<[u8; LANES]>().read() }, weights)
    }
}
