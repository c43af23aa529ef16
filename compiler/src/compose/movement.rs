//! Moves elements in ways that are known at build time.

use std::ops::Range;

use super::{Composer, stored_zero};
use crate::error::ensure;
use crate::ir::{
    Op, Quantization, Scalar, Shape, Size, Strided, TensorType, Value, broadcast_sizes,
};
use crate::{Error, Result};

/// One axis of a view: how many elements it reads, and how far apart they are.
#[derive(Clone)]
pub(crate) struct StridedAxis {
    pub extent: Size,
    pub stride: Size,
}

impl StridedAxis {
    pub fn new(extent: impl Into<Size>, stride: impl Into<Size>) -> Self {
        Self {
            extent: extent.into(),
            stride: stride.into(),
        }
    }
}

impl Composer {
    /// The type of a value's elements in another shape. Scales per channel do not survive that.
    fn moved_type(&self, value: Value, shape: impl Into<Shape>) -> TensorType {
        let ty = self.graph.ty(value);
        TensorType::new(ty.element, shape).quantized(ty.per_tensor().and(ty.quantization.clone()))
    }

    pub fn reshape(&mut self, value: Value, shape: impl Into<Shape>) -> Result<Value> {
        self.reshape_to(value, shape.into())
    }

    /// All elements along one axis, followed by `inner` axes of 1.
    pub fn flattened(&mut self, value: Value, inner: usize) -> Result<Value> {
        let mut shape = vec![Size::ONE; 1 + inner];
        shape[0] = self.graph.ty(value).element_count();
        self.reshape(value, shape)
    }

    /// The part of [`Self::reshape`] that is compiled only once.
    fn reshape_to(&mut self, value: Value, shape: Shape) -> Result<Value> {
        let ty = self.moved_type(value, shape);
        if ty.has_shape_of(self.graph.ty(value)) {
            return Ok(value);
        }
        self.add(Op::Reshape, &[value], ty)
    }

    /// Reads elements along `axes` from `offset` on, and gives them a `shape`.
    pub fn view(
        &mut self,
        value: Value,
        offset: impl Into<Size>,
        axes: &[StridedAxis],
        shape: impl Into<Shape>,
    ) -> Result<Value> {
        let read = self.strided(value, offset, axes)?;
        self.reshape(read, shape)
    }

    /// The axes of a view that reads the whole value in order.
    pub fn axes(&self, value: Value) -> Vec<StridedAxis> {
        row_major_axes(&self.sizes(value))
    }

    /// A view whose shape is the extents of its axes.
    pub fn strided(
        &mut self,
        value: Value,
        offset: impl Into<Size>,
        axes: &[StridedAxis],
    ) -> Result<Value> {
        let (sizes, strides): (Vec<_>, _) = axes
            .iter()
            .map(|axis| (axis.extent.clone(), axis.stride.clone()))
            .unzip();
        let offset = offset.into();
        self.read(value, Strided { offset, strides }, &sizes)
    }

    /// A view with these sizes.
    pub fn read(&mut self, value: Value, mut read: Strided, sizes: &[Size]) -> Result<Value> {
        let mut extents = sizes.to_vec();
        for axis in (0..sizes.len()).rev().filter(|&axis| sizes[axis].is(1)) {
            extents.remove(axis);
            read.strides.remove(axis);
        }
        let ty = self.moved_type(value, &extents);
        ty.check()?;
        let source = self.graph.ty(value);
        let is_identity = ty.element_count() == source.element_count()
            && read.offset.is(0)
            && read.is_contiguous(&extents);
        let has_ranges = ty.is_ranged() || source.is_ranged();
        let moved = if is_identity {
            value
        } else {
            self.add(read.into_op(has_ranges), &[value], ty)?
        };
        // A view may have more axes than a tensor, if some are 1.
        if sizes.len() > crate::ir::MAX_RANK {
            Ok(moved)
        } else {
            self.reshape(moved, sizes)
        }
    }

    pub fn transpose(&mut self, value: Value, order: &[usize]) -> Result<Value> {
        let mut ty = self.ty(value);
        let rank = ty.shape.len();
        let is_permutation = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is no order of the axes of {ty}");
        let transposed = self.strided(value, 0, &permuted_axes(&ty.sizes(), order))?;
        let Some(Quantization::PerAxis { axis, .. }) = &mut ty.quantization else {
            return Ok(transposed);
        };
        *axis = order.iter().position(|old| old == axis).unwrap_or(*axis);
        self.with_quantization(transposed, ty.quantization)
    }

    pub fn slice(&mut self, value: Value, axis: usize, range: Range<usize>) -> Result<Value> {
        ensure!(
            range.start < range.end && range.end <= self.graph.ty(value).shape[axis],
            "{} has no {range:?} along axis {axis}",
            self.ty(value)
        );
        self.part(value, axis, &range.start.into(), &range.len().into())
    }

