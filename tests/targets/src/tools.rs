//! Runs the tools that build for other CPUs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nnbake_test_support::repository;

/// The guest's package.
pub fn guest() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("guest")
}

/// Cargo's target folder for other CPUs.
pub fn build_folder() -> PathBuf {
    repository().join("target/cross")
}

/// `cargo` or `rustc`: from the folder `NNBAKE_CROSS_TOOLCHAIN` if that is set, and else from
/// `PATH`.
pub fn rust_tool(name: &str) -> Command {
    let mut command = Command::new(name);
    if let Some(prefix) = env::var_os("NNBAKE_CROSS_TOOLCHAIN") {
        let mut folders = vec![Path::new(&prefix).join("bin")];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        command.env("PATH", env::join_paths(folders).unwrap());
    }
    // Cargo points this at the libraries of its own Rust.
    command.env_remove("LD_LIBRARY_PATH").current_dir(guest());
    command
}

/// Runs a command that has to succeed, and returns what it printed on both streams.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{text}");
    text
}
