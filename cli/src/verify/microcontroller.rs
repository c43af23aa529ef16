//! Runs a microcontroller's program on this machine. Its plan and its weights stay as they are, and
//! plain Rust stands in for the assembly of its core.

use anyhow::{Result, ensure};
use nnbake_codegen::program::Program;
use nnbake_codegen::target::Target;
use nnbake_compiler::Options;

use crate::model_args::ModelArgs;

pub const NOTE: &str =
    "note: the target's kernels run on this machine, with plain Rust in place of any assembly\n";

/// `None` unless the target has the compact kernels.
pub fn options(model: &ModelArgs) -> Result<Option<Options>> {
    let mut options = model.options_for_harness();
    let target = Target::new(&options)?;
    if !target.is_compact() {
        return Ok(None);
    }
    ensure!(
        !target.has_helium,
        "this machine cannot run Helium's kernels, which have a packing of their own\n  \
        help: verify the model without `+mve`"
    );
    ensure!(
        !options.gpu,
        "a microcontroller's code cannot be verified with `--gpu`"
    );
    options.target_features = "-dsp".to_owned();
    Ok(Some(options))
}

/// Lets a microcontroller's program build here. Any other stays as it is.
pub fn move_to_this_machine(program: &mut Program) -> Result<()> {
    if program.target.is_compact() {
        let host = Target::new(&Options::default())?;
        program.target.architecture = host.architecture;
        program.target.is_bare_metal = host.is_bare_metal;
    }
    Ok(())
}
