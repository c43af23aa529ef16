//! Pools with any number of axes and any dilation. A maximum or an average over a window is one
//! along each axis in turn, so the kernels take two axes at a time.

use super::taps::{Combination, tap_offset};
use super::window::PaddedTap;
use super::{AxisTaps, AxisWindow};
use crate::Result;
use crate::compose::{Composer, Nan, column_shape, placeholders, x};
use crate::error::ensure;
use crate::ir::BinaryOp::{Add, Equal, Max, Min};
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Bounds, Expr, Op, Pool, PoolKind, Size, Value};
use crate::limits::table_len;

impl Composer {
    /// Padding counts for nothing. A dilated maximum keeps a NaN whatever `nan` says.
    pub fn pool(
        &mut self,
        mut images: Value,
        window: &[AxisWindow],
        kind: PoolKind,
        nan: Nan,
    ) -> Result<Value> {
        let mut plain = window.to_vec();
        for (index, axis) in plain.iter_mut().enumerate() {
            if axis.span() > axis.size {
                images = self.pool_dilated(images, index + 1, *axis, kind)?;
                *axis = AxisWindow::POINT;
            }
            axis.dilation = 1;
        }
        let keeps_nan =
            kind == PoolKind::Max && self.element(images) == F32 && matches!(nan, Nan::Kept);
        let pool = |window| Pool {
            kind,
            window,
            clamp: Bounds::NONE,
            keeps_nan,
        };
        let last = plain.len();
        let vertical = last
            .checked_sub(2)
            .map_or(AxisWindow::POINT, |at| plain[at]);
        let innermost = pool(vertical.by(plain[last - 1]));
        // Even a window of one pixel passes over a NaN.
        if !innermost.window.is_pointwise() || matches!(nan, Nan::Skipped) {
            images = self.pool_planes(images, last.max(2) - 1..last + 1, innermost)?;
        }
        for axis in (1..last.saturating_sub(1)).rev() {
            if !plain[axis - 1].is_point() {
                let down = pool(plain[axis - 1].by(AxisWindow::POINT));
                images = self.pool_planes(images, axis..last + 1, down)?;
            }
        }
        Ok(images)
    }

    /// Pools along the first of `axes`, and along all the others as one. A single axis is horizontal.
    fn pool_planes(
        &mut self,
        images: Value,
        axes: std::ops::Range<usize>,
        pool: Pool,
    ) -> Result<Value> {
        let mut sizes = self.sizes(images);
        let first_column = axes.start + usize::from(axes.len() > 1);
        let planes = sizes![
            Size::product(&sizes[..axes.start]),
            Size::product(&sizes[axes.start..first_column]),
            Size::product(&sizes[first_column..axes.end]),
            &sizes[axes.end],
        ];
        let planes = self.reshape(images, planes)?;
        let ty = self.ty(planes);
        let [batch, height, width, channels] = ty.dimensions()?;
        let [rows, columns] = pool.window.positions([height, width])?;
        let result = ty.reshaped([batch, rows, columns, channels]);
        let pooled = self.add(Op::Pool(pool), &[planes], result)?;
        let [_, rows, columns, _] = self.ty(pooled).axis_sizes()?;
        sizes[axes.start] = rows;
        if axes.len() <= 2 {
            sizes[first_column] = columns;
        }
        self.reshape(pooled, sizes)
    }

    fn pool_dilated(
        &mut self,
        images: Value,
        axis: usize,
        window: AxisWindow,
        kind: PoolKind,
    ) -> Result<Value> {
        let ty = self.ty(images);
        let len = ty.size(axis);
        if len.is_ranged() {
            return Err(len.refusal("its dilation"));
        }
        let inside = window.padding[0]..window.padding[0] + len.extent();
        let positions = 0..table_len(self.positions(window, &len)?.extent())?;
        let counts = positions.map(|position| window.taps_within(position, inside.clone()));
        let shares = Vec::from_iter(counts.map(|count| 1.0 / count as f32));
        ensure!(
            shares.iter().all(|share| share.is_finite()),
            "a window would hold nothing but padding"
        );
        let (op, padded_tap) = match kind {
            PoolKind::Max => (Max, PaddedTap::Repeated),
            PoolKind::Average => (Add, PaddedTap::Skipped),
        };
        let place = [ty.shape.len(), axis];
        let taps = AxisTaps {
            offsets: self.window_offsets(window, [&len, &Size::ONE], place, padded_tap)?,
            weights: None,
            has_gaps: padded_tap == PaddedTap::Skipped && window.padding != [0; 2],
        };
        let combined = self.combine_taps(images, axis, &[taps], op)?;
        if kind == PoolKind::Max {
            return self.with_quantization(combined, ty.quantization);
        }
        let shape = column_shape(shares.len(), ty.shape.len() - axis - 1);
        let shares = self.constant(F32, &shape, &shares)?;
        self.map_f32(&[combined, shares], x(0) * x(1))
    }

    /// Where in its image each of a pool's `maxima` is, as the number of a pixel in row-major order.
    /// Of equal ones the first counts, and a NaN equals a NaN.
    pub fn pixels_of_maxima(
        &mut self,
        images: Value,
        maxima: Value,
        window: &[AxisWindow],
    ) -> Result<Value> {
        let sizes = self.sizes(images);
        let (image, channels) = sizes[1..].split_at(window.len());
        let mut operands = vec![self.pixel_rows(images, channels)?, maxima];
        operands.extend(self.pixel_offsets(image, window, 1, PaddedTap::Repeated)?);
        let has_floats = self.element(images) == F32;
        let candidate = |tap: &[Expr]| {
            let [_, maximum] = placeholders();
            let pixel = Expr::pick(0, 1, tap_offset(2, tap));
            let mut is_maximum = pixel.clone().with(Equal, maximum.clone());
            if has_floats {
                let numbers = pixel.is_number() + maximum.is_number();
                is_maximum = is_maximum + numbers.with(Equal, 0);
            }
            is_maximum.select(tap_offset(2, tap), i32::MAX)
        };
        let counts = Vec::from_iter(window.iter().map(|axis| axis.size));
        let first = Combination {
            op: Min,
            element: I32,
        };
        self.fold_taps(&operands, &counts, first, &candidate)
    }
}
