//! What the fuzzer does with each kind of file. An error is a good outcome, and a panic is not.

use std::fs;
use std::path::Path;

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Detail, parse, print};
use nnbake_compiler::{Optimize, Options, Placement, Result, import};

fn generate(model: &[u8], options: &Options) -> Result<()> {
    let graph = import::import(model, options)?;
    let is_small_node = |id| {
        graph
            .results(id)
            .all(|result| graph.ty(result).count() < 1000)
    };
    let is_small = graph.schedule().into_iter().all(is_small_node);
    if is_small && options.extensions.is_empty() {
        parse(&print(&graph, Detail::Full)).expect("every graph reads back from its text");
    }
    emit::module(&Program::new(graph, options)?, "weights");
    Ok(())
}

/// A `.tflite`, `.onnx` or `.nnb` file. Its checksum picks the back end.
pub fn model(file: &[u8]) -> Result<()> {
    let mut options = Options::default();
    options.target = Some("x86_64-unknown-linux-gnu".to_owned());
    let checksum = file.iter().fold(0_u8, |sum, &byte| sum.wrapping_add(byte));
    match checksum % 8 {
        0 | 1 => options.target = Some("thumbv7em-none-eabihf".to_owned()),
        2 => options.target = Some("aarch64-unknown-linux-gnu".to_owned()),
        3 => {
            options.optimize = Some(Optimize::Size);
            options.precision_loss_allowed = true;
        }
        4 => options.gpu = true,
        _ => {}
    }
    generate(file, &options)
}

/// Saves `file` for the option that `set` changes, and compiles each of the `models` with it.
fn generate_with_file(file: &[u8], set: fn(&mut Options, &Path), models: &[&[u8]]) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    fs::write(folder.path().join("file.toml"), file).unwrap();
    fs::write(
        folder.path().join("probe.rs"),
        include_str!("../../fixtures/extensions/probe.rs"),
    )
    .unwrap();
    set(&mut options, &folder.path().join("file.toml"));
    // Every model is tried, even after one is refused.
    let outcomes: Vec<_> = models
        .iter()
        .map(|model| generate(model, &options))
        .collect();
    outcomes.into_iter().collect()
}

/// An extension's manifest.
pub fn manifest(file: &[u8]) -> Result<()> {
    let models: [&[u8]; 2] = [
        include_bytes!("../../fixtures/extensions/probe.nnb"),
        include_bytes!("../../fixtures/extensions/extended.nnb"),
    ];
    generate_with_file(
        file,
        |options, path| options.extensions = vec![path.to_owned()],
        &models,
    )
}

/// A device profile.
pub fn profile(file: &[u8]) -> Result<()> {
    let set = |options: &mut Options, path: &Path| {
        options.gpu = true;
        options.placement = Placement::LowestPower;
        options.device_profile = Some(path.to_owned());
    };
    generate_with_file(file, set, &[include_bytes!("../../fixtures/gpu/mixed.nnb")])
}
