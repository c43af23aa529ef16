//! Gathers, and other operators whose indices may arrive at run time.

use super::{Composer, x};
use crate::error::ensure;
use crate::ir::BinaryOp::{Add, Less, LessEqual};
use crate::ir::{Domain, ElementType, Expr, Op, TensorType, UnaryOp, Value, dense_strides};
use crate::{Error, Result};

impl Composer {
    /// Integers of either width as `i32`. Those past its range saturate.
    pub fn narrow_to_i32(&mut self, value: Value) -> Result<Value> {
        if self.element(value).domain() == Domain::Wide {
            self.map_i32(&[value], x(0).apply(UnaryOp::ToInt))
        } else {
            Ok(value)
        }
    }

    /// The indices as `i32`, checked to be from 0 to below their limit: now if they are constant,
    /// and otherwise at run time. `limits` has one entry, or one for each index along the last
    /// axis.
    pub fn checked_indices(&mut self, indices: Value, limits: &[usize]) -> Result<Value> {
        let indices = self.narrow_to_i32(indices)?;
        let bounds = self.extents(limits)?;
        // A negative number marks an index that is out of range.
        let marked = self.map_i32(&[indices, bounds], x(0).with(Less, x(1)).select(x(0), -1))?;
        let Some(data) = self.evaluated(marked) else {
            return self.add(Op::Check, &[marked], self.ty(marked));
        };
        ensure!(
            data.elements::<i32>().iter().all(|&index| index >= 0),
            "an index is out of range for {limits:?}"
        );
        Ok(indices)
    }

    /// An `i32` constant to compare indices with. A single extent is a scalar.
    pub fn extents(&mut self, extents: &[usize]) -> Result<Value> {
        let table = self.table(extents.iter().map(|&extent| extent as i32), 0)?;
        if extents.len() == 1 {
            self.reshape(table, [])
        } else {
            Ok(table)
        }
    }

    /// Replaces `axis` by the axes of `indices`. The first `batch_rank` axes are shared by both.
    pub fn gather(
        &mut self,
        value: Value,
        axis: usize,
        indices: Value,
        batch_rank: usize,
    ) -> Result<Value> {
        let ty = self.ty(value);
        let index_type = self.ty(indices);
        ensure!(
            batch_rank <= axis
                && index_type.shape.get(..batch_rank) == Some(&ty.shape[..batch_rank]),
            "{ty} and {index_type} have different batches"
        );
        let [outer, len, inner] = ty.around(axis);
        let batches = ty.shape[..batch_rank].iter().product();
        let source = self.reshape(value, [batches, outer / batches, len, inner])?;
        let indices = self.reshape(indices, [batches, 1, index_type.count() / batches, 1])?;
        let picked = self.map(&[source, indices], Expr::pick(0, 2, x(1)), ty.element)?;
        let shape = [
            &ty.shape[..axis],
            &index_type.shape[batch_rank..],
            &ty.shape[axis + 1..],
        ];
        self.reshape(picked, shape.concat())
    }

    /// Each row of `indices` has an index for each of the value's first axes.
    pub fn gather_nd(&mut self, value: Value, indices: Value) -> Result<Value> {
        let ty = self.ty(value);
        let index_shape = self.shape(indices);
        let (depth, rows) = match index_shape.split_last() {
            Some((&depth, rows)) if depth <= ty.shape.len() => (depth, rows),
            _ => {
                return Err(Error::new(format!(
                    "indices of the shape {index_shape:?} do not fit {ty}"
                )));
            }
        };
        let (outer, inner) = ty.shape.split_at(depth);
        let indices = self.checked_indices(indices, outer)?;
        let strides = dense_strides(outer);
        let strides = self.table(strides.iter().map(|&stride| stride as i32), 0)?;
        let terms = self.map_i32(&[indices, strides], x(0) * x(1))?;
        let offsets = self.reduce_rows(terms, Add)?;
        let offsets = self.reshape(offsets, rows)?;
        let flat = self.reshape(value, [&[outer.iter().product()], inner].concat())?;
        self.gather(flat, 0, offsets, 0)
    }

