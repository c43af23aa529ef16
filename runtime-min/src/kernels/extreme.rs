//! The least or the greatest float of a whole tensor, which quantizing at run time starts with.

use bytemuck::cast;

use crate::memory::{Memory, Place, required};
use crate::scalar::float;
use crate::simd::{self, LANES, Simd, SimdTask};

/// A fold of all elements by [`float::min`] or [`float::max`], in any order.
#[derive(Clone, Copy, Debug)]
pub struct Extreme {
    /// The floats.
    pub input: Place,
    /// The arena offset of one float.
    pub output: usize,
    /// The number of elements, which is not 0.
    pub len: usize,
    /// Otherwise it is the least.
    pub is_greatest: bool,
}

/// Runs an [`Extreme`].
pub fn extreme_f32(layer: &Extreme, memory: &mut Memory<'_>) {
    let ([result], operands) = memory.output(layer.output);
    simd::run(Search {
        floats: operands.get(layer.input, layer.len),
        is_greatest: layer.is_greatest,
        result,
    });
}

struct Search<'a> {
    floats: &'a [f32],
    is_greatest: bool,
    result: &'a mut f32,
}

impl SimdTask for Search<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        // The greatest is the least once the signs are flipped.
        let sign = if self.is_greatest { -1.0 } else { 1.0 };
        let flip = simd.splat(i32::from(self.is_greatest) << 31);
        let first = sign * required(self.floats.first());

        // A comparison waits for the last one, so two vectors take turns.
        let mut least = [simd.splat_float(first); 2];
        let (pairs, rest) = self.floats.as_chunks::<{ 2 * LANES }>();
        for &pair in pairs {
            let vectors: [_; 2] = cast(pair);
            unrolled!(turn < 2 => {
                let flipped = simd.xor(simd.vector(vectors[turn]), flip);
                least[turn] = simd.min_floats(least[turn], flipped);
            });
        }
        let lanes: [f32; LANES] = cast(simd.bytes(simd.min_floats(least[0], least[1])));
        let mut least = lanes.into_iter().fold(first, float::min);
        for &element in rest {
            least = float::min(least, sign * element);
        }
        *self.result = sign * least;
    }
}
