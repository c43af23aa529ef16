//! Moves elements in ways that are known at build time.

use std::ops::Range;

use super::{Composer, stored_zero};
use crate::error::ensure;
use crate::ir::{Op, Quantization, Scalar, TensorType, Value, View, broadcast, signed_strides};
use crate::{Error, Result};

/// One axis of a view: how many elements it reads, and how far apart they are.
#[derive(Clone, Copy)]
pub(crate) struct StridedAxis {
    pub extent: usize,
    pub stride: isize,
}

impl StridedAxis {
    pub fn new(extent: usize, stride: isize) -> Self {
        Self { extent, stride }
    }

    /// The offset of an index, along an axis that is not reversed.
    pub fn offset(self, index: usize) -> usize {
        index * self.stride.unsigned_abs()
    }
}

impl Composer {
    /// The type of a value's elements in another shape. Scales per channel do not survive that.
    fn moved_type(&self, value: Value, shape: Vec<usize>) -> TensorType {
        let ty = self.graph.ty(value);
        TensorType {
            quantization: ty.per_tensor().and(ty.quantization.clone()),
            ..TensorType::new(ty.element, shape)
        }
    }

    pub fn reshape(&mut self, value: Value, shape: impl Into<Vec<usize>>) -> Result<Value> {
        self.reshape_to(value, shape.into())
    }

    /// The part of [`Self::reshape`] that is compiled only once.
    fn reshape_to(&mut self, value: Value, shape: Vec<usize>) -> Result<Value> {
        if shape == self.graph.ty(value).shape {
            return Ok(value);
        }
        self.add(Op::Reshape, &[value], self.moved_type(value, shape))
    }

    /// Reads elements along `axes` from `offset` on, and gives them a `shape`.
    pub fn view(
        &mut self,
        value: Value,
        offset: usize,
        axes: &[StridedAxis],
        shape: &[usize],
    ) -> Result<Value> {
        let mut extents = Vec::new();
        let mut strides = Vec::new();
        for axis in axes {
            if axis.extent != 1 {
                extents.push(axis.extent);
                strides.push(axis.stride);
            }
        }
        let ty = self.moved_type(value, extents);
        let is_identity = ty.count() == self.graph.ty(value).count()
            && offset == 0
            && strides == signed_strides(&ty.shape);
        let read = if is_identity {
            value
        } else {
            self.add(Op::View(View { offset, strides }), &[value], ty)?
        };
        self.reshape(read, shape)
    }

    /// The axes of a view that reads the whole value in order.
    pub fn axes(&self, value: Value) -> Vec<StridedAxis> {
        row_major_axes(&self.graph.ty(value).shape)
    }

    /// A view whose shape is the extents of its axes.
    pub fn strided(&mut self, value: Value, offset: usize, axes: &[StridedAxis]) -> Result<Value> {
        let shape: Vec<_> = axes.iter().map(|axis| axis.extent).collect();
        self.view(value, offset, axes, &shape)
    }

    pub fn transpose(&mut self, value: Value, order: &[usize]) -> Result<Value> {
        let mut ty = self.ty(value);
        let rank = ty.shape.len();
        let is_permutation = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is no order of the axes of {ty}");
        let transposed = self.strided(value, 0, &permuted_axes(&ty.shape, order))?;
        let Some(Quantization::PerAxis { axis, .. }) = &mut ty.quantization else {
            return Ok(transposed);
        };
        *axis = order.iter().position(|old| old == axis).unwrap_or(*axis);
        self.with_quantization(transposed, ty.quantization)
    }

    pub fn slice(&mut self, value: Value, axis: usize, range: Range<usize>) -> Result<Value> {
        let mut axes = self.axes(value);
        ensure!(
            range.start < range.end && range.end <= axes[axis].extent,
            "{} has no {range:?} along axis {axis}",
            self.ty(value)
        );
        axes[axis].extent = range.len();
        self.strided(value, axes[axis].offset(range.start), &axes)
    }

    pub fn reverse(&mut self, value: Value, reversed: &[usize]) -> Result<Value> {
        let mut axes = self.axes(value);
        let mut offset = 0;
        for (index, axis) in axes.iter_mut().enumerate() {
            if reversed.contains(&index) {
                offset += axis.offset(axis.extent - 1);
                axis.stride = -axis.stride;
            }
        }
        self.strided(value, offset, &axes)
    }

