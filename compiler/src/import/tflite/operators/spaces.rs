//! Operators that change the size of images.

use crate::compose::Sampling;
use crate::error::ensure;
use crate::import::tflite::context::OperatorContext;
use crate::ir::{Size, Value};
use crate::{Error, Result};

struct Resize {
    images: Value,
    size: [Size; 2],
    sampling: Sampling,
}

impl Resize {
    fn new(cx: &mut OperatorContext<'_, '_>) -> Result<Self> {
        let (images, input) = cx.input(0)?;
        let size = cx.count_sizes(1)?;
        let [batch, _, _, channels] = input.dimensions()?;
        let [height, width] = &size[..] else {
            return Err(Error::new(format!("{size:?} is no size of an image")));
        };
        // Checks the size, before tables are made for it.
        cx.result_type([batch, height.extent(), width.extent(), channels])?;
        let sampling = Sampling {
            align_corners: cx.options.flag("align_corners")?,
            half_pixel_centers: cx.options.flag("half_pixel_centers")?,
        };
        Ok(Self {
            images,
            size: [height.clone(), width.clone()],
            sampling,
        })
    }
}

pub(super) fn resize_nearest(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let resize = Resize::new(cx)?;
    cx.resize_nearest(resize.images, resize.size, resize.sampling)
}

pub(super) fn resize_bilinear(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let resize = Resize::new(cx)?;
    let sampling = resize.sampling;
    ensure!(
        !(sampling.align_corners && sampling.half_pixel_centers),
        "it aligns both the corners and the centres"
    );
    cx.resize_bilinear(resize.images, resize.size, sampling)
}

pub(super) fn depth_to_space(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let value = cx.input_value(0)?;
    let block = cx.options.count("block_size")?;
    cx.depth_to_space(value, [block; 2])
}

pub(super) fn space_to_depth(cx: &mut OperatorContext<'_, '_>) -> Result<Value> {
    let (value, input) = cx.input(0)?;
    let block = cx.options.count("block_size")?;
    let [images, height, width, channels] = input.axis_sizes()?;
    ensure!(
        (1..=height.extent()).contains(&block),
        "{input} has no blocks of {block}"
    );
    let [rows, columns] = [height, width].map(|size| size.div_floor(block as i64));
    let depth = &channels * block * block;
    let split = sizes![&images, &rows, block, &columns, block, channels];
    let shape = sizes![images, rows, columns, depth];
    cx.shuffle(value, split, &[0, 1, 3, 2, 4, 5], shape)
}
