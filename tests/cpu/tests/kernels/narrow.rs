//! Layers whose weights are stored narrower than they are multiplied.

use fastrand::Rng;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Graph, parse};
use nnbake_compiler::{Optimize, Options};
use nnbake_test_support::{Tensors, evaluate};

use super::{check, check_with, firmware};

struct Layer {
    input: &'static [usize],
    weights: &'static [usize],
    result: &'static [usize],
}

/// A long lone row, rows with a part of a panel, and a window whose pixels share taps.
const LAYERS: [Layer; 3] = [
    Layer {
        input: &[1, 3001],
        weights: &[70, 3001],
        result: &[1, 70],
    },
    Layer {
        input: &[7, 130],
        weights: &[37, 130],
        result: &[7, 37],
    },
    Layer {
        input: &[1, 5, 6, 7],
        weights: &[70, 3, 3, 7],
        result: &[1, 3, 4, 70],
    },
];

fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

fn list<T>(len: usize, mut number: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    let mut rng = Rng::with_seed(len as u64);
    (0..len).map(|_| number(&mut rng)).collect()
}

impl Layer {
    fn operator(&self) -> &str {
        if self.weights.len() == 2 {
            "matmul"
        } else {
            "conv"
        }
    }

    /// `weights` defines `%w` from `%stored`, as a file's own operator would.
    fn of_floats(&self, stored: &str, weights: &str) -> (Graph, Tensors) {
        let Self { input, result, .. } = self;
        let channels = self.weights[0];
        let text = format!(
            "%x: f32{input:?} = input
            %r: f32{result:?} = input
            %stored: {stored}
            {weights}
            %b: f32[{channels}] = const values={:?}
            %y: f32{result:?} = {} %x, %w, %b
            %z: f32{result:?} = map %y, %r {{ x0 + x1 }}
            output %z",
            list(channels, Rng::f32),
            self.operator(),
        );
        let floats =
            |shape| list(count(shape), |rng| (rng.f32() - 0.3).max(0.0).to_le_bytes()).concat();
        (parse(&text).unwrap(), vec![floats(input), floats(result)])
    }

    fn of_f16(&self) -> (Graph, Tensors) {
        let shape = self.weights;
        let values = list(count(shape), |rng| f32::from(rng.i8(..)) / 64.0);
        let stored = format!("f16{shape:?} = const values={values:?}");
        self.of_floats(&stored, &format!("%w: f32{shape:?} = map %stored {{ x0 }}"))
    }

    /// The file has the channels last, with a scale and a zero point for each.
    fn of_scaled(&self, element: &str, range: [i32; 2], zero_points: [i32; 2]) -> (Graph, Tensors) {
        let shape = self.weights;
        let channels = shape[0];
        let depth = count(shape) / channels;
        let within = |len, [low, high]: [i32; 2]| list(len, |rng| rng.i32(low..=high));
        let stored = format!(
            "{element}[{depth},{channels}] = const values={:?}",
            within(count(shape), range)
        );
        let weights = format!(
            "%scales: f32[{channels}] = const values={:?}
            %zeros: i32[{channels}] = const values={:?}
            %real: f32[{depth},{channels}] = map %stored, %scales, %zeros {{ float(x0 - x2) * x1 }}
            %turned: f32[{channels},{depth}] = view %real strides=[1,{channels}]
            %w: f32{shape:?} = reshape %turned",
            list(channels, |rng| 0.01 + rng.f32() / 50.0),
            within(channels, zero_points),
        );
        self.of_floats(&stored, &weights)
    }

    /// Checks that the packed weights take `bits` each, in whole panels, and that a channel adds
    /// at most 16 bytes and a tap 4.
    fn check_size(&self, graph: &Graph, options: &Options, bits: usize) {
        let channels = self.weights[0].next_multiple_of(16);
        let depth = count(self.weights) / self.weights[0];
        let limit = channels * (depth + 9) * bits / 8 + 16 * channels + 4 * depth + 256;
        let bytes = Program::new(graph.clone(), options)
            .unwrap()
            .constants
            .len();
        assert!(bytes <= limit, "{:?}: {bytes} > {limit}", self.weights);
    }
}

