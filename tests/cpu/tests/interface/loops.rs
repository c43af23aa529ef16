//! The code of loops and branches. `models/control.rs` checks their results.

use nnbake::Error;
use nnbake_codegen::emit;
use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::Options;
use nnbake_compiler::ir::parse;
use nnbake_test_support::repository;

nnbake::include_model!(mod keras = "../../fixtures/models/sequences_flex/model.tflite");
nnbake::include_model!(mod rates = "../../fixtures/ports/invalid_branch.onnx");

fn compile(text: &str) -> Program {
    Program::new(parse(text).unwrap(), &Options::default()).unwrap()
}

fn code(program: &Program) -> String {
    emit::module(program, "weights").code
}

#[test]
fn a_counted_loop_gives_run_no_result() {
    let mut model = keras::Model::new();
    let outputs: &[f32; 18] = model.run(&[0.5; 18]);
    assert!(outputs.iter().all(|output| output.abs() < 1.0));
}

#[test]
fn a_branch_that_does_not_fit_fails_only_if_it_is_taken() {
    let mut model = rates::Model::new();
    assert_eq!(model.run(&[1.0; 6], &[16_000]), Ok(&[6.0]));
    let Err(Error::Operator { reason, .. }) = model.run(&[1.0; 6], &[8000]) else {
        panic!("the branch ran")
    };
    assert!(reason.contains("MatMul"), "{reason}");
}

#[test]
fn the_code_of_a_recurrent_layer_does_not_grow_with_its_steps() {
    let path = repository().join("fixtures/onnx/sequence_lengths/model.onnx");
    let functions = |steps| {
        let mut options = Options::default();
        options.set_input_shapes(&[vec![steps, 4, 2], vec![4]]);
        let graph = nnbake_compiler::import::read(&path, &options).unwrap();
        code(&Program::new(graph, &options).unwrap())
            .matches("fn ")
            .count()
    };
    assert_eq!(functions(1000), functions(16_000));
}

#[test]
fn a_loop_that_slices_and_assigns_by_its_iteration_stays_a_loop() {
    let graph =
        nnbake_test_support::graph(repository().join("fixtures/onnx/indexed_loop/model.onnx"));
    let program = Program::new(graph, &Options::default()).unwrap();
    let loops = program
        .steps
        .iter()
        .filter(|step| step.action.name() == "for");
    assert_eq!(loops.count(), 1);
    assert!(program.steps.len() <= 3);
}

#[test]
fn steps_with_the_same_code_share_a_function() {
    let functions = |layers: usize| {
        let mut text = "%x0: f32[6] = input\noutput %x0\n".to_owned();
        for layer in 0..layers {
            let next = layer + 1;
            text +=
                &format!("%x{next}: f32[6] = map %x{layer} {{ x0 * x0 - 0.5 }}\noutput %x{next}\n");
        }
        code(&compile(&text)).matches("fn map_").count()
    };
    assert_eq!(functions(50), functions(3));
}

#[test]
fn a_state_that_a_loop_updates_is_never_copied() {
    let program = compile(
        "%rows: f32[4,100] = input
        %first: i32[1] = input
        %cache: f32[1000,100] = state values=[VALUES]
        %next: f32[1000,100], %end: i32[1] = loop %cache, %first, %rows count=4 carried=2 scanned=1
            %old: f32[1000,100] = input
            %index: i32[1] = input
            %row: f32[1,100] = input
            %new: f32[1000,100] = update_slice %old, %row, %index axis=0
            %following: i32[1] = map %index { x0 + 1 }
            output %new
            output %following
        end
        %last: f32[100] = view %next strides=[1] offset=99900
        store %next
        output %last"
            .replace("VALUES", &["0"; 100_000].join(","))
            .as_str(),
    );
    assert!(program.arena_bytes < 410_000, "{}", program.arena_bytes);
    assert!(program.state.as_ref().unwrap().store.is_empty());
    let Action::Loop(repeated) = &program.steps[0].action else {
        panic!("the first step is a {}", program.steps[0].action.name())
    };
    // Only the index moves.
    assert!(repeated.before.len() <= 1 && repeated.body.moves.len() <= 1);
}
