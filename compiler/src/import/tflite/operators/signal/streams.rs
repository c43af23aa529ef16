//! Operators that keep samples or frames from one run to the next.

use super::settings::{Settings, TYPE};
use super::{Rows, kept, vector};
use crate::compose::{StridedAxis, x};
use crate::error::{ensure, ensure_supported};
use crate::import::tflite::Contents;
use crate::import::tflite::context::OperatorContext;
use crate::ir::BinaryOp::{Less, LessEqual, Min};
use crate::ir::ElementType::{I16, I32, U8};
use crate::ir::{Expr, TensorType, Value};
use crate::{Error, Result};

/// Each row, after the `past` samples that came before it.
fn with_history(cx: &mut OperatorContext<'_, '_>, rows: &Rows, past: usize) -> Result<Value> {
    if past == 0 {
        return Ok(rows.value);
    }
    let (variable, history) = kept(cx, "history", TensorType::new(I16, [rows.count, past]))?;
    let joined = cx.concat(&[history, rows.value], 1)?;
    let newest = cx.slice(joined, 1, rows.len..rows.len + past)?;
    cx.importer.write_variable(variable, newest);
    Ok(joined)
}

pub(super) fn delay(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let delay = Settings::read(cx, &["delay_length"])?.count("delay_length", 0..=usize::MAX)?;
    let rows = Rows::of_input(cx)?;
    let joined = with_history(cx, &rows, delay)?;
    let oldest = cx.slice(joined, 1, 0..rows.len)?;
    cx.reshape(oldest, rows.shape_with(&[rows.len]))
}

/// Gives a frame for each step of new samples, and whether all are valid. The reference leaves a
/// frame unwritten until it has enough samples, and here it is 0.
pub(super) fn framer(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    let settings = Settings::read(cx, &["frame_size", "frame_step", "prefill"])?;
    let size = settings.count("frame_size", 1..=usize::MAX)?;
    let is_prefilled = settings.flag("prefill")?;
    let step = settings.count(
        "frame_step",
        1..=if is_prefilled { size } else { usize::MAX },
    )?;
    let rows = Rows::of_input(cx)?;
    ensure!(
        rows.len.is_multiple_of(step),
        "{} samples are no whole number of steps of {step}",
        rows.len
    );
    let count = rows.len / step;
    let (past, invalid_frames) = if is_prefilled {
        (size - step, 0)
    } else {
        let earlier_steps = (size - 1) / step;
        (earlier_steps * step, earlier_steps as i32)
    };
    let joined = with_history(cx, &rows, past)?;
    let axes = [(rows.count, past + rows.len), (count, step), (size, 1)];
    let axes = axes.map(|(extent, stride)| StridedAxis::new(extent, stride));
    let frames = cx.view(joined, 0, &axes, rows.shape_with(&[count, size]))?;
    if invalid_frames == 0 {
        let is_valid = cx.filled(TensorType::new(U8, []), 1)?;
        return Ok([frames, is_valid].map(Contents::Value).into());
    }

    let (variable, given) = kept(cx, "frames given", TensorType::new(I32, []))?;
    let next = cx.map_i32(&[given], (x(0) + count as i32).with(Min, invalid_frames))?;
    cx.importer.write_variable(variable, next);
    let is_valid = |frame: Expr| Expr::from(invalid_frames).with(LessEqual, frame);
    let indices = cx.table(0..count as i32, 1)?;
    let if_valid = is_valid(x(1) + x(2)).select(x(0), 0);
    let frames = cx.map(&[frames, given, indices], if_valid, I16)?;
    let are_valid = cx.map(&[given], is_valid(x(0)), U8)?;
    Ok([frames, are_valid].map(Contents::Value).into())
}

/// Gives a frame with those around it, and whether that stack is new. The first frame also stands
/// for those before it. The reference leaves a stack unwritten unless it is new, and here the last
/// one stays.
pub(super) fn stacker(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Contents>> {
    const LEFT: &str = "stacker_left_context";
    const RIGHT: &str = "stacker_right_context";

    let settings = Settings::read(cx, &["num_channels", LEFT, RIGHT, "stacker_step"])?;
    let (frame, channels) = vector(cx, 0)?;
    settings.count("num_channels", channels..=channels)?;
    let right = settings.count(RIGHT, 0..=usize::MAX)?;
    let depth = settings.count(LEFT, 0..=usize::MAX)? + 1 + right;
    let step = settings.count("stacker_step", 1..=depth)?;
    let stack_type = TensorType::new(I16, [depth, channels]);
    cx.check_room(&stack_type)?;

    // The runs until the next stack, this one included. It is 0 only before the first run.
    let (variable, stored_wait) = kept(cx, "wait", TensorType::new(I32, []))?;
    let wait = || x(0).select(x(0), right as i32 + 1);
    let is_new = cx.map(&[stored_wait], wait().with(Less, 2), U8)?;
    let next_wait = cx.map_i32(&[stored_wait, is_new], x(1).select(step as i32, wait() - 1))?;
    cx.importer.write_variable(variable, next_wait);

    let mut stack = cx.reshape(frame, [1, channels])?;
    if depth > 1 {
        let (variable, past) = kept(cx, "history", stack_type.reshaped([depth - 1, channels]))?;
        let past = cx.map(&[stored_wait, past, frame], x(0).select(x(1), x(2)), I16)?;
        stack = cx.concat(&[past, stack], 0)?;
        let newest = cx.slice(stack, 0, 1..depth)?;
        cx.importer.write_variable(variable, newest);
    }
    if step > 1 || right > 0 {
        let (variable, last) = kept(cx, "stack", stack_type)?;
        stack = cx.map(&[is_new, stack, last], x(0).select(x(1), x(2)), I16)?;
        cx.importer.write_variable(variable, stack);
    }
    Ok([cx.flattened(stack, 0)?, is_new]
        .map(Contents::Value)
        .into())
}

/// Adds up frames that start a step apart. A sum of `i16` saturates after each frame.
pub(super) fn overlap_add(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    /// Each frame takes steps of its own.
    const MAX_FRAMES: usize = 1024;

    let settings = Settings::read(cx, &[TYPE, "frame_step"])?;
    let rows = Rows::of_input(cx)?;
    let size = rows.len;
    let step = settings.count("frame_step", 1..=size)?;
    let Some((&count, outer)) = rows.outer.split_last() else {
        return Err(Error::new("its input has no axis of frames"));
    };
    let shape = [outer, &[count * step]].concat();
    if step == size {
        return cx.reshape(rows.value, shape);
    }

    ensure_supported!(
        count <= MAX_FRAMES,
        "{count} frames are past the limit of {MAX_FRAMES}"
    );
    let streams = rows.count / count;
    let element = cx.element(rows.value);
    let frames = cx.reshape(rows.value, [streams, count * size])?;
    let (variable, mut tail) = kept(cx, "tail", TensorType::new(element, [streams, size - step]))?;
    let mut finished = Vec::new();
    for index in 0..count {
        let frame = cx.slice(frames, 1, index * size..(index + 1) * size)?;
        let earlier = cx.with_length(tail, 1, size)?;
        let sum = cx.map(&[earlier, frame], x(0) + x(1), element)?;
        finished.push(cx.slice(sum, 1, 0..step)?);
        tail = cx.slice(sum, 1, step..size)?;
    }
    cx.importer.write_variable(variable, tail);
    let samples = cx.concat(&finished, 1)?;
    cx.reshape(samples, shape)
}
