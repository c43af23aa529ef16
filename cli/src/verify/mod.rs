//! Checks the generated code and the shaders against the evaluator.

mod compare;

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use clap::Args;
use compare::{Gap, TOLERANCE, Trace};
use nnbake_codegen::lower::Program;
use nnbake_compiler::eval::evaluate;
use nnbake_compiler::ir::{Data, Graph, NodeId, Op, Value};
use nnbake_compiler::{Options, passes};

use crate::Source;
use crate::cache::{self, Harness};
use crate::device::{self, Tensors, run_on_cpu, run_on_gpu, slices};
use crate::inputs::Inputs;

/// If every layer is right and an output is this far off, the fault is in a pass and not in the rounding.
const HOPELESS: f64 = 1e-2;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    inputs: Inputs,
    /// For the noise that stands in if there is no --input
    #[arg(long, default_value = "0", conflicts_with = "input")]
    seed: u64,
}

impl Verify {
    pub fn execute(&self) -> Result<String> {
        let (mut exact, graph) = (self.source.options_here(false, false)?, self.source.graph()?);
        let inputs = self.inputs.read_or_draw(&graph, self.seed)?;
        let mut lossy = exact.clone();
        let is_lossy = std::mem::take(&mut exact.precision_loss_allowed);
        lossy.precision_loss_allowed = true;
        let (mut whole, mut halved) =
            (self.source.program(graph.clone(), &exact)?, Program::new(graph.clone(), &lossy)?);
        let (gpus, mut text) = (whole.gpu.take().zip(halved.gpu.take()), String::new());

        eprintln!("comparing each layer with the evaluator");
        let program = if is_lossy { &mut halved } else { &mut whole };
        writeln!(text, "CPU: {}", check_cpu(program, &inputs).context("on the CPU")?)?;
        if gpus.is_some() {
            writeln!(text, "GPU: {}", check_gpu(&graph, &exact, &inputs).context("on the GPU")?)?;
        }

        let mut runs =
            vec![("CPU", [run_on_cpu(&whole, &slices(&inputs))?, run_on_cpu(&halved, &slices(&inputs))?])];
        if let Some((whole, halved)) = &gpus {
            runs.push(("GPU", [run_on_gpu(whole, &slices(&inputs))?, run_on_gpu(halved, &slices(&inputs))?]));
        }
        let gaps = |found: &Tensors, expected: &Tensors| -> Vec<_> {
            let gap = |(index, (name, value)): (usize, (&str, Value))| {
                let [found, expected] = [found, expected].map(|tensors| Data::new(&tensors[index]));
                (format!("output {index} {name:?}"), Gap::between(&found, &expected, graph.ty(value)))
            };
            graph.outputs().into_iter().enumerate().map(gap).collect()
        };
        if whole.extensions.is_empty() {
            let expected = evaluate(&graph, &inputs)?.iter().map(|data| data.bytes().to_vec()).collect();
            let rounds_midway = graph.schedule().into_iter().any(|id| compare::rounds(&graph, id));
            writeln!(text, "\nagainst the evaluator on the graph as the file has it:")?;
            for (device, [found, _]) in &runs {
                for (output, gap) in gaps(found, &expected) {
                    let line = format!("{output} on the {device} is {}", gap.summary());
                    ensure!(
                        rounds_midway || !gap.exceeds(HOPELESS),
                        "each layer agrees with the evaluator, but {line}"
                    );
                    let note = if gap.exceeds(TOLERANCE) { ", so the model magnifies rounding" } else { "" };
                    writeln!(text, "  {line}{note}")?;
                }
            }
        }
        let [before, after] = [&whole, &halved].map(|program| program.constants.len());
        writeln!(
            text,
            "\nwith precision_loss_allowed, the weights take {after} bytes in place of {before}:"
        )?;
        for (device, [exact, lossy]) in &runs {
            for (output, gap) in gaps(lossy, exact) {
                writeln!(text, "  {output} on the {device} is {}", gap.summary())?;
            }
        }
        Ok(text)
    }
}

fn verdict(graph: &Graph, steps: &[NodeId], inputs: &Tensors, trace: &Trace) -> Result<String> {
    let compared = compare::layers(graph, steps, inputs, trace)?;
    let skipped = steps.iter().filter(|&&id| matches!(graph.node(id).op, Op::Extension(_))).count();
    let note =
        if skipped > 0 { format!(", and it cannot run the {skipped} of extensions") } else { String::new() };
    Ok(format!("all {compared} layers agree with the evaluator{note}"))
}

/// The code is that of any run, and each result is copied out of the arena when its step ends.
fn check_cpu(program: &mut Program, inputs: &Tensors) -> Result<String> {
    program.is_profiled = true;
    let executable = cache::executable(program, Harness::Trace, "");
    program.is_profiled = false;

    let (graph, plan) = (&program.graph, &program.plan);
    let steps = plan.steps.iter().enumerate().filter(|&(_, &id)| !plan.is_deferred(id));
    let results: Vec<_> =
        steps.flat_map(|(step, &id)| graph.results(id).map(move |value| (step, value))).collect();
    let runs = |&(step, value): &(usize, Value)| {
        plan.runs(graph, value).into_iter().map(move |run| [step, run.start, run.end])
    };
    let wanted: Vec<_> = results.iter().flat_map(runs).collect();
    let printed =
        device::output(&executable?, &[slices(inputs), vec![bytemuck::cast_slice(&wanted)]].concat(), &[])?;
    let mut rest = printed.as_slice();
    let result =
        |&(_, value): &(usize, Value)| Some((value, Data::new(rest.split_off(..graph.ty(value).bytes())?)));
    let trace = results.iter().map(result).collect::<Option<_>>().context("the model printed too little")?;
    verdict(graph, &plan.steps, inputs, &trace)
}

/// No shader spans two steps, so making each result an output changes none.
fn check_gpu(graph: &Graph, options: &Options, inputs: &Tensors) -> Result<String> {
    let mut graph = graph.clone();
    passes::prepare(&mut graph, options)?;
    let steps: Vec<_> = graph.schedule().into_iter().filter(|&id| graph.node(id).op.is_step()).collect();
    let (results, own) =
        (Vec::from_iter(steps.iter().flat_map(|&id| graph.results(id))), graph.outputs().len());
    results.iter().for_each(|&value| graph.add_output("", value));
    let gpu = Program::new(graph.clone(), options)?.gpu.context("the option `gpu` is set")?;
    let outputs = run_on_gpu(&gpu, &slices(inputs))?;
    let trace = results.into_iter().zip(outputs[own..].iter().map(|bytes| Data::new(bytes))).collect();
    verdict(&graph, &steps, inputs, &trace)
}
