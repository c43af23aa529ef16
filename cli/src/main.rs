//! The `nnbake` program. It exits with 1 for a refused model or input, and with 2 for wrong usage.

#![forbid(unsafe_code)]

mod atomic_write;
mod bench;
mod cache;
mod calibrate;
mod compile;
mod device;
mod inputs;
mod inspect;
mod model_args;
mod option_flags;
mod output_folder;
mod package;
mod run;
mod sizes;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Compiles neural networks into typed, allocation-free Rust.
#[derive(Parser)]
#[command(name = "nnbake", version)]
enum Command {
    /// Show a model's flash, RAM and products, in all and for each layer, or what in it is not
    /// supported
    Inspect(inspect::Inspect),
    /// Write a model as a readable crate
    Compile(compile::Compile),
    /// Run a model on files
    Run(run::Run),
    /// Check the generated code, and with --gpu the shaders, against the compiler's evaluator
    Verify(verify::Verify),
    /// Time a model, in all and layer by layer
    Bench(bench::Bench),
    /// Print a device profile with the times of this machine's CPU and GPU. It cannot measure power
    Calibrate(calibrate::Calibrate),
}

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Inspect(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Verify(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Calibrate(command) => command.execute(),
    };
    match report.and_then(|report| print(&report)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// A closed pipe, as after `| head`, is no error.
fn print(report: &str) -> Result<()> {
    match std::io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
