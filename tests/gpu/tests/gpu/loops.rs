//! Counted loops, whose dispatches are in the plan once.

use nnbake::WaitType;
use nnbake::wgpu31::Interop;
use nnbake_compiler::import;
use nnbake_compiler::ir::{Graph, parse};
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_test_support::{Tolerance, evaluate};
use serde_json::Value as Json;

use crate::{F16_TOLERANCE, check_text, noise, ranged};

nnbake::include_model!(mod sums = "../../fixtures/gpu/sums.nnb", gpu = true);

/// A recurrent layer between two others. `count` may be a formula.
pub fn recurrence(count: &str, batch: &str, is_reversed: bool) -> String {
    format!(
        "%x: f32[{count},{batch},3] = input
        %h: f32[{batch},3] = input
        %scaled: f32[{count},{batch},3] = softmax %x
        %last: f32[{batch},3], %all: f32[{count},{batch},3] \
            = loop %h, %scaled count={count} reversed={is_reversed} carried=1 scanned=1
            %h: f32[{batch},3] = input
            %x: f32[{batch},3] = input
            %w: f32[3,3] = const values=[0.5,-0.25,0.125,0.25,0.5,-0.5,-0.125,0.25,0.5]
            %b: f32[3] = const values=[0.25,0,-0.25]
            %product: f32[{batch},3] = matmul %h, %w, %b
            %next: f32[{batch},3] = map %product, %x {{ x0 * 0.75 + x1 }}
            output %next
            output %next
        end
        %y: f32[{count},{batch},3] = softmax %all
        output %last
        output %y"
    )
}

fn recurrence_of(count: usize) -> Graph {
    parse(&recurrence(&count.to_string(), "1", false)).unwrap()
}

#[test]
fn slices_of_any_size_are_scanned_and_stacked_in_either_order() {
    let Some(device) = device() else { return };
    // Within a word, across words, in whole words and in whole quads.
    for (len, is_reversed) in [(1, false), (7, true), (12, false), (16, true), (259, false)] {
        let text = format!(
            "%x: i8[11,{len}] = input
            %first: i8[{len}] = input
            %last: i8[{len}], %all: i8[11,{len}], %old: i8[11,{len}] \
                = loop %first, %x count=11 reversed={is_reversed} carried=1 scanned=1
                %old: i8[{len}] = input
                %x: i8[{len}] = input
                %next: i8[{len}] = map %old, %x {{ x1 - max(min(x0, 40), -40) }}
                output %next
                output %next
                output %old
            end
            output %last
            output %all
            output %old"
        );
        assert_eq!(check_text(&device, &text).plan.loops.len(), 1);
    }
}

#[test]
fn carried_values_may_swap_stay_or_come_from_outside() {
    let Some(device) = device() else { return };
    let text = "%a: i32[5] = input
        %b: i32[5] = input
        %k: i32[5] = input
        %p: i32[5], %q: i32[5], %r: i32[5], %s: i32[5], %t: i32[5] \
            = loop %a, %b, %a, %b, %a, %k count=11 carried=5 scanned=0
            %p: i32[5] = input
            %q: i32[5] = input
            %r: i32[5] = input
            %s: i32[5] = input
            %t: i32[5] = input
            %k: i32[5] = input
            %sum: i32[5] = map %r, %p, %s, %t { x0 + x1 + x2 - x3 }
            output %q
            output %p
            output %sum
            output %k
            output %t
        end
        output %p
        output %q
        output %r
        output %s
        output %t
        output %a";
    assert_eq!(check_text(&device, text).plan.loops.len(), 1);
    // The passes take some of those out of the loop.
    let graph = parse(text).unwrap();
    let program = GpuProgram::new(graph.clone(), &options(false)).unwrap();
    let inputs = noise(&graph);
    let found = run(&mut runner(&program, &device), &graph, &inputs).unwrap();
    assert_eq!(found, evaluate(&graph, &inputs));
}

#[test]
fn loops_nest() {
    let Some(device) = device() else { return };
    let text = "%x: i32[3,9,2] = input
        %first: i32[2] = input
        %last: i32[2], %all: i32[3,9,2] = loop %first, %x count=3 carried=1 scanned=1
            %sum: i32[2] = input
            %rows: i32[9,2] = input
            %doubled: i32[2] = map %sum { x0 * 2 }
            %end: i32[2], %sums: i32[9,2] = loop %sum, %rows count=9 reversed=true carried=1 scanned=1
                %sum: i32[2] = input
                %row: i32[2] = input
                %next: i32[2] = map %sum, %row { x1 - x0 }
                output %next
                output %next
            end
            %next: i32[2] = map %end, %doubled { x0 + x1 }
            output %next
            output %sums
        end
        output %last
        output %all";
    assert_eq!(check_text(&device, text).plan.loops.len(), 2);
}

#[test]
fn a_count_and_a_batch_follow_their_ranges() {
    let Some(device) = device() else { return };
    let ranges = "range name=\"n\" sizes=[1,12]\nrange name=\"b\" sizes=[1,5]\n";
    let text = format!("{ranges}{}", recurrence("{n}", "{b}", true));
    let program = ranged::check(&device, &parse(&text).unwrap(), "the loop");
    assert_eq!(program.warnings, [""; 0]);
}

