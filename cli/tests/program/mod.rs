//! Starts the program, for the tests beside this folder.

use std::path::Path;
use std::process::Command;

pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

pub fn fixture(path: &str) -> String {
    format!("{}/../fixtures/models/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn nnbake(folder: &Path, arguments: &[&str]) -> Outcome {
    nnbake_with(folder, arguments, &[])
}

pub fn nnbake_with(folder: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nnbake"));
    command
        .args(arguments)
        .current_dir(folder)
        .env("NNBAKE_CACHE", Path::new(SCRATCH).join("cache"));
    let output = command
        .env("CARGO_NET_OFFLINE", "true")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[track_caller]
pub fn succeeds(folder: &Path, arguments: &[&str]) -> Outcome {
    let outcome = nnbake(folder, arguments);
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome
}

#[track_caller]
pub fn refuses(folder: &Path, arguments: &[&str], message: &str) {
    let outcome = nnbake(folder, arguments);
    assert!(
        outcome.status == 1 && outcome.stderr.contains(message),
        "{}: {}",
        outcome.status,
        outcome.stderr
    );
}
