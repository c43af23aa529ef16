//! Writes updates into a tensor at indices that may arrive at run time.
//!
//! Every form becomes rows of updates, each with the index of one row of the tensor. A loop then
//! writes them in place and in order, so the last of several at one index stays.

use super::integers::{high_half, joined, low_half, wide};
use super::{Composer, StridedAxis, placeholders, x};
use crate::Result;
use crate::error::ensure;
use crate::formulas::wrapped;
use crate::ir::BinaryOp::{Add, Equal, Less, Rem};
use crate::ir::ElementType::{I32, I64};
use crate::ir::UnaryOp::{ToFloat, ToWide};
use crate::ir::{BinaryOp, Domain, ElementType, Expr, Op, Size, Strided, TensorType, Trips, Value};
use crate::limits::table_len;

/// What an update makes of the element that is there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScatterReduction {
    Replace,
    /// An operator of the element and the update. Integers wrap. As in ONNX Runtime, `Min` and `Max`
    /// give the update if either is NaN.
    Combine(BinaryOp),
    /// The mean of the element and all its updates. That of integers is rounded down.
    Mean,
}

impl Composer {
    /// The value with an update at each row of `indices`, which has an index for each of the value's
    /// first axes. The indices are checked, and none counts from the end.
    pub fn scatter_nd(
        &mut self,
        value: Value,
        indices: Value,
        updates: Value,
        reduction: ScatterReduction,
    ) -> Result<Value> {
        let (flat, offsets) = self.flat_indices(value, indices, 0)?;
        let updated = self.scatter_rows(flat, offsets, updates, reduction)?;
        self.reshape(updated, self.sizes(value))
    }

    /// The value with each update at its own position, but for `axis`, where it goes to its index.
    /// The indices broadcast to the updates. They are checked, and none counts from the end.
    pub fn scatter_elements(
        &mut self,
        value: Value,
        axis: usize,
        indices: Value,
        updates: Value,
        reduction: ScatterReduction,
    ) -> Result<Value> {
        let sizes = self.sizes(value);
        let update_sizes = self.sizes(updates);
        let index_sizes = self.sizes(indices);
        let rank = sizes.len();
        ensure!(
            update_sizes.len() == rank && index_sizes.len() == rank,
            "its data, indices and updates differ in their rank"
        );
        let indices = self.checked_indices(indices, &sizes[axis..=axis])?;
        let others = Vec::from_iter((0..rank).filter(|&other| other != axis));
        for &other in &others {
            self.require_at_most(&update_sizes[other], &sizes[other], &|| {
                format!("its updates reach past its data along axis {other}")
            })?;
        }
        let is_covered = |other: &usize| update_sizes[*other] == sizes[*other];
        if update_sizes[axis].is(1)
            && others.iter().all(is_covered)
            && reduction != ScatterReduction::Mean
        {
            return self.update_one_along(value, axis, indices, updates, reduction);
        }

        // The axes along which the index stays the same make a row, which one step writes.
        let is_in_row = |own: &usize| *own != axis && index_sizes[*own].is(1) && is_covered(own);
        let (inner, outer): (Vec<_>, Vec<_>) = (0..rank).partition(is_in_row);
        let outer_sizes = Vec::from_iter(outer.iter().map(|&own| sizes[own].clone()));
        let mut counts = update_sizes.clone();
        for &own in &inner {
            counts[own] = Size::ONE;
        }
        let mut coordinates = Vec::new();
        for &own in &outer {
            coordinates.push(if own == axis {
                indices
            } else {
                self.iota(&counts, own)?
            });
        }
        let offsets = self.row_major_offsets(&coordinates, &outer_sizes)?;
        let offsets = self.broadcast_to(offsets, counts)?;

        let order = [outer, inner].concat();
        let moved = self.transpose(value, &order)?;
        let moved_sizes = self.sizes(moved);
        let width = Size::product(&moved_sizes[outer_sizes.len()..]);
        let flat = self.reshape(moved, sizes![Size::product(&outer_sizes), width])?;
        let updates = self.transpose(updates, &order)?;
        let updated = self.scatter_rows(flat, offsets, updates, reduction)?;
        let updated = self.reshape(updated, moved_sizes)?;
        let mut inverse = vec![0; rank];
        for (place, &own) in order.iter().enumerate() {
            inverse[own] = place;
        }
        self.transpose(updated, &inverse)
    }

