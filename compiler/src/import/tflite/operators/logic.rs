//! Comparisons and selection. A `bool` is a `u8` that is 0 or 1.

use crate::Result;
use crate::compose::x;
use crate::import::tflite::layer::Layer;
use crate::ir::{ElementType, Expr, Multiplier, Value};

pub(super) fn compare(layer: &mut Layer<'_, '_>, test: fn(Expr, Expr) -> Expr) -> Result<Value> {
    let ((a, first), (b, second)) = (layer.input(0)?, layer.input(1)?);
    let [left, right] = match first
        .per_tensor()
        .zip(second.per_tensor())
        .filter(|_| first.element.size() < 4)
    {
        None => [x(0), x(1)],
        // Real numbers, with 8 fraction bits.
        Some((first, second)) => {
            let real = |operand, (scale, zero_point): (f32, i32)| {
                Multiplier::nearest(scale.into())
                    .map(|factor| ((x(operand) - zero_point) * 256).rescale(factor))
            };
            [real(0, first)?, real(1, second)?]
        }
    };
    layer.map(&[a, b], test(left, right), ElementType::U8)
}

/// `by_rows` lets a condition with one axis choose along the first.
pub(super) fn select(layer: &mut Layer<'_, '_>, by_rows: bool) -> Result<Value> {
    let ((condition, mask), (chosen, ty), (otherwise, _)) =
        (layer.input(0)?, layer.input(1)?, layer.input(2)?);
    let mut shape = mask.shape;
    if by_rows && shape.len() == 1 {
        shape.resize(ty.shape.len().max(1), 1);
    }
    let condition = layer.reshape(condition, shape)?;
    layer.map(
        &[condition, chosen, otherwise],
        x(0).select(x(1), x(2)),
        ty.element,
    )
}
