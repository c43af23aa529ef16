//! From the sums of a layer of floats to its result.

use crate::kernels::compact::{DirectFloats, FloatAddend, Sliding};
use crate::memory::Memory;
use crate::scalar::float;

/// A [`DirectFloats`] whose pointers have been checked for all of the result.
pub struct FloatResults {
    output: *mut f32,
    clamp: [f32; 2],
    /// With the clamp of the sum.
    residual: Option<(*const f32, [f32; 2])>,
}

impl FloatResults {
    pub fn new(floats: DirectFloats, sliding: &Sliding, memory: &Memory<'_>) -> Self {
        let len = sliding.output_len();
        let checked = |FloatAddend { tensor, clamp }| (memory.aligned_source(tensor, len), clamp);
        Self {
            output: memory.aligned_target(sliding.output, len),
            clamp: floats.clamp,
            residual: floats.residual.map(checked),
        }
    }

    pub fn address(&self, index: usize) -> usize {
        self.output.wrapping_add(index).addr()
    }

    /// Whether `len` consecutive results may be written in any order, as far as the residual goes.
    pub fn allows_any_order(&self, len: usize) -> bool {
        self.residual.is_none_or(|(tensor, _)| {
            let distance = tensor.addr().abs_diff(self.output.addr()) / size_of::<f32>();
            distance == 0 || distance >= len
        })
    }

    /// Writes the results of some sums from element `index` on, in order.
    ///
    /// # Safety
    ///
    /// Those are elements of the result.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn write<const N: usize>(&self, sums: &[f32; N], index: usize) {
        let clamp = self.clamp;
        // SAFETY: the caller's promise, and both pointers were checked for all of the result.
        unsafe {
            let output = self.output.add(index);
            match self.residual {
                None => unrolled!(at < N => output.add(at).write(clamped(sums[at], clamp))),
                Some((tensor, sum_clamp)) => {
                    for (at, &sum) in sums.iter().enumerate() {
                        let total = clamped(sum, clamp) + tensor.add(index + at).read();
                        output.add(at).write(clamped(total, sum_clamp));
                    }
                }
            }
        }
    }
}

/// This order of the operands keeps a NaN, as the reference kernels do.
#[cfg_attr(optimized, inline(always))]
fn clamped(value: f32, [low, high]: [f32; 2]) -> f32 {
    float::min(high, float::max(low, value))
}