    /// `len` indices of an axis, from `start` on.
    pub fn part(&mut self, value: Value, axis: usize, start: &Size, len: &Size) -> Result<Value> {
        let mut axes = self.axes(value);
        let whole = std::mem::replace(&mut axes[axis].extent, len.clone());
        let end = start + len;
        self.require_at_least(&whole, &end)?;
        self.strided(value, start * &axes[axis].stride, &axes)
    }

    pub fn reverse(&mut self, value: Value, reversed: &[usize]) -> Result<Value> {
        let mut axes = self.axes(value);
        let mut offset = Size::ZERO;
        for (index, axis) in axes.iter_mut().enumerate() {
            if reversed.contains(&index) {
                offset = offset + (&axis.extent - 1) * &axis.stride;
                axis.stride = &axis.stride * -1;
            }
        }
        self.strided(value, offset, &axes)
    }

    pub fn broadcast_to(&mut self, value: Value, shape: impl Into<Shape>) -> Result<Value> {
        let sizes = shape.into().sizes();
        let own = self.sizes(value);
        ensure!(
            broadcast_sizes(&own, &sizes).as_ref() == Some(&sizes),
            "{} does not broadcast to {sizes:?}",
            self.ty(value)
        );
        self.read(value, Strided::broadcast(&own, sizes.len()), &sizes)
    }

    /// Repeats the whole tensor `repeats[axis]` times along each axis.
    pub fn tile(&mut self, value: Value, repeats: impl Into<Shape>) -> Result<Value> {
        let mut axes = Vec::new();
        let mut shape = Vec::new();
        for (axis, count) in self.axes(value).into_iter().zip(repeats.into().sizes()) {
            shape.push(&axis.extent * &count);
            axes.extend([StridedAxis::new(count, 0), axis]);
        }
        self.view(value, 0, &axes, shape)
    }

    /// A part whose extents before `axis` are all 1 is broadcast along those axes.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = &self.matched(parts, &|_| Some(axis))?;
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
        let zero = zero.filter(|_| {
            ty.sizes()
                .last()
                .is_some_and(|channels| !channels.is_ranged())
        });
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
            let mut shape = self.sizes(value);
            shape[..axis].fill(Size::ONE);
            let mut parts = Vec::new();
            if before > 0 {
                shape[axis] = before.into();
                parts.push(self.broadcast_to(fill, &shape)?);
            }
            parts.push(value);
            if after > 0 {
                shape[axis] = after.into();
                parts.push(self.broadcast_to(fill, &shape)?);
            }
            value = self.concat(&parts, axis)?;
        }
        Ok(value)
    }

    /// Pads with the stored number that stands for 0.
    pub fn pad_with_zeros(&mut self, value: Value, margins: &[[usize; 2]]) -> Result<Value> {
        let ty = self.moved_type(value, []);
        let zero = stored_zero(&ty);
        let fill = self.filled(ty, zero)?;
        self.pad(value, margins, fill)
    }

    /// `margins` are the amounts to remove before and after each of the first axes.
    pub fn crop(&mut self, value: Value, margins: &[[usize; 2]]) -> Result<Value> {
        let mut axes = self.axes(value);
        let mut offset = Size::ZERO;
        for (axis, &[before, after]) in axes.iter_mut().zip(margins) {
            if before + after > 0 {
                let ty = self.ty(value);
                let reason = || format!("cropping {margins:?} leaves nothing of {ty}");
                self.require_at_most(&(before + after + 1).into(), &axis.extent, &reason)?;
            }
            axis.extent = &axis.extent - (before + after);
            offset = offset + &axis.stride * before;
        }
        self.strided(value, offset, &axes)
    }

    /// Reshapes to `split`, transposes by `order`, and reshapes to `shape`.
    pub fn shuffle(
        &mut self,
        value: Value,
        split: impl Into<Shape>,
        order: &[usize],
        shape: impl Into<Shape>,
    ) -> Result<Value> {
        let ty = self.ty(value);
        let split = split.into().sizes();
        ensure!(
            Size::product(&split) == ty.element_count(),
            "{ty} does not split into {split:?}"
        );
        self.view(value, 0, &permuted_axes(&split, order), shape)
    }

    /// Spreads each pixel's channels over a block of `[rows, columns]` pixels.
    pub fn depth_to_space(&mut self, value: Value, [rows, columns]: [usize; 2]) -> Result<Value> {
        let [images, height, width, channels] = self.ty(value).axis_sizes()?;
        let depth = channels.extent() / (rows * columns).max(1);
        let shape = sizes![&images, &height * rows, &width * columns, depth];
        let split = sizes![images, height, width, rows, columns, depth];
        self.shuffle(value, split, &[0, 1, 3, 2, 4, 5], shape)
    }
}

fn row_major_axes(sizes: &[Size]) -> Vec<StridedAxis> {
    let axes = sizes.iter().zip(Strided::dense(sizes).strides);
    axes.map(|(extent, stride)| StridedAxis::new(extent, stride))
        .collect()
}

fn permuted_axes(sizes: &[Size], order: &[usize]) -> Vec<StridedAxis> {
    let axes = row_major_axes(sizes);
    order.iter().map(|&axis| axes[axis].clone()).collect()
}
