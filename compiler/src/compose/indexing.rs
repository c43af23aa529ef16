//! Moves elements as indices say.

use super::{Composer, x};
use crate::error::ensure;
use crate::ir::BinaryOp::{Add, Less, LessEqual};
use crate::ir::{Domain, ElementType, Expr, Op, TensorType, UnaryOp, Value, dense_strides};
use crate::{Error, Result};

impl Composer {
    /// Integers of either width as `i32`. Those past its range saturate.
    pub fn narrowed(&mut self, value: Value) -> Result<Value> {
        if self.element(value).domain() == Domain::Wide {
            self.ints(&[value], x(0).apply(UnaryOp::ToInt))
        } else {
            Ok(value)
        }
    }

    /// The indices as `i32`, once each is known to be below its limit: now if they are constant,
    /// and otherwise in a run. The limits are along the last axis.
    pub fn checked(&mut self, indices: Value, limits: &[usize]) -> Result<Value> {
        let indices = self.narrowed(indices)?;
        let bounds = self.table(limits.iter().map(|&limit| limit as i32), 0)?;
        let bounds = if limits.len() == 1 {
            self.reshape(bounds, [])?
        } else {
            bounds
        };
        let marked = self.ints(&[indices, bounds], x(0).with(Less, x(1)).select(x(0), -1))?;
        match self
            .evaluated(marked)
            .map(|data| data.elements::<i32>().iter().all(|&index| index >= 0))
        {
            Some(true) => return Ok(indices),
            // In a branch, only a run can tell whether that matters.
            Some(false) if self.guard.is_none() => {
                return Err(Error::new(format!(
                    "an index is out of range for {limits:?}"
                )));
            }
            _ => {}
        }
        let marked = self.guard.map_or(Ok(marked), |guard| {
            self.ints(&[guard, marked], x(0).select(x(1), 0))
        })?;
        self.add(Op::Check, &[marked], self.ty(marked))
    }

    /// Replaces `axis` by the axes of `indices`, whose first `batch` ones are the value's own.
    pub fn gather(
        &mut self,
        value: Value,
        axis: usize,
        indices: Value,
        batch: usize,
    ) -> Result<Value> {
        let (ty, listed) = (self.ty(value), self.ty(indices));
        ensure!(
            batch <= axis && listed.shape.get(..batch) == Some(&ty.shape[..batch]),
            "{ty} and {listed} have different batches"
        );
        let ([outer, len, inner], batches) = (ty.around(axis), ty.shape[..batch].iter().product());
        let source = self.reshape(value, [batches, outer / batches, len, inner])?;
        let indices = self.reshape(indices, [batches, 1, listed.count() / batches, 1])?;
        let picked = self.map(&[source, indices], Expr::pick(0, 2, x(1)), ty.element)?;
        self.reshape(
            picked,
            [
                &ty.shape[..axis],
                &listed.shape[batch..],
                &ty.shape[axis + 1..],
            ]
            .concat(),
        )
    }

    /// Each row of `indices` has an index for each of the value's first axes.
    pub fn gather_nd(&mut self, value: Value, indices: Value) -> Result<Value> {
        let (ty, listed) = (self.ty(value), self.shape(indices));
        let Some((&depth, rows)) = listed
            .split_last()
            .filter(|(depth, _)| **depth <= ty.shape.len())
        else {
            return Err(Error::new(format!(
                "indices of the shape {listed:?} do not fit {ty}"
            )));
        };
        let (outer, inner) = ty.shape.split_at(depth);
        let indices = self.checked(indices, outer)?;
        let pitches = self.table(
            dense_strides(outer).into_iter().map(|pitch| pitch as i32),
            0,
        )?;
        let terms = self.ints(&[indices, pitches], x(0) * x(1))?;
        let places = self.reduce_rows(terms, Add)?;
        let (places, flat) = (
            self.reshape(places, rows)?,
            self.reshape(value, [&[outer.iter().product()], inner].concat())?,
        );
        self.gather(flat, 0, places, 0)
    }

    /// 0, 1, 2 and so on along `axis` of a shape.
    pub fn positions(&mut self, shape: &[usize], axis: usize) -> Result<Value> {
        self.table(0..shape[axis] as i32, shape.len() - axis - 1)
    }

    /// The part of a `shape` that starts at the `i32` indices in `starts`.
    pub fn slice_at(&mut self, mut value: Value, starts: Value, shape: &[usize]) -> Result<Value> {
        for axis in (0..shape.len())
            .filter(|&axis| shape[axis] != self.shape(value)[axis])
            .collect::<Vec<_>>()
        {
            let operands = [
                value,
                self.positions(shape, axis)?,
                self.entry(starts, axis)?,
            ];
            value = self.map(
                &operands,
                Expr::pick(0, axis, x(1) + x(2)),
                self.element(value),
            )?;
        }
        Ok(value)
    }

    /// `value` with `update` written over it from `starts` on, which are clamped so that it fits.
    pub fn update_slice(
        &mut self,
        value: Value,
        mut update: Value,
        starts: Value,
    ) -> Result<Value> {
        let (ty, part) = (self.ty(value), self.ty(update));
        let fits = part.shape.len() == ty.shape.len()
            && part
                .shape
                .iter()
                .zip(&ty.shape)
                .all(|(part, whole)| part <= whole);
        ensure!(
            fits && self.ty(starts).count() == ty.shape.len(),
            "{part} cannot be placed in {ty}"
        );
        let (starts, mut is_inside) = (
            self.narrowed(starts)?,
            self.filled(TensorType::new(ElementType::U8, []), 1)?,
        );
        for axis in (0..ty.shape.len()).filter(|&axis| part.shape[axis] != ty.shape[axis]) {
            let (operands, len) = (
                [self.positions(&ty.shape, axis)?, self.entry(starts, axis)?],
                part.shape[axis] as i32,
            );
            let own = self.ints(
                &operands,
                x(0) - x(1).clamp((0..=ty.shape[axis] as i32 - len).into()),
            )?;
            update = self.map(&[update, own], Expr::pick(0, axis, x(1)), ty.element)?;
            let test = x(0) * Expr::from(0).with(LessEqual, x(1)) * x(1).with(Less, len);
            is_inside = self.map(&[is_inside, own], test, ElementType::U8)?;
        }
        self.map(
            &[is_inside, update, value],
            x(0).select(x(1), x(2)),
            ty.element,
        )
    }

    /// One element, as a scalar.
    fn entry(&mut self, value: Value, index: usize) -> Result<Value> {
        self.view(value, index, &[], [])
    }

    /// The indices of the `k` greatest elements of each row.
    pub fn top_k(&mut self, value: Value, k: usize) -> Result<Value> {
        let mut shape = self.shape(value);
        shape.last_mut().into_iter().for_each(|len| *len = k);
        self.add(Op::TopK, &[value], TensorType::new(ElementType::I32, shape))
    }

    /// The elements at some indices of each row.
    pub fn pick_from_rows(&mut self, value: Value, indices: Value) -> Result<Value> {
        self.map(
            &[value, indices],
            Expr::pick(0, self.shape(value).len() - 1, x(1)),
            self.element(value),
        )
    }
}
