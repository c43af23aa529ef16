//! Whole models.

use std::path::{Path, PathBuf};

use nnbake_compiler::ir::{Data, ElementType, Graph};
use nnbake_compiler::placement::Device;
use nnbake_compiler::{Options, import};
use nnbake_gpu::plan::Features;
use nnbake_gpu::{Runner, wgpu};
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_synth::random_model;
use nnbake_test_support::{
    CORPUS, OWN, Recording, Tensors, Tolerance, check_each, corpus_by_tier, evaluate, fixture,
    graph, is_in_zoo, is_recorded,
};

use crate::variants::Devices;

/// In each variant that the adapter can run.
fn check_recorded(models: &[PathBuf]) {
    if let Some(devices) = Devices::open() {
        check_recorded_on(&devices, models);
    }
}

/// Only in the best variant, to save time.
fn check_best_variant(models: &[PathBuf]) {
    if let Some(devices) = Devices::open() {
        check_recorded_on(&devices.best(), models);
    }
}

fn check_recorded_on(devices: &Devices, models: &[PathBuf]) {
    let recorded = models.iter().filter(|model| is_recorded(model));
    check_each(recorded, |path| {
        let what = path.display().to_string();
        let graph = graph(path);
        let program = compile(&graph, &options(false));
        assert!(!multiplies_on_the_cpu(&program), "{what}");

        let Recording {
            tolerance, cases, ..
        } = Recording::beside(path, &graph);
        for (features, device) in devices.for_plan(&program.plan) {
            let check_case = |runner: &mut Runner, (inputs, expected): &(Tensors, Tensors)| {
                let found = run(runner, &graph, inputs).unwrap();
                tolerance.check(&graph, &found, expected, &format!("{what}, {features:?}"));
            };
            let mut runner = runner(&program, device);
            for case in &cases {
                check_case(&mut runner, case);
            }
            runner.reset();
            check_case(&mut runner, &cases[0]);
        }
    });
}

/// Whether the CPU got a convolution or a product that a shader could run.
fn multiplies_on_the_cpu(program: &GpuProgram) -> bool {
    let stages = program.partition.stages.iter();
    let cpu_stages = stages.filter(|stage| stage.device == Device::Cpu);
    let mut steps = cpu_stages.flat_map(|stage| &stage.steps);
    let graph = &program.graph;
    let measured = graph.from_measures_on();
    steps.any(|&id| graph.macs(id) > 0 && !graph.is_wide_layer(id) && !measured.contains(&id))
}

#[test]
#[ignore = "slow: a software adapter compiles the shaders of each model"]
fn converted_models() {
    let mut models = OWN.clone();
    models.retain(|model| !is_in_zoo(model));
    check_best_variant(&models);
}

#[test]
#[ignore = "slow: a software adapter compiles the shaders of every operator"]
fn the_zoo() {
    let mut models = OWN.clone();
    models.retain(|model| is_in_zoo(model));
    check_best_variant(&models);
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
    for seed in 0..10 {
        check_random(&device, seed);
    }
}

#[test]
#[ignore = "slow: a software adapter compiles hundreds of shaders"]
fn more_random_models_agree_with_the_evaluator() {
    let Some(device) = device() else { return };
    let mut mixed = 0;
    for seed in 10..100 {
        let program = check_random(&device, seed);
        mixed += usize::from(program.plan.stages.len() > 1);
    }
    assert!(mixed > 0, "no model mixed the devices");
}

fn check_random(device: &(wgpu::Device, wgpu::Queue), seed: u64) -> GpuProgram {
    let model = random_model(seed);
    let graph = import::import(&model.to_bytes(), &Options::default()).unwrap();
    let mut options = options(false);
    options.quantization_enabled = !seed.is_multiple_of(4);
    let program = compile(&graph, &options);
    // One runner for both rounds, so that the second starts from the leftovers of the first.
    let mut runner = runner(&program, device);
    for round in 0..2 {
        let inputs = model.random_inputs(round);
        let found = run(&mut runner, &graph, &inputs).unwrap();
        let expected = evaluate(&graph, &inputs);
        Tolerance::CONTRACT.check(&graph, &found, &expected, &format!("seed {seed}"));
    }
    program
}

