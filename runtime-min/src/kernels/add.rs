//! The sum of two quantized tensors, alone or as the end of a convolution.

use super::requantize::{ByteRange, Rescaler};
use crate::memory::{Memory, Place};
use crate::scalar::Multiplier;
use crate::simd::{self, Kernel, LANES, Simd, VECTOR_BYTES};

/// TFLite's quantized addition.
#[derive(Clone, Copy, Debug)]
pub struct ByteSum {
    /// Of each term, as stored.
    pub zero_points: [i32; 2],
    /// Whether each term is stored as `u8`.
    pub unsigned: [bool; 2],
    /// From the terms to the sum, all less their zero points.
    pub scaling: SumScaling,
    /// What the sum is stored as.
    pub output: ByteRange,
}

/// Two ways to the same bits.
#[derive(Clone, Copy, Debug)]
pub enum SumScaling {
    /// The recipe itself: each term gains 20 fraction bits and is rescaled by its multiplier, at
    /// most 1/2, and their sum by the third. All exponents are between -29 and 0.
    Rescaled([Multiplier; 3]),
    /// `(a * factors[0] + b * factors[1] + offset) >> shift`, where the compiler found that to give
    /// the recipe's result for every pair of terms.
    #[allow(missing_docs)]
    Linear {
        factors: [i32; 2],
        offset: i32,
        shift: i32,
    },
}

/// Reads one term of a [`ByteSum`].
#[derive(Clone, Copy)]
pub(super) struct Term<S: Simd> {
    /// The bits that make a stored byte a `u8`, and the zero point of that `u8`.
    flip: S::Vector,
    zero_point: S::Vector,
}

impl<S: Simd> Term<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, sum: &ByteSum, index: usize) -> Self {
        let flip = if sum.unsigned[index] { 0 } else { 0x80 };
        Self {
            flip: simd.splat(flip),
            zero_point: simd.splat(sum.zero_points[index].wrapping_add(flip)),
        }
    }

    /// Stored values less the zero point.
    ///
    /// # Safety
    ///
    /// `from` points to [`LANES`] readable bytes.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn load(&self, simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.sub(unsafe { self.load_unsigned(simd, from) }, self.zero_point)
    }

    /// Stored values as `u8`, for [`LinearSummer::with_unsigned`].
    ///
    /// # Safety
    ///
    /// As for [`Self::load`].
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn load_unsigned(&self, simd: S, from: *const u8) -> S::Vector {
        // SAFETY: the caller's promise.
        simd.xor(
            simd.widen_unsigned(unsafe { from.cast::<[u8; LANES]>().read() }),
            self.flip,
        )
    }
}

/// A [`SumScaling`] in registers.
pub(super) enum Summer<S: Simd> {
    Rescaled([Rescaler<S>; 3]),
    Linear(LinearSummer<S>),
}

#[derive(Clone, Copy)]
pub(super) struct LinearSummer<S: Simd> {
    factors: [S::Vector; 2],
    offset: S::Vector,
    shift: S::Vector,
}

impl<S: Simd> Summer<S> {
    const FRACTION_BITS: i32 = 20;

    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, scaling: SumScaling) -> Self {
        match scaling {
            SumScaling::Rescaled([first, second, last]) => Self::Rescaled([
                Rescaler::uniform(simd, first, Self::FRACTION_BITS),
                Rescaler::uniform(simd, second, Self::FRACTION_BITS),
                Rescaler::uniform(simd, last, 0),
            ]),
            SumScaling::Linear {
                factors,
                offset,
                shift,
            } => Self::Linear(LinearSummer {
                factors: [simd.splat(factors[0]), simd.splat(factors[1])],
                offset: simd.splat(offset),
                shift: simd.splat(shift),
            }),
        }
    }

    /// The sum, short of its zero point and clamp.
    #[cfg_attr(optimized, inline(always))]
    pub fn add(&self, simd: S, first: S::Vector, second: S::Vector) -> S::Vector {
        match self {
            Self::Rescaled([a, b, sum]) => {
                sum.apply(simd, simd.add(a.apply(simd, first), b.apply(simd, second)))
            }
            Self::Linear(linear) => linear.add(simd, first, second),
        }
    }
}

impl<S: Simd> LinearSummer<S> {
    /// The same sum, of a `second` term that still has its zero point.
    #[cfg_attr(optimized, inline(always))]
    pub fn with_unsigned(self, simd: S, second: &Term<S>) -> Self {
        Self {
            offset: simd.sub(
                self.offset,
                simd.multiply(second.zero_point, self.factors[1]),
            ),
            ..self
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn add(&self, simd: S, first: S::Vector, second: S::Vector) -> S::Vector {
        let products = simd.add(
            simd.multiply(first, self.factors[0]),
            simd.multiply(second, self.factors[1]),
        );
        simd.shift_right(simd.add(products, self.offset), self.shift)
    }
}

/// The sum of two 8-bit tensors of one shape.
#[derive(Clone, Copy, Debug)]
pub struct Add {
    /// Each is read up to the next whole vector.
    pub inputs: [Place; 2],
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
    /// The arithmetic.
    pub sum: ByteSum,
}

/// Runs an [`Add`].
pub fn add_8bit(layer: &Add, memory: &mut Memory<'_>) {
    simd::run((layer, memory));
}

impl Kernel for (&Add, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let output = memory.target(layer.output, layer.len);
        let inputs = layer
            .inputs
            .map(|place| memory.source(place, layer.len.next_multiple_of(VECTOR_BYTES)));
        let terms = [
            Term::new(simd, &layer.sum, 0),
            Term::new(simd, &layer.sum, 1),
        ];
        let summer = Summer::new(simd, layer.sum.scaling);
        for start in (0..layer.len).step_by(VECTOR_BYTES) {
            let mut sums = [simd.splat(0); 4];
            unrolled!(quarter < 4 => {
                let at = start + quarter * LANES;
                // SAFETY: both inputs were checked up to the end of this vector.
                sums[quarter] = unsafe {
                    let first = terms[0].load(simd, inputs[0].add(at));
                    summer.add(simd, first, terms[1].load(simd, inputs[1].add(at)))
                };
            });
            let bytes = simd.narrow(sums, layer.sum.output.narrowing());
            // SAFETY: the output was checked up to `len`.
            unsafe { simd.store(output.add(start), bytes, 0..VECTOR_BYTES, layer.len - start) };
        }
    }
}
