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
    /// Their number.
    pub images: usize,
    /// Down and across.
    pub axes: [Axis; 2],
    /// Of the input and the output.
    pub channels: [usize; 2],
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

/// The taps of a window that are inside the image, and the pixel that the first of them reads.
#[derive(Clone)]
pub(super) struct Inside {
    pub taps: Range<usize>,
    pub pixel: usize,
}

impl Axis {
    /// A window of one pixel at each of `len`.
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
        (0..self.positions).any(|position| self.inside(position).taps.is_empty())
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn dilation(&self) -> usize {
        (self.gap as usize).saturating_add(1)
    }

    /// Every tap of the result is below `self.taps` and reads a pixel below `self.len`, whatever the numbers.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn inside(&self, position: usize) -> Inside {
        let start = position.wrapping_mul(self.stride);
        let mut first = self.padding.saturating_sub(start);
        let mut end = self.padding.saturating_add(self.len).saturating_sub(start);
        if self.gap > 0 {
            (first, end) = (
                first.div_ceil(self.dilation()),
                end.div_ceil(self.dilation()),
            );
        }
        let pixel = start
            .wrapping_add(first.wrapping_mul(self.dilation()))
            .wrapping_sub(self.padding);
        Inside {
            taps: first..end.min(self.taps),
            pixel,
        }
    }
}

impl Sliding {
    /// The number of the output's pixels.
    pub(super) fn pixels(&self) -> usize {
        product([self.images, self.axes[0].positions, self.axes[1].positions])
    }

    pub(super) fn output_len(&self) -> usize {
        product([self.pixels(), self.channels[1]])
    }

    /// Checks the input, with `overread` more elements.
    pub(super) fn source<T>(&self, memory: &Memory<'_>, overread: usize) -> *const T {
        let len = product([
            self.images,
            self.axes[0].len,
            self.axes[1].len,
            self.channels[0],
        ]);
        memory.aligned_source(self.input, len.saturating_add(overread))
    }

    /// Elements from one tap to the next, down and across.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn tap_steps(&self) -> [usize; 2] {
        let [down, across] = &self.axes;
        [down.dilation().wrapping_mul(across.len), across.dilation()]
            .map(|it| it.wrapping_mul(self.channels[0]))
    }

    /// Calls `visit` for each pixel of the output in order, with its image, the offset in elements of its first
    /// tap inside the image, and the taps that are inside, down and across.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn for_each_window(&self, mut visit: impl FnMut(usize, usize, [Range<usize>; 2])) {
        let [down, across] = &self.axes;
        for image in 0..self.images {
            for y in 0..down.positions {
                let rows = down.inside(y);
                let row = (image * down.len)
                    .wrapping_add(rows.pixel)
                    .wrapping_mul(across.len);
                for x in 0..across.positions {
                    let columns = across.inside(x);
                    let first = row
                        .wrapping_add(columns.pixel)
                        .wrapping_mul(self.channels[0]);
                    visit(image, first, [rows.taps.clone(), columns.taps]);
                }
            }
        }
    }
}
