//! The product of one row of floats, which a recurrent step waits for before its gates. The general
//! kernel takes as long to start as this takes to finish.

use crate::kernels::product;
use crate::memory::{Memory, Place};
use crate::simd::{LANES, Registers, Simd, VECTOR_BYTES};

/// A row times weights in the panels of a [`Conv`](crate::kernels::Conv), plus a bias.
#[derive(Clone, Copy, Debug)]
pub struct RowProduct {
    /// The row.
    pub input: Place,
    /// Its length.
    pub depth: usize,
    /// The offset among the constants of the biases, padded to whole panels.
    pub biases: usize,
    /// The offset among the constants of the first panel.
    pub panels: usize,
}

/// A product whose pointers are good for all of its panels.
#[derive(Clone, Copy)]
pub(super) struct CheckedProduct {
    input: *const f32,
    depth: usize,
    biases: *const u8,
    panels: *const u8,
    panel_count: usize,
    output: *mut u8,
}

impl RowProduct {
    /// It writes whole panels from the arena offset `output` on.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn check(
        &self,
        channels: usize,
        output: usize,
        memory: &Memory<'_>,
    ) -> CheckedProduct {
        let panel_count = channels.div_ceil(LANES);
        let row_bytes = product([panel_count, VECTOR_BYTES]);
        CheckedProduct {
            input: memory.aligned_source(self.input, self.depth),
            depth: self.depth,
            biases: memory.source(Place::Constant(self.biases), row_bytes),
            panels: memory.source(
                Place::Constant(self.panels),
                product([row_bytes, self.depth]),
            ),
            panel_count,
            output: memory.target(output, row_bytes),
        }
    }
}

impl CheckedProduct {
    /// Each sum waits for its last multiply-add, so it takes as many panels at once as fit the
    /// registers.
    #[cfg_attr(optimized, inline(always))]
    pub fn compute<S: Simd>(mut self, simd: S) {
        // A hidden state starts as zeros, which add nothing.
        // SAFETY: `check` covered the row.
        if (0..self.depth).all(|tap| unsafe { self.input.add(tap).read() } == 0.0) {
            self.depth = 0;
        }
        let mut first = 0;
        while first < self.panel_count {
            // The conditions are `const`, so that only the widths of this instruction set are compiled.
            let left = self.panel_count - first;
            first += if const { matches!(S::REGISTERS, Registers::Many) } && left >= 8 {
                self.compute_panels::<S, 8>(simd, first)
            } else if const { matches!(S::REGISTERS, Registers::Many | Registers::Few) }
                && left >= 4
            {
                if left == 6 {
                    self.compute_panels::<S, 6>(simd, first)
                } else {
                    self.compute_panels::<S, 4>(simd, first)
                }
            } else if left >= 2 {
                self.compute_panels::<S, 2>(simd, first)
            } else {
                self.compute_panels::<S, 1>(simd, first)
            };
        }
    }

    /// Computes `WIDTH` panels from `first` on, and returns `WIDTH`.
    #[cfg_attr(optimized, inline(always))]
    fn compute_panels<S: Simd, const WIDTH: usize>(self, simd: S, first: usize) -> usize {
        assert!(first + WIDTH <= self.panel_count);
        let panel_bytes = self.depth * VECTOR_BYTES;
        let mut sums = [simd.splat(0); WIDTH];
        // SAFETY: `check` covered the row, and the bias, the weights and the output of each panel
        // below `panel_count`.
        unsafe {
            let weights = self.panels.add(first * panel_bytes);
            unrolled!(panel < WIDTH => {
                sums[panel] = simd.load(self.biases.add((first + panel) * VECTOR_BYTES));
            });
            for tap in 0..self.depth {
                let input = simd.splat_float(self.input.add(tap).read());
                unrolled!(panel < WIDTH => {
                    let weights = simd.load(weights.add(panel * panel_bytes + tap * VECTOR_BYTES));
                    sums[panel] = simd.multiply_add(sums[panel], input, weights);
                });
            }
            unrolled!(panel < WIDTH => {
                let output = self.output.add((first + panel) * VECTOR_BYTES);
                simd.store(output, sums[panel], 0..VECTOR_BYTES, VECTOR_BYTES);
            });
        }
        WIDTH
    }
}
