//! Windows with any number of axes.

use crate::Result;
use crate::compose::{Composer, OddPixel, StridedAxis, placeholders};
use crate::error::ensure;
use crate::ir::BinaryOp::{Less, Max, Min, Rem};
use crate::ir::{PoolKind, Size, Value, Window};
use crate::limits::table_len;

/// A window along one axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct AxisWindow {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after the image.
    pub padding: [usize; 2],
}

impl AxisWindow {
    pub const POINT: Self = Self {
        size: 1,
        stride: 1,
        dilation: 1,
        padding: [0; 2],
    };

    /// The vertical and the horizontal axis of a window.
    pub fn pair(window: Window) -> [Self; 2] {
        [0, 1].map(|axis| Self {
            size: window.size[axis],
            stride: window.stride[axis],
            dilation: window.dilation[axis],
            padding: window.padding[axis],
        })
    }

    /// The kernels' window, with this as its vertical axis.
    pub fn by(self, horizontal: Self) -> Window {
        Window {
            size: [self.size, horizontal.size],
            stride: [self.stride, horizontal.stride],
            dilation: [self.dilation, horizontal.dilation],
            padding: [self.padding, horizontal.padding],
        }
    }

    /// See [`Window::check`].
    pub fn check(self) -> Result<()> {
        self.by(Self::POINT).check()
    }

    /// Whether each position reads its own pixel and no other.
    pub fn is_point(self) -> bool {
        self.by(Self::POINT).is_pointwise()
    }

    /// The pixels from the first tap to the last, inclusive.
    pub fn span(self) -> usize {
        self.by(Self::POINT).span(0)
    }

    /// See [`Window::overhang`].
    pub fn overhang(self, len: &Size) -> Size {
        self.by(Self::POINT).overhang(0, len)
    }

    /// How many taps of the window at a position lie in this range of the padded axis.
    pub fn taps_within(self, position: usize, range: std::ops::Range<usize>) -> usize {
        let start = position * self.stride;
        let taps_before = |end: usize| {
            let reached = end.saturating_sub(start).div_ceil(self.dilation);
            reached.min(self.size)
        };
        taps_before(range.end) - taps_before(range.start)
    }
}

/// What a tap reads if it lies in the padding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PaddedTap {
    /// Nothing, which a negative offset marks.
    Skipped,
    /// The window's nearest tap inside the image, which changes no maximum.
    Repeated,
}

impl Composer {
    /// The number of a window's positions along an axis of this length.
    pub fn positions(&mut self, window: AxisWindow, len: &Size) -> Result<Size> {
        window.check()?;
        let padded = len.extent() + window.padding[0] + window.padding[1];
        ensure!(
            window.span() <= padded,
            "a window of {} does not fit into {padded}",
            window.span()
        );
        let positions = window.by(AxisWindow::POINT).positions_along(0, len);
        self.require_at_least(&positions, 1)?;
        Ok(positions)
    }

    /// [`Self::positions`] along each spatial axis.
    pub fn all_positions(&mut self, images: Value, window: &[AxisWindow]) -> Result<Vec<Size>> {
        let sizes = self.sizes(images);
        let axes = window.iter().zip(&sizes[1..]);
        axes.map(|(&axis, len)| self.positions(axis, len)).collect()
    }

    /// [`Self::pad_same`] for any number of axes.
    pub fn pad_all_same(
        &mut self,
        mut images: Value,
        window: &mut [AxisWindow],
        odd: OddPixel,
        pool: Option<PoolKind>,
    ) -> Result<Value> {
        for (index, axes) in window.chunks_mut(2).enumerate() {
            let sizes = self.sizes(images);
            let (batch, rest) = sizes.split_at(1 + 2 * index);
            let merged = self.reshape(images, [&[Size::product(batch)], rest].concat())?;
            let mut planar = axes[0].by(*axes.get(1).unwrap_or(&AxisWindow::POINT));
            let padded = self.pad_same(merged, &mut planar, odd, pool)?;
            axes.copy_from_slice(&AxisWindow::pair(planar)[..axes.len()]);
            if padded != merged {
                images = self.reshape(padded, [batch, &self.sizes(padded)[1..]].concat())?;
            }
        }
        Ok(images)
    }

