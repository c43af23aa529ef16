//! Recognizes text files, to refuse them with advice. Text does not say whether its numbers are
//! quantized, or what is a header, an index or a decimal comma.

use std::ffi::OsStr;

use nnbake_compiler::ir::{ElementType, TensorType};

use super::{npy, takes_reals};

const EXTENSIONS: [&str; 12] = [
    "csv", "json", "jsonl", "ndjson", "psv", "tab", "text", "toml", "tsv", "txt", "yaml", "yml",
];

/// `extension` is in lower case.
pub(super) fn has_extension(extension: &OsStr) -> bool {
    EXTENSIONS.iter().any(|&known| extension == known)
}

/// Whether the bytes could be a list of numbers.
pub(super) fn looks_like_numbers(bytes: &[u8]) -> bool {
    let is_plain = |letter: char| !letter.is_control() || letter.is_whitespace();
    str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_plain))
        && bytes.iter().any(u8::is_ascii_digit)
}

/// How to convert a text file with this extension to an array for `ty`.
pub(super) fn help(extension: &OsStr, ty: &TensorType) -> String {
    let stored = npy::element_name(ty.element);
    let dtype = if takes_reals(ty) { "float32" } else { &stored };
    let array = match extension.to_str() {
        Some("json") => format!("numpy.array(json.load(open(FILE)), \"{dtype}\")"),
        Some("csv") => format!("numpy.loadtxt(FILE, \"{dtype}\", delimiter=\",\")"),
        _ => format!("numpy.loadtxt(FILE, \"{dtype}\")"),
    };
    let mut help =
        format!("save its numbers as an array: `numpy.save(\"input.npy\", {array}.ravel())`");
    if takes_reals(ty) && ty.element != ElementType::F32 {
        help += &format!(", with \"{stored}\" if they are quantized already");
    }
    help
}
