//! Plain, depthwise and transposed convolutions.

use super::matrices::sums_in_i32;
use super::window::{SAME, SlidingWindow, sliding_window};
use crate::compose::vision::{AxisWindow, Convolution};
use crate::compose::{ProductOperands, ProductOptions, TransposedConv, stored_zero};
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::count;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{ElementType, Op, Quantization, Size, TensorType, Value, View, Window};
use crate::{Error, Result};

// The positions of the inputs of all but `TRANSPOSE_CONV`.
const INPUT: usize = 0;
const WEIGHTS: usize = 1;
const BIAS: usize = 2;

pub(super) fn conv(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let input = cx.input_type(INPUT)?;
    let (weights, filter) = cx.weights(WEIGHTS)?;
    let [.., channels] = input.dimensions::<4>()?;
    let [.., depth] = filter.dimensions::<4>()?;
    let groups = (channels / depth).max(1);
    let scales = filter
        .quantization
        .as_ref()
        .map_or(&[][..], Quantization::scales);
    let options = ProductOptions {
        // Only LiteRT's kernel for one scale and one group keeps a hybrid layer's input symmetric.
        is_asymmetric: groups > 1 || scales.iter().any(|&scale| scale != scales[0]),
        sums_in_i32: sums_in_i32(cx)?,
        ..ProductOptions::default()
    };
    convolution(cx, weights, groups, options)
}

pub(super) fn depthwise(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let input = cx.input_type(INPUT)?;
    let (weights, filter) = cx.weights(WEIGHTS)?;
    let [.., channels] = input.dimensions::<4>()?;
    let [one, rows, columns, outputs] = filter.dimensions()?;
    ensure!(
        one == 1 && outputs % channels == 0,
        "the weights {filter} do not match the channels of {input}"
    );
    // The shapes imply the multiplier, so converters may leave it out.
    let stated = cx.options.int("depth_multiplier")?;
    ensure!(
        stated <= 0 || stated as usize == outputs / channels,
        "its depth multiplier {stated} contradicts its weights"
    );

    // The graph has output channels first, for every kind of convolution.
    let mut transposed = filter.reshaped([outputs, rows, columns, 1]);
    if let Some(Quantization::PerAxis { axis, .. }) = &mut transposed.quantization {
        ensure_supported!(
            *axis == 3,
            "its weights have a scale along axis {axis}, not per output channel"
        );
        *axis = 0;
    }
    let strides = [1, columns * outputs, outputs, 0].map(usize::cast_signed);
    let view = View {
        offset: 0,
        strides: strides.into(),
    };
    let weights = cx.add(Op::View(view), &[weights], transposed)?;
    let options = ProductOptions {
        is_asymmetric: true,
        ..ProductOptions::default()
    };
    convolution(cx, weights, channels, options)
}

fn convolution(
    cx: &mut OperatorContext<'_, '_>,
    weights: Value,
    groups: usize,
    options: ProductOptions,
) -> Result<Value> {
    let input = cx.input_value(INPUT)?;
    let filter = cx.ty(weights);
    let [outputs, rows, columns, _] = filter.dimensions()?;
    let SlidingWindow {
        window,
        images,
        result,
    } = sliding_window(cx, input, [rows, columns], outputs, None)?;
    let bias = cx.optional_input(BIAS)?;
    check_symmetric(&filter)?;
    let operands = ProductOperands {
        input: images,
        weights,
        bias,
    };
    let conv = Convolution {
        window: &AxisWindow::pair(window),
        groups,
        format: &result,
        options,
    };
    let sums = cx.convolve(operands, conv)?;
    let sums = cx.saturated(sums)?;
    cx.activated(sums)
}

/// TFLite's convolutions ignore the zero point of `i8` weights. If it is not 0, the runtimes and
/// the file's meaning disagree, and neither answer would be right.
fn check_symmetric(weights: &TensorType) -> Result<()> {
    let zero_point = stored_zero(weights);
    ensure_supported!(
        weights.element != ElementType::I8 || zero_point == 0,
        "its weights have the zero point {zero_point}, not 0"
    );
    Ok(())
}

