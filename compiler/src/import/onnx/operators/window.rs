//! What convolutions and pools share. One dimension is an image of one row.

use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::{Tensor, channels_last};
use crate::ir::{Value, Window};

/// A tensor of `[batch, channels, ..]` as the kernels' images, with their dimensions.
pub(super) fn images(layer: &mut Layer<'_, '_>, tensor: &Tensor) -> Result<(Value, [usize; 4])> {
    ensure!(
        tensor.rank() >= 3,
        "{:?} has no spatial dimension",
        tensor.shape
    );
    ensure_supported!(
        tensor.rank() <= 4,
        "more than two spatial dimensions are not implemented"
    );
    let [height, width] = pair(&tensor.shape[2..], 1);
    let (value, dimensions) = (
        tensor.arranged(layer, &channels_last(tensor.rank()))?,
        [tensor.shape[0], height, width, tensor.shape[1]],
    );
    // A reshape would drop the scales of channels.
    let ty = layer.ty(value).reshaped(dimensions);
    Ok((
        if tensor.rank() == 4 {
            value
        } else {
            layer.add(crate::ir::Op::Reshape, &[value], ty)?
        },
        dimensions,
    ))
}

/// The way back from [`images`].
pub(super) fn from_images(
    layer: &mut Layer<'_, '_>,
    value: Value,
    dtype: DataType,
    rank: usize,
) -> Result<Tensor> {
    let mut shape = layer.shape(value);
    shape.drain(1..5 - rank);
    let value = layer.reshape(value, shape)?;
    Ok(Tensor::new(layer, value, dtype, channels_last(rank)))
}

/// The vertical and the horizontal one of one or two numbers.
pub(super) fn pair(numbers: &[usize], vertical: usize) -> [usize; 2] {
    [
        if numbers.len() == 2 {
            numbers[0]
        } else {
            vertical
        },
        numbers[numbers.len() - 1],
    ]
}

/// An attribute with a number for each spatial axis.
pub(super) fn listed_pair(
    layer: &mut Layer<'_, '_>,
    name: &str,
    rank: usize,
    vertical: usize,
) -> Result<Option<[usize; 2]>> {
    Ok(layer
        .count_list(name, rank - 2)?
        .map(|numbers| pair(&numbers, vertical)))
}

/// The window as its attributes state it, and the node's `auto_pad`. `size` is that of the weights, which a pool lacks.
pub(super) fn stated(
    layer: &mut Layer<'_, '_>,
    rank: usize,
    size: Option<[usize; 2]>,
) -> Result<(Window, &'static str)> {
    let mut listed = |name| listed_pair(layer, name, rank, 1);
    let (own, stride, dilation) = (
        listed("kernel_shape")?,
        listed("strides")?.unwrap_or([1; 2]),
        listed("dilations")?.unwrap_or([1; 2]),
    );
    let is_pool = size.is_none();
    let size = size
        .or(own)
        .ok_or_else(|| crate::import::onnx::layer::missing("kernel_shape"))?;
    ensure!(
        own.is_none_or(|own| own == size),
        "its kernel_shape is not that of its weights"
    );
    ensure!(
        ![size, stride, dilation].as_flattened().contains(&0),
        "a size, stride or dilation is 0"
    );
    let pads = layer
        .count_list("pads", 2 * (rank - 2))?
        .unwrap_or(vec![0; 2]);
    let (before, after) = pads.split_at(pads.len() / 2);
    let padding = [0, 1].map(|axis| [pair(before, 0)[axis], pair(after, 0)[axis]]);
    let mode = layer.choice(
        "auto_pad",
        &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""],
    )?;
    if matches!(mode, "NOTSET" | "") {
        return Ok((
            Window {
                size,
                stride,
                dilation,
                padding,
            },
            mode,
        ));
    }
    // ONNX Runtime lets `auto_pad` win in a pool, and refuses a convolution with both.
    ensure!(
        is_pool || padding == [[0; 2]; 2],
        "it has both pads and auto_pad"
    );
    Ok((
        Window {
            size,
            stride,
            dilation,
            padding: [[0; 2]; 2],
        },
        mode,
    ))
}

/// The window over an image, with any automatic padding worked out.
pub(super) fn window(
    layer: &mut Layer<'_, '_>,
    rank: usize,
    image: [usize; 2],
    size: Option<[usize; 2]>,
) -> Result<Window> {
    let (mut window, mode) = stated(layer, rank, size)?;
    for axis in (0..2).filter(|_| mode.starts_with("SAME")) {
        let stride = window.stride[axis];
        let reach = (image[axis].div_ceil(stride) - 1) * stride + window.span(axis);
        // ONNX Runtime then crops the image's start, and the standard does not.
        ensure_supported!(
            reach + 1 >= image[axis],
            "auto_pad with a stride past the window is ambiguous; give pads"
        );
        let total = reach.saturating_sub(image[axis]);
        let before = if mode == "SAME_UPPER" {
            total / 2
        } else {
            total.div_ceil(2)
        };
        window.padding[axis] = [before, total - before];
    }
    Ok(window)
}
