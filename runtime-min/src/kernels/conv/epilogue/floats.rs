use super::{Activation, Destination, Epilogue};
use crate::kernels::Grid;
use crate::simd::{Simd, VECTOR_BYTES};

/// The end of a layer of floats. A panel's header is the bias.
#[derive(Clone, Copy, Debug)]
pub struct FloatEpilogue {
    /// The least and the greatest result.
    pub clamp: [f32; 2],
    /// A tensor to add after that, and the clamp of the sum.
    pub residual: Option<(Grid, [f32; 2])>,
    /// What comes last.
    pub activation: Option<Activation>,
}

impl FloatEpilogue {
    /// # Safety
    ///
    /// `to` is as its type describes, and `room` is its own or covers only whole panels of that.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn pixel<S: Simd, const WIDTH: usize>(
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
        if let Some((_, clamp)) = self.residual {
            for (panel, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the caller's promise about the residual.
                let residual = unsafe { simd.load(to.residual(pixel, panel * VECTOR_BYTES)) };
                *sum = simd.clamp_floats(simd.add_floats(*sum, residual), clamp);
            }
        }
        // SAFETY: the caller's promise about the output.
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
        self.residual.as_ref().map(|(grid, _)| grid)
    }

    fn residual_mut(&mut self) -> Option<&mut Grid> {
        self.residual.as_mut().map(|(grid, _)| grid)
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
                    // SAFETY: the caller's promise.
                    unsafe { self.pixel(simd, sums, &to, pixel, to.room) };
                }
            },
        );
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn prepare<S: Simd, const WIDTH: usize>(&self, _: S, _: [*const u8; WIDTH]) {}

    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish_simple<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        (): &(),
        sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    ) {
        unrolled!(pixel < HEIGHT => {
            // SAFETY: the caller's promise.
            unsafe { self.pixel(simd, sums[pixel], &to, pixel, to.simple_room::<S>()) }
        });
    }
}
