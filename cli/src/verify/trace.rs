//! Runs a model on a device, and records the result of each step.

use anyhow::{Context, Result};
use nnbake_codegen::prepare_for_shaders;
use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::ir::{Data, Graph, Op};

use super::layers::Trace;
use crate::cache::harness::Call;
use crate::cache::{self, Harness, harness};
use crate::device::run_on_gpu;
use crate::inputs::Inputs;

/// The code is that of any run, and each result is copied out of the arena when its step ends.
/// The program is profiled, and `graph` is its graph at the sizes of the inputs.
pub fn on_cpu(program: &Program, graph: &Graph, inputs: &Inputs) -> Result<Trace> {
    let executable = cache::executable(program, Harness::Trace, "")?;
    let mut values = Vec::new();
    let mut requests = Vec::new();
    for (index, step) in program.steps.iter().enumerate() {
        // Its rows may lie as far apart as at its greatest size, so it is checked with its readers.
        let is_border = matches!(graph.node(step.node).op, Op::Border { .. });
        if is_border && program.graph.has_ranged_port(step.node) {
            continue;
        }
        for value in graph.results(step.node) {
            values.push(value);
            for bytes in program.layout.runs(graph, value) {
                requests.extend([index, bytes.start, bytes.end]);
            }
        }
    }
    let call = Call::new(&program.graph, inputs, 1);
    let printed = harness::run(&executable, &call, bytemuck::cast_slice(&requests), &[])?;

    let noisy_steps = program.steps.iter().filter(|step| step.is_noisy);
    let mut trace = Trace {
        steps: program
            .steps
            .iter()
            .map(|step| step.nodes().collect())
            .collect(),
        noisy: noisy_steps
            .map(|step| step.main_node(&program.graph))
            .collect(),
        ..Trace::default()
    };
    let mut rest = printed.as_slice();
    for value in values {
        let bytes = rest
            .split_off(..graph.ty(value).bytes())
            .context("the model printed too little")?;
        trace.results.insert(value, Data::new(bytes));
    }
    Ok(trace)
}

/// Makes each result an output, so that no layer is fused with another. Returns the graph that the
/// trace refers to.
pub fn on_gpu(imported: &Graph, options: &Options, inputs: &Inputs) -> Result<(Graph, Trace)> {
    let mut graph = imported.clone();
    prepare_for_shaders(&mut graph, options)?;
    let mut steps = graph.schedule();
    // What follows a measured size runs on the CPU, where it has been checked.
    let measured = graph.from_measures_on();
    steps.retain(|id| graph.node(*id).op.is_step() && !measured.contains(id));
    let values: Vec<_> = steps.iter().flat_map(|&id| graph.results(id)).collect();
    let own_outputs = graph.outputs().len();
    for &value in &values {
        graph.add_output("", value);
    }

    let program = Program::new(graph.clone(), options)?;
    let mut gpu = program.gpu.context("the option `gpu` is set")?;
    let outputs = run_on_gpu(&mut gpu, inputs, 1)?;
    let results = outputs[own_outputs..].iter().map(|bytes| Data::new(bytes));
    let trace = Trace {
        steps: steps.into_iter().map(|id| vec![id]).collect(),
        results: values.into_iter().zip(results).collect(),
        shaders: gpu.program.layers.keys().copied().collect(),
        ..Trace::default()
    };
    if graph.takes_sizes() {
        graph = inputs.sizes.fix(&graph)?.into_owned();
    }
    Ok((graph, trace))
}
