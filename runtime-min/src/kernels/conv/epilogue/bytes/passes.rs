//! The epilogue of a quantized layer for plain Rust, as passes over a tile in memory.
//!
//! LLVM vectorizes a short loop from loads to stores. In one function for all cases, it instead
//! moves lanes one by one between the branches, and sets up the constants of every case.

use super::{ByteEpilogue, ByteResidual, Destination, PACK, PanelScaling, store_pack};
use crate::kernels::add::{Summer, Term};
use crate::kernels::requantize::FloatRescaler;
use crate::simd::Simd;

/// The most pixels in a tile.
const MAX_HEIGHT: usize = 8;

impl ByteEpilogue {
    /// Finishes a tile that is one panel wide.
    ///
    /// # Safety
    ///
    /// `header` is readable, and `to` is valid.
    #[inline(never)]
    pub(super) unsafe fn finish_in_passes<S: Simd>(
        &self,
        simd: S,
        header: *const u8,
        sums: &[S::Vector],
        to: &Destination<'_>,
    ) {
        let mut tile = [simd.splat(0); MAX_HEIGHT];
        let results = &mut tile[..sums.len()];
        for ((result, &sum), &excess) in results.iter_mut().zip(sums).zip(to.zero_point_sums) {
            *result = simd.sub(sum, simd.splat(excess));
        }

        // SAFETY: the caller promises that the header is readable.
        let scaling = unsafe { PanelScaling::load(simd, header) };
        if scaling.has_floats {
            self.rescale_by_floats(simd, &scaling.vectors, results);
        } else {
            self.rescale_by_integers(simd, &scaling.vectors, results);
        }
        if let Some(residual) = &self.residual {
            // SAFETY: the caller promises that `to` is valid.
            unsafe { self.add_residual(simd, residual, results, to) };
        }

        let (packs, _) = tile.as_chunks::<PACK>();
        for (first, &pack) in (0..sums.len()).step_by(PACK).zip(packs) {
            let bytes = simd.narrow(pack, self.narrowing());
            // SAFETY: the caller promises that `to` is valid.
            unsafe { store_pack::<S, 1, false>(simd, bytes, to, first) };
        }
    }

    #[inline(never)]
    fn rescale_by_floats<S: Simd>(
        &self,
        simd: S,
        &[slopes, origins]: &[S::Vector; 2],
        results: &mut [S::Vector],
    ) {
        let rescaler = FloatRescaler::new(simd, slopes, origins);
        let [lowest, _] = self.output.clamp;
        if lowest >= self.output.zero_point {
            for result in results {
                *result = rescaler.apply_rectified(simd, *result);
            }
        } else {
            for result in results {
                *result = rescaler.apply(simd, *result);
            }
        }
    }

    #[inline(never)]
    fn rescale_by_integers<S: Simd>(
        &self,
        simd: S,
        &vectors: &[S::Vector; 2],
        results: &mut [S::Vector],
    ) {
        let scaling = PanelScaling {
            vectors,
            has_floats: false,
        };
        for result in results {
            *result = scaling.rescale(simd, *result, true);
        }
    }

    /// # Safety
    ///
    /// `to` is valid.
    #[inline(never)]
    unsafe fn add_residual<S: Simd>(
        &self,
        simd: S,
        residual: &ByteResidual,
        results: &mut [S::Vector],
        to: &Destination<'_>,
    ) {
        let term = Term::new(simd, residual.sum.second);
        let summer = Summer::new(simd, residual.sum.scaling);
        for (pixel, result) in results.iter_mut().enumerate() {
            // SAFETY: `to` is valid, so this panel of the residual is readable.
            let other = unsafe { term.load(simd, to.residual(pixel, 0)) };
            *result = summer.add(simd, self.clamp(simd, *result), other);
        }
    }
}
