//! Generated Rust. These show that it changed; the tests in `tests/cpu` show that it is right.

use nnbake_codegen::emit;
use nnbake_codegen::program::Program;
use nnbake_compiler::ir::{Graph, parse};
use nnbake_compiler::{Options, import};
use nnbake_snapshot_tests::snapshot;

fn module(graph: Graph) -> String {
    emit::module(
        &Program::new(graph, &nnbake_snapshot_tests::options()).unwrap(),
        "model.weights",
    )
    .code
}

fn fixture(name: &str) -> String {
    module(
        import::read(
            format!("../../fixtures/models/{name}/model.tflite").as_ref(),
            &Options::default(),
        )
        .unwrap(),
    )
}

fn steps(module: &str) -> &str {
    &module[module.find("mod steps").unwrap()..]
}

#[test]
fn several_inputs_and_outputs() {
    snapshot!(fixture("two_heads"));
}

#[test]
fn quantized_steps() {
    snapshot!(steps(&fixture("float_io")));
}

#[test]
fn slices_and_parts_of_a_concatenation_take_no_copy() {
    let text = "%x: f32[4,2] = input
        %front: f32[2,2] = view %x strides=[2,1]
        %back: f32[2,2] = view %x strides=[2,1] offset=4
        %a: f32[2,2] = map %back { x0 * 2.0 }
        %b: f32[2,2] = map %front { x0 + 1.0 }
        %y: f32[4,2] = concat %a, %b axis=0
        output %y";
    snapshot!(steps(&module(parse(text).unwrap())));
}

#[test]
fn loops_with_broadcasting() {
    let text = r#"%a: i8[2,3,4] = input
        %b: i8[3,1] = input
        %y: i8[2,3,4] = map %a, %b { rescale(x0 - 3, 1518500250, -1) + x1 }
        %z: f32[2,3,4] = map %y { (float(x0) + 1.0) * -0.5 } name="line\nbreak */ `tick`"
        output %z"#;
    snapshot!(steps(&module(parse(text).unwrap())));
}