fn smallest() -> Options {
    let mut options = Options::default();
    options.optimize = Some(Optimize::Size);
    options
}

#[test]
fn f16_weights_stay_f16() {
    for layer in LAYERS {
        let (graph, inputs) = layer.of_f16();
        assert!(check(&graph, &inputs, "f16").starts_with("conv_f16"));
        layer.check_size(&graph, &smallest(), 16);
        layer.check_size(&graph, &firmware(), 16);
    }
}

#[test]
fn dequantized_weights_stay_bytes_or_nibbles() {
    let formats = [
        ("i8", [-128, 127], [0, 0], 8),
        ("u8", [0, 255], [100, 150], 8),
        ("i8", [-8, 7], [-2, 2], 4),
        ("u8", [0, 15], [8, 8], 4),
    ];
    for layer in LAYERS {
        for (element, range, zero_points, bits) in formats {
            let what = format!("{:?} of {element} in {range:?}", layer.weights);
            let (graph, inputs) = layer.of_scaled(element, range, zero_points);
            assert!(check(&graph, &inputs, &what).starts_with("scaled_"));
            check_with(
                &graph,
                &smallest(),
                [&inputs, &evaluate(&graph, &inputs)],
                &what,
            );
            layer.check_size(&graph, &Options::default(), bits);
            if zero_points[0] == zero_points[1] {
                layer.check_size(&graph, &firmware(), 8);
            }
        }
    }
}

#[test]
fn integer_layers_keep_four_bits_as_nibbles() {
    let formats = [
        (
            "i8",
            "i8",
            "zero_points=[3,0,-2] multipliers=[[1800000000,-6]]",
            "nibble_conv_8bit",
        ),
        ("i16", "i32", "", "nibble_conv_i16"),
    ];
    for layer in LAYERS {
        let Layer {
            input,
            weights,
            result,
        } = layer;
        for (element, sums, attributes, kernel) in formats {
            let text = format!(
                "%x: {element}{input:?} = input
                %w: i8{weights:?} = const values={:?}
                %b: i32[{}] = const values={:?}
                %y: {sums}{result:?} = {} %x, %w, %b {attributes}
                output %y",
                list(count(weights), |rng| rng.i8(-8..8)),
                weights[0],
                list(weights[0], |rng| rng.i32(-900..900)),
                layer.operator(),
            );
            let graph = parse(&text).unwrap();
            let input_bytes = graph.ty(graph.input_values()[0]).bytes();
            check(&graph, &vec![list(input_bytes, |rng| rng.u8(..))], kernel);
            let program = Program::new(graph.clone(), &Options::default()).unwrap();
            assert!(
                program
                    .steps
                    .iter()
                    .any(|step| step.action.name() == kernel)
            );
            layer.check_size(&graph, &Options::default(), 4);
        }
    }
}

#[test]
fn narrow_weights_keep_the_kernels_that_trade_room_for_speed() {
    let square = Layer {
        input: &[1, 13, 10, 32],
        weights: &[48, 3, 3, 32],
        result: &[1, 11, 8, 48],
    };
    for (range, bits) in [([-128, 127], 8), ([-8, 7], 4)] {
        let (graph, inputs) = square.of_scaled("i8", range, [-2, 2]);
        let call = check(&graph, &inputs, "Winograd");
        // A filter of 4 bits has too few magnitudes to count as trained.
        assert_eq!(call.starts_with("narrow_winograd_f32"), bits == 8, "{call}");
        square.check_size(&graph, &Options::default(), bits);
    }
    let (graph, inputs) = square.of_f16();
    assert!(check(&graph, &inputs, "Winograd").starts_with("narrow_winograd_f32"));
    square.check_size(&graph, &Options::default(), 16);

    let few_channels = Layer {
        input: &[1, 6, 12, 24],
        weights: &[8, 5, 5, 24],
        result: &[1, 2, 8, 8],
    };
    for (zero_points, channels) in [([0, 0], "channels: 16"), ([-2, 2], "channels: 8")] {
        let (graph, inputs) = few_channels.of_scaled("i8", [-128, 127], zero_points);
        let call = check(&graph, &inputs, "joined pixels");
        assert!(call.contains(channels), "{call}");
    }
}
