//! Cumulative sums and products along one axis.

use super::{Composer, x};
use crate::Result;
use crate::ir::{BinaryOp, Expr, Fold, Op, TensorType, Value};

#[derive(Clone, Copy)]
pub(crate) struct Scan {
    /// Whether each sum leaves out its own element.
    pub is_exclusive: bool,
    /// Whether the sums start from the end of the axis.
    pub is_reversed: bool,
}

impl Composer {
    /// Sums of narrow integers are widened to `i32`.
    pub fn running_sums(&mut self, value: Value, axis: usize, scan: Scan) -> Result<Value> {
        self.running(value, axis, scan, BinaryOp::Add)
    }

    /// The same for `Add` or `Mul`.
    pub fn running(
        &mut self,
        value: Value,
        axis: usize,
        scan: Scan,
        op: BinaryOp,
    ) -> Result<Value> {
        let ty = self.ty(value);
        let reversed: &[usize] = if scan.is_reversed { &[axis] } else { &[] };
        let mut value = self.reverse(value, reversed)?;
        if scan.is_exclusive {
            let mut margins = vec![[0; 2]; ty.shape.len()];
            margins[axis] = [1, 0];
            value = if op == BinaryOp::Mul {
                let one = self.filled(ty.reshaped([]), 1)?;
                self.pad(value, &margins, one)?
            } else {
                self.pad_with_zeros(value, &margins)?
            };
            value = self.part(value, axis, &0.into(), &ty.size(axis))?;
        }
        let results = self.scan(value, axis, x(0).with(op, x(1)))?;
        self.reverse(results, reversed)
    }

    /// Each result of `expr`, which takes the one before it and the next element.
    pub fn scan(&mut self, value: Value, axis: usize, expr: Expr) -> Result<Value> {
        let fold = Fold {
            axis,
            expr,
            scan: true,
            in_order: false,
        };
        let ty = TensorType::new(self.element(value).domain().element(), self.shape(value));
        self.add(Op::Fold(fold), &[value], ty)
    }
}
