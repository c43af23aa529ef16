//! The text files that users write.

use std::fs;
use std::path::Path;

use crate::error::ensure;
use crate::{Error, Result};

const MAX_BYTES: u64 = 16 << 20;

/// A manifest, a profile or a kernel's source.
pub(crate) fn read(path: &Path) -> Result<String> {
    let unreadable = |error| Error::new(format!("cannot read the file: {error}"));
    let metadata = fs::metadata(path).map_err(unreadable)?;
    ensure!(metadata.is_file(), "this is not a file");
    ensure!(
        metadata.len() <= MAX_BYTES,
        "the file is past the limit of 16 MiB"
    );
    decode(&fs::read(path).map_err(unreadable)?).map(str::to_owned)
}

/// UTF-8, less any byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|error| {
        Error::new(format!("the file is not UTF-8 text: {error}")).help("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Such as `line 3, column 14`, for a byte offset.
pub(crate) fn position(text: &str, offset: usize) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    format!(
        "line {}, column {}",
        before.matches('\n').count() + 1,
        line.chars().count() + 1
    )
}
