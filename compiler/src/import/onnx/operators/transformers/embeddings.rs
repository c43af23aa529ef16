//! ONNX Runtime's `EmbedLayerNormalization`: the normalized sum of the embeddings of a BERT.

use crate::Result;
use crate::compose::x;
use crate::error::ensure;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::quantization::quantized::QuantizationInputs;
use crate::import::onnx::operators::reductions::normalizations::standardized;
use crate::import::onnx::{Binding, DataType};
use crate::ir::BinaryOp::{Add, Equal};
use crate::ir::{ElementType, TensorType, Value};

// The positions of the inputs.
const WORDS: usize = 0;
const SEGMENTS: usize = 1;
const WORD_TABLE: usize = 2;
const POSITION_TABLE: usize = 3;
const SEGMENT_TABLE: usize = 4;
const SCALE: usize = 5;
const OFFSET: usize = 6;
const MASK: usize = 7;
const POSITIONS: usize = 8;

/// A matrix of indices, if it is given.
fn indices(cx: &mut NodeContext<'_, '_>, position: usize) -> Result<Option<Value>> {
    let Some(indices) = cx.optional_input(position)? else {
        return Ok(None);
    };
    ensure!(
        indices.rank() == 2 && matches!(indices.dtype, DataType::I32 | DataType::I64),
        "input {position} must be a matrix of integers"
    );
    indices.file_order_value(cx).map(Some)
}

/// Rows of the table at `position`. Of a quantized one, only those are widened.
fn rows(cx: &mut NodeContext<'_, '_>, position: usize, indices: Value) -> Result<OnnxTensor> {
    let table = cx.stored_input(position)?;
    ensure!(
        table.rank() == 2 && table.dtype == DataType::F32,
        "input {position} must be a matrix of floats"
    );
    let stored = table.file_order_value(cx)?;
    let ty = cx.ty(stored);
    let indices = cx.checked_indices(indices, vec![ty.size(0)])?;
    let mut rows = cx.gather(stored, 0, indices, 0)?;
    if ty.quantization.is_some() {
        rows = cx.with_quantization(rows, ty.quantization)?;
    }
    cx.unpermuted(rows, DataType::F32).dequantized(cx)
}

pub(super) fn embed(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    // It only says whether to infer the shape of the second output.
    cx.ignore("mask_index_type");
    cx.input(WORDS)?;
    let words = indices(cx, WORDS)?.expect("it is given");
    let [texts, tokens] = cx.ty(words).axis_sizes()?;
    let positions = match indices(cx, POSITIONS)? {
        Some(given) => given,
        None => {
            let table = cx.binding(POSITION_TABLE)?.sizes(cx);
            cx.require_at_least(table.first().unwrap_or(&0.into()), &tokens)?;
            cx.count_up_to(&tokens, 0)?
        }
    };
    let mut terms = vec![rows(cx, POSITION_TABLE, positions)?];
    if let Some(segments) = indices(cx, SEGMENTS)? {
        terms.push(rows(cx, SEGMENT_TABLE, segments)?);
    }
    let mut sum = rows(cx, WORD_TABLE, words)?;
    for term in terms {
        sum = cx.elementwise_f32(&[&sum, &term], x(0) + x(1))?;
    }
    let [standard, ..] = standardized(cx, &sum, &[2])?;
    let [scale, offset] = [cx.input(SCALE)?, cx.input(OFFSET)?];
    let result = cx.elementwise_f32(&[&standard, &scale, &offset], x(0) * x(1) + x(2))?;

    let lengths = match indices(cx, MASK)? {
        Some(mask) => {
            let mask = cx.narrow_to_i32(mask)?;
            let ones = cx.map_i32(&[mask], x(0).with(Equal, 1))?;
            let counts = cx.reduce_rows(ones, Add)?;
            cx.reinterpreted(counts, &[texts])?
        }
        None => cx.zeros(TensorType::new(ElementType::I32, vec![texts]))?,
    };
    let lengths = cx.unpermuted(lengths, DataType::I32);
    Ok([result, lengths, sum].map(Binding::Tensor).into())
}

/// `QEmbedLayerNormalization`. After the mask come a scale for each of its five parameters, and then
/// their zero points.
pub(super) fn embed_quantized(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    const PARAMETERS: usize = OFFSET + 1 - WORD_TABLE;

    ensure!(
        cx.inputs.len() == MASK + 1 + 2 * PARAMETERS,
        "it cannot have {} inputs",
        cx.inputs.len()
    );
    let mut inputs = cx.inputs[..=MASK].to_vec();
    for (index, input) in inputs[WORD_TABLE..=OFFSET].iter_mut().enumerate() {
        if let Some(stored) = input.take() {
            let scale = cx.binding(MASK + 1 + index)?;
            let zero_point = cx.optional_binding(MASK + 1 + PARAMETERS + index);
            let parameters = QuantizationInputs::new(cx, scale, zero_point)?;
            let real = parameters.dequantize(cx, &stored.tensor()?, -1)?;
            *input = Some(Binding::Tensor(real));
        }
    }
    cx.set_inputs(inputs);
    embed(cx)
}