#[test]
fn f16_halves_the_weights_and_stays_close() {
    let Some(devices) = Devices::open() else {
        return;
    };
    let own = ["residual_f32", "separable_f32", "two_heads"].map(fixture);
    for path in own
        .iter()
        .map(PathBuf::as_path)
        .chain(CORPUS.iter().map(Path::new))
    {
        let graph = graph(path);
        let what = path.display().to_string();
        let has_bytes = graph
            .schedule()
            .into_iter()
            .flat_map(|id| graph.results(id))
            .any(|result| graph.ty(result).element.is_byte());
        if has_bytes || !is_recorded(path) {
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
        let in_f32 = compile(&graph, &options(false));
        let in_f16 = compile(&graph, &options(true));
        let [before, after] = [&in_f32, &in_f16].map(|program| program.plan.weights.len());
        // Biases stay `f32`, which shows in a small model.
        assert!(
            before < 1 << 18 || after * 100 <= before * 52,
            "{what}: {after} of {before} bytes"
        );
        // Other tests vary the subgroups.
        let is_plain_or_best = |(features, _): &&(Features, _)| {
            let variants = &in_f16.plan.variants;
            *features == Features::default()
                || variants
                    .iter()
                    .all(|variant| features.contains(variant.features))
        };
        for (features, device) in devices
            .for_plan(&in_f16.plan)
            .into_iter()
            .filter(is_plain_or_best)
        {
            let mut runner = runner(&in_f16, device);
            for (inputs, expected) in &cases {
                let found = run(&mut runner, &graph, inputs).unwrap();
                let what = format!("{what}, {features:?}");
                crate::F16_TOLERANCE.check(&graph, &found, expected, &what);
            }
        }
    }
}

/// No bound holds for the error of `f16` in a deep network. So a variant only has to be about as
/// close to the recording as the baseline is.
#[test]
#[ignore = "a software adapter takes minutes to compile these shaders"]
fn f16_products_in_the_rest_of_the_corpus() {
    let Some(devices) = Devices::open() else {
        return;
    };
    let (_, models) = corpus_by_tier();
    check_each(models.iter().filter(|model| is_recorded(model)), |path| {
        let graph = graph(path);
        let program = compile(&graph, &options(true));
        if !program
            .plan
            .variants
            .iter()
            .any(|variant| variant.features.shader_f16)
        {
            return;
        }
        let (inputs, expected) = &Recording::beside(path, &graph).cases[0];
        let errors = devices
            .for_plan(&program.plan)
            .into_iter()
            .map(|(_, device)| {
                let found = run(&mut runner(&program, device), &graph, inputs).unwrap();
                relative_error(&graph, &found, expected)
            });
        let errors = Vec::from_iter(errors);
        let limit = (4.0 * errors[0]).max(1e-2);
        println!("{}: {errors:?}", path.display());
        assert!(errors.iter().all(|&error| error <= limit), "{errors:?}");
    });
}

/// The greatest in any output of floats, as a share of that output's largest magnitude.
fn relative_error(graph: &Graph, found: &Tensors, expected: &Tensors) -> f32 {
    let mut greatest = 0.0_f32;
    for (index, (_, output)) in graph.outputs().into_iter().enumerate() {
        if graph.ty(output).element == ElementType::F32 {
            let [found, expected] = [found, expected].map(|tensors| Data::new(&tensors[index]));
            let pairs = found
                .elements::<f32>()
                .iter()
                .zip(expected.elements::<f32>());
            let scale = pairs
                .clone()
                .fold(f32::MIN_POSITIVE, |scale, (_, y)| scale.max(y.abs()));
            let errors = pairs.map(|(x, y)| (x - y).abs() / scale);
            // A NaN counts as the greatest.
            greatest = errors.chain([greatest]).max_by(f32::total_cmp).unwrap();
        }
    }
    greatest
}
