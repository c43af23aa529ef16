//! Nodes that share a shader. The graphs skip the passes, which would merge their maps first.

use nnbake_compiler::ir::parse;
use nnbake_gpu::wgpu::{Device, Queue};
use nnbake_gpu_tests::{device, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_test_support::{Tolerance, evaluate};

use crate::noise;

#[track_caller]
pub fn check(device: &(Device, Queue), dispatches: usize, text: &str) -> GpuProgram {
    let graph = parse(text).unwrap();
    let program = GpuProgram::new(graph.clone(), &options(false)).unwrap();
    assert_eq!(program.warnings, [""; 0], "{text}");
    assert_eq!(program.plan.dispatches.len(), dispatches, "{text}");
    let inputs = noise(&graph);
    let found = run(&mut runner(&program, device), &graph, &inputs).unwrap();
    Tolerance::CONTRACT.check(&graph, &found, &evaluate(&graph, &inputs), text);
    program
}

#[test]
fn maps_before_and_after_a_product_with_whole_and_partial_quads() {
    let Some(device) = device() else { return };
    for [depth, outputs] in [[8, 12], [5, 7], [4, 1]] {
        let text = format!(
            "%x: f32[3,{depth}] = input\n%gate: f32[{depth}] = input
            %t: f32[{depth},{outputs}] = input\n%b: f32[{outputs}] = input
            %rows: f32[3,1] = input
            %gated: f32[3,{depth}] = map %x, %gate {{ x0 * x1 }}
            %w: f32[{outputs},{depth}] = view %t strides=[1,{outputs}]
            %sums: f32[3,{outputs}] = matmul %gated, %w, %b
            %scaled: f32[3,{outputs}] = map %rows, %sums, %b {{ x0 * x1 - x2 }}
            %flat: f32[{0}] = reshape %scaled
            %y: f32[{0}] = map %flat {{ tanh(x0) }}
            output %y",
            3 * outputs
        );
        check(&device, 1, &text);
    }
}

#[test]
fn bytes_saturate_where_they_would_have_been_stored() {
    let Some(device) = device() else { return };
    for element in ["i8", "u8"] {
        let text = format!(
            "%x: {element}[3,7] = input\n%z: {element}[3,7] = input
            %mixed: {element}[3,7] = map %x, %z {{ x0 * 3 - x1 }}
            %looked_up: {element}[3,7] = map %mixed {{ x0 / 2 + 9 }}
            %sums: {element}[3,7] = scan %looked_up axis=0 {{ x0 + x1 }}
            %y: i32[3,7] = map %sums, %z {{ x0 * 1000 + x1 }}
            output %y"
        );
        check(&device, 1, &text);
    }
}

#[test]
fn a_concatenation_is_one_dispatch_or_none_unless_it_has_too_many_parts() {
    let Some(device) = device() else { return };
    for columns in [4, 3] {
        let parts = format!(
            "%x: f32[5,{columns}] = input\n%row: f32[1,{columns}] = input
            %halved: f32[5,{columns}] = map %x {{ x0 * 0.5 }}"
        );
        let joined = |count: usize| {
            let more = ", %x".repeat(count - 2);
            let width = count * columns;
            format!("{parts}\n%joined: f32[5,{width}] = concat %halved, %row{more} axis=1")
        };
        check(&device, 1, &format!("{}\noutput %joined", joined(7)));
        check(&device, 9, &format!("{}\noutput %joined", joined(8)));

        let width = 3 * columns;
        let text = format!(
            "{}\n%y: f32[{width},5] = view %joined strides=[1,{width}]\noutput %y",
            joined(3)
        );
        check(&device, 1, &text);
        let text = format!(
            "{}\n%y: f32[1,{width}] = fold %joined axis=0 {{ x0 + x1 }}\noutput %y",
            joined(3)
        );
        check(&device, 1, &text);
    }
}

#[test]
fn a_delayed_node_still_finds_its_operands() {
    let Some(device) = device() else { return };
    let text = "%x: f32[2,6] = input
        %a: f32[2,6] = softmax %x
        %inlined: f32[2,6] = map %a { x0 * 7.0 }
        %followed: f32[2,6] = softmax %x beta=2
        %z: f32[2,6] = input
        %b: f32[2,6] = softmax %z
        %c: f32[2,6] = softmax %b beta=9
        %d: f32[2,6] = softmax %c beta=9
        %y: f32[2,6] = map %inlined, %followed, %d { x0 + x1 * x2 }
        output %y";
    check(&device, 5, text);
}

#[test]
fn what_has_to_be_stored_is() {
    let Some(device) = device() else { return };
    let scaled = "%x: f32[4,4] = input\n%a: f32[4,4] = map %x { x0 * 1.1e30 }";
    let sums = "%x: f32[4,4] = input\n%a: f32[4,1] = fold %x axis=1 { x0 + x1 }";
    let in_order = "%x: f32[4,4] = input\n%a: f32[4,1] = fold %x axis=1 in_order=true { x0 + x1 }";
    let wide = "%x: f32[4] = input\n%a: f32[4] = map %x, %x, %x, %x { x0 * x1 + x2 * x3 }";
    for (producer, reader) in [
        (scaled, "%y: f32[4,4] = softmax %a"),
        (
            scaled,
            "%y: f32[1,4] = fold %a axis=0 in_order=true { x0 + x1 }",
        ),
        (scaled, "%y: f32[4,4] = map %a { abs(x0) }\noutput %a"),
        (scaled, "%y: i32[4,4] = map %a, %x { less(x0, x1) }"),
        (in_order, "%y: f32[4,1] = map %a { x0 - 1.0 }"),
        // These read elements that another invocation computes.
        (sums, "%y: f32[4,4] = map %x, %a { x0 - x1 }"),
        (sums, "%y: f32[2] = view %a strides=[1]"),
        // Together they would have nine bindings.
        (
            wide,
            "%y: f32[4] = map %a, %x, %x, %x, %x { x0 + x1 * x2 - x3 * x4 }",
        ),
    ] {
        check(&device, 2, &format!("{producer}\n{reader}\noutput %y"));
    }
}
