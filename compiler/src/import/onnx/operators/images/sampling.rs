//! Operators that read images at positions which arrive at run time.

use super::window::{from_images, images};
use crate::Result;
use crate::compose::vision::{Interpolation, Outside, RegionPooling, Sampler};
use crate::compose::{placeholders, x};
use crate::error::ensure;
use crate::import::numbers::count;
use crate::import::onnx::DataType;
use crate::import::onnx::context::NodeContext;
use crate::import::onnx::layout::OnnxTensor;
use crate::ir::BinaryOp::{Less, Max};
use crate::ir::UnaryOp::{Abs, ToFloat};
use crate::ir::{Expr, PoolKind, Size};

fn sampler(cx: &mut NodeContext<'_, '_>, aligns_corners: bool) -> Result<Sampler> {
    // Opset 20 renamed the modes.
    let modes = ["linear", "bilinear", "nearest", "cubic", "bicubic"];
    let interpolation = match cx.choice("mode", &modes)? {
        "nearest" => Interpolation::Nearest,
        "cubic" | "bicubic" => Interpolation::Cubic,
        _ => Interpolation::Linear,
    };
    let outside = match cx.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "zeros" => Outside::Zero,
        "border" => Outside::Edge,
        _ if aligns_corners => Outside::Reflection,
        _ => Outside::Symmetry,
    };
    Ok(Sampler {
        interpolation,
        outside,
    })
}

/// From a coordinate between -1 and 1 to a position in pixels.
fn position(coordinate: Expr, len: Expr, aligns_corners: bool) -> Expr {
    // ONNX Runtime takes what no `i64` holds, and NaN, for the start of the axis.
    const FAR: f32 = (1_u64 << 62) as f32;

    let len = len.apply(ToFloat);
    let (position, start) = if aligns_corners {
        ((coordinate + 1.0) / 2.0 * (len - 1.0), 0.0)
    } else {
        (((coordinate + 1.0) * len - 1.0) / 2.0, -0.5)
    };
    let is_near = position.clone().apply(Abs).with(Less, FAR);
    is_near.select(position, start)
}

pub(super) fn grid_sample(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let grid = cx.input(1)?;
    let images = images(cx, &input)?;
    let sizes = input.sizes(cx);
    let image = &sizes[2..];
    let last = input.rank() - 1;
    ensure!(
        grid.rank() == input.rank()
            && grid.dtype == DataType::F32
            && grid.shape[0] == input.shape[0]
            && grid.sizes(cx)[last] == image.len().into(),
        "its grid does not match its input"
    );
    let aligns_corners = cx.flag("align_corners", false)?;
    let sampler = sampler(cx, aligns_corners)?;

    let grid = grid.file_order_value(cx)?;
    let grid = cx.with_size(grid, 0, &sizes[0])?;
    let mut shape = cx.sizes(grid);
    let points = Size::product(&shape[1..last]);
    let grid = cx.reshape(grid, sizes![&sizes[0], points, image.len()])?;
    let mut positions = Vec::new();
    // The grid has the innermost axis first.
    for (axis, len) in image.iter().enumerate() {
        let coordinate = Expr::pick(0, 2, ((image.len() - 1 - axis) as i32).into());
        let operands = [grid, cx.size_scalar(len)?];
        positions.push(cx.map_f32(&operands, position(coordinate, x(1), aligns_corners))?);
    }
    let pixels = cx.reshape(images, sizes![&sizes[0], Size::product(image), &sizes[1]])?;
    let samples = cx.sample(pixels, image, &positions, sampler)?;
    shape[last] = sizes[1].clone();
    let value = cx.reshape(samples, shape)?;
    Ok(from_images(cx, value, DataType::F32))
}

pub(super) fn affine_grid(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let matrices = cx.input(0)?;
    let sizes = cx.extent_list(1)?;
    let image = sizes.get(2..).unwrap_or_default();
    let spatial = image.len();
    ensure!(
        matches!(spatial, 2 | 3)
            && matrices.shape == [sizes[0].extent(), spatial, spatial + 1]
            && !matrices.sizes(cx)[1..].iter().any(Size::is_ranged),
        "its theta does not match its size"
    );
    let aligns_corners = cx.flag("align_corners", false)?;
    let matrices = matrices.file_order_value(cx)?;
    let matrices = cx.with_size(matrices, 0, &sizes[0])?;
    let columns = cx.transpose(matrices, &[0, 2, 1])?;
    let mut shape = sizes![&sizes[0], spatial + 1];
    shape.resize(1 + spatial, Size::ONE);
    shape.push(spatial.into());
    let mut operands = vec![cx.reshape(columns, shape)?];
    let column = |index: usize| Expr::pick(0, 1, (index as i32).into());
    let mut sum = column(spatial);
    for (axis, len) in image.iter().enumerate() {
        let own = [cx.count_up_to(len, spatial - axis)?, cx.size_scalar(len)?];
        let [index, len] = placeholders().map(|integer| integer.apply(ToFloat));
        let coordinate = if aligns_corners {
            index * 2.0 / (len - 1.0).with(Max, 1.0) - 1.0
        } else {
            (index * 2.0 + 1.0) / len - 1.0
        };
        operands.push(cx.map_f32(&own, coordinate)?);
        sum = sum + column(spatial - 1 - axis) * x(1 + axis);
    }
    let grid = cx.map_f32(&operands, sum)?;
    Ok(cx.unpermuted(grid, DataType::F32))
}

pub(super) fn roi_align(cx: &mut NodeContext<'_, '_>) -> Result<OnnxTensor> {
    let input = cx.input(0)?;
    let coordinates = if cx.opset() < 16 {
        ["output_half_pixel", "half_pixel"]
    } else {
        ["half_pixel", "output_half_pixel"]
    };
    let pooling = RegionPooling {
        kind: match cx.choice("mode", &["avg", "max"])? {
            "avg" => PoolKind::Average,
            _ => PoolKind::Max,
        },
        bins: [
            count(cx.int("output_height", 1)?)?,
            count(cx.int("output_width", 1)?)?,
        ],
        samples: Some(count(cx.int("sampling_ratio", 0)?)?).filter(|&ratio| ratio > 0),
        scale: cx.float("spatial_scale", 1.0)?,
        is_aligned: cx.choice("coordinate_transformation_mode", &coordinates)? == "half_pixel",
    };
    ensure!(!pooling.bins.contains(&0), "its result has no elements");
    let corners = cx.input(1)?;
    let image_indices = cx.input(2)?;
    ensure!(
        corners.dtype == DataType::F32
            && matches!(image_indices.dtype, DataType::I32 | DataType::I64)
            && matches!(corners.shape[..], [regions, 4] if image_indices.shape == [regions]),
        "it needs four floats and a batch index for each region"
    );
    let images = images(cx, &input)?;
    let corners = corners.file_order_value(cx)?;
    let regions = cx.ty(corners).size(0);
    let image_indices = cx.with_size(image_indices.value, 0, &regions)?;
    let pooled = cx.pool_regions(images, corners, image_indices, pooling)?;
    Ok(from_images(cx, pooled, DataType::F32))
}
