//! Generated loops over an input that stays in the caller's slice.

use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_runtime::kernels::Place;
use nnbake_test_support::{Tolerance, evaluate, graph, on_every_level, run};

nnbake::include_model!(mod moves = "../../fixtures/text/moves.nnb");

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/text/moves.nnb");

#[test]
fn a_transposed_input_is_copied_once() {
    let program = Program::new(graph(PATH), &Options::default()).unwrap();
    assert!(matches!(program.input_places[..], [Place::Borrowed { .. }]));
    let transposed = program.layout.locations[&program.steps[0].node.into()];
    assert!(transposed.pitches.is_some());
}

#[test]
fn the_results_are_the_evaluators() {
    let graph = graph(PATH);
    let mut model = moves::Model::boxed();
    let element = |index: usize| ((index * 37 % 101) as f32 / 50.0 - 1.0).to_le_bytes();
    let input = (0..moves::INPUTS[0].byte_len() / 4).flat_map(element);
    let inputs = vec![input.collect()];
    let expected = evaluate(&graph, &inputs);
    on_every_level(|level| {
        let found = run(&mut *model, &inputs);
        Tolerance::CONTRACT.check(&graph, &found, &expected, &format!("{level:?}"));
    });
}
