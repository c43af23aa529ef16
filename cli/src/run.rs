use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use nnbake_codegen::emit::describe;
use nnbake_compiler::Options;
use nnbake_compiler::eval::evaluate;
use nnbake_compiler::extension::{Constant, Operand};
use nnbake_compiler::ir::{Data, Graph};
use nnbake_gpu::GpuError;

use crate::device::{Tensors, run_on_cpu, run_on_gpu};
use crate::{Source, package, tensor_file};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    /// A .npy or raw little-endian file for each input, in the order that `inspect` shows
    #[arg(long, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,
    /// Write DIR/output0.bin and so on, instead of printing
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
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
    /// The fastest placement, or the CPU if there is no GPU
    Auto,
    /// The compiler's slow evaluator, on the graph as the file has it
    Reference,
}

impl Run {
    pub fn execute(&self) -> Result<String> {
        let options = self
            .source
            .options_here(matches!(self.device, Device::Gpu | Device::Auto), self.device == Device::Auto)?;
        let graph = self.source.graph()?;
        let inputs = tensor_file::read_all(&self.input, &graph)?;
        let outputs = match self.device {
            Device::Reference => {
                let is_plain = !(options.gpu || options.concerns_gpu() || options.precision_loss_allowed);
                ensure!(
                    is_plain,
                    "`--device reference` runs the graph as it is, without a GPU or a loss of precision"
                );
                evaluate(&graph, &inputs)?
            }
            _ => self.run_compiled(&graph, &options, &inputs)?.iter().map(|bytes| Data::new(bytes)).collect(),
        };
        let Some(folder) = &self.out else { return report(&graph, &outputs) };
        let file =
            |(index, output): (usize, &Data)| (format!("output{index}.bin").into(), output.bytes().to_vec());
        package::write(folder, &outputs.iter().enumerate().map(file).collect())?;
        Ok(String::new())
    }

    fn run_compiled(&self, graph: &Graph, options: &Options, inputs: &Tensors) -> Result<Tensors> {
        let mut program = self.source.program(graph.clone(), options)?;
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        if let Some(gpu) = program.gpu.take().filter(|_| self.device != Device::Cpu) {
            match run_on_gpu(&gpu, &inputs) {
                Err(error)
                    if self.device == Device::Auto
                        && matches!(error.downcast_ref(), Some(GpuError::NoAdapter(_))) =>
                {
                    eprintln!("note: running on the CPU, since {error}");
                }
                outcome => return outcome,
            }
        }
        run_on_cpu(&program, &inputs)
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
            let Constant::Int(integer) = *number else { return None };
            let built_in = ty.quantization_at(index).map(|(scale, zero_point)| {
                format!("{:?}", (integer - i128::from(zero_point)) as f32 * scale)
            });
            built_in.or(own.map(|(scale, zero_point)| format!("{:?}", (integer - zero_point) as f64 * scale)))
        };
        if let Some(reals) = data.numbers(ty.element).iter().enumerate().map(real).collect::<Option<Vec<_>>>()
        {
            writeln!(text, "  dequantized: [{}]", reals.join(", "))?;
        }
    }
    Ok(text)
}