pub(super) fn transpose_conv(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let sizes = cx.count_sizes(0)?;
    let (weights, filter) = cx.input(1)?;
    let (input, input_type) = cx.input(2)?;
    let mut result = cx.result_type(Vec::from_iter(sizes.iter().map(Size::extent)))?;
    let stride = cx.options.stride()?;
    result.dimensions::<4>()?;
    // The stated batch is stale if the model's input has been resized.
    let [batch, ..] = input_type.dimensions::<4>()?;
    result.shape[0] = batch;
    let bias = cx.optional_input(3)?;
    let activation = Some(cx.activation(&result)?);
    let options = ProductOptions {
        is_asymmetric: true,
        sums_in_i32: sums_in_i32(cx)?,
        ..ProductOptions::default()
    };
    check_symmetric(&filter)?;
    let crop_start = match cx.options.code("padding")? {
        SAME => same_padding_before(&filter, stride, &result)?,
        _ => [0, 0],
    };
    let operands = ProductOperands {
        input,
        weights,
        bias,
    };
    let conv = TransposedConv {
        stride,
        crop_start,
        activation,
        options,
    };
    // Its crops are those of the greatest size, so a run checks that they give the stated one.
    let images = cx.transposed_conv(operands, &conv, result)?;
    let images = cx.with_size(images, 1, &sizes[1])?;
    cx.with_size(images, 2, &sizes[2])
}

/// MediaPipe's custom operator. Its options are three `i32`: the padding, and the horizontal and
/// the vertical stride.
pub(super) fn transpose_with_bias(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    const PADDING_SAME: i32 = 1;
    const PADDING_VALID: i32 = 2;

    let (input, input_type) = cx.input(INPUT)?;
    let (weights, filter) = cx.input(WEIGHTS)?;
    let bias = Some(cx.input_value(BIAS)?);
    let (words, _) = cx.operator.custom_options.as_chunks();
    let options: Vec<_> = words.iter().copied().map(i32::from_le_bytes).collect();
    let [
        padding @ (PADDING_SAME | PADDING_VALID),
        stride_x,
        stride_y,
        ref rest @ ..,
    ] = options[..]
    else {
        return Err(Error::new("its options are not a padding and two strides"));
    };
    ensure_supported!(
        rest.iter().all(|&option| option == 0),
        "it sets options that nnbake does not know"
    );
    let [images, height, width, _] = input_type.dimensions()?;
    let [outputs, rows, columns, _] = filter.dimensions()?;
    let stride_y = count(stride_y.into())?;
    let stride_x = count(stride_x.into())?;
    let extent = |input: usize, taps, stride| match padding {
        PADDING_SAME => input * stride,
        _ => (input - 1) * stride + taps,
    };
    let height = extent(height, rows, stride_y);
    let width = extent(width, columns, stride_x);
    let result = cx.result_type([images, height, width, outputs])?;
    let stride = [stride_y, stride_x];
    let crop_start = match padding {
        PADDING_SAME => same_padding_before(&filter, stride, &result)?,
        _ => [0, 0],
    };
    let operands = ProductOperands {
        input,
        weights,
        bias,
    };
    let conv = TransposedConv {
        stride,
        crop_start,
        activation: None,
        options: ProductOptions::default(),
    };
    cx.transposed_conv(operands, &conv, result)
}

/// The padding above and left of the `SAME` convolution that a transposed one is the gradient of.
fn same_padding_before(
    weights: &TensorType,
    stride: [usize; 2],
    result: &TensorType,
) -> Result<[usize; 2]> {
    let [_, rows, columns, _] = weights.dimensions()?;
    let [_, height, width, _] = result.dimensions()?;
    let window = Window {
        size: [rows, columns],
        stride,
        ..Window::POINTWISE
    };
    let before = |axis, extent: usize| {
        window
            .overhang(axis, &extent.into())
            .most(&Size::ZERO)
            .extent()
            / 2
    };
    Ok([before(0, height), before(1, width)])
}
