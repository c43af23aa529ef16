//! Layers of bytes on both sides of the limits of `vpmaddubsw`, whose sums of two products saturate.

use nnbake_compiler::ir::parse;

use super::shapes::sample_interval;

/// Whether two of these make a pair of inputs or of weights too large turns on a single step.
const INPUTS: [u8; 4] = [127, 128, 129, 255];
const WEIGHTS: [i32; 8] = [-128, -65, -64, 0, 1, 64, 65, 127];

/// A layer over `u8`, in which one input or weight in every few is from those lists. The others are
/// small, so that tiles have both kinds of tap. The weights are stored with this `zero_point`.
fn check(seed: u64, shape: [usize; 4], size: usize, outputs: usize, zero_point: i32) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let [images, rows, columns, channels] = shape;
    let [input_odds, weight_odds] = [[1, 1], [4, 1], [1, 8], [3, 6]][seed as usize % 4];
    let mut weight = |_| match random.usize(..weight_odds) {
        0 => random.choice(WEIGHTS).unwrap() + 128,
        _ => zero_point + random.i32(-9..=9),
    };
    let weights: Vec<_> = (0..outputs * size * size * channels)
        .map(&mut weight)
        .collect();
    let mut input = |_| match random.usize(..input_odds) {
        0 => random.choice(INPUTS).unwrap(),
        _ => random.u8(..40),
    };
    let inputs = vec![(0..shape.iter().product()).map(&mut input).collect()];

    // A saturated pair is off by up to 32,000, which this scale shows.
    let shift = if size * size * channels > 1000 {
        -13
    } else {
        -10
    };
    let text = format!(
        "%x: u8{shape:?} = input
        %w: u8[{outputs},{size},{size},{channels}] = const values={weights:?}
        %b: i32[{outputs}] = const values={:?}
        %y: u8[{images},{},{},{outputs}] = conv %x, %w, %b \
        zero_points=[100,{zero_point},128] multipliers=[[1073741824,{shift}]]
        output %y",
        vec![0; outputs],
        rows + 1 - size,
        columns + 1 - size,
    );
    super::check(
        &parse(&text).unwrap(),
        &inputs,
        &format!("{shape:?} with seed {seed}"),
    )
}

#[test]
fn no_tap_saturates() {
    let layers = [
        ([1, 5, 7, 48], 1, 16),
        ([1, 13, 13, 70], 1, 24),
        ([2, 1, 3, 260], 1, 37),
        ([1, 8, 9, 7], 3, 32),
        ([1, 7, 7, 32], 3, 5),
        // Masks cover only some of these taps.
        ([1, 5, 5, 8300], 1, 3),
    ];
    let cases = layers.into_iter().flat_map(|layer| [layer; 4]);
    for (seed, (shape, size, outputs)) in (0..).zip(cases).step_by(sample_interval()) {
        check(seed, shape, size, outputs, 128);
    }
}

#[test]
fn weights_that_pass_an_i8_without_their_zero_point_repeat_their_taps() {
    for (seed, zero_point) in (0..).zip([127, 100, 150, 129, 200]) {
        // The pixels of the first are joined, and the last has only one.
        for (shape, size, outputs) in [
            ([1, 6, 10, 3], 3, 8),
            ([1, 5, 5, 64], 1, 16),
            ([1, 1, 1, 200], 1, 9),
        ] {
            let call = check(seed, shape, size, outputs, zero_point);
            assert!(call.contains("has_zero_point_panel: false"), "{call}");
        }
    }
    let call = check(0, [1, 5, 5, 16], 1, 64, 100);
    assert!(call.contains("has_zero_point_panel: true"), "{call}");
}

#[test]
fn winograd_is_exact_at_every_edge() {
    // These have odd rows and columns, several images, a short last block, and several runs.
    let layers = [
        ([1, 8, 8, 32], 16),
        ([1, 9, 13, 48], 27),
        ([3, 5, 7, 80], 9),
        ([1, 4, 19, 32], 40),
        ([1, 13, 12, 32], 16),
        ([1, 9, 8, 128], 16),
    ];
    for (seed, (shape, outputs)) in (0..).zip(layers).step_by(sample_interval()) {
        check(seed, shape, 3, outputs, 128);
    }
}
