//! The epilogue of a layer over `i16`, which only stores.

use super::{Destination, Epilogue};
use crate::kernels::Grid;
use crate::simd::{Simd, VECTOR_BYTES};

/// The end of a layer whose results are its `i32` sums. A panel's header is the bias.
#[derive(Clone, Copy, Debug)]
pub struct SumEpilogue;

impl Epilogue for SumEpilogue {
    const HEADER_BYTES: usize = VECTOR_BYTES;
    const ELEMENT_BYTES: usize = 4;

    type Constants<S: Simd, const WIDTH: usize> = ();

    #[cfg_attr(optimized, inline(always))]
    fn residual(&self) -> Option<&Grid> {
        None
    }

    fn residual_mut(&mut self) -> Option<&mut Grid> {
        None
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        _: [*const u8; WIDTH],
        sums: &[[S::Vector; WIDTH]],
        to: Destination<'_>,
    ) {
        for (pixel, &sums) in sums.iter().enumerate() {
            // SAFETY: `to` is valid.
            unsafe {
                to.only(pixel)
                    .store_words::<S, 1, WIDTH, false>(simd, [sums])
            };
        }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn prepare<S: Simd, const WIDTH: usize>(&self, _: S, _: [*const u8; WIDTH]) {}

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_in_registers<
        S: Simd,
        const HEIGHT: usize,
        const WIDTH: usize,
        const HALF: bool,
    >(
        &self,
        simd: S,
        (): &(),
        sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    ) {
        // SAFETY: `to` is valid.
        unsafe { to.store_words::<S, HEIGHT, WIDTH, HALF>(simd, sums) };
    }
}
