//! Writes graphs of layers as text.

use std::fmt::Write;

use fastrand::Rng;
use nnbake_compiler::formulas::{Addition, SumRescale, SumRounding};
use nnbake_compiler::ir::ElementType::{F32, I8, I16, I32, U8};
use nnbake_compiler::ir::{Data, Domain, ElementType, Expr, Graph, parse};

const MANTISSA: i32 = 1_700_000_000;

/// A graph of layers as text. Value `n` is the result of layer `n`, and 0 is the input.
pub struct Net {
    text: String,
    /// Of the last value.
    element: ElementType,
    pub shapes: Vec<[usize; 4]>,
    random: Rng,
}

/// The same along both axes.
#[derive(Clone, Copy)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
}

pub const POINTWISE: Window = same(1);

pub const fn same(size: usize) -> Window {
    Window {
        size,
        stride: 1,
        dilation: 1,
        padding: [size / 2; 2],
    }
}

impl Window {
    pub fn random(random: &mut Rng) -> Self {
        let size = [1, 2, 3, 3, 5][random.usize(..5)];
        Self {
            size,
            stride: random.usize(1..=3),
            dilation: random.usize(1..=2),
            padding: [random.usize(..size), random.usize(..size)],
        }
    }

    fn attributes(&self) -> String {
        format!(
            "stride={:?} dilation={:?} pad={:?}",
            [self.stride; 2], [self.dilation; 2], [self.padding; 2]
        )
    }

    fn positions(&self, len: usize) -> usize {
        let [before, after] = self.padding;
        (before + len + after - (self.size - 1) * self.dilation - 1) / self.stride + 1
    }
}

impl Net {
    pub fn new(element: ElementType, shape: [usize; 4], seed: u64) -> Self {
        Self {
            text: format!("%v0: {}{shape:?} = input\n", element.name()),
            element,
            shapes: vec![shape],
            random: Rng::with_seed(seed),
        }
    }

    fn last(&self) -> usize {
        self.shapes.len() - 1
    }

    /// Adds a node whose first operand is the last value. `rest` follows that operand.
    fn push(&mut self, shape: [usize; 4], op: &str, rest: &str) -> &mut Self {
        self.push_after(self.last(), shape, op, rest)
    }

    fn push_after(&mut self, input: usize, shape: [usize; 4], op: &str, rest: &str) -> &mut Self {
        let result = self.shapes.len();
        let element = self.element.name();
        writeln!(
            self.text,
            "%v{result}: {element}{shape:?} = {op} %v{input}{rest}"
        )
        .unwrap();
        self.shapes.push(shape);
        self
    }

    fn constant(&mut self, label: &str, element: ElementType, shape: &[usize]) -> String {
        let middle = weight_zero(element);
        let value = |_| middle + self.random.i32(-9..=9);
        let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
        let name = format!("%{label}{}", self.last());
        let ty = format!("{}{shape:?}", element.name());
        writeln!(self.text, "{name}: {ty} = const values={values:?}").unwrap();
        name
    }

    /// It is depthwise without `outputs`. `residual` is the number of a value to add.
    pub fn conv(
        &mut self,
        outputs: Option<usize>,
        window: Window,
        residual: Option<usize>,
    ) -> &mut Self {
        let element = self.element;
        let [_, _, _, channels] = self.shapes[self.last()];
        let groups = if outputs.is_some() { 1 } else { channels };
        let outputs = outputs.unwrap_or(channels);
        let weight_shape = [outputs, window.size, window.size, channels / groups];
        let weights = self.constant(
            "w",
            if element == I16 { I8 } else { element },
            &weight_shape,
        );
        let bias = self.constant("b", if element == F32 { F32 } else { I32 }, &[outputs]);
        let operand = residual.map_or_else(String::new, |value| format!(", %v{value}"));
        let mut rest = format!(
            ", {weights}, {bias}{operand} {} groups={groups}",
            window.attributes()
        );
        let shape = self.shape_after(window, outputs);

        // Results neither saturate nor fade.
        let depth = window.size * window.size * channels / groups;
        let exponent = -2 - depth.ilog2().cast_signed() / 2;
        if element == I16 {
            self.element = I32;
            self.push(shape, "conv", &rest);
            return self.rescale_to_i16(exponent);
        }
        let mut addition = Addition::FLOAT;
        if element.is_byte() {
            let zero = weight_zero(element) + 5;
            let zero_points = [zero, weight_zero(element), zero];
            write!(
                rest,
                " zero_points={zero_points:?} multipliers=[[{MANTISSA},{exponent}]]"
            )
            .unwrap();
            addition = Addition::quantized((1.0, zero), (1.0, zero), (1.5, zero)).unwrap();
            addition.clamp = element.range().into();
        }
        if residual.is_some() {
            write!(rest, " {{ {} }}", addition.formula()).unwrap();
        }
        self.push(shape, "conv", &rest)
    }

