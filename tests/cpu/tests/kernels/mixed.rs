//! A microcontroller's tuned layers over `u8` and `i16`.

use std::collections::BTreeSet;

use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::formulas::{SumRescale, SumRounding};
use nnbake_compiler::ir::{Bounds, Data, Domain, Expr, parse};
use nnbake_test_support::{evaluate, fixture, graph, mixed_layer};

use super::shapes::sample_interval;
use super::{check_with, firmware};

#[test]
fn every_kernel_matches_the_evaluator_in_one_step() {
    let mut tried = BTreeSet::new();
    for seed in (0..6).chain((6..240).step_by(sample_interval())) {
        let (graph, inputs) = mixed_layer(seed);
        let expected = evaluate(&graph, &inputs);
        let what = format!("seed {seed}");
        check_with(&graph, &firmware(), [&inputs, &expected], &what);
        let program = Program::new(graph, &firmware()).unwrap();
        let [(_, call)] = super::calls(&program)[..] else {
            panic!("{what} takes several steps")
        };
        tried.insert(call.function);
    }
    let kernels = [
        "conv_8bit",
        "conv_i16",
        "depthwise_i16",
        "depthwise_u8",
        "matvec_8bit",
        "matvec_i16",
    ];
    let kernels = kernels.map(|kernel| format!("compact::mixed::{kernel}"));
    assert_eq!(Vec::from_iter(tried), kernels);
}

#[test]
fn sums_of_64_bits_are_narrowed_only_if_no_input_overflows_them() {
    let rescale = SumRescale {
        rounding: SumRounding::Upward,
        domain: Domain::Wide,
        sum: Expr::Operand(0),
        mantissa: Expr::Operand(1),
        exponent: (-17).into(),
        zero_point: 0.into(),
        clamp: Bounds::NONE,
    };
    let with_bias = |bias: i64| {
        let text = format!(
            "%x: i16[1,2] = input
            %w: i8[1,2] = const values=[-128,-128]
            %b: i64[1] = const values=[{bias}]
            %s: i64[1,1] = matmul %x, %w, %b
            %m: i32[1] = const values=[32767]
            %y: i16[1,1] = map %s, %m {{ {} }}
            output %y",
            rescale.formula()
        );
        parse(&text).unwrap()
    };
    let headroom = i64::from(i32::MAX) - (256 << 15);
    let graph = with_bias(headroom);
    let inputs = vec![Data::new(&[i16::MIN; 2]).bytes().to_vec()];
    let expected = evaluate(&graph, &inputs);
    check_with(&graph, &firmware(), [&inputs, &expected], "the limit");
    let program = Program::new(with_bias(headroom + 1), &firmware()).unwrap();
    assert_eq!(functions(&program), ["compact::direct_i8_i64"]);
}

/// The kernels find their rescaling by its formula, so this ties them to the importer.
#[test]
fn imported_layers_reach_the_kernels() {
    for (model, kernels) in [
        ("linear_i16_micro", &["conv_i16", "depthwise_i16"][..]),
        ("linear_u8_litert", &["conv_8bit", "depthwise_u8"]),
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
