//! Resizes images as TFLite does. Tables say which pixels each result reads. They are constants
//! unless a size is ranged.

use super::{Composer, placeholders, x};
use crate::Result;
use crate::formulas::resize::{ONE, bilinear, uses_floats};
use crate::ir::BinaryOp::{Less, Max, Min};
use crate::ir::ElementType::{F32, I16, I32, I64};
use crate::ir::UnaryOp::{Ceil, Floor, Round, ToFloat, ToInt, ToWide};
use crate::ir::{ElementType, Expr, Scalar, Size, Value};

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

/// The operands of a table's formula, all `i32`.
struct Axis {
    /// Of a pixel of the result.
    index: Expr,
    from: Expr,
    to: Expr,
    /// How many pixels of the input one step along the axis skips.
    stride: Expr,
    sampling: Sampling,
}

impl Axis {
    fn new(sampling: Sampling) -> Self {
        let [index, from, to, stride] = placeholders();
        Self {
            index,
            from,
            to,
            stride,
            sampling,
        }
    }

    /// The lengths in the input and in the result whose ratio is the scale.
    fn spans(&self) -> [Expr; 2] {
        let lengths = [self.from.clone(), self.to.clone()];
        if !self.sampling.align_corners {
            return lengths;
        }
        lengths.map(|length| length - Expr::from(1).with(Less, self.to.clone()))
    }

    fn half_pixel(&self) -> f32 {
        if self.sampling.half_pixel_centers {
            0.5
        } else {
            0.0
        }
    }

    /// Where the corner or the center of a pixel of the result is in the input.
    fn position(&self) -> Expr {
        let [from, to] = self.spans().map(|span| span.apply(ToFloat));
        (self.index.clone().apply(ToFloat) + self.half_pixel()) * (from / to)
    }

    /// The nearest index that the input has.
    fn inside(&self, pixel: Expr) -> Expr {
        pixel
            .apply(ToInt)
            .with(Min, self.from.clone() - 1)
            .with(Max, 0)
    }

    fn nearest_offset(&self) -> Expr {
        let mut position = self.position();
        if self.sampling.align_corners {
            position = position.apply(Round);
        }
        self.inside(position) * self.stride.clone()
    }

    /// The input pixels on both sides of a position, and its distance from the first.
    fn float_neighbors(&self) -> [Expr; 3] {
        let position = || self.position() - self.half_pixel();
        let before = self.inside(position().apply(Floor));
        let after = self.inside(position().apply(Ceil));
        [before.clone(), after, position() - before.apply(ToFloat)]
    }

    fn fixed_point_neighbors(&self) -> [Expr; 3] {
        let wide = Scalar::Wide;
        let [from, to] = self.spans().map(|span| span.apply(ToWide));
        let scale = (from * wide(ONE) + to.clone() / wide(2)) / to;
        let mut position = self.index.clone().apply(ToWide) * scale.clone();
        if self.sampling.half_pixel_centers {
            position = position + scale / wide(2) - wide(ONE / 2);
        }
        let before = self.inside(position.clone() / wide(ONE));
        let after = self.inside((position.clone() + wide(ONE - 1)) / wide(ONE));
        let distance = position - before.clone().apply(ToWide) * wide(ONE);
        [before, after, distance.with(Min, wide(ONE)).apply(ToInt)]
    }
}

/// Images as one row of pixels, and the operands of the tables for their rows and columns.
struct Layout {
    pixels: Value,
    axes: [[Value; 4]; 2],
}

impl Composer {
    fn resize_layout(&mut self, value: Value, [rows, columns]: &[Size; 2]) -> Result<Layout> {
        let [images, height, width, channels] = self.ty(value).axis_sizes()?;
        let mut operands = |from, to, stride, inner| -> Result<_> {
            Ok([
                self.count_up_to(to, inner)?,
                self.size_scalar(from)?,
                self.size_scalar(to)?,
                self.size_scalar(stride)?,
            ])
        };
        let one = Size::ONE;
        let axes = [
            operands(&height, rows, &width, 2)?,
            operands(&width, columns, &one, 1)?,
        ];
        let pixels = self.reshape(value, sizes![images, 1, height * width, channels])?;
        Ok(Layout { pixels, axes })
    }

    fn resize_table(
        &mut self,
        axis: &[Value; 4],
        formula: Expr,
        element: ElementType,
    ) -> Result<Value> {
        let table = self.map(axis, formula, element)?;
        self.fold_to_constant(table)
    }

    pub fn resize_nearest(
        &mut self,
        value: Value,
        size: [Size; 2],
        sampling: Sampling,
    ) -> Result<Value> {
        let Layout { pixels, axes } = self.resize_layout(value, &size)?;
        let mut operands = vec![pixels];
        for axis in &axes {
            operands.push(self.resize_table(axis, Axis::new(sampling).nearest_offset(), I32)?);
        }
        self.map(
            &operands,
            Expr::pick(0, 2, x(1) + x(2)),
            self.element(value),
        )
    }

    pub fn resize_bilinear(
        &mut self,
        value: Value,
        size: [Size; 2],
        sampling: Sampling,
    ) -> Result<Value> {
        let Layout { pixels, axes } = self.resize_layout(value, &size)?;
        let element = self.element(value);
        let formulas = Axis::new(sampling);
        let ([before, after, distance], distance_type) = if uses_floats(element) {
            (formulas.float_neighbors(), F32)
        } else {
            (formulas.fixed_point_neighbors(), I32)
        };
        let mut operands = vec![pixels];
        for axis in &axes {
            for neighbor in [&before, &after] {
                operands.push(self.resize_table(
                    axis,
                    neighbor.clone() * formulas.stride.clone(),
                    I32,
                )?);
            }
            operands.push(self.resize_table(axis, distance.clone(), distance_type)?);
        }
        if element != I16 {
            return self.map(&operands, bilinear(element), element);
        }
        let sums = self.map(&operands, bilinear(element), I64)?;
        let half = ONE * ONE / 2;
        let is_negative = x(0).with(Less, Scalar::Wide(0));
        let rounding = is_negative.select(Scalar::Wide(-half), Scalar::Wide(half));
        let rounded = (x(0) + rounding) / Scalar::Wide(ONE * ONE);
        self.map(&[sums], rounded.apply(ToInt), I16)
    }
}
