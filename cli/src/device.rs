//! Runs a program on the CPU or the GPU.

use std::fmt;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nnbake_codegen::program::Gpu;
use nnbake_codegen::program::Program;
use nnbake_gpu::{CpuStage, GpuError, OpenDevice, Runner, SoftwareAdapter, block_on, open_device};

use crate::cache::{self, Harness};

/// The status of a Rust program that panicked.
const PANICKED: i32 = 101;

/// The status of the harness if the model refused its input.
const REFUSED: i32 = 3;

/// Why the model refused its input.
#[derive(Debug)]
pub struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub type Tensors = Vec<Vec<u8>>;

pub fn slices(tensors: &Tensors) -> Vec<&[u8]> {
    tensors.iter().map(Vec::as_slice).collect()
}

/// The outputs of one run after another, of one model on the same inputs.
pub fn run_on_cpu(program: &Program, inputs: &[&[u8]], runs: usize) -> Result<Tensors> {
    let graph = &program.graph;
    let mut outputs: Tensors = graph
        .outputs()
        .repeat(runs)
        .iter()
        .map(|&(_, value)| vec![0; graph.ty(value).bytes()])
        .collect();
    let mut views: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    execute(
        &cache::executable(program, Harness::Run, "")?,
        inputs,
        &mut views,
        runs,
    )?;
    Ok(outputs)
}

/// For a command that asks for the GPU by name. It takes a software adapter, and says so once.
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

/// For `--device auto`: `None`, with a note, if there is no GPU or only a software adapter.
pub fn open_hardware() -> Result<Option<OpenDevice>> {
    match block_on(open_device(SoftwareAdapter::Refused)) {
        Err(error @ GpuError::NoAdapter(_)) => {
            eprintln!("note: running on the CPU, since {error}");
            Ok(None)
        }
        opened => Ok(Some(opened?)),
    }
}

/// The outputs of one run after another, on any adapter.
pub fn run_on_gpu(gpu: &Gpu, inputs: &[&[u8]], runs: usize) -> Result<Tensors> {
    let needs_device = !gpu.program.layers.is_empty();
    run_on_device(
        gpu,
        needs_device.then(open_any_adapter).transpose()?.as_ref(),
        inputs,
        runs,
    )
}

/// The outputs of a run, or `None` if it is left to the CPU.
pub fn run_on_hardware(gpu: &Gpu, inputs: &[&[u8]]) -> Result<Option<Tensors>> {
    if gpu.program.layers.is_empty() {
        return Ok(None);
    }
    open_hardware()?
        .map(|device| run_on_device(gpu, Some(&device), inputs, 1))
        .transpose()
}

/// The shaders run in this process, and any stage on the CPU as a program of its own.
fn run_on_device(
    gpu: &Gpu,
    device: Option<&OpenDevice>,
    inputs: &[&[u8]],
    runs: usize,
) -> Result<Tensors> {
    let stage = |program| -> Result<CpuStage> {
        let executable = cache::executable(program, Harness::Run, "")?;
        Ok(Box::new(move |inputs, outputs| {
            execute(&executable, inputs, outputs, 1)
                .map_err(|error| GpuError::Usage(format!("{error:#}")))
        }))
    };
    let plan = &gpu.program.plan;
    let stages = gpu.cpu_stages.iter().map(stage).collect::<Result<_>>()?;
    let mut runner = block_on(Runner::new(
        plan.clone(),
        stages,
        device.map(OpenDevice::handles),
    ))?;
    let mut outputs = Tensors::new();
    for _ in 0..runs {
        block_on(runner.run(inputs, true))?;
        outputs.extend((0..plan.outputs.len()).map(|index| runner.output_bytes(index).to_vec()));
    }
    Ok(outputs)
}

/// The fastest of the runs that fit into `duration`, after one to warm up.
pub fn fastest(duration: Duration, mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    run()?;
    let (end, mut fastest) = (Instant::now() + duration, Duration::MAX);
    while fastest == Duration::MAX || Instant::now() < end {
        let start = Instant::now();
        run()?;
        fastest = fastest.min(start.elapsed());
    }
    Ok(fastest)
}

fn damaged(executable: &Path) -> String {
    format!(
        "{} failed; delete it to have it built again",
        executable.display()
    )
}

/// What a program from the cache prints.
pub fn output(
    executable: &Path,
    inputs: &[&[u8]],
    variables: &[(&str, String)],
) -> Result<Vec<u8>> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(&inputs.concat())?;
    stdin.rewind()?;
    let run = Command::new(executable)
        .envs(variables.iter().cloned())
        .stdin(stdin)
        .stderr(Stdio::inherit())
        .output();
    let run = run.with_context(|| damaged(executable))?;
    match run.status.code() {
        Some(0) => Ok(run.stdout),
        Some(REFUSED) => bail!(Refusal(
            String::from_utf8_lossy(&run.stdout).trim_end().to_owned()
        )),
        Some(PANICKED) => bail!("a kernel panicked"),
        _ => bail!(damaged(executable)),
    }
}

fn execute(
    executable: &Path,
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
    runs: usize,
) -> Result<()> {
    let printed = output(executable, inputs, &[("NNBAKE_RUNS", runs.to_string())])?;
    let expected: usize = outputs.iter().map(|output| output.len()).sum();
    ensure!(printed.len() == expected, damaged(executable));
    let mut rest = printed.as_slice();
    for output in outputs {
        let (own, after) = rest.split_at(output.len());
        output.copy_from_slice(own);
        rest = after;
    }
    Ok(())
}
