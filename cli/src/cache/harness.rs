//! The `main` functions that are built around a model, and how to talk to them.

use std::fmt;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use nnbake_compiler::ir::Graph;

use crate::device::slices;
use crate::inputs::Inputs;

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
    pub(super) fn source(self, has_ranges: bool) -> String {
        let main = match self {
            Self::Run => include_str!("run.rs.in"),
            Self::Time => include_str!("time.rs.in"),
            Self::Trace => include_str!("trace.rs.in"),
        };
        [include_str!("common.rs.in"), calls(has_ranges), main].concat()
    }
}

/// The source of a bare-metal program that is only linked, and never runs.
pub(super) fn for_flash(has_ranges: bool) -> String {
    [calls(has_ranges), include_str!("flash.rs.in")].concat()
}

fn calls(has_ranges: bool) -> &'static str {
    if has_ranges {
        include_str!("ranged.rs.in")
    } else {
        include_str!("fixed.rs.in")
    }
}

/// What a harness gives its model.
pub struct Call<'a> {
    /// For each range that a caller gives.
    pub sizes: Vec<usize>,
    pub inputs: Vec<&'a [u8]>,
    /// Of each output, in one run after another.
    pub output_bytes: Vec<usize>,
}

impl<'a> Call<'a> {
    /// For `runs` runs on the same inputs.
    pub fn new(graph: &Graph, inputs: &'a Inputs, runs: usize) -> Self {
        let mut sizes = inputs.sizes.clone();
        let mut output_bytes = Vec::new();
        for _ in 0..runs {
            for (_, value) in graph.outputs() {
                output_bytes.push(sizes.fix_type(graph.ty(value)).bytes());
            }
            sizes = sizes.next(graph);
        }
        let given = inputs.sizes.given(graph).into_iter();
        Self {
            sizes: given.map(|(_, size)| size).collect(),
            inputs: slices(&inputs.tensors),
            output_bytes,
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

/// Runs an executable from the cache with these environment variables. `requests` follow the inputs.
/// Returns what it prints.
pub fn run(
    executable: &Path,
    call: &Call<'_>,
    requests: &[u8],
    variables: &[(&str, String)],
) -> Result<Vec<u8>> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(&call.inputs.concat())?;
    stdin.write_all(requests)?;
    stdin.rewind()?;
    let list = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(usize::to_string)).join(" ");
    let input_bytes = Vec::from_iter(call.inputs.iter().map(|input| input.len()));
    let output = Command::new(executable)
        .env("NNBAKE_SIZES", list(&call.sizes))
        .env("NNBAKE_INPUT_BYTES", list(&input_bytes))
        .env("NNBAKE_OUTPUT_BYTES", list(&call.output_bytes))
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
