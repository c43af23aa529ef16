//! Writes graphs of convolutions as text.

use std::fmt::Write;

use nnbake_compiler::Options;
use nnbake_compiler::ir::{ElementType, Graph, parse};
use nnbake_test_support::evaluate;

use Layer::{Dense, Depthwise};

/// A graph as text, to which layers are added one after the other.
pub struct Chain {
    text: String,
    random: fastrand::Rng,
    element: &'static str,
    /// Of the last value.
    pub shape: [usize; 4],
    /// The number in the last value's name.
    pub last: usize,
    /// The share of the constants that are not made zero.
    pub density: f32,
    /// Floats are multiples of its inverse. At first it is one with which `f16` holds them exactly.
    pub divisor: f32,
    /// Whether weights of floats are stored as `f16`.
    pub has_halves: bool,
}

/// The same along both axes.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    /// Before the image, and after it.
    pub padding: [usize; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    /// With this many output channels.
    Dense(usize),
    Depthwise,
}

impl Chain {
    pub fn new(element: &'static str, shape: [usize; 4]) -> Self {
        let [_, height, _, _] = shape;
        Self {
            text: format!("%v0: {element}{shape:?} = input\n"),
            random: fastrand::Rng::with_seed(height as u64),
            element,
            shape,
            last: 0,
            density: 1.0,
            divisor: 16.0,
            has_halves: false,
        }
    }

    /// Adds a node whose first operand is the last value. `rest` follows that operand.
    pub fn push(&mut self, op: &str, rest: &str) {
        let input = self.last;
        let result = input + 1;
        let ty = format!("{}{:?}", self.element, self.shape);
        writeln!(self.text, "%v{result}: {ty} = {op} %v{input}{rest}").unwrap();
        self.last = result;
    }

    /// Adds small numbers, with zeros in the channels from `live` on.
    /// Returns their name.
    fn constant(&mut self, label: &str, element: &str, shape: &[usize], live: usize) -> String {
        let channels = shape[shape.len() - 1];
        let mut values = Vec::new();
        for index in 0..shape.iter().product() {
            let value: f32 = match element {
                _ if index % channels >= live => 0.0,
                _ if self.density < 1.0 && self.random.f32() >= self.density => 0.0,
                "f32" | "f16" => f32::from(self.random.i8(..)) / self.divisor,
                "u8" => self.random.u8(..=9).into(),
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

    pub fn conv(&mut self, layer: Layer, window: Window) -> &mut Self {
        self.conv_reading(ALL, layer, window)
    }

    /// A layer whose weights are zero for all but the first `live` input channels.
    pub fn conv_reading(&mut self, live: usize, layer: Layer, window: Window) -> &mut Self {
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
        let weight_type = if self.has_halves { "f16" } else { self.element };
        let weights = self.constant("w", weight_type, &weight_shape, live);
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

    pub fn activation(&mut self, formula: &str) -> &mut Self {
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

    /// Adds the value with this number, after padding it from so many `channels` with zeros.
    pub fn add_padded(&mut self, other: usize, channels: usize) -> &mut Self {
        let padding = self.constant("z", "f32", &[1, 1, 1, self.shape[3] - channels], 0);
        let (name, shape) = (format!("%p{}", self.last), self.shape);
        writeln!(
            self.text,
            "{name}: f32{shape:?} = concat %v{other}, {padding} axis=3"
        )
        .unwrap();
        self.push("map", &format!(", {name} {{ x0 + x1 }}"));
        self
    }

    /// Appends as channels the maximum of each 2×2 pixels of the value with this number.
    pub fn append_pooled(&mut self, other: usize) -> &mut Self {
        let (name, shape) = (format!("%p{}", self.last), self.shape);
        let pool = format!("max_pool %v{other} window=[2,2] stride=[2,2]");
        writeln!(self.text, "{name}: {}{shape:?} = {pool}", self.element).unwrap();
        self.shape[3] *= 2;
        self.push("concat", &format!(", {name} axis=3"));
        self
    }

    /// Multiplies each channel by a factor that is computed from the whole image.
    pub fn gate(&mut self) -> &mut Self {
        let [images, rows, columns, channels] = self.shape;
        let (name, shape) = (format!("%g{}", self.last), [images, 1, 1, channels]);
        let pool = format!("max_pool %v{} window=[{rows},{columns}]", self.last);
        writeln!(self.text, "{name}: f32{shape:?} = {pool}").unwrap();
        self.push("map", &format!(", {name} {{ x0 * x1 }}"));
        self
    }

    pub fn text(&self) -> String {
        format!("{}output %v{}", self.text, self.last)
    }

    pub fn graph(&self) -> Graph {
        parse(&self.text()).unwrap()
    }

    /// Checks the graph against the evaluator, and returns its last call as source text.
    pub fn check(&mut self) -> String {
        let graph = self.graph();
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

pub const ALL: usize = usize::MAX;
pub const POINTWISE: Window = Window {
    size: 1,
    stride: 1,
    padding: [0, 0],
};
pub const SAME: Window = Window {
    size: 3,
    stride: 1,
    padding: [1, 1],
};
pub const PRELU: &str = "select(less(x0, 0.0), x0 * x1, x0)";
