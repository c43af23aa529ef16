//! `gpu-check MODEL...` checks and times each model on the CPU and on the GPU, and prints a table.
//! It exits with 1 if a result is wrong or a run fails. `docs/gpu.md` has the rest.

#![forbid(unsafe_code)]

mod cpu;
mod gap;
mod gpu;
mod litert;
mod model;
mod shared;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpu::OnGpu;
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

fn main() -> ExitCode {
    match check_all(
        &std::env::args_os()
            .skip(1)
            .map(PathBuf::from)
            .collect::<Vec<_>>(),
    ) {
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
        let mut report = |runs_on: &str, outcome: Result<Measurement>| {
            let Measurement { result, fastest } = outcome.unwrap_or_else(|error| {
                failures += 1;
                Measurement {
                    result: format!("FAILED: {error:#}"),
                    fastest: None,
                }
            });
            let milliseconds = fastest.map(|time| format!("{:.3}", time.as_secs_f64() * 1e3));
            let result = result.replace('\n', " ");
            println!(
                "| {} | {runs_on} | {result} | {} |",
                path.display(),
                milliseconds.unwrap_or_default()
            );
        };
        let model = match Model::read(path) {
            Ok(model) => model,
            Err(error) => {
                report("", Err(error));
                continue;
            }
        };
        report("CPU", on_cpu(&model));
        let is_tflite = path
            .extension()
            .is_some_and(|extension| extension == "tflite");
        for precision in [Precision::F32]
            .into_iter()
            .chain(model.has_floats().then_some(Precision::F16))
        {
            report(
                &format!("GPU, {}", name(precision)),
                on_gpu(&model, precision, &device),
            );
            if let Some(litert) = litert.as_ref().filter(|_| is_tflite) {
                report(
                    &format!("LiteRT, {}", name(precision)),
                    Ok(on_litert(&model, precision, litert)),
                );
            }
        }
    }
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

fn name(precision: Precision) -> &'static str {
    match precision {
        Precision::F32 => "f32",
        Precision::F16 => "f16",
    }
}

fn on_cpu(model: &Model) -> Result<Measurement> {
    let Some(code) = model.cpu_code else {
        return Ok(Measurement {
            result: "not run: the folder was made without it".to_owned(),
            fastest: None,
        });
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

fn on_gpu(model: &Model, precision: Precision, device: &OpenDevice) -> Result<Measurement> {
    let mut on_gpu = OnGpu::new(model, precision, device)?;
    if on_gpu.program.layers.is_empty() {
        return Ok(Measurement {
            result: "not run: no layer can run there".to_owned(),
            fastest: None,
        });
    }
    let inputs = model.input_slices();
    on_gpu.run(&inputs)?;
    let gap = model.gap(&on_gpu.outputs());
    let mut result = gap.to_string();
    // The contract has no bound for f16.
    if precision == Precision::F32 && !gap.is_within_contract() {
        match gpu::first_wrong_layer(model, device)? {
            Some(layer) => bail!("{gap}, from {layer}"),
            None => result += ", though each layer agrees: the model magnifies rounding",
        }
    }
    let is_mixed = on_gpu.program.cpu_stages().next().is_some();
    if is_mixed {
        result += ", with layers on the CPU";
    }
    // The evaluator, which stands in for missing code, would take most of the time.
    let can_time = !is_mixed || model.cpu_code.is_some();
    Ok(Measurement {
        result,
        fastest: can_time
            .then(|| fastest(|| on_gpu.run(&inputs)))
            .transpose()?,
    })
}

/// A model that LiteRT refuses is no failure of ours.
fn on_litert(model: &Model, precision: Precision, litert: &LiteRt) -> Measurement {
    match litert.time(model, precision, DURATION) {
        Ok(time) => Measurement {
            result: "not compared".to_owned(),
            fastest: Some(time),
        },
        Err(error) => Measurement {
            result: format!("not run: {error:#}"),
            fastest: None,
        },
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
