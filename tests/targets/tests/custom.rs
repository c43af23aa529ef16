//! A custom JSON target, whose name says nothing of its CPU.

use std::fs;
use std::path::Path;

use nnbake_targets::{digits_project, output, rust_tool};
use nnbake_test_support::skip;

const LIBRARY: &str = r#"#![no_std]
    nnbake::include_model!(pub mod included = "model.tflite");
    // As the command line would compile it.
    nnbake::include_model!(pub mod named = "model.tflite", target = "thumbv8m.main-none-eabihf");
    pub mod built { include!(concat!(env!("OUT_DIR"), "/model.rs")); }

    const _: () = {
        assert!(size_of::<included::Model>() == size_of::<named::Model>());
        assert!(align_of::<included::Model>() == align_of::<named::Model>());
        assert!(!nnbake::__runtime::support::is_built_for("thumbv6m"));
        assert!(!nnbake::__runtime::support::is_built_for("x86_64"));
    };"#;

const BUILD_SCRIPT: &str = r#"fn main() {
    nnbake_codegen::Builder::new("model.tflite").compile().unwrap();
    let code = std::fs::read_to_string(std::env::var("OUT_DIR").unwrap() + "/model.rs").unwrap();
    assert!(code.contains("compact::dsp::conv_i8"));
}"#;

/// The specification of a Cortex-M33 with the DSP extension.
fn specification() -> String {
    let mut rustc = rust_tool("rustc");
    rustc.args([
        "-Zunstable-options",
        "--print=target-spec-json",
        "--target=thumbv8m.main-none-eabihf",
    ]);
    output(rustc.env("RUSTC_BOOTSTRAP", "1")).replace(r#""features": ""#, r#""features": "+dsp,"#)
}

#[test]
#[ignore = "slow: it builds `core`, and the macro once more"]
fn a_custom_target_gets_the_kernels_of_its_cpu() {
    let sysroot = output(rust_tool("rustc").arg("--print=sysroot"));
    if !Path::new(sysroot.trim()).join("lib/rustlib/src").exists() {
        return skip("Rust lacks the component rust-src");
    }
    let project = digits_project("custom", BUILD_SCRIPT, LIBRARY);
    fs::write(project.join("board.json"), specification()).unwrap();

    // A build, since only that assembles the kernels.
    let mut cargo = rust_tool("cargo");
    cargo.args([
        "build",
        "--quiet",
        "-Zbuild-std=core",
        "--target=board.json",
        "--target-dir=target",
    ]);
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_UNSTABLE_JSON_TARGET_SPEC", "true");
    assert_eq!(output(cargo.current_dir(&project)), "");
}
