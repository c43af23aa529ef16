//! Steps that run as one, and layers that lose channels or bits on the way to their kernel.

use nnbake_codegen::program::Program;
use nnbake_compiler::Options;

use super::chain::Layer::{Dense, Depthwise};
use super::chain::{Chain, POINTWISE, PRELU, SAME, Window};

#[test]
fn each_activation_follows_each_kind_of_layer() {
    let formulas = [
        (PRELU, "Leaky"),
        ("select(less(x0, 0.0), x0 * 0.25, x0)", "Leaky"),
        ("x0 * clamp(x0 + 3.0, 0, 6) * 0.16666667", "HardSwish"),
        ("x0 * logistic(x0)", "Silu"),
        ("logistic(x0) * x0", "Silu"),
        ("clamp(x0 * 0.16666667 + 0.5, 0, 1) * x0", "HardSwish"),
        ("x0 * (erf(x0 / 1.4142135) + 1.0) * 0.5", "Gelu"),
        ("x0 * 0.5 * (erf(x0 * 0.70710677) + 1.0)", "Gelu"),
        (
            "x0 * 0.5 * (tanh((x0 + pow(x0, 3.0) * 0.044715) * 0.7978846) + 1.0)",
            "TanhGelu",
        ),
    ];
    let winograd = Dense(32);
    let layers = [
        ([1, 2, 8, 3], Dense(6)),   // Joined pixels.
        ([2, 3, 3, 2], Dense(70)),  // A short last panel.
        ([1, 1, 1, 4], Dense(17)),  // A single pixel.
        ([1, 13, 13, 1], Dense(5)), // Two runs of pixels.
        ([1, 3, 4, 20], Depthwise),
        ([2, 9, 9, 16], Depthwise),
        ([1, 7, 7, 16], winograd),
    ];
    for (formula, name) in formulas {
        for (shape, layer) in layers {
            let call = Chain::new("f32", shape)
                .conv(layer, SAME)
                .activation(formula)
                .check();
            assert!(call.contains(name), "{call}");
            assert_eq!(call.starts_with("winograd"), layer == winograd, "{call}");
        }
    }
}

#[test]
fn a_chain_runs_in_bands() {
    let window = |size, stride, padding| Window {
        size,
        stride,
        padding,
    };
    let windows = [
        SAME,
        window(3, 2, [0, 1]),
        window(2, 2, [0, 0]),
        // This has whole bands of nothing but padding.
        window(2, 1, [30, 30]),
    ];
    for window in windows {
        let mut floats = Chain::new("f32", [1, 61, 56, 1]);
        floats
            .conv(Dense(20), POINTWISE)
            .activation(PRELU)
            .conv(Depthwise, window);
        // At stride 2 the result is so small that the chain would end before this layer.
        if window.stride == 1 {
            floats.conv(Dense(1), POINTWISE);
        }
        assert!(floats.check().starts_with("bands_f32"), "{window:?}");
    }
    let call = Chain::new("i8", [1, 91, 90, 1])
        .conv(Dense(33), POINTWISE)
        .conv(Depthwise, window(3, 2, [1, 1]))
        .check();
    assert!(call.starts_with("bands_8bit"), "{call}");
    assert!(call.contains("Depthwise3x3"), "{call}");
}

#[test]
fn channels_that_no_weight_reads_are_not_computed() {
    for (live, kept) in [(0, 16), (16, 16), (17, 32), (33, 40)] {
        let call = Chain::new("i8", [1, 3, 3, 2])
            .conv(Dense(40), SAME)
            .conv(Depthwise, SAME)
            .conv_reading(live, Dense(48), POINTWISE)
            .check();
        // The last layer has a tap for every four channels that it reads.
        let taps = format!("len: {} }}, headers", kept / 4);
        assert!(call.contains(&taps), "{live}: {call}");
    }
}

#[test]
fn large_weights_that_f16_holds_exactly_are_stored_so() {
    let call = Chain::new("f32", [1, 1, 1, 256])
        .conv(Dense(256), POINTWISE)
        .check();
    assert!(call.starts_with("conv_f16"), "{call}");
}

#[test]
fn a_residual_is_added_without_the_zeros_that_pad_its_channels() {
    let channels = [
        [3, 48],
        [16, 32],
        [24, 28],
        [28, 56],
        [42, 48],
        [8, 80],
        [72, 88],
    ];
    for (index, [inputs, outputs]) in channels.into_iter().enumerate() {
        let mut chain = Chain::new("f32", [1 + index % 2, 5, 7, 2]);
        chain.has_halves = index % 3 == 0;
        let shortcut = chain.conv(Dense(inputs), POINTWISE).last;
        chain.conv(Depthwise, SAME).conv(Dense(outputs), POINTWISE);
        let call = chain.add_padded(shortcut, inputs).activation(PRELU).check();
        assert!(
            call.contains(&format!("channels: {inputs}, clamp")),
            "{call}"
        );
    }
}

#[test]
fn a_gate_scales_the_weights_of_a_layer_with_many_pixels() {
    for (shape, outputs, is_gated) in [
        ([1, 7, 7, 5], 16, true),
        ([1, 9, 11, 40], 47, true),
        ([1, 3, 3, 16], 16, false),
        ([2, 7, 7, 16], 16, false),
    ] {
        for has_halves in [false, true] {
            let mut chain = Chain::new("f32", shape);
            chain.has_halves = has_halves;
            chain
                .gate()
                .conv(Dense(outputs), POINTWISE)
                .activation(PRELU);
            if is_gated {
                assert!(chain.check().starts_with("gated_conv_f32"));
            } else {
                let program = Program::new(chain.graph(), &Options::default()).unwrap();
                assert!(
                    program
                        .steps
                        .iter()
                        .any(|step| step.action.name() == "loop")
                );
            }
        }
    }
}

#[test]
fn a_long_chain_of_equal_layers_is_cut_into_chains() {
    let mut chain = Chain::new("f32", [1, 128, 128, 8]);
    for _ in 0..24 {
        chain.conv(Dense(8), SAME);
    }
    let program = Program::new(chain.graph(), &Options::default()).unwrap();
    let calls = super::calls(&program);
    let count = |name| {
        calls
            .iter()
            .filter(|(_, call)| call.function == name)
            .count()
    };
    assert!(count("bands_f32") > 1);
    // Only the last layer may be left over.
    assert!(count("conv_f32") <= 1);
}

#[test]
fn a_pool_reads_an_image_inside_its_border() {
    for (element, channels) in [("f32", 5), ("f32", 32), ("u8", 21)] {
        let mut chain = Chain::new(element, [2, 6, 8, 2]);
        let image = chain.conv(Dense(channels), POINTWISE).last;
        let halving = Window {
            size: 3,
            stride: 2,
            padding: [0, 1],
        };
        chain.conv(Depthwise, halving).append_pooled(image);
        chain.conv(Dense(3), POINTWISE).check();
        let program = Program::new(chain.graph(), &Options::default()).unwrap();
        let calls = super::calls(&program);
        let pool = calls
            .iter()
            .find(|(_, call)| call.function.starts_with("max_pool"));
        let pool = format!("{:?}", pool.unwrap().1.descriptor);
        assert!(pool.contains("pitches: Some"), "{element}: {pool}");
    }
}
