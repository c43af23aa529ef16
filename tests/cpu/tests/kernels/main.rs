//! Each tuned kernel against the evaluator, on every instruction set and for a microcontroller. The
//! compiler's own calls are run directly, so a shape costs no build.

mod activations;
mod any_shape;
mod arg_extremes;
mod arithmetic;
mod attention;
mod batches;
mod calls;
mod cells;
mod chain;
mod float_layers;
mod fourier;
mod fused;
mod large_products;
mod logistic;
mod long_sums;
mod lookups;
mod malformed;
mod mixed;
mod moves;
mod narrow;
mod non_finite;
mod norms;
mod quantized_products;
mod resizes;
mod saturation;
mod shapes;
mod shared_weights;
mod short_softmax;
mod tiled_floats;
mod top_k;
mod transposed_weights;
mod trees;

use std::ops::Range;

use nnbake_codegen::descriptor::Call;
use nnbake_codegen::program::{Action, Program, Step};
use nnbake_compiler::ir::{Data, Graph, parse};
use nnbake_compiler::{Optimize, Options};
use nnbake_runtime::kernels::{Memory, Place};
use nnbake_runtime::simd::Level;
use nnbake_test_support::{PLAIN_MICROCONTROLLER, Tensors, Tolerance, evaluate, on_every_level};

/// As a float it is NaN, which shows if a byte from outside a tensor reaches a result.
const JUNK: u8 = 0xFF;

/// Checks a graph whose steps are all kernels, and returns the last call for this machine as source
/// text.
#[track_caller]
fn check(graph: &Graph, inputs: &Tensors, what: &str) -> String {
    check_against(graph, inputs, &evaluate(graph, inputs), what)
}

#[track_caller]
fn check_against(graph: &Graph, inputs: &Tensors, expected: &Tensors, what: &str) -> String {
    check_with(
        graph,
        &firmware(),
        [inputs, expected],
        &format!("{what}, compact"),
    );
    check_with(graph, &Options::default(), [inputs, expected], what)
}

/// The same for a graph of floats, with only this machine's kernels.
#[track_caller]
fn check_floats(text: &str, inputs: &[Vec<f32>]) -> String {
    let graph = parse(text).unwrap();
    let inputs = inputs
        .iter()
        .map(|input| Data::new(input).bytes().to_vec())
        .collect();
    let expected = evaluate(&graph, &inputs);
    let what: String = text.chars().take(600).collect();
    check_with(&graph, &Options::default(), [&inputs, &expected], &what)
}

/// Checks a graph with only this machine's kernels, and returns the name of each step's.
#[track_caller]
fn check_steps(text: &str, inputs: &Tensors) -> Vec<&'static str> {
    let graph = parse(text).unwrap();
    let options = Options::default();
    let what: String = text.chars().take(600).collect();
    check_with(&graph, &options, [inputs, &evaluate(&graph, inputs)], &what);
    let program = Program::new(graph, &options).unwrap();
    let calls = calls(&program);
    calls.iter().map(|(_, call)| call.function).collect()
}

/// The bytes of `count` elements, which for floats are between -1 and 1.
fn random_tensor(random: &mut fastrand::Rng, element: &str, count: usize) -> Vec<u8> {
    match element {
        "f32" => Data::new(&random_floats(random, count)).bytes().to_vec(),
        _ => (0..count).map(|_| random.u8(..)).collect(),
    }
}

/// Between -1 and 1.
fn random_floats(random: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 2.0 * random.f32() - 1.0).collect()
}

fn firmware() -> Options {
    let mut options = Options::default();
    options.target = Some(PLAIN_MICROCONTROLLER.to_owned());
    // A plan for size differs only in its chains, which have tests of their own.
    options.optimize = Some(Optimize::Speed);
    options
}

#[track_caller]
fn check_with(
    graph: &Graph,
    options: &Options,
    [inputs, expected]: [&Tensors; 2],
    what: &str,
) -> String {
    let program = Program::new(graph.clone(), options).unwrap();
    let calls = calls(&program);
    let [Place::Arena(start)] = program.output_places[..] else {
        panic!("{what} needs one computed output")
    };
    let borrowed: Vec<_> = inputs.iter().map(Vec::as_slice).collect();

    let check = |level| {
        let mut arena = first_arena(&program, inputs);
        for (step, call) in &calls {
            let mut untouched = arena.clone();
            calls::run(
                call,
                &mut Memory::new(&mut arena, &program.constants, &borrowed),
            );
            for bytes in writable(&program, step) {
                untouched[bytes.clone()].copy_from_slice(&arena[bytes]);
            }
            assert!(
                arena == untouched,
                "{what}, {level:?}: {} wrote outside its result",
                call.function
            );
        }
        let found = arena[start..][..expected[0].len()].to_vec();
        Tolerance::CONTRACT.check(graph, &vec![found], expected, &format!("{what}, {level:?}"));
    };
    if program.target.is_compact() {
        check(Level::Portable)
    } else {
        on_every_level(check)
    }
    let (_, last) = calls.last().unwrap();
    format!("{}({:?})", last.function, last.descriptor)
}

fn calls(program: &Program) -> Vec<(&Step, &Call)> {
    let calls = program.steps.iter().map(|step| match &step.action {
        Action::Kernel(call) => (step, call),
        other => panic!("a {} needs generated code", other.name()),
    });
    calls.collect()
}

/// The inputs, amid junk.
fn first_arena(program: &Program, inputs: &Tensors) -> Vec<u8> {
    let mut arena = vec![JUNK; program.arena_bytes];
    for (input, place) in inputs.iter().zip(&program.input_places) {
        if let Place::Arena(offset) = *place {
            arena[offset..][..input.len()].copy_from_slice(input);
        }
    }
    arena
}

/// The bytes that the plan gives a step: its results, its scratch, and the windows between the
/// layers of a chain.
fn writable(program: &Program, step: &Step) -> Vec<Range<usize>> {
    let results = program.graph.results(step.node);
    let runs = results.flat_map(|result| program.layout.runs(&program.graph, result));
    runs.chain(step.working_memory.clone()).collect()
}
