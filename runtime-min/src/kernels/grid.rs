//! How the pixels of a batch of images lie in memory.

use core::ops::Range;

use super::product;
use crate::memory::{Memory, Place};

/// The size of a batch of images, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The number of images.
    pub images: usize,
    /// The height of each.
    pub rows: usize,
    /// The width of each.
    pub columns: usize,
}

impl Extent {
    /// The number of pixels, saturated.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn count(self) -> usize {
        product([self.images, self.rows, self.columns])
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn is_empty(self) -> bool {
        self.images == 0 || self.rows == 0 || self.columns == 0
    }

    /// The image and the row within it, for some `rows` of all images in one sequence.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn positions(self, rows: Range<usize>) -> impl Iterator<Item = [usize; 2]> {
        let mut next = [rows.start / self.rows, rows.start % self.rows];
        rows.map(move |_| {
            let [image, row] = next;
            next = if row + 1 < self.rows {
                [image, row + 1]
            } else {
                [image + 1, 0]
            };
            [image, row]
        })
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn is_one_pixel(self) -> bool {
        self.images == 1 && self.rows == 1 && self.columns == 1
    }
}

/// The distances between neighbours in a batch of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// From one image to the next.
    pub image: usize,
    /// From one row to the next.
    pub row: usize,
    /// From one pixel of a row to the next.
    pub pixel: usize,
}

impl Strides {
    /// The distance of a pixel from the first one.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn offset(&self, [image, row, column]: [usize; 3]) -> usize {
        image * self.image + row * self.row + column * self.pixel
    }
}

/// A batch of images whose rows need not touch, such as the inside of a bordered tensor.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The first pixel.
    pub place: Place,
    /// In bytes.
    pub strides: Strides,
}

impl Grid {
    /// Checks that `len` bytes can be read at each of `pixels`, and points to the first.
    pub(super) fn source(&self, memory: &Memory<'_>, pixels: Extent, len: usize) -> *const u8 {
        memory.source(self.place, self.span(pixels, len))
    }

    /// Checks that `len` bytes can be written at each of `pixels`, and points to the first.
    pub(super) fn target(&self, memory: &Memory<'_>, pixels: Extent, len: usize) -> *mut u8 {
        let Place::Arena(offset) = self.place else {
            panic!("only the arena can be written")
        };
        memory.target(offset, self.span(pixels, len))
    }

    /// The bytes from the first pixel to the one at `[image, row, column]`.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn offset(&self, position: [usize; 3]) -> usize {
        self.strides.offset(position)
    }

    /// The same grid without its first `rows`.
    pub(super) fn skip_rows(self, rows: usize) -> Self {
        let place = self.place.after(rows * self.strides.row);
        Self { place, ..self }
    }

    /// Whether no two of `pixels` overlap, if each is `len` bytes long.
    pub(super) fn has_disjoint_pixels(&self, pixels: Extent, len: usize) -> bool {
        let mut axes = self.axes(pixels);
        axes.sort_unstable();
        // Each axis has to step over all that the axes with shorter strides cover.
        let mut covered = len;
        for (stride, count) in axes {
            if count != 1 && stride < covered {
                return false;
            }
            covered = covered.saturating_add(product([count.saturating_sub(1), stride]));
        }
        true
    }

    /// The bytes from the first of `pixels` to the end of the last, which is `len` bytes long.
    pub(super) fn span(&self, pixels: Extent, len: usize) -> usize {
        let mut span = len;
        for (stride, count) in self.axes(pixels) {
            span = span.saturating_add(product([count.saturating_sub(1), stride]));
        }
        span
    }

    /// The stride and the length of each axis.
    #[cfg_attr(optimized, inline(always))]
    fn axes(&self, pixels: Extent) -> [(usize, usize); 3] {
        [
            (self.strides.image, pixels.images),
            (self.strides.row, pixels.rows),
            (self.strides.pixel, pixels.columns),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pixels_are_apart_in_any_order_of_the_axes() {
        let is_apart = |[row, pixel]: [usize; 2], [rows, columns]: [usize; 2]| {
            let grid = Grid {
                place: Place::Arena(0),
                strides: Strides {
                    image: 0,
                    row,
                    pixel,
                },
            };
            grid.has_disjoint_pixels(
                Extent {
                    images: 1,
                    rows,
                    columns,
                },
                8,
            )
        };
        assert!(is_apart([24, 8], [5, 3]));
        assert!(is_apart([8, 24], [3, 5]));
        assert!(!is_apart([23, 8], [5, 3]));
        assert!(!is_apart([8, 24], [4, 5]));
    }
}
