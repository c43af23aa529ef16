//! `SPACE_TO_BATCH_ND` and its inverse. Converters put them around a plain convolution to express
//! a dilated one, which is restored here.

use crate::Result;
use crate::compose::{AffineParts, stored_zero};
use crate::error::ensure;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{Expr, Graph, Op, Padding, Size, UnaryOp, Value};

/// The inputs of either operator. A sequence is treated as an image of one column.
struct Blocks {
    images: Value,
    size: [usize; 2],
    /// The padding on the way to the batch, and the crop on the way back.
    margins: [[Size; 2]; 2],
    is_sequence: bool,
}

impl Blocks {
    fn new(cx: &mut OperatorContext<'_, '_>) -> Result<Self> {
        let (value, input) = cx.input(0)?;
        let mut size = cx.counts(1)?;
        let fits = matches!(size.len(), 1 | 2)
            && size.len() + 2 == input.shape.len()
            && !size.contains(&0);
        ensure!(fits, "{input} has no blocks of {size:?}");
        let mut margins = cx.margin_sizes(2, size.len())?;
        let mut shape = input.sizes();
        let is_sequence = size.len() == 1;
        if is_sequence {
            size.push(1);
            margins.push([Size::ZERO; 2]);
            shape.insert(2, Size::ONE);
        }
        Ok(Self {
            images: cx.reshape(value, shape)?,
            size: [size[0], size[1]],
            margins: [margins[0].clone(), margins[1].clone()],
            is_sequence,
        })
    }

    /// Turns images back into sequences, if the input was one.
    fn restore_rank(&self, cx: &mut OperatorContext<'_, '_>, images: Value) -> Result<Value> {
        if !self.is_sequence {
            return Ok(images);
        }
        let [batch, len, _, channels] = cx.ty(images).axis_sizes()?;
        cx.reshape(images, vec![batch, len, channels])
    }

    /// The margins, unless they or the images are ranged.
    fn fixed_margins(&self, cx: &OperatorContext<'_, '_>) -> Option<Padding> {
        let is_ranged = cx.ty(self.images).is_ranged()
            || self.margins.as_flattened().iter().any(Size::is_ranged);
        (!is_ranged).then(|| {
            self.margins
                .each_ref()
                .map(|pair| pair.each_ref().map(Size::extent))
        })
    }
}

/// What a `SPACE_TO_BATCH_ND` did.
#[derive(Clone, Copy)]
pub(in crate::import::tflite) struct SpaceToBatch {
    images: Value,
    block: [usize; 2],
    padding: Padding,
    result_shape: [usize; 4],
}

pub(super) fn space_to_batch(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let blocks = Blocks::new(cx)?;
    let [block_y, block_x] = blocks.size;
    let [vertical, horizontal] = blocks.margins.clone();
    let pixel = cx.ty(blocks.images).reshaped([]);
    let zero = cx.filled(pixel.clone(), stored_zero(&pixel))?;
    let margins = [[Size::ZERO; 2], vertical, horizontal, [Size::ZERO; 2]];
    let padded = cx.pad_by_sizes(blocks.images, &margins, zero)?;
    let [images, height, width, channels] = cx.ty(padded).axis_sizes()?;
    let rows = height.div_floor(block_y as i64);
    let columns = width.div_floor(block_x as i64);
    let padded = cx.with_size(padded, 1, &(&rows * block_y))?;
    let padded = cx.with_size(padded, 2, &(&columns * block_x))?;
    let split = sizes![&images, &rows, block_y, &columns, block_x, &channels];
    let shape = sizes![images * block_y * block_x, rows, columns, channels];
    let result = cx.shuffle(padded, split, &[2, 4, 0, 1, 3, 5], shape)?;

    if let Some(padding) = blocks.fixed_margins(cx) {
        let record = SpaceToBatch {
            images: blocks.images,
            block: blocks.size,
            padding,
            result_shape: cx.ty(result).dimensions()?,
        };
        let origin = cx.graph.origin(result);
        cx.importer.space_to_batch.insert(origin, record);
    }
    blocks.restore_rank(cx, result)
}

