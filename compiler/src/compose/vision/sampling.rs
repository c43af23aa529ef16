//! Reads images at positions that arrive at run time, and may lie between pixels or outside.

use super::{AxisTaps, AxisWindow, Convolution};
use crate::Result;
use crate::compose::{Composer, ProductOperands, placeholders, x};
use crate::error::ensure;
use crate::ir::BinaryOp::{Add, Less, LessEqual, Max, Min, Rem};
use crate::ir::UnaryOp::{Abs, Floor, RoundEven, ToFloat, ToInt};
use crate::ir::{Bounds, Expr, Size, Value};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interpolation {
    /// With ties to the even pixel.
    Nearest,
    Linear,
    /// Keys's kernel, with the coefficient -0.75.
    Cubic,
}

/// What a tap outside the image reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outside {
    Zero,
    Edge,
    /// A mirror image about the centres of the outermost pixels.
    Reflection,
    /// A mirror image about the image's outline, which repeats the outermost pixels.
    Symmetry,
}

#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    pub interpolation: Interpolation,
    pub outside: Outside,
}

impl Interpolation {
    /// Its taps, relative to the pixel at or before a position.
    fn taps(self) -> std::ops::RangeInclusive<i32> {
        match self {
            Self::Nearest => 0..=0,
            Self::Linear => 0..=1,
            Self::Cubic => -1..=2,
        }
    }

    /// The weight of a tap at a distance that the kernel reaches.
    fn weight(self, distance: Expr) -> Option<Expr> {
        const A: f32 = -0.75;

        let d = || distance.clone();
        match self {
            Self::Nearest => None,
            Self::Linear => Some(Expr::from(1.0) - distance),
            Self::Cubic => {
                let near = (d() * (A + 2.0) - (A + 3.0)) * d() * d() + 1.0;
                let far = ((d() * A - 5.0 * A) * d() + 8.0 * A) * d() - 4.0 * A;
                Some(d().with(LessEqual, 1.0).select(near, far))
            }
        }
    }
}

impl Outside {
    /// The pixel that an index stands for along an axis of `len`. It is -1 for none.
    fn pixel(self, index: Expr, len: Expr) -> Expr {
        let mirrored = |distance: Expr, period: Expr, turn: Expr| {
            let phase = distance.with(Rem, period);
            phase.clone().with(Min, turn - phase)
        };
        match self {
            Self::Zero => index
                .clone()
                .with(Less, len)
                .select(index.with(Max, -1), -1),
            Self::Edge => index.with(Max, 0).with(Min, len - 1),
            Self::Reflection => {
                let period = (len * 2 - 2).with(Max, 1);
                mirrored(index.apply(Abs), period.clone(), period)
            }
            Self::Symmetry => {
                let distance = index.clone().with(Max, Expr::from(-1) - index);
                mirrored(distance, len.clone() * 2, len * 2 - 1)
            }
        }
    }
}

impl Composer {
    /// Samples `pixels`, which has all pixels of an `image` along its axis 1. `positions` has a tensor
    /// for each axis of the image, in pixels, and those broadcast with the rest.
    pub fn sample(
        &mut self,
        pixels: Value,
        image: &[Size],
        positions: &[Value],
        sampler: Sampler,
    ) -> Result<Value> {
        let rank = self.shape(pixels).len();
        let taps = self.table(sampler.interpolation.taps(), rank)?;
        let mut axes = Vec::new();
        for (axis, &position) in positions.iter().enumerate() {
            let operands = [
                position,
                taps,
                self.size_scalar(&image[axis])?,
                self.size_scalar(&Size::product(&image[axis + 1..]))?,
            ];
            let [position, tap, len, pitch] = placeholders();
            let rounding = match sampler.interpolation {
                Interpolation::Nearest => RoundEven,
                _ => Floor,
            };
            let base = position.clone().apply(rounding);
            // The bound leaves room to add a tap's number.
            let whole = base.clone().clamp(Bounds::magnitude(f64::from(1 << 30)));
            let pixel = sampler.outside.pixel(whole.apply(ToInt) + tap.clone(), len);
            let distance = (position - base - tap.apply(ToFloat)).apply(Abs);
            let weight = sampler.interpolation.weight(distance);
            axes.push(AxisTaps {
                offsets: self.map_i32(&operands, pixel * pitch)?,
                weights: weight
                    .map(|weight| self.map_f32(&operands[..2], weight))
                    .transpose()?,
                has_gaps: sampler.outside == Outside::Zero,
            });
        }
        let samples = self.combine_taps(pixels, 1, &axes, Add)?;
        self.reshape(samples, &self.sizes(samples)[1..])
    }

