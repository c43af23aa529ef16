//! `gpu-check MODEL...` checks and times each model on the CPU and on the GPU, and prints a table.
//! It exits with 1 if a result is wrong or a run fails. `docs/gpu.md` has the rest.

#![forbid(unsafe_code)]

mod cpu;
mod gap;
mod gpu;
mod litert;
mod model;
mod shared;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpu::{OnGpu, Shaders};
use litert::LiteRt;
use model::Model;
use nnbake_gpu::{OpenDevice, SoftwareAdapter, block_on, open_device};
use shared::Precision;

/// How long each measurement is repeated.
const DURATION: Duration = Duration::from_millis(500);

/// What a check found, if nothing is wrong.
struct Measurement {
    result: String,
    fastest: Option<Duration>,
}

impl Measurement {
    fn untimed(result: impl Into<String>) -> Self {
        Self {
            result: result.into(),
            fastest: None,
        }
    }
}

fn main() -> ExitCode {
    let paths: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    match check_all(&paths) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn check_all(paths: &[PathBuf]) -> Result<()> {
    ensure!(!paths.is_empty(), "expected the files of models");
    let device = block_on(open_device(SoftwareAdapter::Allowed))?;
    let adapter = &device.adapter;
    println!(
        "Adapter: {}, {} {}",
        adapter.name, adapter.driver, adapter.driver_info
    );
    if device.is_software() {
        println!("This is a software adapter, so its times say nothing of a GPU.");
    }
    let litert = LiteRt::find();
    if litert.is_none() {
        println!("LiteRT is not timed, since python3 has no ai-edge-litert.");
    }

    println!(
        "\n| Model | Runs on | Against the evaluator | Fastest run, ms |\n| --- | --- | --- | --: |"
    );
    let mut failures = 0;
    for path in paths {
        failures += check_model(path, &device, litert.as_ref());
    }
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

/// Prints a row for each way to run a model, and returns how many of them failed.
fn check_model(path: &Path, device: &OpenDevice, litert: Option<&LiteRt>) -> usize {
    let mut failures = 0;
    let mut report = |runs_on: &str, outcome: Result<Measurement>| {
        let measurement = outcome.unwrap_or_else(|error| {
            failures += 1;
            Measurement::untimed(format!("FAILED: {error:#}"))
        });
        print_row(path, runs_on, &measurement);
    };
    let model = match Model::read(path) {
        Ok(model) => model,
        Err(error) => {
            report("", Err(error));
            return failures;
        }
    };
    report("CPU", on_cpu(&model));

    let is_tflite = path.extension() == Some("tflite".as_ref());
    let mut precisions = vec![Precision::F32];
    if model.has_floats() {
        precisions.push(Precision::F16);
    }
    for precision in precisions {
        let name = name(precision);
        for (shaders, suffix) in [(Shaders::Baseline, ""), (Shaders::Variants, ", variants")] {
            if let Some(outcome) = on_gpu(&model, precision, shaders, device).transpose() {
                report(&format!("GPU, {name}{suffix}"), outcome);
            }
        }
        if is_tflite && let Some(litert) = litert {
            report(
                &format!("LiteRT, {name}"),
                Ok(on_litert(&model, precision, litert)),
            );
        }
    }
    failures
}

fn print_row(path: &Path, runs_on: &str, measurement: &Measurement) {
    let result = measurement.result.replace('\n', " ");
    let milliseconds = match measurement.fastest {
        Some(time) => format!("{:.3}", time.as_secs_f64() * 1e3),
        None => String::new(),
    };
    println!(
        "| {} | {runs_on} | {result} | {milliseconds} |",
        path.display()
    );
}

fn name(precision: Precision) -> &'static str {
    match precision {
        Precision::F32 => "f32",
        Precision::F16 => "f16",
    }
}

fn on_cpu(model: &Model) -> Result<Measurement> {
    let Some(code) = model.cpu_code else {
        return Ok(Measurement::untimed(
            "not run: the folder was made without it",
        ));
    };
    let mut compiled = (code.whole)();
    let inputs = model.input_slices();
    let mut outputs = model.empty_outputs();
    let mut views: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    compiled.run_raw(&inputs, &mut views)?;
    let gap = model.gap(&views);
    ensure!(gap.is_within_contract(), "{gap}");
    let fastest = fastest(|| Ok(compiled.run_raw(&inputs, &mut views)?))?;
    Ok(Measurement {
        result: gap.to_string(),
        fastest: Some(fastest),
    })
}

/// `None` if the variants are wanted, and the device can run none.
fn on_gpu(
    model: &Model,
    precision: Precision,
    shaders: Shaders,
    device: &OpenDevice,
) -> Result<Option<Measurement>> {
    let mut on_gpu = OnGpu::new(model, precision, shaders, device)?;
    if shaders == Shaders::Variants && !on_gpu.has_variants(device) {
        return Ok(None);
    }
    if on_gpu.program.layers.is_empty() {
        return Ok(Some(Measurement::untimed(
            "not run: no layer can run there",
        )));
    }
    let inputs = model.input_slices();
    on_gpu.run(&inputs)?;
    let gap = model.gap(&on_gpu.outputs());
    let mut result = gap.to_string();
    // The contract has no bound for f16.
    if precision == Precision::F32 && !gap.is_within_contract() {
        match gpu::first_wrong_layer(model, &on_gpu.program, shaders, device)? {
            Some(layer) => bail!("{gap}, from {layer}"),
            None => result += ", though each layer agrees: the model magnifies rounding",
        }
    }
    let is_mixed = on_gpu.program.cpu_stages().next().is_some();
    if is_mixed {
        result += ", with layers on the CPU";
    }
    // The evaluator, which stands in for missing code, would take most of the time.
    if is_mixed && model.cpu_code.is_none() {
        return Ok(Some(Measurement::untimed(result)));
    }
    let fastest = fastest(|| on_gpu.run(&inputs))?;
    Ok(Some(Measurement {
        result,
        fastest: Some(fastest),
    }))
}

/// A model that LiteRT refuses is no failure of ours.
fn on_litert(model: &Model, precision: Precision, litert: &LiteRt) -> Measurement {
    match litert.time(model, precision, DURATION) {
        Ok(time) => Measurement {
            result: "not compared".to_owned(),
            fastest: Some(time),
        },
        Err(error) => Measurement::untimed(format!("not run: {error:#}")),
    }
}

fn fastest(mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    let end = Instant::now() + DURATION;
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
