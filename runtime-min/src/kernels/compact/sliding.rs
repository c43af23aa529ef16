//! A window that moves over images, and is clipped at their edges.

use core::ops::Range;

use crate::kernels::product;
use crate::memory::{Memory, Place};

/// The geometry of a convolution or a pool. Both tensors are dense.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    /// The images.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of images.
    pub images: usize,
    /// The vertical axis.
    pub down: Axis,
    /// The horizontal axis.
    pub across: Axis,
    /// The elements of a pixel of the input.
    pub input_channels: usize,
    /// The elements of a pixel of the output.
    pub output_channels: usize,
}

/// One direction of a [`Sliding`] window, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The extent of the input.
    pub len: usize,
    /// The extent of the output.
    pub positions: usize,
    /// The size of the window.
    pub taps: usize,
    /// From one position to the next.
    pub stride: usize,
    /// The pixels that are skipped between two taps, which is one less than the dilation.
    pub gap: u32,
    /// How far the first window starts outside the image.
    pub padding: usize,
}

/// The part of a window that is inside the image, along one axis.
pub(super) struct ClippedTaps {
    pub taps: Range<usize>,
    /// The pixel that the first of those taps reads.
    pub pixel: usize,
}

/// The part of a window that is inside the image.
pub(super) struct Window {
    pub image: usize,
    /// The index of the input element that the first of these taps reads.
    pub start: usize,
    /// The taps, counted from the corner of the whole window.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// The input elements from one tap to the next.
#[derive(Clone, Copy)]
pub(super) struct TapSteps {
    pub down: usize,
    pub across: usize,
}

impl Axis {
    /// A window of one pixel at each of `len` positions.
    pub const fn pointwise(len: usize) -> Self {
        Self {
            len,
            positions: len,
            taps: 1,
            stride: 1,
            gap: 0,
            padding: 0,
        }
    }

    /// Whether some window lies wholly in the padding.
    pub fn has_empty_window(&self) -> bool {
        (0..self.positions).any(|position| self.clip(position).taps.is_empty())
    }

    /// The pixels from one tap to the next.
    #[cfg_attr(optimized, inline(always))]
    pub fn dilation(&self) -> usize {
        (self.gap as usize).saturating_add(1)
    }

    /// Clips the window at a position. Even for a malformed axis, every tap of the result is below
    /// `self.taps` and reads a pixel below `self.len`.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn clip(&self, position: usize) -> ClippedTaps {
        let start = position.wrapping_mul(self.stride);
        let mut first = self.padding.saturating_sub(start);
        let mut end = self.padding.saturating_add(self.len).saturating_sub(start);
        if self.gap > 0 {
            first = first.div_ceil(self.dilation());
            end = end.div_ceil(self.dilation());
        }
        let padded_pixel = start.wrapping_add(first.wrapping_mul(self.dilation()));
        ClippedTaps {
            taps: first..end.min(self.taps),
            pixel: padded_pixel.wrapping_sub(self.padding),
        }
    }
}

impl Sliding {
    pub(super) fn output_pixels(&self) -> usize {
        product([self.images, self.down.positions, self.across.positions])
    }

    pub(super) fn output_len(&self) -> usize {
        product([self.output_pixels(), self.output_channels])
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn input_len(&self) -> usize {
        product([
            self.images,
            self.down.len,
            self.across.len,
            self.input_channels,
        ])
    }

    /// Checks the input, with `overread` more elements.
    #[inline(never)]
    pub(super) fn source<T>(&self, memory: &Memory<'_>, overread: usize) -> *const T {
        memory.aligned_source(self.input, self.input_len().saturating_add(overread))
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn tap_steps(&self) -> TapSteps {
        let pixels_down = self.down.dilation().wrapping_mul(self.across.len);
        TapSteps {
            down: pixels_down.wrapping_mul(self.input_channels),
            across: self.across.dilation().wrapping_mul(self.input_channels),
        }
    }

    /// Calls `visit` for each pixel of the output, in order.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn for_each_window(&self, mut visit: impl FnMut(Window)) {
        let Self { down, across, .. } = self;
        for image in 0..self.images {
            for y in 0..down.positions {
                let rows = down.clip(y);
                let first_row = (image * down.len).wrapping_add(rows.pixel);
                let row_start = first_row.wrapping_mul(across.len);
                for x in 0..across.positions {
                    let columns = across.clip(x);
                    let first_pixel = row_start.wrapping_add(columns.pixel);
                    visit(Window {
                        image,
                        start: first_pixel.wrapping_mul(self.input_channels),
                        rows: rows.taps.clone(),
                        columns: columns.taps,
                    });
                }
            }
        }
    }
}
