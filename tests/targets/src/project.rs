//! Writes a crate as a user would, for tests of how it builds.

use std::fs;
use std::path::PathBuf;

use nnbake_test_support::{fixture, repository};

use crate::build_folder;

/// Returns the folder of a library that has the digits model as `model.tflite`.
pub fn digits_project(name: &str, build_script: &str, library: &str) -> PathBuf {
    let repository = repository();
    let manifest = format!(
        "[package]\nname = {name:?}\nedition = \"2024\"\n[workspace]\n[profile.dev]\ndebug = false
        [dependencies]\nnnbake = {{ path = {repository:?}, default-features = false }}
        [build-dependencies]\nnnbake-codegen = {{ path = {:?} }}",
        repository.join("codegen")
    );
    let project = build_folder().join(name);
    fs::create_dir_all(project.join("src")).unwrap();
    for (file, text) in [
        ("Cargo.toml", manifest.as_str()),
        ("build.rs", build_script),
        ("src/lib.rs", library),
    ] {
        fs::write(project.join(file), text).unwrap();
    }
    fs::copy(repository.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    fs::copy(fixture("digits"), project.join("model.tflite")).unwrap();
    project
}
