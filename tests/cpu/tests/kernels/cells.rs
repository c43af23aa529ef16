//! The integer cells of recurrent layers.

use fastrand::Rng;
use nnbake_compiler::ir::parse;

use super::{check, random_tensor};

/// Checks both results of the node `%first, %second`. `inputs` are their sizes in bytes.
fn check_results(text: &str, inputs: &[usize]) {
    let mut random = Rng::with_seed(text.len() as u64);
    let input = |&bytes: &usize| random_tensor(&mut random, "u8", bytes);
    let inputs = inputs.iter().map(input).collect();
    for result in ["first", "second"] {
        let graph = parse(&format!("{text}\noutput %{result}")).unwrap();
        check(&graph, &inputs, text);
    }
}

#[test]
fn lstm_gates_with_every_kind_of_exponent() {
    for (hidden, power, exponents, options) in [
        ("i8", -12, [-17, -23], "zero=-7"),
        ("i8", -15, [-14, -21], "clip=20000"),
        ("i16", -9, [-20, -14], ""),
        ("i16", -29, [0, -1], "clip=9"),
    ] {
        let [to_cell, to_hidden] = exponents;
        let text = format!(
            "%r: i16[2,148] = input
            %x: i16[2,148] = input
            %c: i16[2,37] = input
            %first: {hidden}[2,37], %second: i16[2,37] = lstm_cell %r, %x, %c power={power} \
            multipliers=[[1073741824,{to_cell}],[2146304392,{to_hidden}]] {options}"
        );
        check_results(&text, &[592, 592, 148]);
    }
}

#[test]
fn svdf_memories_around_a_group() {
    let types = [("i8", 1), ("i16", 2)];
    for (feature, feature_bytes) in types {
        for (weight, weight_bytes) in types {
            for (len, zero) in [(1, 0), (7, -3), (8, 0), (19, 100)] {
                let text = format!(
                    "%n: {feature}[2,3] = input
                    %w: {weight}[3,{len}] = input
                    %p: {feature}[2,3,{len}] = input
                    %first: i32[2,3], %second: {feature}[2,3,{len}] = svdf_cell %n, %w, %p zero={zero}"
                );
                let sizes = [
                    6 * feature_bytes,
                    3 * len * weight_bytes,
                    6 * len * feature_bytes,
                ];
                check_results(&text, &sizes);
            }
        }
    }
}
