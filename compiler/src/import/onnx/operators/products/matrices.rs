//! Products of matrices.

use super::integer_products::integer_product;
use super::product_inputs::ProductInputs;
use crate::compose::{ProductOptions, x};
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::{OnnxTensor, identity};

use crate::Result;
use crate::ir::ElementType::I32;
use crate::ir::{Epilogue, Op, Size, TensorType, Value};

/// The weights with a row for each output.
fn rows(cx: &mut NodeContext<'_, '_>, weights: &OnnxTensor) -> Result<Value> {
    let mut order = identity(weights.rank());
    order.swap(weights.rank() - 2, weights.rank() - 1);
    weights.value_in_order(cx, &order)
}

/// As NumPy multiplies: batches broadcast, and a vector is treated as a matrix.
pub fn multiply(
    cx: &mut NodeContext<'_, '_>,
    left: &OnnxTensor,
    right: &OnnxTensor,
    result: &TensorType,
) -> Result<OnnxTensor> {
    ensure!(left.rank() > 0 && right.rank() > 0, "a scalar is no matrix");
    let matrix = if right.rank() == 1 {
        let len = cx.ty(right.value).element_count();
        right.reshaped(cx, sizes![len, 1])?
    } else {
        right.clone()
    };
    let operands = [
        left.with_rank(cx, 2)?.file_order_value(cx)?,
        rows(cx, &matrix)?,
    ];
    let value = cx.batch_product(
        operands,
        &|shape| Ok(result.reshaped(shape)),
        ProductOptions::default(),
    )?;
    let mut shape = cx.sizes(value);
    // The axis that a vector gained is dropped again.
    let end = shape.len();
    shape.drain(end - 1 - usize::from(left.rank() == 1)..end - usize::from(right.rank() != 1));
    cx.unpermuted(value, DataType::F32).reshaped(cx, &shape)
}

pub fn matmul(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    ensure!(
        cx.inputs.len() == 2,
        "it cannot have {} inputs",
        cx.inputs.len()
    );
    let rank = cx.binding(1)?.shape().len();
    let ProductInputs {
        input,
        weights,
        result,
        ..
    } = if rank == 2 {
        ProductInputs::new(cx, 1)?
    } else {
        ProductInputs::real(cx)?
    };
    multiply(cx, &input, &weights, &result)
}

pub fn matmul_integer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    integer_product(cx, 1, 0, multiply_integers)
}

fn multiply_integers(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    weights: &OnnxTensor,
) -> Result<OnnxTensor> {
    ensure_supported!(
        input.rank() > 0 && weights.rank() == 2,
        "its second input must be one matrix"
    );
    ensure!(
        input.shape.last() == weights.shape.first(),
        "its inputs cannot be multiplied"
    );
    let sums = TensorType::new(
        I32,
        [&input.shape[..input.rank() - 1], &weights.shape[1..]].concat(),
    );
    let operands = [
        input.file_order_value(cx)?,
        rows(cx, weights)?,
        cx.filled(sums.reshaped(&weights.shape[1..]), 0)?,
    ];
    let sums = cx.add(Op::MatMul(Epilogue::NONE), &operands, sums)?;
    Ok(cx.unpermuted(sums, DataType::I32))
}

pub fn gemm(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let transposes_input = cx.flag("transA", false)?;
    let transposes_weights = cx.flag("transB", false)?;
    let alpha = cx.float("alpha", 1.0)?;
    let beta = cx.float("beta", 1.0)?;
    // ONNX Runtime's quantized form scales the bias too.
    let beta = if cx.node.is_standard() { beta } else { alpha };
    let filter = cx.binding(1)?.shape().to_vec();
    ensure!(
        cx.binding(0)?.shape().len() == 2 && filter.len() == 2,
        "its factors must be matrices"
    );
    let channel_axis = usize::from(!transposes_weights);
    let outputs = filter[channel_axis];
    let is_bias = cx
        .optional_binding(2)
        .is_none_or(|bias| bias.shape() == [outputs] || bias.shape() == [1, outputs]);
    let is_plain = is_bias && [alpha, beta] == [1.0; 2];
    let ProductInputs {
        input,
        weights,
        bias,
        result,
    } = if is_plain {
        ProductInputs::new(cx, channel_axis)?
    } else {
        ProductInputs::real(cx)?
    };

    let input_order = if transposes_input { [1, 0] } else { [0, 1] };
    let input = input.value_in_order(cx, &input_order)?;
    let weights = weights.value_in_order(cx, &[channel_axis, 1 - channel_axis])?;
    let [rows, depth] = cx.ty(input).axis_sizes()?;
    let [output_size, weight_depth]: [Size; 2] = cx.ty(weights).axis_sizes()?;
    if output_size.is_ranged() && is_plain && bias.is_some() {
        return Err(output_size.refusal("its bias"));
    }
    ensure!(depth == weight_depth, "its factors cannot be multiplied");
    let own_bias = match &bias {
        Some(bias) if is_plain => Some(bias.value),
        _ => None,
    };
    let value = cx.matmul(
        input,
        weights,
        own_bias,
        result.reshaped(vec![rows, output_size]),
        ProductOptions::default(),
    )?;
    let product = cx.unpermuted(value, DataType::F32);
    match bias {
        _ if is_plain => Ok(product),
        Some(bias) if beta != 0.0 => {
            let scaled = cx.elementwise_f32(&[&bias], x(0) * beta)?;
            cx.elementwise_f32(&[&product, &scaled], x(0) * alpha + x(1))
        }
        _ => cx.elementwise_f32(&[&product], x(0) * alpha),
    }
}