    pub fn broadcast_to(&mut self, value: Value, shape: &[usize]) -> Result<Value> {
        let ty = self.ty(value);
        ensure!(
            broadcast(&ty.shape, shape).as_deref() == Some(shape),
            "{ty} does not broadcast to {shape:?}"
        );
        let mut axes: Vec<_> = shape
            .iter()
            .map(|&extent| StridedAxis::new(extent, 0))
            .collect();
        let added = shape.len() - ty.shape.len();
        for (axis, source) in axes[added..].iter_mut().zip(self.axes(value)) {
            if source.extent != 1 {
                axis.stride = source.stride;
            }
        }
        self.strided(value, 0, &axes)
    }

    /// Repeats the whole tensor `repeats[axis]` times along each axis.
    pub fn tile(&mut self, value: Value, repeats: &[usize]) -> Result<Value> {
        let mut axes = Vec::new();
        let mut shape = Vec::new();
        for (axis, &count) in self.axes(value).into_iter().zip(repeats) {
            axes.extend([StridedAxis::new(count, 0), axis]);
            shape.push(axis.extent * count);
        }
        self.view(value, 0, &axes, &shape)
    }

    /// A part whose extents before `axis` are all 1 is broadcast along those axes.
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
            self.add(Op::Concat { axis }, parts, self.moved_type(largest, shape))
        }
    }

    /// `margins` are the amounts before and after each axis. `fill` has one element.
    pub fn pad(&mut self, mut value: Value, margins: &[[usize; 2]], fill: Value) -> Result<Value> {
        let ty = self.ty(value);
        let mut margins = margins.to_vec();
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
        // Rows and columns of an image become a `Border`, which a convolution can absorb.
        if let (Some(zero), [_, rows, columns, _]) = (zero, &mut margins[..]) {
            let padding = [rows, columns].map(std::mem::take);
            let mut shape = ty.shape;
            for (extent, [before, after]) in shape[1..].iter_mut().zip(padding) {
                *extent += before + after;
            }
            if padding != [[0; 2]; 2] {
                value = self.add(
                    Op::Border { padding, zero },
                    &[value],
                    self.moved_type(value, shape),
                )?;
            }
        }
        for (axis, [before, after]) in margins.into_iter().enumerate().rev() {
            let mut shape = self.shape(value);
            shape[..axis].fill(1);
            let mut parts = Vec::new();
            if before > 0 {
                shape[axis] = before;
                parts.push(self.broadcast_to(fill, &shape)?);
            }
            parts.push(value);
            if after > 0 {
                shape[axis] = after;
                parts.push(self.broadcast_to(fill, &shape)?);
            }
            value = self.concat(&parts, axis)?;
        }
        Ok(value)
    }

    /// Pads with the stored number that stands for 0.
    pub fn pad_with_zeros(&mut self, value: Value, margins: &[[usize; 2]]) -> Result<Value> {
        let ty = self.moved_type(value, Vec::new());
        let zero = stored_zero(&ty);
        let fill = self.filled(ty, zero)?;
        self.pad(value, margins, fill)
    }

    /// `margins` are the amounts to remove before and after each of the first axes.
    pub fn crop(&mut self, value: Value, margins: &[[usize; 2]]) -> Result<Value> {
        let mut axes = self.axes(value);
        let mut offset = 0;
        for (axis, &[before, after]) in axes.iter_mut().zip(margins) {
            ensure!(
                before + after < axis.extent,
                "cropping {margins:?} leaves nothing of {}",
                self.ty(value)
            );
            axis.extent -= before + after;
            offset += axis.offset(before);
        }
        self.strided(value, offset, &axes)
    }

    /// Reshapes to `split`, transposes by `order`, and reshapes to `shape`.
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
        self.view(value, 0, &permuted_axes(split, order), &shape.into())
    }

    /// Spreads each pixel's channels over a block of `[rows, columns]` pixels.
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

fn row_major_axes(shape: &[usize]) -> Vec<StridedAxis> {
    let mut axes = Vec::new();
    for (&extent, stride) in shape.iter().zip(signed_strides(shape)) {
        axes.push(StridedAxis { extent, stride });
    }
    axes
}

fn permuted_axes(shape: &[usize], order: &[usize]) -> Vec<StridedAxis> {
    let axes = row_major_axes(shape);
    order.iter().map(|&axis| axes[axis]).collect()
}
