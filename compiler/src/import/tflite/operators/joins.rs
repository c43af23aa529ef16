//! Operators that join tensors, or surround one.

use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::formulas::affine;
use crate::import::numbers::axis;
use crate::import::tflite::Held;
use crate::import::tflite::layer::Layer;
use crate::ir::UnaryOp::{Round, ToFloat, ToInt};
use crate::ir::{Bounds, ElementType, Value};

/// The inputs that have elements, in the output's quantization.
fn parts(layer: &mut Layer<'_, '_>) -> Result<Vec<Value>> {
    let (result, mut parts) = (layer.result_kind()?, Vec::new());
    for position in 0..layer.operator.inputs.len() {
        if matches!(layer.held(position)?, Held::Empty(_)) {
            continue;
        }
        let (mut part, ty) = layer.input(position)?;
        if ty.element.size() < 4 && ty.per_tensor() != result.per_tensor() {
            // TFLite Micro would copy the numbers as they are, and LiteRT rescales only `u8`.
            ensure_supported!(
                ty.element == ElementType::U8,
                "its inputs and output must share their scale and zero point"
            );
            let (from, to) = (affine(&ty, "input")?, affine(&result, "output")?);
            let scale = from.0 * (1.0 / to.0);
            let steps = (x(0).apply(ToFloat) * scale + -from.1 as f32 * scale).apply(Round);
            part = layer.map(&[part], (steps + to.1 as f32).apply(ToInt), ty.element)?;
        }
        parts.push(part);
    }
    ensure_supported!(!parts.is_empty(), "its output has no elements");
    Ok(parts)
}

pub(super) fn concatenation(layer: &mut Layer<'_, '_>) -> Result<Value> {
    ensure_supported!(
        layer.activation(1, &layer.result_kind()?)? == Bounds::NONE,
        "it cannot have a fused activation"
    );
    let parts = parts(layer)?;
    let first = layer.ty(parts[0]);
    let axis = axis(layer.get::<i32>(0)?, first.shape.len())?;
    for part in parts.iter().map(|&part| layer.ty(part)) {
        ensure!(
            part.shape.get(..axis) == Some(&first.shape[..axis]),
            "{first} and {part} cannot be joined along axis {axis}"
        );
    }
    layer.concat(&parts, axis)
}

pub(super) fn pack(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let parts = parts(layer)?;
    let first = layer.ty(parts[0]);
    let (axis, mut shape) = (
        axis(layer.get::<i32>(1)?, first.shape.len() + 1)?,
        first.shape.clone(),
    );
    shape.insert(axis, 1);
    let expand = |part: Value| {
        ensure!(
            layer.shape(part) == first.shape,
            "{first} and {} cannot be stacked",
            layer.ty(part)
        );
        layer.reshape(part, shape.clone())
    };
    let parts: Vec<_> = parts.into_iter().map(expand).collect::<Result<_>>()?;
    layer.concat(&parts, axis)
}

pub(super) fn pad(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, input) = layer.input(0)?;
    let (margins, result) = (layer.margins(1, input.shape.len())?, layer.result_kind()?);
    let fill = match layer.optional_input(2)? {
        Some(fill) => fill,
        None => layer.filled(
            result.clone(),
            result.per_tensor().map_or(0, |(_, zero_point)| zero_point),
        )?,
    };
    layer.pad(value, &margins, fill)
}

pub(super) fn mirror_pad(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (mut value, input) = layer.input(0)?;
    let (margins, mode) = (layer.margins(1, input.shape.len())?, layer.get::<u8>(0)?);
    ensure!(mode < 2, "its mode is {mode}");
    // REFLECT does not repeat the edge, and SYMMETRIC does.
    let skipped = usize::from(mode == 0);
    for (axis, ([before, after], &extent)) in margins.into_iter().zip(&input.shape).enumerate() {
        ensure!(
            before.max(after) + skipped <= extent,
            "axis {axis} of {input} is too short to mirror {}",
            before.max(after)
        );
        let mut side = |range: std::ops::Range<usize>| {
            let part = (!range.is_empty())
                .then(|| layer.slice(value, axis, range))
                .transpose()?;
            part.map(|part| layer.reverse(part, &[axis])).transpose()
        };
        let parts = [
            side(skipped..skipped + before)?,
            Some(value),
            side(extent - skipped - after..extent - skipped)?,
        ];
        value = layer.concat(&parts.into_iter().flatten().collect::<Vec<_>>(), axis)?;
    }
    Ok(value)
}
