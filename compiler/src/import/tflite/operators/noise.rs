//! Operators that draw random numbers from the model's generator.

use crate::Result;
use crate::error::ensure_supported;
use crate::import::numbers::count;
use crate::import::tflite::context::OperatorContext;
use crate::ir::Value;

fn key(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    ensure_supported!(
        cx.open_bodies == 0,
        "random numbers in a branch or a loop are not implemented"
    );
    cx.noise_key(&[])
}

pub(super) fn uniform(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let shape = cx.count_sizes(0)?;
    let key = key(cx)?;
    cx.uniform(key, &shape)
}

pub(super) fn normal(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let shape = cx.count_sizes(0)?;
    let key = key(cx)?;
    cx.normal(key, &shape)
}

pub(super) fn multinomial(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let logits = cx.input_value(0)?;
    let samples = count(cx.integer(1)?)?;
    let element = cx.result_format()?.element;
    let key = key(cx)?;
    let classes = cx.multinomial(key, logits, samples)?;
    cx.cast(classes, element)
}