    /// 0, 1, 2 and so on along `axis` of a shape.
    pub fn iota(&mut self, shape: &[usize], axis: usize) -> Result<Value> {
        self.table(0..shape[axis] as i32, shape.len() - axis - 1)
    }

    /// The slice of this `shape` that starts at the `i32` indices in `starts`.
    pub fn slice_at(&mut self, mut value: Value, starts: Value, shape: &[usize]) -> Result<Value> {
        let ty = self.ty(value);
        for axis in 0..shape.len() {
            if shape[axis] != ty.shape[axis] {
                let offsets = self.iota(shape, axis)?;
                let start = self.element_at(starts, axis)?;
                let picked = Expr::pick(0, axis, x(1) + x(2));
                value = self.map(&[value, offsets, start], picked, ty.element)?;
            }
        }
        Ok(value)
    }

    /// `value` with `update` written over it from `starts` on, which are clamped so that it fits.
    pub fn update_slice(&mut self, value: Value, update: Value, starts: Value) -> Result<Value> {
        let ty = self.ty(value);
        let part = self.ty(update);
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
        let starts = self.narrow_to_i32(starts)?;
        self.update_axes(value, update, starts, 0)
    }

    /// `update` is shorter than `value` only along the axes from `first` on. An update runs along
    /// one axis, so for several, the slab that the first of them selects is updated in turn.
    fn update_axes(
        &mut self,
        value: Value,
        mut update: Value,
        starts: Value,
        first: usize,
    ) -> Result<Value> {
        let mut slab_shape = self.shape(value);
        let part = self.shape(update);
        let Some(axis) = (first..part.len()).find(|&axis| part[axis] != slab_shape[axis]) else {
            return Ok(update);
        };
        let last_start = (slab_shape[axis] - part[axis]) as i32;
        slab_shape[axis] = part[axis];
        let start = self.element_at(starts, axis)?;
        if slab_shape != part {
            let clamped = self.map_i32(&[starts], x(0).clamp((0..=last_start).into()))?;
            let slab = self.slice_at(value, clamped, &slab_shape)?;
            update = self.update_axes(slab, update, starts, axis + 1)?;
        }
        self.add(
            Op::UpdateSlice { axis },
            &[value, update, start],
            self.ty(value),
        )
    }

    /// What an [`Op::UpdateSlice`] gives, by maps that write every element.
    pub fn select_update(
        &mut self,
        [value, part, start]: [Value; 3],
        axis: usize,
    ) -> Result<Value> {
        let ty = self.ty(value);
        let len = self.shape(part)[axis] as i32;
        let last_start = ty.shape[axis] as i32 - len;
        let positions = self.iota(&ty.shape, axis)?;
        let start = self.reshape(start, [])?;
        let offset = x(0) - x(1).clamp((0..=last_start).into());
        let offsets = self.map_i32(&[positions, start], offset)?;
        let is_inside = Expr::from(0).with(LessEqual, x(2)) * x(2).with(Less, len);
        let updated = is_inside.select(Expr::pick(1, axis, x(2)), x(0));
        self.map(&[value, part, offsets], updated, ty.element)
    }

    /// One element, as a scalar.
    pub fn element_at(&mut self, value: Value, index: usize) -> Result<Value> {
        self.view(value, index, &[], &[])
    }

    /// The indices of the `k` greatest elements of each row.
    pub fn top_k(&mut self, value: Value, k: usize) -> Result<Value> {
        let mut shape = self.shape(value);
        if let Some(len) = shape.last_mut() {
            *len = k;
        }
        self.add(Op::TopK, &[value], TensorType::new(ElementType::I32, shape))
    }

    /// The elements at some indices of each row.
    pub fn pick_from_rows(&mut self, value: Value, indices: Value) -> Result<Value> {
        let last = self.shape(value).len() - 1;
        self.map(
            &[value, indices],
            Expr::pick(0, last, x(1)),
            self.element(value),
        )
    }
}
