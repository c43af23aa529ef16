//! Depthwise layers with a 3×3 window, a row of pixels at a time.
//!
//! At stride 1 or 2, neighbouring windows of a row share columns. This kernel slides along the row,
//! loads each column of three pixels once, and adds it to the sums of all the windows that hold it.
//! The three bytes that a column has for one channel also share a lane, so they take a single dot
//! product.

mod row;
mod window;

use core::ops::Range;

use row::RowWriter;
use window::{ColumnProduct, SlidingWindow};

use super::checked::CheckedConv;
use super::epilogue::Epilogue;
use super::product::DepthwiseBytes;
use super::{ByteEpilogue, Conv};
use crate::kernels::product;
use crate::memory::Memory;
use crate::simd::{self, Registers, Simd, SimdTask, VECTOR_BYTES};

/// The columns from one window to the next, if neighbouring windows share any.
///
/// That takes nine `taps` in three rows, with the same distance from each column to the next.
/// `window_step` is the bytes from one window to the next, and has to be one or two such distances.
#[inline]
pub fn depthwise_3x3_stride(taps: &[u32], window_step: usize) -> Option<usize> {
    if taps.len() != 9 {
        return None;
    }
    let column_step = taps[1].checked_sub(taps[0])?;
    let stride = (1..=2).find(|&stride| product([stride, column_step as usize]) == window_step)?;
    let is_step = |pair: &[u32]| pair[1].checked_sub(pair[0]) == Some(column_step);
    let is_evenly_spaced = taps.chunks(3).all(|row| row.windows(2).all(is_step));
    is_evenly_spaced.then_some(stride)
}

/// Runs a depthwise [`Conv`] over bytes that has a [`depthwise_3x3_stride`] and no residual.
///
/// A panel has a vector for each column of the window. Each lane holds its channel's three `i8`
/// weights in that column, and a zero.
pub fn depthwise_3x3_8bit(layer: &Conv<ByteEpilogue>, memory: &mut Memory<'_>) {
    let layer = CheckedConv::with_panel_bytes(layer, 3 * VECTOR_BYTES, memory);
    simd::run(ByteKernel(layer));
}

struct ByteKernel<'a>(CheckedConv<'a, DepthwiseBytes, ByteEpilogue>);

impl SimdTask for ByteKernel<'_> {
    const USES_DOT: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self(conv) = &self;
        let stride = conv.sliding_stride().expect("the windows share no columns");
        conv.slide(simd, stride);
    }
}

#[allow(private_bounds, reason = "only `conv` calls these")]
impl<P: ColumnProduct, E: Epilogue> CheckedConv<'_, P, E> {
    /// Present if this kernel can take the layer.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn sliding_stride(&self) -> Option<usize> {
        let stride = depthwise_3x3_stride(self.taps, self.layer.input.strides.pixel)?;
        self.layer.epilogue.residual().is_none().then_some(stride)
    }

    /// Computes a layer with this [`Self::sliding_stride`].
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn slide<S: Simd>(&self, simd: S, stride: usize) {
        macro_rules! at_stride {
            (height: $height:literal, half: $half:literal) => {
                [
                    Self::slide_panel::<S, 1, $height, $half>,
                    Self::slide_panel::<S, 2, $height, $half>,
                ][stride - 1]
            };
        }
        let slide_panel = if const { matches!(S::REGISTERS, Registers::Many) } {
            at_stride!(height: 8, half: false)
        } else {
            at_stride!(height: 4, half: false)
        };
        let slide_last_panel =
            if const { matches!(S::REGISTERS, Registers::Few) } && self.ends_in_half_panel() {
                at_stride!(height: 4, half: true)
            } else {
                slide_panel
            };
        let last_panel = self.panel_count() - 1;
        let compute = |rows: Range<usize>| {
            for panel in 0..last_panel {
                slide_panel(self, simd, rows.clone(), panel);
            }
            slide_last_panel(self, simd, rows, last_panel);
        };
        // SAFETY: it writes only the pixels of those rows.
        unsafe { self.for_runs_of_rows(simd, compute) };
    }

    /// Computes one panel of some `rows`, in tiles of `HEIGHT` pixels.
    #[cfg_attr(optimized, inline(always))]
    fn slide_panel<S: Simd, const STRIDE: usize, const HEIGHT: usize, const HALF: bool>(
        &self,
        simd: S,
        rows: Range<usize>,
        panel: usize,
    ) {
        simd.enter(
            #[cfg_attr(optimized, inline(always))]
            || {
                // Local copies, since LLVM has to assume that a tile's stores change the originals.
                let pixels = self.layer.pixels;
                let input_strides = self.layer.input.strides;
                let output_strides = self.layer.output.strides;

                let skipped = panel * P::PANEL_STEP;
                let input = self.input.wrapping_add(skipped);
                let output = self.output.wrapping_add(skipped);
                // SAFETY: `slide` passes one of the panels, and a stride implies nine taps.
                let mut window = unsafe { SlidingWindow::<P, S, STRIDE>::new(simd, self, panel) };
                // SAFETY: `slide` passes one of the layer's panels.
                let writer = unsafe { RowWriter::<E, S, HEIGHT, HALF>::new(simd, self, panel) };

                for [image, row] in pixels.positions(rows) {
                    let start = [image, row, 0];
                    // SAFETY: `CheckedConv::new` checked the window and the output of every pixel.
                    unsafe {
                        window.start_row(input.add(input_strides.offset(start)));
                        writer.write_row(&mut window, output.add(output_strides.offset(start)));
                    }
                }
            },
        );
    }
}