    /// With one update for each line along `axis`, none collide, and one map does it all.
    fn update_one_along(
        &mut self,
        value: Value,
        axis: usize,
        indices: Value,
        updates: Value,
        reduction: ScatterReduction,
    ) -> Result<Value> {
        let element = self.element(value);
        let positions = self.iota(self.sizes(value), axis)?;
        let [old, update, index, position] = placeholders();
        let new = match reduction {
            ScatterReduction::Combine(op) => combined(old.clone(), op, update, element),
            _ => update,
        };
        let chosen = index.with(Equal, position).select(new, old);
        self.map(&[value, updates, indices, positions], chosen, element)
    }

    /// Updates the slices of a value along its first axis. `offsets` are `i32`s in any shape, which
    /// the caller has checked, and `updates` has a slice for each, in any shape.
    pub fn scatter_rows(
        &mut self,
        value: Value,
        offsets: Value,
        updates: Value,
        reduction: ScatterReduction,
    ) -> Result<Value> {
        let ty = self.ty(value);
        ensure!(
            self.element(updates) == ty.element,
            "{} cannot update {ty}",
            self.ty(updates)
        );
        let count = self.ty(offsets).element_count();
        let width = ty.unstacked().element_count();
        let rows = Rows {
            whole: self.reshape(value, sizes![ty.size(0), &width])?,
            offsets: self.reshape(offsets, sizes![&count])?,
            updates: self.reinterpreted(updates, &sizes![count, width])?,
        };
        let updated = match reduction {
            ScatterReduction::Replace => self.write_rows(rows, None)?,
            ScatterReduction::Combine(op) => self.write_rows(rows, Some(op))?,
            ScatterReduction::Mean => self.average_rows(rows)?,
        };
        self.reshape(updated, ty.sizes())
    }

    fn write_rows(&mut self, rows: Rows, op: Option<BinaryOp>) -> Result<Value> {
        if let Some(gathered) = self.gather_updated(rows, op)? {
            return Ok(gathered);
        }
        let [count, width] = self.ty(rows.updates).axis_sizes()?;
        if count.is(1) {
            return self.write_row(rows, op);
        }
        let updates = self.reshape(rows.updates, sizes![&count, 1, width])?;
        let mut open = self.open_loop(Trips::forward(count));
        let row = Rows {
            whole: self.carry(&mut open, rows.whole)?,
            updates: self.scan_slices(&mut open, updates)?,
            offsets: self.scan_slices(&mut open, rows.offsets)?,
        };
        open.carried[0].next = self.write_row(row, op)?;
        Ok(self.close_loop(open)?.carried[0])
    }

    fn write_row(&mut self, mut row: Rows, op: Option<BinaryOp>) -> Result<Value> {
        let ty = self.ty(row.whole);
        if let Some(op) = op {
            let new = combined(Expr::pick(0, 0, x(1)), op, x(2), ty.element);
            row.updates = self.map(&[row.whole, row.offsets, row.updates], new, ty.element)?;
        }
        let operands = [row.whole, row.updates, row.offsets];
        self.add(Op::UpdateSlice { axis: 0 }, &operands, ty)
    }

