//! `NON_MAX_SUPPRESSION_V4` and `NON_MAX_SUPPRESSION_V5`. Their lists have a fixed length, and end
//! in zeros.

use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::{Add, Less, LessEqual, Max, Min, Rem};
use crate::ir::ElementType::I32;
use crate::ir::{Expr, Op, TensorType};
use crate::{Error, Result};

fn constant_float(cx: &mut OperatorContext<'_, '_>, position: usize) -> Result<f32> {
    let value = cx.input_value(position)?;
    match cx.evaluated(value).as_ref().map(|data| data.elements()) {
        Some(&[number]) => Ok(number),
        _ => Err(Error::unsupported(format!(
            "its input {position} must be one constant number"
        ))),
    }
}

/// The indices of the boxes that are kept, in version 5 their scores, and their number.
pub(super) fn non_max_suppression(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let (boxes, boxes_type) = cx.input(0)?;
    let (scores, scores_type) = cx.input(1)?;
    let [len] = scores_type.dimensions()?;
    ensure!(
        boxes_type.shape == [len, 4],
        "{boxes_type} are no boxes for {scores_type}"
    );
    let max_kept = count(cx.integer(2)?)?;
    let overlap = constant_float(cx, 3)?;
    ensure_supported!(overlap > 0.0, "its threshold for overlaps must be above 0");
    let least_score = cx.input_value(4)?;
    let has_scores = cx.operator.inputs.len() > 5;
    ensure_supported!(
        !has_scores || constant_float(cx, 5)? == 0.0,
        "soft suppression is not implemented"
    );

    // Either corner of a box may come first.
    let sides = cx.table(0..4, 0)?;
    let [near, far] = [0, 2].map(|corner| Expr::pick(0, 1, x(1).with(Rem, 2) + corner));
    let side = x(1)
        .with(Less, 2)
        .select(near.clone().with(Min, far.clone()), near.with(Max, far));
    let boxes = cx.map_f32(&[boxes, sides], side)?;
    let scores = cx.reshape(scores, [1, len])?;
    let least_score = cx.reshape(least_score, [])?;
    let order = cx.top_k(scores, len)?;
    let is_candidate = x(2).with(Less, Expr::pick(0, 1, x(1)));
    let candidates = cx.map_i32(&[scores, order, least_score], is_candidate.select(x(1), -1))?;
    // An overlap that equals the threshold suppresses too.
    let suppress = Op::Suppress {
        overlap: overlap.next_down(),
    };
    let kept = cx.add(
        suppress,
        &[boxes, candidates],
        TensorType::new(I32, [1, max_kept]),
    )?;

    let mut outputs = vec![cx.map_i32(&[kept], x(0).with(Max, 0))?];
    let is_kept = Expr::from(0).with(LessEqual, x(0));
    if has_scores {
        let score = is_kept.clone().select(Expr::pick(1, 1, x(0)), 0.0);
        outputs.push(cx.map_f32(&[kept, scores], score)?);
    }
    for list in &mut outputs {
        *list = cx.reshape(*list, [max_kept])?;
    }
    let ones = cx.map_i32(&[kept], is_kept)?;
    let total = cx.reduce_rows(ones, Add)?;
    outputs.push(cx.reshape(total, [])?);
    Ok(outputs.into_iter().map(Contents::Value).collect())
}
