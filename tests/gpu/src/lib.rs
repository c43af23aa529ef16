//! Runs a graph's shaders without generating Rust, so that a shape costs no build.

use nnbake_codegen::prepare_for_shaders;
use nnbake_compiler::ir::Graph;
use nnbake_compiler::{Options, eval, import};
use nnbake_gpu::wgpu::{Device, Queue};
use nnbake_gpu::{CpuStage, GpuError, OpenDevice, Runner, SoftwareAdapter, block_on, open_device};
use nnbake_shaders::GpuProgram;
use nnbake_test_support::repository;
pub use nnbake_test_support::skip;

/// A new device, since lavapipe compiles one shader at a time on each. Without an adapter the test
/// is [skipped](skip).
pub fn open() -> Option<OpenDevice> {
    block_on(open_device(SoftwareAdapter::Allowed))
        .map_err(skip)
        .ok()
}

/// The handles of a device from [`open`].
pub fn device() -> Option<(Device, Queue)> {
    open().map(|opened| opened.handles())
}

/// The default options with `gpu`, and perhaps `precision_loss_allowed`.
pub fn options(precision_loss_allowed: bool) -> Options {
    let mut options = Options::default();
    options.gpu = true;
    options.precision_loss_allowed = precision_loss_allowed;
    options
}

/// The graph of `fixtures/gpu/NAME.nnb`. An open output holds 200 elements.
pub fn extension_model(name: &str) -> Graph {
    let folder = repository().join("fixtures/gpu");
    let mut options = Options::default();
    options.extensions.push(folder.join("scale.toml"));
    if name == "fibonacci" {
        options.output_capacities.push(200);
    }
    import::read(&folder.join(name).with_extension("nnb"), &options).unwrap()
}

/// The passes, placement and shaders of a graph.
pub fn compile(graph: &Graph, options: &Options) -> GpuProgram {
    let mut graph = graph.clone();
    prepare_for_shaders(&mut graph, options).unwrap();
    GpuProgram::new(graph, options).unwrap()
}

/// The evaluator stands in for any stage on the CPU.
pub fn runner(program: &GpuProgram, device: &(Device, Queue)) -> Runner {
    let stage = |graph: Graph| -> CpuStage {
        Box::new(move |given, inputs, outputs| {
            let mut sizes = Vec::from_iter(graph.ranges.iter().map(|range| range.greatest));
            sizes[..given.len()].copy_from_slice(given);
            let results = eval::evaluate_at(&graph, &mut sizes, inputs, &mut Vec::new())
                .map_err(|error| GpuError::Usage(error.to_string()))?;
            for (output, result) in outputs.iter_mut().zip(results) {
                output.copy_from_slice(result.bytes());
            }
            Ok(())
        })
    };
    let stages = program.cpu_stages().map(stage).collect();
    block_on(Runner::new(
        program.plan.clone(),
        stages,
        Some(device.clone()),
    ))
    .unwrap()
}

/// The bytes of each output.
pub fn run(
    runner: &mut Runner,
    graph: &Graph,
    inputs: &[Vec<u8>],
) -> Result<Vec<Vec<u8>>, GpuError> {
    block_on(runner.run(&inputs.iter().map(Vec::as_slice).collect::<Vec<_>>(), true))?;
    Ok((0..graph.outputs().len())
        .map(|index| runner.output_bytes(index).to_vec())
        .collect())
}
