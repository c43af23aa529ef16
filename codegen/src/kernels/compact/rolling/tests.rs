//! Chains against the evaluator. The compiler's own calls are run directly, so a shape costs no build.

use std::fmt::Write;

use fastrand::Rng;
use nnbake_compiler::eval::evaluate;
use nnbake_compiler::formulas::Addition;
use nnbake_compiler::ir::{ElementType, parse};
use nnbake_compiler::{Optimize, Options};
use nnbake_runtime::kernels::{self, Band, InBands, Memory, Place, compact};

use super::Rolling;
use crate::descriptor::{Call, Descriptor};
use crate::program::{Action, Program};

/// A graph of layers as text. Value `n` is the result of layer `n`, and 0 is the input.
struct Net {
    text: String,
    /// Of the last value.
    element: &'static str,
    shapes: Vec<[usize; 4]>,
    random: Rng,
}

/// The same along both axes.
#[derive(Clone, Copy)]
struct Window {
    size: usize,
    stride: usize,
    dilation: usize,
    padding: [usize; 2],
}

const POINTWISE: Window = same(1);

const fn same(size: usize) -> Window {
    Window {
        size,
        stride: 1,
        dilation: 1,
        padding: [size / 2; 2],
    }
}

impl Window {
    fn random(random: &mut Rng) -> Self {
        let size = [1, 2, 3, 3, 5][random.usize(..5)];
        Self {
            size,
            stride: random.usize(1..=3),
            dilation: random.usize(1..=2),
            padding: [random.usize(..size), random.usize(..size)],
        }
    }

    fn positions(&self, len: usize) -> usize {
        let [before, after] = self.padding;
        (before + len + after - (self.size - 1) * self.dilation - 1) / self.stride + 1
    }
}

