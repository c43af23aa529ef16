//! Runs a program on the CPU or the GPU.

use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nnbake_codegen::program::{Action, Gpu, Program};
use nnbake_compiler::ir::Graph;
use nnbake_gpu::{CpuStage, GpuError, OpenDevice, Runner, SoftwareAdapter, block_on, open_device};

use crate::cache::harness::Call;
use crate::cache::{self, Harness, harness};
use crate::inputs::Inputs;
use crate::sizes::Sizes;

/// The values of `--device`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DeviceChoice {
    /// The generated code. It is built with cargo, and cached in NNBAKE_CACHE or your cache folder
    Cpu,
    /// The shaders, with upload and read-back. It implies --gpu
    Gpu,
    /// The fastest placement, or the CPU if there is no GPU or only a software adapter
    Auto,
    /// The compiler's slow evaluator, on the graph as the file has it
    Reference,
}

impl DeviceChoice {
    /// Placement knows only the greatest sizes of ranges, so `auto` leaves such a model on the CPU.
    pub fn for_model(self, graph: &Graph) -> Self {
        if self == Self::Auto && graph.takes_sizes() {
            eprintln!("note: running on the CPU, since the model has ranges");
            return Self::Cpu;
        }
        self
    }

    /// Opens the GPU, if this choice allows one and a layer is placed there.
    pub fn open_gpu(self, gpu: &Gpu) -> Result<Option<OpenDevice>> {
        if gpu.program.layers.is_empty() {
            return Ok(None);
        }
        match self {
            Self::Gpu => open_any_adapter().map(Some),
            Self::Auto => open_hardware_adapter(),
            Self::Cpu | Self::Reference => Ok(None),
        }
    }
}

/// For a command that asks for the GPU by name. It accepts a software adapter, and says so once.
pub fn open_any_adapter() -> Result<OpenDevice> {
    static NOTE: Once = Once::new();
    let device = block_on(open_device(SoftwareAdapter::Allowed))?;
    if device.is_software() {
        let name = &device.adapter.name;
        NOTE.call_once(|| {
            eprintln!("note: {name:?} is a software adapter, which is much slower than a GPU")
        });
    }
    Ok(device)
}

