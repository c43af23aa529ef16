//! Moves elements in ways that are known at build time.

use std::ops::Range;

use super::Composer;
use crate::error::ensure;
use crate::ir::{Op, Quantization, Scalar, TensorType, Value, View, broadcast, signed_strides};
use crate::{Error, Result};

impl Composer {
    /// The type of a value's elements in another shape. Scales per channel do not survive that.
    fn moved(&self, value: Value, shape: Vec<usize>) -> TensorType {
        let ty = self.graph.ty(value);
        TensorType {
            quantization: ty.per_tensor().and(ty.quantization.clone()),
            ..TensorType::new(ty.element, shape)
        }
    }

    pub fn reshape(&mut self, value: Value, shape: impl Into<Vec<usize>>) -> Result<Value> {
        let shape = shape.into();
        if shape == self.graph.ty(value).shape {
            Ok(value)
        } else {
            self.add(Op::Reshape, &[value], self.moved(value, shape))
        }
    }

    /// Reads along `axes`, each an extent and a stride, and gives what it read a `shape`.
    pub fn view(
        &mut self,
        value: Value,
        offset: usize,
        axes: &[(usize, isize)],
        shape: impl Into<Vec<usize>>,
    ) -> Result<Value> {
        let (extents, strides): (Vec<_>, Vec<_>) = axes
            .iter()
            .copied()
            .filter(|&(extent, _)| extent != 1)
            .unzip();
        let ty = self.moved(value, extents);
        let is_whole = ty.count() == self.graph.ty(value).count()
            && offset == 0
            && strides == signed_strides(&ty.shape);
        let read = if is_whole {
            value
        } else {
            self.add(Op::View(View { offset, strides }), &[value], ty)?
        };
        self.reshape(read, shape)
    }

    /// The extent and the stride of each axis.
    pub fn axes(&self, value: Value) -> Vec<(usize, isize)> {
        let shape = &self.graph.ty(value).shape;
        shape.iter().copied().zip(signed_strides(shape)).collect()
    }

    /// A view in the shape of its own axes.
    pub fn strided(
        &mut self,
        value: Value,
        offset: usize,
        axes: &[(usize, isize)],
    ) -> Result<Value> {
        self.view(
            value,
            offset,
            axes,
            axes.iter().map(|axis| axis.0).collect::<Vec<_>>(),
        )
    }

    pub fn transpose(&mut self, value: Value, order: &[usize]) -> Result<Value> {
        let (axes, ty) = (self.axes(value), self.ty(value));
        let is_permutation =
            order.len() == axes.len() && (0..axes.len()).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is no order of the axes of {ty}");
        let transposed = self.strided(
            value,
            0,
            &order.iter().map(|&axis| axes[axis]).collect::<Vec<_>>(),
        )?;
        let Some(Quantization::PerAxis {
            axis,
            scales,
            zero_points,
        }) = ty.quantization
        else {
            return Ok(transposed);
        };
        let axis = order.iter().position(|&old| old == axis).unwrap_or(axis);
        self.quantized(
            transposed,
            Some(Quantization::PerAxis {
                axis,
                scales,
                zero_points,
            }),
        )
    }

    pub fn slice(&mut self, value: Value, axis: usize, range: Range<usize>) -> Result<Value> {
        let mut axes = self.axes(value);
        ensure!(
            range.start < range.end && range.end <= axes[axis].0,
            "{} has no {range:?} along axis {axis}",
            self.ty(value)
        );
        axes[axis].0 = range.len();
        self.strided(value, range.start * axes[axis].1.unsigned_abs(), &axes)
    }

    pub fn reverse(&mut self, value: Value, reversed: &[usize]) -> Result<Value> {
        let (mut axes, mut offset) = (self.axes(value), 0);
        for (_, (extent, stride)) in axes
            .iter_mut()
            .enumerate()
            .filter(|(axis, _)| reversed.contains(axis))
        {
            offset += (*extent - 1) * stride.unsigned_abs();
            *stride = -*stride;
        }
        self.strided(value, offset, &axes)
    }

    pub fn broadcast_to(&mut self, value: Value, shape: &[usize]) -> Result<Value> {
        let (own, ty) = (self.axes(value), self.ty(value));
        ensure!(
            broadcast(&ty.shape, shape).as_deref() == Some(shape),
            "{ty} does not broadcast to {shape:?}"
        );
        let strides = own
            .iter()
            .map(|&(extent, stride)| if extent == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - own.len()).chain(strides);
        self.strided(
            value,
            0,
            &shape.iter().copied().zip(strides).collect::<Vec<_>>(),
        )
    }

    /// Repeats the whole so often along each axis.
    pub fn tile(&mut self, value: Value, repeats: &[usize]) -> Result<Value> {
        let axes = self
            .axes(value)
            .into_iter()
            .zip(repeats)
            .flat_map(|(own, &repeats)| [(repeats, 0), own]);
        let shape = self
            .shape(value)
            .into_iter()
            .zip(repeats)
            .map(|(extent, repeats)| extent * repeats);
        self.view(
            value,
            0,
            &axes.collect::<Vec<_>>(),
            shape.collect::<Vec<_>>(),
        )
    }

