//! Weights that each layer transposes for itself, as ONNX's `MatMul` does, are still stored once.

use std::fmt::Write;

use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::ir::parse;

const SIDE: usize = 128;

#[test]
fn with_biases_and_factors_of_their_own_and_under_two_names() {
    let mut random = fastrand::Rng::with_seed(0);
    let weights: Vec<i8> = (0..SIDE * SIDE).map(|_| random.i8(..)).collect();
    let scaling = "zero_points=[5,0,5] multipliers=[[1500000000,-10]]";
    for (element, bias, attributes, factor, size) in [
        ("f32", "f32", "", "x0 * 0.3", 4),
        ("i8", "i32", scaling, "x0", 1),
    ] {
        let mut text = format!(
            "%w0: {element}[{SIDE},{SIDE}] = const values={weights:?}
            %w1: {element}[{SIDE},{SIDE}] = const values={weights:?}
            %x0: {element}[8,{SIDE}] = input\n"
        );
        for layer in 0..6 {
            let name = layer % 2;
            let next = layer + 1;
            let biases = [layer; SIDE];
            writeln!(
                text,
                "%t{layer}: {element}[{SIDE},{SIDE}] = view %w{name} strides=[1,{SIDE}]
                %b{layer}: {bias}[{SIDE}] = const values={biases:?}
                %y{layer}: {element}[8,{SIDE}] = matmul %x{layer}, %t{layer}, %b{layer} {attributes}
                %x{next}: {element}[8,{SIDE}] = map %y{layer} {{ {factor} }}"
            )
            .unwrap();
        }
        let graph = parse(&(text + "output %x6")).unwrap();
        for options in [Options::default(), super::firmware()] {
            let stored = Program::new(graph.clone(), &options)
                .unwrap()
                .constants
                .len();
            assert!(stored < 2 * size * weights.len(), "{element}: {stored}");
        }
    }
}
