//! When a result may lie over an operand that its step is the last to read.

use std::ops::RangeInclusive;

/// What a step promises about the order in which it reads one operand and writes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// Nothing, so the two stay apart.
    None,
    /// It writes an element only after it has read the same element of the operand, so the two may
    /// start at the same byte.
    InPlace,
    /// It writes the result's pixels in order. If the result starts far enough before the operand,
    /// the writes trail the reads and never catch up with them.
    Trailing(Windows),
}

/// The pixels of an operand that each pixel of a result reads. A row of a matrix counts as an image
/// of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub images: usize,
    pub down: WindowAxis,
    pub across: WindowAxis,
    /// A step writes a pixel only after it has read the windows of all earlier pixels. This says
    /// whether it has read that pixel's own window by then too, as when it copies that to scratch.
    pub reads_window_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis {
    /// The pixels of the operand along this axis.
    pub len: usize,
    /// The pixels of the result along it.
    pub positions: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// How far before the image the first window starts.
    pub padding: usize,
}

impl WindowAxis {
    pub const SINGLE: Self = Self {
        len: 1,
        positions: 1,
        taps: 1,
        stride: 1,
        dilation: 1,
        padding: 0,
    };

    /// The most bytes by which writing gets ahead of reading along this axis, if both start at the
    /// same byte. The pitches are the bytes from one index to the next.
    fn lead(&self, input_pitch: usize, result_pitch: usize) -> usize {
        let at = |position: usize| {
            let first_read = (position * self.stride).saturating_sub(self.padding);
            (position * result_pitch).saturating_sub(first_read * input_pitch)
        };
        (0..self.positions).map(at).max().unwrap_or(0)
    }
}

impl Windows {
    pub(super) fn input_pixels(&self) -> usize {
        self.images * self.down.len * self.across.len
    }

    pub(super) fn result_pixels(&self) -> usize {
        self.images * self.down.positions * self.across.positions
    }

    /// The most bytes by which writing gets ahead of a window that is still to be read, if both
    /// start at the same byte. The result has to start at least so far before the operand.
    fn lead(&self, input_bytes: usize, result_bytes: usize) -> usize {
        let input_pixel = input_bytes / self.input_pixels();
        let result_pixel = result_bytes / self.result_pixels();
        let input_row = self.across.len * input_pixel;
        let result_row = self.across.positions * result_pixel;
        let images = WindowAxis {
            len: self.images,
            positions: self.images,
            ..WindowAxis::SINGLE
        };
        // The lead is a sum with a term for each axis, so each term is maximized on its own.
        let lead = images.lead(input_bytes / self.images, result_bytes / self.images)
            + self.down.lead(input_row, result_row)
            + self.across.lead(input_pixel, result_pixel);
        if self.reads_window_first {
            lead
        } else {
            lead + result_pixel
        }
    }
}

impl Overlap {
    /// How many bytes after the start of the result the operand may start, if the two overlap.
    pub(super) fn distances(
        &self,
        input_bytes: usize,
        result_bytes: usize,
    ) -> Option<RangeInclusive<usize>> {
        match self {
            Self::None => None,
            Self::InPlace => Some(0..=0),
            Self::Trailing(windows) => Some(windows.lead(input_bytes, result_bytes)..=usize::MAX),
        }
    }
}
