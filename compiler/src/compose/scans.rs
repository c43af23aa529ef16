//! Cumulative sums along one axis.

use super::{Composer, x};
use crate::Result;
use crate::ir::{Fold, Op, TensorType, Value};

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
        let ty = self.ty(value);
        let reversed: &[usize] = if scan.is_reversed { &[axis] } else { &[] };
        let mut value = self.reverse(value, reversed)?;
        if scan.is_exclusive {
            let mut margins = vec![[0; 2]; ty.shape.len()];
            margins[axis] = [1, 0];
            value = self.pad_with_zeros(value, &margins)?;
            value = self.part(value, axis, &0.into(), &ty.size(axis))?;
        }
        let fold = Fold {
            axis,
            expr: x(0) + x(1),
            scan: true,
            in_order: false,
        };
        let ty = TensorType::new(ty.element.domain().element(), ty.shape);
        let sums = self.add(Op::Fold(fold), &[value], ty)?;
        self.reverse(sums, reversed)
    }
}
