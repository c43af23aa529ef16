//! The crate that makes a model's crate a library for C. It lies in a folder of that one.

use anyhow::Result;
use nnbake_codegen::emit::c_library;
use nnbake_codegen::program::Program;

use super::{Files, package_header};

/// The crate's files, and the header.
pub fn files(program: &Program, name: &str) -> Result<Files> {
    let library = c_library(program, name)?;
    let kinds = if program.target.is_bare_metal {
        r#"["staticlib"]"#
    } else {
        r#"["staticlib", "cdylib"]"#
    };
    // A program may link several such libraries. On bare metal, only LTO keeps each one's panic handler
    // private. Elsewhere they have to share the objects of `std`, whose symbols LTO would repeat.
    let lto = program.target.is_bare_metal;
    let mut manifest = package_header(&format!("{name}_c"));
    manifest += &format!(
        r#"publish = false

[lib]
name = "{name}"
crate-type = {kinds}

[dependencies]
model = {{ package = "{name}", path = ".." }}

[profile.dev]
panic = "abort"
lto = {lto}

[profile.release]
panic = "abort"
lto = {lto}

[workspace]
"#
    );
    Ok(Files::from([
        ("c/Cargo.toml".into(), manifest.into()),
        ("c/src/lib.rs".into(), library.code.into()),
        (format!("c/{name}.h").into(), library.header.into()),
    ]))
}
