//! `NonMaxSuppression`.

use crate::Result;
use crate::compose::{placeholders, x};
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{LessEqual, Max, Min, Rem};
use crate::ir::ElementType::{F32, I32, I64, U8};
use crate::ir::{Expr, Op, TensorType, Value};

// The positions of the inputs.
const BOXES: usize = 0;
const SCORES: usize = 1;
const MAX_PER_CLASS: usize = 2;
const IOU_THRESHOLD: usize = 3;
const SCORE_THRESHOLD: usize = 4;

/// A row for each box that is kept: its image, its class and its index.
pub(super) fn non_max_suppression(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let boxes = corners(cx)?;
    let scores = cx.input(SCORES)?.file_order_value(cx)?;
    let [images, classes, count] = cx.ty(scores).axis_sizes()?;
    let boxes = cx.with_size(boxes, 0, &images)?;
    let boxes = cx.with_size(boxes, 1, &count)?;
    let overlap = overlap(cx)?;
    let threshold = number(cx, SCORE_THRESHOLD, DataType::F32)?;

    let none = Ok(vec![Binding::empty(DataType::I64, vec![0, 3])]);
    let Some(limit) = number(cx, MAX_PER_CLASS, DataType::I64)? else {
        return none;
    };
    let limit = cx.narrow_to_i32(limit)?;
    let known_limit = cx
        .evaluated(limit)
        .map_or(i32::MAX, |data| data.elements()[0]);
    let Ok(known_limit @ 1..) = usize::try_from(known_limit) else {
        return none;
    };
    let row_len = count.extent().min(known_limit);
    let operands = Vec::from_iter([boxes, scores, limit, overlap].into_iter().chain(threshold));
    let rows = cx.add(
        Op::SelectBoxes,
        &operands,
        TensorType::new(I32, sizes![images, &classes, row_len]),
    )?;

    let is_kept = cx.map(&[rows], Expr::from(0).with(LessEqual, x(0)), U8)?;
    let positions = cx.non_zero_positions(is_kept)?;
    let positions = cx.flattened(positions, 1)?;
    let flat = cx.flattened(rows, 0)?;
    let classes = cx.size_scalar(&classes)?;
    let row = || x(0) / row_len as i32;
    let columns = [
        cx.map_i32(&[positions, classes], row() / x(1))?,
        cx.map_i32(&[positions, classes], row().with(Rem, x(1)))?,
        cx.gather(flat, 0, positions, 0)?,
    ];
    let indices = cx.concat(&columns, 1)?;
    let indices = cx.cast(indices, I64)?;
    Ok(vec![Binding::Tensor(cx.unpermuted(indices, DataType::I64))])
}

/// Each box as its two least coordinates, and then its two greatest.
fn corners(cx: &mut NodeContext<'_, '_>) -> Result<Value> {
    let boxes = cx.input(BOXES)?.file_order_value(cx)?;
    let [_, _, numbers] = cx.ty(boxes).dimensions()?;
    ensure!(numbers == 4, "a box has 4 numbers, not {numbers}");
    let pairs = [cx.slice(boxes, 2, 0..2)?, cx.slice(boxes, 2, 2..4)?];
    let [first, second] = placeholders();
    let [least, greatest] = match cx.int("center_point_box", 0)? {
        0 => [Min, Max].map(|op| first.clone().with(op, second.clone())),
        form => {
            ensure!(form == 1, "center_point_box cannot be {form}");
            [-0.5, 0.5].map(|half| first.clone() + second.clone() * half)
        }
    };
    let ends = [cx.map_f32(&pairs, least)?, cx.map_f32(&pairs, greatest)?];
    cx.concat(&ends, 2)
}

/// The greatest intersection over union, checked to be from 0 to 1.
fn overlap(cx: &mut NodeContext<'_, '_>) -> Result<Value> {
    let Some(overlap) = number(cx, IOU_THRESHOLD, DataType::F32)? else {
        return cx.constant(F32, &[], &[0.0_f32]);
    };
    let is_valid = Expr::from(0.0).with(LessEqual, x(0)) * x(0).with(LessEqual, 1.0);
    let is_valid = cx.map(&[overlap], is_valid, U8)?;
    let reason = "its iou_threshold must be from 0 to 1".to_owned();
    if let Some(is_valid) = cx.truth(is_valid) {
        ensure!(is_valid, "{reason}");
        return Ok(overlap);
    }
    let start = cx.open_branches();
    let failure = cx.add(Op::Fail { reason }, &[], TensorType::new(F32, []))?;
    Ok(cx.close_branches(start, is_valid, [&[overlap], &[failure]])?[0])
}

/// An optional input of one number, as a scalar.
fn number(cx: &mut NodeContext<'_, '_>, position: usize, dtype: DataType) -> Result<Option<Value>> {
    let Some(input) = cx.optional_input(position)? else {
        return Ok(None);
    };
    ensure!(
        input.count() == 1 && input.dtype == dtype,
        "input {position} must be one {dtype}"
    );
    cx.reshape(input.value, []).map(Some)
}
