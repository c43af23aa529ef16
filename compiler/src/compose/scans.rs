//! Walks along one axis.

use super::{Composer, x};
use crate::Result;
use crate::ir::{BinaryOp, Fold, Op, TensorType, Value};

impl Composer {
    /// The first or the last `i32` index of the greatest (`Max`) or the least (`Min`) element. The axis becomes 1.
    pub fn index_of_extreme(
        &mut self,
        value: Value,
        axis: usize,
        op: BinaryOp,
        takes_last: bool,
    ) -> Result<Value> {
        let shape = self.shape(value);
        let operands = [value, self.reduce(value, &[axis], op)?, self.positions(&shape, axis)?];
        let (otherwise, choice) =
            if takes_last { (0, BinaryOp::Max) } else { (shape[axis] as i32 - 1, BinaryOp::Min) };
        let candidates = self.ints(&operands, x(0).with(BinaryOp::Equal, x(1)).select(x(2), otherwise))?;
        self.reduce(candidates, &[axis], choice)
    }

    /// They are as wide as their domain. An exclusive sum leaves out its own element.
    pub fn running_sums(
        &mut self,
        value: Value,
        axis: usize,
        is_exclusive: bool,
        is_reversed: bool,
    ) -> Result<Value> {
        let (ty, reversed) = (self.ty(value), if is_reversed { vec![axis] } else { Vec::new() });
        let mut value = self.reverse(value, &reversed)?;
        if is_exclusive {
            let mut margins = vec![[0; 2]; ty.shape.len()];
            margins[axis] = [1, 0];
            value = self.pad_with_zeros(value, &margins)?;
            value = self.slice(value, axis, 0..ty.shape[axis])?;
        }
        let sums = TensorType::new(ty.element.domain().element(), ty.shape);
        let sums = self.add(Op::Fold(Fold { axis, expr: x(0) + x(1), scan: true }), &[value], sums)?;
        self.reverse(sums, &reversed)
    }
}
