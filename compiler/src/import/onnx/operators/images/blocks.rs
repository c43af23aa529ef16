//! Operators that place parts of images.

use super::resize::listed_axes;
use super::window::spaced;
use crate::Result;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::counts;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::{MAX_RANK, Size, TensorType};

pub(super) fn col2im(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let image = counts(&cx.integers(1)?)?;
    let block = counts(&cx.integers(2)?)?;
    ensure!(
        (1..=MAX_RANK - 2).contains(&image.len()) && block.len() == image.len(),
        "its image_shape and its block_shape need a number for each spatial axis"
    );
    let window = spaced(cx, &block)?;
    // ONNX Runtime then adds other elements than the standard does.
    ensure_supported!(
        window.len() == 2 || window.iter().all(|axis| axis.span() == axis.size),
        "dilations are ambiguous unless it has two spatial axes"
    );
    let blocks = input.file_order_value(cx)?;
    let [batch, rows, positions] = cx.ty(blocks).axis_sizes()?;
    if let Some(ranged) = [&rows, &positions]
        .into_iter()
        .find(|size| size.is_ranged())
    {
        return Err(ranged.refusal("it"));
    }
    let taps = block.iter().copied().fold(1, usize::saturating_mul);
    ensure!(
        rows.extent().is_multiple_of(taps),
        "its input does not have {taps} rows for each channel"
    );
    let channels = rows.extent() / taps;
    let mut shape = sizes![&batch, channels];
    shape.extend(image.iter().copied().map(Size::from));
    TensorType::new(cx.element(blocks), &shape).check()?;

    let blocks = cx.reshape(blocks, sizes![batch * channels, positions * taps])?;
    let sums = cx.overlap_blocks(blocks, &window, &image)?;
    let value = cx.reshape(sums, shape)?;
    Ok(cx.unpermuted(value, input.dtype))
}

/// The odd pixel is cropped or added at the end.
pub(super) fn center_crop_pad(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let axes = listed_axes(cx, input.rank())?;
    let wanted = cx.extent_list(1)?;
    ensure!(wanted.len() == axes.len(), "it needs a size for each axis");
    let sizes = input.sizes(cx);
    let mut crops = vec![[0; 2]; input.rank()];
    let mut pads = crops.clone();
    for (axis, wanted) in axes.into_iter().zip(wanted) {
        let growth = &wanted - &sizes[axis];
        let Some(growth) = growth.fixed() else {
            return Err(growth.refusal("it"));
        };
        let total = growth.unsigned_abs() as usize;
        let margins = if growth < 0 { &mut crops } else { &mut pads };
        margins[input.value_axis(axis)] = [total / 2, total.div_ceil(2)];
    }
    let cropped = cx.crop(input.value, &crops)?;
    let padded = cx.pad_with_zeros(cropped, &pads)?;
    Ok(input.with_value(cx, padded))
}
