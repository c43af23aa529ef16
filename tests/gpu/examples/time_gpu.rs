//! nnbake's half of `benchmark_gpu.py`.
//!
//! It takes `MODEL f32|f16 INPUT...` and prints the adapter's name. Then, for each line of seconds
//! that it reads, it runs for that long and prints its fastest run, with upload and read-back.

use std::error::Error;
use std::time::{Duration, Instant};

use nnbake_compiler::import;
use nnbake_gpu::{SoftwareAdapter, block_on, open_device};
use nnbake_gpu_tests::{compile, options, run, runner};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, precision, inputs @ ..] = &arguments[..] else {
        return Err("expected MODEL f32|f16 INPUT...".into());
    };
    let inputs = inputs
        .iter()
        .map(std::fs::read)
        .collect::<Result<Vec<_>, _>>()?;
    let options = options(precision == "f16");
    let program = compile(&import::read(model.as_ref(), &options)?, &options);
    if let Some(warning) = program.warnings.first() {
        return Err(warning.as_str().into());
    }
    let device = block_on(open_device(SoftwareAdapter::Allowed))?;
    let mut runner = runner(&program, &device.handles());
    run(&mut runner, &program.graph, &inputs)?;
    println!("{}", device.adapter.name);
    for seconds in std::io::stdin().lines() {
        let end = Instant::now() + Duration::from_secs_f64(seconds?.parse()?);
        let mut fastest = Duration::MAX;
        while Instant::now() < end {
            let start = Instant::now();
            run(&mut runner, &program.graph, &inputs)?;
            fastest = fastest.min(start.elapsed());
        }
        println!("{}", fastest.as_secs_f64());
    }
    Ok(())
}
