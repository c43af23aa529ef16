//! When a result may lie over an operand that its step is the last to read.

use std::ops::RangeInclusive;

/// What a step promises about the order in which it reads one operand and writes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// Nothing, so the two stay apart.
    None,
    /// It writes an element only after it has read the same element of the operand, so the two may start together.
    InPlace,
    /// It finishes the result's pixels in order, so the result may start some way before the operand.
    Trailing(Windows),
}

/// The pixels of an operand that each pixel of a result reads. A row of a matrix is an image of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub images: usize,
    pub down: WindowAxis,
    pub across: WindowAxis,
    /// A step writes a pixel only after it has read the windows of all earlier ones. This says whether it has also
    /// read the pixel's own.
    pub is_gathered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis {
    /// The pixels of the operand along this axis.
    pub len: usize,
    /// Those of the result.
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

    /// The most bytes by which writing gets ahead of reading along this axis, given the bytes of one step along it.
    fn lead(&self, read: usize, written: usize) -> i64 {
        let at = |position: usize| {
            let first_read = (position * self.stride).saturating_sub(self.padding);
            (position * written) as i64 - (first_read * read) as i64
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

    /// The most that the end of what is written ever gets ahead of the start of a window still to be read.
    fn lead(&self, input_bytes: usize, result_bytes: usize) -> usize {
        let read = input_bytes / self.input_pixels();
        let written = result_bytes / self.result_pixels();
        let images = WindowAxis {
            len: self.images,
            positions: self.images,
            ..WindowAxis::SINGLE
        };
        // The distance is a sum with a term for each axis, so each is greatest on its own.
        let ahead = images.lead(input_bytes / self.images, result_bytes / self.images)
            + self
                .down
                .lead(self.across.len * read, self.across.positions * written)
            + self.across.lead(read, written);
        ahead as usize + if self.is_gathered { 0 } else { written }
    }
}

impl Overlap {
    /// How many bytes after the result the operand may start.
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
