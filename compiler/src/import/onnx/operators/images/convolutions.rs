//! Convolutions in one and two dimensions.

use super::window::{from_images, images, listed_pair, stated, window};
use crate::Result;
use crate::compose::{ProductKind, ProductOperands, ProductOptions, TransposedConv};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::products::integer_products::integer_product;
use crate::import::onnx::operators::products::product_inputs::ProductInputs;
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Epilogue, TensorType, Value};

/// A convolution in the graph's terms, with channels last.
struct Convolution {
    input: Value,
    weights: Value,
    kind: ProductKind,
    result_shape: [usize; 4],
}

fn check(
    cx: &NodeContext<'_, '_>,
    input: &OnnxTensor,
    weights: &OnnxTensor,
    bias: Option<Value>,
) -> Result<()> {
    ensure!(
        input.rank() == weights.rank(),
        "its input and its weights differ in their rank"
    );
    cx.check_constant_weights(weights.value, bias)
}

fn convolution(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    weights: &OnnxTensor,
) -> Result<Convolution> {
    let (value, _) = images(cx, input)?;
    let (filter, [outputs, rows, columns, _]) = images(cx, weights)?;
    let (window, value) = window(cx, input.rank(), value, Some([rows, columns]), None)?;
    let [batch, height, width, _] = cx.ty(value).dimensions()?;
    let [down, across] = window.positions([height, width])?;
    let groups = count(cx.int("group", 1)?)?;
    Ok(Convolution {
        input: value,
        weights: filter,
        kind: ProductKind::Conv { window, groups },
        result_shape: [batch, down, across, outputs],
    })
}

pub fn conv(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let ProductInputs {
        input,
        weights,
        bias,
        result,
    } = ProductInputs::new(cx, 0)?;
    let bias = bias.map(|bias| bias.value);
    check(cx, &input, &weights, bias)?;
    let conv = convolution(cx, &input, &weights)?;
    let operands = ProductOperands {
        input: conv.input,
        weights: conv.weights,
        bias,
    };
    let result = result.reshaped(conv.result_shape);
    let value = cx.product(conv.kind, operands, result, ProductOptions::default())?;
    from_images(cx, value, DataType::F32, input.rank())
}

pub fn conv_integer(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let spatial = cx.binding(0)?.shape().len().saturating_sub(2);
    integer_product(cx, 0, spatial, convolve_integers)
}

fn convolve_integers(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    weights: &OnnxTensor,
) -> Result<OnnxTensor> {
    check(cx, input, weights, None)?;
    let conv = convolution(cx, input, weights)?;
    let [.., outputs] = conv.result_shape;
    let weights = cx.fold_to_constant(conv.weights)?;
    let no_bias = cx.filled(TensorType::new(I32, [outputs]), 0)?;
    let operands = [conv.input, weights, no_bias];
    let ty = TensorType::new(I32, conv.result_shape);
    let sums = cx.add(conv.kind.op(Epilogue::NONE), &operands, ty)?;
    from_images(cx, sums, DataType::I32, input.rank())
}

pub fn conv_transpose(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let weights = cx.input(1)?;
    let bias = cx.optional_input(2)?.map(|bias| bias.value);
    check(cx, &input, &weights, bias)?;
    let (value, [batch, height, width, channels]) = images(cx, &input)?;
    let (filter, [depth, rows, columns, group_outputs]) = images(cx, &weights)?;
    let groups = count(cx.int("group", 1)?)?;
    let rank = input.rank();
    ensure!(
        depth == channels && groups > 0 && channels % groups == 0,
        "its weights do not match its channels"
    );
    let (window, mode) = stated(cx, rank, Some([rows, columns]))?;
    let extra = listed_pair(cx, "output_padding", rank, 0)?.unwrap_or_default();
    let wanted = listed_pair(cx, "output_shape", rank, 1)?;
    if let Some(ranged) = input.sizes(cx)[2..]
        .iter()
        .find(|size| size.is_ranged() && wanted.is_some())
    {
        return Err(ranged.refusal("its output_shape"));
    }

    // Where the result starts in the full convolution, and its size.
    let image = [height, width];
    let mut crop_start = [0; 2];
    let mut size = [0; 2];
    for axis in 0..2 {
        let full = (image[axis] - 1) * window.stride[axis] + window.span(axis) + extra[axis];
        let same = mode
            .starts_with("SAME")
            .then(|| image[axis] * window.stride[axis]);
        ensure_supported!(
            wanted.is_some() || same.is_none_or(|len| len <= full),
            "auto_pad with a stride past the window is ambiguous; give pads"
        );
        // The standard then crops the odd pixel at the other end than ONNX Runtime and later opsets
        // do.
        ensure_supported!(
            cx.opset() >= 11
                || wanted.is_none_or(|wanted| full.saturating_sub(wanted[axis]) % 2 == 0),
            "an output_shape that crops an odd number of pixels is ambiguous before opset 11; give pads"
        );
        let [before, after] = window.padding[axis];
        (crop_start[axis], size[axis]) = match wanted.map(|wanted| wanted[axis]).or(same) {
            Some(len) if mode == "SAME_UPPER" => (full.saturating_sub(len) / 2, len),
            Some(len) => (full.saturating_sub(len).div_ceil(2), len),
            None => (before, full.saturating_sub(before + after)),
        };
        count(full as i64)?;
    }
    let result = TensorType::new(F32, [batch, size[0], size[1], groups * group_outputs]);
    result.check()?;
    let shape = [groups * group_outputs, rows, columns, depth / groups];
    let filter = cx.shuffle(
        filter,
        [groups, depth / groups, rows * columns, group_outputs],
        &[0, 3, 2, 1],
        shape,
    )?;
    let operands = ProductOperands {
        input: value,
        weights: filter,
        bias,
    };
    let value = if groups == 1 && window.dilation == [1; 2] {
        let conv = TransposedConv {
            stride: window.stride,
            crop_start,
            activation: None,
            options: ProductOptions::default(),
        };
        cx.transposed_conv(operands, &conv, result)?
    } else {
        cx.zero_stuffed_conv(operands, window, groups, crop_start, result)?
    };
    from_images(cx, value, DataType::F32, rank)
}
