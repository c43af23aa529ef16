//! Layers that have the same weights, and biases and zero points of their own.

use std::fmt::Write;

use fastrand::Rng;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Graph, parse};

/// A layer whose result has the shape of its input.
struct Layer {
    operator: &'static str,
    attributes: &'static str,
    tensor_shape: &'static [usize],
    weight_shape: &'static [usize],
    /// With 7 the weights fit 4 bits.
    greatest_weight: i8,
}

impl Layer {
    fn channels(&self) -> usize {
        self.weight_shape[0]
    }

    fn weight_count(&self) -> usize {
        self.weight_shape.iter().product()
    }

    fn chain(&self, len: usize) -> Graph {
        let Self {
            operator,
            attributes,
            tensor_shape,
            weight_shape,
            greatest_weight,
        } = self;
        let channels = self.channels();
        let mut rng = Rng::with_seed(0);
        let weights: Vec<_> = (0..self.weight_count())
            .map(|_| rng.i8(-8..=*greatest_weight))
            .collect();
        let mut text = format!(
            "%x0: i8{tensor_shape:?} = input\n%w: i8{weight_shape:?} = const values={weights:?}\n"
        );
        for index in 0..len {
            let next = index + 1;
            let biases: Vec<_> = (0..channels).map(|_| rng.i32(-900..900)).collect();
            writeln!(
                text,
                "%b{index}: i32[{channels}] = const values={biases:?}
                %x{next}: i8{tensor_shape:?} = {operator} %x{index}, %w, %b{index} {attributes} \
                zero_points=[{index},0,{next}] multipliers=[[1800000000,-5]]"
            )
            .unwrap();
        }
        parse(&format!("{text}output %x{len}")).unwrap()
    }

    /// Checks a chain's results, and returns it as compiled for a microcontroller.
    fn check_chain(&self, len: usize) -> Program {
        let graph = self.chain(len);
        let mut rng = Rng::with_seed(1);
        let input_len = self.tensor_shape.iter().product();
        let input = (0..input_len).map(|_| rng.u8(..)).collect();
        super::check(&graph, &vec![input], self.operator);
        Program::new(graph, &super::firmware()).unwrap()
    }
}

fn functions(program: &Program) -> Vec<&'static str> {
    let calls = super::calls(program);
    calls.iter().map(|(_, call)| call.function).collect()
}

#[test]
fn a_microcontroller_stores_large_weights_once() {
    const LEN: usize = 12;

    let product = |tensor_shape| Layer {
        operator: "matmul",
        attributes: "",
        tensor_shape,
        weight_shape: &[70, 70],
        greatest_weight: 8,
    };
    let depthwise = Layer {
        operator: "conv",
        attributes: "pad=[[1,1],[1,1]] groups=250",
        tensor_shape: &[1, 3, 4, 250],
        weight_shape: &[250, 3, 3, 1],
        greatest_weight: 8,
    };
    for (layer, kernel) in [
        (product(&[2, 70]), "matvec_i8"),
        (product(&[7, 70]), "conv_i8"),
        (depthwise, "depthwise_i8"),
    ] {
        let single = layer.check_chain(1);
        let chain = layer.check_chain(LEN);
        let mut expected = vec![format!("compact::shared_{kernel}"); LEN];
        expected[0] = format!("compact::{kernel}");
        assert_eq!(functions(&chain), expected);

        // Each further layer adds an `i32` per channel, and perhaps some alignment.
        let added = chain.constants.len() - single.constants.len();
        assert!(
            added <= (LEN - 1) * (4 * layer.channels() + 8),
            "{kernel}: {added}"
        );
    }
}

#[test]
fn nibbles_are_shared_too() {
    let layer = Layer {
        operator: "matmul",
        attributes: "",
        tensor_shape: &[4, 70],
        weight_shape: &[70, 70],
        greatest_weight: 7,
    };
    let expected = [
        "compact::nibbles::conv_i8",
        "compact::nibbles::shared_conv_i8",
    ];
    assert_eq!(functions(&layer.check_chain(2)), expected);
}

#[test]
fn small_weights_are_copied_only_up_to_a_limit() {
    let layer = Layer {
        operator: "matmul",
        attributes: "",
        tensor_shape: &[1, 28],
        weight_shape: &[28, 28],
        greatest_weight: 8,
    };
    // The blocks take 896 bytes, so a fourth copy would waste more than 2 KiB.
    let program = layer.check_chain(5);
    let is_shared: Vec<_> = functions(&program)
        .iter()
        .map(|function| function.contains("shared"))
        .collect();
    assert_eq!(is_shared, [false, false, false, true, true]);
}
