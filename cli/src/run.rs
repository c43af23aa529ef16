use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use nnbake_codegen::emit::describe;
use nnbake_compiler::Options;
use nnbake_compiler::eval::evaluate;
use nnbake_compiler::extension::{Constant, Operand};
use nnbake_compiler::ir::{Data, Graph};

use crate::device::{Tensors, run_on_cpu, run_on_gpu, run_on_hardware, slices};
use crate::inputs::{Inputs, encode_npy};
use crate::{Source, whole_files};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    inputs: Inputs,
    /// Write DIR/output0.bin and so on, instead of printing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write DIR/output0.npy and so on, for NumPy
    #[arg(long, requires = "out")]
    npy: bool,
    /// What runs the model
    #[arg(long, default_value = "cpu")]
    device: Device,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    /// The generated code. It is built with cargo, and cached in NNBAKE_CACHE or your cache folder
    Cpu,
    /// The shaders, as with --gpu
    Gpu,
    /// The fastest placement, or the CPU if there is no GPU or only a software adapter
    Auto,
    /// The compiler's slow evaluator, on the graph as the file has it
    Reference,
}

impl Run {
    pub fn execute(&self) -> Result<String> {
        let options = self.source.options_here(
            matches!(self.device, Device::Gpu | Device::Auto),
            self.device == Device::Auto,
        )?;
        let graph = self.source.graph()?;
        let inputs = self.inputs.read(&graph)?;
        let outputs = match self.device {
            Device::Reference => {
                let is_plain =
                    !(options.gpu || options.concerns_gpu() || options.precision_loss_allowed);
                ensure!(
                    is_plain,
                    "`--device reference` runs the graph as it is, without a GPU or a loss of precision"
                );
                evaluate(&graph, &inputs)?
            }
            _ => self
                .run_compiled(&graph, &options, &inputs)?
                .iter()
                .map(|bytes| Data::new(bytes))
                .collect(),
        };
        let Some(folder) = &self.out else {
            return report(&graph, &outputs);
        };
        let file = |(index, (data, (_, value))): (usize, (&Data, (&str, _)))| {
            let bytes = if self.npy {
                encode_npy(data, graph.ty(value))?
            } else {
                data.bytes().to_vec()
            };
            Ok((
                folder.join(format!(
                    "output{index}.{}",
                    if self.npy { "npy" } else { "bin" }
                )),
                bytes,
            ))
        };
        let files = outputs
            .iter()
            .zip(graph.outputs())
            .enumerate()
            .map(file)
            .collect::<Result<Vec<_>>>()?;
        whole_files::write(files)
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(String::new())
    }

    fn run_compiled(&self, graph: &Graph, options: &Options, inputs: &Tensors) -> Result<Tensors> {
        let mut program = self.source.program(graph.clone(), options)?;
        let inputs = slices(inputs);
        if let Some(gpu) = program.gpu.take() {
            if self.device == Device::Gpu {
                return run_on_gpu(&gpu, &inputs, 1);
            }
            if self.device == Device::Auto
                && let Some(outputs) = run_on_hardware(&gpu, &inputs)?
            {
                return Ok(outputs);
            }
        }
        run_on_cpu(&program, &inputs, 1)
    }
}

fn report(graph: &Graph, outputs: &[Data]) -> Result<String> {
    let mut text = String::new();
    for (index, ((name, value), data)) in graph.outputs().into_iter().zip(outputs).enumerate() {
        let ty = graph.ty(value);
        writeln!(text, "output {index} {name:?}: {}", describe(ty))?;
        writeln!(text, "  values: [{}]", data.texts(ty.element).join(", "))?;
        let own = ty.extension.as_ref().and_then(Operand::affine);
        let real = |(index, number): (usize, &Constant)| {
            let Constant::Int(integer) = *number else {
                return None;
            };
            let built_in = ty.quantization_at(index).map(|(scale, zero_point)| {
                format!("{:?}", (integer - i128::from(zero_point)) as f32 * scale)
            });
            built_in.or(own
                .map(|(scale, zero_point)| format!("{:?}", (integer - zero_point) as f64 * scale)))
        };
        if let Some(reals) = data
            .numbers(ty.element)
            .iter()
            .enumerate()
            .map(real)
            .collect::<Option<Vec<_>>>()
        {
            writeln!(text, "  dequantized: [{}]", reals.join(", "))?;
        }
    }
    Ok(text)
}
