//! `nnbake calibrate`: measures a device profile by timing chains of identical layers.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use nnbake_codegen::descriptor::Call;
use nnbake_codegen::program::{Action, Program};
use nnbake_compiler::Options;
use nnbake_compiler::ir::{
    Bounds, Conv, Data, ElementType, Epilogue, Expr, Fold, Graph, Multiplier, Op, Requantization,
    TensorType, View, Window,
};
use nnbake_compiler::placement::{DeviceProfile, OperandType, Performance, Profile, Table, work};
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

/// A layer's time is the difference between a chain of one and a chain with this many more, which
/// leaves out the fixed cost of a run.
const EXTRA_LAYERS: usize = 8;

/// A square image.
#[derive(Clone, Copy)]
struct ImageSize {
    side: usize,
    channels: usize,
}

/// A layer over this takes only the time of its dispatch.
const TINY: ImageSize = ImageSize {
    side: 1,
    channels: 4,
};

/// A layer over this keeps a CPU busy. A GPU may need a larger one.
const LARGE: ImageSize = ImageSize {
    side: 32,
    channels: 64,
};

/// The image grows, up to this side, until a layer takes as long as so many dispatches.
const MAX_SIDE: usize = 512;
const MIN_DISPATCH_TIMES: f64 = 20.0;

/// A scan down a matrix of this shape has an invocation for every four columns, which fill no GPU.
const NARROW: [usize; 2] = [1024, 256];

const LARGE_TRANSFER_BYTES: usize = 1 << 22;

impl Calibrate {
    pub fn execute(&self) -> Result<String> {
        let device = device::open_any_adapter()?;
        let mut profile = Profile::load(None)?;
        measure_layers(&mut profile.cpu, |graph| self.time_cpu(graph))?;
        measure_layers(&mut profile.gpu, |graph| self.time_gpu(graph, &device))?;
        profile.gpu.invocations = self.busy_invocations(&profile.gpu, &device)?;

        // Each run is two transfers: an upload and a download.
        let small_transfer = self.time_gpu(round_trip(4), &device)? / 2.0;
        let large_transfer = self.time_gpu(round_trip(LARGE_TRANSFER_BYTES), &device)? / 2.0;
        let per_byte = (large_transfer - small_transfer).max(1.0) / LARGE_TRANSFER_BYTES as f64;
        profile.transfer.latency = rounded(small_transfer);
        profile.transfer.byte.time = rounded(per_byte);

        let adapter = &device.adapter.name;
        Ok(format!(
            "# Times measured with {adapter:?}. Power is not measured: those are nnbake's guesses.\n{profile}"
        ))
    }

    /// From how much slower than `gpu` says a few invocations do their work.
    fn busy_invocations(&self, gpu: &DeviceProfile, device: &OpenDevice) -> Result<f64> {
        let nanoseconds = layer_time(scans, |graph| self.time_gpu(graph, device))?;
        let slowdown = (nanoseconds - gpu.dispatch) / layer_work(&scans(1)) / gpu.default.time;
        let [_, columns] = NARROW;
        Ok(rounded((slowdown * (columns / 4) as f64).max(1.0)))
    }

    /// The fastest run, in nanoseconds.
    fn fastest(&self, run: impl FnMut() -> Result<()>) -> Result<f64> {
        let duration = Duration::from_millis(self.duration.into());
        Ok(device::fastest(duration, run)?.as_nanos() as f64)
    }

