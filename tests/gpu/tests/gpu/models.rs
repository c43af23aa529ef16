//! Whole models.

use std::path::{Path, PathBuf};

use nnbake_compiler::placement::Device;
use nnbake_compiler::{Options, import};
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_synth::random_model;
use nnbake_test_support::{
    CORPUS, OWN, Recording, Tolerance, check_each, corpus_by_tier, evaluate, fixture, graph,
};

fn check_recorded(paths: &[PathBuf]) {
    let Some(device) = device() else { return };
    check_each(
        paths
            .iter()
            .map(Path::new)
            .filter(|path| path.with_file_name("case.json").exists()),
        |path| {
            let (graph, what) = (graph(path), path.display().to_string());
            let (
                Recording {
                    tolerance, cases, ..
                },
                program,
            ) = (
                Recording::beside(path, &graph),
                compile(&graph, &options(false)),
            );
            let on_cpu = program
                .partition
                .stages
                .iter()
                .filter(|stage| stage.device == Device::Cpu);
            let multiplies =
                |&id: &_| program.graph.macs(id) > 0 && !program.graph.is_wide_layer(id);
            assert!(
                !on_cpu.flat_map(|stage| &stage.steps).any(multiplies),
                "{what}"
            );
            let mut runner = runner(&program, &device);
            for (inputs, expected) in &cases {
                tolerance.check(
                    &graph,
                    &run(&mut runner, &graph, inputs).unwrap(),
                    expected,
                    &what,
                );
            }
            runner.reset();
            tolerance.check(
                &graph,
                &run(&mut runner, &graph, &cases[0].0).unwrap(),
                &cases[0].1,
                &what,
            );
        },
    );
}

#[test]
fn converted_models_and_the_zoo() {
    check_recorded(&OWN);
}

#[test]
fn infinities_and_nan_follow_each_formats_reference() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/non_finite");
    let files = [
        "tflite/model.tflite",
        "onnx_elements/model.onnx",
        "onnx_reductions/model.onnx",
    ];
    check_recorded(&files.map(|file| Path::new(folder).join(file)));
}

#[test]
fn core_of_the_corpus() {
    check_recorded(&corpus_by_tier().0);
}

#[test]
#[ignore = "a software adapter takes minutes to compile these shaders"]
fn rest_of_the_corpus() {
    check_recorded(&corpus_by_tier().1);
}

#[test]
fn random_models_agree_with_the_evaluator() {
    let Some(device) = device() else { return };
    let mut mixed = 0;
    for seed in 0..100 {
        let graph = import::import(&random_model(seed).to_bytes(), &Options::default()).unwrap();
        let mut options = options(false);
        options.quantization_enabled = seed % 4 != 0;
        let program = compile(&graph, &options);
        mixed += usize::from(program.plan.stages.len() > 1);
        // One runner for both, so that the second starts from the leftovers of the first.
        let mut runner = runner(&program, &device);
        for inputs in [0, 1].map(|round| random_model(seed).random_inputs(round)) {
            let found = run(&mut runner, &graph, &inputs).unwrap();
            Tolerance::CONTRACT.check(
                &graph,
                &found,
                &evaluate(&graph, &inputs),
                &format!("seed {seed}"),
            );
        }
    }
    assert!(mixed > 0, "no model mixed the devices");
}

#[test]
fn f16_halves_the_weights_and_stays_close() {
    let Some(device) = device() else { return };
    let own = ["residual_f32", "separable_f32", "two_heads"].map(fixture);
    for path in own
        .iter()
        .map(PathBuf::as_path)
        .chain(CORPUS.iter().map(Path::new))
    {
        let (graph, what) = (graph(path), path.display().to_string());
        let has_bytes = graph
            .schedule()
            .into_iter()
            .flat_map(|id| graph.results(id))
            .any(|it| graph.ty(it).element.is_byte());
        if has_bytes || !path.with_file_name("case.json").exists() {
            continue;
        }
        let Recording {
            cases,
            is_core: true,
            ..
        } = Recording::beside(path, &graph)
        else {
            continue;
        };
        let (whole, half) = (
            compile(&graph, &options(false)),
            compile(&graph, &options(true)),
        );
        let [before, after] = [&whole, &half].map(|program| program.plan.weights.len());
        // Biases stay whole, which shows in a small model.
        assert!(
            before < 1 << 18 || after * 100 <= before * 52,
            "{what}: {after} of {before} bytes"
        );
        let mut runner = runner(&half, &device);
        for (inputs, expected) in cases {
            crate::HALF.check(
                &graph,
                &run(&mut runner, &graph, &inputs).unwrap(),
                &expected,
                &what,
            );
        }
    }
}
