//! Products of matrices.

use super::product_inputs::ProductInputs;
use crate::Result;
use crate::compose::{ProductOptions, x};
use crate::error::ensure;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::{OnnxTensor, identity};
use crate::ir::{ElementType, Size, TensorType, Value, broadcast};

/// The rows of the first factor and the columns of the second, both as rows. A vector is one of those.
pub(super) fn as_matrices(
    cx: &mut NodeContext<'_, '_>,
    left: &OnnxTensor,
    right: &OnnxTensor,
) -> Result<[Value; 2]> {
    ensure!(left.rank() > 0 && right.rank() > 0, "a scalar is no matrix");
    let mut order = identity(right.rank().max(2));
    if right.rank() > 1 {
        order.swap(right.rank() - 2, right.rank() - 1);
    }
    Ok([
        left.with_rank(cx, 2)?.file_order_value(cx)?,
        right.with_rank(cx, 2)?.value_in_order(cx, &order)?,
    ])
}

/// Drops the axes that a product has gained from [`as_matrices`].
pub(super) fn without_vector_axes(
    cx: &mut NodeContext<'_, '_>,
    product: Value,
    left: &OnnxTensor,
    right: &OnnxTensor,
) -> Result<OnnxTensor> {
    let mut shape = cx.sizes(product);
    let end = shape.len();
    shape.drain(end - 1 - usize::from(left.rank() == 1)..end - usize::from(right.rank() != 1));
    // A product of bytes that is still to be dequantized stands for floats.
    let dtype = match cx.element(product) {
        element if element.is_byte() => DataType::F32,
        element => DataType::of(element),
    };
    cx.unpermuted(product, dtype).reshaped(cx, &shape)
}

/// As NumPy multiplies: batches broadcast, and a vector is treated as a matrix. `result` says how a
/// product of `f32` is stored.
pub fn multiply(
    cx: &mut NodeContext<'_, '_>,
    left: &OnnxTensor,
    right: &OnnxTensor,
    result: &TensorType,
) -> Result<OnnxTensor> {
    ensure!(left.dtype == right.dtype, "its inputs differ in their type");
    let [rows, columns] = as_matrices(cx, left, right)?;
    let mut blocks = None;
    if right.order == [0, 1] && left.shape.last() == right.shape.first() {
        blocks = cx.block_weights_of(right.value)?;
    }
    let value = match blocks {
        Some(weights) => cx.block_matmul(rows, weights, 4, None)?,
        None if left.dtype == DataType::F32 => {
            let typed = |shape| Ok(result.reshaped(shape));
            cx.batch_product([rows, columns], &typed, ProductOptions::default())?
        }
        None => cx.plain_product(rows, columns)?,
    };
    without_vector_axes(cx, value, left, right)
}

/// [`multiply`] for factors that are not quantized.
pub fn multiply_plainly(
    cx: &mut NodeContext<'_, '_>,
    left: &OnnxTensor,
    right: &OnnxTensor,
) -> Result<OnnxTensor> {
    multiply(cx, left, right, &TensorType::new(ElementType::F32, []))
}

pub fn matmul(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    ensure!(
        cx.inputs.len() == 2,
        "it cannot have {} inputs",
        cx.inputs.len()
    );
    if cx.binding(0)?.dtype() != DataType::F32 || cx.binding(1)?.shape().len() != 2 {
        let [left, right] = [cx.input(0)?, cx.input(1)?];
        return multiply_plainly(cx, &left, &right);
    }
    let inputs = ProductInputs::new(cx, 1)?;
    multiply(cx, &inputs.input, &inputs.weights, &inputs.result)
}

pub fn gemm(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let transposes_input = cx.flag("transA", false)?;
    let transposes_weights = cx.flag("transB", false)?;
    let alpha = cx.float("alpha", 1.0)?;
    let beta = cx.float("beta", 1.0)?;
    // ONNX Runtime's quantized form scales the bias too.
    let beta = if cx.node.operator == "QGemm" {
        alpha
    } else {
        beta
    };
    let rank = cx.binding(0)?.shape().len();
    let filter = cx.binding(1)?.shape().to_vec();
    ensure!(
        rank > 0 && filter.len() == 2,
        "its factors must be matrices"
    );
    let mut input_order = identity(rank);
    if transposes_input && rank > 1 {
        input_order.swap(rank - 2, rank - 1);
    }
    let channel_axis = usize::from(!transposes_weights);
    let outputs = filter[channel_axis];
    let is_bias = cx
        .optional_binding(2)
        .is_none_or(|bias| bias.shape() == [outputs] || (rank > 1 && bias.shape() == [1, outputs]));
    if is_bias && [alpha, beta] == [1.0; 2] && cx.binding(0)?.dtype() == DataType::F32 {
        return dense_layer(cx, &input_order, channel_axis);
    }

    let input = cx.input(0)?.transposed(&input_order)?;
    let weights = cx.input(1)?.transposed(&[1 - channel_axis, channel_axis])?;
    let product = multiply_plainly(cx, &input, &weights)?;
    let dtype = product.dtype;
    match cx.optional_input(2)? {
        Some(bias) if beta != 0.0 => {
            ensure!(
                broadcast(&bias.shape, &product.shape).as_ref() == Some(&product.shape),
                "its bias does not broadcast to {:?}",
                product.shape
            );
            let scaled = cx.elementwise(&[&bias], x(0) * beta, dtype)?;
            cx.elementwise(&[&product, &scaled], x(0) * alpha + x(1), dtype)
        }
        _ => cx.elementwise(&[&product], x(0) * alpha, dtype),
    }
}

/// A `Gemm` that is one layer, which may run on bytes.
fn dense_layer(
    cx: &mut NodeContext<'_, '_>,
    input_order: &[usize],
    channel_axis: usize,
) -> Result<OnnxTensor> {
    let ProductInputs {
        input,
        weights,
        bias,
        result,
    } = ProductInputs::new(cx, channel_axis)?;
    let input = input.value_in_order(cx, input_order)?;
    let weights = weights.value_in_order(cx, &[channel_axis, 1 - channel_axis])?;
    let [outputs, depth]: [Size; 2] = cx.ty(weights).axis_sizes()?;
    if outputs.is_ranged() && bias.is_some() {
        return Err(outputs.refusal("its bias"));
    }
    let mut sizes = cx.sizes(input);
    ensure!(
        sizes.pop() == Some(depth),
        "its factors cannot be multiplied"
    );
    sizes.push(outputs);
    let value = cx.matmul(
        input,
        weights,
        bias.map(|bias| bias.value),
        result.reshaped(sizes),
        ProductOptions::default(),
    )?;
    Ok(cx.unpermuted(value, DataType::F32))
}
