//! Recognizes the files that users often mistake for a TFLite or ONNX model.

use crate::Error;

const DOWNLOAD: &str = "download the file itself, by its raw link";
const FROM_KERAS: &str =
    "convert it with `tf.lite.TFLiteConverter`, or with Keras's `model.export(format=\"onnx\")`";
const FROM_PYTORCH: &str = "load it in PyTorch, and export it with `torch.onnx.export`";

/// An error that says what the file is, if its first bytes tell.
pub(super) fn recognize(file: &[u8]) -> Option<Error> {
    let start = String::from_utf8_lossy(&file[..file.len().min(2048)]).to_lowercase();
    let text = start.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']);
    let is_zip = file.starts_with(b"PK\x03\x04");
    let identifier = file.get(4..8).unwrap_or_default();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let (what, help) = match () {
        () if text.starts_with("version https://git-lfs") => {
            ("a Git LFS pointer", "fetch the model with `git lfs pull`")
        }
        () if text.starts_with('<') && has(&["<html", "<!doctype html"]) => {
            ("an HTML page", DOWNLOAD)
        }
        () if is_zip && has(&["data.pkl", "/data/", "/models/model.json"]) => {
            ("a PyTorch archive", FROM_PYTORCH)
        }
        () if is_zip && has(&["metadata.json", "config.json", ".weights.h5"]) => {
            ("a Keras archive", FROM_KERAS)
        }
        () if is_zip => (
            "a ZIP archive",
            "unpack it, and give the .tflite or .onnx file in it",
        ),
        () if file.starts_with(b"\x1F\x8B") => ("compressed with gzip", "unpack it first"),
        () if file.starts_with(b"\x89HDF") => ("an HDF5 file, such as Keras saves", FROM_KERAS),
        () if matches!(file, [0x80, 2..=5, ..]) => {
            ("a Python pickle, such as PyTorch saves", FROM_PYTORCH)
        }
        () if file.get(5..10) == Some(b"\0\0\0{\"") => (
            "a safetensors file, with weights but no graph",
            FROM_PYTORCH,
        ),
        () if identifier == b"ORTM" => (
            "in ONNX Runtime's own format",
            "give the .onnx file that it was made from",
        ),
        () if has(&["unsigned char"]) && has(&["0x"]) => (
            "a model as a C array",
            "turn it back into bytes with `xxd -r -p`",
        ),
        () => return None,
    };
    Some(Error::new(format!("this is {what}, and no TFLite or ONNX model")).help(help))
}
