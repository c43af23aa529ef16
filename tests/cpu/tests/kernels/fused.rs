//! Steps that run as one, and layers that lose channels or bits on the way to their kernel.

use std::fmt::Write;

use nnbake_compiler::Options;
use nnbake_compiler::ir::{ElementType, Graph, parse};
use nnbake_test_support::evaluate;

/// A graph as text, to which layers are added one after the other.
struct Chain {
    text: String,
    random: fastrand::Rng,
    element: &'static str,
    shape: [usize; 4],
    len: usize,
}

impl Chain {
    fn new(element: &'static str, shape: [usize; 4]) -> Self {
        let (text, random) = (
            format!("%v0: {element}{shape:?} = input\n"),
            fastrand::Rng::with_seed(shape[1] as u64),
        );
        Self {
            text,
            random,
            element,
            shape,
            len: 0,
        }
    }

    fn push(&mut self, op: &str, rest: &str) {
        let Self {
            element,
            shape,
            len,
            ..
        } = *self;
        writeln!(
            self.text,
            "%v{}: {element}{shape:?} = {op} %v{len}{rest}",
            len + 1
        )
        .unwrap();
        self.len += 1;
    }

    /// Small numbers that `f16` holds exactly, with zeros in the channels from `live` on.
    fn constant(&mut self, label: &str, element: &str, shape: &[usize], live: usize) {
        let depth = shape[shape.len() - 1];
        let value = |index| match element {
            _ if index % depth >= live => 0.0,
            "f32" => f32::from(self.random.i8(..)) / 16.0,
            _ => self.random.i8(-9..=9).into(),
        };
        let values: Vec<_> = (0..shape.iter().product())
            .map(value)
            .map(|it: f32| it.to_string())
            .collect();
        let values = values.join(",");
        writeln!(
            self.text,
            "%{label}{}: {element}{shape:?} = const values=[{values}]",
            self.len
        )
        .unwrap();
    }

    /// A depthwise layer if `outputs` is 0. Both paddings are above and to the left, then below and to the right.
    fn conv(
        &mut self,
        outputs: usize,
        [size, stride, before, after]: [usize; 4],
        live: usize,
    ) -> &mut Self {
        let [images, height, width, channels] = self.shape;
        let (outputs, groups) = if outputs == 0 {
            (channels, channels)
        } else {
            (outputs, 1)
        };
        let (is_float, len) = (self.element == "f32", self.len);
        self.constant(
            "w",
            self.element,
            &[outputs, size, size, channels / groups],
            live,
        );
        self.constant(
            "b",
            if is_float { "f32" } else { "i32" },
            &[outputs],
            outputs,
        );
        let [rows, columns] =
            [height, width].map(|extent| (before + extent + after - size) / stride + 1);
        self.shape = [images, rows, columns, outputs];
        let scaling = if is_float {
            ""
        } else {
            "zero_points=[5,0,5] multipliers=[[1500000000,-4]]"
        };
        let window = format!(
            "stride={:?} pad={:?} groups={groups}",
            [stride; 2],
            [[before, after]; 2]
        );
        self.push("conv", &format!(", %w{len}, %b{len} {window} {scaling}"));
        self
    }

    fn activation(&mut self, formula: &str) -> &mut Self {
        self.constant("s", "f32", &[self.shape[3]], usize::MAX);
        let slopes = if formula.contains("x1") {
            format!(", %s{}", self.len)
        } else {
            String::new()
        };
        self.push("map", &format!("{slopes} {{ {formula} }}"));
        self
    }

    /// Returns the last call as source text.
    fn check(&mut self) -> String {
        let graph: Graph = parse(&format!("{}output %v{}", self.text, self.len)).unwrap();
        let ty = graph.ty(graph.inputs()[0].1);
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
const POINTWISE: [usize; 4] = [1, 1, 0, 0];
const SAME: [usize; 4] = [3, 1, 1, 1];
const PRELU: &str = "select(less(x0, 0.0), x0 * x1, x0)";

#[test]
fn each_activation_follows_each_kind_of_layer() {
    let formulas = [
        (PRELU, "Leaky"),
        ("select(less(x0, 0.0), x0 * 0.25, x0)", "Leaky"),
        ("x0 * clamp(x0 + 3.0, 0, 6) * 0.16666667", "HardSwish"),
        ("x0 * logistic(x0)", "Silu"),
        ("logistic(x0) * x0", "Silu"),
        ("x0 * 0.5 * (erf(x0 * 0.70710677) + 1.0)", "Gelu"),
    ];
    // Joined pixels, a short last panel, a lone pixel, two runs of pixels, depthwise and Winograd.
    let layers = [
        ([1, 2, 8, 3], 6),
        ([2, 3, 3, 2], 70),
        ([1, 1, 1, 4], 17),
        ([1, 13, 13, 1], 5),
        ([1, 3, 4, 20], 0),
        ([2, 9, 9, 16], 0),
        ([1, 7, 7, 16], 32),
    ];
    for (formula, name) in formulas {
        for (shape, outputs) in layers {
            let call = Chain::new("f32", shape)
                .conv(outputs, SAME, ALL)
                .activation(formula)
                .check();
            assert!(
                call.contains(name) && call.starts_with("winograd") == (outputs == 32),
                "{call}"
            );
        }
    }
}

#[test]
fn a_chain_runs_in_bands() {
    // The last has whole bands of nothing but padding.
    for window in [SAME, [3, 2, 0, 1], [2, 2, 0, 0], [2, 1, 30, 30]] {
        let mut floats = Chain::new("f32", [1, 61, 56, 1]);
        floats
            .conv(20, POINTWISE, ALL)
            .activation(PRELU)
            .conv(0, window, ALL)
            .conv(1, POINTWISE, ALL);
        // A smaller result ends the chain before the last layer.
        floats.len -= usize::from(window[1] == 2);
        assert!(floats.check().starts_with("bands_f32"), "{window:?}");
    }
    let call = Chain::new("i8", [1, 91, 90, 1])
        .conv(33, POINTWISE, ALL)
        .conv(0, [3, 2, 1, 1], ALL)
        .check();
    assert!(
        call.starts_with("bands_8bit") && call.contains("Triples"),
        "{call}"
    );
}

#[test]
fn channels_that_no_weight_reads_are_not_computed() {
    for (live, kept) in [(0, 16), (16, 16), (17, 32), (33, 40)] {
        let call = Chain::new("i8", [1, 3, 3, 2])
            .conv(40, SAME, ALL)
            .conv(0, SAME, ALL)
            .conv(48, POINTWISE, live)
            .check();
        assert!(
            call.contains(&format!(", {}), headers", kept / 4)),
            "{live}: {call}"
        );
    }
}

#[test]
fn large_weights_that_f16_holds_exactly_are_stored_so() {
    let call = Chain::new("f32", [1, 1, 1, 256])
        .conv(256, POINTWISE, ALL)
        .check();
    assert!(call.starts_with("conv_f16"), "{call}");
}
