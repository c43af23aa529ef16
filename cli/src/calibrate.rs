//! Measures a device profile, from the times of a few chains of like layers.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use nnbake_codegen::descriptor::Call;
use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::Options;
use nnbake_compiler::ir::{
    Bounds, Conv, Data, ElementType, Epilogue, Graph, Multiplier, Op, Requantization, TensorType,
    Window,
};
use nnbake_compiler::placement::{OperandType, Performance, Profile, Table, work};
use nnbake_gpu::{OpenDevice, Runner, block_on};
use nnbake_runtime::kernels::{self, Memory};
use nnbake_shaders::GpuProgram;

use crate::device;

#[derive(Args)]
pub struct Calibrate {
    /// How long to repeat each of the 20 or so measurements, in milliseconds
    #[arg(long, value_name = "MS", default_value = "200")]
    duration: u32,
}

/// What a second chain has more layers by. The difference leaves out what a run costs by itself.
const MORE_LAYERS: usize = 8;

/// The side and the channels of an image.
type Size = (usize, usize);
const TINY: Size = (1, 4);
const HEAVY: Size = (32, 64);

const TRANSFERRED_BYTES: usize = 1 << 22;

impl Calibrate {
    pub fn execute(&self) -> Result<String> {
        let device = device::open_any_adapter()?;
        let adapter = &device.adapter.name;
        let on_gpu = |graph| self.on_gpu(graph, &device);
        let mut profile = Profile::load(None)?;
        let timers: [&dyn Fn(Graph) -> Result<f64>; 2] = [&|graph| self.on_cpu(graph), &on_gpu];
        for (own, timer) in [&mut profile.cpu, &mut profile.gpu].into_iter().zip(timers) {
            let layer = |element, size| -> Result<f64> {
                let (short, long) = (
                    timer(chain(element, size, 1))?,
                    timer(chain(element, size, 1 + MORE_LAYERS))?,
                );
                // Noise can hide a small difference, but no layer is free.
                Ok(((long - short) / MORE_LAYERS as f64).max(1.0))
            };
            own.dispatch = rounded(layer(ElementType::F32, TINY)?);
            let heavy = chain(ElementType::F32, HEAVY, 1);
            let work = work(&heavy, heavy.outputs()[0].1.node);
            own.default.time = rounded(layer(ElementType::F32, HEAVY)? / work);
            own.table = Table::filled(own.default);
            let bytes = Performance {
                time: rounded(layer(ElementType::I8, HEAVY)? / work),
                ..own.default
            };
            for element in [ElementType::I8, ElementType::U8] {
                own.table.update(OperandType::Tensor(element), bytes)?;
            }
        }
        // Each run is an upload and a download.
        let (small, large) = (
            on_gpu(passing(4))? / 2.0,
            on_gpu(passing(TRANSFERRED_BYTES))? / 2.0,
        );
        profile.transfer.latency = rounded(small);
        profile.transfer.byte.time = rounded((large - small).max(1.0) / TRANSFERRED_BYTES as f64);
        Ok(format!(
            "# Times measured with {adapter:?}. Power is not measured: those are nnbake's guesses.\n{profile}"
        ))
    }

    /// The fastest run, in nanoseconds.
    fn fastest(&self, run: impl FnMut() -> Result<()>) -> Result<f64> {
        Ok(device::fastest(Duration::from_millis(self.duration.into()), run)?.as_nanos() as f64)
    }

    /// These chains need no generated code, so their kernels are called as they are.
    fn on_cpu(&self, graph: Graph) -> Result<f64> {
        let program = Program::new(graph, &Options::default())?;
        let mut arena = vec![0; program.arena_bytes];
        self.fastest(|| {
            let mut memory = Memory::new(&mut arena, &program.constants, &[]);
            for step in &program.steps {
                let Action::Kernel(call) = &step.action else {
                    bail!("a convolution needs generated code")
                };
                run_kernel(call, &mut memory)?;
            }
            Ok(())
        })
    }

    fn on_gpu(&self, graph: Graph, device: &OpenDevice) -> Result<f64> {
        let input = vec![0; graph.ty(graph.inputs()[0].1).bytes()];
        let plan = GpuProgram::new(graph, &Options::default())?.plan;
        let mut runner = block_on(Runner::new(plan, Vec::new(), Some(device.handles())))?;
        self.fastest(|| Ok(block_on(runner.run(&[&input], true))?))
    }
}

/// Only the kernels that a [`chain`] can get.
fn run_kernel(call: &Call, memory: &mut Memory<'_>) -> Result<()> {
    let ran = match call.function {
        "conv_f32" => call
            .descriptor()
            .map(|layer| kernels::conv_f32(layer, memory)),
        "conv_8bit" => call
            .descriptor()
            .map(|layer| kernels::conv_8bit(layer, memory)),
        "flip_8bit" => call
            .descriptor()
            .map(|layer| kernels::flip_8bit(layer, memory)),
        "bands_f32" => call
            .descriptor::<Vec<_>>()
            .map(|links| kernels::bands_f32(links, memory)),
        _ => None,
    };
    ran.with_context(|| format!("the kernel `{}` cannot be timed", call.function))
}

/// To three digits, which is more than a measurement holds.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// Pointwise convolutions, one after the other.
fn chain(element: ElementType, (side, channels): Size, layers: usize) -> Graph {
    let (mut graph, image) = (
        Graph::default(),
        TensorType::new(element, [1, side, side, channels]),
    );
    let multipliers = vec![Multiplier {
        mantissa: 1 << 30,
        exponent: -8,
    }];
    let requantization = element.is_byte().then_some(Requantization {
        input_zero: 0,
        weight_zero: 0,
        output_zero: 0,
        multipliers,
    });
    let window = Window {
        size: [1; 2],
        stride: [1; 2],
        dilation: [1; 2],
        padding: [[0; 2]; 2],
    };
    let conv = Conv {
        window,
        groups: 1,
        epilogue: Epilogue {
            requantization,
            clamp: Bounds::NONE,
            residual: None,
        },
    };
    let mut value = graph.add("", Op::Input, &[], image.clone());
    // These bytes make ordinary numbers of any type.
    let mut constant = |ty: TensorType| {
        graph.add(
            "",
            Op::Constant(Data::new(&vec![0x3B_u8; ty.bytes()])),
            &[],
            ty,
        )
    };
    let weights = constant(TensorType::new(element, [channels, 1, 1, channels]));
    let bias = constant(TensorType::new(
        if element.is_byte() {
            ElementType::I32
        } else {
            element
        },
        [channels],
    ));
    for _ in 0..layers {
        value = graph.add(
            "",
            Op::Conv(conv.clone()),
            &[value, weights, bias],
            image.clone(),
        );
    }
    graph.add_output("", value);
    graph
}

/// An input that is also the output, beside the least step that makes a stage on the GPU.
fn passing(bytes: usize) -> Graph {
    let mut graph = Graph::default();
    let input = graph.add(
        "",
        Op::Input,
        &[],
        TensorType::new(ElementType::I32, [bytes / 4]),
    );
    let first = Op::View(nnbake_compiler::ir::View {
        offset: 0,
        strides: vec![1],
    });
    let first = graph.add("", first, &[input], TensorType::new(ElementType::I32, [1]));
    [input, first]
        .into_iter()
        .for_each(|value| graph.add_output("", value));
    graph
}
