//! Runs a program on the CPU or the GPU.

use std::fmt;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nnbake_codegen::gpu::Gpu;
use nnbake_codegen::lower::Program;
use nnbake_gpu::{CpuStage, GpuError, Runner, block_on};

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
    let mut outputs: Tensors =
        graph.outputs().repeat(runs).iter().map(|&(_, value)| vec![0; graph.ty(value).bytes()]).collect();
    let mut views: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    execute(&cache::executable(program, Harness::Run, "")?, inputs, &mut views, runs)?;
    Ok(outputs)
}

/// The shaders run in this process, and any stage on the CPU as a program of its own.
pub fn run_on_gpu(gpu: &Gpu, inputs: &[&[u8]], runs: usize) -> Result<Tensors> {
    let stage = |program| -> Result<CpuStage> {
        let executable = cache::executable(program, Harness::Run, "")?;
        Ok(Box::new(move |inputs, outputs| {
            execute(&executable, inputs, outputs, 1).map_err(|error| GpuError::Usage(format!("{error:#}")))
        }))
    };
    let (plan, stages) = (&gpu.program.plan, gpu.cpu_stages.iter().map(stage).collect::<Result<_>>()?);
    let mut runner = block_on(Runner::new(plan.clone(), stages, None))?;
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
    format!("{} failed; delete it to have it built again", executable.display())
}

/// What a program from the cache prints.
pub fn output(executable: &Path, inputs: &[&[u8]], variables: &[(&str, String)]) -> Result<Vec<u8>> {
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
        Some(REFUSED) => bail!(Refusal(String::from_utf8_lossy(&run.stdout).trim_end().to_owned())),
        Some(PANICKED) => bail!("a kernel panicked"),
        _ => bail!(damaged(executable)),
    }
}

fn execute(executable: &Path, inputs: &[&[u8]], outputs: &mut [&mut [u8]], runs: usize) -> Result<()> {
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