    /// The images with the window's padding, as zeros.
    pub fn padded_for(&mut self, images: Value, window: &[AxisWindow]) -> Result<Value> {
        let mut margins = vec![[0; 2]; self.shape(images).len()];
        for (margin, axis) in margins[1..].iter_mut().zip(window) {
            *margin = axis.padding;
        }
        if margins.as_flattened().iter().all(|&margin| margin == 0) {
            return Ok(images);
        }
        self.pad_with_zeros(images, &margins)
    }

    /// Splits the axis of a view into a window's positions and its taps. The axis has its padding.
    pub(super) fn slid_along(
        &mut self,
        axis: &StridedAxis,
        window: AxisWindow,
    ) -> Result<[StridedAxis; 2]> {
        let unpadded = AxisWindow {
            padding: [0; 2],
            ..window
        };
        let positions = self.positions(unpadded, &axis.extent)?;
        Ok([
            StridedAxis::new(positions, &axis.stride * window.stride),
            StridedAxis::new(window.size, &axis.stride * window.dilation),
        ])
    }

    /// For each tap and each position of a window, the index that it reads along an axis of `len`,
    /// times `pitch`. The table has `rank` axes: the taps first, and the positions at `axis`.
    pub(super) fn window_offsets(
        &mut self,
        window: AxisWindow,
        [len, pitch]: [&Size; 2],
        [rank, axis]: [usize; 2],
        padded_tap: PaddedTap,
    ) -> Result<Value> {
        let positions = self.positions(window, len)?;
        table_len(positions.extent() * window.size)?;
        let [before, after] = window.padding;
        ensure!(
            i32::try_from(len.extent() + before + after).is_ok(),
            "its padded input is past the limit of 2^31 pixels along an axis"
        );
        let operands = [
            self.count_up_to(&window.size.into(), rank - 1)?,
            self.count_up_to(&positions, rank - axis - 1)?,
            self.size_scalar(len)?,
            self.size_scalar(pitch)?,
        ];
        let [tap, position, len, pitch] = placeholders();
        let dilation = window.dilation as i32;
        let index = position * window.stride as i32 + tap * dilation - before as i32;
        let offset = match padded_tap {
            PaddedTap::Skipped => {
                let is_inside = index.clone().with(Less, len);
                is_inside.select(index.with(Max, -1) * pitch, -1)
            }
            PaddedTap::Repeated => {
                let first = (index.clone().with(Rem, dilation) + dilation).with(Rem, dilation);
                let last = first.clone() + (len - 1 - first.clone()) / dilation * dilation;
                index.with(Max, first).with(Min, last) * pitch
            }
        };
        let table = self.map_i32(&operands, offset)?;
        self.fold_to_constant(table)
    }

    /// [`Self::window_offsets`] into the pixels of an image, for each spatial axis. The tables
    /// broadcast with a result that has a batch, the positions and `inner` more axes.
    pub(super) fn pixel_offsets(
        &mut self,
        image: &[Size],
        window: &[AxisWindow],
        inner: usize,
        padded_tap: PaddedTap,
    ) -> Result<Vec<Value>> {
        let rank = 1 + window.len() + inner;
        let mut tables = Vec::new();
        for (index, &axis) in window.iter().enumerate() {
            let pitch = Size::product(&image[index + 1..]);
            let lengths = [&image[index], &pitch];
            tables.push(self.window_offsets(axis, lengths, [rank, index + 1], padded_tap)?);
        }
        Ok(tables)
    }

    /// The images with all pixels along the first spatial axis, to pick from. The other spatial axes
    /// are 1, and the `inner` axes take the place of the channels.
    pub(super) fn pixel_rows(&mut self, images: Value, inner: &[Size]) -> Result<Value> {
        let sizes = self.sizes(images);
        let image = &sizes[1..sizes.len() - 1];
        let mut shape = sizes![&sizes[0], Size::product(image)];
        shape.resize(1 + image.len(), Size::ONE);
        shape.extend_from_slice(inner);
        self.reshape(images, shape)
    }
}