#[test]
fn a_gpu_model_queues_loops_of_different_counts() {
    let Some((device, queue)) = device() else {
        return;
    };
    let mut model = sums::GpuModel::with_device(&device, &queue).unwrap();
    model.set_wait_type(WaitType::DoNotWait).unwrap();
    for count in [300, 1, 3] {
        let numbers = Vec::from_iter((0..count).map(|index| index as f32));
        let dimensions = sums::Dimensions { count };
        drop(model.submit(dimensions, &numbers).unwrap());
        let mut on_cpu = sums::Model::boxed();
        assert_eq!(
            model.outputs().unwrap(),
            on_cpu.run(dimensions, &numbers).unwrap()
        );
    }
}

#[test]
fn what_a_loop_copies_stays_f32() {
    let Some(device) = device() else { return };
    let graph = recurrence_of(20);
    let inputs = noise(&graph);
    let program = compile(&graph, &options(true));
    let found = run(&mut runner(&program, &device), &graph, &inputs).unwrap();
    F16_TOLERANCE.check(&graph, &found, &evaluate(&graph, &inputs), "the loop");
}

#[test]
fn an_index_is_checked_in_each_iteration() {
    let Some(device) = device() else { return };
    let text = r#"%indices: i32[10] = input
        %all: i32[10] = loop %indices count=10 carried=0 scanned=1
            %index: i32[] = input
            %checked: i32[] = check %index name="lookup"
            output %checked
        end
        output %all"#;
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(false));
    assert_eq!(program.plan.loops.len(), 1);
    let mut runner = runner(&program, &device);
    let mut indices = [3_i32; 10];
    indices[4] = -1;
    let error = run(
        &mut runner,
        &graph,
        &[bytemuck::bytes_of(&indices).to_vec()],
    );
    assert!(error.unwrap_err().to_string().contains("lookup"));
    let inputs = vec![bytemuck::bytes_of(&[3_i32; 10]).to_vec()];
    let found = run(&mut runner, &graph, &inputs).unwrap();
    Tolerance::CONTRACT.check(&graph, &found, &inputs, "the indices");
}

#[test]
fn the_plan_does_not_grow_with_the_count_but_a_manifest_does() {
    let [short, long, too_long] =
        [10, 16_000, 100_000].map(|count| compile(&recurrence_of(count), &options(false)));
    assert_eq!(long.warnings, [""; 0]);
    assert_eq!(short.plan.dispatches.len(), long.plan.dispatches.len());
    assert_eq!(short.plan.shaders.len(), long.plan.shaders.len());

    let manifest: Json = serde_json::from_str(&short.manifest("short").unwrap()).unwrap();
    let in_body = short.plan.loops[0].dispatches.len();
    assert_eq!(in_body, 3);
    assert_eq!(
        manifest["dispatches"].as_array().unwrap().len(),
        short.plan.dispatches.len() + 9 * in_body
    );
    let refusal = too_long.manifest("long").unwrap_err().to_string();
    assert!(refusal.contains("its loops take more than"), "{refusal}");
}

#[test]
fn a_loop_is_unrolled_if_it_is_short_or_that_removes_an_obstacle() {
    assert!(
        compile(&recurrence_of(8), &options(false))
            .plan
            .loops
            .is_empty()
    );
    let text = "%x: i32[1] = input
        %rows: f32[9,2] = const values=[1,2,4,3,5,6,8,7,9,10,12,11,13,14,16,15,17,18]
        %y: i32[1] = loop %x, %rows count=9 carried=1 scanned=1
            %sum: i32[1] = input
            %row: f32[2] = input
            %best: i32[1] = top_k %row
            %next: i32[1] = map %sum, %best { x0 + x1 }
            output %next
        end
        output %y";
    let program = compile(&parse(text).unwrap(), &options(false));
    assert!(program.manifest("folded").is_ok());
}

#[test]
fn a_loop_of_too_many_steps_stays_on_the_cpu() {
    let program = compile(&recurrence_of(1 << 19), &options(false));
    assert!(
        program.warnings[0].contains("steps in all"),
        "{:?}",
        program.warnings
    );
}

/// A loop that scans nothing, so that no axis bounds its count.
fn repetition(count: &str) -> Graph {
    let text = format!(
        "nnb 1
        range name=\"a\" sizes=[1,20]
        %x: f32[{{a}}] = input
        %y: f32[{{a}}] = loop %x count={{{count}}} carried=1 scanned=0
            %x: f32[{{a}}] = input
            %next: f32[{{a}}] = map %x {{ x0 + 1.0 }}
            output %next
        end
        output %y"
    );
    import::import(text.as_bytes(), &options(false)).unwrap()
}

#[test]
fn a_count_is_bounded_at_the_least_size_of_its_range_too() {
    let falling = compile(&repetition("(20 - a) * 100000 + 9"), &options(false));
    assert!(falling.warnings.concat().contains("steps in all"));

    let negative = compile(&repetition("a - 5"), &options(false)).graph;
    assert!(negative.at_sizes(&[5]).is_ok());
    let refusal = negative.at_sizes(&[4]).err().unwrap().to_string();
    assert!(refusal.contains("a - 5 must be at least 0"), "{refusal}");
}
