//! Generated loops that write an image straight into the border of the convolution that reads it.

use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::Options;
use nnbake_test_support::{Tolerance, evaluate, graph, on_every_level, run};

nnbake::include_model!(mod borders = "../../fixtures/text/borders.nnb");

const PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../fixtures/text/borders.nnb"
);

#[test]
fn each_loop_writes_into_a_border() {
    let Program { steps, layout, .. } = Program::new(graph(PATH), &Options::default()).unwrap();
    let loops = steps
        .iter()
        .filter(|step| matches!(step.action, Action::Loops(_)));
    let is_inside = loops.map(|step| layout.locations[&step.node.into()].pitches.is_some());
    assert_eq!(is_inside.collect::<Vec<_>>(), [true; 4]);
}

#[test]
fn the_results_are_the_evaluators() {
    let graph = graph(PATH);
    let mut model = borders::Model::boxed();
    let element = |index: usize| ((index * 37 % 101) as f32 / 50.0 - 1.0).to_le_bytes();
    let filled = |input: &nnbake::TensorInfo| (0..input.byte_len() / 4).flat_map(element).collect();
    let inputs = borders::INPUTS.iter().map(filled).collect();
    let expected = evaluate(&graph, &inputs);
    on_every_level(|level| {
        Tolerance::CONTRACT.check(
            &graph,
            &run(&mut *model, &inputs),
            &expected,
            &format!("{level:?}"),
        );
    });
}
