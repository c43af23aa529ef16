//! `FlexAttention`, whose subgraphs change its scores and their probabilities.

use super::attention::Heads;
use crate::Result;
use crate::compose::{Scoring, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::products::matrices::multiply_plainly;
use crate::import::onnx::schema::AttributeProto;
use crate::import::onnx::{Binding, DataType};
use crate::ir::{Guard, Op, Softmax};

pub(super) fn flex_attention(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    // `f32` is within the contract.
    let precision = cx.int("softmax_precision", 0)?;
    let heads = Heads {
        queries: cx.input(0)?,
        keys: cx.input(1)?,
        values: cx.input(2)?,
    };
    ensure!(
        [&heads.queries, &heads.keys, &heads.values].map(OnnxTensor::rank) == [4; 3],
        "its inputs must have 4 dimensions"
    );
    let scale = heads.scale(cx)?;
    if cx
        .attributes
        .iter()
        .all(|(name, _)| !name.ends_with("_mod"))
    {
        let scoring = Scoring {
            scale,
            causal: None,
            saturates: false,
            guard: Guard::None,
            soft_cap: 0.0,
        };
        return heads.attend(cx, &[], &scoring);
    }
    ensure_supported!(
        precision != DataType::F64.0.into(),
        "subgraphs of f64 are not implemented"
    );

    // These have an axis for the heads that share their keys.
    let operands = heads.operands(cx, &[])?;
    let [queries, keys, values] = [operands.queries, operands.keys, operands.values]
        .map(|value| cx.unpermuted(value, DataType::F32));
    let products = multiply_plainly(cx, &queries, &keys.with_axis_moved(3, 4)?)?;
    let grouped_sizes = products.sizes(cx);
    let mut sizes = grouped_sizes.clone();
    sizes[1] = sizes.remove(2) * &sizes[1];
    let scores = cx.elementwise_f32(&[&products], x(0) * scale)?;
    let scores = scores.reshaped(cx, &sizes)?;
    let scores = modified(cx, "score_mod", scores)?.file_order_value(cx)?;
    let ty = cx.ty(scores);
    let weights = cx.add(Op::Softmax(Softmax::Float { beta: 1.0 }), &[scores], ty)?;
    let weights = cx.unpermuted(weights, DataType::F32);
    let weights = modified(cx, "prob_mod", weights)?.reshaped(cx, grouped_sizes)?;
    sizes[3] = heads.values.shape[3].into();
    multiply_plainly(cx, &weights, &values)?.reshaped(cx, sizes)
}

/// What the subgraph of this name makes of a tensor, if there is one.
fn modified(cx: &mut NodeContext<'_, '_>, name: &str, tensor: OnnxTensor) -> Result<OnnxTensor> {
    if cx.attribute(name, AttributeProto::GRAPH)?.is_none() {
        return Ok(tensor);
    }
    let graph = cx.subgraph(name)?;
    let mut outputs = cx
        .importer
        .call(graph, vec![Binding::Tensor(tensor.clone())])?;
    ensure!(
        matches!(&outputs[..], [only] if only.shape() == tensor.shape && only.dtype() == tensor.dtype),
        "its {name} must give one tensor like its input"
    );
    outputs.remove(0).tensor()?.dequantized(cx)
}
