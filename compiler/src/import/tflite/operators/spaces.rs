//! Operators that change the size of images.

use crate::compose::Sampling;
use crate::error::ensure;
use crate::import::tflite::layer::Layer;
use crate::ir::{Expr, Op, Padding, UnaryOp, Value};
use crate::{Error, Result};

pub(super) fn resize(layer: &mut Layer<'_, '_>, is_bilinear: bool) -> Result<Value> {
    let ((value, input), size, field) = (
        layer.input(0)?,
        layer.counts(1)?,
        if is_bilinear { 2 } else { 0 },
    );
    let ([images, _, _, channels], &[height, width]) = (input.dimensions()?, &size[..]) else {
        return Err(Error::new(format!("{size:?} is no size of an image")));
    };
    layer.result([images, height, width, channels])?;
    let sampling = Sampling {
        align_corners: layer.get(field)?,
        half_pixel_centers: layer.get(field + 1)?,
    };
    if !is_bilinear {
        return layer.resize_nearest(value, [height, width], sampling);
    }
    ensure!(
        !(sampling.align_corners && sampling.half_pixel_centers),
        "it aligns both the corners and the centres"
    );
    layer.resize_bilinear(value, [height, width], sampling)
}

pub(super) fn depth_to_space(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let (value, block) = (layer.input(0)?.0, layer.count_option(0, 0)?);
    layer.depth_to_space(value, [block; 2])
}

pub(super) fn space_to_depth(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let ((value, input), block) = (layer.input(0)?, layer.count_option(0, 0)?);
    let [images, height, width, channels] = input.dimensions()?;
    ensure!(
        (1..=height).contains(&block),
        "{input} has no blocks of {block}"
    );
    let [rows, columns] = [height / block, width / block];
    let shape = [
        images,
        rows,
        columns,
        (block * block).saturating_mul(channels),
    ];
    layer.shuffle(
        value,
        &[images, rows, block, columns, block, channels],
        &[0, 1, 3, 2, 4, 5],
        shape,
    )
}

/// The operands of both moves between space and batch. A sequence is an image of one column.
struct Blocks {
    images: Value,
    size: [usize; 2],
    margins: Padding,
    is_sequence: bool,
}

impl Blocks {
    fn new(layer: &mut Layer<'_, '_>) -> Result<Self> {
        let ((value, input), mut size) = (layer.input(0)?, layer.counts(1)?);
        let fits = matches!(size.len(), 1 | 2)
            && size.len() + 2 == input.shape.len()
            && !size.contains(&0);
        ensure!(fits, "{input} has no blocks of {size:?}");
        let (mut margins, mut shape, is_sequence) =
            (layer.margins(2, size.len())?, input.shape, size.len() == 1);
        if is_sequence {
            size.push(1);
            margins.push([0, 0]);
            shape.insert(2, 1);
        }
        Ok(Self {
            images: layer.reshape(value, shape)?,
            size: [size[0], size[1]],
            margins: [margins[0], margins[1]],
            is_sequence,
        })
    }

    fn finish(&self, layer: &mut Layer<'_, '_>, value: Value) -> Result<Value> {
        let shape = layer.shape(value);
        if self.is_sequence {
            layer.reshape(value, [shape[0], shape[1], shape[3]])
        } else {
            Ok(value)
        }
    }
}

/// The images that a `SPACE_TO_BATCH_ND` read, with its block, its padding and the shape that it made.
pub(in crate::import::tflite) type Spread = (Value, [usize; 2], Padding, [usize; 4]);

pub(super) fn space_to_batch(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let blocks @ Blocks {
        images: value,
        size: [down, across],
        margins,
        ..
    } = Blocks::new(layer)?;
    let padded = layer.pad_with_zeros(value, &[[0, 0], margins[0], margins[1], [0, 0]])?;
    let [images, height, width, channels] = layer.ty(padded).dimensions()?;
    let [rows, columns] = [height / down, width / across];
    let shape = [
        (down * across).saturating_mul(images),
        rows,
        columns,
        channels,
    ];
    let batch = layer.shuffle(
        padded,
        &[images, rows, down, columns, across, channels],
        &[2, 4, 0, 1, 3, 5],
        shape,
    )?;
    let key = layer.graph.origin(batch);
    layer
        .importer
        .made
        .spread
        .insert(key, (value, [down, across], margins, shape));
    blocks.finish(layer, batch)
}