    /// These chains need no generated code, so this process calls their kernels directly.
    fn time_cpu(&self, graph: Graph) -> Result<f64> {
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

    fn time_gpu(&self, graph: Graph, device: &OpenDevice) -> Result<f64> {
        let (_, input) = graph.inputs()[0];
        let input = vec![0; graph.ty(input).bytes()];
        let plan = GpuProgram::new(graph, &Options::default())?.plan;
        let mut runner = block_on(Runner::new(plan, Vec::new(), Some(device.handles())))?;
        self.fastest(|| Ok(block_on(runner.run(&[&input], true))?))
    }
}

/// Fills in the times of one device. `time` gives the nanoseconds of a run of a graph on it.
fn measure_layers(profile: &mut DeviceProfile, time: impl Fn(Graph) -> Result<f64>) -> Result<()> {
    let conv_time = |element, size| layer_time(|layers| chain(element, size, layers), &time);
    profile.dispatch = rounded(conv_time(ElementType::F32, TINY)?);

    let mut size = LARGE;
    let mut in_floats = conv_time(ElementType::F32, size)?;
    while in_floats < MIN_DISPATCH_TIMES * profile.dispatch && size.side < MAX_SIDE {
        size.side *= 2;
        in_floats = conv_time(ElementType::F32, size)?;
    }
    let work = layer_work(&chain(ElementType::F32, size, 1));
    profile.default.time = rounded(in_floats / work);
    profile.table = Table::filled(profile.default);

    let quantized = Performance {
        time: rounded(conv_time(ElementType::I8, size)? / work),
        ..profile.default
    };
    for element in [ElementType::I8, ElementType::U8] {
        profile
            .table
            .update(OperandType::Tensor(element), quantized)?;
    }
    Ok(())
}

/// The nanoseconds of one layer. `chain` gives a graph of so many.
fn layer_time(chain: impl Fn(usize) -> Graph, time: impl Fn(Graph) -> Result<f64>) -> Result<f64> {
    let short = time(chain(1))?;
    let long = time(chain(1 + EXTRA_LAYERS))?;
    // Noise can hide a small difference, but no layer is free.
    Ok(((long - short) / EXTRA_LAYERS as f64).max(1.0))
}

/// Of a graph's last layer.
fn layer_work(graph: &Graph) -> f64 {
    let (_, output) = graph.outputs()[0];
    work(graph, output.node)
}

/// Running sums down a [`NARROW`] matrix, one after the other.
fn scans(layers: usize) -> Graph {
    let ty = TensorType::new(ElementType::F32, NARROW);
    let scan = Fold {
        axis: 0,
        expr: Expr::Operand(0) + Expr::Operand(1),
        scan: true,
        in_order: false,
    };
    let mut graph = Graph::default();
    let mut matrix = graph.add("", Op::Input, &[], ty.clone());
    for _ in 0..layers {
        matrix = graph.add("", Op::Fold(scan.clone()), &[matrix], ty.clone());
    }
    graph.add_output("", matrix);
    graph
}

/// Knows only the kernels that a [`chain`] can get.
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

/// To three significant digits, which is finer than the noise of a measurement.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// Pointwise convolutions, one after the other.
fn chain(element: ElementType, ImageSize { side, channels }: ImageSize, layers: usize) -> Graph {
    let image_type = TensorType::new(element, [1, side, side, channels]);
    let weights_type = TensorType::new(element, [channels, 1, 1, channels]);
    let bias_element = if element.is_byte() {
        ElementType::I32
    } else {
        element
    };
    let bias_type = TensorType::new(bias_element, [channels]);

    let mut graph = Graph::default();
    let mut image = graph.add("", Op::Input, &[], image_type.clone());
    let [weights, bias] = [weights_type, bias_type].map(|ty| {
        // This byte, repeated, is an ordinary number of any type: no zero, denormal or NaN.
        let data = Data::new(&vec![0x3B_u8; ty.bytes()]);
        graph.add("", Op::Constant(data), &[], ty)
    });
    for _ in 0..layers {
        let conv = Op::Conv(pointwise_conv(element));
        image = graph.add("", conv, &[image, weights, bias], image_type.clone());
    }
    graph.add_output("", image);
    graph
}

fn pointwise_conv(element: ElementType) -> Conv {
    let requantization = Requantization {
        input_zero: 0,
        weight_zero: 0,
        output_zero: 0,
        multipliers: vec![Multiplier {
            mantissa: 1 << 30,
            exponent: -8,
        }],
    };
    Conv {
        window: Window {
            size: [1; 2],
            stride: [1; 2],
            dilation: [1; 2],
            padding: [[0; 2]; 2],
        },
        groups: 1,
        epilogue: Epilogue {
            weight_scaling: None,
            requantization: element.is_byte().then_some(requantization),
            clamp: Bounds::NONE,
            residual: None,
        },
    }
}

/// A graph whose input is also an output. It has one tiny step, without which it would have no
/// stage on the GPU.
fn round_trip(bytes: usize) -> Graph {
    let mut graph = Graph::default();
    let input_type = TensorType::new(ElementType::I32, [bytes / 4]);
    let input = graph.add("", Op::Input, &[], input_type);
    let view = Op::View(View {
        offset: 0,
        strides: vec![1],
    });
    let first_element = graph.add("", view, &[input], TensorType::new(ElementType::I32, [1]));
    graph.add_output("", input);
    graph.add_output("", first_element);
    graph
}
