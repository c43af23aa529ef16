//! `nnbake verify`: checks the generated code and the shaders against the evaluator.
//!
//! It compares each layer, then the outputs, and then measures what `precision_loss_allowed` costs.

mod difference;
mod layers;
mod microcontroller;
mod rounding;
mod trace;
mod transformers;

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use clap::Args;
use difference::{Difference, MAX_ACCUMULATED_ERROR, TOLERANCE};
use layers::StepVerdict;
use nnbake_codegen::program::Program;
use nnbake_compiler::Options;
use nnbake_compiler::ir::{Data, Graph};

use crate::device::{DeviceChoice, Tensors, measured_sizes, run_on_cpu, run_on_gpu};
use crate::inputs::{InputArgs, Inputs};
use crate::model_args::ModelArgs;
use crate::sizes::Sizes;

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    inputs: InputArgs,
    /// The seed of the random inputs and sizes that are used if there is no --input
    #[arg(long, default_value = "0", conflicts_with = "input")]
    seed: u64,
}

impl Verify {
    pub fn execute(&self) -> Result<String> {
        let options = match microcontroller::options(&self.model)? {
            Some(options) => options,
            None => self.model.options_for(DeviceChoice::Cpu)?,
        };
        let graph = self.model.import()?;
        let inputs =
            self.inputs
                .read_or_random(&graph, Sizes::random(&graph, self.seed), self.seed)?;
        self.verify(&graph, &options, &inputs)
            .map_err(|error| self.inputs.explain(error))
    }

    fn verify(&self, graph: &Graph, options: &Options, inputs: &Inputs) -> Result<String> {
        let exact_options = with_precision_loss(options, false);
        let mut exact = self.model.compile(graph.clone(), &exact_options)?;
        let mut lossy = Program::new(graph.clone(), &with_precision_loss(options, true))?;
        microcontroller::move_to_this_machine(&mut exact)?;
        microcontroller::move_to_this_machine(&mut lossy)?;
        let exact_gpu = exact.gpu.take();
        let lossy_gpu = lossy.gpu.take();
        let mut verifier = Verifier::new(graph, inputs)?;
        let runs = verifier.runs.len();
        if exact.target.is_compact() {
            verifier.report += microcontroller::NOTE;
        }

        eprintln!("comparing each layer with the evaluator");
        let chosen = if options.precision_loss_allowed {
            &mut lossy
        } else {
            &mut exact
        };
        let mut devices = vec![DeviceResults {
            name: "CPU",
            excused_outputs: verifier.check_cpu_layers(chosen).context("on the CPU")?,
            exact_outputs: run_on_cpu(&mut exact, inputs, runs)?,
            lossy_outputs: run_on_cpu(&mut lossy, inputs, runs)?,
        }];
        if let Some((mut exact_gpu, mut lossy_gpu)) = exact_gpu.zip(lossy_gpu) {
            if exact_gpu.program.layers.is_empty() {
                verifier.report += "GPU: no layer runs there, and `inspect --gpu` says why\n";
            } else {
                devices.push(DeviceResults {
                    name: "GPU",
                    excused_outputs: verifier
                        .check_gpu_layers(&exact_options)
                        .context("on the GPU")?,
                    exact_outputs: run_on_gpu(&mut exact_gpu, inputs, runs)?,
                    lossy_outputs: run_on_gpu(&mut lossy_gpu, inputs, runs)?,
                });
            }
        }

        // The evaluator cannot run an extension.
        if exact.extensions.is_empty() {
            verifier.check_outputs(&devices)?;
        }
        verifier.report_precision_loss(&exact, &lossy, &devices)?;
        Ok(verifier.report)
    }
}

fn with_precision_loss(options: &Options, allowed: bool) -> Options {
    let mut options = options.clone();
    options.precision_loss_allowed = allowed;
    options
}

/// The sizes of the run after the `first`, if that can take the same inputs.
fn second_run(graph: &Graph, first: &Sizes) -> Result<Sizes> {
    let second = first.next(graph);
    for (name, value) in graph.inputs() {
        let ty = graph.ty(value);
        ensure!(
            first.fix_type(ty) == second.fix_type(ty),
            "input {name:?} grows with the state, and only --fixed-inputs can fill it again"
        );
    }
    second.fix(graph)?;
    Ok(second)
}

/// What the model gave on one device.
struct DeviceResults {
    name: &'static str,
    /// For each output, whether it depends on a layer that did not simply agree.
    excused_outputs: Vec<bool>,
    /// The outputs of all runs, without `precision_loss_allowed`.
    exact_outputs: Tensors,
    /// The same with it.
    lossy_outputs: Tensors,
}

/// One output of one run, compared with a reference.
struct OutputComparison {
    output: usize,
    difference: Difference,
    /// The line for the report.
    line: String,
}

/// Runs the checks, and collects the text to print.
struct Verifier<'a> {
    /// As imported, before any pass.
    graph: &'a Graph,
    inputs: &'a Inputs,
    /// The sizes of each run.
    runs: Vec<Sizes>,
    report: String,
}

impl<'a> Verifier<'a> {
    fn new(graph: &'a Graph, inputs: &'a Inputs) -> Result<Self> {
        let mut report = inputs.sizes.line(graph);
        inputs.sizes.fix(graph)?;
        let mut runs = vec![inputs.sizes.clone()];
        // A first run multiplies much of a model by a state of zeros, so it would hide errors.
        if !graph.states().is_empty() {
            match second_run(graph, &inputs.sizes) {
                Ok(second) => runs.push(second),
                Err(reason) => writeln!(report, "note: there is no second run: {reason}")?,
            }
        }
        Ok(Self {
            graph,
            inputs,
            runs,
            report,
        })
    }

