//! Checks JPEG files. The crate `image` invents the missing pixels of a damaged file, so a strict
//! decoder reads it first. That one refuses harmless padding, so the padding is removed.

use anyhow::Result;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

const START_OF_IMAGE: [u8; 2] = [0xFF, 0xD8];
const START_OF_SCAN: u8 = 0xDA;

/// Fails if the picture is truncated or damaged.
pub(super) fn check(bytes: &[u8]) -> Result<()> {
    let strict = DecoderOptions::default()
        .set_strict_mode(true)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    JpegDecoder::new_with_options(ZCursor::new(bytes), strict).decode()?;
    Ok(())
}

/// The file without the bytes between its segments, which libjpeg skips too. From the first scan
/// on, the decoder skips them itself. `None` if this is no JPEG, or it is damaged before a scan.
pub(super) fn without_padding(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut rest = bytes.strip_prefix(&START_OF_IMAGE)?;
    let mut kept = START_OF_IMAGE.to_vec();
    loop {
        if has_lost_its_marker(rest) {
            return None;
        }
        let padding = rest.windows(2).position(starts_segment)?;
        rest = &rest[padding..];
        let &[_, marker, high, low] = rest.first_chunk()?;
        if marker == START_OF_SCAN {
            kept.extend(rest);
            return Some(kept);
        }
        // The length counts itself, but not the marker.
        let length = usize::from(u16::from_be_bytes([high, low]));
        kept.extend(rest.split_off(..2 + length)?);
    }
}

/// Whether this looks like a segment whose marker is damaged: its length leads to the next segment.
/// Skipping it as padding would silently lose a table or the orientation.
fn has_lost_its_marker(bytes: &[u8]) -> bool {
    let Some(&[_, _, high, low]) = bytes.first_chunk() else {
        return false;
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    let next = bytes
        .get(2 + length..)
        .and_then(|rest| rest.first_chunk::<2>());
    !starts_segment(bytes) && length > 2 && next.is_some_and(|pair| starts_segment(pair))
}

/// After 0xFF, a second 0xFF is a fill byte and 0 is an escape. TEM (1) and the restart markers
/// have no segment.
fn starts_segment(pair: &[u8]) -> bool {
    pair[0] == 0xFF && !matches!(pair[1], 0xFF | 0x00 | 0x01 | 0xD0..=0xD7)
}
