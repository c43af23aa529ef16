//! The epilogue of a layer of floats.

use super::{Activation, Destination, Epilogue};
use crate::kernels::Grid;
use crate::simd::{Simd, VECTOR_BYTES};

/// The end of a layer of floats. A panel's header is the bias.
#[derive(Clone, Copy, Debug)]
pub struct FloatEpilogue {
    /// The least and the greatest result.
    pub clamp: [f32; 2],
    /// A tensor to add after that.
    pub residual: Option<FloatResidual>,
    /// What comes last.
    pub activation: Option<Activation>,
}

/// A tensor that a layer of floats adds to its result.
#[derive(Clone, Copy, Debug)]
pub struct FloatResidual {
    /// Where it is.
    pub grid: Grid,
    /// The least and the greatest sum.
    pub clamp: [f32; 2],
}

impl FloatEpilogue {
    /// # Safety
    ///
    /// `to` is valid. `room` is its own, or anything larger if that covers whole panels.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_pixel<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        mut sums: [S::Vector; WIDTH],
        to: &Destination<'_>,
        pixel: usize,
        room: usize,
    ) {
        for sum in &mut sums {
            *sum = simd.clamp_floats(*sum, self.clamp);
        }
        if let Some(FloatResidual { clamp, .. }) = self.residual {
            for (panel, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `to` is valid, so this panel of the residual is readable.
                let residual = unsafe { simd.load(to.residual(pixel, panel * VECTOR_BYTES)) };
                *sum = simd.clamp_floats(simd.add_floats(*sum, residual), clamp);
            }
        }
        // SAFETY: the caller promises the same of `to` and `room`.
        unsafe { to.store_words(simd, sums, pixel, room) };
    }
}

impl Epilogue for FloatEpilogue {
    const HEADER_BYTES: usize = VECTOR_BYTES;
    const ELEMENT_BYTES: usize = 4;
    const HAS_ACTIVATIONS: bool = true;

    type Constants<S: Simd, const WIDTH: usize> = ();

    #[cfg_attr(optimized, inline(always))]
    fn residual(&self) -> Option<&Grid> {
        self.residual.as_ref().map(|residual| &residual.grid)
    }

    fn residual_mut(&mut self) -> Option<&mut Grid> {
        self.residual.as_mut().map(|residual| &mut residual.grid)
    }

    #[cfg_attr(optimized, inline(always))]
    fn activation(&self) -> Option<Activation> {
        self.activation
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        _: [*const u8; WIDTH],
        sums: &[[S::Vector; WIDTH]],
        to: Destination<'_>,
    ) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            move || {
                for (pixel, &sums) in sums.iter().enumerate() {
                    // SAFETY: `to` is valid, and this is its own room.
                    unsafe { self.finish_pixel(simd, sums, &to, pixel, to.room) };
                }
            },
        );
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn prepare<S: Simd, const WIDTH: usize>(&self, _: S, _: [*const u8; WIDTH]) {}

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_in_registers<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        (): &(),
        sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    ) {
        let room = to.room_in_registers::<S>();
        // SAFETY: `to` is valid, with whole panels unless stores are masked.
        unrolled!(pixel < HEIGHT => unsafe {
            self.finish_pixel(simd, sums[pixel], &to, pixel, room);
        });
    }
}
