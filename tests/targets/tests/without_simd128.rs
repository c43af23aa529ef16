//! A build of WebAssembly that leaves simd128 off.

use nnbake_targets::{NODE, digits_project, output, rust_tool};
use nnbake_test_support::skip;

const LIBRARY: &str = r#"#![no_std]
    #![deny(warnings)]
    nnbake::include_model!(pub mod first = "model.tflite");
    nnbake::include_model!(pub mod second = "model.tflite");
    pub mod built { include!(concat!(env!("OUT_DIR"), "/model.rs")); }"#;

const BUILD_SCRIPT: &str = r#"fn main() {
    nnbake_codegen::Builder::new("model.tflite").compile().unwrap();
    nnbake_codegen::Builder::new("model.tflite").name("other").compile().unwrap();
}"#;

#[test]
#[ignore = "slow: it needs another build of the macro"]
fn the_macro_and_the_builder_each_warn_once_and_fail_no_build() {
    if let Some(reason) = NODE.missing() {
        return skip(&reason);
    }
    let project = digits_project("page", BUILD_SCRIPT, LIBRARY);

    // With the folder and the environment of `custom.rs`, the two share their build of the macro.
    let mut cargo = rust_tool("cargo");
    cargo.args(["check", "--target-dir=../custom/target", "--target"]);
    cargo.arg(NODE.triple).env("RUSTC_BOOTSTRAP", "1");
    let printed = output(cargo.current_dir(&project));

    let warnings: Vec<_> = printed
        .lines()
        .filter(|line| line.contains("-C target-feature=+simd128"))
        .collect();
    // Cargo would hide a warning of the runtime's build script, were that from a registry.
    let [from_builder, from_macro] = warnings[..] else {
        panic!("{printed}")
    };
    assert!(from_builder.contains("page@"), "{printed}");
    assert!(from_macro.starts_with("warning: nnbake's"), "{printed}");
}
