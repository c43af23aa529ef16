//! Embeddings that are both gathered and multiplied.

use std::path::Path;

use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::ir::parse;
use nnbake_test_support::{Compiled, Tolerance, check_each, evaluate, graph, on_every_level, run};

use crate::compiled::tied::MODELS;

#[test]
fn both_readers_agree_with_the_evaluator() {
    check_each(MODELS, |Compiled { path, instantiate }| {
        let graph = graph(path);
        // An index outside the table is clamped.
        for ids in [[0_i32, 17, 149], [-5, 144, 150]] {
            let inputs = vec![ids.map(i32::to_le_bytes).concat()];
            let expected = evaluate(&graph, &inputs);
            on_every_level(|level| {
                let found = run(&mut *instantiate(), &inputs);
                Tolerance::CONTRACT.check(&graph, &found, &expected, &format!("{path}, {level:?}"));
            });
        }
    });
}

#[test]
fn the_table_is_stored_once_and_as_narrow_as_in_the_file() {
    const WEIGHTS: usize = 150 * 61;
    /// Scales, biases, offsets and spare lanes. A second table would take more.
    const OTHER_BYTES: usize = 4500;

    check_each(MODELS, |Compiled { path, .. }| {
        let name = Path::new(path).file_name().unwrap().to_str().unwrap();
        let bits: usize = name.split_once('_').unwrap().0.parse().unwrap();
        let bytes = Program::new(graph(path), &Options::default())
            .unwrap()
            .constants
            .len();
        assert!(bytes <= WEIGHTS * bits / 8 + OTHER_BYTES, "{name}: {bytes}");
    });
}

#[test]
fn a_table_is_stored_once_if_its_product_narrows_it() {
    const WEIGHTS: usize = 512 * 128;

    let halves = Vec::from_iter((0..WEIGHTS).map(|index| (index % 251) as f32 / 64.0));
    let text = format!(
        "%id: i32[1,1] = input
        %table: f32[512,128] = const values={halves:?}
        %bias: f32[512] = const values={:?}
        %row: f32[1,128] = map %table, %id {{ pick(x0, 0, x1) }}
        %scores: f32[1,512] = matmul %row, %table, %bias
        output %scores",
        [0; 512]
    );
    let graph = parse(&text).unwrap();
    let program = Program::new(graph, &Options::default()).unwrap();
    assert!(program.constants.len() < 3 * WEIGHTS);
}
