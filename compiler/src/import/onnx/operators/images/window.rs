//! What convolutions and pools share.

use crate::Result;
use crate::compose::OddPixel;
use crate::compose::vision::AxisWindow;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::{NodeContext, missing};
use crate::import::onnx::layout::{OnnxTensor, channels_last};
use crate::import::onnx::{Binding, DataType};
use crate::ir::{PoolKind, Size, Value};

/// A tensor of `[batch, channels, ..]` with its channels last.
pub(super) fn images(cx: &mut NodeContext<'_, '_>, tensor: &OnnxTensor) -> Result<Value> {
    ensure!(
        tensor.rank() >= 3,
        "{:?} has no spatial dimension",
        tensor.shape
    );
    tensor.value_in_order(cx, &channels_last(tensor.rank()))
}

/// The way back from [`images`].
pub(super) fn from_images(cx: &NodeContext<'_, '_>, value: Value, dtype: DataType) -> OnnxTensor {
    OnnxTensor::new(cx, value, dtype, channels_last(cx.shape(value).len()))
}

/// Imports one of ONNX Runtime's forms of an operator, whose inputs at `positions` and whose result
/// have their channels last in the file too.
pub(super) fn with_channels_last(
    cx: &mut NodeContext<'_, '_>,
    positions: &[usize],
    plain: &dyn Fn(&mut NodeContext<'_, '_>) -> Result<OnnxTensor>,
) -> Result<OnnxTensor> {
    for &position in positions {
        if let Some(Some(Binding::Tensor(tensor))) = cx.inputs.get_mut(position) {
            ensure!(
                tensor.rank() >= 3,
                "input {position} has no spatial dimension"
            );
            *tensor = tensor.with_axis_moved(tensor.rank() - 1, 1)?;
        }
    }
    let result = plain(cx)?;
    result.with_axis_moved(1, result.rank() - 1)
}

/// A window of these sizes, with the node's strides, dilations and pads.
pub(super) fn spaced(cx: &mut NodeContext<'_, '_>, sizes: &[usize]) -> Result<Vec<AxisWindow>> {
    let spatial = sizes.len();
    let strides = cx.count_list("strides", spatial)?;
    let dilations = cx.count_list("dilations", spatial)?;
    let pads = cx.count_list("pads", 2 * spatial)?;
    let mut window = Vec::new();
    for (axis, &size) in sizes.iter().enumerate() {
        let stride = strides.as_ref().map_or(1, |strides| strides[axis]);
        let dilation = dilations.as_ref().map_or(1, |dilations| dilations[axis]);
        ensure!(
            ![size, stride, dilation].contains(&0),
            "a size, stride or dilation is 0"
        );
        let padding = pads.as_ref().map(|pads| [pads[axis], pads[spatial + axis]]);
        window.push(AxisWindow {
            size,
            stride,
            dilation,
            padding: padding.unwrap_or_default(),
        });
    }
    Ok(window)
}

/// The sizes of the window over `input`. A pool has no `weights`.
pub(super) fn kernel_shape(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    weights: Option<&OnnxTensor>,
) -> Result<Vec<usize>> {
    ensure!(
        input.rank() >= 3,
        "{:?} has no spatial dimension",
        input.shape
    );
    let own = cx.count_list("kernel_shape", input.rank() - 2)?;
    let Some(weights) = weights else {
        return own.ok_or_else(|| missing("kernel_shape"));
    };
    ensure!(
        input.rank() == weights.rank(),
        "its input and its weights differ in their rank"
    );
    ensure!(
        own.is_none_or(|own| own == weights.shape[2..]),
        "its kernel_shape is not that of its weights"
    );
    Ok(weights.shape[2..].to_vec())
}

/// The window as its attributes state it, and the node's `auto_pad`.
pub(super) fn stated(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    weights: Option<&OnnxTensor>,
) -> Result<(Vec<AxisWindow>, &'static str)> {
    let sizes = kernel_shape(cx, input, weights)?;
    let mut window = spaced(cx, &sizes)?;
    let mode = cx.choice(
        "auto_pad",
        &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""],
    )?;
    if !matches!(mode, "NOTSET" | "") {
        for axis in &mut window {
            // ONNX Runtime lets `auto_pad` win in a pool, and refuses a convolution with both.
            ensure!(
                weights.is_none() || axis.padding == [0; 2],
                "it has both pads and auto_pad"
            );
            axis.padding = [0; 2];
        }
    }
    Ok((window, mode))
}

/// Works out the padding that `mode` asks for, and returns the images that the window slides over.
pub(super) fn pad_automatically(
    cx: &mut NodeContext<'_, '_>,
    images: Value,
    window: &mut [AxisWindow],
    mode: &str,
    pool: Option<PoolKind>,
) -> Result<Value> {
    let odd = match mode {
        "SAME_UPPER" => OddPixel::After,
        "SAME_LOWER" => OddPixel::Before,
        _ => return Ok(images),
    };
    for (axis, len) in window.iter().zip(&cx.sizes(images)[1..]) {
        // ONNX Runtime then crops the image's start, and the standard does not.
        ensure_supported!(
            Size::from(-1).is_at_most(&axis.overhang(len)),
            "auto_pad with a stride past the window is ambiguous; give pads"
        );
    }
    cx.pad_all_same(images, window, odd, pool)
}
