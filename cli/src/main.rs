//! The `nnbake` program. It exits with 1 for a refused model or input, and with 2 for wrong usage.

#![forbid(unsafe_code)]

mod bench;
mod cache;
mod calibrate;
mod compile;
mod device;
mod inputs;
mod inspect;
mod output_folder;
mod package;
mod run;
mod verify;
mod whole_files;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, Parser};
use nnbake_codegen::program::Program;
use nnbake_codegen::target::Target;
use nnbake_compiler::ir::Graph;
use nnbake_compiler::{Optimize, Options, Placement, import};
use nnbake_runtime::support::is_built_for;

/// Compiles neural networks into typed, allocation-free Rust.
#[derive(Parser)]
#[command(name = "nnbake", version)]
enum Command {
    /// Show a model's flash, RAM and products, in all and for each layer, or what in it is not supported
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

/// The model and the options that every command takes.
#[derive(Args)]
struct Source {
    /// A .tflite, .onnx or .nnb file
    model: PathBuf,
    /// The shape of every input in place of the file's, such as '[[4, 12], [4, 1]]'
    #[arg(long, value_name = "SHAPES", value_parser = |text: &str| serde_json::from_str::<Shapes>(text))]
    input_shapes: Option<Shapes>,
    /// The entry point to use in place of the first
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// The triple to compile for in place of this machine's, such as thumbv7em-none-eabihf
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// -dsp for a Cortex-M33 without the DSP extension
    #[arg(long, value_name = "FEATURES", allow_hyphen_values = true)]
    target_features: Option<String>,
    /// speed, or size for the smallest weights and arena, which is the default on bare metal
    #[arg(long, value_name = "GOAL")]
    optimize: Option<Optimize>,
    /// The manifest of an extension. Repeat the option for several
    #[arg(long, value_name = "MANIFEST")]
    extensions: Vec<PathBuf>,
    /// The most elements of each output whose size is only known at run time, such as '[64]'
    #[arg(long, value_name = "SIZES", value_parser = sizes)]
    output_capacities: Option<Sizes>,
    /// Store f32 constants as f16, and let the GPU keep tensors so
    #[arg(long)]
    precision_loss_allowed: bool,
    /// Also make shaders, and a model that runs them
    #[arg(long)]
    gpu: bool,
    /// Whether 8-bit operators may run on the GPU
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    quantization_enabled: bool,
    /// What runs on the GPU: gpu for all that can (the default), fastest or lowest_power
    #[arg(long, value_name = "GOAL")]
    placement: Option<Placement>,
    /// The performance tables for placement, such as `calibrate` prints
    #[arg(long, value_name = "FILE")]
    device_profile: Option<PathBuf>,
}

/// Aliases, because clap would read a `Vec` as an option that repeats.
type Sizes = Vec<usize>;
type Shapes = Vec<Sizes>;

/// Numbers with commas between them, in brackets or not.
fn sizes(text: &str) -> Result<Sizes, std::num::ParseIntError> {
    text.trim_matches(['[', ']', ' '])
        .split(',')
        .map(|size| size.trim().parse())
        .collect()
}

impl Source {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.input_shapes.clone_from(&self.input_shapes);
        options.signature.clone_from(&self.signature);
        options.target.clone_from(&self.target);
        options.target_features = self.target_features.clone().unwrap_or_default();
        options.optimize = self.optimize;
        options.extensions.clone_from(&self.extensions);
        options.output_capacities = self.output_capacities.clone().unwrap_or_default();
        options.precision_loss_allowed = self.precision_loss_allowed;
        options.gpu = self.gpu;
        options.quantization_enabled = self.quantization_enabled;
        options.placement = self.placement.unwrap_or_default();
        options.device_profile.clone_from(&self.device_profile);
        options
    }

    /// The options for a run on this machine, which may use the GPU, and may do so only where that is faster.
    fn options_here(&self, uses_gpu: bool, is_auto: bool) -> Result<Options> {
        let Target { architecture, .. } = Target::new(&self.options())?;
        ensure!(
            is_built_for(&architecture),
            "this machine cannot run code for {architecture}"
        );
        let mut options = self.options();
        options.gpu |= uses_gpu;
        if is_auto {
            options.placement = self.placement.unwrap_or(Placement::Fastest);
        }
        Ok(options)
    }

    /// The graph as imported, before any pass.
    fn graph(&self) -> Result<Graph> {
        Ok(import::read(&self.model, &self.options())
            .map_err(|error| error.in_file(&self.model))?)
    }

    fn program(&self, graph: Graph, options: &Options) -> Result<Program> {
        let program = Program::new(graph, options).map_err(|error| error.in_file(&self.model))?;
        program
            .warnings
            .iter()
            .for_each(|warning| eprintln!("warning: {warning}"));
        Ok(program)
    }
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

/// A reader that has seen enough, such as `head`, is no error.
fn print(report: &str) -> Result<()> {
    match std::io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
