//! Maximum and average over a window.

use super::window::{from_images, images, window};
use crate::Result;
use crate::compose::x;
use crate::error::{ensure, ensure_supported};
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::import::onnx::operators::reductions::axes::{average, extreme};
use crate::ir::{BinaryOp, Bounds, ElementType, Op, Pool, PoolKind, Size, Value, Window};
use crate::limits::table_len;

fn pooled(
    cx: &mut NodeContext<'_, '_>,
    value: Value,
    kind: PoolKind,
    window: Window,
) -> Result<Value> {
    let ty = cx.ty(value);
    let [images, height, width, channels] = ty.dimensions()?;
    let [rows, columns] = window.positions([height, width])?;
    let keeps_nan = kind == PoolKind::Max && ty.element == ElementType::F32;
    cx.add(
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

fn input(cx: &mut NodeContext<'_, '_>, kind: PoolKind) -> Result<OnnxTensor> {
    cx.require_default("channels_last", 0)?;
    let stored = cx.stored_input(0)?;
    if kind == PoolKind::Max && cx.element(stored.value).is_byte() {
        Ok(stored)
    } else {
        cx.input(0)
    }
}

/// The window with more padding at the end, where its last position hangs over what the node
/// states.
fn with_overhang(stated: Window, image: [usize; 2], rounds_up: bool) -> Result<Window> {
    let mut window = Window {
        dilation: [1; 2],
        ..stated
    };
    for (axis, extent) in image.into_iter().enumerate() {
        let [before, after] = stated.padding[axis];
        let size = stated.size[axis];
        let stride = stated.stride[axis];
        let image_end = before + extent;
        let padded = image_end + after;
        // ONNX Runtime rounds its count of steps toward zero, so a window that is too large by less
        // than a stride fits once.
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

/// From averages over the pixels inside the image, as the kernel gives them, to ones that count the
/// window's padding.
fn counting_padding(
    cx: &mut NodeContext<'_, '_>,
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
        let len = table_len(cx.shape(averages)[axis + 1])?;
        let shares: Vec<_> = (0..len).map(share).collect();
        operands.push(cx.constant(ElementType::F32, &[len, 1, 1][..3 - axis], &shares)?);
    }
    cx.map_f32(&operands, x(0) * (x(1) * x(2)))
}

/// A pool whose padding serves images of every size.
fn ranged_pool(
    cx: &mut NodeContext<'_, '_>,
    mut value: Value,
    kind: PoolKind,
    stated: Window,
    rounds_up: bool,
) -> Result<Value> {
    ensure_supported!(
        cx.node.is_standard() || !rounds_up,
        "ceil_mode is not implemented for a range"
    );
    let mut window = Window {
        dilation: [1; 2],
        ..stated
    };
    if rounds_up {
        // Rounding up adds a window, unless that would start past the image.
        for (axis, [_, after]) in window.padding.iter_mut().enumerate() {
            *after = (*after + stated.stride[axis] - 1)
                .min(stated.size[axis] - 1)
                .max(*after);
        }
    }
    if kind == PoolKind::Average && cx.flag("count_include_pad", false)? {
        let [rows, columns] = stated.padding;
        value = cx.pad_with_zeros(value, &[[0; 2], rows, columns, [0; 2]])?;
        for (padding, [_, counted]) in window.padding.iter_mut().zip(stated.padding) {
            *padding = [0, padding[1] - counted];
        }
    }
    pooled(cx, value, kind, window)
}

pub fn pool(cx: &mut NodeContext<'_, '_>, kind: PoolKind) -> Result<OnnxTensor> {
    // It orders the indices, which are not implemented.
    cx.ignore("storage_order");
    let input = input(cx, kind)?;
    let (value, [_, height, width, _]) = images(cx, &input)?;
    let (stated, value) = window(cx, input.rank(), value, None, Some(kind))?;
    let image = [height, width];
    ensure_supported!(
        (0..2).all(|axis| stated.span(axis) == stated.size[axis]),
        "a dilated pool is not implemented"
    );

    let rounds_up = cx.flag("ceil_mode", false)?;
    if cx.sizes(value)[1..].iter().any(Size::is_ranged) {
        let result = ranged_pool(cx, value, kind, stated, rounds_up)?;
        return from_images(cx, result, input.dtype, input.rank());
    }
    let window = with_overhang(stated, image, rounds_up)?;
    let mut result = pooled(cx, value, kind, window)?;
    if kind == PoolKind::Average && cx.flag("count_include_pad", false)? {
        // ONNX Runtime's older and quantized kernels divide by the whole window, even where it
        // hangs over the padding.
        let counts_overhang = !cx.node.is_standard() || (cx.opset() < 19 && !rounds_up);
        result = counting_padding(
            cx,
            result,
            if counts_overhang { window } else { stated },
            image,
        )?;
    }
    from_images(cx, result, input.dtype, input.rank())
}

pub fn global(cx: &mut NodeContext<'_, '_>, kind: PoolKind) -> Result<OnnxTensor> {
    let input = input(cx, kind)?;
    ensure!(input.rank() >= 2, "its input has no channels");
    let has_fixed_images = !input.sizes(cx)[1..].iter().any(Size::is_ranged);
    if matches!(input.rank(), 3 | 4) && input.order.last() == Some(&1) && has_fixed_images {
        let (value, [_, height, width, _]) = images(cx, &input)?;
        let result = pooled(
            cx,
            value,
            kind,
            Window {
                size: [height, width],
                ..Window::POINTWISE
            },
        )?;
        return from_images(cx, result, input.dtype, input.rank());
    }
    let input = input.dequantized(cx)?;
    let axes = Vec::from_iter(2..input.rank());
    if kind == PoolKind::Max {
        extreme(cx, &input, &axes, BinaryOp::Max)
    } else {
        average(cx, &input, &axes)
    }
}
