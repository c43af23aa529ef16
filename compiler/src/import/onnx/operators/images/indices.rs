//! The indices of a pool's maxima, and the way back from them. An index counts the elements of the
//! whole tensor, in the file's order.

use super::pools::Sliding;
use super::window::{from_images, kernel_shape, spaced};
use crate::Result;
use crate::compose::placeholders;
use crate::compose::scatter::ScatterReduction;
use crate::error::{ensure, ensure_supported};
use crate::import::numbers::check_counts;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::Rem;
use crate::ir::ElementType::{F32, I64};
use crate::ir::UnaryOp::ToWide;
use crate::ir::{Size, TensorType, Value};

pub(super) fn of_maxima(
    cx: &mut NodeContext<'_, '_>,
    input: &OnnxTensor,
    sliding: &Sliding,
    maxima: Value,
    is_column_major: bool,
) -> Result<OnnxTensor> {
    let sizes = input.sizes(cx);
    let image = &sizes[2..];
    ensure_supported!(
        cx.sizes(sliding.images)[1..=image.len()] == *image,
        "its indices are not implemented for auto_pad with a range"
    );
    let mut pixels = cx.pixels_of_maxima(sliding.images, maxima, &sliding.window)?;
    if is_column_major {
        pixels = column_major(cx, pixels, image)?;
    }
    let operands = [
        pixels,
        cx.count_up_to(&sizes[0], input.rank() - 1)?,
        cx.count_up_to(&sizes[1], 0)?,
        cx.size_scalar(&sizes[1])?,
        cx.size_scalar(&Size::product(image))?,
    ];
    let [pixel, batch, channel, channels, plane] = placeholders();
    let index = (batch * channels + channel) * plane + pixel;
    let indices = cx.map(&operands, index.apply(ToWide), I64)?;
    Ok(from_images(cx, indices, DataType::I64))
}

/// The numbers of pixels if the first spatial axis runs fastest.
fn column_major(cx: &mut NodeContext<'_, '_>, pixels: Value, image: &[Size]) -> Result<Value> {
    let mut numbers = cx.size_scalar(&Size::ZERO)?;
    for axis in (0..image.len()).rev() {
        let operands = [
            numbers,
            pixels,
            cx.size_scalar(&image[axis])?,
            cx.size_scalar(&Size::product(&image[axis + 1..]))?,
        ];
        let [so_far, pixel, len, pitch] = placeholders();
        numbers = cx.map_i32(
            &operands,
            so_far * len.clone() + (pixel / pitch).with(Rem, len),
        )?;
    }
    Ok(numbers)
}

pub(super) fn max_unpool(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let indices = cx.input(1)?;
    ensure!(
        indices.shape == input.shape && indices.dtype == DataType::I64,
        "it needs an i64 index for each element"
    );
    let kernel = kernel_shape(cx, &input, None)?;
    let window = spaced(cx, &kernel)?;
    ensure!(
        window.iter().all(|axis| axis.dilation == 1),
        "it cannot be dilated"
    );
    let mut sizes = cx.size_list(2)?;
    if sizes.is_empty() {
        sizes = input.sizes(cx);
        for (len, axis) in sizes[2..].iter_mut().zip(&window) {
            *len = (&*len - 1) * axis.stride + axis.size - axis.padding[0] - axis.padding[1];
        }
    }
    check_counts(cx, &sizes)?;
    ensure!(
        sizes.len() == input.rank(),
        "its output_shape needs {} numbers",
        input.rank()
    );
    TensorType::new(F32, &sizes).check()?;

    // Of several elements with one index, the last in the file's order stays.
    let count = cx.ty(input.value).element_count();
    let indices = indices.file_order_value(cx)?;
    let indices = cx.reinterpreted(indices, &sizes![&count, 1])?;
    let updates = input.file_order_value(cx)?;
    let updates = cx.reshape(updates, sizes![count])?;
    let zeros = cx.zeros(TensorType::new(F32, sizes![Size::product(&sizes)]))?;
    let flat = cx.scatter_nd(zeros, indices, updates, ScatterReduction::Replace)?;
    let value = cx.reshape(flat, sizes)?;
    Ok(cx.unpermuted(value, DataType::F32))
}
