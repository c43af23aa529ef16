use nnbake_compiler::Options;
use nnbake_compiler::ir::parse;
use nnbake_gpu::plan::{Plan, Stage};

use crate::GpuProgram;

fn program(text: &str, precision_loss_allowed: bool) -> GpuProgram {
    let mut options = Options::default();
    options.precision_loss_allowed = precision_loss_allowed;
    GpuProgram::new(parse(text).unwrap(), &options).unwrap()
}

/// The buffers that each dispatch binds.
fn buffers(plan: &Plan) -> Vec<Vec<usize>> {
    let dispatches = plan.dispatches.iter();
    dispatches
        .map(|dispatch| dispatch.bindings.iter().map(|b| b.buffer).collect())
        .collect()
}

#[test]
fn a_chain_of_equal_layers_has_one_shader_and_alternates_between_two_buffers() {
    let text = "%x: f32[8] = input
        %a: f32[8] = softmax %x
        %b: f32[8] = softmax %a
        %c: f32[8] = softmax %b
        output %c";
    let plan = program(text, false).plan;
    assert_eq!(plan.shaders.len(), 1);
    assert_eq!(buffers(&plan), [[1, 2], [2, 1], [1, 2]]);
}

#[test]
fn an_output_keeps_its_buffer_until_it_is_downloaded() {
    let text = "%x: f32[8] = input
        %a: f32[8] = softmax %x
        %b: f32[8] = softmax %a
        %c: f32[8] = softmax %b
        output %a
        output %c";
    assert_eq!(
        buffers(&program(text, false).plan),
        [[1, 2], [2, 1], [1, 3]]
    );
}

#[test]
fn equal_constants_are_stored_once() {
    let text = "%x: f32[4] = input
        %k: f32[4] = const values=[1, 2, 3, 4]
        %l: f32[4] = const values=[1, 2, 3, 4]
        %a: f32[4] = map %x, %k { x0 * x1 }
        %b: f32[4] = map %a, %l { x0 + x1 }
        output %b";
    assert_eq!(program(text, false).plan.weights.len(), 16);
}

#[test]
fn a_layer_on_the_cpu_gets_its_operand_through_the_host() {
    let text = "%x: f32[8] = input
        %a: f32[8] = softmax %x
        %y: i32[2] = top_k %a
        output %y";
    let program = program(text, false);
    let [Stage::Gpu { downloads, .. }, Stage::Cpu { inputs, outputs }] = &program.plan.stages[..]
    else {
        panic!("{:?}", program.plan.stages);
    };
    assert_eq!(*inputs, [downloads[0].tensor]);
    assert_eq!(*outputs, program.plan.outputs);
    assert!(program.warnings[0].contains("runs on the CPU"));
}

#[test]
fn a_state_is_transferred_only_if_the_cpu_reads_or_writes_it() {
    let transfers = |last: &str| {
        let text = format!(
            "%s: f32[2] = state values=[1, 2]
            %next: f32[2] = softmax %s
            store %next
            {last}
            output %y"
        );
        let plan = program(&text, false).plan;
        let counts = plan.stages.iter().map(|stage| match stage {
            Stage::Gpu {
                uploads, downloads, ..
            } => uploads.len() + downloads.len(),
            _ => 0,
        });
        counts.sum::<usize>()
    };
    assert_eq!(transfers("%y: f32[2] = map %s { x0 * 2.0 }"), 1);
    assert_eq!(transfers("%y: i32[1] = top_k %next"), 1);
    assert_eq!(transfers("%y: i32[1] = top_k %s"), 2);
}

#[test]
fn with_precision_loss_only_outputs_and_statistics_stay_f32() {
    let text = "%x: f32[16,16] = input
        %narrow: f32[16,16] = softmax %x
        %summed: f32[16,16] = softmax %narrow
        %sum: f32[16,1] = fold %summed axis=1 { x0 + x1 }
        %square: f32[16,1] = map %sum { x0 * x0 }
        %centered: f32[16,16] = map %summed, %square { x0 - x1 }
        %y: f32[16,16] = softmax %centered
        output %y";
    let program = program(text, true);
    let f16_tensors = super::Precision::lossy(&program.graph, &program.partition).f16_tensors;
    let name = |value: &nnbake_compiler::ir::Value| &program.graph.node(value.node).name;
    let mut names: Vec<_> = f16_tensors.iter().map(name).collect();
    names.sort();
    assert_eq!(names, ["centered", "narrow"]);
    assert_eq!(
        program.plan.buffers[buffers(&program.plan)[0][0]].bytes,
        1024
    );
    assert!(program.plan.shaders[0].contains("output: array<atomic<u32>, 128>"));
}
