//! What convolutions and pools share. One dimension is an image of one row.

use crate::Result;
use crate::compose::OddPixel;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::{OnnxTensor, channels_last};
use crate::ir::{PoolKind, Size, Value, Window};

/// A tensor of `[batch, channels, ..]` as the kernels' images, with their dimensions.
pub(super) fn images(
    cx: &mut NodeContext<'_, '_>,
    tensor: &OnnxTensor,
) -> Result<(Value, [usize; 4])> {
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
    let value = tensor.value_in_order(cx, &channels_last(tensor.rank()))?;
    let dimensions = [tensor.shape[0], height, width, tensor.shape[1]];
    // A reshape would drop the scales of channels.
    let mut sizes = cx.sizes(value);
    if tensor.rank() == 3 {
        sizes.insert(1, Size::ONE);
    }
    let ty = cx.ty(value).reshaped(sizes);
    Ok((
        if tensor.rank() == 4 {
            value
        } else {
            cx.add(crate::ir::Op::Reshape, &[value], ty)?
        },
        dimensions,
    ))
}

/// The way back from [`images`].
pub(super) fn from_images(
    cx: &mut NodeContext<'_, '_>,
    value: Value,
    dtype: DataType,
    rank: usize,
) -> Result<OnnxTensor> {
    let mut shape = cx.sizes(value);
    shape.drain(1..5 - rank);
    let value = cx.reshape(value, shape)?;
    Ok(OnnxTensor::new(cx, value, dtype, channels_last(rank)))
}

/// One or two numbers as vertical and horizontal. A single number is horizontal.
pub(super) fn pair(numbers: &[usize], default_vertical: usize) -> [usize; 2] {
    match *numbers {
        [vertical, horizontal] => [vertical, horizontal],
        _ => [default_vertical, numbers[0]],
    }
}

/// An attribute with a number for each spatial axis.
pub(super) fn listed_pair(
    cx: &mut NodeContext<'_, '_>,
    name: &str,
    rank: usize,
    vertical: usize,
) -> Result<Option<[usize; 2]>> {
    Ok(cx
        .count_list(name, rank - 2)?
        .map(|numbers| pair(&numbers, vertical)))
}

/// The window as its attributes state it, and the node's `auto_pad`. `size` is that of the weights,
/// which a pool lacks.
pub(super) fn stated(
    cx: &mut NodeContext<'_, '_>,
    rank: usize,
    size: Option<[usize; 2]>,
) -> Result<(Window, &'static str)> {
    let mut listed = |name| listed_pair(cx, name, rank, 1);
    let own = listed("kernel_shape")?;
    let stride = listed("strides")?.unwrap_or([1; 2]);
    let dilation = listed("dilations")?.unwrap_or([1; 2]);
    let is_pool = size.is_none();
    let size = size
        .or(own)
        .ok_or_else(|| crate::import::onnx::context::missing("kernel_shape"))?;
    ensure!(
        own.is_none_or(|own| own == size),
        "its kernel_shape is not that of its weights"
    );
    ensure!(
        ![size, stride, dilation].as_flattened().contains(&0),
        "a size, stride or dilation is 0"
    );
    let pads = cx.count_list("pads", 2 * (rank - 2))?.unwrap_or(vec![0; 2]);
    let (before, after) = pads.split_at(pads.len() / 2);
    let padding = [0, 1].map(|axis| [pair(before, 0)[axis], pair(after, 0)[axis]]);
    let mode = cx.choice(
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

/// The window with any automatic padding worked out, and the images that it slides over.
pub(super) fn window(
    cx: &mut NodeContext<'_, '_>,
    rank: usize,
    images: Value,
    size: Option<[usize; 2]>,
    pool: Option<PoolKind>,
) -> Result<(Window, Value)> {
    let (mut window, mode) = stated(cx, rank, size)?;
    let odd = match mode {
        "SAME_UPPER" => OddPixel::After,
        "SAME_LOWER" => OddPixel::Before,
        _ => return Ok((window, images)),
    };
    window.check()?;
    for axis in 0..2 {
        let size = cx.ty(images).size(axis + 1);
        // ONNX Runtime then crops the image's start, and the standard does not.
        ensure_supported!(
            Size::from(-1).is_at_most(&window.overhang(axis, &size)),
            "auto_pad with a stride past the window is ambiguous; give pads"
        );
    }
    let images = cx.pad_same(images, &mut window, odd, pool)?;
    Ok((window, images))
}
