//! Walks along one axis.

use super::{Composer, x};
use crate::Result;
use crate::ir::{Fold, Op, TensorType, Value};

impl Composer {
    /// They are as wide as their domain. An exclusive sum leaves out its own element.
    pub fn running_sums(
        &mut self,
        value: Value,
        axis: usize,
        is_exclusive: bool,
        is_reversed: bool,
    ) -> Result<Value> {
        let (ty, reversed) = (
            self.ty(value),
            if is_reversed { vec![axis] } else { Vec::new() },
        );
        let mut value = self.reverse(value, &reversed)?;
        if is_exclusive {
            let mut margins = vec![[0; 2]; ty.shape.len()];
            margins[axis] = [1, 0];
            value = self.pad_with_zeros(value, &margins)?;
            value = self.slice(value, axis, 0..ty.shape[axis])?;
        }
        let sums = TensorType::new(ty.element.domain().element(), ty.shape);
        let scan = Fold {
            axis,
            expr: x(0) + x(1),
            scan: true,
            in_order: false,
        };
        let sums = self.add(Op::Fold(scan), &[value], sums)?;
        self.reverse(sums, &reversed)
    }
}
