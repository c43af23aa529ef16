//! PNG and JPEG files.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use nnbake_compiler::ir::{ElementType, TensorType};

use super::{stored, takes_reals};

pub(super) fn is_one(bytes: &[u8]) -> bool {
    matches!(image::guess_format(bytes), Ok(ImageFormat::Png | ImageFormat::Jpeg))
}

/// Each way to see a tensor as one picture: its height, width and channels, and whether the channels come first.
fn layouts(shape: &[usize]) -> Vec<([usize; 3], bool)> {
    let batch = shape.iter().take(shape.len().saturating_sub(3)).take_while(|&&extent| extent == 1).count();
    let all = match shape[batch..] {
        [height, width] => vec![([height, width, 1], false)],
        [a, b, c] => vec![([a, b, c], false), ([b, c, a], true)],
        _ => Vec::new(),
    };
    all.into_iter().filter(|&([.., channels], _)| matches!(channels, 1 | 3 | 4)).collect()
}

/// `range` has the real numbers that black and white stand for.
pub(super) fn decode(bytes: &[u8], ty: &TensorType, range: Option<[f32; 2]>) -> Result<Vec<u8>> {
    let layouts = layouts(&ty.shape);
    let Some(&([rows, columns, _], _)) = layouts.first().filter(|_| takes_reals(ty) || ty.element.is_byte())
    else {
        bail!(
            "expected {ty}, found a picture; that takes a height, a width, and 1, 3 or 4 channels of floats or bytes"
        );
    };
    let unreadable = "this is no whole PNG or JPEG file";
    let mut decoder =
        ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder().context(unreadable)?;
    let wrong_size = |[width, height]: [u32; 2]| {
        format!(
            "expected a picture of {columns}x{rows} pixels for {ty}, found {width}x{height}\n  help: crop or resize it as the model was trained"
        )
    };
    let (size, orientation) =
        (<[u32; 2]>::from(decoder.dimensions()), decoder.orientation().context(unreadable)?);
    ensure!(u64::from(size[0]) * u64::from(size[1]) <= ty.count() as u64, wrong_size(size));
    let mut picture = DynamicImage::from_decoder(decoder).context(unreadable)?;
    picture.apply_orientation(orientation);
    let size = [picture.width(), picture.height()];
    let fits =
        |&([rows, columns, _], _): &([usize; 3], bool)| [columns, rows] == size.map(|extent| extent as usize);
    let ([.., channels], is_planar) = layouts.into_iter().find(fits).with_context(|| wrong_size(size))?;

    let is_opaque = || picture.to_rgba8().pixels().all(|pixel| pixel[3] == u8::MAX);
    ensure!(
        channels == 4 || is_opaque(),
        "the picture is partly transparent, and {ty} has no channel for that"
    );
    let samples = match channels {
        1 => picture.into_luma8().into_raw(),
        3 => picture.into_rgb8().into_raw(),
        _ => picture.into_rgba8().into_raw(),
    };
    let pixels = samples.len() / channels;
    let samples = (0..samples.len())
        .map(|at| samples[if is_planar { at % pixels * channels + at / pixels } else { at }]);
    if range.is_none() && ty.element.is_byte() {
        let flip = if ty.element == ElementType::I8 { 0x80 } else { 0 };
        return Ok(samples.map(|sample| sample ^ flip).collect());
    }
    ensure!(takes_reals(ty), "{ty} has no scale, so --pixel-range means nothing for it");
    let [black, white] = range.unwrap_or([0.0, 1.0]);
    Ok(stored(samples.map(|sample| black + f32::from(sample) * (white - black) / 255.0), ty))
}