    /// With constant offsets, each row of the result is picked from the tensor or from the updates.
    /// That can be folded, and runs on a GPU.
    fn gather_updated(&mut self, mut rows: Rows, op: Option<BinaryOp>) -> Result<Option<Value>> {
        let len = self.shape(rows.whole)[0];
        if self.ty(rows.whole).size(0).is_ranged() || table_len(len).is_err() {
            return Ok(None);
        }
        let Some(offsets) = self.evaluated(rows.offsets) else {
            return Ok(None);
        };
        let mut sources = Vec::from_iter(0..len as i32);
        for (update, &offset) in (len as i32..).zip(offsets.elements::<i32>()) {
            let earlier = std::mem::replace(&mut sources[offset as usize], update);
            if op.is_some() && earlier != offset {
                return Ok(None);
            }
        }
        if let Some(op) = op {
            let element = self.element(rows.whole);
            let old = self.gather(rows.whole, 0, rows.offsets, 0)?;
            let new = combined(x(0), op, x(1), element);
            rows.updates = self.map(&[old, rows.updates], new, element)?;
        }
        let all = self.concat(&[rows.whole, rows.updates], 0)?;
        let sources = self.table(sources, 0)?;
        self.gather(all, 0, sources, 0).map(Some)
    }

    fn average_rows(&mut self, rows: Rows) -> Result<Value> {
        let one = self.filled(TensorType::new(I32, []), 1)?;
        let [len, count] = [rows.whole, rows.updates].map(|value| self.ty(value).size(0));
        let ones = Rows {
            whole: self.broadcast_to(one, sizes![len, 1])?,
            updates: self.broadcast_to(one, sizes![count, 1])?,
            ..rows
        };
        let counts = self.write_rows(ones, Some(Add))?;
        let element = self.element(rows.whole);
        if element.is_float() {
            let sums = self.write_rows(rows, Some(Add))?;
            let mean = (x(0) / x(1).apply(ToFloat)).for_floats(element.domain());
            return self.map(&[sums, counts], mean, element);
        }

        // The halves of an `i64` are summed apart, so that neither sum can wrap.
        let whole = self.cast(rows.whole, I64)?;
        let updates = self.cast(rows.updates, I64)?;
        let mut sum_of = |half: Expr| {
            let halves = Rows {
                whole: self.map(&[whole], half.clone(), I64)?,
                updates: self.map(&[updates], half, I64)?,
                ..rows
            };
            self.write_rows(halves, Some(Add))
        };
        let operands = [sum_of(high_half(x(0)))?, sum_of(low_half(x(0)))?, counts];
        let [high, low, count] = placeholders();
        let count = count.apply(ToWide);
        let remainder = high.clone().with(Rem, count.clone());
        let is_negative = remainder.clone().with(Less, wide(0));
        let carry = remainder + is_negative.select(count.clone(), wide(0));
        let mean = joined(
            (high - carry.clone()) / count.clone(),
            joined(carry, low) / count,
        );
        let means = self.map(&operands, mean, I64)?;
        self.cast(means, element)
    }

    /// The same elements with an extent of 1 along the axes, other than `kept`, where a view only
    /// repeats them.
    pub fn without_repeats(&mut self, value: Value, kept: usize) -> Result<Value> {
        let origin = self.graph.origin(value);
        let sizes = self.sizes(value);
        let long_sizes =
            |sizes: Vec<Size>| Vec::from_iter(sizes.into_iter().filter(|it| !it.is(1)));
        let is_alike = self.sizes(origin) == long_sizes(sizes.clone());
        let Some(Strided { offset, strides }) = self.graph.view(origin.node).filter(|_| is_alike)
        else {
            return Ok(value);
        };
        let mut axes = vec![StridedAxis::new(1, 0); sizes.len()];
        let long_axes = (0..sizes.len()).filter(|&axis| !sizes[axis].is(1));
        for (axis, stride) in long_axes.zip(strides) {
            if axis == kept || !stride.is(0) {
                axes[axis] = StridedAxis::new(&sizes[axis], stride);
            }
        }
        self.strided(self.graph.first_operand(origin.node), offset, &axes)
    }
}

/// A scatter in its plainest form.
#[derive(Clone, Copy)]
struct Rows {
    /// `[len, width]`
    whole: Value,
    /// `[count]`
    offsets: Value,
    /// `[count, width]`
    updates: Value,
}

fn combined(old: Expr, op: BinaryOp, update: Expr, element: ElementType) -> Expr {
    match element.domain() {
        Domain::Int => wrapped(old.with(op, update), element),
        _ => old.with(op, update),
    }
}
