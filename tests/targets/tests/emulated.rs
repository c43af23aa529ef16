//! Generated code on every kind of CPU, against the outputs of real runtimes and the evaluator.

mod layers;

use std::path::PathBuf;

use nnbake_compiler::ir::parse;
use nnbake_compiler::{Options, import};
use nnbake_synth::{Activation, Element, LayerOptions, Net, Padding, Window};
use nnbake_targets::baseline::{CMSIS_NN, Comparison, OtherComparison, mean_ratio};
use nnbake_targets::*;
use nnbake_test_support::{
    CORPUS, OWN, fixture, is_in_zoo, is_recorded, mixed_layer, repository, skip,
};

const MAX_STACK_BYTES: usize = 2048;

/// The boards have 4 MiB for code and constants.
const MAX_WEIGHT_BYTES: usize = 2 << 20;

/// If the machine is not usable, the test is skipped.
fn is_usable(machine: &Machine) -> bool {
    let Some(why) = machine.missing() else {
        return true;
    };
    skip(why);
    false
}

fn recorded<'a>(models: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Sample> {
    let models = models.into_iter().filter(|model| is_recorded(model));
    models.map(|model| Sample::recorded(model)).collect()
}

fn mixed(seed: u64) -> Sample {
    let (graph, inputs) = mixed_layer(seed);
    Sample::evaluated(format!("mixed layer {seed}"), graph, inputs)
}

/// Random models, and the fixtures that reach target-specific kernels.
fn own() -> Vec<Sample> {
    let is_wanted = |model: &&PathBuf| {
        let path = model.to_string_lossy();
        let parts = ["linear_", "lstm_i8", "svdf_i8"];
        !is_in_zoo(model) || parts.iter().any(|part| path.contains(part))
    };
    let mut samples = recorded(OWN.iter().filter(is_wanted));
    samples.extend((0..16).map(Sample::random));
    samples.extend((0..9).map(mixed));
    samples
}

/// The core of the corpus, and [`own`].
fn all() -> Vec<Sample> {
    let mut samples = recorded(CORPUS.iter());
    // Models of one layer add little to the random ones, and take long to build.
    samples.retain(|sample| sample.recording.is_core && sample.graph.node_count() > 8);
    samples.extend(own());
    samples
}

/// Splits the samples into groups that each fit on a board.
fn batches(samples: Vec<Sample>) -> Vec<Vec<Sample>> {
    let mut batches: Vec<Vec<Sample>> = Vec::new();
    for sample in samples {
        let fits = |batch: &[Sample]| {
            let used: usize = batch.iter().map(Sample::weight_bytes).sum();
            used + sample.weight_bytes() <= MAX_WEIGHT_BYTES
        };
        match batches.last_mut() {
            Some(batch) if fits(batch) => batch.push(sample),
            _ => batches.push(vec![sample]),
        }
    }
    batches
}

/// Builds the samples for the first machine, and runs them on each.
fn check(machines: &[Machine], name: &str, samples: fn() -> Vec<Sample>) {
    if !machines.iter().all(is_usable) {
        return;
    }
    for batch in batches(samples()) {
        let image = Image::build(&machines[0], name, &batch);
        for machine in machines {
            for (sample, costs) in batch.iter().zip(image.check(machine)) {
                assert!(
                    costs.stack_bytes < MAX_STACK_BYTES,
                    "{}: {costs:?}",
                    sample.name
                );
            }
        }
    }
}

/// The DSP kernels are assembly, which no test on the host runs.
#[test]
fn a_few_models_on_a_cortex_m4() {
    check(&[CORTEX_M4], "few", || {
        let mut samples = recorded(&["digits", "residual_int8", "separable_int8"].map(fixture));
        samples.extend((0..24).map(mixed));
        samples
    });
}

/// Each model has a tensor of this size inside a chain.
const EXPANSION_BYTES: usize = 64 * 36 * 24;

/// A bottleneck with a pool. Its sum is the residual of a layer, or follows a pool as a link of its own.
fn bottleneck(element: Element, [rows, columns]: [usize; 2], has_lone_sum: bool) -> Sample {
    let window = |size| Window::new([size; 2], Padding::Same);
    let options = LayerOptions::default();
    let mut net = Net::new(0);
    let input = net.input(element, &[1, rows, columns, 8]);
    let expanded = net.conv(input, 24, window(1), options);
    let filtered = net.depthwise(expanded, 1, window(3), options);
    let pooled = net.max_pool(filtered, window(2), Activation::None);
    let mut projected = net.conv(pooled, 8, window(1), options);
    if has_lone_sum {
        projected = net.max_pool(projected, window(2), Activation::None);
    }
    let output = net.add(input, projected, Activation::None);
    let model = net.finish(&[output]);
    let graph = import::import(&model.to_bytes(), &Options::default()).unwrap();
    Sample::evaluated(format!("{element:?}"), graph, model.random_inputs(0))
}