pub(super) fn batch_to_space(layer: &mut Layer<'_, '_>) -> Result<Value> {
    let mut blocks = Blocks::new(layer)?;
    let whole = match dilated(layer, &mut blocks)? {
        Some(whole) => whole,
        None => {
            let ([batch, rows, columns, channels], [down, across]) =
                (layer.ty(blocks.images).dimensions()?, blocks.size);
            let images = batch / (down * across);
            let shape = [images, rows * down, columns * across, channels];
            layer.shuffle(
                blocks.images,
                &[down, across, images, rows, columns, channels],
                &[2, 3, 0, 4, 1, 5],
                shape,
            )?
        }
    };
    let cropped = layer.crop(whole, &[[0, 0], blocks.margins[0], blocks.margins[1]])?;
    blocks.finish(layer, cropped)
}

/// A plain convolution between the two moves is a dilated one. Its padding takes what it can of the crop.
fn dilated(layer: &mut Layer<'_, '_>, blocks: &mut Blocks) -> Result<Option<Value>> {
    let (graph, mut result, mut ty) = (
        &layer.graph,
        layer.graph.origin(blocks.images),
        layer.ty(blocks.images),
    );
    let mut activation = None;
    if let op @ Op::Map(Expr::Unary(UnaryOp::Clamp(_), clamped)) = &graph.node(result.node).op
        && **clamped == Expr::Operand(0)
    {
        (activation, result) = (Some(op.clone()), graph.operands(result.node)[0]);
    }
    let (Op::Conv(conv), mut operands) = (&graph.node(result.node).op, graph.operands(result.node))
    else {
        return Ok(None);
    };
    let spread = layer
        .importer
        .made
        .spread
        .get(&graph.origin(operands[0]))
        .filter(|it| it.1 == blocks.size);
    let (mut conv, zero) = (
        conv.clone(),
        conv.epilogue
            .requantization
            .as_ref()
            .map(|it| it.input_zero),
    );
    let mut window = conv.window;
    let is_plain =
        (window.stride, window.dilation, window.padding) == ([1; 2], [1; 2], Padding::default());
    let Some(&(images, dilation, padding, batch)) = spread.filter(|_| is_plain) else {
        return Ok(None);
    };
    // The convolution of a sequence takes it for a row, which is the same bytes as a column.
    let is_row = blocks.is_sequence && graph.ty(operands[0]).shape[1] == 1;
    let upright = |value: Value| {
        let mut shape = graph.ty(value).shape.clone();
        shape.swap(1, if is_row { 2 } else { 1 });
        shape
    };
    if upright(operands[0]) != batch
        || upright(result) != ty.shape
        || graph
            .ty(images)
            .per_tensor()
            .map(|(_, zero_point)| zero_point)
            != zero
    {
        return Ok(None);
    }
    let filter = graph.ty(operands[1]).reshaped(upright(operands[1]));
    (window.size, window.dilation, window.padding) =
        ([filter.shape[1], filter.shape[2]], dilation, padding);
    for (own, crop) in window
        .padding
        .as_flattened_mut()
        .iter_mut()
        .zip(blocks.margins.as_flattened_mut())
    {
        (*own, *crop) = (own.saturating_sub(*crop), crop.saturating_sub(*own));
    }
    let [count, height, width, _] = graph.ty(images).dimensions()?;
    let [rows, columns] = window.positions([height, width])?;
    ty.shape = vec![count, rows, columns, ty.shape[3]];
    if is_row {
        operands[1] = layer.add(Op::Reshape, &operands[1..2], filter)?;
    }
    (conv.window, operands[0]) = (window, images);
    let whole = layer.add(Op::Conv(conv), &operands, ty.clone())?;
    activation
        .map_or(Ok(whole), |clamp| layer.add(clamp, &[whole], ty))
        .map(Some)
}
