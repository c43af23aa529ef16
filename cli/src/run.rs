//! `nnbake run`: runs a model on files.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use nnbake_codegen::emit::describe;
use nnbake_compiler::Options;
use nnbake_compiler::extension::Constant;
use nnbake_compiler::ir::{Data, Graph, Labels, TensorType};

use crate::atomic_write;
use crate::device::{DeviceChoice, Tensors, run_on_cpu, run_stages};
use crate::inputs::{InputArgs, Inputs, encode_npy};
use crate::model_args::ModelArgs;
use crate::sizes::Sizes;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    inputs: InputArgs,
    /// Write DIR/output0.bin and so on, instead of printing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write DIR/output0.npy and so on, for NumPy
    #[arg(long, requires = "out")]
    npy: bool,
    /// What runs the model
    #[arg(long, default_value = "cpu")]
    device: DeviceChoice,
}

impl Run {
    pub fn execute(&self) -> Result<String> {
        let graph = self.model.import()?;
        let options = self.model.options_for(self.device.for_model(&graph))?;
        let inputs = self.inputs.read(&graph)?;
        let mut sizes = inputs.sizes.clone();
        // Sizes that the model does not take need no build.
        sizes.fix(&graph)?;
        let outputs = if self.device == DeviceChoice::Reference {
            ensure!(
                !(options.gpu || options.concerns_gpu() || options.precision_loss_allowed),
                "`--device reference` runs the graph as it is, without a GPU or a loss of precision"
            );
            sizes.evaluate(&graph, &inputs.tensors, &mut Vec::new())?
        } else {
            self.run_and_measure(&graph, &options, &inputs, &mut sizes)?
        };
        let sized = sizes.fix(&graph)?;
        match &self.out {
            Some(folder) => {
                self.write_outputs(folder, &sized, &outputs)?;
                Ok(String::new())
            }
            None => format_outputs(&sized, &outputs),
        }
    }

    /// Runs the generated code, and gives `sizes` those that it measures.
    fn run_and_measure(
        &self,
        graph: &Graph,
        options: &Options,
        inputs: &Inputs,
        sizes: &mut Sizes,
    ) -> Result<Vec<Data>> {
        let mut with_sizes = graph.clone();
        for (id, _) in graph.measures() {
            with_sizes.add_output("", id.into());
        }
        let outputs = self.run_compiled(with_sizes, options, inputs)?;
        let values = graph.output_values();
        for ((_, range), result) in graph.measures().zip(&outputs[values.len()..]) {
            sizes.set_measured(range, result);
        }
        let trimmed = |(value, bytes): (_, Vec<u8>)| {
            Data::new(&bytes[..sizes.fix_type(graph.ty(value)).bytes()])
        };
        Ok(values.into_iter().zip(outputs).map(trimmed).collect())
    }

    fn run_compiled(&self, graph: Graph, options: &Options, inputs: &Inputs) -> Result<Tensors> {
        let mut program = self.model.compile(graph, options)?;
        if let Some(mut gpu) = program.gpu.take() {
            let device = self.device.open_gpu(&gpu)?;
            // `--device gpu` runs what a `GpuModel` would, even if no layer has a shader.
            if device.is_some() || self.device == DeviceChoice::Gpu {
                return run_stages(&mut gpu, device.as_ref(), inputs, 1);
            }
        }
        run_on_cpu(&mut program, inputs, 1)
    }

    fn write_outputs(&self, folder: &Path, graph: &Graph, outputs: &[Data]) -> Result<()> {
        let mut files = Vec::new();
        for (index, (_, value)) in graph.outputs().into_iter().enumerate() {
            let data = &outputs[index];
            let (extension, bytes) = if self.npy {
                ("npy", encode_npy(data, graph.ty(value))?)
            } else {
                ("bin", data.bytes().to_vec())
            };
            files.push((folder.join(format!("output{index}.{extension}")), bytes));
        }
        atomic_write::write(files).with_context(|| format!("cannot write to {}", folder.display()))
    }
}

fn format_outputs(graph: &Graph, outputs: &[Data]) -> Result<String> {
    let mut text = String::new();
    for (index, (name, value)) in graph.outputs().into_iter().enumerate() {
        let data = &outputs[index];
        let ty = graph.ty(value);
        writeln!(text, "output {index} {name:?}: {}", describe(ty))?;
        writeln!(text, "  values: [{}]", data.texts(ty.element).join(", "))?;
        if let Some(reals) = dequantized(data, ty) {
            writeln!(text, "  dequantized: [{}]", reals.join(", "))?;
        }
        match graph.labels.get(name) {
            Some(labels) if ty.element.is_float() => writeln!(text, "  columns: {labels}")?,
            Some(labels) => writeln!(
                text,
                "  labels: [{}]",
                looked_up(labels, data, ty).join(", ")
            )?,
            None => {}
        }
    }
    Ok(text)
}

/// The label that each element is the index of.
fn looked_up(labels: &Labels, data: &Data, ty: &TensorType) -> Vec<String> {
    let texts = labels.texts();
    let label = |number| match number {
        Constant::Int(index) => texts.get(usize::try_from(index).ok()?).cloned(),
        _ => None,
    };
    let numbers = data.numbers(ty.element).into_iter();
    numbers
        .map(|number| label(number).unwrap_or("?".to_owned()))
        .collect()
}

/// The real number that each element stands for, if the type or its extension has a scale.
fn dequantized(data: &Data, ty: &TensorType) -> Option<Vec<String>> {
    let mut reals = Vec::new();
    for (index, number) in data.numbers(ty.element).into_iter().enumerate() {
        let Constant::Int(integer) = number else {
            return None;
        };
        if let Some((scale, zero_point)) = ty.quantization_at(index) {
            let real = (integer - i128::from(zero_point)) as f32 * scale;
            reals.push(format!("{real:?}"));
        } else {
            let (scale, zero_point) = ty.extension.as_ref()?.affine()?;
            let real = (integer - zero_point) as f64 * scale;
            reals.push(format!("{real:?}"));
        }
    }
    (!reals.is_empty()).then_some(reals)
}
