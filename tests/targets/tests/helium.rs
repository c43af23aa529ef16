//! The kernels for Helium are assembly, which no test on the host runs.

use std::fmt::Write;

use fastrand::Rng;
use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::ir::parse;
use nnbake_targets::baseline::mean_ratio;
use nnbake_targets::{CORTEX_M55, Image, Sample, helium};
use nnbake_test_support::{CORPUS, fixture, skip};

const KERNELS: [&str; 9] = [
    "nibbles::matmul_i8",
    "nibbles::conv_i8",
    "nibbles::depthwise_i8",
    "matmul_i8",
    "conv_i8",
    "depthwise_i8",
    "max_pool_i8",
    "average_pool_i8",
    "add_8bit",
];

/// Layers and pools side by side on one image, with any windows, channels and scales. From seed 24
/// on, the weights have 4 bits.
fn side_by_side(seed: u64) -> Sample {
    let mut rng = Rng::with_seed(seed);
    let channels = [8, 3, 16, 24, 17, 1][seed as usize % 6];
    let image = [rng.usize(1..=2), rng.usize(5..9), rng.usize(5..9), channels];
    let mut text = format!("%x: i8{image:?} = input\n");
    for index in 0..8 {
        let size = [(); 2].map(|()| if index == 0 { 1 } else { rng.usize(1..=3) });
        let stride = size.map(|_| if index == 0 { 1 } else { rng.usize(1..=2) });
        let dilation = size.map(|_| {
            if (1..6).contains(&index) {
                rng.usize(1..=2)
            } else {
                1
            }
        });
        // Only the second layer has windows that lie wholly in the padding.
        let padding =
            size.map(|size| [(); 2].map(|()| rng.usize(..size + 2 * usize::from(index == 1))));
        let [height, width] = [0, 1].map(|axis| {
            let padded = image[axis + 1] + padding[axis][0] + padding[axis][1];
            (padded - (size[axis] - 1) * dilation[axis] - 1) / stride[axis] + 1
        });
        let outputs = if index < 4 {
            rng.usize(1..14)
        } else {
            channels
        };
        let result = format!("%y{index}: i8{:?}", [image[0], height, width, outputs]);
        let clamp = if rng.bool() {
            [-128, 127]
        } else {
            [rng.i8(-90..0), rng.i8(0..90)]
        };
        let common = format!("stride={stride:?} pad={padding:?} clamp={clamp:?}");
        if index >= 6 {
            let kind = ["max", "average"][index - 6];
            writeln!(text, "{result} = {kind}_pool %x window={size:?} {common}").unwrap();
        } else {
            let groups = if index < 4 { 1 } else { channels };
            let filter = [outputs, size[0], size[1], channels / groups];
            let constants = constants(&mut rng, index, filter, if seed < 24 { 0 } else { 4 });
            let layer =
                format!("conv %x, %w{index}, %b{index} groups={groups} dilation={dilation:?}");
            writeln!(
                text,
                "{}{result} = {layer} {common} {}",
                constants.0, constants.1
            )
            .unwrap();
        }
        writeln!(text, "output %y{index}").unwrap();
    }
    let input = (0..image.iter().product()).map(|_| rng.u8(..)).collect();
    Sample::evaluated(format!("layers {seed}"), parse(&text).unwrap(), vec![input])
}

/// The statements of a layer's constants, and its attributes for the rescale. Every other channel has
/// small sums and a mantissa of one half, so that both roundings meet ties.
fn constants(rng: &mut Rng, index: usize, filter: [usize; 4], spare_bits: i32) -> (String, String) {
    let depth: usize = filter[1..].iter().product();
    let mut weights = Vec::new();
    let mut multipliers = Vec::new();
    for channel in 0..filter[0] {
        if channel % 2 == 0 {
            weights.extend((0..depth).map(|_| rng.i8(..) >> spare_bits));
            multipliers.push([rng.i32(1 << 30..), rng.i32(-10..-7) + spare_bits]);
        } else {
            let tap = rng.usize(..depth);
            weights.extend((0..depth).map(|index| i8::from(index == tap)));
            multipliers.push([1 << 30, rng.i32(-2..=0)]);
        }
    }
    let biases = Vec::from_iter((0..filter[0]).map(|_| rng.i8(-9..9)));
    let statements = format!(
        "%w{index}: i8{filter:?} = const values={weights:?}\n%b{index}: i32[{}] = const values={biases:?}\n",
        filter[0]
    );
    let zero_points = [rng.i8(..), 0, rng.i8(-40..40)];
    (
        statements,
        format!("zero_points={zero_points:?} multipliers={multipliers:?}"),
    )
}

/// The Helium kernels that a sample's steps call.
fn kernels(sample: &Sample) -> Vec<&'static str> {
    let mut options = Options::default();
    options.target = Some(CORTEX_M55.triple.to_owned());
    options.target_features = CORTEX_M55.features.to_owned();
    let steps = Program::new(sample.graph.clone(), &options).unwrap().steps;
    let is_called = |name: &&str| {
        let path = format!("compact::helium::{name}");
        steps.iter().any(|step| step.action.name() == path)
    };
    KERNELS.into_iter().filter(is_called).collect()
}

#[test]
#[ignore = "slow: an optimized build of many models"]
fn each_kernel_gives_the_evaluators_bytes() {
    if let Some(why) = CORTEX_M55.missing() {
        return skip(why);
    }
    let mut samples = Vec::from_iter((0..30).map(side_by_side));
    let fixtures = ["residual_int8", "separable_int8", "mobilenet_v3_int8"];
    samples.extend(fixtures.map(|name| Sample::recorded(&fixture(name))));
    let adds = |sample: &Sample| kernels(sample).contains(&"add_8bit");
    samples.extend((0..300).map(Sample::random).filter(adds).take(4));

    let called = Vec::from_iter(samples.iter().flat_map(kernels));
    assert!(
        KERNELS.iter().all(|name| called.contains(name)),
        "{called:?}"
    );
    Image::build(&CORTEX_M55, "helium", &samples).check(&CORTEX_M55);
}

#[test]
#[ignore = "slow: an optimized build of each model"]
fn the_corpus_takes_fewer_instructions_than_with_cmsis_nn() {
    if let Some(why) = CORTEX_M55.missing() {
        return skip(why);
    }
    let rows = helium::compare(&CORPUS);
    if rows.is_empty() {
        return skip("the corpus has no model with a baseline");
    }
    for (model, instructions) in &rows {
        assert!(instructions.ratio() < 1.0, "{model}: {}", instructions.own);
    }
    assert!(mean_ratio(&rows, |row| row.1) <= 0.8);
}
