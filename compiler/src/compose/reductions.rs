//! Combines the elements along some axes. Those axes stay, with an extent of 1.

use super::{Composer, Nan, x};
use crate::Result;
use crate::ir::{
    BinaryOp, Data, Domain, ElementType, Expr, Fold, Op, Scalar, Size, TensorType, UnaryOp, Value,
};

/// The longest sum that is added up in order. A longer one could drift by more than 3e-5.
const MAX_IN_ORDER: usize = 1024;

#[derive(PartialEq)]
enum FoldOrder {
    Any,
    /// Row after row, if the axes are not the innermost and are short enough.
    RowByRow,
}

impl Composer {
    /// Folds some axes at once, in row-major order.
    pub fn fold(
        &mut self,
        value: Value,
        axes: &[usize],
        expr: Expr,
        element: ElementType,
    ) -> Result<Value> {
        self.fold_in(FoldOrder::Any, value, axes, expr, element)
    }

    /// A sum of floats that follows the runtimes' rounding where they add up row after row. A model
    /// can magnify the difference from the exact sum past the tolerance, as a variance does.
    pub fn column_sum(&mut self, value: Value, axes: &[usize]) -> Result<Value> {
        self.fold_in(
            FoldOrder::RowByRow,
            value,
            axes,
            x(0) + x(1),
            ElementType::F32,
        )
    }

    /// Transposes the value to `[outer, folded, inner]`, and folds the middle axis.
    fn fold_in(
        &mut self,
        order: FoldOrder,
        value: Value,
        axes: &[usize],
        expr: Expr,
        element: ElementType,
    ) -> Result<Value> {
        let mut shape = self.sizes(value);
        let mut folded = Vec::new();
        let mut kept = Vec::new();
        let mut units = Vec::new();
        for (axis, extent) in shape.iter().enumerate() {
            if extent.is(1) {
                units.push(axis);
            } else if axes.contains(&axis) {
                folded.push(axis);
            } else {
                kept.push(axis);
            }
        }
        let split = kept.partition_point(|axis| folded.last().is_none_or(|last| axis < last));
        let (outer_axes, inner_axes) = kept.split_at(split);
        let count = |axes: &[usize]| Size::product(axes.iter().map(|&axis| &shape[axis]));
        let outer = count(outer_axes);
        let len = count(&folded);
        let inner = count(inner_axes);

        let permutation = [outer_axes, &folded, inner_axes, &units].concat();
        let transposed = self.transpose(value, &permutation)?;
        let blocks = self.reshape(transposed, sizes![&outer, &len, &inner])?;
        let blocks = self.never_empty(blocks, &expr)?;
        let fold = Fold {
            axis: 1,
            expr,
            scan: false,
            in_order: order == FoldOrder::RowByRow
                && inner.extent() > 1
                && len.extent() <= MAX_IN_ORDER,
        };
        let ty = TensorType::new(element, sizes![outer, 1, inner]);
        let result = self.add(Op::Fold(fold), &[blocks], ty)?;
        for axis in folded {
            shape[axis] = Size::ONE;
        }
        self.reshape(result, shape)
    }

    /// If the middle of three axes may have no elements, puts one there that changes no fold by `expr`.
    fn never_empty(&mut self, blocks: Value, expr: &Expr) -> Result<Value> {
        let ty = self.ty(blocks);
        let is_filled = Size::ONE.is_at_most(&ty.size(1));
        match neutral(expr, ty.element).filter(|_| !is_filled) {
            Some(number) => {
                let data = Data::from_scalars(ty.element, std::iter::once(number));
                let fill = self.add(Op::Constant(data), &[], ty.reshaped([]))?;
                self.pad(blocks, &[[0, 0], [1, 0], [0, 0]], fill)
            }
            None => Ok(blocks),
        }
    }

    /// Sums and products of narrow integers are widened to `i32`.
    pub fn reduce(&mut self, value: Value, axes: &[usize], op: BinaryOp) -> Result<Value> {
        let element = match op {
            BinaryOp::Min | BinaryOp::Max => self.element(value),
            _ => self.element(value).domain().element(),
        };
        self.fold(value, axes, x(0).with(op, x(1)), element)
    }

    /// Floats divided by a size, or by 1 where that is 0.
    pub fn divided(&mut self, value: Value, count: &Size) -> Result<Value> {
        let element = self.element(value).domain().element();
        match count.fixed() {
            Some(count) => self.map(
                &[value],
                x(0) / Scalar::integer(element.domain(), count),
                element,
            ),
            None => {
                let count = self.size_scalar(&count.most(&Size::ONE))?;
                let quotient = x(0) / x(1).apply(UnaryOp::ToFloat);
                self.map(
                    &[value, count],
                    quotient.for_floats(element.domain()),
                    element,
                )
            }
        }
    }

    /// Reduces the last axis.
    pub fn reduce_rows(&mut self, value: Value, op: BinaryOp) -> Result<Value> {
        let last = self.shape(value).len().saturating_sub(1);
        self.reduce(value, &[last], op)
    }
}

/// The result of a sum, a product, a minimum or a maximum of no elements.
fn neutral(expr: &Expr, element: ElementType) -> Option<Scalar> {
    let is = |op| *expr == x(0).with(op, x(1)) || *expr == Nan::Kept.extreme(op, element);
    let numbers = [
        (BinaryOp::Add, 0.0),
        (BinaryOp::Mul, 1.0),
        (BinaryOp::Min, f64::INFINITY),
        (BinaryOp::Max, f64::NEG_INFINITY),
    ];
    let (_, number) = numbers.into_iter().find(|&(op, _)| is(op))?;
    Some(match element.domain() {
        Domain::Float => Scalar::Float(number as f32),
        Domain::Double => Scalar::Double(number),
        Domain::Int => Scalar::Int(number as i32),
        Domain::Wide => Scalar::Wide(number as i64),
    })
}