/// `None`, with a note, if there is no GPU or only a software adapter.
fn open_hardware_adapter() -> Result<Option<OpenDevice>> {
    match block_on(open_device(SoftwareAdapter::Refused)) {
        Ok(device) => Ok(Some(device)),
        Err(error @ GpuError::NoAdapter(_)) => {
            eprintln!("note: running on the CPU, since {error}");
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// The bytes of each of some tensors.
pub type Tensors = Vec<Vec<u8>>;

pub fn slices(tensors: &Tensors) -> Vec<&[u8]> {
    tensors.iter().map(Vec::as_slice).collect()
}

/// Runs one instance of the model `runs` times on the same inputs. Returns all runs' outputs.
pub fn run_on_cpu(program: &mut Program, inputs: &Inputs, runs: usize) -> Result<Tensors> {
    // Only a profiled model takes sizes with plain bytes.
    program.is_profiled = program.graph.takes_sizes();
    let executable = cache::executable(program, Harness::Run, "")?;
    run_executable(&executable, &Call::new(&program.graph, inputs, runs), runs)
}

/// The sizes of a first run of a profiled program, with those that it measures.
pub fn measured_sizes(program: &Program, inputs: &Inputs) -> Result<Sizes> {
    let graph = &program.graph;
    let mut sizes = inputs.sizes.clone();
    let mut ranges = Vec::new();
    let mut requests = Vec::new();
    for (index, step) in program.steps.iter().enumerate() {
        if let Action::Measure { range, output, .. } = &step.action {
            ranges.push(range);
            requests.extend([index, *output, output + size_of::<u32>()]);
        }
    }
    if !requests.is_empty() {
        let executable = cache::executable(program, Harness::Trace, "")?;
        let printed = harness::run(
            &executable,
            &Call::new(graph, inputs, 1),
            bytemuck::cast_slice(&requests),
            &[],
        )?;
        for (range, bytes) in ranges
            .into_iter()
            .zip(printed.chunks_exact(size_of::<u32>()))
        {
            sizes.set_measured(range, bytes);
        }
    }
    Ok(sizes)
}

/// Like [`run_on_cpu`], on any adapter.
pub fn run_on_gpu(gpu: &mut Gpu, inputs: &Inputs, runs: usize) -> Result<Tensors> {
    let device = DeviceChoice::Gpu.open_gpu(gpu)?;
    run_stages(gpu, device.as_ref(), inputs, runs)
}

/// Runs the shaders in this process, and each stage on the CPU as an executable of its own. A plan
/// without shaders needs no `device`.
pub fn run_stages(
    gpu: &mut Gpu,
    device: Option<&OpenDevice>,
    inputs: &Inputs,
    runs: usize,
) -> Result<Tensors> {
    let mut runner = runner(gpu, device)?;
    let mut outputs = Tensors::new();
    let mut sizes = inputs.sizes.clone();
    for _ in 0..runs {
        resize(&mut runner, gpu, &sizes);
        block_on(runner.run(&slices(&inputs.tensors), true))?;
        sizes = sizes.next(&gpu.program.graph);
        for index in 0..gpu.program.plan.outputs.len() {
            outputs.push(runner.output_bytes(index).to_vec());
        }
    }
    Ok(outputs)
}

/// It needs a [`resize`] before its first run.
pub fn runner(gpu: &mut Gpu, device: Option<&OpenDevice>) -> Result<Runner> {
    let cpu_stages = gpu
        .cpu_stages
        .iter_mut()
        .map(cpu_stage)
        .collect::<Result<_>>()?;
    let handles = device.map(OpenDevice::handles);
    let plan = gpu.program.plan.clone();
    Ok(block_on(Runner::new(plan, cpu_stages, handles))?)
}

/// Sets the sizes of the next runs, if the model has ranges.
pub fn resize(runner: &mut Runner, gpu: &Gpu, sizes: &Sizes) {
    if gpu.program.plan.has_ranges {
        runner.resize(gpu.program.sizes.at(sizes.as_slice()));
    }
}

fn cpu_stage(program: &mut Program) -> Result<CpuStage> {
    program.is_profiled = program.graph.takes_sizes();
    let executable = cache::executable(program, Harness::Run, "")?;
    Ok(Box::new(move |sizes, inputs, outputs| {
        let call = Call {
            sizes: sizes.to_vec(),
            inputs: inputs.to_vec(),
            output_bytes: outputs.iter().map(|output| output.len()).collect(),
        };
        let results = run_executable(&executable, &call, 1)
            .map_err(|error| GpuError::Usage(format!("{error:#}")))?;
        for (output, result) in outputs.iter_mut().zip(results) {
            output.copy_from_slice(&result);
        }
        Ok(())
    }))
}

/// The outputs of an executable with [`Harness::Run`].
fn run_executable(executable: &Path, call: &Call<'_>, runs: usize) -> Result<Tensors> {
    let printed = harness::run(executable, call, &[], &[("NNBAKE_RUNS", runs.to_string())])?;
    let expected_len: usize = call.output_bytes.iter().sum();
    ensure!(printed.len() == expected_len, harness::damaged(executable));
    let mut outputs = Tensors::new();
    let mut start = 0;
    for &len in &call.output_bytes {
        outputs.push(printed[start..][..len].to_vec());
        start += len;
    }
    Ok(outputs)
}

/// The time of the fastest of the runs that fit into `duration`, after one run to warm up.
pub fn fastest(duration: Duration, mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    run()?;
    let end = Instant::now() + duration;
    let mut fastest = Duration::MAX;
    loop {
        let start = Instant::now();
        run()?;
        fastest = fastest.min(start.elapsed());
        if Instant::now() >= end {
            return Ok(fastest);
        }
    }
}
