//! Concatenation, stacking and padding.

use crate::Result;
use crate::compose::{AffineParts, PadSource, stored_zero, x};
use crate::error::{ensure, ensure_supported};
use crate::formulas::affine;
use crate::import::numbers::axis;
use crate::import::tflite::Contents;
use crate::import::tflite::context::{OperatorContext, is_quantized};
use crate::ir::UnaryOp::{Round, ToFloat, ToInt};
use crate::ir::{Bounds, ElementType, Size, Value};

/// The inputs that have elements, in the output's quantization.
fn parts(cx: &mut OperatorContext<'_, '_>) -> Result<Vec<Value>> {
    let result = cx.result_format()?;
    let mut parts = Vec::new();
    for position in 0..cx.operator.inputs.len() {
        if matches!(cx.contents(position)?, Contents::Empty(_)) {
            continue;
        }
        let (mut part, ty) = cx.input(position)?;
        if is_quantized(&ty) && ty.per_tensor() != result.per_tensor() {
            // TFLite Micro would copy the numbers as they are, and LiteRT rescales only `u8`.
            ensure_supported!(
                ty.element == ElementType::U8,
                "its inputs and output must share their scale and zero point"
            );
            let from = affine(&ty, "input")?;
            let to = affine(&result, "output")?;
            let scale = from.scale() * (1.0 / to.scale());
            let steps =
                (x(0).apply(ToFloat) * scale + -from.zero_point() as f32 * scale).apply(Round);
            part = cx.map(
                &[part],
                (steps + to.zero_point() as f32).apply(ToInt),
                ty.element,
            )?;
        }
        parts.push(part);
    }
    ensure_supported!(!parts.is_empty(), "its output has no elements");
    Ok(parts)
}

pub(super) fn concatenation(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    ensure_supported!(
        cx.activation(&cx.result_format()?)? == Bounds::NONE,
        "it cannot have a fused activation"
    );
    if let Some(updated) = super::lists::joined_update(cx)? {
        return Ok(updated);
    }
    let parts = parts(cx)?;
    let first = cx.ty(parts[0]);
    let axis = axis(cx.options.int("axis")?, first.shape.len())?;
    for part in parts.iter().map(|&part| cx.ty(part)) {
        ensure!(
            part.shape.get(..axis) == Some(&first.shape[..axis]),
            "{first} and {part} cannot be joined along axis {axis}"
        );
    }
    cx.concat(&parts, axis)
}

pub(super) fn pack(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let parts = parts(cx)?;
    let first = cx.ty(parts[0]);
    let axis = axis(cx.options.int("axis")?, first.shape.len() + 1)?;
    let expand = |part: Value| {
        ensure!(
            cx.shape(part) == first.shape,
            "{first} and {} cannot be stacked",
            cx.ty(part)
        );
        let mut sizes = cx.sizes(part);
        sizes.insert(axis, Size::ONE);
        cx.reshape(part, sizes)
    };
    let parts: Vec<_> = parts.into_iter().map(expand).collect::<Result<_>>()?;
    cx.concat(&parts, axis)
}

pub(super) fn pad(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let result = cx.result_format()?;
    let fill = match cx.optional_input(2)? {
        Some(fill) => fill,
        None => cx.filled(result.clone(), stored_zero(&result))?,
    };
    let margins = cx.margin_sizes(1, input.shape.len())?;
    cx.pad_by_sizes(value, &margins, fill)
}

pub(super) fn mirror_pad(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (mut value, input) = cx.input(0)?;
    let margins = cx.margins(1, input.shape.len())?;
    let mode = cx.options.code("mode")?;
    ensure!(mode < 2, "its mode is {mode}");
    // Mode 0, REFLECT, skips the edge element. Mode 1, SYMMETRIC, repeats it.
    let skipped = usize::from(mode == 0);
    for (axis, ([before, after], &extent)) in margins.into_iter().zip(&input.shape).enumerate() {
        ensure!(
            before.max(after) + skipped <= extent,
            "axis {axis} of {input} is too short to mirror {}",
            before.max(after)
        );
        let size = input.size(axis);
        if size.is_ranged() && before + after > 0 {
            let least = before.max(after) + skipped;
            cx.require_at_least(&size, least)?;
            let source = [PadSource::Reflect, PadSource::Symmetric][usize::from(mode)];
            value = cx.pad_at_run_time(value, axis, &[before.into(), after.into()], source)?;
            continue;
        }
        let mut mirrored = |start: usize, len: usize| {
            let part = cx.slice(value, axis, start..start + len)?;
            cx.reverse(part, &[axis])
        };
        let mut parts = Vec::new();
        if before > 0 {
            parts.push(mirrored(skipped, before)?);
        }
        parts.push(value);
        if after > 0 {
            parts.push(mirrored(extent - skipped - after, after)?);
        }
        value = cx.concat(&parts, axis)?;
    }
    Ok(value)
}
