//! The sum of two quantized tensors, alone or as the epilogue of a convolution.

use super::requantize::{ByteRange, Rescaler};
use crate::memory::{Memory, Place};
use crate::scalar::Multiplier;
use crate::simd::{self, LANES, Registers, Simd, SimdTask, VECTOR_BYTES};

/// How the bytes of a quantized operand stand for integers: as `(stored ^ flip) - zero_point`.
///
/// With a `bool` for `flip`, LLVM would copy each loop for either value. With a `u8`, it would
/// widen each byte twice.
#[derive(Clone, Copy, Debug)]
pub struct ByteEncoding {
    /// Turns a stored byte into the `u8` with the same meaning: 128 for `i8`, and 0 for `u8`.
    pub flip: i16,
    /// The zero point of that `u8`.
    pub zero_point: i16,
}

#[cfg(compact_kernels)]
impl ByteEncoding {
    /// The `u8` with the meaning of a stored byte.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn unsigned(self, stored: u8) -> i32 {
        i32::from(stored) ^ i32::from(self.flip)
    }

    /// The integer that a stored byte stands for.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn centred(self, stored: u8) -> i32 {
        self.unsigned(stored) - i32::from(self.zero_point)
    }
}

/// TFLite's quantized addition.
#[derive(Clone, Copy, Debug)]
pub struct ByteSum {
    /// How the first term is stored.
    pub first: ByteEncoding,
    /// How the second term is stored.
    pub second: ByteEncoding,
    /// From the terms to the sum, all less their zero points.
    pub scaling: SumScaling,
    /// How the sum is stored.
    pub output: ByteRange,
}

/// The arithmetic of a [`ByteSum`]. Both forms give the same bits.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum SumScaling {
    /// TFLite's formula. Each term gains [`Self::FRACTION_BITS`] and is rescaled by its multiplier
    /// in `terms`, which is at most 1/2. Their sum is rescaled by `result`. All exponents are
    /// between -29 and 0.
    Rescaled {
        terms: [Multiplier; 2],
        result: Multiplier,
    },
    /// `(a * factors[0] + b * factors[1] + offset) >> shift`, where the compiler has checked that
    /// this equals TFLite's formula for every pair of terms.
    Linear {
        factors: [i32; 2],
        offset: i32,
        shift: i32,
    },
}

impl SumScaling {
    /// The left shift of each term before it is rescaled.
    pub const FRACTION_BITS: i32 = 20;
}

/// Reads one term of a [`ByteSum`]. It is a [`ByteEncoding`] in registers.
#[derive(Clone, Copy)]
pub(super) struct Term<S: Simd> {
    flip: S::Vector,
    zero_point: S::Vector,
}

impl<S: Simd> Term<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, encoding: ByteEncoding) -> Self {
        Self {
            flip: simd.splat(encoding.flip.into()),
            zero_point: simd.splat(encoding.zero_point.into()),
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
        let stored = unsafe { from.cast::<[u8; LANES]>().read() };
        simd.xor(simd.widen_unsigned(stored), self.flip)
    }
}

/// A [`SumScaling`] in registers.
pub(super) enum Summer<S: Simd> {
    Rescaled {
        first: Rescaler<S>,
        second: Rescaler<S>,
        result: Rescaler<S>,
    },
    Linear(LinearSummer<S>),
}

#[derive(Clone, Copy)]
pub(super) struct LinearSummer<S: Simd> {
    factors: [S::Vector; 2],
    offset: S::Vector,
    shift: S::Vector,
}

impl<S: Simd> Summer<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, scaling: SumScaling) -> Self {
        match scaling {
            SumScaling::Rescaled {
                terms: [first, second],
                result,
            } => Self::Rescaled {
                first: Rescaler::uniform(simd, first, SumScaling::FRACTION_BITS),
                second: Rescaler::uniform(simd, second, SumScaling::FRACTION_BITS),
                result: Rescaler::uniform(simd, result, 0),
            },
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

    /// The sum of two centred terms, before its zero point and clamp.
    #[cfg_attr(optimized, inline(always))]
    pub fn add(&self, simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        match self {
            Self::Rescaled {
                first,
                second,
                result,
            } => {
                let sum = simd.add(first.apply(simd, a), second.apply(simd, b));
                result.apply(simd, sum)
            }
            Self::Linear(linear) => linear.add(simd, a, b),
        }
    }
}

impl<S: Simd> LinearSummer<S> {
    /// The same sum, of a `second` term that still has its zero point.
    #[cfg_attr(optimized, inline(always))]
    pub fn with_unsigned(self, simd: S, second: &Term<S>) -> Self {
        let excess = simd.multiply(second.zero_point, self.factors[1]);
        Self {
            offset: simd.sub(self.offset, excess),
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

impl SimdTask for (&Add, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let output = memory.target(layer.output, layer.len);
        let readable = layer.len.next_multiple_of(VECTOR_BYTES);
        let [first, second] = layer.inputs;
        let addends = Addends {
            first_input: memory.source(first, readable),
            second_input: memory.source(second, readable),
            first: Term::new(simd, layer.sum.first),
            second: Term::new(simd, layer.sum.second),
            summer: Summer::new(simd, layer.sum.scaling),
        };
        for start in (0..layer.len).step_by(VECTOR_BYTES) {
            let mut sums = [simd.splat(0); 4];
            // SAFETY: both inputs were checked up to the end of this vector.
            unsafe {
                // Only sums that can stay in registers are worth four copies of the code.
                if const { matches!(S::REGISTERS, Registers::Unknown) } {
                    for (quarter, sum) in sums.iter_mut().enumerate() {
                        *sum = addends.sum(simd, start + quarter * LANES);
                    }
                } else {
                    unrolled!(quarter < 4 => {
                        sums[quarter] = addends.sum(simd, start + quarter * LANES);
                    });
                }
            }
            let bytes = simd.narrow(sums, layer.sum.output.narrowing());
            // SAFETY: the output was checked up to `len`.
            unsafe { simd.store(output.add(start), bytes, 0..VECTOR_BYTES, layer.len - start) };
        }
    }
}

/// The inputs of an [`Add`], with its arithmetic in registers.
struct Addends<S: Simd> {
    first_input: *const u8,
    second_input: *const u8,
    first: Term<S>,
    second: Term<S>,
    summer: Summer<S>,
}

impl<S: Simd> Addends<S> {
    /// # Safety
    ///
    /// Both inputs have [`LANES`] readable bytes from `index` on.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sum(&self, simd: S, index: usize) -> S::Vector {
        // SAFETY: the caller's promise.
        unsafe {
            let first = self.first.load(simd, self.first_input.add(index));
            let second = self.second.load(simd, self.second_input.add(index));
            self.summer.add(simd, first, second)
        }
    }
}
