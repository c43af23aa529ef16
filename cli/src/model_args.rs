//! The arguments that name a model and say how to compile it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use nnbake_codegen::program::Program;
use nnbake_codegen::target::Target;
use nnbake_compiler::ir::Graph;
use nnbake_compiler::{Options, Placement, Weights, import};
use nnbake_runtime::support::is_built_for;

use crate::device::DeviceChoice;
use crate::option_flags::OptionFlags;

#[derive(Args)]
pub struct ModelArgs {
    /// A .tflite, .onnx or .nnb file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    #[command(flatten)]
    flags: OptionFlags,
}

impl ModelArgs {
    pub fn options(&self) -> &Options {
        &self.flags.options
    }

    /// The options for a run on this machine. It fails if the target is another architecture.
    pub fn options_for(&self, device: DeviceChoice) -> Result<Options> {
        let mut options = self.options_for_harness();
        let architecture = Target::new(&options)?.architecture;
        ensure!(
            is_built_for(&architecture),
            "this machine cannot run code for {architecture}"
        );
        if matches!(device, DeviceChoice::Gpu | DeviceChoice::Auto) {
            options.gpu = true;
        }
        if device == DeviceChoice::Auto && !self.flags.is_given("placement") {
            options.placement = Placement::Fastest;
        }
        Ok(options)
    }

    /// The steps are the same wherever the weights are, and the harnesses pass none.
    pub fn options_for_harness(&self) -> Options {
        let mut options = self.options().clone();
        options.weights = Weights::Embedded;
        options.weights_section = None;
        options
    }

    /// The graph before any pass.
    pub fn import(&self) -> Result<Graph> {
        import::read(&self.path, self.options()).map_err(|error| error.in_file(&self.path).into())
    }

    /// Prints any warnings.
    pub fn compile(&self, graph: Graph, options: &Options) -> Result<Program> {
        let program = Program::new(graph, options).map_err(|error| error.in_file(&self.path))?;
        for warning in &program.warnings {
            eprintln!("warning: {warning}");
        }
        Ok(program)
    }
}
