//! Carries the file's tensors through the graph in whatever order of axes they were made in.
//!
//! A convolution leaves its channels last, and most operators take them so. A `Transpose` only changes the
//! bookkeeping. Elements move only when an operator or an output needs another order, so transposes that would cancel
//! never come to be.

use super::DataType;
use crate::Result;
use crate::compose::Composer;
use crate::error::ensure;
use crate::ir::{TensorType, Value};

#[derive(Clone, PartialEq)]
pub(super) struct Tensor {
    pub value: Value,
    /// If this is `f32` and the value has integers, those are still to be dequantized.
    pub dtype: DataType,
    /// As the file sees it.
    pub shape: Vec<usize>,
    /// The file's axis that each axis of the value is.
    pub order: Vec<usize>,
}

pub(super) fn identity(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The order that the kernels have for a tensor of `[batch, channels, ..]`.
pub(super) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

impl Tensor {
    pub fn new(composer: &Composer, value: Value, dtype: DataType, order: Vec<usize>) -> Self {
        let mut shape = composer.shape(value);
        order
            .iter()
            .zip(composer.shape(value))
            .for_each(|(&axis, extent)| shape[axis] = extent);
        Self {
            value,
            dtype,
            shape,
            order,
        }
    }

    /// A value that is as the file sees it.
    pub fn dense(composer: &Composer, value: Value, dtype: DataType) -> Self {
        Self::new(
            composer,
            value,
            dtype,
            identity(composer.shape(value).len()),
        )
    }

    /// Another value with the same kind and order.
    pub fn with(&self, composer: &Composer, value: Value) -> Self {
        Self::new(composer, value, self.dtype, self.order.clone())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The value's axis for one of the file's.
    pub fn place(&self, axis: usize) -> usize {
        self.order
            .iter()
            .position(|&own| own == axis)
            .expect("an order has every axis")
    }

    /// Something for each of the file's axes, in the value's order.
    pub fn ordered<T: Clone>(&self, items: &[T]) -> Vec<T> {
        self.order.iter().map(|&axis| items[axis].clone()).collect()
    }

    /// The elements with the file's axes in this order.
    pub fn arranged(&self, composer: &mut Composer, order: &[usize]) -> Result<Value> {
        if order == self.order {
            return Ok(self.value);
        }
        composer.transpose(
            self.value,
            &order
                .iter()
                .map(|&axis| self.place(axis))
                .collect::<Vec<_>>(),
        )
    }

    /// The elements in the file's order.
    pub fn plain(&self, composer: &mut Composer) -> Result<Value> {
        self.arranged(composer, &identity(self.rank()))
    }

    /// The same tensor, with `axis` stored last.
    pub fn in_rows(&self, composer: &mut Composer, axis: usize) -> Result<Self> {
        let order: Vec<_> = self
            .order
            .iter()
            .copied()
            .filter(|&own| own != axis)
            .chain([axis])
            .collect();
        Ok(Self {
            value: self.arranged(composer, &order)?,
            order,
            ..self.clone()
        })
    }

    pub fn transposed(&self, permutation: &[usize]) -> Result<Self> {
        let new = |&old: &usize| permutation.iter().position(|&axis| axis == old);
        let order: Option<Vec<_>> = self.order.iter().map(new).collect();
        let order = order.filter(|_| permutation.len() == self.rank());
        ensure!(
            order.is_some(),
            "{permutation:?} is no order of the axes of {:?}",
            self.shape
        );
        let shape = permutation.iter().map(|&axis| self.shape[axis]).collect();
        Ok(Self {
            shape,
            order: order.unwrap_or_default(),
            ..*self
        })
    }

    /// Moves nothing if the axes that are merged are neighbours in the value.
    pub fn reshaped(&self, composer: &mut Composer, shape: &[usize]) -> Result<Self> {
        if shape == self.shape {
            return Ok(self.clone());
        }
        let ty = TensorType::new(composer.element(self.value), shape);
        ensure!(
            ty.count() == self.count(),
            "{:?} and {shape:?} differ in their number of elements",
            self.shape
        );
        ty.check()?;
        let (value, order) = match self.order_after_reshape(shape) {
            Some(order) => (self.value, order),
            None => (self.plain(composer)?, identity(shape.len())),
        };
        let value = composer.reshape(
            value,
            order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>(),
        )?;
        Ok(Self {
            value,
            dtype: self.dtype,
            shape: shape.to_vec(),
            order,
        })
    }

    fn order_after_reshape(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let stored: Vec<_> = self
            .order
            .iter()
            .copied()
            .filter(|&axis| self.shape[axis] > 1)
            .collect();
        if stored.is_sorted() {
            return None;
        }
        // Both shapes fall into runs of axes with equal products. Each new run goes where the old one is.
        let mut old =
            (0..self.rank()).filter_map(|axis| stored.iter().position(|&own| own == axis));
        let (mut places, mut run, mut covered, mut product) = (Vec::new(), 0..0, 1, 1);
        for (axis, &extent) in shape.iter().enumerate().filter(|&(_, &extent)| extent > 1) {
            let starts_run = product == covered;
            product *= extent;
            run = if starts_run { 0..0 } else { run };
            while covered < product {
                let place = old
                    .next()
                    .filter(|&place| run.is_empty() || place == run.end)?;
                run = if run.is_empty() { place } else { run.start }..place + 1;
                covered *= self.shape[stored[place]];
            }
            places.push((run.start, axis));
        }
        places.sort_unstable();
        let units = (0..shape.len()).filter(|&axis| shape[axis] == 1);
        Some(
            units
                .chain(places.into_iter().map(|(_, axis)| axis))
                .collect(),
        )
    }

    /// With axes of 1 in front, up to this rank.
    pub fn widened(&self, composer: &mut Composer, rank: usize) -> Result<Self> {
        let more = rank.saturating_sub(self.rank());
        let order: Vec<_> = (0..more)
            .chain(self.order.iter().map(|axis| axis + more))
            .collect();
        let value = composer.reshape(
            self.value,
            [vec![1; more], composer.shape(self.value)].concat(),
        )?;
        Ok(Self::new(composer, value, self.dtype, order))
    }
}

/// Several tensors in one rank and order, which is that of the one that would cost the most to move.
pub(super) fn aligned(
    composer: &mut Composer,
    tensors: &[&Tensor],
) -> Result<(Vec<Value>, Vec<usize>)> {
    let rank = tensors
        .iter()
        .map(|tensor| tensor.rank())
        .max()
        .unwrap_or(0);
    let tensors: Vec<_> = tensors
        .iter()
        .map(|tensor| tensor.widened(composer, rank))
        .collect::<Result<_>>()?;
    let weight = |tensor: &&Tensor| {
        (
            !composer.is_constant(tensor.value),
            tensor.count(),
            !tensor.order.is_sorted(),
        )
    };
    let order = tensors
        .iter()
        .rev()
        .max_by_key(weight)
        .map_or_else(Vec::new, |tensor| tensor.order.clone());
    let values = tensors
        .iter()
        .map(|tensor| tensor.arranged(composer, &order))
        .collect::<Result<_>>()?;
    Ok((values, order))
}