pub(super) fn batch_to_space(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let blocks = Blocks::new(cx)?;
    if let Some(mut crops) = blocks.fixed_margins(cx)
        && let Some(uncropped) = dilated_conv(cx, &blocks, &mut crops)?
    {
        let cropped = cx.crop(uncropped, &[[0, 0], crops[0], crops[1]])?;
        return blocks.restore_rank(cx, cropped);
    }
    let [batch, rows, columns, channels] = cx.ty(blocks.images).axis_sizes()?;
    let [block_y, block_x] = blocks.size;
    let images = batch.div_floor((block_y * block_x) as i64);
    let split = sizes![block_y, block_x, &images, &rows, &columns, &channels];
    let shape = sizes![images, rows * block_y, columns * block_x, channels];
    let mut result = cx.shuffle(blocks.images, split, &[2, 3, 0, 4, 1, 5], shape)?;
    for (axis, [before, after]) in (1..).zip(&blocks.margins) {
        let len = cx.ty(result).size(axis) - before - after;
        cx.require_at_most(&Size::ONE, &len, &|| "its crops leave nothing".to_owned())?;
        result = cx.part(result, axis, before, &len)?;
    }
    blocks.restore_rank(cx, result)
}

/// The value before any clamp that gives this one, and that clamp.
fn strip_clamp(graph: &Graph, value: Value) -> (Value, Option<Op>) {
    match &graph.node(value.node).op {
        op @ Op::Map(Expr::Unary(UnaryOp::Clamp(_), clamped)) if **clamped == Expr::Operand(0) => {
            (graph.operands(value.node)[0], Some(op.clone()))
        }
        _ => (value, None),
    }
}

/// If `blocks` come from a plain convolution of a `SPACE_TO_BATCH_ND`, makes one dilated
/// convolution of the original images. Its padding cancels what it can of the `crops`.
fn dilated_conv(
    cx: &mut OperatorContext<'_, '_>,
    blocks: &Blocks,
    crops: &mut Padding,
) -> Result<Option<Value>> {
    let graph = &cx.graph;
    let (result, activation) = strip_clamp(graph, graph.origin(blocks.images));
    let Op::Conv(conv) = &graph.node(result.node).op else {
        return Ok(None);
    };
    let operands = graph.operands(result.node);
    let [input, mut weights, ref rest @ ..] = operands[..] else {
        return Ok(None);
    };
    let Some(&source) = cx.importer.space_to_batch.get(&graph.origin(input)) else {
        return Ok(None);
    };

    // The convolution of a sequence treats it as a row, which has the same bytes as a column.
    let is_row = blocks.is_sequence && graph.ty(input).shape[1] == 1;
    let as_column = |value: Value| {
        let mut shape = graph.ty(value).shape.clone();
        if is_row {
            shape.swap(1, 2);
        }
        shape
    };
    let mut ty = cx.ty(blocks.images);
    let mut conv = conv.clone();
    let window = &mut conv.window;
    let is_plain = window.stride == [1; 2]
        && window.dilation == [1; 2]
        && window.padding == Padding::default();
    let shapes_match = source.block == blocks.size
        && as_column(input) == source.result_shape
        && as_column(result) == ty.shape;
    let requantization = conv.epilogue.requantization.as_ref();
    let conv_zero = requantization.map(|requantization| requantization.input_zero);
    let padding_zero = graph
        .ty(source.images)
        .per_tensor()
        .map(AffineParts::zero_point);
    if !is_plain || !shapes_match || conv_zero != padding_zero {
        return Ok(None);
    }

    let filter = graph.ty(weights).reshaped(as_column(weights));
    window.size = [filter.shape[1], filter.shape[2]];
    window.dilation = source.block;
    window.padding = source.padding;
    let crops = crops.as_flattened_mut();
    for (padding, crop) in window.padding.as_flattened_mut().iter_mut().zip(crops) {
        let cancelled = usize::min(*padding, *crop);
        *padding -= cancelled;
        *crop -= cancelled;
    }
    let [batch, height, width, _] = graph.ty(source.images).dimensions()?;
    let [rows, columns] = window.positions([height, width])?;
    ty.shape = vec![batch, rows, columns, ty.shape[3]];
    if is_row {
        weights = cx.add(Op::Reshape, &[weights], filter)?;
    }
    let operands = [&[source.images, weights], rest].concat();
    let mut result = cx.add(Op::Conv(conv), &operands, ty.clone())?;
    if let Some(clamp) = activation {
        result = cx.add(clamp, &[result], ty)?;
    }
    Ok(Some(result))
}
