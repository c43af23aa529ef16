//! The loops that take only some layers of floats.

use nnbake_compiler::Options;
use nnbake_compiler::ir::{Data, parse};
use nnbake_test_support::evaluate;

use super::chain::Layer::{Dense, Depthwise};
use super::chain::{Chain, POINTWISE, PRELU, SAME, Window};
use super::shapes::sample_interval;

const SILU: &str = "x0 * logistic(x0)";

/// Ends the chain in no activation, in one that the epilogue applies, or in a later one.
fn check_with_activation(chain: &mut Chain, seed: usize) -> String {
    if let Some(formula) = [PRELU, SILU].get(seed % 3) {
        chain.activation(formula);
    }
    chain.check()
}

#[test]
fn depthwise_rows_of_each_window_and_tile() {
    let windows = [[3, 1], [3, 2], [5, 1], [5, 2], [7, 1], [7, 2], [4, 1]];
    let cases = windows
        .into_iter()
        .flat_map(|window| [5, 6, 7, 8, 13, 17].map(|columns| (window, columns)));
    for (seed, ([size, stride], columns)) in cases.enumerate().step_by(sample_interval()) {
        let channels = [8, 16, 21, 24, 28, 44, 136][seed % 7];
        let mut chain = Chain::new(
            "f32",
            [1 + seed % 2, 3 + seed % 8, columns * stride, channels],
        );
        chain.has_halves = seed % 5 == 0;
        let padding = [(size - 1) / 2, size / 2];
        chain.conv(
            Depthwise,
            Window {
                size,
                stride,
                padding,
            },
        );
        check_with_activation(&mut chain, seed / 2);
    }
}

#[test]
fn a_pruned_layer_skips_its_zeros() {
    let strided = Window {
        size: 3,
        stride: 2,
        padding: [1, 1],
    };
    let layers = [
        ([1, 6, 8, 64], 32, POINTWISE),
        ([1, 7, 13, 32], 53, POINTWISE),
        ([2, 7, 7, 256], 24, POINTWISE),
        ([1, 13, 12, 16], 48, strided),
    ];
    for (seed, (shape, outputs, window)) in layers.into_iter().enumerate() {
        // At the least density, some channels have no weights at all.
        for density in [0.02, 0.2] {
            let mut chain = Chain::new("f32", shape);
            chain.density = density;
            chain.has_halves = seed == 1;
            let call = check_with_activation(chain.conv(Dense(outputs), window), seed);
            assert!(call.starts_with("sparse_f32"), "{call}");
        }
    }

    let mut half_full = Chain::new("f32", [1, 6, 8, 64]);
    half_full.density = 0.5;
    assert!(
        half_full
            .conv(Dense(32), POINTWISE)
            .check()
            .starts_with("conv_f32")
    );
}

#[test]
fn a_pruned_layer_runs_in_bands_and_adds_a_residual() {
    let mut chain = Chain::new("f32", [1, 47, 46, 32]);
    chain.density = 0.1;
    chain.conv(Depthwise, SAME).conv(Dense(40), POINTWISE);
    let call = chain.add_padded(0, 32).check();
    assert!(
        call.starts_with("bands_f32") && call.contains("Sparse"),
        "{call}"
    );
}

#[test]
fn a_large_winograd_layer_transforms_its_weights_in_blocks() {
    // These have a short tile, a tile and a short one, and two runs.
    let shapes = [[1, 7, 7, 160], [2, 4, 15, 144], [1, 19, 14, 208]];
    for (seed, shape) in shapes.into_iter().enumerate().step_by(sample_interval()) {
        let mut chain = Chain::new("f32", shape);
        chain.has_halves = seed == 1;
        let outputs = [112, 128, 80][seed];
        let call = check_with_activation(chain.conv(Dense(outputs), SAME), seed);
        assert!(call.starts_with("large_winograd_f32"), "{call}");
    }
}

#[test]
fn channels_that_are_zero_in_every_pixel_are_left_out() {
    let mut random = fastrand::Rng::with_seed(0);
    // The outputs of the third take several blocks, and the last has too many live channels.
    for [inputs, live, outputs] in [[32, 0, 16], [40, 9, 21], [100, 70, 150], [900, 600, 17]] {
        let mut chain = Chain::new("f32", [2, 3, 5, inputs]);
        chain.divisor = 15.0;
        chain.conv(Dense(outputs), POINTWISE);
        if inputs < outputs {
            chain.add_padded(0, inputs);
        }
        let mut channels = Vec::from_iter(0..inputs);
        random.shuffle(&mut channels);
        // Each live channel has one pixel that is not zero, which may be the very last.
        let mut input = vec![0.0; 30 * inputs];
        for &channel in &channels[..live] {
            input[random.usize(..30) * inputs + channel] = 1.0 + random.f32();
        }
        let call = super::check_floats(&chain.text(), &[input]);
        assert!(call.starts_with("conv_f32"), "{call}");
    }
}

/// An infinite weight shows that its channel is left out, since its product with zero would be NaN.
#[test]
fn the_weights_of_a_silent_channel_are_not_read() {
    let mut chain = Chain::new("f32", [1, 3, 5, 32]);
    chain.divisor = 15.0;
    let text = chain.conv(Dense(16), POINTWISE).text();
    let (before, weights) = text.split_once("values=[").unwrap();
    let (_, others) = weights.split_once(',').unwrap();
    let poisoned = parse(&format!("{before}values=[inf,{others}")).unwrap();

    let input = Vec::from_iter((0..15 * 32).map(|index| (index % 2) as f32));
    let inputs = vec![Data::new(&input).bytes().to_vec()];
    let expected = evaluate(&chain.graph(), &inputs);
    super::check_with(&poisoned, &Options::default(), [&inputs, &expected], "inf");
}
