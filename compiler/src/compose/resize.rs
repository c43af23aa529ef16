//! Resizes images as TFLite does. Which pixels each result reads is worked out at build time.

use super::{Composer, column_shape, placeholders, x};
use crate::Result;
use crate::ir::BinaryOp::{Less, ShiftRounding};
use crate::ir::ElementType::{F32, I16, I32, I64, U8};
use crate::ir::UnaryOp::{ToFloat, ToInt, ToWide};
use crate::ir::{Data, ElementType, Expr, Scalar, Value};

/// One pixel in the fixed-point positions of the integer kernels, which have 10 fraction bits.
const ONE: i64 = 1 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

/// The rows or the columns of a resize.
#[derive(Clone, Copy)]
struct ResizedAxis {
    sampling: Sampling,
    from: usize,
    to: usize,
    /// How many pixels of the input one step along the axis skips.
    stride: usize,
    /// How many axes of the result come after it.
    inner: usize,
}

/// The input pixels on both sides of a position.
struct Neighbors {
    before: i64,
    after: i64,
    /// From `before` to the position.
    distance: Scalar,
}

impl ResizedAxis {
    fn rows_and_columns(
        sampling: Sampling,
        [height, width]: [usize; 2],
        size: [usize; 2],
    ) -> [Self; 2] {
        [
            Self {
                sampling,
                from: height,
                to: size[0],
                stride: width,
                inner: 2,
            },
            Self {
                sampling,
                from: width,
                to: size[1],
                stride: 1,
                inner: 1,
            },
        ]
    }

    /// The lengths in the input and in the result whose ratio is the scale.
    fn spans(self) -> [usize; 2] {
        if self.sampling.align_corners && self.to > 1 {
            [self.from - 1, self.to - 1]
        } else {
            [self.from, self.to]
        }
    }

    fn half_pixel(self) -> f32 {
        if self.sampling.half_pixel_centers {
            0.5
        } else {
            0.0
        }
    }

    /// Where the corner or the center of a pixel of the result is in the input.
    fn position(self, index: usize) -> f32 {
        let [from, to] = self.spans();
        (index as f32 + self.half_pixel()) * (from as f32 / to as f32)
    }

    fn nearest_offset(self, index: usize) -> i32 {
        let mut position = self.position(index);
        if self.sampling.align_corners {
            position = position.round();
        }
        ((position as usize).min(self.from - 1) * self.stride) as i32
    }

    fn float_neighbors(self, index: usize) -> Neighbors {
        let last = self.from as i64 - 1;
        let position = self.position(index) - self.half_pixel();
        let before = (position.floor() as i64).clamp(0, last);
        Neighbors {
            before,
            after: (position.ceil() as i64).min(last),
            distance: Scalar::Float(position - before as f32),
        }
    }

    fn fixed_point_neighbors(self, index: usize) -> Neighbors {
        let last = self.from as i64 - 1;
        let [from, to] = self.spans().map(|span| span as i64);
        let scale = (ONE * from + to / 2) / to;
        let mut position = index as i64 * scale;
        if self.sampling.half_pixel_centers {
            position += scale / 2 - ONE / 2;
        }
        let before = (position / ONE).clamp(0, last);
        Neighbors {
            before,
            after: ((position + ONE - 1) / ONE).min(last),
            distance: Scalar::Int((position - before * ONE).min(ONE) as i32),
        }
    }
}

impl Composer {
    pub fn resize_nearest(
        &mut self,
        value: Value,
        size: [usize; 2],
        sampling: Sampling,
    ) -> Result<Value> {
        let [images, height, width, channels] = self.ty(value).dimensions()?;
        let [rows, columns] = ResizedAxis::rows_and_columns(sampling, [height, width], size);
        let mut offsets = |axis: ResizedAxis| {
            self.table(
                (0..axis.to).map(|index| axis.nearest_offset(index)),
                axis.inner,
            )
        };
        let rows = offsets(rows)?;
        let columns = offsets(columns)?;
        let pixels = self.reshape(value, [images, 1, height * width, channels])?;
        let picked = Expr::pick(0, 2, x(1) + x(2));
        self.map(&[pixels, rows, columns], picked, self.element(value))
    }

