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

fn pooled(layer: &mut Layer<'_, '_>, value: Value, kind: PoolKind, window: Window) -> Result<Value> {
    let ty = layer.ty(value);
    let [images, height, width, channels] = ty.dimensions()?;
    let [rows, columns] = window.positions([height, width])?;
    let keeps_nan = kind == PoolKind::Max && ty.element == ElementType::F32;
    layer.add(
        Op::Pool(Pool { kind, window, clamp: Bounds::NONE, keeps_nan }),
        &[value],
        ty.reshaped([images, rows, columns, channels]),
    )
}

fn input(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Tensor> {
    layer.only("channels_last", 0)?;
    let stored = layer.moved(0)?;
    if kind == PoolKind::Max && layer.element(stored.value).is_byte() { Ok(stored) } else { layer.input(0) }
}

pub(super) fn pool(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Tensor> {
    // It orders the indices, which are not implemented.
    layer.ignore("storage_order");
    let input = input(layer, kind)?;
    let (value, [_, height, width, _]) = images(layer, &input)?;
    let (stated, image) = (window(layer, input.rank(), [height, width], None)?, [height, width]);
    ensure_supported!(
        (0..2).all(|axis| stated.span(axis) == stated.size[axis]),
        "a dilated pool is not implemented"
    );

    // Rounding up adds a window that hangs over the end, unless it would start past the image.
    let (mut window, rounds_up) = (Window { dilation: [1; 2], ..stated }, layer.flag("ceil_mode", false)?);
    for axis in (0..2).filter(|_| rounds_up) {
        let ([before, after], size, stride) = (stated.padding[axis], stated.size[axis], stated.stride[axis]);
        let last = (before + image[axis] + after).saturating_sub(size).next_multiple_of(stride);
        if last < before + image[axis] {
            window.padding[axis][1] = (last + size).saturating_sub(before + image[axis]);
        }
    }
    let mut result = pooled(layer, value, kind, window)?;

    // The kernel divides by the pixels inside the image.
    if kind == PoolKind::Average && layer.flag("count_include_pad", false)? && stated.padding != [[0; 2]; 2] {
        let mut operands = vec![result];
        for axis in 0..2 {
            let ([before, after], len) = (stated.padding[axis], table_len(layer.shape(result)[axis + 1])?);
            let share = |index: usize| {
                let start = index * stated.stride[axis];
                let covered =
                    |from: usize, to: usize| ((start + stated.size[axis]).min(to) - start.max(from)) as f32;
                covered(before, before + image[axis]) / covered(0, before + image[axis] + after)
            };
            let shares: Vec<_> = (0..len).map(share).collect();
            operands.push(layer.constant(ElementType::F32, &[len, 1, 1][..3 - axis], &shares)?);
        }
        result = layer.floats(&operands, x(0) * (x(1) * x(2)))?;
    }
    from_images(layer, result, input.kind, input.rank())
}

pub(super) fn global(layer: &mut Layer<'_, '_>, kind: PoolKind) -> Result<Tensor> {
    let input = input(layer, kind)?;
    ensure!(input.rank() >= 2, "its input has no channels");
    if matches!(input.rank(), 3 | 4) && input.order.last() == Some(&1) {
        let (value, [_, height, width, _]) = images(layer, &input)?;
        let result = pooled(layer, value, kind, Window { size: [height, width], ..Window::POINTWISE })?;
        return from_images(layer, result, input.kind, input.rank());
    }
    let (input, axes) = (input.real(layer)?, Vec::from_iter(2..input.rank()));
    if kind == PoolKind::Max {
        extreme(layer, &input, &axes, BinaryOp::Max)
    } else {
        average(layer, &input, &axes)
    }
}
