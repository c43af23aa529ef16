//! From a model file to a verified graph.

mod capacities;
mod numbers;
mod onnx;
mod other_formats;
mod ports;
mod quantized_inputs;
mod tflite;

use std::path::Path;

use crate::compose::Composer;
use crate::error::ensure;
use crate::extension::Extensions;
use crate::ir::{self, Graph, verify};
use crate::{Error, Options, Result, text_file};

/// The most that a FlatBuffer or a Protocol Buffer can address.
const MAX_FILE_BYTES: u64 = 1 << 31;

/// For an open dimension without a name. It follows the help that shows `input_shapes`.
const UNNAMED_RANGE_HELP: &str = "for a range, write a name there such as \"length\", \
    and add `dimensions = { \"length\": 1..=256 }`";

/// Reads a model file. The caller adds the file's name to an error, as the user spelled it.
pub fn read(path: &Path, options: &Options) -> Result<Graph> {
    let unreadable = |error| Error::new(format!("cannot read the model: {error}"));
    let metadata = std::fs::metadata(path).map_err(unreadable)?;
    ensure!(metadata.is_file(), "this is not a file");
    ensure!(
        metadata.len() <= MAX_FILE_BYTES,
        "the file is past the limit of 2 GiB"
    );
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let mut graph = import_as(&bytes, Some(path), options)?;
    graph.sources.push(path.to_owned());
    Ok(graph)
}

pub fn import(bytes: &[u8], options: &Options) -> Result<Graph> {
    import_as(bytes, None, options)
}

/// The content decides the format. The file's name only chooses the error for unknown content.
fn import_as(bytes: &[u8], path: Option<&Path>, options: &Options) -> Result<Graph> {
    ensure!(!bytes.is_empty(), "the file is empty");
    let extensions = Extensions::load(&options.extensions)?;
    let graph = if bytes.get(4..8) == Some(tflite::IDENTIFIER) {
        tflite::import(bytes, &extensions, options)?
    } else if is_text_graph(bytes, path) {
        import_text(text_file::decode(bytes)?, &extensions, options)?
    } else {
        let model = match onnx::decode(bytes) {
            Some(Ok(model)) => model,
            Some(Err(error)) => return Err(other_formats::recognize(bytes).unwrap_or(error)),
            None => return Err(other_formats::recognize(bytes).unwrap_or_else(|| unknown(bytes))),
        };
        onnx::import(&model, bytes, path, &extensions, options)?
    };
    let mut graph = capacities::bound_open_outputs(graph, &options.output_capacities)?;
    if options.quantized_inputs {
        quantized_inputs::take_integers(&mut graph)?;
    }
    verify(&graph)?;
    graph.sources.extend_from_slice(&options.extensions);
    graph.sources.extend(extensions.sources());
    graph.sources.extend(options.device_profile.clone());
    Ok(graph)
}

fn is_text_graph(bytes: &[u8], path: Option<&Path>) -> bool {
    let extension = path.and_then(Path::extension).unwrap_or_default();
    if extension.eq_ignore_ascii_case("nnb") && other_formats::recognize(bytes).is_none() {
        return true;
    }
    text_file::decode(bytes).is_ok_and(|text| text.starts_with("nnb "))
}

/// The default for an open dimension is often too small for the operators that follow. So an error
/// that may be about a shape gets the `note`, which names those dimensions.
fn mention_open_dimensions(error: Error, note: Option<String>) -> Error {
    match note {
        Some(note) if error.may_be_about_shapes() => error.more_help(note),
        _ => error,
    }
}

fn unknown(bytes: &[u8]) -> Error {
    let start = bytes[..bytes.len().min(24)].escape_ascii();
    Error::new(format!(
        "this is no TFLite or ONNX model; it starts with \"{start}\""
    ))
    .help("nnbake reads .tflite and .onnx files, and its own .nnb")
}

fn import_text(text: &str, extensions: &Extensions, options: &Options) -> Result<Graph> {
    let graph = ir::parse_file(text, extensions)?;
    ensure!(
        options.signature.is_none(),
        "a .nnb file has no signatures; leave the option out"
    );
    let shape = |input| graph.ty(input).shape.clone();
    let shapes: Vec<_> = graph.input_values().into_iter().map(shape).collect();
    let mut stated = Options::default();
    stated.set_input_shapes(&shapes);
    ensure!(
        options.input_shapes.is_none() || options.input_shapes == stated.input_shapes,
        "a .nnb file states every shape, so `input_shapes` cannot differ from its {shapes:?}"
    );
    ensure!(
        options.dimensions.is_empty(),
        "a .nnb file states its ranges; leave the option `dimensions` out"
    );
    let graph = ports::PortChoices::apply_to_graph(graph, options)?;
    if graph.ranges.is_empty() {
        return Ok(graph);
    }
    verify(&graph)?;
    let mut composer = Composer::around(graph.clone());
    composer.require_workable_sizes(&graph)?;
    Ok(composer.graph)
}
