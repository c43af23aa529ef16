//! Convolutions with any number of spatial axes.

use super::window::{
    from_images, images, kernel_shape, pad_automatically, spaced, stated, with_channels_last,
};
use crate::Result;
use crate::compose::vision::{AxisWindow, Convolution};
use crate::compose::{ProductOperands, ProductOptions};
use crate::error::{ensure, ensure_supported};
use crate::formulas;
use crate::import::numbers::count;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::products::integer_products::integer_product;
use crate::import::onnx::operators::products::product_inputs::ProductInputs;
use crate::import::onnx::{Binding, DataType};
use crate::ir::ElementType::{F32, I32};
use crate::ir::{Size, TensorType, Value};

/// With the channels of the input and of the weights last.
fn operands(cx: &mut NodeContext<'_, '_>, inputs: &ProductInputs) -> Result<ProductOperands> {
    Ok(ProductOperands {
        input: images(cx, &inputs.input)?,
        weights: images(cx, &inputs.weights)?,
        bias: inputs.bias.as_ref().map(|bias| bias.value),
    })
}

fn groups(cx: &mut NodeContext<'_, '_>) -> Result<usize> {
    count(cx.int("group", 1)?)
}

pub(super) fn convolve(cx: &mut NodeContext<'_, '_>, inputs: &ProductInputs) -> Result<Value> {
    let (mut window, mode) = stated(cx, &inputs.input, Some(&inputs.weights))?;
    let mut operands = operands(cx, inputs)?;
    operands.input = pad_automatically(cx, operands.input, &mut window, mode, None)?;
    let conv = Convolution {
        window: &window,
        groups: groups(cx)?,
        format: &inputs.result,
        options: ProductOptions::default(),
    };
    cx.convolve(operands, conv)
}

pub fn conv(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    if !cx.node.is_standard() && cx.flag("channels_last", false)? {
        return with_channels_last(cx, &[0], &conv_channels_first);
    }
    conv_channels_first(cx)
}

fn conv_channels_first(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let weights = cx.binding(1)?.tensor()?;
    let is_depthwise_volume = weights.rank() > 4 && weights.shape[1] == 1;
    // Only floats have a fast way for these.
    let needs_floats = groups(cx)? > 1 && (is_depthwise_volume || !cx.is_constant(weights.value));
    let inputs = if needs_floats {
        ProductInputs::real(cx)?
    } else {
        ProductInputs::new(cx, 0)?
    };
    let value = convolve(cx, &inputs)?;
    Ok(from_images(cx, value, DataType::F32))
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
    let inputs = ProductInputs {
        input: input.clone(),
        weights: weights.clone(),
        bias: None,
        result: TensorType::new(I32, []),
    };
    let sums = convolve(cx, &inputs)?;
    Ok(from_images(cx, sums, DataType::I32))
}

pub fn conv_transpose(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let inputs = ProductInputs::real(cx)?;
    let (window, mode) = stated(cx, &inputs.input, Some(&inputs.weights))?;
    let mut operands = operands(cx, &inputs)?;
    cx.check_fixed(operands.weights, "its weights")?;
    let groups = groups(cx)?;
    let mut filter = cx.shape(operands.weights);
    let last = filter.len() - 1;
    let channels = filter[0];
    ensure!(
        channels == inputs.input.shape[1] && channels.is_multiple_of(groups),
        "its weights do not match its channels"
    );
    let image = &inputs.input.sizes(cx)[2..];
    let kept = kept_parts(cx, &window, mode, image)?;

    let taps = filter[1..last].iter().product();
    let split = [groups, channels / groups, taps, filter[last]];
    filter[0] = groups * filter[last];
    filter[last] = channels / groups;
    operands.weights = cx.shuffle(operands.weights, split, &[0, 3, 2, 1], filter)?;
    let value = cx.convolve_transposed(operands, &window, groups, &kept)?;
    Ok(from_images(cx, value, DataType::F32))
}

