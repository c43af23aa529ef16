//! Resizes images as TFLite does. Where each pixel reads from is worked out at build time.

use super::{Composer, x};
use crate::Result;
use crate::ir::BinaryOp::{Less, ShiftRounding};
use crate::ir::ElementType::{F32, I16, I32, I64, U8};
use crate::ir::UnaryOp::{ToFloat, ToInt, ToWide};
use crate::ir::{Data, Expr, Scalar, Value};

/// The fraction bits of a position in the integer kernels.
const UNIT: i64 = 1 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

impl Sampling {
    /// The lengths whose ratio is the scale.
    fn spans(self, from: usize, to: usize) -> [usize; 2] {
        if self.align_corners && to > 1 {
            [from - 1, to - 1]
        } else {
            [from, to]
        }
    }

    /// Where the corner or the centre of a pixel of the result is in the input.
    fn position(self, index: usize, from: usize, to: usize) -> f32 {
        let [from, to] = self.spans(from, to);
        (index as f32 + if self.half_pixel_centers { 0.5 } else { 0.0 }) * (from as f32 / to as f32)
    }

    /// The neighbours on both sides, and the distance from the first.
    fn between(self, index: usize, from: usize, to: usize, is_fixed: bool) -> (i64, i64, Scalar) {
        let last = from as i64 - 1;
        if is_fixed {
            let [from, to] = self.spans(from, to).map(|span| span as i64);
            let scale = (UNIT * from + to / 2) / to;
            let at = index as i64 * scale
                + if self.half_pixel_centers {
                    scale / 2 - UNIT / 2
                } else {
                    0
                };
            let below = (at / UNIT).clamp(0, last);
            return (
                below,
                ((at + UNIT - 1) / UNIT).min(last),
                Scalar::Int((at - below * UNIT).min(UNIT) as i32),
            );
        }
        let at = self.position(index, from, to) - if self.half_pixel_centers { 0.5 } else { 0.0 };
        let below = (at.floor() as i64).clamp(0, last);
        (
            below,
            (at.ceil() as i64).min(last),
            Scalar::Float(at - below as f32),
        )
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
        let nearest = |from: usize, to: usize, pitch: usize| {
            let at = (0..to).map(move |index| sampling.position(index, from, to));
            at.map(move |at| {
                ((if sampling.align_corners {
                    at.round()
                } else {
                    at
                } as usize)
                    .min(from - 1)
                    * pitch) as i32
            })
        };
        let (rows, columns) = (
            self.table(nearest(height, size[0], width), 2)?,
            self.table(nearest(width, size[1], 1), 1)?,
        );
        let pixels = self.reshape(value, [images, 1, height * width, channels])?;
        self.map(
            &[pixels, rows, columns],
            Expr::pick(0, 2, x(1) + x(2)),
            self.element(value),
        )
    }

    pub fn resize_bilinear(
        &mut self,
        value: Value,
        size: [usize; 2],
        sampling: Sampling,
    ) -> Result<Value> {
        let ([images, height, width, channels], element) =
            (self.ty(value).dimensions()?, self.element(value));
        let (is_fixed, mut operands) = (
            !matches!(element, F32 | U8),
            vec![self.reshape(value, [images, 1, height * width, channels])?],
        );
        for (from, to, pitch, inner) in [(height, size[0], width as i64, 2), (width, size[1], 1, 1)]
        {
            let places = || (0..to).map(|index| sampling.between(index, from, to, is_fixed));
            operands.push(self.table(places().map(|place| (place.0 * pitch) as i32), inner)?);
            operands.push(self.table(places().map(|place| (place.1 * pitch) as i32), inner)?);
            let (number, shape) = (if is_fixed { I32 } else { F32 }, &[to, 1, 1][..=inner]);
            let distances = Data::from_scalars(number, places().map(|place| place.2));
            operands.push(self.constant(number, shape, distances.bytes())?);
        }
        let widened = |value: Expr| {
            if element == I16 {
                value.apply(ToWide)
            } else {
                value
            }
        };
        let corner = |[down, across]: [usize; 2]| {
            let pixel = Expr::pick(0, 2, x(1 + down) + x(4 + across));
            let one = if is_fixed {
                Expr::from(UNIT as i32)
            } else {
                Expr::from(1.0)
            };
            let weight = |side, distance| {
                widened(if side == 0 {
                    one.clone() - x(distance)
                } else {
                    x(distance)
                })
            };
            (if element == U8 {
                pixel.apply(ToFloat)
            } else {
                widened(pixel)
            }) * weight(down, 3)
                * weight(across, 6)
        };
        let sum = corner([0, 0]) + corner([1, 0]) + corner([0, 1]) + corner([1, 1]);
        let expr = match element {
            F32 => sum,
            U8 => (sum + 0.5).apply(ToInt),
            I16 => {
                let (sums, wide) = (self.map(&operands, sum, I64)?, Scalar::Wide);
                operands = vec![sums];
                let half = x(0)
                    .with(Less, wide(0))
                    .select(wide(-UNIT * UNIT / 2), wide(UNIT * UNIT / 2));
                ((x(0) + half) / wide(UNIT * UNIT)).apply(ToInt)
            }
            _ => sum.with(ShiftRounding, 20),
        };
        self.map(&operands, expr, element)
    }
}
