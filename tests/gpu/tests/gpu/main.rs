//! Shaders on whatever adapter there is, against the evaluator and the outputs of real runtimes.

mod adapters;
mod caches;
mod fusion;
mod interface;
mod kernels;
mod limits;
mod loops;
mod metal;
mod models;
mod operators;
mod products;
mod ranged;
mod rounding;
mod samples;
mod stack;
mod states;
mod sums;
mod tint;
mod transformers;
mod variants;

use nnbake_compiler::ir::{Data, ElementType, Graph, Scalar, parse};
use nnbake_gpu::wgpu::{Device, Queue};
use nnbake_gpu_tests::{compile, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_test_support::{Tensors, Tolerance, evaluate};

/// For `precision_loss_allowed`.
const F16_TOLERANCE: Tolerance = Tolerance {
    steps: 0.0,
    relative: 1e-2,
};

/// Checks a graph that has to run on the GPU alone.
#[track_caller]
fn check(device: &(Device, Queue), graph: &Graph, inputs: &Tensors, what: &str) -> GpuProgram {
    let program = compile(graph, &options(false));
    assert_eq!(program.warnings, [""; 0], "{what}");
    let found = run(&mut runner(&program, device), graph, inputs).unwrap();
    Tolerance::CONTRACT.check(graph, &found, &evaluate(graph, inputs), what);
    program
}

/// The same for the text of a graph, with seeded inputs.
#[track_caller]
fn check_text(device: &(Device, Queue), text: &str) -> GpuProgram {
    let graph = parse(text).unwrap();
    check(device, &graph, &noise(&graph), text)
}

fn noise(graph: &Graph) -> Tensors {
    let mut random = fastrand::Rng::with_seed(1);
    let tensor = |&(_, value): &(&str, _)| {
        let ty = graph.ty(value);
        let values = (0..ty.count()).map(|_| match ty.element {
            ElementType::F32 => Scalar::Float(random.f32() * 4.0 - 2.0),
            ElementType::I32 => Scalar::Int(random.i32(-5000..5000)),
            element => Scalar::Int(random.i32(element.range())),
        });
        Data::from_scalars(ty.element, values).bytes().to_vec()
    };
    graph.inputs().iter().map(tensor).collect()
}