    /// Parts whose dimensions before the axis are all 1 are repeated.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let largest = parts
            .iter()
            .copied()
            .filter(|&part| axis < self.graph.ty(part).shape.len());
        let largest = largest.max_by_key(|&part| self.graph.ty(part).around(axis)[0]);
        let largest = largest
            .ok_or_else(|| Error::new(format!("there is nothing to join along axis {axis}")))?;
        let mut shape = self.shape(largest);
        shape[axis] = parts
            .iter()
            .filter_map(|&part| self.graph.ty(part).shape.get(axis))
            .sum();
        if parts.len() == 1 {
            Ok(largest)
        } else {
            self.add(Op::Concat { axis }, parts, self.moved(largest, shape))
        }
    }

    /// `fill` has one element.
    pub fn pad(&mut self, mut value: Value, margins: &[[usize; 2]], fill: Value) -> Result<Value> {
        let (ty, mut margins) = (self.ty(value), margins.to_vec());
        ensure!(
            margins.len() == ty.shape.len(),
            "{margins:?} are no margins for {ty}"
        );
        let fill = self.reshape(fill, [])?;
        let zero = match self.evaluated(fill).map(|data| data.scalars(ty.element)[0]) {
            Some(Scalar::Int(zero)) if ty.element.is_byte() || zero == 0 => Some(zero),
            Some(Scalar::Float(zero)) if zero.to_bits() == 0 => Some(0),
            _ => None,
        };
        // A convolution can absorb a border.
        if let (Some(zero), [_, rows, columns, _]) = (zero, &mut margins[..]) {
            let (padding, mut shape) = ([rows, columns].map(std::mem::take), ty.shape);
            (1..3).for_each(|axis| shape[axis] += padding[axis - 1].iter().sum::<usize>());
            if padding != [[0; 2]; 2] {
                value = self.add(
                    Op::Border { padding, zero },
                    &[value],
                    self.moved(value, shape),
                )?;
            }
        }
        for (axis, [before, after]) in margins.into_iter().enumerate().rev() {
            let mut shape = self.shape(value);
            shape[..axis].fill(1);
            let mut side = |extent| {
                shape[axis] = extent;
                (extent > 0)
                    .then(|| self.broadcast_to(fill, &shape))
                    .transpose()
            };
            let parts: Vec<_> = [side(before)?, Some(value), side(after)?]
                .into_iter()
                .flatten()
                .collect();
            value = self.concat(&parts, axis)?;
        }
        Ok(value)
    }

    /// Pads with the number that stands for 0.
    pub fn pad_with_zeros(&mut self, value: Value, margins: &[[usize; 2]]) -> Result<Value> {
        let ty = self.moved(value, Vec::new());
        let fill = self.filled(
            ty.clone(),
            ty.per_tensor().map_or(0, |(_, zero_point)| zero_point),
        )?;
        self.pad(value, margins, fill)
    }

    pub fn crop(&mut self, value: Value, margins: &[[usize; 2]]) -> Result<Value> {
        let (mut axes, mut offset) = (self.axes(value), 0);
        for ((extent, stride), &[before, after]) in axes.iter_mut().zip(margins) {
            ensure!(
                before + after < *extent,
                "cropping {margins:?} leaves nothing of {}",
                self.ty(value)
            );
            (*extent, offset) = (
                *extent - before - after,
                offset + before * stride.unsigned_abs(),
            );
        }
        self.strided(value, offset, &axes)
    }

    /// Reshapes to `split`, transposes, and reshapes to `shape`.
    pub fn shuffle(
        &mut self,
        value: Value,
        split: &[usize],
        order: &[usize],
        shape: impl Into<Vec<usize>>,
    ) -> Result<Value> {
        let ty = self.ty(value);
        ensure!(
            ty.reshaped(split).count() == ty.count(),
            "{ty} does not split into {split:?}"
        );
        let strides = signed_strides(split);
        self.view(
            value,
            0,
            &order
                .iter()
                .map(|&axis| (split[axis], strides[axis]))
                .collect::<Vec<_>>(),
            shape,
        )
    }

    /// Each pixel's channels are a block of `[rows, columns]` pixels.
    pub fn depth_to_space(&mut self, value: Value, [rows, columns]: [usize; 2]) -> Result<Value> {
        let [images, height, width, channels] = self.ty(value).dimensions()?;
        let depth = channels / (rows * columns).max(1);
        let shape = [images, height * rows, width * columns, depth];
        self.shuffle(
            value,
            &[images, height, width, rows, columns, depth],
            &[0, 1, 3, 2, 4, 5],
            shape,
        )
    }
}