    /// A convolution whose taps are moved by `offsets`, and scaled by any `mask`. Both have the
    /// window's positions as their pixels. The channels of the mask are `[offset_groups, taps]`, and
    /// those of the offsets have one more axis, for the spatial ones.
    pub fn convolve_deformed(
        &mut self,
        mut operands: ProductOperands,
        conv: Convolution<'_>,
        offset_groups: usize,
        offsets: Value,
        mask: Option<Value>,
    ) -> Result<Value> {
        self.check_weights(operands, conv.window, conv.groups)?;
        let sizes = self.sizes(operands.input);
        let spatial = conv.window.len();
        let batch = &sizes[0];
        let image = &sizes[1..=spatial];
        let channels = sizes[spatial + 1].extent();
        let positions = self.all_positions(operands.input, conv.window)?;
        let points = Size::product(&positions);
        let filter = self.shape(operands.weights);
        let taps: usize = filter[1..=spatial].iter().product();
        let mut by_tap = |value: Value, name: &str, inner: usize| {
            let wanted = [
                &sizes[..1],
                &positions,
                &[(offset_groups * taps * inner).into()],
            ]
            .concat();
            ensure!(
                self.sizes(value) == wanted && channels.is_multiple_of(offset_groups),
                "its {name} does not match its input, its weights and its offset groups"
            );
            let split = self.reshape(value, sizes![batch, &points, offset_groups, taps, inner])?;
            self.transpose(split, &[0, 1, 3, 2, 4])
        };
        let offsets = by_tap(offsets, "offset", spatial)?;
        let mask = mask.map(|mask| by_tap(mask, "mask", 1)).transpose()?;

        let point_numbers = self.count_up_to(&points, 3)?;
        let tap_numbers = self.count_up_to(&taps.into(), 2)?;
        let mut moved = Vec::new();
        for (index, axis) in conv.window.iter().enumerate() {
            let operands = [
                self.slice(offsets, 4, index..index + 1)?,
                point_numbers,
                tap_numbers,
                self.size_scalar(&Size::product(&positions[index + 1..]))?,
                self.size_scalar(&positions[index])?,
            ];
            let [offset, point, tap, inner_points, count] = placeholders();
            let inner_taps: usize = filter[index + 2..=spatial].iter().product();
            let position = (point / inner_points).with(Rem, count);
            let tap = (tap / inner_taps as i32).with(Rem, axis.size as i32);
            let plain =
                position * axis.stride as i32 + tap * axis.dilation as i32 - axis.padding[0] as i32;
            // A tap whose offset is NaN reads nothing.
            let is_number = offset.clone().is_number();
            let position = is_number.select(plain.apply(ToFloat) + offset, -2.0);
            moved.push(self.map_f32(&operands, position)?);
        }
        let group_channels = channels / offset_groups;
        let shape = sizes![
            batch,
            Size::product(image),
            1,
            offset_groups,
            group_channels
        ];
        let pixels = self.reshape(operands.input, shape)?;
        let sampler = Sampler {
            interpolation: Interpolation::Linear,
            outside: Outside::Zero,
        };
        let mut samples = self.sample(pixels, image, &moved, sampler)?;
        if let Some(mask) = mask {
            samples = self.map_f32(&[samples, mask], x(0) * x(1))?;
        }

        // Each row of samples is one window, whole.
        operands.input = self.reshape(samples, sizes![batch, points, taps, channels])?;
        operands.weights =
            self.reshape(operands.weights, [filter[0], 1, taps, filter[spatial + 1]])?;
        let across = AxisWindow {
            size: taps,
            ..AxisWindow::POINT
        };
        let window = &[AxisWindow::POINT, across];
        let sums = self.convolve(operands, Convolution { window, ..conv })?;
        self.reshape(
            sums,
            [&sizes[..1], &positions, &[filter[0].into()]].concat(),
        )
    }
}
