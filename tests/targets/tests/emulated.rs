//! Generated code on every kind of CPU, against the outputs of real runtimes and the evaluator.

use std::path::{Path, PathBuf};

use nnbake_compiler::{Options, import};
use nnbake_synth::random_model;
use nnbake_targets::baseline::{CMSIS_NN, Comparison, mean_ratio};
use nnbake_targets::*;
use nnbake_test_support::{CORPUS, OWN, Recording, Tolerance, evaluate, skip};

const MAX_STACK_BYTES: usize = 2048;

/// The boards have 4 MiB for code and constants.
const MAX_WEIGHT_BYTES: usize = 2 << 20;

fn is_usable(machine: &Machine) -> bool {
    machine.missing().map(skip).is_none()
}

fn recorded(paths: &[PathBuf]) -> impl Iterator<Item = Sample> {
    paths
        .iter()
        .map(Path::new)
        .filter(|path| path.with_file_name("case.json").exists())
        .map(Sample::recorded)
}

/// Random models, and those of our own that have a kernel of their own on some target.
fn own() -> Vec<Sample> {
    let random = |seed| {
        let (model, tolerance) = (random_model(seed), Tolerance::CONTRACT);
        let (graph, inputs) = (
            import::import(&model.to_bytes(), &Options::default()).unwrap(),
            model.random_inputs(0),
        );
        let cases = vec![(inputs.clone(), evaluate(&graph, &inputs))];
        Sample {
            name: format!("seed {seed}"),
            graph,
            recording: Recording {
                tolerance,
                is_core: true,
                cases,
            },
        }
    };
    let paths: Vec<_> = OWN
        .iter()
        .filter(|path| {
            let path = path.to_string_lossy();
            !path.contains("zoo") || path.contains("linear_")
        })
        .cloned()
        .collect();
    recorded(&paths).chain((0..16).map(random)).collect()
}

fn all() -> Vec<Sample> {
    // Models of one layer add little to the random ones, and take long to build.
    recorded(&CORPUS)
        .filter(|sample| sample.recording.is_core && sample.graph.node_count() > 8)
        .chain(own())
        .collect()
}

/// The machines take the same image.
fn check(machines: &[Machine], samples: fn() -> Vec<Sample>) {
    if !machines.iter().all(is_usable) {
        return;
    }
    let weight_bytes = |Sample { graph, .. }: &Sample| -> usize {
        graph
            .schedule()
            .into_iter()
            .filter_map(|id| graph.constant(id.into()))
            .map(|data| data.bytes().len())
            .sum()
    };
    let (samples, mut total) = (samples(), 0);
    let fits = |_: &Sample, next: &Sample| {
        total += weight_bytes(next);
        total <= MAX_WEIGHT_BYTES || {
            total = weight_bytes(next);
            false
        }
    };
    for batch in samples.chunk_by(fits) {
        let image = Image::build(
            &machines[0],
            &format!("test{}", machines[0].features),
            batch,
        );
        for (costs, sample) in machines
            .iter()
            .flat_map(|machine| image.check(machine).into_iter().zip(batch))
        {
            assert!(
                costs.stack_bytes < MAX_STACK_BYTES,
                "{}: {costs:?}",
                sample.name
            );
        }
    }
}

#[test]
fn cortex_m4() {
    check(&[CORTEX_M4], all);
}

#[test]
fn cortex_m33_with_and_without_dsp() {
    check(&[CORTEX_M33.small()], own);
    check(
        &[Machine {
            features: "-dsp",
            ..CORTEX_M33.small()
        }],
        || recorded(&OWN[..4]).collect(),
    );
}

#[test]
fn cortex_m0() {
    check(&[CORTEX_M0.small()], all);
}

#[test]
fn risc_v() {
    check(&[RISC_V], all);
}

#[test]
fn aarch64_with_and_without_the_dot_product() {
    check(
        &[
            CORTEX_A53,
            CORTEX_A76,
            Machine {
                runner: [CORTEX_A53.runner[0], "Portable 1"],
                ..CORTEX_A53
            },
        ],
        all,
    );
}

#[test]
fn wasm32() {
    check(&[NODE], all);
}

/// An emulator's counts repeat exactly, so this is no timed test.
#[test]
fn the_cortex_m4_takes_less_of_everything_than_with_cmsis_nn() {
    if !is_usable(&CORTEX_M4) {
        return;
    }
    let all: Vec<_> = CORPUS
        .iter()
        .filter_map(|model| Some((model.display(), Comparison::of(Path::new(model))?)))
        .collect();
    if all.len() < CMSIS_NN.len() {
        return skip("NNBAKE_CORPUS lacks a model of the baseline");
    }
    for (
        model,
        Comparison {
            instructions,
            ram_bytes,
            flash_bytes,
            symbols,
            ..
        },
    ) in &all
    {
        assert!(
            instructions[0] < instructions[1],
            "{model}: {instructions:?}"
        );
        assert!(ram_bytes[0] <= ram_bytes[1] + 64, "{model}: {ram_bytes:?}");
        assert!(flash_bytes[0] < flash_bytes[1], "{model}: {flash_bytes:?}");
        assert!(symbols.contains("compact::dsp::"), "{model}: {symbols}");
        assert!(
            !symbols.contains("panic") && !symbols.contains("fmt"),
            "{model}: {symbols}"
        );
    }
    assert!(mean_ratio(all.iter().map(|(_, it)| it.instructions)) <= 0.8);
    assert!(mean_ratio(all.iter().map(|(_, it)| it.ram_bytes)) <= 0.75);
}

/// Without an FPU, any arithmetic on floats would be a call.
#[test]
fn an_int8_model_brings_in_no_floats_panics_or_formatting() {
    let names = [
        "digits",
        "residual_int8",
        "separable_int8",
        "mobilenet_v3_int8",
        "streaming_int8",
    ];
    let names = names
        .into_iter()
        .chain(["../zoo/lstm_i8_micro", "../zoo/svdf_i8_micro"]);
    let samples: Vec<_> = names
        .map(|name| Sample::recorded(&nnbake_test_support::fixture(name)))
        .collect();
    for machine in [CORTEX_M0.small(), RISC_V]
        .iter()
        .filter(|machine| is_usable(machine))
    {
        let symbols = Image::build(machine, "symbols", &samples).symbols();
        let is_unwanted = |name: &&str| {
            ["panic", "fmt", "float", "__aeabi_f", "sf3", "df3"]
                .iter()
                .any(|it| name.contains(it))
        };
        assert!(symbols.contains("compact::"), "{symbols}");
        assert_eq!(
            symbols.lines().filter(is_unwanted).collect::<Vec<_>>(),
            [""; 0],
            "{}",
            machine.triple
        );
    }
}

#[test]
fn the_firmware_example_reads_its_digit() {
    if is_usable(&CORTEX_M4) {
        let mut cargo = rust_tool("cargo");
        cargo
            .args(["run", "--quiet", "--locked"])
            .current_dir(guest().join("../../../examples/firmware"));
        let printed = output(cargo.env("CARGO_TARGET_DIR", workshop()));
        assert!(printed.contains("this is a 7"), "{printed}");
    }
}