/// A chain of two images, with generated loops at both ends and in the middle.
fn chained_maps() -> Sample {
    let numbers = |count: i32| Vec::from_iter((0..count).map(|index| index * 7 % 11 - 5));
    let [slopes, weights] = [24, 24 * 8].map(numbers);
    let [bias, other_bias] = [24, 8].map(numbers);
    let requantized = "zero_points=[0,0,0] multipliers=[[1700000000,-4]]";
    let text = format!(
        "%x: i16[2,32,36,8] = input
        %bytes: i8[2,32,36,8] = map %x {{ x0 / 256 }}
        %w: i8[24,1,1,8] = const values={weights:?}
        %b: i32[24] = const values={bias:?}
        %wide: i8[2,32,36,24] = conv %bytes, %w, %b {requantized}
        %slopes: i8[24] = const values={slopes:?}
        %active: i8[2,32,36,24] = map %slopes, %wide {{ max(x1, x0 * x1 / 8) }}
        %v: i8[8,1,1,24] = const values={weights:?}
        %c: i32[8] = const values={other_bias:?}
        %narrow: i8[2,32,36,8] = conv %active, %v, %c {requantized}
        %y: i16[2,32,36,8] = map %x, %narrow {{ x0 / 2 - x1 * 3 }}
        output %y"
    );
    let mut random = fastrand::Rng::with_seed(0);
    let input = (0..2 * 32 * 36 * 8 * 2).map(|_| random.u8(..)).collect();
    Sample::evaluated("maps".to_owned(), parse(&text).unwrap(), vec![input])
}

