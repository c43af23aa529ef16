//! Checks the generated code and the shaders against the evaluator.

mod gap;
mod layers;
mod rounding;

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use clap::Args;
use gap::{Gap, HOPELESS, TOLERANCE};
use layers::{Outcome, Trace};
use nnbake_codegen::legalize::MAP_LIMITS;
use nnbake_codegen::program::{Program, Step};
use nnbake_compiler::eval::evaluate_next;
use nnbake_compiler::ir::{Data, Graph, Value};
use nnbake_compiler::{Options, passes};

use crate::Source;
use crate::cache::{self, Harness};
use crate::device::{self, Tensors, run_on_cpu, run_on_gpu, slices};
use crate::inputs::Inputs;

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
        let (options, graph) = (
            self.source.options_here(false, false)?,
            self.source.graph()?,
        );
        let inputs = self.inputs.read_or_draw(&graph, self.seed)?;
        self.report(&graph, options, &inputs)
            .map_err(|error| self.inputs.explain(error))
    }

    fn report(&self, graph: &Graph, mut exact: Options, inputs: &Tensors) -> Result<String> {
        let mut lossy = exact.clone();
        let is_lossy = std::mem::take(&mut exact.precision_loss_allowed);
        lossy.precision_loss_allowed = true;
        let (mut whole, mut halved) = (
            self.source.program(graph.clone(), &exact)?,
            Program::new(graph.clone(), &lossy)?,
        );
        let gpus = whole
            .gpu
            .take()
            .zip(halved.gpu.take())
            .filter(|(it, _)| !it.program.layers.is_empty());
        // A first run multiplies much of a model by a state of zeros.
        let (runs, mut text) = (if graph.states().is_empty() { 1 } else { 2 }, String::new());
        let when = |run: usize| {
            if runs > 1 {
                [" in the first run", " in the second run"][run]
            } else {
                ""
            }
        };

        eprintln!("comparing each layer with the evaluator");
        let checked = check_cpu(if is_lossy { &mut halved } else { &mut whole }, inputs)
            .context("on the CPU")?;
        writeln!(text, "CPU{}: {}", when(0), verdict(&checked.outcomes))?;
        let on_cpu = |program| run_on_cpu(program, &slices(inputs), runs);
        let mut devices = vec![("CPU", checked, [on_cpu(&whole)?, on_cpu(&halved)?])];
        if let Some((whole, halved)) = &gpus {
            let checked = check_gpu(graph, &exact, inputs).context("on the GPU")?;
            writeln!(text, "GPU{}: {}", when(0), verdict(&checked.outcomes))?;
            let on_gpu = |gpu| run_on_gpu(gpu, &slices(inputs), runs);
            devices.push(("GPU", checked, [on_gpu(whole)?, on_gpu(halved)?]));
        } else if exact.gpu {
            writeln!(
                text,
                "GPU: no layer runs there, and `inspect --gpu` says why"
            )?;
        }

        let outputs = graph.outputs();
        let gaps = |device: &str, found: &Tensors, expected: &Tensors| -> Vec<_> {
            let gap = |(at, (found, expected)): (usize, (&Vec<u8>, &Vec<u8>))| {
                let (run, index) = (at / outputs.len(), at % outputs.len());
                let (name, value) = outputs[index];
                let gap = Gap::between(&Data::new(found), &Data::new(expected), graph.ty(value));
                (
                    format!(
                        "output {index} {name:?} on the {device}{} is {}",
                        when(run),
                        gap.summary()
                    ),
                    index,
                    gap,
                )
            };
            found.iter().zip(expected).enumerate().map(gap).collect()
        };
        if whole.extensions.is_empty() {
            let (fragile, mut expected, mut state) =
                (rounding::fragile(graph, runs), Tensors::new(), Vec::new());
            for _ in 0..runs {
                expected.extend(
                    evaluate_next(graph, inputs, &mut state)?
                        .iter()
                        .map(|data| data.bytes().to_vec()),
                );
            }
            writeln!(
                text,
                "\nagainst the evaluator on the graph as the file has it:"
            )?;
            for (device, checked, [found, _]) in &devices {
                for (line, index, gap) in gaps(device, found, &expected) {
                    let is_excused =
                        checked.excused_outputs[index] || fragile.contains(&outputs[index].1);
                    ensure!(
                        is_excused || !gap.exceeds(HOPELESS),
                        "each layer agrees with the evaluator{}, but {line}",
                        when(0)
                    );
                    let note = if gap.exceeds(TOLERANCE) {
                        ", so the model magnifies rounding"
                    } else {
                        ""
                    };
                    writeln!(text, "  {line}{note}")?;
                }
            }
        }
        let [before, after] = [&whole, &halved].map(|program| program.constants.len());
        writeln!(
            text,
            "\nwith precision_loss_allowed, the weights take {after} bytes in place of {before}:"
        )?;
        for (device, _, [exact, lossy]) in &devices {
            for (line, ..) in gaps(device, lossy, exact) {
                writeln!(text, "  {line}")?;
            }
        }
        Ok(text)
    }
}

