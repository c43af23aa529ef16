//! Shifts of integers.

use super::arithmetic::alike;
use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Less, LessEqual, ShiftLeft, ShiftRight};

/// A distance that is negative or past the type's bits shifts every bit out.
pub(super) fn shift(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let direction = cx.choice("direction", &["", "LEFT", "RIGHT"])?;
    ensure!(!direction.is_empty(), "it has no direction");
    let bits = 8 * cx.binding(0)?.dtype().element()?.size() as i32;
    alike::<2>(cx, |number| {
        let is_within = number(0).with(LessEqual, x(1)) * x(1).with(Less, number(bits));
        match direction {
            "LEFT" => is_within.select(x(0).with(ShiftLeft, x(1)), number(0)),
            _ => x(0).with(ShiftRight, is_within.select(x(1), number(bits))),
        }
    })
}
