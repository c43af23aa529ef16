//! Maxima, minima and clamps. The formats differ in how these treat NaN.

use super::{Composer, x};
use crate::Result;
use crate::formulas::candidate_index;
use crate::ir::BinaryOp::{Max, Min, Rem};
use crate::ir::{BinaryOp, Bounds, ElementType, Expr, Op, Value};

/// What becomes of a maximum or a minimum if one of its floats is NaN.
#[derive(Clone, Copy)]
pub(crate) enum Nan {
    /// The result is NaN.
    Kept,
    /// NaN is ignored, unless every element is NaN.
    Skipped,
}

/// Which index wins among equal elements.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tie {
    First,
    Last,
}

impl Nan {
    /// The `Max` or `Min` of `x0` and `x1`, which are `element`s.
    pub fn extreme(self, op: BinaryOp, element: ElementType) -> Expr {
        match self {
            _ if !element.is_float() => x(0).with(op, x(1)),
            Self::Kept => x(0).keeping_nan(op, x(1)),
            Self::Skipped => x(0).skipping_nan(op, x(1)),
        }
    }
}

impl Composer {
    /// The `Max` or `Min` along some axes, which become 1.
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

    /// The `i32` index of the `Max` or `Min` along an axis, which becomes 1.
    ///
    /// The reference runtimes start at index 0 and move on if a comparison holds. None holds with a
    /// NaN, so a NaN at index 0 wins and any other loses.
    pub fn index_of_extreme(
        &mut self,
        value: Value,
        axis: usize,
        op: BinaryOp,
        tie: Tie,
    ) -> Result<Value> {
        self.require_at_least(&self.ty(value).size(axis), 1)?;
        let shape = self.shape(value);
        let len = shape[axis] as i32;
        let is_float = self.element(value).is_float();
        let operands = [
            value,
            self.extreme(value, &[axis], op, Nan::Skipped)?,
            self.iota(self.sizes(value), axis)?,
        ];

        // Each element gives a candidate index, and `choice` picks among them. The candidate `len`
        // stands for index 0.
        let (choice, losing, winning) = match tie {
            Tie::First => (Min, len - 1, 0),
            Tie::Last => (Max, 0, len),
        };
        let candidate = candidate_index(is_float, losing, winning);
        let candidates = self.map_i32(&operands, candidate)?;
        let chosen = self.reduce(candidates, &[axis], choice)?;
        if is_float && tie == Tie::Last {
            self.map_i32(&[chosen], x(0).with(Rem, len))
        } else {
            Ok(chosen)
        }
    }

    /// Clamps the stored numbers, and keeps their type.
    pub fn clamp(&mut self, value: Value, bounds: Bounds) -> Result<Value> {
        if bounds == Bounds::NONE {
            return Ok(value);
        }
        self.add(Op::Map(x(0).clamp(bounds)), &[value], self.ty(value))
    }

    /// Changes the product, pool or map that computes `value` so that it gives the largest finite
    /// float in place of an infinity. It does nothing if the value already has a reader.
    pub fn clamp_to_finite(&mut self, value: Value) {
        let id = value.node;
        let is_unread =
            self.element(value) == ElementType::F32 && self.graph.uses(value).next().is_none();
        if is_unread && let Some(op) = self.graph.node(id).op.clamped(Bounds::FINITE) {
            self.graph.replace(id, op, &self.graph.operands(id));
        }
    }
}
