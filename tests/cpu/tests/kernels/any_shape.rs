//! Layers of any geometry. `shapes.rs` pairs two dimensions at a time, and this mixes them all. A
//! failure shrinks to a small layer.

use nnbake_compiler::{Options, import};
use nnbake_synth::{Activation, Element, LayerOptions, Net, Padding, Window};
use proptest::array::uniform2;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Operator {
    Conv { output_channels: usize },
    Depthwise,
    AveragePool,
    MaxPool,
}

fn operators() -> impl Strategy<Value = Operator> {
    prop_oneof![
        3 => (1..=50_usize).prop_map(|output_channels| Operator::Conv { output_channels }),
        2 => Just(Operator::Depthwise),
        1 => Just(Operator::AveragePool),
        1 => Just(Operator::MaxPool),
    ]
}

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 300_usize.div_ceil(super::shapes::sample_interval()) as u32,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_sliding_window_agrees_with_the_evaluator(
        operator in operators(),
        element in select(&[Element::F32, Element::I8][..]),
        batch in 1..=2_usize,
        height in 1..=7_usize,
        width in 1..=20_usize,
        channels in 1..=35_usize,
        size in uniform2(1..=4_usize),
        stride in uniform2(1..=3_usize),
        dilation in uniform2(1..=2_usize),
        activation in select(&[Activation::None, Activation::Relu, Activation::Relu6][..]),
        per_channel: bool,
        seed in 0..1000_u64,
    ) {
        let window = Window::new(size, Padding::Same).stride(stride);
        let dilated = window.dilation(dilation);
        let options = LayerOptions { activation, per_channel, ..LayerOptions::default() };

        let mut net = Net::new(seed);
        let input = net.input(element, &[batch, height, width, channels]);
        let output = match operator {
            Operator::Conv { output_channels } => net.conv(input, output_channels, dilated, options),
            Operator::Depthwise => net.depthwise(input, 1, dilated, options),
            Operator::AveragePool => net.average_pool(input, window, activation),
            Operator::MaxPool => net.max_pool(input, window, activation),
        };
        let model = net.finish(&[output]);
        let graph = import::import(&model.to_bytes(), &Options::default()).unwrap();
        super::check(&graph, &model.random_inputs(0), "the layer");
    }
}
