//! Operators that keep each result so far along an axis.

use crate::Result;
use crate::compose::{Scan, placeholders};
use crate::import::numbers::axis;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Equal, Max};
use crate::ir::UnaryOp::{Abs, Exp, Log1p};
use crate::ir::{BinaryOp, Expr};

/// `CumSum` and `CumProd`.
pub(super) fn cumulative(cx: &mut NodeContext<'_, '_>, op: BinaryOp) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let axis = input.value_axis(axis(cx.integer(1)?, input.rank())?);
    let scan = Scan {
        is_exclusive: cx.flag("exclusive", false)?,
        is_reversed: cx.flag("reverse", false)?,
    };
    let results = cx.running(input.value, axis, scan, op)?;
    Ok(input.with_value(cx, results))
}

pub(super) fn log_sum_exp(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let axis = input.value_axis(cx.axis(0, input.rank())?);
    let [so_far, next] = placeholders();
    // Two equal infinities would have a distance of NaN.
    let is_tie = so_far.clone().with(Equal, next.clone());
    let distance = is_tie.select(0.0, (so_far.clone() - next.clone()).apply(Abs));
    let sum = so_far.with(Max, next) + (Expr::from(0.0) - distance).apply(Exp).apply(Log1p);
    let sum = sum.for_floats(input.dtype.element()?.domain());
    let results = cx.scan(input.value, axis, sum)?;
    Ok(input.with_value(cx, results))
}