/// The host's tests call the kernels of a chain without the code that is printed for it.
#[test]
fn rolling_rows_on_a_cortex_m4_and_m55() {
    let samples = [
        bottleneck(Element::I8, [64, 36], false),
        bottleneck(Element::I8, [64, 36], true),
        bottleneck(Element::F32, [48, 12], false),
        bottleneck(Element::F32, [48, 12], true),
        chained_maps(),
    ];
    for machine in [CORTEX_M4, CORTEX_M55].into_iter().filter(is_usable) {
        for costs in Image::build(&machine, "rolling", &samples).check(&machine) {
            assert!(costs.model_bytes < EXPANSION_BYTES, "{costs:?}");
            assert!(costs.stack_bytes < MAX_STACK_BYTES, "{costs:?}");
        }
    }
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn cortex_m4() {
    check(&[CORTEX_M4], "all", all);
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn cortex_m33_with_and_without_dsp() {
    let with_dsp = CORTEX_M33.small();
    check(&[with_dsp], "own", own);
    let without_dsp = Machine {
        features: "-dsp",
        ..with_dsp
    };
    check(&[without_dsp], "without-dsp", || recorded(&OWN[..4]));
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn cortex_m0() {
    check(&[CORTEX_M0.small()], "all", all);
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn risc_v() {
    check(&[RISC_V], "all", all);
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn aarch64_at_every_level() {
    let portable = Machine {
        guest_arguments: "Portable 1",
        ..CORTEX_A53
    };
    let machines = [CORTEX_A53, CORTEX_A76, ARM_WITH_I8MM, portable];
    check(&machines, "all", || {
        let mut samples = all();
        samples.extend(layers::samples());
        samples
    });
}

/// A Cortex-A8 converts no `f16`, and the last CPU has no NEON at all.
#[test]
#[ignore = "slow: an optimized build of the runtime"]
fn armv7_with_and_without_neon() {
    let cortex_a8 = Machine {
        emulator: "qemu-arm -cpu cortex-a8",
        ..CORTEX_A7
    };
    let without_neon = Machine {
        emulator: "qemu-arm -cpu cortex-a9,neon=off",
        guest_arguments: "Portable 1",
        ..CORTEX_A7
    };
    check(&[CORTEX_A7, cortex_a8, without_neon], "layers", || {
        let names = ["mobilenet_v3_int8", "residual_int8", "runtime_weights"];
        let mut samples = recorded(&names.map(fixture));
        samples.extend(layers::samples());
        samples
    });
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn wasm32() {
    check(&[NODE], "all", all);
}

/// An emulator's counts repeat exactly, so this does not depend on the host's speed.
#[test]
#[ignore = "it needs the baseline's models in NNBAKE_CORPUS"]
fn the_cortex_m4_takes_less_of_everything_than_with_cmsis_nn() {
    if !is_usable(&CORTEX_M4) {
        return;
    }
    let comparisons: Vec<_> = CORPUS
        .iter()
        .filter_map(|model| Comparison::of(model))
        .collect();
    if comparisons.len() < CMSIS_NN.len() {
        return skip("NNBAKE_CORPUS lacks a model of the baseline");
    }
    for comparison in &comparisons {
        let Comparison {
            model,
            instructions,
            ram_bytes,
            flash_bytes,
            symbols,
            ..
        } = comparison;
        assert!(
            instructions.own < instructions.baseline,
            "{model}: {instructions:?}"
        );
        assert!(
            ram_bytes.own <= ram_bytes.baseline + 64,
            "{model}: {ram_bytes:?}"
        );
        assert!(
            flash_bytes.own < flash_bytes.baseline,
            "{model}: {flash_bytes:?}"
        );
        assert!(symbols.contains("compact::dsp::"), "{model}: {symbols}");
        assert!(
            !symbols.contains("panic") && !symbols.contains("fmt"),
            "{model}: {symbols}"
        );
    }
    assert!(mean_ratio(&comparisons, |comparison| comparison.instructions) <= 0.8);
    assert!(mean_ratio(&comparisons, |comparison| comparison.ram_bytes) <= 0.75);
}

#[test]
#[ignore = "it needs the baseline's models in NNBAKE_CORPUS"]
fn so_do_models_of_other_types() {
    if !is_usable(&CORTEX_M4) {
        return;
    }
    let comparisons = OtherComparison::all(&CORPUS);
    if comparisons.is_empty() {
        return skip("NNBAKE_CORPUS has no model of the baseline");
    }
    for OtherComparison {
        model,
        instructions,
        ram_bytes,
        ..
    } in &comparisons
    {
        assert!(instructions.ratio() < 0.9, "{model}: {instructions:?}");
        assert!(ram_bytes.ratio() < 0.9, "{model}: {ram_bytes:?}");
    }
}

/// Without an FPU, any arithmetic on floats would be a call.
#[test]
#[ignore = "slow: optimized builds for two more targets"]
fn an_int8_model_brings_in_no_floats_panics_or_formatting() {
    const UNWANTED: [&str; 6] = ["panic", "fmt", "float", "__aeabi_f", "sf3", "df3"];

    let names = [
        "digits",
        "residual_int8",
        "separable_int8",
        "mobilenet_v3_int8",
        "streaming_int8",
        "../zoo/lstm_i8_micro",
        "../zoo/svdf_i8_micro",
    ];
    let samples = names.map(|name| Sample::recorded(&fixture(name)));
    for machine in [CORTEX_M0.small(), RISC_V].into_iter().filter(is_usable) {
        let symbols = Image::build(&machine, "symbols", &samples).symbols();
        assert!(symbols.contains("compact::"), "{symbols}");
        let is_unwanted = |symbol: &&str| UNWANTED.iter().any(|part| symbol.contains(part));
        let unwanted: Vec<_> = symbols.lines().filter(is_unwanted).collect();
        assert!(unwanted.is_empty(), "{}: {unwanted:?}", machine.triple);
    }
}

#[test]
#[ignore = "slow: an optimized build for one more target"]
fn trees_and_transforms_bring_in_no_panics_or_formatting() {
    let machine = CORTEX_M0.small();
    if !is_usable(&machine) {
        return;
    }
    let graph = parse(
        "%x: f32[2,74] = input
        %bins: f32[2,38,2] = fourier %x real=true
        %row: f32[2,76] = reshape %bins
        %y: f32[2,2] = trees %row roots=[2] nodes=[[[0,1]], [[0,2],[1,3]], [0,0,0,1,true]]
        output %y",
    );
    let input = [1.5_f32, -1.5]
        .map(|sample| sample.to_le_bytes().repeat(74))
        .concat();
    let samples = [Sample::evaluated(
        "trees".to_owned(),
        graph.unwrap(),
        vec![input],
    )];
    let image = Image::build(&machine, "symbols_of_trees", &samples);
    assert!(image.check(&machine)[0].stack_bytes < MAX_STACK_BYTES);
    let symbols = image.symbols();
    assert!(
        symbols.contains("trees") && symbols.contains("fourier"),
        "{symbols}"
    );
    assert!(
        !symbols.contains("panic") && !symbols.contains("fmt"),
        "{symbols}"
    );
}

#[test]
#[ignore = "slow: it builds the macro once more"]
fn the_firmware_example_hears_its_wake_word_and_no_other() {
    if !is_usable(&CORTEX_M4) {
        return;
    }
    let printed = output(
        rust_tool("cargo")
            .args(["run", "--quiet", "--locked"])
            .current_dir(repository().join("examples/firmware"))
            .env("CARGO_TARGET_DIR", build_folder()),
    );
    let heard = Vec::from_iter(printed.lines().filter(|line| line.starts_with("Heard")));
    assert_eq!(heard, ["Heard the wake word at 1760 ms."], "{printed}");
}
