//! The tuned layers of microcontrollers whose loops differ between cores: those over weights of 4
//! bits, and those with sums of 64.

use std::fmt::Write;

use fastrand::Rng;
use nnbake_compiler::ir::parse;
use nnbake_targets::{CORTEX_M0, CORTEX_M4, CORTEX_M55, Image, Machine, RISC_V, Sample};
use nnbake_test_support::{nibble_layer, skip, wide_layer};

/// The tests on the host show that these reach the kernels.
fn layers() -> Vec<Sample> {
    let layers = (0..24).map(nibble_layer).chain((0..6).map(wide_layer));
    let sample =
        |(index, (graph, inputs))| Sample::evaluated(format!("layer {index}"), graph, inputs);
    layers.enumerate().map(sample).collect()
}

fn check_layers(machine: &Machine) {
    if let Some(why) = machine.missing() {
        return skip(why);
    }
    let samples = layers();
    let image = Image::build(machine, "compact", &samples);
    image.check(machine);
    let symbols = image.symbols();
    assert!(!symbols.contains("panic"), "{symbols}");
}

#[test]
#[ignore = "slow: an optimized build of many layers"]
fn with_the_dsp_instructions() {
    check_layers(&CORTEX_M4);
}

#[test]
#[ignore = "slow: an optimized build of many layers"]
fn in_thumb_1() {
    check_layers(&CORTEX_M0.small());
}

/// A small MobileNet of `i8`, with random weights of so many bits.
fn network(bits: i32) -> Sample {
    // Each layer's window, stride, output channels and groups.
    const LAYERS: [[usize; 4]; 8] = [
        [3, 2, 32, 1],
        [3, 1, 32, 32],
        [1, 1, 64, 1],
        [3, 2, 64, 64],
        [1, 1, 128, 1],
        [3, 2, 128, 128],
        [1, 1, 128, 1],
        [3, 3, 12, 1],
    ];

    let mut rng = Rng::with_seed(0);
    let [mut side, mut channels] = [24, 3];
    let input = (0..side * side * channels).map(|_| rng.u8(..)).collect();
    let mut text = format!("%x0: i8[1,{side},{side},{channels}] = input\n");
    for (index, [window, stride, outputs, groups]) in LAYERS.into_iter().enumerate() {
        let filter = [outputs, window, window, channels / groups];
        let depth: usize = filter[1..].iter().product();
        let weights = Vec::from_iter((0..outputs * depth).map(|_| rng.i8(..) >> (8 - bits)));
        let biases = Vec::from_iter((0..outputs).map(|_| rng.i8(..)));
        let exponent = 2 - bits - depth.ilog2().cast_signed() / 2;
        let multipliers = Vec::from_iter((0..outputs).map(|_| [rng.i32(1 << 30..), exponent]));
        // The last window covers its image, as a fully connected layer does.
        let padding = if stride == window { 0 } else { window / 2 };
        side = side.div_ceil(stride);
        channels = outputs;
        let next = index + 1;
        writeln!(
            text,
            "%w{index}: i8{filter:?} = const values={weights:?}
            %b{index}: i32[{outputs}] = const values={biases:?}
            %x{next}: i8[1,{side},{side},{outputs}] = conv %x{index}, %w{index}, %b{index} groups={groups} \
            stride={:?} pad={:?} zero_points=[-3,0,-3] multipliers={multipliers:?}",
            [stride; 2],
            [[padding; 2]; 2],
        )
        .unwrap();
    }
    let graph = parse(&format!("{text}output %x{}", LAYERS.len())).unwrap();
    Sample::evaluated(format!("{bits} bits"), graph, vec![input])
}

/// With `--nocapture` it prints the figures of `docs/performance.md`.
#[test]
#[ignore = "slow: optimized builds for three cores"]
fn nibbles_save_flash_for_few_instructions_and_no_ram() {
    let samples = [8, 4].map(|bits| [network(bits)]);
    let machines = [
        ("Cortex-M4", CORTEX_M4),
        ("Cortex-M55", CORTEX_M55),
        ("RV32IMC", RISC_V),
    ];
    for (core, machine) in machines {
        if let Some(why) = machine.missing() {
            return skip(why);
        }
        let [(bytes, byte_flash), (nibbles, nibble_flash)] = samples.each_ref().map(|sample| {
            let image = Image::build(&machine, "network", sample);
            (image.check(&machine)[0], image.flash_bytes())
        });
        let slowdown = nibbles.instructions as f64 / bytes.instructions as f64;
        println!("| {core} | {byte_flash} | {nibble_flash} | {slowdown:.2} |");
        assert!(slowdown < 1.25, "{core}: {slowdown}");
        assert!(
            nibble_flash + 20_000 < byte_flash,
            "{core}: {nibble_flash} of {byte_flash}"
        );
        assert_eq!(nibbles.model_bytes, bytes.model_bytes, "{core}");
    }
}
