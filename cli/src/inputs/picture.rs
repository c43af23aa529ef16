//! PNG and JPEG files.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use nnbake_compiler::ir::{ElementType, TensorType};

use super::{jpeg, stored, takes_reals};

/// The shares of red, green and blue in grey, in 65,536ths. They are those of BT.601, as in Pillow and OpenCV.
const LUMA: [u32; 3] = [19595, 38470, 7471];

pub(super) fn is_one(bytes: &[u8]) -> bool {
    matches!(
        image::guess_format(bytes),
        Ok(ImageFormat::Png | ImageFormat::Jpeg)
    ) || jpeg::without_padding(bytes).is_some()
}

/// Each way to see a tensor as one picture: its height, width and channels, and whether the channels come first.
fn layouts(shape: &[usize]) -> Vec<([usize; 3], bool)> {
    let batch = shape
        .iter()
        .take(shape.len().saturating_sub(3))
        .take_while(|&&extent| extent == 1)
        .count();
    let all = match shape[batch..] {
        [height, width] => vec![([height, width, 1], false)],
        [a, b, c] => vec![([a, b, c], false), ([b, c, a], true)],
        _ => Vec::new(),
    };
    all.into_iter()
        .filter(|&([.., channels], _)| matches!(channels, 1 | 3 | 4))
        .collect()
}

/// `range` has the real numbers that black and white stand for.
pub(super) fn decode(bytes: &[u8], ty: &TensorType, range: Option<[f32; 2]>) -> Result<Vec<u8>> {
    let layouts = layouts(&ty.shape);
    let Some(&([rows, columns, _], _)) = layouts
        .first()
        .filter(|_| takes_reals(ty) || ty.element.is_byte())
    else {
        bail!(
            "expected {ty}, found a picture; that takes a height, a width, and 1, 3 or 4 channels of floats or bytes"
        );
    };
    let unreadable = "this is no whole PNG or JPEG file";
    let unpadded = jpeg::without_padding(bytes);
    let bytes = unpadded.as_deref().unwrap_or(bytes);
    let mut decoder = ImageReader::new(Cursor::new(bytes))
        .with_guessed_format()?
        .into_decoder()
        .context(unreadable)?;
    let wrong_size = |[width, height]: [u32; 2]| {
        format!(
            "expected a picture of {columns}x{rows} pixels for {ty}, found {width}x{height}\n  \
            help: crop or resize it as the model was trained"
        )
    };
    let (size, orientation) = (
        <[u32; 2]>::from(decoder.dimensions()),
        decoder.orientation().context(unreadable)?,
    );
    ensure!(
        u64::from(size[0]) * u64::from(size[1]) <= ty.count() as u64,
        wrong_size(size)
    );
    if image::guess_format(bytes)? == ImageFormat::Jpeg {
        jpeg::check(bytes).context(unreadable)?;
    }
    let mut picture = DynamicImage::from_decoder(decoder).context(unreadable)?;
    picture.apply_orientation(orientation);
    let size = [picture.width(), picture.height()];
    let fits = |&([rows, columns, _], _): &([usize; 3], bool)| {
        [columns, rows] == size.map(|extent| extent as usize)
    };
    let ([.., channels], is_planar) = layouts
        .into_iter()
        .find(fits)
        .with_context(|| wrong_size(size))?;

    let color = picture.color();
    let full: u32 = if color.bytes_per_pixel() > color.channel_count() {
        65535
    } else {
        255
    };
    let pixels: Vec<_> = picture
        .into_rgba16()
        .pixels()
        .map(|it| it.0.map(|it| u32::from(it) * full / 65535))
        .collect();
    ensure!(
        channels == 4 || pixels.iter().all(|pixel| pixel[3] == full),
        "the picture is partly transparent, and {ty} has no channel for that"
    );
    let grey = |pixel: [u32; 4]| {
        (LUMA
            .iter()
            .zip(pixel)
            .map(|(share, it)| share * it)
            .sum::<u32>()
            + 0x8000)
            >> 16
    };
    let samples = (0..pixels.len() * channels).map(|at| match channels {
        1 => grey(pixels[at]),
        _ if is_planar => pixels[at % pixels.len()][at / pixels.len()],
        _ => pixels[at / channels][at % channels],
    });
    if range.is_none() && ty.element.is_byte() {
        let flip = if ty.element == ElementType::I8 {
            0x80
        } else {
            0
        };
        return Ok(samples
            .map(|sample| ((sample * 255 + full / 2) / full) as u8 ^ flip)
            .collect());
    }
    ensure!(
        takes_reals(ty),
        "{ty} has no scale, so --pixel-range means nothing for it"
    );
    let [black, white] = range.unwrap_or([0.0, 1.0]).map(f64::from);
    Ok(stored(
        samples
            .map(|sample| (black + f64::from(sample) * (white - black) / f64::from(full)) as f32),
        ty,
    ))
}
