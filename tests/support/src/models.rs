//! Finds and imports the models of `fixtures/` and of `NNBAKE_CORPUS`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use nnbake_compiler::import;
use nnbake_compiler::ir::Graph;

use crate::recording::{is_core, recorded_options};

/// The models in [`own_folders`].
pub static OWN: LazyLock<Vec<PathBuf>> = LazyLock::new(|| models_in(&own_folders()));

/// The models in [`corpus_folders`].
pub static CORPUS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| models_in(&corpus_folders()));

/// The root of the repository.
pub fn repository() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).unwrap()
}

/// The folders of `fixtures/` whose models every back end runs.
pub fn own_folders() -> [PathBuf; 3] {
    ["models", "onnx", "zoo"].map(|name| repository().join("fixtures").join(name))
}

/// The folders that `NNBAKE_CORPUS` lists. A relative path starts at the repository's root.
pub fn corpus_folders() -> Vec<PathBuf> {
    let Some(list) = env::var_os("NNBAKE_CORPUS") else {
        return Vec::new();
    };
    env::split_paths(&list)
        .map(|folder| repository().join(folder))
        .collect()
}

/// Every `FOLDER/NAME/model.tflite` and `FOLDER/NAME/model.onnx`, sorted.
fn models_in(folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut models = Vec::new();
    for folder in folders {
        let entries =
            fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        for entry in entries {
            let subfolder = entry.unwrap().path();
            models.extend(["model.tflite", "model.onnx"].map(|name| subfolder.join(name)));
        }
    }
    models.retain(|model| model.exists());
    models.sort();
    models
}

/// The models of the corpus whose tier is `core`, then the others.
pub fn corpus_by_tier() -> (Vec<PathBuf>, Vec<PathBuf>) {
    CORPUS.iter().cloned().partition(|model| is_core(model))
}

/// Whether a model is in `fixtures/zoo`.
pub fn is_in_zoo(model: &Path) -> bool {
    model.starts_with(repository().join("fixtures/zoo"))
}

/// The file of a model in `fixtures/models`.
pub fn fixture(name: &str) -> PathBuf {
    repository()
        .join("fixtures/models")
        .join(name)
        .join("model.tflite")
}

/// A model's graph, before any pass.
pub fn graph(model: impl AsRef<Path>) -> Graph {
    let model = model.as_ref();
    import::read(model, &recorded_options(model)).unwrap()
}

/// The multiply-accumulates of one run.
pub fn total_macs(graph: &Graph) -> u64 {
    graph.schedule().into_iter().map(|id| graph.macs(id)).sum()
}
