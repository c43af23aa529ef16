//! Embeddings that are both gathered and multiplied.

use std::path::Path;

use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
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
