//! A microcontroller's tuned layers over `u8` and `i16`, and over weights of 4 bits.

use std::collections::BTreeSet;

use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::formulas::{SumRescale, SumRounding};
use nnbake_compiler::ir::{Bounds, Data, Domain, Expr, Graph, parse};
use nnbake_test_support::{
    Tensors, evaluate, fixture, graph, mixed_layer, nibble_layer, wide_layer,
};

use super::shapes::sample_interval;
use super::{check_with, firmware};

/// Checks the layers of some seeds, each of which has to be one step. Gives their kernels, sorted.
fn check_layers(layer: fn(u64) -> (Graph, Tensors), seeds: u64) -> Vec<&'static str> {
    let mut tried = BTreeSet::new();
    for seed in (0..12).chain((12..seeds).step_by(sample_interval())) {
        let (graph, inputs) = layer(seed);
        let expected = evaluate(&graph, &inputs);
        let what = format!("seed {seed}");
        check_with(&graph, &firmware(), [&inputs, &expected], &what);
        let program = Program::new(graph, &firmware()).unwrap();
        let [(_, call)] = super::calls(&program)[..] else {
            panic!("{what} takes several steps")
        };
        tried.insert(call.function);
    }
    Vec::from_iter(tried)
}

#[test]
fn every_kernel_matches_the_evaluator_in_one_step() {
    let kernels = [
        "conv_8bit",
        "conv_i16",
        "depthwise_i16",
        "depthwise_u8",
        "matvec_8bit",
        "matvec_i16",
    ];
    let kernels = kernels.map(|kernel| format!("compact::mixed::{kernel}"));
    assert_eq!(check_layers(mixed_layer, 240), kernels);
}

#[test]
fn so_does_every_kernel_over_nibbles() {
    let tried = check_layers(nibble_layer, 120);
    for kernel in ["conv", "depthwise", "matvec"] {
        for path in [
            format!("compact::nibbles::{kernel}_i8"),
            format!("compact::mixed::nibbles::{kernel}_i16"),
        ] {
            assert!(tried.contains(&&*path), "{path} is not among {tried:?}");
        }
    }
}

#[test]
fn so_does_every_kernel_with_sums_of_64_bits() {
    let kernels = ["conv", "depthwise", "matvec"];
    let paths = ["nibbles::", ""]
        .map(|module| kernels.map(|kernel| format!("compact::mixed::{module}wide_{kernel}_i16")));
    assert_eq!(check_layers(wide_layer, 48), paths.as_flattened());
}

/// A product of `i16` rows, all of whose weights are `weight`, with a factor of about `2^exponent`.
fn uniform_product([rows, depth]: [usize; 2], weight: i8, bias: i64, exponent: i32) -> Graph {
    let rescale = SumRescale {
        rounding: SumRounding::Upward,
        domain: Domain::Wide,
        sum: Expr::Operand(0),
        mantissa: Expr::Operand(1),
        exponent: exponent.into(),
        zero_point: 0.into(),
        clamp: Bounds::NONE,
    };
    let text = format!(
        "%x: i16[{rows},{depth}] = input
        %w: i8[3,{depth}] = const values={:?}
        %b: i64[3] = const values=[{bias},0,-1]
        %s: i64[{rows},3] = matmul %x, %w, %b
        %m: i32[1] = const values=[32767]
        %y: i16[{rows},3] = map %s, %m {{ {} }}
        output %y",
        vec![weight; 3 * depth],
        rescale.formula()
    );
    parse(&text).unwrap()
}

/// Checks a graph on the least input, and gives its kernels.
fn check_least_input(graph: Graph) -> Vec<&'static str> {
    let (_, input) = graph.inputs()[0];
    let inputs = vec![
        Data::new(&vec![i16::MIN; graph.ty(input).count()])
            .bytes()
            .to_vec(),
    ];
    check_with(
        &graph,
        &firmware(),
        [&inputs, &evaluate(&graph, &inputs)],
        "the least input",
    );
    functions(&Program::new(graph, &firmware()).unwrap())
}

#[test]
fn no_segment_overflows() {
    for (rows, kernel) in [(1, "matvec"), (4, "conv")] {
        for depth in [512, 1016, 1017] {
            let functions = check_least_input(uniform_product([rows, depth], -128, 0, -18));
            assert_eq!(functions, [format!("compact::mixed::wide_{kernel}_i16")]);
        }
    }
}

#[test]
fn sums_of_64_bits_are_narrowed_only_if_no_input_overflows_them() {
    let with_bias = |bias| check_least_input(uniform_product([1, 2], -128, bias, -17));
    let headroom = i64::from(i32::MAX) - (256 << 15);
    assert_eq!(with_bias(headroom), ["compact::mixed::matvec_i16"]);
    assert_eq!(with_bias(headroom + 1), ["compact::mixed::wide_matvec_i16"]);
}

#[test]
fn nibbles_take_half_the_flash_unless_their_sums_are_too_large() {
    let compile = |weight: i8, bias: i32| {
        let text = format!(
            "%x: i8[1,256] = input
            %w: i8[4,256] = const values={:?}
            %b: i32[4] = const values=[0,0,{bias},0]
            %y: i8[1,4] = matmul %x, %w, %b zero_points=[3,0,0] multipliers=[[1518500250,-9]]
            output %y",
            [weight; 1024]
        );
        Program::new(parse(&text).unwrap(), &firmware()).unwrap()
    };
    let bytes = compile(8, 0).constants.len();
    assert_eq!(compile(-8, 0).constants.len(), bytes - 512);
    assert_eq!(compile(-8, -1 << 27).constants.len(), bytes);
}

/// The kernels find their rescaling by its formula, so this ties them to the importer.
#[test]
fn imported_layers_reach_the_kernels() {
    for (model, kernels) in [
        ("linear_i16_micro", &["conv_i16", "depthwise_i16"][..]),
        ("linear_u8_litert", &["conv_8bit", "depthwise_u8"]),
        ("int4_litert", &["nibbles::conv_i16"]),
        ("svdf_i8_micro", &["matvec_i16"]),
    ] {
        let graph = graph(fixture(&format!("../zoo/{model}")));
        let functions = functions(&Program::new(graph, &firmware()).unwrap());
        for kernel in kernels {
            let kernel = format!("compact::mixed::{kernel}");
            assert!(functions.contains(&&*kernel), "{model}: {functions:?}");
        }
    }
}

fn functions(program: &Program) -> Vec<&'static str> {
    let functions = program.steps.iter().filter_map(|step| match &step.action {
        Action::Kernel(call) => Some(call.function),
        _ => None,
    });
    functions.collect()
}
