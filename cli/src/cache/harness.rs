//! The `main` functions that are built around a model, and how to talk to them.

use std::fmt;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// The exit status of a Rust program that panicked.
const PANICKED: i32 = 101;

/// The exit status of a harness whose model refused its input. It prints the reason.
const REFUSED: i32 = 3;

/// Each reads the model's inputs from standard input. Its source says what it prints.
#[derive(Clone, Copy)]
pub enum Harness {
    /// Gives the outputs.
    Run,
    /// Gives the time of each step of a profiled model.
    Time,
    /// Gives the result of each step of a profiled model.
    Trace,
}

impl Harness {
    pub(super) fn source(self) -> &'static str {
        match self {
            Self::Run => include_str!("run.rs.in"),
            Self::Time => include_str!("time.rs.in"),
            Self::Trace => include_str!("trace.rs.in"),
        }
    }
}

/// The error of a model that refused its input.
#[derive(Debug)]
pub struct InputRefused(String);

impl fmt::Display for InputRefused {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Runs an executable from the cache with these environment variables. Returns what it prints.
pub fn run(executable: &Path, inputs: &[&[u8]], variables: &[(&str, String)]) -> Result<Vec<u8>> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(&inputs.concat())?;
    stdin.rewind()?;
    let output = Command::new(executable)
        .envs(variables.iter().cloned())
        .stdin(stdin)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| damaged(executable))?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(REFUSED) => {
            let reason = String::from_utf8_lossy(&output.stdout);
            bail!(InputRefused(reason.trim_end().to_owned()))
        }
        Some(PANICKED) => bail!("a kernel panicked"),
        _ => bail!(damaged(executable)),
    }
}

/// The message for an executable that does what no harness does.
pub fn damaged(executable: &Path) -> String {
    format!(
        "{} failed; delete it to have it built again",
        executable.display()
    )
}