    fn rescale_to_i16(&mut self, exponent: i32) -> &mut Self {
        let rescale = SumRescale {
            rounding: SumRounding::Twice,
            domain: Domain::Int,
            sum: Expr::Operand(0),
            mantissa: MANTISSA.into(),
            exponent: exponent.into(),
            zero_point: 0.into(),
            clamp: I16.range().into(),
        };
        self.map(I16, &rescale.formula().to_string())
    }

    pub fn max_pool(&mut self, size: usize, stride: usize) -> &mut Self {
        let window = Window {
            stride,
            ..same(size)
        };
        let [_, _, _, channels] = self.shapes[self.last()];
        let rest = format!(
            " window={:?} stride={:?} pad={:?}",
            [size; 2], [stride; 2], [window.padding; 2]
        );
        self.push(self.shape_after(window, channels), "max_pool", &rest)
    }

    fn shape_after(&self, window: Window, channels: usize) -> [usize; 4] {
        let [images, rows, columns, _] = self.shapes[self.last()];
        [
            images,
            window.positions(rows),
            window.positions(columns),
            channels,
        ]
    }

    pub fn map(&mut self, element: ElementType, formula: &str) -> &mut Self {
        self.element = element;
        self.push(
            self.shapes[self.last()],
            "map",
            &format!(" {{ {formula} }}"),
        )
    }

    /// The sum of two `i8` values with different scales.
    pub fn add(&mut self, [first, second]: [usize; 2]) -> &mut Self {
        let mut addition = Addition::quantized((1.0, 3), (0.7, -8), (1.5, 5)).unwrap();
        addition.clamp = I8.range().into();
        let rest = format!(", %v{second} {{ {} }}", addition.formula());
        self.push_after(first, self.shapes[first], "map", &rest)
    }

    /// Along the channels.
    pub fn concat(&mut self, [first, second]: [usize; 2]) -> &mut Self {
        let mut shape = self.shapes[first];
        shape[3] += self.shapes[second][3];
        self.push_after(first, shape, "concat", &format!(", %v{second} axis=3"))
    }

    /// Expands the channels, and projects them back after a depthwise layer.
    pub fn bottleneck(
        &mut self,
        expansion: usize,
        window: Window,
        has_residual: bool,
    ) -> &mut Self {
        let input = self.last();
        let [_, _, _, channels] = self.shapes[input];
        self.conv(Some(expansion), POINTWISE, None)
            .conv(None, window, None)
            .conv(Some(channels), POINTWISE, has_residual.then_some(input))
    }

    pub fn graph(&self) -> Graph {
        parse(&format!("{}output %v{}", self.text, self.last())).unwrap()
    }
}

/// Random elements. Floats are small whole numbers, whose sums are exact in any order.
pub fn random_input(graph: &Graph) -> Vec<u8> {
    let mut random = Rng::with_seed(0);
    let ty = graph.ty(graph.input_values()[0]);
    if ty.element != F32 {
        return (0..ty.bytes()).map(|_| random.u8(..)).collect();
    }
    let floats: Vec<f32> = (0..ty.count()).map(|_| random.i8(-4..=4).into()).collect();
    Data::new(&floats).bytes().to_vec()
}

fn weight_zero(element: ElementType) -> i32 {
    if element == U8 { 120 } else { 0 }
}
