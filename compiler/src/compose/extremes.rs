//! The greatest and the least of some numbers, where the formats differ over NaN.

use super::{Composer, x};
use crate::Result;
use crate::ir::BinaryOp::{Equal, Max, Min, Rem};
use crate::ir::{BinaryOp, Bounds, ElementType, Expr, Value};

/// What becomes of a maximum or a minimum if one of its floats is NaN.
#[derive(Clone, Copy)]
pub(crate) enum Nan {
    /// The result is NaN.
    Kept,
    /// It is passed over, unless there is no number.
    Skipped,
}

impl Nan {
    /// The `Max` or `Min` of `x0` and `x1`, which are `element`s.
    pub fn extreme(self, op: BinaryOp, element: ElementType) -> Expr {
        match self {
            _ if element != ElementType::F32 => x(0).with(op, x(1)),
            Self::Kept => x(0).keeping_nan(op, x(1)),
            Self::Skipped => x(0).skipping_nan(op, x(1)),
        }
    }
}

impl Composer {
    /// The greatest (`Max`) or the least (`Min`) element along some axes, which become 1.
    pub fn extreme(
        &mut self,
        value: Value,
        axes: &[usize],
        op: BinaryOp,
        nan: Nan,
    ) -> Result<Value> {
        let element = self.element(value);
        self.fold(value, axes, nan.extreme(op, element), element)
    }

    /// The first or the last `i32` index of the greatest (`Max`) or the least (`Min`) element. The axis becomes 1.
    ///
    /// The references start at index 0 and move on if a comparison holds. None holds with a NaN, so one at index 0
    /// wins and any other loses.
    pub fn index_of_extreme(
        &mut self,
        value: Value,
        axis: usize,
        op: BinaryOp,
        takes_last: bool,
    ) -> Result<Value> {
        let shape = self.shape(value);
        let len = shape[axis] as i32;
        let is_float = self.element(value) == ElementType::F32;
        let extreme = self.extreme(value, &[axis], op, Nan::Skipped)?;
        let positions = self.positions(&shape, axis)?;

        // Each element offers an index, and `choice` picks among them. An offer of `len` stands for index 0.
        let (choice, losing, winning) = if takes_last {
            (Max, 0, len)
        } else {
            (Min, len - 1, 0)
        };
        let mut offer = x(0).with(Equal, x(1)).select(x(2), losing);
        if is_float {
            offer = x(0).is_number().select(offer, x(2).select(losing, winning));
        }
        let offers = self.ints(&[value, extreme, positions], offer)?;
        let chosen = self.reduce(offers, &[axis], choice)?;
        if is_float && takes_last {
            self.ints(&[chosen], x(0).with(Rem, len))
        } else {
            Ok(chosen)
        }
    }

    /// Has a layer, a pool or a map of floats that nothing reads yet give the largest float for an infinity.
    pub fn saturate(&mut self, value: Value) {
        let id = value.node;
        let is_unread =
            self.element(value) == ElementType::F32 && self.graph.uses(value).next().is_none();
        if is_unread && let Some(op) = self.graph.node(id).op.clamped(Bounds::FINITE) {
            self.graph.replace(id, op, &self.graph.operands(id));
        }
    }
}
