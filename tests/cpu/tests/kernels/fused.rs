//! Steps that run as one, and layers that lose channels or bits on the way to their kernel.

use std::fmt::Write;

use nnbake_compiler::Options;
use nnbake_compiler::ir::{ElementType, Graph, parse};
use nnbake_test_support::evaluate;

use Layer::{Dense, Depthwise};

/// A graph as text, to which layers are added one after the other.
struct Chain {
    text: String,
    random: fastrand::Rng,
    element: &'static str,
    /// Of the last value.
    shape: [usize; 4],
    /// The number in the last value's name.
    last: usize,
}

/// The same along both axes.
#[derive(Clone, Copy, Debug)]
struct Window {
    size: usize,
    stride: usize,
    /// Before the image, and after it.
    padding: [usize; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    /// With this many output channels.
    Dense(usize),
    Depthwise,
}

impl Chain {
    fn new(element: &'static str, shape: [usize; 4]) -> Self {
        let [_, height, _, _] = shape;
        Self {
            text: format!("%v0: {element}{shape:?} = input\n"),
            random: fastrand::Rng::with_seed(height as u64),
            element,
            shape,
            last: 0,
        }
    }

    /// Adds a node whose first operand is the last value. `rest` follows that operand.
    fn push(&mut self, op: &str, rest: &str) {
        let input = self.last;
        let result = input + 1;
        let ty = format!("{}{:?}", self.element, self.shape);
        writeln!(self.text, "%v{result}: {ty} = {op} %v{input}{rest}").unwrap();
        self.last = result;
    }

    /// Adds small numbers that `f16` holds exactly, with zeros in the channels from `live` on.
    /// Returns their name.
    fn constant(&mut self, label: &str, element: &str, shape: &[usize], live: usize) -> String {
        let channels = shape[shape.len() - 1];
        let mut values = Vec::new();
        for index in 0..shape.iter().product() {
            let value: f32 = match element {
                _ if index % channels >= live => 0.0,
                "f32" => f32::from(self.random.i8(..)) / 16.0,
                _ => self.random.i8(-9..=9).into(),
            };
            values.push(value.to_string());
        }
        let values = values.join(",");
        let name = format!("%{label}{}", self.last);
        let ty = format!("{element}{shape:?}");
        writeln!(self.text, "{name}: {ty} = const values=[{values}]").unwrap();
        name
    }

    fn conv(&mut self, layer: Layer, window: Window) -> &mut Self {
        self.conv_reading(ALL, layer, window)
    }

    /// A layer whose weights are zero for all but the first `live` input channels.
    fn conv_reading(&mut self, live: usize, layer: Layer, window: Window) -> &mut Self {
        let [images, height, width, channels] = self.shape;
        let Window {
            size,
            stride,
            padding,
        } = window;
        let (outputs, groups) = match layer {
            Dense(outputs) => (outputs, 1),
            Depthwise => (channels, channels),
        };
        let is_float = self.element == "f32";
        let weight_shape = [outputs, size, size, channels / groups];
        let weights = self.constant("w", self.element, &weight_shape, live);
        let bias_type = if is_float { "f32" } else { "i32" };
        let bias = self.constant("b", bias_type, &[outputs], ALL);

        let [before, after] = padding;
        let output_len = |len: usize| (before + len + after - size) / stride + 1;
        self.shape = [images, output_len(height), output_len(width), outputs];
        let scaling = if is_float {
            ""
        } else {
            "zero_points=[5,0,5] multipliers=[[1500000000,-4]]"
        };
        let window = format!("stride={:?} pad={:?}", [stride; 2], [padding; 2]);
        let rest = format!(", {weights}, {bias} {window} groups={groups} {scaling}");
        self.push("conv", &rest);
        self
    }

    fn activation(&mut self, formula: &str) -> &mut Self {
        let [_, _, _, channels] = self.shape;
        let slopes = self.constant("s", "f32", &[channels], ALL);
        let slopes = if formula.contains("x1") {
            format!(", {slopes}")
        } else {
            String::new()
        };
        self.push("map", &format!("{slopes} {{ {formula} }}"));
        self
    }

    /// Checks the graph against the evaluator, and returns its last call as source text.
    fn check(&mut self) -> String {
        let graph: Graph = parse(&format!("{}output %v{}", self.text, self.last)).unwrap();
        let (_, input) = graph.inputs()[0];
        let ty = graph.ty(input);
        let element = |_| match ty.element {
            ElementType::F32 => (self.random.f32() - 0.5).to_le_bytes().to_vec(),
            _ => vec![self.random.u8(..)],
        };
        let inputs = vec![(0..ty.count()).flat_map(element).collect()];
        super::check_with(
            &graph,
            &Options::default(),
            [&inputs, &evaluate(&graph, &inputs)],
            &format!("{ty} {:?}", self.shape),
        )
    }
}

const ALL: usize = usize::MAX;
const POINTWISE: Window = Window {
    size: 1,
    stride: 1,
    padding: [0, 0],
};
const SAME: Window = Window {
    size: 3,
    stride: 1,
    padding: [1, 1],
};
const PRELU: &str = "select(less(x0, 0.0), x0 * x1, x0)";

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
