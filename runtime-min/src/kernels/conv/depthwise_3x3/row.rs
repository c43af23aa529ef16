//! Cuts a row into tiles, and hands their sums to the epilogue.

use core::hint::black_box;

use super::window::{ColumnProduct, SlidingWindow};
use crate::kernels::conv::checked::CheckedConv;
use crate::kernels::conv::epilogue::{Destination, Epilogue};
use crate::simd::{Registers, Simd};

/// Writes one panel's channels of a row of output, in tiles of `HEIGHT` pixels. With `HALF`,
/// only the first half of the panel has channels.
///
/// It holds copies of what it needs of the layer, since LLVM has to assume that a tile's stores
/// change the originals. No reference to it may leave the loop, or the same would hold for it.
pub(super) struct RowWriter<'a, E: Epilogue, S: Simd, const HEIGHT: usize, const HALF: bool> {
    simd: S,
    epilogue: E,
    /// For [`Epilogue::finish`], which is not inlined.
    original_epilogue: &'a E,
    constants: E::Constants<S, 1>,
    in_registers: bool,
    header: *const u8,
    columns: usize,
    pixel_stride: usize,
    /// Without its offsets.
    destination: Destination<'static>,
    /// Of each pixel of a tile from its first.
    offsets: [u32; HEIGHT],
}

impl<'a, E: Epilogue, S: Simd, const HEIGHT: usize, const HALF: bool>
    RowWriter<'a, E, S, HEIGHT, HALF>
{
    /// # Safety
    ///
    /// `panel` is one of the layer's.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn new<P: ColumnProduct>(
        simd: S,
        conv: &CheckedConv<'a, P, E>,
        panel: usize,
    ) -> Self {
        let layer = conv.layer;
        let epilogue = layer.epilogue;
        let header = conv.header(panel);
        let pixel_stride = layer.output.strides.pixel;
        // Besides guarding the null residual below, this lets LLVM drop the code for both.
        assert!(epilogue.residual().is_none() && !epilogue.has_zero_point_panel());
        Self {
            simd,
            epilogue,
            original_epilogue: &layer.epilogue,
            // SAFETY: `CheckedConv::new` checked the header of each panel.
            constants: unsafe { epilogue.prepare(simd, [header]) },
            in_registers: epilogue.can_finish_in_registers(),
            header,
            columns: layer.pixels.columns,
            pixel_stride,
            destination: conv.destination(panel),
            offsets: core::array::from_fn(|pixel| (pixel * pixel_stride) as u32),
        }
    }

    /// # Safety
    ///
    /// `window` is at the start of one of the layer's rows, and `output` points to the panel's
    /// first channel in the first pixel of that row.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn write_row<P: ColumnProduct, const STRIDE: usize>(
        &self,
        window: &mut SlidingWindow<P, S, STRIDE>,
        mut output: *mut u8,
    ) {
        if const { matches!(S::REGISTERS, Registers::Unknown) } {
            for first in (0..self.columns).step_by(HEIGHT) {
                let len = HEIGHT.min(self.columns - first);
                let output = output.wrapping_add(first * self.pixel_stride);
                // SAFETY: the row has `len` more pixels.
                unsafe { self.write_tile_in_a_loop(window, output, len) };
            }
        } else {
            for _ in 0..self.columns / HEIGHT {
                // SAFETY: the row has `HEIGHT` more pixels.
                unsafe { self.write_tile(window, output, HEIGHT) };
                output = output.wrapping_add(HEIGHT * self.pixel_stride);
                // Without this, LLVM keeps a pointer for each load and store, and runs out of
                // registers.
                (window.input, output) = black_box((window.input, output));
            }
            let rest = self.columns % HEIGHT;
            if rest > 0 {
                // SAFETY: the row has `rest` more pixels.
                unsafe { self.write_tile(window, output, rest) };
            }
        }
    }

    /// Writes the next `len` pixels, which are at most `HEIGHT`.
    ///
    /// # Safety
    ///
    /// The row has so many more, and `window` and `output` are at the first of them.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn write_tile<P: ColumnProduct, const STRIDE: usize>(
        &self,
        window: &mut SlidingWindow<P, S, STRIDE>,
        output: *mut u8,
        len: usize,
    ) {
        let mut sums = [[window.bias]; HEIGHT];
        // SAFETY: `CheckedConv::new` checked the windows and the channels of these pixels.
        unsafe {
            unrolled!(pixel < HEIGHT => if pixel < len {
                sums[pixel] = [window.next_sum()];
            });
            if self.in_registers {
                let to = self.destination(output, &self.offsets[..len]);
                self.epilogue.finish_in_registers::<S, HEIGHT, 1, HALF>(
                    self.simd,
                    &self.constants,
                    sums,
                    to,
                );
            } else {
                if const { HALF } {
                    unrolled!(pixel < HEIGHT => sums[pixel] = [self.simd.first_half(sums[pixel][0])]);
                }
                // The braces copy it, since a reference would keep `sums` out of registers.
                self.finish(&{ sums }[..len], output);
            }
        }
    }

    /// The same in less code, for a CPU that may have no vector registers.
    ///
    /// # Safety
    ///
    /// As for [`Self::write_tile`].
    #[cfg_attr(optimized, inline(always))]
    unsafe fn write_tile_in_a_loop<P: ColumnProduct, const STRIDE: usize>(
        &self,
        window: &mut SlidingWindow<P, S, STRIDE>,
        output: *mut u8,
        len: usize,
    ) {
        let mut sums = [[window.bias]; HEIGHT];
        // SAFETY: `CheckedConv::new` checked the windows and the channels of these pixels.
        unsafe {
            for sum in &mut sums[..len] {
                *sum = [window.next_sum()];
            }
            self.finish(&sums[..len], output);
        }
    }

    /// # Safety
    ///
    /// From `output` on, the row has a pixel for each of `sums`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn finish(&self, sums: &[[S::Vector; 1]], output: *mut u8) {
        // A copy, so that no reference to `self` leaves the loop.
        let offsets = self.offsets;
        let to = self.destination(output, &offsets[..sums.len()]);
        // SAFETY: `CheckedConv::new` checked the header, and the channels of these pixels.
        unsafe {
            self.original_epilogue
                .finish(self.simd, [self.header], sums, to)
        };
    }

    #[cfg_attr(optimized, inline(always))]
    fn destination<'o>(&self, output: *mut u8, offsets: &'o [u32]) -> Destination<'o> {
        Destination {
            output,
            output_offsets: offsets,
            zero_point_sums: &[0; HEIGHT],
            ..self.destination
        }
    }
}
