//! PNG and JPEG files.

use std::ffi::OsStr;
use std::io::Cursor;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use nnbake_compiler::ir::{ElementType, TensorType};

use super::{encode_reals, jpeg, takes_reals};

/// The real numbers that black and white stand for.
#[derive(Clone, Copy)]
pub(super) struct PixelRange {
    pub black: f32,
    pub white: f32,
}

/// `extension` is in lower case.
pub(super) fn has_extension(extension: &OsStr) -> bool {
    matches!(extension.to_str(), Some("png" | "jpg" | "jpeg"))
}

pub(super) fn is_picture(bytes: &[u8]) -> bool {
    matches!(
        image::guess_format(bytes),
        Ok(ImageFormat::Png | ImageFormat::Jpeg)
    ) || jpeg::without_padding(bytes).is_some()
}

/// A way to see a tensor as one picture.
#[derive(Clone, Copy)]
struct PictureLayout {
    height: usize,
    width: usize,
    channels: usize,
    channels_first: bool,
}

impl PictureLayout {
    /// All that fit the shape, with channels last before channels first.
    fn candidates(mut shape: &[usize]) -> Vec<Self> {
        while shape.len() > 3 && shape[0] == 1 {
            shape = &shape[1..];
        }
        let mut layouts = Vec::new();
        if let [height, width] = *shape {
            layouts.push(Self {
                height,
                width,
                channels: 1,
                channels_first: false,
            });
        }
        if let [height, width, channels @ (1 | 3 | 4)] = *shape {
            layouts.push(Self {
                height,
                width,
                channels,
                channels_first: false,
            });
        }
        if let [channels @ (1 | 3 | 4), height, width] = *shape {
            layouts.push(Self {
                height,
                width,
                channels,
                channels_first: true,
            });
        }
        layouts
    }

    fn fits(&self, picture: &DynamicImage) -> bool {
        self.width == picture.width() as usize && self.height == picture.height() as usize
    }

    fn wrong_size(&self, ty: &TensorType, width: u32, height: u32) -> Error {
        anyhow!(
            "expected a picture of {}x{} pixels for {ty}, found {width}x{height}\n  \
            help: crop or resize it as the model was trained",
            self.width,
            self.height
        )
    }

    /// The tensor's elements in row-major order, from pixels in RGBA.
    fn samples(self, pixels: &[[u32; 4]]) -> impl Iterator<Item = u32> {
        (0..pixels.len() * self.channels).map(move |index| {
            if self.channels == 1 {
                grey(pixels[index])
            } else if self.channels_first {
                pixels[index % pixels.len()][index / pixels.len()]
            } else {
                pixels[index / self.channels][index % self.channels]
            }
        })
    }
}

/// The luma of BT.601, with weights in 65,536ths as in Pillow and OpenCV.
fn grey([red, green, blue, _]: [u32; 4]) -> u32 {
    (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16
}

pub(super) fn decode(bytes: &[u8], ty: &TensorType, range: Option<PixelRange>) -> Result<Vec<u8>> {
    let layouts = PictureLayout::candidates(&ty.shape);
    if layouts.is_empty() || !(takes_reals(ty) || ty.element.is_byte()) {
        bail!(
            "expected {ty}, found a picture; that takes a height, a width, and 1, 3 or 4 channels of floats or bytes"
        );
    }
    let wrong_size = |width, height| layouts[0].wrong_size(ty, width, height);
    let picture = read_upright(bytes, ty.count(), wrong_size)?;
    let Some(layout) = layouts.iter().find(|layout| layout.fits(&picture)) else {
        return Err(wrong_size(picture.width(), picture.height()));
    };

    let color = picture.color();
    let has_16_bits = color.bytes_per_pixel() > color.channel_count();
    let max_sample: u32 = if has_16_bits { 65535 } else { 255 };
    let to_own_depth = |sample: u16| u32::from(sample) * max_sample / 65535;
    let rgba = picture.into_rgba16();
    let pixels: Vec<_> = rgba
        .pixels()
        .map(|pixel| pixel.0.map(to_own_depth))
        .collect();
    ensure!(
        layout.channels == 4 || pixels.iter().all(|&[.., alpha]| alpha == max_sample),
        "the picture is partly transparent, and {ty} has no channel for that"
    );
    encode_samples(layout.samples(&pixels), max_sample, ty, range)
}

/// Decodes a picture and applies its orientation. One of more than `max_pixels` is refused before
/// it takes any memory, with the error that `wrong_size` makes of its width and height.
fn read_upright(
    bytes: &[u8],
    max_pixels: usize,
    wrong_size: impl Fn(u32, u32) -> Error,
) -> Result<DynamicImage> {
    let unreadable = "this is no whole PNG or JPEG file";
    let unpadded = jpeg::without_padding(bytes);
    let bytes = unpadded.as_deref().unwrap_or(bytes);
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    let mut decoder = reader.into_decoder().context(unreadable)?;
    let orientation = decoder.orientation().context(unreadable)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > max_pixels as u64 {
        return Err(wrong_size(width, height));
    }
    if image::guess_format(bytes)? == ImageFormat::Jpeg {
        jpeg::check(bytes).context(unreadable)?;
    }
    let mut picture = DynamicImage::from_decoder(decoder).context(unreadable)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// The tensor's bytes, from samples between 0 for black and `max_sample` for white.
fn encode_samples(
    samples: impl Iterator<Item = u32>,
    max_sample: u32,
    ty: &TensorType,
    range: Option<PixelRange>,
) -> Result<Vec<u8>> {
    if range.is_none() && ty.element.is_byte() {
        // Flipping the top bit maps 0..=255 to -128..=127.
        let sign_flip = if ty.element == ElementType::I8 {
            0x80
        } else {
            0
        };
        let to_byte = |sample| ((sample * 255 + max_sample / 2) / max_sample) as u8 ^ sign_flip;
        return Ok(samples.map(to_byte).collect());
    }
    ensure!(
        takes_reals(ty),
        "{ty} has no scale, so --pixel-range means nothing for it"
    );
    let range = range.unwrap_or(PixelRange {
        black: 0.0,
        white: 1.0,
    });
    let black = f64::from(range.black);
    let span = f64::from(range.white) - black;
    let to_real = |sample| (black + f64::from(sample) * span / f64::from(max_sample)) as f32;
    Ok(encode_reals(samples.map(to_real), ty))
}
