//! Gathers, and other operators whose indices may arrive at run time.

use super::{Composer, placeholders, x};
use crate::error::ensure;
use crate::ir::BinaryOp::{Less, LessEqual};
use crate::ir::{Domain, ElementType, Expr, Op, Shape, Size, TensorType, UnaryOp, Value};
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
    pub fn checked_indices(&mut self, indices: Value, limits: impl Into<Shape>) -> Result<Value> {
        let limits = limits.into().sizes();
        let indices = self.narrow_to_i32(indices)?;
        let bounds = self.extents(&limits)?;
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

    /// `i32`s to compare indices with. A single extent is a scalar.
    pub fn extents(&mut self, extents: &[Size]) -> Result<Value> {
        let table = self.size_tensor(ElementType::I32, [extents.len()], extents.to_vec())?;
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
        let sizes = ty.sizes();
        let index_sizes = &index_type.sizes()[batch_rank..];
        let [_, len, inner] = ty.sizes_around(axis);
        let batches = Size::product(&sizes[..batch_rank]);
        let outer = Size::product(&sizes[batch_rank..axis]);
        let source = self.reshape(value, sizes![&batches, outer, len, inner])?;
        let indices = self.reshape(indices, sizes![batches, 1, Size::product(index_sizes), 1])?;
        let picked = self.map(&[source, indices], Expr::pick(0, 2, x(1)), ty.element)?;
        self.reshape(
            picked,
            [&sizes[..axis], index_sizes, &sizes[axis + 1..]].concat(),
        )
    }

    /// Each row of `indices` has an index for each of the value's first axes.
    pub fn gather_nd(&mut self, value: Value, indices: Value) -> Result<Value> {
        self.gather_nd_in_batches(value, indices, 0)
    }

    /// The same for the axes after the first `batch_rank`, which are shared by both.
    pub fn gather_nd_in_batches(
        &mut self,
        value: Value,
        mut indices: Value,
        batch_rank: usize,
    ) -> Result<Value> {
        ensure!(
            batch_rank == 0 || batch_rank < self.shape(value).len().min(self.shape(indices).len()),
            "its inputs cannot share {batch_rank} axes"
        );
        for (axis, size) in self.sizes(value)[..batch_rank].iter().enumerate() {
            indices = self.with_size(indices, axis, size)?;
        }
        let (flat, offsets) = self.flat_indices(value, indices, batch_rank)?;
        self.gather(flat, batch_rank, offsets, batch_rank)
    }

    /// Merges the axes of a value, from `first` on, that each row of `indices` has an index for.
    /// Returns that, and the checked index along the merged axis for each row.
    pub(super) fn flat_indices(
        &mut self,
        value: Value,
        indices: Value,
        first: usize,
    ) -> Result<(Value, Value)> {
        let sizes = self.sizes(value);
        let (batches, rest) = sizes.split_at(first);
        let index_sizes = self.sizes(indices);
        let (depth, rows) = match index_sizes.split_last() {
            Some((depth, rows)) if !depth.is_ranged() && depth.extent() <= rest.len() => {
                (depth.extent(), rows)
            }
            _ => {
                return Err(Error::new(format!(
                    "indices of the shape {index_sizes:?} do not fit {}",
                    self.ty(value)
                )));
            }
        };
        let (outer, inner) = rest.split_at(depth);
        let indices = self.checked_indices(indices, outer)?;
        let mut columns = Vec::new();
        for column in 0..depth {
            columns.push(self.slice(indices, rows.len(), column..column + 1)?);
        }
        let offsets = self.row_major_offsets(&columns, outer)?;
        let offsets = self.reshape(offsets, rows)?;
        let flat = self.reshape(value, [batches, &[Size::product(outer)], inner].concat())?;
        Ok((flat, offsets))
    }

    /// The numbers of the elements at some `coordinates`, which broadcast, in a tensor of `sizes`.
    pub(super) fn row_major_offsets(
        &mut self,
        coordinates: &[Value],
        sizes: &[Size],
    ) -> Result<Value> {
        let mut offsets = coordinates[0];
        for (&coordinate, size) in coordinates.iter().zip(sizes).skip(1) {
            let size = self.size_scalar(size)?;
            offsets = self.map_i32(&[offsets, size, coordinate], x(0) * x(1) + x(2))?;
        }
        Ok(offsets)
    }

    /// Reverses the first elements along `time_axis`. `lengths` says how many, for each index along
    /// `batch_axis`, and is checked.
    pub fn reverse_sequences(
        &mut self,
        value: Value,
        lengths: Value,
        batch_axis: usize,
        time_axis: usize,
    ) -> Result<Value> {
        let ty = self.ty(value);
        ensure!(
            batch_axis != time_axis,
            "its batch and its time are the same axis"
        );
        ensure!(
            self.shape(lengths) == [ty.shape[batch_axis]]
                && self.element(lengths).integers().is_some(),
            "it needs a length for each of its {} sequences",
            ty.size(batch_axis)
        );
        let lengths = self.with_size(lengths, 0, &ty.size(batch_axis))?;
        let lengths = self.checked_indices(lengths, sizes![ty.size(time_axis) + 1])?;
        let mut column = vec![Size::ONE; ty.shape.len()];
        column[batch_axis] = ty.size(batch_axis);
        let lengths = self.reshape(lengths, column)?;
        let times = self.iota(ty.sizes(), time_axis)?;
        let [time, length] = placeholders();
        let mirrored = length.clone() - 1 - time.clone();
        let source = time.clone().with(Less, length).select(mirrored, time);
        let sources = self.map_i32(&[times, lengths], source)?;
        let picked = Expr::pick(0, time_axis, x(1));
        let reversed = self.map(&[value, sources], picked, ty.element)?;
        self.with_quantization(reversed, ty.without_axis_quantization().quantization)
    }

    /// 0, 1, 2 and so on along `axis` of a shape.
    pub fn iota(&mut self, shape: impl Into<Shape>, axis: usize) -> Result<Value> {
        let sizes = shape.into().sizes();
        self.count_up_to(&sizes[axis], sizes.len() - axis - 1)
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
        self.view(value, index, &[], [])
    }

    /// The indices of the `k` greatest elements of each row.
    pub fn top_k(&mut self, value: Value, k: impl Into<Size>) -> Result<Value> {
        let k = k.into();
        let mut shape = self.sizes(value);
        if let Some(len) = shape.last_mut() {
            if len.is_ranged() || k.is_ranged() {
                self.require_at_least(len, &k)?;
            }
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
