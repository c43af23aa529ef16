//! Operators that scale, fill in, pick or join features.

use super::attributes::check_len;
use crate::compose::{Nan, placeholders, x};
use crate::error::ensure;
use crate::import::numbers::counts;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Add, Equal, Less, Max};
use crate::ir::ElementType::{F32, I64};
use crate::ir::UnaryOp::{Abs, Sqrt};
use crate::ir::{Scalar, Size, Value};
use crate::{Error, Result};

/// The first input, in the file's order.
fn features(cx: &mut NodeContext<'_, '_>) -> Result<Value> {
    cx.input(0)?.file_order_value(cx)
}

/// The shape for a list with one number for all features, or one for each.
fn per_feature(shape: &[usize], name: &str, len: usize) -> Result<Vec<usize>> {
    match *shape {
        _ if len == 1 => Ok(Vec::new()),
        [features] | [_, features] if features == len => Ok(vec![len]),
        _ => Err(Error::new(format!(
            "its {name} has {len} numbers, which is not one for each feature of {shape:?}"
        ))),
    }
}

pub(super) fn scaler(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let element = cx.float_type()?;
    let input = features(cx)?;
    let mut operands = vec![cx.cast(input, element)?];
    for (name, neutral) in [("offset", &[0.0]), ("scale", &[1.0])] {
        let numbers = match cx.floats(name)? {
            [] => neutral,
            given => given,
        };
        let shape = per_feature(&cx.shape(input), name, numbers.len())?;
        let constant = cx.constant(F32, &shape, numbers)?;
        operands.push(cx.cast(constant, element)?);
    }
    let [feature, offset, scale] = placeholders();
    let scaled = cx.map(&operands, (feature - offset) * scale, element)?;
    let scaled = cx.cast(scaled, F32)?;
    Ok(cx.unpermuted(scaled, DataType::F32))
}

pub(super) fn normalizer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let sizes = cx.binding(0)?.sizes(cx);
    let rows = cx.feature_rows(F32)?;
    let norms = match cx.choice("norm", &["MAX", "L1", "L2"])? {
        // It is not the greatest magnitude.
        "MAX" => cx.extreme(rows, &[1], Max, Nan::Skipped)?,
        "L1" => {
            let magnitudes = cx.map_f32(&[rows], x(0).apply(Abs))?;
            cx.reduce_rows(magnitudes, Add)?
        }
        _ => {
            let squares = cx.map_f32(&[rows], x(0) * x(0))?;
            let sums = cx.reduce_rows(squares, Add)?;
            cx.map_f32(&[sums], x(0).apply(Sqrt))?
        }
    };
    let divided = x(1).with(Equal, 0.0).select(x(0), x(0) / x(1));
    let normalized = cx.map_f32(&[rows, norms], divided)?;
    let normalized = cx.reshape(normalized, sizes)?;
    Ok(cx.unpermuted(normalized, DataType::F32))
}

pub(super) fn imputer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = features(cx)?;
    let shape = cx.shape(input);
    let element = cx.element(input);
    let floats = cx.floats("imputed_value_floats")?;
    let integers = cx.ints("imputed_value_int64s")?;
    let missing_float = cx.float("replaced_value_float", 0.0)?;
    let missing_integer = cx.int("replaced_value_int64", 0)?;

    let (imputed, missing) = if element.is_float() {
        let shape = per_feature(&shape, "imputed_value_floats", floats.len())?;
        let imputed = cx.constant(F32, &shape, floats)?;
        (imputed, cx.constant(F32, &[], &[missing_float])?)
    } else {
        let shape = per_feature(&shape, "imputed_value_int64s", integers.len())?;
        let imputed = cx.constant(I64, &shape, integers)?;
        (imputed, cx.constant(I64, &[], &[missing_integer])?)
    };
    let mut operands = vec![input, cx.cast(imputed, element)?];
    let filled = if element.is_float() && missing_float.is_nan() {
        x(0).is_number().select(x(0), x(1))
    } else {
        operands.push(cx.cast(missing, element)?);
        x(0).with(Equal, x(2)).select(x(1), x(0))
    };
    let filled = cx.map(&operands, filled, element)?;
    Ok(cx.unpermuted(filled, DataType::of(element)))
}

pub(super) fn binarizer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let element = input.dtype.element()?;
    let compared = cx.float_type()?;
    let threshold = cx.float("threshold", 0.0)?;
    let threshold = cx.constant(F32, &[], &[threshold])?;
    let operands = [
        cx.cast(threshold, compared)?,
        cx.cast(input.value, compared)?,
    ];
    let [zero, one] = [0, 1].map(|number| Scalar::of(element.domain(), number));
    let bits = cx.map(&operands, x(0).with(Less, x(1)).select(one, zero), element)?;
    Ok(input.with_value(cx, bits))
}

/// Gathers along the last axis. The indices count as one list, and a vector as one row.
pub(super) fn array_feature_extractor(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    ensure!(input.rank() > 0, "its input cannot be a scalar");
    let rows = input
        .with_rank(cx, input.rank().max(2))?
        .file_order_value(cx)?;
    let ty = cx.ty(rows);
    let last = ty.shape.len() - 1;

    let indices = cx.input(1)?;
    ensure!(indices.dtype == DataType::I64, "its indices must be i64");
    let indices = indices.file_order_value(cx)?;
    let count = cx.ty(indices).element_count();
    let indices = cx.reshape(indices, vec![count])?;
    let indices = cx.checked_indices(indices, vec![ty.size(last)])?;
    let picked = cx.gather(rows, last, indices, 0)?;
    Ok(cx.unpermuted(picked, input.dtype))
}

/// Joins the rows of its inputs, each cut or padded with zeros to its stated length.
pub(super) fn feature_vectorizer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let lengths = counts(cx.ints("inputdimensions")?)?;
    check_len("inputdimensions", &lengths, cx.inputs.len())?;
    let mut parts = Vec::new();
    for (position, len) in lengths.into_iter().enumerate() {
        let input = cx.input(position)?.file_order_value(cx)?;
        let sizes = match &cx.sizes(input)[..] {
            [rows, features @ ..] if !features.is_empty() => sizes![rows, Size::product(features)],
            features => sizes![1, Size::product(features)],
        };
        let rows = cx.reshape(input, sizes)?;
        let rows = cx.cast(rows, F32)?;
        if len > 0 {
            parts.push(cx.with_length(rows, 1, len)?);
        }
    }
    ensure!(
        parts
            .iter()
            .all(|&part| cx.shape(part)[0] == cx.shape(parts[0])[0]),
        "its inputs differ in their number of rows"
    );
    let joined = cx.concat(&parts, 1)?;
    Ok(cx.unpermuted(joined, DataType::F32))
}
