//! Infinities and NaN on their way through epilogues and pools.

use nnbake_compiler::ir::{Data, parse};
use nnbake_test_support::{Tolerance, evaluate};

const INFINITY: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

/// Checks the evaluator and the kernels.
#[track_caller]
fn check(text: &str, inputs: &[&[f32]], expected: &[f32]) {
    let graph = parse(text).unwrap();
    let bytes = |floats: &[f32]| Data::new(floats).bytes().to_vec();
    let inputs = inputs.iter().map(|input| bytes(input)).collect();
    let expected = vec![bytes(expected)];
    Tolerance::CONTRACT.check(&graph, &evaluate(&graph, &inputs), &expected, text);
    super::check_against(&graph, &inputs, &expected, text);
}

#[test]
fn a_mask_in_an_epilogue_stays_infinite() {
    let text = "%x: f32[2,1] = input
        %mask: f32[2,2] = input
        %w: f32[2,1] = const values=[1, 2]
        %b: f32[2] = const values=[0, 0]
        %scores: f32[2,2] = matmul %x, %w, %b
        %y: f32[2,2] = map %scores, %mask { x0 + x1 }
        output %y";
    check(
        text,
        &[&[1.0, 3.0], &[0.0, -INFINITY, INFINITY, NAN]],
        &[1.0, -INFINITY, INFINITY, NAN],
    );
}

#[test]
fn a_layer_clamps_only_where_it_says_so() {
    let saturating = format!("clamp=[{},{}]", f32::MIN, f32::MAX);
    for weights in ["const values=[2]", "input"] {
        for (clamp, expected) in [
            ("", [INFINITY, -INFINITY, NAN, 2.0]),
            ("clamp=[0,inf]", [INFINITY, 0.0, NAN, 2.0]),
            (&saturating, [f32::MAX, f32::MIN, NAN, 2.0]),
        ] {
            let text = format!(
                "%x: f32[4,1] = input
                %w: f32[1,1] = {weights}
                %b: f32[1] = const values=[0]
                %y: f32[4,1] = matmul %x, %w, %b {clamp}
                output %y"
            );
            let inputs: [&[f32]; 2] = [&[INFINITY, -INFINITY, NAN, 1.0], &[2.0]];
            check(
                &text,
                &inputs[..1 + usize::from(weights == "input")],
                &expected,
            );
        }
    }
}

#[test]
fn a_pool_keeps_or_skips_a_nan_wherever_it_is() {
    let windows = [
        [NAN, 1.0, 2.0],
        [1.0, NAN, 2.0],
        [1.0, 2.0, NAN],
        [-INFINITY; 3],
        [1.0, INFINITY, 2.0],
        [NAN; 3],
    ];
    for (op, attribute, expected) in [
        (
            "max_pool",
            "keeps_nan=true",
            [NAN, NAN, NAN, -INFINITY, INFINITY, NAN],
        ),
        (
            "max_pool",
            "",
            [2.0, 2.0, 2.0, -INFINITY, INFINITY, -INFINITY],
        ),
        (
            "average_pool",
            "",
            [NAN, NAN, NAN, -INFINITY, INFINITY, NAN],
        ),
    ] {
        let text = format!(
            "%x: f32[6,1,3,1] = input\n%y: f32[6,1,1,1] = {op} %x window=[1,3] {attribute}\noutput %y"
        );
        check(&text, &[windows.as_flattened()], &expected);
    }
}
