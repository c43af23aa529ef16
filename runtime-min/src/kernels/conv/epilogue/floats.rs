//! The epilogue of a layer of floats.

use super::{Activation, Destination, Epilogue};
use crate::kernels::Grid;
use crate::kernels::conv::activation::{hard_swish, leaky};
use crate::simd::{Simd, VECTOR_BYTES};

/// Replaces each vector of a tile of `HEIGHT` by `WIDTH`. A closure might not be compiled for the
/// instruction set.
macro_rules! map_tile {
    ($tile:ident, |$x:ident| $result:expr) => {
        unrolled!(pixel < HEIGHT => for vector in &mut $tile[pixel] {
            let $x = *vector;
            *vector = $result;
        })
    };
}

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
    /// The elements of each of its pixels. The layer's other channels add zero.
    pub channels: usize,
    /// The least and the greatest sum.
    pub clamp: [f32; 2],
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

    fn skip_channels(&mut self, count: usize) {
        if let Some(FloatResidual { grid, channels, .. }) = &mut self.residual {
            *channels = channels.saturating_sub(count);
            if *channels > 0 {
                grid.place = grid.place.after(count * Self::ELEMENT_BYTES);
            }
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn residual_channels(&self, channels: usize) -> usize {
        self.residual.map_or(channels, |residual| residual.channels)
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
                    let to = to.only(pixel);
                    // SAFETY: `to` is valid.
                    unsafe {
                        self.finish_in_registers::<S, 1, WIDTH, false>(simd, &(), [sums], to)
                    };
                }
            },
        );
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
        mut sums: [[S::Vector; WIDTH]; HEIGHT],
        to: Destination<'_>,
    ) {
        clamp(simd, &mut sums, self.clamp);
        if let Some(residual) = self.residual {
            // SAFETY: `to` is valid.
            unsafe { add_residual(simd, &mut sums, &to) };
            clamp(simd, &mut sums, residual.clamp);
        }
        match self.activation {
            Some(Activation::Leaky { .. }) => each_panel!(panel < WIDTH => {
                // SAFETY: `to` is valid, so this panel's slopes are readable.
                let slopes = unsafe { simd.load_part::<HALF>(to.slopes.add(panel * VECTOR_BYTES)) };
                unrolled!(pixel < HEIGHT => {
                    sums[pixel][panel] = leaky(simd, sums[pixel][panel], slopes);
                });
            }),
            Some(Activation::HardSwish) => map_tile!(sums, |x| hard_swish(simd, x)),
            _ => {}
        }
        // SAFETY: `to` is valid.
        unsafe { to.store_words::<S, HEIGHT, WIDTH, HALF>(simd, sums) };
    }
}

/// Keeps NaN. A bound takes as long as a tap, so an infinite one is left out.
#[cfg_attr(optimized, inline(always))]
fn clamp<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    simd: S,
    tile: &mut [[S::Vector; WIDTH]; HEIGHT],
    [low, high]: [f32; 2],
) {
    if low != f32::NEG_INFINITY {
        map_tile!(tile, |x| simd.max_floats(simd.splat_float(low), x));
    }
    if high != f32::INFINITY {
        map_tile!(tile, |x| simd.min_floats(simd.splat_float(high), x));
    }
}

/// # Safety
///
/// `to` is valid, and has a residual.
#[cfg_attr(optimized, inline(always))]
unsafe fn add_residual<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
    simd: S,
    tile: &mut [[S::Vector; WIDTH]; HEIGHT],
    to: &Destination<'_>,
) {
    /// From the right start, a vector of this keeps any number of bytes.
    const MASKS: &[u8] = [[0xFF; VECTOR_BYTES], [0; VECTOR_BYTES]].as_flattened();

    if to.residual_room >= WIDTH * VECTOR_BYTES {
        return each_panel!(panel < WIDTH => unrolled!(pixel < HEIGHT => {
            // SAFETY: `to` is valid, and this panel starts within the room.
            let residual = unsafe { simd.load(to.residual(pixel, panel * VECTOR_BYTES)) };
            tile[pixel][panel] = simd.add_floats(tile[pixel][panel], residual);
        }));
    }
    each_panel!(panel < WIDTH => {
        let kept = to.residual_room.saturating_sub(panel * VECTOR_BYTES).min(VECTOR_BYTES);
        // SAFETY: a vector follows each start up to the middle.
        let mask = unsafe { simd.load(MASKS.as_ptr().add(VECTOR_BYTES - kept)) };
        let start = if kept == 0 { 0 } else { panel * VECTOR_BYTES };
        unrolled!(pixel < HEIGHT => {
            // SAFETY: `to` is valid, and this panel is the first or starts within the room.
            let residual = unsafe { simd.load(to.residual(pixel, start)) };
            tile[pixel][panel] = simd.add_floats(tile[pixel][panel], simd.and(residual, mask));
        });
    });
}