impl Net {
    fn new(element: &'static str, shape: [usize; 4], seed: u64) -> Self {
        Self {
            text: format!("%v0: {element}{shape:?} = input\n"),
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
        let input = self.last();
        let result = input + 1;
        let element = self.element;
        writeln!(
            self.text,
            "%v{result}: {element}{shape:?} = {op} %v{input}{rest}"
        )
        .unwrap();
        self.shapes.push(shape);
        self
    }

    fn constant(&mut self, label: &str, element: &str, shape: &[usize]) -> String {
        let count = shape.iter().product();
        let values: Vec<_> = (0..count).map(|_| self.random.i8(-9..=9)).collect();
        let name = format!("%{label}{}", self.last());
        writeln!(
            self.text,
            "{name}: {element}{shape:?} = const values={values:?}"
        )
        .unwrap();
        name
    }

    /// It is depthwise without `outputs`. `residual` is the number of a value to add.
    fn conv(
        &mut self,
        outputs: Option<usize>,
        window: Window,
        residual: Option<usize>,
    ) -> &mut Self {
        let [images, rows, columns, channels] = self.shapes[self.last()];
        let groups = if outputs.is_some() { 1 } else { channels };
        let outputs = outputs.unwrap_or(channels);
        let weight_shape = [outputs, window.size, window.size, channels / groups];
        let weights = self.constant("w", "i8", &weight_shape);
        let bias = self.constant("b", "i32", &[outputs]);
        // Results neither saturate nor fade.
        let depth = window.size * window.size * channels / groups;
        let exponent = 2 + depth.ilog2() / 2;
        let (operand, sum) = residual.map_or_else(Default::default, |value| {
            let mut addition = Addition::quantized((1.0, 5), (1.0, 5), (1.5, 5)).unwrap();
            addition.clamp = ElementType::I8.range().into();
            (
                format!(", %v{value}"),
                format!("{{ {} }}", addition.formula()),
            )
        });
        let rest = format!(
            ", {weights}, {bias}{operand} stride={:?} dilation={:?} pad={:?} groups={groups} \
            zero_points=[5,0,5] multipliers=[[1700000000,-{exponent}]] {sum}",
            [window.stride; 2], [window.dilation; 2], [window.padding; 2]
        );
        let shape = [
            images,
            window.positions(rows),
            window.positions(columns),
            outputs,
        ];
        self.push(shape, "conv", &rest)
    }

    fn lookup(&mut self) -> &mut Self {
        let formula = " { clamp(max(x0, x0 * 2) - 7, -128, 127) }";
        self.push(self.shapes[self.last()], "map", formula)
    }

    /// From `u8` to `i8`.
    fn convert(&mut self, formula: &str) -> &mut Self {
        self.element = "i8";
        self.push(
            self.shapes[self.last()],
            "map",
            &format!(" {{ {formula} }}"),
        )
    }

    /// Expands the channels, and projects them back after a depthwise layer.
    fn bottleneck(&mut self, expansion: usize, window: Window, has_residual: bool) -> &mut Self {
        let input = self.last();
        let [_, _, _, channels] = self.shapes[input];
        self.conv(Some(expansion), POINTWISE, None)
            .conv(None, window, None)
            .conv(Some(channels), POINTWISE, has_residual.then_some(input))
    }

    fn text(&self) -> String {
        format!("{}output %v{}", self.text, self.last())
    }

    fn compile(&self, optimize: Optimize) -> Program {
        let mut options = Options::default();
        options.target = Some("thumbv7m-none-eabi".to_owned());
        options.optimize = Some(optimize);
        Program::new(parse(&self.text()).unwrap(), &options).unwrap()
    }

    /// Compiles it for size, and checks its output.
    fn check(&mut self) -> Program {
        let program = self.compile(Optimize::Size);
        let count = self.shapes[0].iter().product();
        let input: Vec<_> = (0..count).map(|_| self.random.u8(..)).collect();
        let expected = evaluate(&parse(&self.text()).unwrap(), &[&input]).unwrap();
        let expected = expected[0].bytes();

        let mut arena = vec![0xA5; program.arena_bytes];
        arena[offset(&program.input_places)..][..count].copy_from_slice(&input);
        for step in &program.steps {
            let Action::Kernel(call) = &step.action else {
                panic!("a {} needs generated code", step.action.name())
            };
            run(
                call,
                None,
                &mut Memory::new(&mut arena, &program.constants, &[]),
            );
        }
        let found = &arena[offset(&program.output_places)..][..expected.len()];
        assert!(found == expected, "{:?}", self.shapes);
        program
    }
}

fn offset(places: &[Place]) -> usize {
    let [Place::Arena(offset)] = *places else {
        panic!("{places:?} is not one place in the arena")
    };
    offset
}

/// Does what the printed call does, for a band or for the whole layer.
fn run(call: &Call, band: Option<&Band>, memory: &mut Memory<'_>) {
    fn layer<L: InBands + Descriptor>(call: &Call, band: Option<&Band>) -> L {
        let whole: &L = call.descriptor().unwrap();
        band.map_or(*whole, |band| whole.for_band(band))
    }
    match call.function {
        "compact::conv_i8" => compact::conv_i8(&layer(call, band), memory),
        "compact::depthwise_i8" => compact::depthwise_i8(&layer(call, band), memory),
        "flip_8bit" => kernels::flip_8bit(&layer(call, band), memory),
        "lookup_8bit" => kernels::lookup_8bit(&layer(call, band), memory),
        "roll_rows" => {
            let chain: &Rolling = call.descriptor().unwrap();
            let chain = kernels::Rolling {
                order: chain.order.borrowed(),
                line_buffers: &chain.line_buffers,
                compute: &|band, memory| run(&chain.calls[band.link], Some(band), memory),
            };
            kernels::roll_rows(&chain, memory);
        }
        other => panic!("`{other}` is missing from this list"),
    }
}

/// The number of layers of each step.
fn step_lens(program: &Program) -> Vec<usize> {
    program
        .steps
        .iter()
        .map(|step| step.nodes().count())
        .collect()
}

#[test]
fn a_bottleneck_holds_neither_its_expansion_nor_a_copy_of_its_residual() {
    let mut net = Net::new("i8", [1, 48, 36, 8], 0);
    let program = net.bottleneck(32, same(3), true).check();
    assert_eq!(step_lens(&program), [3]);
    assert!(
        program.arena_bytes < 2 * 48 * 36 * 8,
        "{}",
        program.arena_bytes
    );
}

#[test]
fn only_the_steps_at_the_peak_are_chained() {
    let halving = Window {
        stride: 2,
        ..same(3)
    };
    let mut net = Net::new("i8", [1, 48, 48, 8], 0);
    net.bottleneck(32, halving, false)
        .bottleneck(12, same(3), true);
    assert!(step_lens(&net.check()).ends_with(&[1, 1, 1]));
    assert!(step_lens(&net.compile(Optimize::Size))[0] > 1);
    assert_eq!(step_lens(&net.compile(Optimize::Speed)), [1; 6]);
}

#[test]
fn a_small_arena_is_left_as_it_is() {
    let mut net = Net::new("i8", [1, 24, 24, 8], 0);
    net.bottleneck(48, same(3), true);
    assert_eq!(step_lens(&net.compile(Optimize::Size)), [1; 3]);
}

#[test]
fn a_residual_may_join_in_the_middle_of_a_chain() {
    let mut net = Net::new("i8", [2, 40, 33, 13], 0);
    net.conv(None, same(3), Some(0))
        .conv(Some(4), same(3), None);
    assert_eq!(step_lens(&net.check()), [2]);
}

#[test]
fn an_input_of_u8_is_converted_in_place() {
    for formula in ["x0 - 128", "max(x0, 9) - 130"] {
        let mut net = Net::new("u8", [1, 20, 20, 3], 0);
        assert!(net.convert(formula).check().arena_bytes < 1300, "{formula}");
    }
}

#[test]
fn random_chains_match_the_evaluator() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let images = random.usize(1..=2);
        let channels = random.usize(1..=5);
        let shape = [
            images,
            random.usize(40..=60),
            random.usize(64..=80) / images,
            channels,
        ];
        let mut net = Net::new("i8", shape, seed);
        let expansion = random.usize(20..=27);
        if seed % 4 == 0 {
            net.bottleneck(expansion, same(3), true);
        } else {
            let window = Window {
                size: 2,
                padding: [random.usize(..2), 1],
                ..POINTWISE
            };
            net.conv(Some(expansion), window, None);
            if random.bool() {
                net.lookup();
            }
            net.conv(None, Window::random(&mut random), None).conv(
                Some(random.usize(2..=7)),
                Window::random(&mut random),
                None,
            );
        }
        let program = net.check();
        assert!(step_lens(&program)[0] > 1, "seed {seed}: {:?}", net.shapes);
    }
}
