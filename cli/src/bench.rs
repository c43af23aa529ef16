//! Times a model, in all and layer by layer.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use nnbake_codegen::program::{Program, Step};
use nnbake_compiler::ir::ElementType;
use nnbake_gpu::{Runner, block_on};
use serde_json::json;

use crate::cache::{self, Harness};
use crate::inputs::Inputs;
use crate::{Source, device};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    inputs: Inputs,
    /// What runs the model
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// How long to repeat each measurement
    #[arg(long, value_name = "MILLISECONDS", default_value = "500", value_parser = 1..=3_600_000)]
    duration: i64,
    /// Share large layers between this many threads, as the feature `rayon` does
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = 1..=1024)]
    threads: i64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    /// The generated code, with a time for each layer
    Cpu,
    /// The shaders, with upload and read-back
    Gpu,
    /// The fastest placement, or the CPU if there is no GPU or only a software adapter
    Auto,
}

/// Every time is the fastest of its runs.
#[derive(Default)]
struct Report<'a> {
    seconds: f64,
    /// The instruction set, and its MACs per second for floats and for bytes.
    peaks: Option<(String, [f64; 2])>,
    layers: Vec<Layer<'a>>,
}

struct Layer<'a> {
    name: &'a str,
    kernel: &'a str,
    result: String,
    macs: u64,
    seconds: f64,
    /// Of the core, for its type.
    peak: f64,
}

impl Bench {
    pub fn execute(&self) -> Result<String> {
        let options = self
            .source
            .options_here(self.device != Device::Cpu, self.device == Device::Auto)?;
        let graph = self.source.graph()?;
        let inputs = self.inputs.read_or_draw(&graph, 0)?;
        let inputs = device::slices(&inputs);
        let mut program = self.source.program(graph, &options)?;
        program.is_profiled = true;
        let gpu = program
            .gpu
            .take()
            .filter(|gpu| !gpu.program.layers.is_empty());
        let opened = match self.device {
            Device::Gpu if gpu.is_some() => Some(device::open_any_adapter()?),
            Device::Auto if gpu.is_some() => device::open_hardware()?,
            _ => None,
        };
        let report = match gpu.zip(opened) {
            Some((gpu, opened)) => {
                anyhow::ensure!(
                    gpu.cpu_stages.is_empty(),
                    "only a model that is all on one device can be timed"
                );
                let mut runner = block_on(Runner::new(
                    gpu.program.plan.clone(),
                    Vec::new(),
                    Some(opened.handles()),
                ))?;
                let duration = Duration::from_millis(self.duration as u64);
                let fastest =
                    device::fastest(duration, || Ok(block_on(runner.run(&inputs, true))?))?;
                Report {
                    seconds: fastest.as_secs_f64(),
                    ..Report::default()
                }
            }
            None => self
                .on_cpu(&program, &inputs)
                .map_err(|error| self.inputs.explain(error))?,
        };
        if self.json {
            Ok(format!("{:#}\n", report.to_json()))
        } else {
            report.table()
        }
    }

    fn on_cpu<'a>(&self, program: &'a Program, inputs: &[&[u8]]) -> Result<Report<'a>> {
        let executable = cache::executable(
            program,
            Harness::Time,
            if self.threads > 1 { "rayon" } else { "" },
        )?;
        let variables = [
            ("NNBAKE_MILLISECONDS", self.duration),
            ("RAYON_NUM_THREADS", self.threads),
        ];
        let printed = device::output(
            &executable,
            inputs,
            &variables.map(|(name, it)| (name, it.to_string())),
        )?;
        let printed = String::from_utf8(printed)?;
        let (level, numbers) = printed
            .split_once(' ')
            .context("the timer printed nothing")?;
        let numbers = numbers
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        let (&[floats, bytes, seconds], steps) = numbers
            .split_first_chunk()
            .context("the timer printed too little")?;
        let graph = &program.graph;
        let layer = |(step, &seconds): (&'a Step, &f64)| {
            let is_float = graph.port_types(step.node)[0].element == ElementType::F32;
            Layer {
                name: &graph.node(step.first_node()).name,
                kernel: step.action.name(),
                result: graph.ty(step.node.into()).to_string(),
                macs: step.macs(graph),
                seconds,
                peak: if is_float { floats } else { bytes },
            }
        };
        Ok(Report {
            seconds,
            peaks: Some((level.to_owned(), [floats, bytes])),
            layers: program.steps.iter().zip(steps).map(layer).collect(),
        })
    }
}

impl Layer<'_> {
    fn macs_per_second(&self) -> Option<f64> {
        (self.macs > 0 && self.seconds > 0.0).then(|| self.macs as f64 / self.seconds)
    }
}

impl Report<'_> {
    fn table(&self) -> Result<String> {
        let mut text = String::new();
        if let Some((level, [floats, bytes])) = &self.peaks {
            writeln!(
                text,
                "step  {:<16}  {:<20}  {:>9}  {:>7}  of peak  name",
                "kernel", "result", "µs", "GMAC/s"
            )?;
            for (
                index,
                layer @ Layer {
                    name,
                    kernel,
                    result,
                    seconds,
                    peak,
                    ..
                },
            ) in self.layers.iter().enumerate()
            {
                let rates = layer
                    .macs_per_second()
                    .map(|rate| format!("{:>7.1}  {:>6.0}%", rate / 1e9, 100.0 * rate / peak));
                let (micros, rates) = (seconds * 1e6, rates.unwrap_or_default());
                writeln!(
                    text,
                    "{index:>4}  {kernel:<16}  {result:<20}  {micros:>9.2}  {rates:<16}  {name:?}"
                )?;
            }
            writeln!(
                text,
                "\npeak with {level}: {:.1} GMAC/s in f32, {:.1} in 8 bits",
                floats / 1e9,
                bytes / 1e9
            )?;
        }
        writeln!(text, "latency: {:.2} µs", self.seconds * 1e6)?;
        Ok(text)
    }

    fn to_json(&self) -> serde_json::Value {
        let layer = |layer: &Layer<'_>| {
            json!({
                "name": layer.name,
                "kernel": layer.kernel,
                "macs": layer.macs,
                "seconds": layer.seconds,
                "macs_per_second": layer.macs_per_second(),
                "share_of_peak": layer.macs_per_second().map(|rate| rate / layer.peak),
            })
        };
        json!({ "seconds": self.seconds, "layers": self.layers.iter().map(layer).collect::<Vec<_>>() })
    }
}
