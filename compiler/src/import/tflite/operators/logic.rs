//! Comparisons and selection. A `bool` is a `u8` that is 0 or 1.

use crate::Result;
use crate::compose::x;
use crate::import::tflite::context::{OperatorContext, is_quantized};
use crate::ir::{ElementType, Expr, Multiplier, Size, Value};

pub(super) fn compare(
    cx: &mut OperatorContext<'_, '_>,
    test: fn(Expr, Expr) -> Expr,
) -> Result<Value> {
    let (a, a_type) = cx.input(0)?;
    let (b, b_type) = cx.input(1)?;
    // Quantized numbers are compared as real ones, with 8 fraction bits.
    let real = |stored: Expr, (scale, zero_point): (f32, i32)| -> Result<Expr> {
        Ok(((stored - zero_point) * 256).rescale(Multiplier::nearest(scale.into())?))
    };
    let expr = match (a_type.per_tensor(), b_type.per_tensor()) {
        (Some(left), Some(right)) if is_quantized(&a_type) => {
            test(real(x(0), left)?, real(x(1), right)?)
        }
        _ => test(x(0), x(1)),
    };
    cx.map(&[a, b], expr, ElementType::U8)
}

/// A condition with one axis chooses along the first axis of the other inputs.
pub(super) fn select(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let mut shape = cx.input_type(0)?.sizes();
    if shape.len() == 1 {
        let rank = cx.input_type(1)?.shape.len();
        shape.resize(rank.max(1), Size::ONE);
    }
    select_by(cx, shape)
}

/// All three inputs broadcast.
pub(super) fn select_v2(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let shape = cx.input_type(0)?.sizes();
    select_by(cx, shape)
}

fn select_by(cx: &mut OperatorContext<'_, '_>, condition_shape: Vec<Size>) -> Result<Value> {
    let condition = cx.input_value(0)?;
    let (if_true, ty) = cx.input(1)?;
    let if_false = cx.input_value(2)?;
    let condition = cx.reshape(condition, condition_shape)?;
    cx.map(
        &[condition, if_true, if_false],
        x(0).select(x(1), x(2)),
        ty.element,
    )
}
