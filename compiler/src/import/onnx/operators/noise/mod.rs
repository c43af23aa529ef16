//! Operators that draw random numbers from the model's generator.

use super::ImportNode::One;
use super::elementwise::arithmetic::converted;
use super::{ANY, NodeRule, REAL, rule};
use crate::compose::x;
use crate::error::ensure;
use crate::import::numbers::{count, counts};
use crate::import::onnx::DataType;
use crate::import::onnx::context::{NodeContext, missing};
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::Less;
use crate::ir::{Shape, Size, Value};
use crate::{Error, Result};

#[rustfmt::skip]
pub(super) const RULES: &[NodeRule] = &[
    rule("Bernoulli", REAL, One(bernoulli)),
    rule("Multinomial", REAL, One(multinomial)),
    rule("RandomNormal", ANY, One(normal)),
    rule("RandomNormalLike", ANY, One(normal)),
    rule("RandomUniform", ANY, One(uniform)),
    rule("RandomUniformLike", ANY, One(uniform)),
];

fn key(cx: &mut NodeContext<'_, '_>) -> Result<Value> {
    // No two runtimes give the same numbers for it, and every node's repeat from the model's seed.
    cx.ignore("seed");
    let iterations: Option<Vec<_>> = cx.importer.iterations.iter().copied().collect();
    let iterations = iterations
        .ok_or_else(|| Error::unsupported("random numbers in a `Scan` are not implemented"))?;
    cx.noise_key(&iterations)
}

fn result_type(cx: &mut NodeContext<'_, '_>, default: DataType) -> Result<DataType> {
    let number = cx.int("dtype", default.0.into())?;
    Ok(DataType(number.try_into().unwrap_or(0)).computed())
}

/// The shape and the type of the floats that a `Random` operator gives.
fn form(cx: &mut NodeContext<'_, '_>) -> Result<(Vec<Size>, DataType)> {
    let (shape, default) = if cx.node.operator.ends_with("Like") {
        let like = cx.binding(0)?;
        (like.sizes(cx), like.dtype())
    } else {
        let shape = cx.int_list("shape")?.ok_or_else(|| missing("shape"))?;
        (Shape::from(counts(&shape)?).sizes(), DataType::F32)
    };
    let dtype = result_type(cx, default)?;
    ensure!(dtype.is_float(), "it cannot give {dtype}");
    Ok((shape, dtype))
}

/// `offset + scale * numbers`, as a tensor of this type.
fn scaled(
    cx: &mut NodeContext<'_, '_>,
    numbers: Value,
    offset: f32,
    scale: f32,
    dtype: DataType,
) -> Result<OnnxTensor> {
    let numbers = converted(cx, &cx.unpermuted(numbers, DataType::F32), dtype)?;
    cx.elementwise(&[&numbers], x(0) * scale + offset, dtype)
}

fn normal(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let (shape, dtype) = form(cx)?;
    let mean = cx.float("mean", 0.0)?;
    let deviation = cx.float("scale", 1.0)?;
    let key = key(cx)?;
    let numbers = cx.normal(key, &shape)?;
    scaled(cx, numbers, mean, deviation, dtype)
}

fn uniform(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let (shape, dtype) = form(cx)?;
    let low = cx.float("low", 0.0)?;
    let high = cx.float("high", 1.0)?;
    let key = key(cx)?;
    let numbers = cx.uniform(key, &shape)?;
    scaled(cx, numbers, low, high - low, dtype)
}

fn bernoulli(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let chances = cx.input(0)?;
    let dtype = result_type(cx, chances.dtype)?;
    let key = key(cx)?;
    let shape = chances.sizes(cx);
    let numbers = cx.uniform(key, &shape)?;
    let numbers = converted(cx, &cx.unpermuted(numbers, DataType::F32), chances.dtype)?;
    let hits = cx.elementwise(&[&numbers, &chances], x(0).with(Less, x(1)), DataType::BOOL)?;
    converted(cx, &hits, dtype)
}

fn multinomial(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let logits = cx.input(0)?.file_order_value(cx)?;
    let samples = count(cx.int("sample_size", 1)?)?;
    let dtype = result_type(cx, DataType::I32)?;
    ensure!(
        matches!(dtype, DataType::I32 | DataType::I64),
        "it cannot give {dtype}"
    );
    let key = key(cx)?;
    let classes = cx.multinomial(key, logits, samples)?;
    converted(cx, &cx.unpermuted(classes, DataType::I32), dtype)
}
