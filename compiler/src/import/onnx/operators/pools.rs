//! Maximum and average over a window.

use super::reductions::{average, extreme};
use super::window::{from_images, images, window};
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::layer::Layer;
use crate::import::onnx::layout::Tensor;
use crate::ir::{BinaryOp, Bounds, ElementType, Op, Pool, PoolKind, Value, Window};
use crate::limits::table_len;

fn pooled(
    layer: &mut Layer<'_, '_>,
    value: Value,
    kind: PoolKind,
    window: Window,
) -> Result<Value> {
    let ty = layer.ty(value);
    let [images, height, width, channels] = ty.dimensions()?;
    let [rows, columns] = window.positions([height, width])?;
    let keeps_nan = kind == PoolKind::Max && ty.element == ElementType::F32;
    layer.add(
        Op::Pool(Pool {
            kind,
            window,
            clamp: Bounds::NONE,
            keeps_nan,
        }),
        &[value],
        ty.reshaped([images, rows, columns, channels]),
    )
}

fn input(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Tensor> {
    layer.only("channels_last", 0)?;
    let stored = layer.moved(0)?;
    if kind == PoolKind::Max && layer.element(stored.value).is_byte() {
        Ok(stored)
    } else {
        layer.input(0)
    }
}

/// The window with more padding at the end, where its last position hangs over what the node states.
fn with_overhang(stated: Window, image: [usize; 2], rounds_up: bool) -> Result<Window> {
    let mut window = Window {
        dilation: [1; 2],
        ..stated
    };
    for (axis, extent) in image.into_iter().enumerate() {
        let [before, after] = stated.padding[axis];
        let (size, stride) = (stated.size[axis], stated.stride[axis]);
        let image_end = before + extent;
        let padded = image_end + after;
        // ONNX Runtime rounds its count of steps toward zero, so a window that is too large by less than a stride fits once.
        ensure!(
            size < padded + stride,
            "a window of {size} leaves no elements of an axis of {padded}"
        );
        let last_start = padded.saturating_sub(size).next_multiple_of(stride);
        // Rounding up adds a window, unless that would start past the image.
        if size > padded || (rounds_up && last_start < image_end) {
            window.padding[axis][1] = (last_start + size).saturating_sub(image_end);
        }
    }
    Ok(window)
}

/// From averages over the pixels inside the image, as the kernel gives them, to ones that count the window's padding.
fn counting_padding(
    layer: &mut Layer<'_, '_>,
    averages: Value,
    window: Window,
    image: [usize; 2],
) -> Result<Value> {
    if window.padding == [[0; 2]; 2] {
        return Ok(averages);
    }
    let mut operands = vec![averages];
    for (axis, extent) in image.into_iter().enumerate() {
        let [before, after] = window.padding[axis];
        let share = |index: usize| {
            let start = index * window.stride[axis];
            let covered = |from: usize, to: usize| {
                ((start + window.size[axis]).min(to) - start.max(from)) as f32
            };
            covered(before, before + extent) / covered(0, before + extent + after)
        };
        let len = table_len(layer.shape(averages)[axis + 1])?;
        let shares: Vec<_> = (0..len).map(share).collect();
        operands.push(layer.constant(ElementType::F32, &[len, 1, 1][..3 - axis], &shares)?);
    }
    layer.floats(&operands, x(0) * (x(1) * x(2)))
}

pub(super) fn pool(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Tensor> {
    // It orders the indices, which are not implemented.
    layer.ignore("storage_order");
    let input = input(layer, kind)?;
    let (value, [_, height, width, _]) = images(layer, &input)?;
    let (stated, image) = (
        window(layer, input.rank(), [height, width], None)?,
        [height, width],
    );
    ensure_supported!(
        (0..2).all(|axis| stated.span(axis) == stated.size[axis]),
        "a dilated pool is not implemented"
    );

    let rounds_up = layer.flag("ceil_mode", false)?;
    let window = with_overhang(stated, image, rounds_up)?;
    let mut result = pooled(layer, value, kind, window)?;
    if kind == PoolKind::Average && layer.flag("count_include_pad", false)? {
        // ONNX Runtime's older and quantized kernels divide by the whole window, even where it hangs over the padding.
        let counts_overhang = !layer.node.is_standard() || (layer.opset() < 19 && !rounds_up);
        result = counting_padding(
            layer,
            result,
            if counts_overhang { window } else { stated },
            image,
        )?;
    }
    from_images(layer, result, input.dtype, input.rank())
}

pub(super) fn global(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Tensor> {
    let input = input(layer, kind)?;
    ensure!(input.rank() >= 2, "its input has no channels");
    if matches!(input.rank(), 3 | 4) && input.order.last() == Some(&1) {
        let (value, [_, height, width, _]) = images(layer, &input)?;
        let result = pooled(
            layer,
            value,
            kind,
            Window {
                size: [height, width],
                ..Window::POINTWISE
            },
        )?;
        return from_images(layer, result, input.dtype, input.rank());
    }
    let (input, axes) = (input.real(layer)?, Vec::from_iter(2..input.rank()));
    if kind == PoolKind::Max {
        extreme(layer, &input, &axes, BinaryOp::Max)
    } else {
        average(layer, &input, &axes)
    }
}
