//! Pools regions of images into a fixed grid of *bins*, from bilinear samples in each: Mask R-CNN's
//! RoIAlign.

use super::AxisTaps;
use super::taps::Combination;
use crate::Result;
use crate::compose::{Composer, placeholders, x};
use crate::ir::BinaryOp::{Add, Equal, Less, LessEqual, Max, Min, Rem};
use crate::ir::ElementType::{F32, U8};
use crate::ir::UnaryOp::{Ceil, Floor, ToFloat, ToInt};
use crate::ir::open_bodies::Condition;
use crate::ir::{BinaryOp, Bounds, Expr, Loop, PoolKind, Size, TensorType, Trips, Value};

#[derive(Clone, Copy)]
pub(crate) struct RegionPooling {
    /// A maximum is that of the samples' weighted taps, not of the samples.
    pub kind: PoolKind,
    /// Rows and columns.
    pub bins: [usize; 2],
    /// In a bin, along each axis. With `None`, it is the bin's size in pixels, rounded up.
    pub samples: Option<usize>,
    /// From the regions' coordinates to pixels.
    pub scale: f32,
    /// Whether coordinates count from the image's corner, and not from its first pixel's centre.
    /// Without that, a region is at least a pixel wide and high.
    pub is_aligned: bool,
}

impl RegionPooling {
    fn op(self) -> BinaryOp {
        match self.kind {
            PoolKind::Max => Max,
            PoolKind::Average => Add,
        }
    }
}

/// Regions along one axis. Each tensor is `[regions, 1, 1, 1]`, or a scalar.
#[derive(Clone, Copy)]
struct RegionAxis {
    /// 0 for the vertical one.
    axis: usize,
    start: Value,
    bin_size: Value,
    /// In each bin, as `i32`.
    samples: Value,
}

/// What regions are cut from.
struct Features {
    /// `[1, pixels of all images, 1, channels]`
    pixels: Value,
    /// The height and the width.
    image: [Size; 2],
    pooling: RegionPooling,
}

impl Composer {
    /// `corners` is `[regions, 4]`, as left, top, right and bottom, and `image_indices` says which
    /// image each region is in. The result is `[regions, rows, columns, channels]`.
    pub fn pool_regions(
        &mut self,
        images: Value,
        corners: Value,
        image_indices: Value,
        pooling: RegionPooling,
    ) -> Result<Value> {
        let [batch, height, width, channels] = self.ty(images).axis_sizes()?;
        let image_indices = self.checked_indices(image_indices, sizes![&batch])?;
        let regions = self.ty(corners).size(0);
        let corners = self.reshape(corners, sizes![&regions, 1, 1, 4])?;
        let image_indices = self.reshape(image_indices, sizes![&regions, 1, 1, 1])?;
        let features = Features {
            pixels: self.reshape(images, sizes![1, batch * &height * &width, 1, channels])?,
            image: [height, width],
            pooling,
        };
        match pooling.samples {
            Some(samples) => self.pool_alike(&features, corners, image_indices, samples),
            None => self.pool_each(&features, corners, image_indices),
        }
    }

    /// All regions at once, since they have the same number of samples.
    fn pool_alike(
        &mut self,
        features: &Features,
        corners: Value,
        image_indices: Value,
        samples: usize,
    ) -> Result<Value> {
        let axes = self.region_axes(corners, features.pooling)?;
        let first = self.size_scalar(&Size::ZERO)?;
        let taps = self.bin_taps(features, image_indices, &axes, [first; 2], samples)?;
        let pooled = self.combine_taps(features.pixels, 1, &taps, features.pooling.op())?;
        self.reshape(pooled, &self.sizes(pooled)[1..])
    }

    /// A loop over the regions, around one over the samples of a bin.
    fn pool_each(
        &mut self,
        features: &Features,
        corners: Value,
        image_indices: Value,
    ) -> Result<Value> {
        let pooling = features.pooling;
        // This check ends a run at once that would otherwise reach the limit on iterations.
        let [rows, columns] = self.region_axes(corners, pooling)?.map(|axis| axis.samples);
        let product = x(0).apply(ToFloat) * x(1).apply(ToFloat);
        let counts = self.map_i32(&[rows, columns], product.apply(ToInt))?;
        let counts = self.checked_indices(counts, [Loop::MAX_ITERATIONS])?;

        let mut regions = self.open_loop(Trips::forward(self.ty(corners).size(0)));
        regions.may_keep_checks = true;
        let own_corners = self.scan_slices(&mut regions, corners)?;
        let image_index = self.scan_slices(&mut regions, image_indices)?;
        let count = self.scan_slices(&mut regions, counts)?;
        let count = self.reshape(count, [])?;
        let axes = self.region_axes(own_corners, pooling)?;
        let columns = self.reshape(axes[1].samples, [])?;
        let channels = self.ty(features.pixels).size(3);
        let shape = sizes![pooling.bins[0], pooling.bins[1], channels];
        let zeros = self.zeros(TensorType::new(F32, &shape))?;
        let zero = self.size_scalar(&Size::ZERO)?;
        let has_samples = self.map(&[count], Expr::from(0).with(Less, x(0)), U8)?;

        let mut samples = self.open_loop(Trips::While);
        let so_far = self.carry(&mut samples, zeros)?;
        let number = self.carry(&mut samples, zero)?;
        let sample = [
            self.map_i32(&[number, columns], x(0) / x(1))?,
            self.map_i32(&[number, columns], x(0).with(Rem, x(1)))?,
        ];
        let taps = self.bin_taps(features, image_index, &axes, sample, 1)?;
        let op = pooling.op();
        let term = self.combine_taps(features.pixels, 1, &taps, op)?;
        let term = self.reshape(term, &shape)?;
        let combined = Combination { op, element: F32 }.of(x(0), x(1));
        samples.carried[0].next = match pooling.kind {
            PoolKind::Average => self.map_f32(&[so_far, term], combined)?,
            PoolKind::Max => {
                let is_first = x(2).with(Equal, 0);
                self.map_f32(&[so_far, term, number], is_first.select(x(1), combined))?
            }
        };
        let next = self.map_i32(&[number], x(0) + 1)?;
        samples.carried[1].next = next;
        samples.condition = Some(Condition {
            first: has_samples,
            next: self.map(&[next, count], x(0).with(Less, x(1)), U8)?,
        });
        regions.stacked.push(self.close_loop(samples)?.carried[0]);
        Ok(self.close_loop(regions)?.stacked[0])
    }

