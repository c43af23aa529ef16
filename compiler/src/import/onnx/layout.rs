//! Carries the file's tensors through the graph in whatever order of axes they were made in.
//!
//! A convolution leaves its channels last, and most operators take them so. A `Transpose` only
//! changes the bookkeeping. Elements move only when an operator or an output needs another order,
//! so transposes that would cancel are never made.

use super::DataType;
use crate::Result;
use crate::compose::Composer;
use crate::error::ensure;
use crate::ir::{Shape, Size, TensorType, Value};

/// A tensor of the file: a value of the graph, and how its axes are permuted.
#[derive(Clone, PartialEq)]
pub(super) struct OnnxTensor {
    pub value: Value,
    /// If this is `f32` and the value has integers, those are still to be dequantized.
    pub dtype: DataType,
    /// As the file sees it, when every range is at its greatest.
    pub shape: Vec<usize>,
    /// For each axis of the value, which axis of the file's tensor it is.
    pub order: Vec<usize>,
}

pub(super) fn identity(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The order that the kernels have for a tensor of `[batch, channels, ..]`.
pub(super) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

impl OnnxTensor {
    pub fn new(composer: &Composer, value: Value, dtype: DataType, order: Vec<usize>) -> Self {
        let mut shape = composer.shape(value);
        for (&axis, extent) in order.iter().zip(composer.shape(value)) {
            shape[axis] = extent;
        }
        Self {
            value,
            dtype,
            shape,
            order,
        }
    }

    /// A value whose axes are in the file's order.
    pub fn unpermuted(composer: &Composer, value: Value, dtype: DataType) -> Self {
        Self::new(
            composer,
            value,
            dtype,
            identity(composer.shape(value).len()),
        )
    }

    /// Another value with the same data type and order.
    pub fn with_value(&self, composer: &Composer, value: Value) -> Self {
        Self::new(composer, value, self.dtype, self.order.clone())
    }

    /// The shape in a run.
    pub fn sizes(&self, composer: &Composer) -> Vec<Size> {
        let ty = composer.graph.ty(self.value);
        (0..self.rank())
            .map(|axis| ty.size(self.value_axis(axis)))
            .collect()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The value's axis for one of the file's.
    pub fn value_axis(&self, axis: usize) -> usize {
        self.order
            .iter()
            .position(|&own| own == axis)
            .expect("an order has every axis")
    }

    pub fn value_axes(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.value_axis(axis)).collect()
    }

    /// Reorders a list with an item for each of the file's axes to the value's order.
    pub fn in_value_order<T: Clone>(&self, items: &[T]) -> Vec<T> {
        self.order.iter().map(|&axis| items[axis].clone()).collect()
    }

    /// The elements with the file's axes in this order.
    pub fn value_in_order(&self, composer: &mut Composer, order: &[usize]) -> Result<Value> {
        if order == self.order {
            return Ok(self.value);
        }
        composer.transpose(self.value, &self.value_axes(order))
    }

    /// The elements in the file's order.
    pub fn file_order_value(&self, composer: &mut Composer) -> Result<Value> {
        self.value_in_order(composer, &identity(self.rank()))
    }

    /// The same tensor, with `axis` stored last.
    pub fn with_axis_last(&self, composer: &mut Composer, axis: usize) -> Result<Self> {
        let mut order = self.order.clone();
        order.retain(|&other| other != axis);
        order.push(axis);
        Ok(Self {
            value: self.value_in_order(composer, &order)?,
            order,
            ..self.clone()
        })
    }

    /// Moves no elements.
    pub fn transposed(&self, permutation: &[usize]) -> Result<Self> {
        let new_axis = |old: &usize| permutation.iter().position(|axis| axis == old);
        let order: Vec<_> = self.order.iter().filter_map(new_axis).collect();
        ensure!(
            order.len() == self.rank() && permutation.len() == self.rank(),
            "{permutation:?} is no order of the axes of {:?}",
            self.shape
        );
        let shape = permutation.iter().map(|&axis| self.shape[axis]).collect();
        Ok(Self {
            shape,
            order,
            ..*self
        })
    }

    /// The same with one axis at another position among the file's. It moves no elements.
    pub fn with_axis_moved(&self, from: usize, to: usize) -> Result<Self> {
        let mut permutation = identity(self.rank());
        permutation.remove(from);
        permutation.insert(to, from);
        self.transposed(&permutation)
    }

    /// `stack` is the values of many such tensors, along a new first axis.
    pub fn with_stack(&self, composer: &Composer, stack: Value) -> Self {
        let order = [0]
            .into_iter()
            .chain(self.order.iter().map(|axis| axis + 1));
        Self::new(composer, stack, self.dtype, order.collect())
    }

    /// Moves nothing if the axes that are merged are neighbours in the value.
    pub fn reshaped(&self, composer: &mut Composer, shape: impl Into<Shape>) -> Result<Self> {
        self.with_sizes(composer, &shape.into().sizes())
    }

    /// The part of [`Self::reshaped`] that is compiled only once.
    fn with_sizes(&self, composer: &mut Composer, sizes: &[Size]) -> Result<Self> {
        let own = self.sizes(composer);
        if sizes == own {
            return Ok(self.clone());
        }
        let ty = TensorType::new(composer.element(self.value), sizes);
        ensure!(
            ty.count() == self.count(),
            "{own:?} and {sizes:?} differ in their number of elements"
        );
        ty.check()?;
        let (value, order) = match self.order_after_reshape(&own, sizes) {
            Some(order) => (self.value, order),
            None => (self.file_order_value(composer)?, identity(sizes.len())),
        };
        let stored: Vec<_> = order.iter().map(|&axis| sizes[axis].clone()).collect();
        Ok(Self {
            value: composer.reshape(value, stored)?,
            dtype: self.dtype,
            shape: ty.shape,
            order,
        })
    }

    /// An order for the new shape in which the value needs no transpose, if there is one and the
    /// value is not in the file's order already.
    fn order_after_reshape(&self, own: &[Size], sizes: &[Size]) -> Option<Vec<usize>> {
        let mut stored = self.order.clone();
        stored.retain(|&axis| self.shape[axis] > 1);
        if stored.is_sorted() {
            return None;
        }
        // Both shapes divide into runs of axes with equal products. The axes of an old run must be
        // consecutive in `stored`, and the new run takes their place.
        let mut old_places =
            (0..self.rank()).filter_map(|axis| stored.iter().position(|&other| other == axis));
        let mut run = 0..0;
        let mut old_product = Size::ONE;
        let mut new_product = Size::ONE;
        let mut order = Vec::new();
        let mut placed = Vec::new();
        for (axis, extent) in sizes.iter().enumerate() {
            if extent.is(1) {
                order.push(axis);
                continue;
            }
            if new_product == old_product {
                run = 0..0;
            }
            new_product = new_product * extent;
            while old_product.extent() < new_product.extent() {
                let place = old_places.next()?;
                if run.is_empty() {
                    run.start = place;
                } else if place != run.end {
                    return None;
                }
                run.end = place + 1;
                old_product = old_product * &own[stored[place]];
            }
            placed.push((run.start, axis));
        }
        placed.sort_unstable();
        order.extend(placed.into_iter().map(|(_, axis)| axis));
        Some(order)
    }

    /// With axes of 1 in front, up to this rank.
    pub fn with_rank(&self, composer: &mut Composer, rank: usize) -> Result<Self> {
        let more = rank.saturating_sub(self.rank());
        let order: Vec<_> = (0..more)
            .chain(self.order.iter().map(|axis| axis + more))
            .collect();
        let value = composer.reshape(
            self.value,
            [vec![Size::ONE; more], composer.sizes(self.value)].concat(),
        )?;
        Ok(Self::new(composer, value, self.dtype, order))
    }
}

/// Brings tensors to one rank and one order, and returns their values and that order. It is the
/// order of the tensor that would cost the most to transpose.
pub(super) fn aligned(
    composer: &mut Composer,
    tensors: &[&OnnxTensor],
) -> Result<(Vec<Value>, Vec<usize>)> {
    let rank = tensors
        .iter()
        .map(|tensor| tensor.rank())
        .max()
        .unwrap_or(0);
    let tensors: Vec<_> = tensors
        .iter()
        .map(|tensor| tensor.with_rank(composer, rank))
        .collect::<Result<_>>()?;
    let cost = |tensor: &&OnnxTensor| {
        (
            composer.growing.contains(&tensor.value),
            !composer.is_constant(tensor.value),
            tensor.count(),
            !tensor.order.is_sorted(),
        )
    };
    let order = tensors
        .iter()
        .rev()
        .max_by_key(cost)
        .map_or_else(Vec::new, |tensor| tensor.order.clone());
    let values = tensors
        .iter()
        .map(|tensor| tensor.value_in_order(composer, &order))
        .collect::<Result<_>>()?;
    Ok((values, order))
}