    /// The words that name a run, if there are several.
    fn in_run(&self, run: usize) -> &'static str {
        match run {
            _ if self.runs.len() == 1 => "",
            0 => " in the first run",
            _ => " in the second run",
        }
    }

    /// Returns which outputs are excused.
    fn check_cpu_layers(&mut self, program: &mut Program) -> Result<Vec<bool>> {
        program.is_profiled = true;
        let graph = &measured_sizes(program, self.inputs)?.fix(&program.graph)?;
        let trace = trace::on_cpu(program, graph, self.inputs)?;
        let verdicts = layers::check(graph, &self.inputs.tensors, &trace)?;
        self.report_layers("CPU", &verdicts);
        Ok(layers::excused_outputs(graph, &trace.steps, &verdicts))
    }

    /// Returns which outputs are excused. The report counts only the layers that are shaders.
    fn check_gpu_layers(&mut self, options: &Options) -> Result<Vec<bool>> {
        let (graph, trace) = trace::on_gpu(self.graph, options, self.inputs)?;
        let verdicts = layers::check(&graph, &self.inputs.tensors, &trace)?;
        let mut shader_verdicts = Vec::new();
        for (nodes, &verdict) in trace.steps.iter().zip(&verdicts) {
            if trace.shaders.contains(&nodes[0]) {
                shader_verdicts.push(verdict);
            }
        }
        self.report_layers("GPU", &shader_verdicts);
        Ok(layers::excused_outputs(&graph, &trace.steps, &verdicts))
    }

    fn report_layers(&mut self, device: &str, verdicts: &[StepVerdict]) {
        let count = |wanted| {
            verdicts
                .iter()
                .filter(|&&verdict| verdict == wanted)
                .count()
        };
        let agreeing = count(StepVerdict::Agrees) + count(StepVerdict::WithinRounding);
        let unspecified = count(StepVerdict::Unspecified);
        let extensions = count(StepVerdict::Extension);

        let in_run = self.in_run(0);
        let all = if agreeing == verdicts.len() {
            "all "
        } else {
            ""
        };
        self.report +=
            &format!("{device}{in_run}: {all}{agreeing} layers agree with the evaluator");
        if unspecified > 0 {
            self.report += &format!(
                ", and {unspecified} cannot be compared in full, since they meet an infinity or a NaN"
            );
        }
        if extensions > 0 {
            self.report += &format!(", and it cannot run the {extensions} of extensions");
        }
        self.report.push('\n');
    }

    /// Compares the outputs with the evaluator's on the imported graph, which checks the passes.
    fn check_outputs(&mut self, devices: &[DeviceResults]) -> Result<()> {
        let mut expected = Tensors::new();
        let mut state = Vec::new();
        for sizes in &mut self.runs {
            for data in sizes.evaluate(self.graph, &self.inputs.tensors, &mut state)? {
                expected.push(data.bytes().to_vec());
            }
        }
        let outputs = self.graph.outputs();
        let discontinuous = rounding::discontinuous_values(self.graph, self.runs.len());

        self.report += "\nagainst the evaluator on the graph as the file has it:\n";
        for device in devices {
            for comparison in self.compare(device.name, &device.exact_outputs, &expected) {
                let OutputComparison {
                    output,
                    difference,
                    line,
                } = comparison;
                let (_, value) = outputs[output];
                let is_excused = device.excused_outputs[output] || discontinuous.contains(&value);
                ensure!(
                    is_excused || !difference.exceeds(MAX_ACCUMULATED_ERROR),
                    "each layer agrees with the evaluator{}, but {line}",
                    self.in_run(0)
                );
                let note = if difference.exceeds(TOLERANCE) {
                    ", so the model magnifies rounding"
                } else {
                    ""
                };
                writeln!(self.report, "  {line}{note}")?;
            }
        }
        Ok(())
    }

    fn report_precision_loss(
        &mut self,
        exact: &Program,
        lossy: &Program,
        devices: &[DeviceResults],
    ) -> Result<()> {
        writeln!(
            self.report,
            "\nwith precision_loss_allowed, the weights take {} bytes in place of {}:",
            lossy.constants.len(),
            exact.constants.len()
        )?;
        for device in devices {
            for comparison in
                self.compare(device.name, &device.lossy_outputs, &device.exact_outputs)
            {
                writeln!(self.report, "  {}", comparison.line)?;
            }
        }
        Ok(())
    }

    /// `found` and `expected` have the outputs of one run after another.
    fn compare(&self, device: &str, found: &Tensors, expected: &Tensors) -> Vec<OutputComparison> {
        let outputs = self.graph.outputs();
        let mut comparisons = Vec::new();
        for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
            let run = index / outputs.len();
            let in_run = self.in_run(run);
            let output = index % outputs.len();
            let (name, value) = outputs[output];
            let ty = self.graph.ty(value);
            let difference = Difference::between(&Data::new(found), &Data::new(expected), ty);
            let summary = difference.summary();
            let line = format!("output {output} {name:?} on the {device}{in_run} is {summary}");
            comparisons.push(OutputComparison {
                output,
                difference,
                line,
            });
        }
        comparisons
    }
}