    pub fn resize_bilinear(
        &mut self,
        value: Value,
        size: [usize; 2],
        sampling: Sampling,
    ) -> Result<Value> {
        let [images, height, width, channels] = self.ty(value).dimensions()?;
        let element = self.element(value);
        let mut operands = vec![self.reshape(value, [images, 1, height * width, channels])?];
        for axis in ResizedAxis::rows_and_columns(sampling, [height, width], size) {
            operands.extend(self.neighbor_tables(axis, element)?);
        }
        let sum = bilinear_sum(element);
        match element {
            F32 => self.map(&operands, sum, F32),
            U8 => self.map(&operands, (sum + 0.5).apply(ToInt), U8),
            I16 => {
                let sums = self.map(&operands, sum, I64)?;
                let half = ONE * ONE / 2;
                let is_negative = x(0).with(Less, Scalar::Wide(0));
                let rounding = is_negative.select(Scalar::Wide(-half), Scalar::Wide(half));
                let rounded = (x(0) + rounding) / Scalar::Wide(ONE * ONE);
                self.map(&[sums], rounded.apply(ToInt), I16)
            }
            _ => self.map(&operands, sum.with(ShiftRounding, 20), element),
        }
    }

    /// For each index of the result: the offsets of both neighbors, and the distance from the
    /// first.
    fn neighbor_tables(&mut self, axis: ResizedAxis, element: ElementType) -> Result<[Value; 3]> {
        let neighbors = || {
            (0..axis.to).map(move |index| {
                if uses_floats(element) {
                    axis.float_neighbors(index)
                } else {
                    axis.fixed_point_neighbors(index)
                }
            })
        };
        let offset = |index: i64| (index * axis.stride as i64) as i32;
        let before = self.table(neighbors().map(|pair| offset(pair.before)), axis.inner)?;
        let after = self.table(neighbors().map(|pair| offset(pair.after)), axis.inner)?;
        let distance_type = if uses_floats(element) { F32 } else { I32 };
        let distances = Data::from_scalars(distance_type, neighbors().map(|pair| pair.distance));
        let shape = column_shape(axis.to, axis.inner);
        let distances = self.constant(distance_type, &shape, distances.bytes())?;
        Ok([before, after, distances])
    }
}

/// Whether TFLite interpolates this type in floats, rather than in fixed point.
fn uses_floats(element: ElementType) -> bool {
    matches!(element, F32 | U8)
}

/// The weighted sum of four pixels. The operands are the pixels, and the neighbor tables of the
/// rows and of the columns.
fn bilinear_sum(element: ElementType) -> Expr {
    let [_pixels, top, bottom, dy, left, right, dx] = placeholders();
    let widened = |number: Expr| {
        if element == I16 {
            number.apply(ToWide)
        } else {
            number
        }
    };
    let one = if uses_floats(element) {
        Expr::from(1.0)
    } else {
        Expr::from(ONE as i32)
    };
    let top = (top, widened(one.clone() - dy.clone()));
    let bottom = (bottom, widened(dy));
    let left = (left, widened(one - dx.clone()));
    let right = (right, widened(dx));
    let corner = |row: &(Expr, Expr), column: &(Expr, Expr)| {
        let (row_offset, row_weight) = row.clone();
        let (column_offset, column_weight) = column.clone();
        let pixel = Expr::pick(0, 2, row_offset + column_offset);
        let pixel = if element == U8 {
            pixel.apply(ToFloat)
        } else {
            widened(pixel)
        };
        pixel * row_weight * column_weight
    };
    corner(&top, &left) + corner(&bottom, &left) + corner(&top, &right) + corner(&bottom, &right)
}