/// What the comparison of a device's layers showed.
struct Checked {
    outcomes: Vec<Outcome>,
    excused_outputs: Vec<bool>,
}

fn verdict(layers: &[Outcome]) -> String {
    let count = |wanted: &[Outcome]| layers.iter().filter(|it| wanted.contains(it)).count();
    let agreeing = count(&[Outcome::Agrees, Outcome::Magnifies]);
    let all = if agreeing == layers.len() { "all " } else { "" };
    let mut text = format!("{all}{agreeing} layers agree with the evaluator");
    if let count @ 1.. = count(&[Outcome::Unspecified]) {
        text += &format!(
            ", and {count} cannot be compared in full, since they meet an infinity or a NaN"
        );
    }
    if let count @ 1.. = count(&[Outcome::Extension]) {
        text += &format!(", and it cannot run the {count} of extensions");
    }
    text
}

/// The code is that of any run, and each result is copied out of the arena when its step ends.
fn check_cpu(program: &mut Program, inputs: &Tensors) -> Result<Checked> {
    program.is_profiled = true;
    let executable = cache::executable(program, Harness::Trace, "");
    program.is_profiled = false;

    let graph = &program.graph;
    let results_of =
        |(index, step): (usize, &Step)| graph.results(step.node).map(move |value| (index, value));
    let results: Vec<_> = program
        .steps
        .iter()
        .enumerate()
        .flat_map(results_of)
        .collect();
    let runs = |&(step, value): &(usize, Value)| {
        program
            .layout
            .runs(graph, value)
            .into_iter()
            .map(move |run| [step, run.start, run.end])
    };
    let wanted: Vec<_> = results.iter().flat_map(runs).collect();
    let printed = device::output(
        &executable?,
        &[slices(inputs), vec![bytemuck::cast_slice(&wanted)]].concat(),
        &[],
    )?;
    let mut rest = printed.as_slice();
    let result = |&(_, value): &(usize, Value)| {
        Some((value, Data::new(rest.split_off(..graph.ty(value).bytes())?)))
    };
    let noisy = program.steps.iter().filter(|step| step.is_noisy);
    let trace = Trace {
        steps: program
            .steps
            .iter()
            .map(|step| step.nodes().collect())
            .collect(),
        results: results
            .iter()
            .map(result)
            .collect::<Option<_>>()
            .context("the model printed too little")?,
        noisy: noisy.map(Step::first_node).collect(),
        ..Trace::default()
    };
    let outcomes = layers::check(graph, inputs, &trace)?;
    Ok(Checked {
        excused_outputs: layers::excused_outputs(graph, &trace.steps, &outcomes),
        outcomes,
    })
}

/// No shader spans two steps, so making each result an output changes none.
fn check_gpu(graph: &Graph, options: &Options, inputs: &Tensors) -> Result<Checked> {
    let mut graph = graph.clone();
    passes::prepare(&mut graph, options, MAP_LIMITS)?;
    let steps: Vec<_> = graph
        .schedule()
        .into_iter()
        .filter(|&id| graph.node(id).op.is_step())
        .collect();
    let (results, own) = (
        Vec::from_iter(steps.iter().flat_map(|&id| graph.results(id))),
        graph.outputs().len(),
    );
    results
        .iter()
        .for_each(|&value| graph.add_output("", value));
    let gpu = Program::new(graph.clone(), options)?
        .gpu
        .context("the option `gpu` is set")?;
    let outputs = run_on_gpu(&gpu, &slices(inputs), 1)?;
    let trace = Trace {
        steps: steps.into_iter().map(|id| vec![id]).collect(),
        results: results
            .into_iter()
            .zip(outputs[own..].iter().map(|bytes| Data::new(bytes)))
            .collect(),
        shaders: gpu.program.layers.keys().copied().collect(),
        ..Trace::default()
    };
    let outcomes = layers::check(&graph, inputs, &trace)?;
    let excused_outputs = layers::excused_outputs(&graph, &trace.steps, &outcomes);
    let of_shaders = trace
        .steps
        .iter()
        .zip(outcomes)
        .filter(|(nodes, _)| trace.shaders.contains(&nodes[0]));
    Ok(Checked {
        outcomes: of_shaders.map(|(_, outcome)| outcome).collect(),
        excused_outputs,
    })
}
