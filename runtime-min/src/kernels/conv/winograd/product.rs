//! The matrix product of the second stage, at one position.

use super::stages::store;
use super::{CheckedWinograd, FLOAT_BYTES};
use crate::kernels::conv::product::broadcast;
use crate::simd::{Simd, VECTOR_BYTES};

/// The scratch space has room for a multiple of this many patches, or for [`SHORT_TILE`].
pub(super) const TILE: usize = 6;

pub(super) const SHORT_TILE: usize = 4;

/// Some input channels of each patch, times neighbouring panels.
#[derive(Clone, Copy)]
pub(super) struct Product {
    /// The number of those channels.
    pub depth: usize,
    pub input: *const u8,
    /// From one patch to the next.
    pub input_pitch: usize,
    /// Each panel has a vector for each of the channels.
    pub weights: *const u8,
    pub output: *mut u8,
    /// From one patch to the next.
    pub output_pitch: usize,
    /// Whether it replaces the output. Otherwise it adds to it.
    pub is_first: bool,
}

impl Product {
    /// Moves the input and the output from the first position to this one.
    #[cfg_attr(optimized, inline(always))]
    pub fn at(self, layer: &CheckedWinograd, position: usize) -> Self {
        Self {
            input: self
                .input
                .wrapping_add(position * layer.transformed.plane_bytes),
            output: self
                .output
                .wrapping_add(position * layer.products.plane_bytes),
            ..self
        }
    }

    /// Computes `WIDTH` panels of `len` patches, and of the others in their last tile.
    ///
    /// # Safety
    ///
    /// All of those have a readable input and weights, and a writable output.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn compute<S: Simd, const WIDTH: usize>(&self, simd: S, len: usize) {
        for first in (0..len).step_by(TILE) {
            // SAFETY: the caller's promise.
            unsafe {
                if len - first > SHORT_TILE {
                    self.compute_tile::<S, TILE, WIDTH>(simd, first);
                } else {
                    self.compute_tile::<S, SHORT_TILE, WIDTH>(simd, first);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::compute`], of `HEIGHT` patches from the `first` on.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn compute_tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        first: usize,
    ) {
        let inputs: [_; HEIGHT] = core::array::from_fn(|patch| {
            self.input.wrapping_add((first + patch) * self.input_pitch)
        });
        let mut sums = [[simd.splat(0); WIDTH]; HEIGHT];
        // SAFETY: the caller's promise.
        unsafe {
            let done = self.start_sums(simd, &mut sums, &inputs);
            for channel in done..self.depth {
                let mut weights = sums[0];
                each_panel!(panel < WIDTH => {
                    let vector = panel * self.depth + channel;
                    weights[panel] = simd.load(self.weights.add(vector * VECTOR_BYTES));
                });
                unrolled!(patch < HEIGHT => {
                    let input = broadcast(simd, inputs[patch].add(channel * FLOAT_BYTES));
                    each_panel!(panel < WIDTH => {
                        sums[patch][panel] = simd.multiply_add(sums[patch][panel], input, weights[panel]);
                    });
                });
            }
            unrolled!(patch < HEIGHT => each_panel!(panel < WIDTH => {
                let slot = self.output.add((first + patch) * self.output_pitch + panel * VECTOR_BYTES);
                let mut sum = sums[patch][panel];
                if !self.is_first {
                    sum = simd.add_floats(sum, simd.load(slot));
                }
                store(simd, slot, sum);
            }));
        }
    }

    /// Hands the `sums`, which are zero, to this architecture's own loop if it has one. Returns how
    /// many channels that added.
    ///
    /// # Safety
    ///
    /// The weights and the `inputs` are readable.
    #[cfg_attr(optimized, inline(always))]
    #[allow(unused_variables, reason = "only Arm has such loops")]
    unsafe fn start_sums<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; WIDTH]; HEIGHT],
        inputs: &[*const u8; HEIGHT],
    ) -> usize {
        #[cfg(arm_vectors)]
        use crate::kernels::conv::neon::add_row_steps as multiply;
        #[cfg(arm32_neon)]
        use crate::kernels::conv::neon32::row_sums as multiply;

        #[cfg(any(arm_vectors, arm32_neon))]
        // SAFETY: the caller's promise.
        return unsafe { multiply(simd, sums, inputs, self.weights, self.depth) };
        #[cfg(not(any(arm_vectors, arm32_neon)))]
        0
    }
}
