//! `nnbake bench`: times a model, in all and step by step.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use nnbake_codegen::program::{Gpu, Program};
use nnbake_compiler::ir::ElementType;
use nnbake_gpu::{OpenDevice, block_on};
use serde_json::json;

use crate::cache::harness::Call;
use crate::cache::{self, Harness, harness};
use crate::device::{self, DeviceChoice};
use crate::inputs::{InputArgs, Inputs};
use crate::model_args::ModelArgs;
use crate::sizes::{Sizes, has_growing_state};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    inputs: InputArgs,
    /// What runs the model. Only the CPU gives a time for each layer
    #[arg(long, default_value = "cpu", value_parser = any_device_but_reference())]
    device: DeviceChoice,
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

fn any_device_but_reference() -> impl TypedValueParser<Value = DeviceChoice> {
    let names = DeviceChoice::value_variants()
        .iter()
        .filter(|&&device| device != DeviceChoice::Reference)
        .filter_map(DeviceChoice::to_possible_value);
    PossibleValuesParser::new(names).try_map(|name| DeviceChoice::from_str(&name, false))
}

/// Every time is the fastest of its runs. On the GPU there is only the total.
struct Timings<'a> {
    seconds: f64,
    peak: Option<PeakRates>,
    steps: Vec<StepTiming<'a>>,
}

/// The most MACs per second that one core can do.
struct PeakRates {
    instruction_set: String,
    in_f32: f64,
    in_8_bits: f64,
}

struct StepTiming<'a> {
    name: &'a str,
    kernel: &'a str,
    result_type: String,
    macs: u64,
    seconds: f64,
    /// The core's peak MACs per second for this step's element type.
    peak_rate: f64,
}

impl Bench {
    pub fn execute(&self) -> Result<String> {
        let graph = self.model.import()?;
        let options = self.model.options_for(self.device.for_model(&graph))?;
        let inputs = self
            .inputs
            .read_or_random(&graph, Sizes::greatest(&graph), 0)?;
        let mut program = self.model.compile(graph, &options)?;
        program.is_profiled = true;
        let timings = if let Some(mut gpu) = program.gpu.take()
            && let Some(device) = self.device.open_gpu(&gpu)?
        {
            self.time_gpu(&mut gpu, &device, &inputs)?
        } else {
            self.time_cpu(&program, &inputs)
                .map_err(|error| self.inputs.explain(error))?
        };
        if self.json {
            let mut json = timings.to_json();
            json["dimensions"] = inputs.sizes.given(&program.graph).into_iter().collect();
            Ok(format!("{json:#}\n"))
        } else {
            Ok(inputs.sizes.line(&program.graph) + &timings.table()?)
        }
    }

    fn time_gpu(
        &self,
        gpu: &mut Gpu,
        device: &OpenDevice,
        inputs: &Inputs,
    ) -> Result<Timings<'static>> {
        ensure!(
            gpu.cpu_stages.is_empty(),
            "only a model that is all on one device can be timed"
        );
        let mut runner = device::runner(gpu, Some(device))?;
        device::resize(&mut runner, gpu, &inputs.sizes);
        let inputs = &device::slices(&inputs.tensors);
        let duration = Duration::from_millis(self.duration as u64);
        let fastest = device::fastest(duration, || Ok(block_on(runner.run(inputs, true))?))?;
        Ok(Timings {
            seconds: fastest.as_secs_f64(),
            peak: None,
            steps: Vec::new(),
        })
    }

    fn time_cpu<'a>(&self, program: &'a Program, inputs: &Inputs) -> Result<Timings<'a>> {
        let features = if self.threads > 1 { "rayon" } else { "" };
        let executable = cache::executable(program, Harness::Time, features)?;
        let variables = [
            ("NNBAKE_MILLISECONDS", self.duration.to_string()),
            ("RAYON_NUM_THREADS", self.threads.to_string()),
            (
                "NNBAKE_GROWS",
                has_growing_state(&program.graph).to_string(),
            ),
        ];
        let call = Call::new(&program.graph, inputs, 1);
        let printed = harness::run(&executable, &call, &[], &variables)?;
        let sizes = device::measured_sizes(program, inputs)?;
        Timings::parse(program, &sizes, &String::from_utf8(printed)?)
    }
}

impl StepTiming<'_> {
    fn macs_per_second(&self) -> Option<f64> {
        (self.macs > 0 && self.seconds > 0.0).then(|| self.macs as f64 / self.seconds)
    }

    fn table_row(&self, index: usize) -> String {
        let Self {
            name,
            kernel,
            result_type,
            ..
        } = self;
        let micros = self.seconds * 1e6;
        let rates = match self.macs_per_second() {
            Some(rate) => {
                let percent_of_peak = 100.0 * rate / self.peak_rate;
                format!("{:>7.1}  {percent_of_peak:>6.0}%", rate / 1e9)
            }
            None => String::new(),
        };
        format!("{index:>4}  {kernel:<16}  {result_type:<20}  {micros:>9.2}  {rates:<16}  {name:?}")
    }

    fn to_json(&self) -> serde_json::Value {
        json!({
            "name": self.name,
            "kernel": self.kernel,
            "macs": self.macs,
            "seconds": self.seconds,
            "macs_per_second": self.macs_per_second(),
            "share_of_peak": self.macs_per_second().map(|rate| rate / self.peak_rate),
        })
    }
}

impl<'a> Timings<'a> {
    /// Reads what [`Harness::Time`] printed.
    fn parse(program: &'a Program, sizes: &Sizes, printed: &str) -> Result<Self> {
        let mut words = printed.split_whitespace();
        let instruction_set = words.next().context("the timer printed nothing")?;
        let mut next_number = || -> Result<f64> {
            Ok(words
                .next()
                .context("the timer printed too little")?
                .parse()?)
        };
        let peak = PeakRates {
            instruction_set: instruction_set.to_owned(),
            in_f32: next_number()?,
            in_8_bits: next_number()?,
        };
        let seconds = next_number()?;
        let graph = sizes.fix(&program.graph)?;
        let mut steps = Vec::new();
        for step in &program.steps {
            let is_float = graph.port_types(step.node)[0].element == ElementType::F32;
            steps.push(StepTiming {
                name: &program.graph.node(step.main_node(&program.graph)).name,
                kernel: step.action.name(),
                result_type: graph.ty(step.node.into()).to_string(),
                macs: step.macs(&graph),
                seconds: next_number()?,
                peak_rate: if is_float {
                    peak.in_f32
                } else {
                    peak.in_8_bits
                },
            });
        }
        Ok(Self {
            seconds,
            peak: Some(peak),
            steps,
        })
    }

    fn table(&self) -> Result<String> {
        let mut text = String::new();
        if let Some(peak) = &self.peak {
            writeln!(
                text,
                "step  {:<16}  {:<20}  {:>9}  {:>7}  of peak  name",
                "kernel", "result", "µs", "GMAC/s"
            )?;
            for (index, step) in self.steps.iter().enumerate() {
                writeln!(text, "{}", step.table_row(index))?;
            }
            writeln!(
                text,
                "\npeak with {}: {:.1} GMAC/s in f32, {:.1} in 8 bits",
                peak.instruction_set,
                peak.in_f32 / 1e9,
                peak.in_8_bits / 1e9
            )?;
        }
        writeln!(text, "latency: {:.2} µs", self.seconds * 1e6)?;
        Ok(text)
    }

    fn to_json(&self) -> serde_json::Value {
        let layers: Vec<_> = self.steps.iter().map(StepTiming::to_json).collect();
        json!({ "seconds": self.seconds, "layers": layers })
    }
}