/// Where the result of a transposed convolution is in the full one, along each axis.
fn kept_parts(
    cx: &mut NodeContext<'_, '_>,
    window: &[AxisWindow],
    mode: &str,
    image: &[Size],
) -> Result<Vec<std::ops::Range<usize>>> {
    let extras = cx.count_list("output_padding", window.len())?;
    let output_shape = cx.count_list("output_shape", window.len())?;
    let mut kept = Vec::new();
    for (index, (axis, len)) in window.iter().zip(image).enumerate() {
        let wanted = output_shape.as_ref().map(|shape| shape[index]);
        if wanted.is_some() && len.is_ranged() {
            return Err(len.refusal("its output_shape"));
        }
        let extra = extras.as_ref().map_or(0, |extras| extras[index]);
        let full = count(((len.extent() - 1) * axis.stride + axis.span() + extra) as i64)?;
        let same = mode.starts_with("SAME").then(|| len.extent() * axis.stride);
        ensure_supported!(
            wanted.is_some() || same.is_none_or(|len| len <= full),
            "auto_pad with a stride past the window is ambiguous; give pads"
        );
        // The standard then crops the odd pixel at the other end than ONNX Runtime and later opsets
        // do.
        ensure_supported!(
            cx.opset() >= 11 || wanted.is_none_or(|wanted| full.saturating_sub(wanted) % 2 == 0),
            "an output_shape that crops an odd number of pixels is ambiguous before opset 11; give pads"
        );
        let [before, after] = axis.padding;
        let (start, len) = match wanted.or(same) {
            Some(len) if mode == "SAME_UPPER" => (full.saturating_sub(len) / 2, len),
            Some(len) => (full.saturating_sub(len).div_ceil(2), len),
            None => (before, full.saturating_sub(before + after)),
        };
        kept.push(start..start + len);
    }
    Ok(kept)
}

pub(super) fn deform_conv(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let weights = cx.input(1)?;
    let offsets = cx.input(2)?;
    let bias = cx.optional_input(3)?;
    let mask = cx.optional_input(4)?;
    let others = [Some(&weights), Some(&offsets), bias.as_ref(), mask.as_ref()];
    ensure!(
        others
            .iter()
            .flatten()
            .all(|tensor| tensor.dtype == DataType::F32),
        "its inputs differ in their type"
    );
    let sizes = kernel_shape(cx, &input, Some(&weights))?;
    let inputs = ProductInputs {
        input,
        weights,
        bias,
        result: TensorType::new(F32, []),
    };
    let conv = Convolution {
        window: &spaced(cx, &sizes)?,
        groups: groups(cx)?,
        format: &inputs.result,
        options: ProductOptions::default(),
    };
    let offset_groups = count(cx.int("offset_group", 1)?)?;
    let operands = operands(cx, &inputs)?;
    let offsets = images(cx, &offsets)?;
    let mask = mask.map(|mask| images(cx, &mask)).transpose()?;
    let value = cx.convolve_deformed(operands, conv, offset_groups, offsets, mask)?;
    Ok(from_images(cx, value, DataType::F32))
}

/// `CausalConvWithState`: a depthwise convolution over a past and the input, and the next past.
pub(super) fn causal_conv(cx: &mut NodeContext<'_, '_>) -> Result<Vec<Binding>> {
    let inputs = ProductInputs::real(cx)?;
    let mut operands = operands(cx, &inputs)?;
    let [batch, len, channels] = cx.ty(operands.input).axis_sizes()?;
    let [_, size, _] = cx.ty(operands.weights).dimensions()?;
    let window = AxisWindow {
        size,
        dilation: count(cx.int("dilation", 1)?)?,
        ..AxisWindow::POINT
    };
    ensure!(window.dilation > 0, "its dilation is 0");
    let past_len = count(window.span() as i64 - 1)?;
    let past_shape = vec![batch.extent(), channels.extent(), past_len];
    let past = cx.optional_binding(3);
    ensure!(
        past.as_ref()
            .is_none_or(|past| past.shape() == past_shape && past.dtype() == DataType::F32),
        "its past_state must be f32{past_shape:?}"
    );
    operands.input = match cx.optional_input(3)? {
        Some(past) => {
            let past = images(cx, &past)?;
            cx.concat(&[past, operands.input], 1)?
        }
        None => cx.pad_with_zeros(operands.input, &[[0; 2], [past_len, 0], [0; 2]])?,
    };
    let conv = Convolution {
        window: &[window],
        groups: channels.extent(),
        format: &inputs.result,
        options: ProductOptions::default(),
    };
    ensure!(
        inputs.weights.shape[0] == conv.groups,
        "its weights do not match its channels"
    );
    let mut value = cx.convolve(operands, conv)?;
    if cx.choice("activation", &["none", "silu", "swish"])? != "none" {
        value = cx.map_f32(&[value], formulas::silu())?;
    }
    let present = if past_len == 0 {
        Binding::Empty(DataType::F32, vec![batch, channels, Size::ZERO])
    } else {
        let last = cx.part(operands.input, 1, &len, &past_len.into())?;
        Binding::Tensor(from_images(cx, last, DataType::F32))
    };
    Ok(vec![
        Binding::Tensor(from_images(cx, value, DataType::F32)),
        present,
    ])
}