    /// From `corners`, whose last axis has them.
    fn region_axes(&mut self, corners: Value, pooling: RegionPooling) -> Result<[RegionAxis; 2]> {
        let last = self.shape(corners).len() - 1;
        let shift = if pooling.is_aligned { 0.5 } else { 0.0 };
        let mut along = |axis: usize| -> Result<RegionAxis> {
            let corner =
                |index: usize| Expr::pick(0, last, (index as i32).into()) * pooling.scale - shift;
            let mut extent = corner(3 - axis) - corner(1 - axis);
            if !pooling.is_aligned {
                extent = Expr::from(1.0).with(Max, extent);
            }
            let bin_size = self.map_f32(&[corners], extent / pooling.bins[axis] as f32)?;
            let samples = match pooling.samples {
                Some(samples) => self.size_scalar(&samples.into())?,
                None => self.map_i32(&[bin_size], x(0).apply(Ceil).apply(ToInt).with(Max, 0))?,
            };
            Ok(RegionAxis {
                axis,
                start: self.map_f32(&[corners], corner(1 - axis))?,
                bin_size,
                samples,
            })
        };
        Ok([along(0)?, along(1)?])
    }

    /// The taps of `count` samples along each axis, from the numbers in `first` on. The tables are
    /// `[2 * count, regions, rows, columns, 1]`, with 1 for the other axis's bins.
    fn bin_taps(
        &mut self,
        features: &Features,
        image_indices: Value,
        axes: &[RegionAxis; 2],
        first: [Value; 2],
        count: usize,
    ) -> Result<[AxisTaps; 2]> {
        let taps = self.count_up_to(&(2 * count).into(), 4)?;
        let mut along = |region: RegionAxis| -> Result<AxisTaps> {
            let axis = region.axis;
            let operands = [
                region.start,
                region.bin_size,
                region.samples,
                self.count_up_to(&features.pooling.bins[axis].into(), 2 - axis)?,
                first[axis],
                taps,
            ];
            let [start, bin_size, samples, bin, first, tap] = placeholders();
            let middle = (first + tap / 2).apply(ToFloat) + 0.5;
            let position = start
                + bin.apply(ToFloat) * bin_size.clone()
                + middle * bin_size / samples.apply(ToFloat);
            let positions = self.map_f32(&operands, position)?;

            let len = self.size_scalar(&features.image[axis])?;
            let operands = [positions, taps, len, region.samples];
            let [position, tap, len, samples] = placeholders();
            let is_second = tap.with(Rem, 2);
            let last = len.clone() - 1;
            let inside = position.clone().clamp(Bounds {
                low: 0.0,
                high: f64::INFINITY,
            });
            let inside = inside.with(Min, last.clone().apply(ToFloat));
            let fraction = inside.clone() - inside.clone().apply(Floor);
            let mut weight = is_second
                .clone()
                .select(fraction.clone(), Expr::from(1.0) - fraction);
            if features.pooling.kind == PoolKind::Average {
                weight = weight / samples.apply(ToFloat);
            }
            // A sample up to a pixel outside the image reads its edge.
            let counts = Expr::from(-1.0).with(LessEqual, position.clone())
                * position.with(LessEqual, len.clone().apply(ToFloat));
            let weights = self.map_f32(&operands, counts.select(weight, 0.0))?;

            let pixel = (inside.apply(ToInt) + is_second).with(Min, last);
            let offsets = if axis == 0 {
                let width = self.size_scalar(&features.image[1])?;
                let operands = [&operands[..3], &[image_indices, width]].concat();
                self.map_i32(&operands, (x(3) * len + pixel) * x(4))?
            } else {
                self.map_i32(&operands[..3], pixel)?
            };
            Ok(AxisTaps {
                offsets,
                weights: Some(weights),
                has_gaps: false,
            })
        };
        Ok([along(axes[0])?, along(axes[1])?])
    }
}
