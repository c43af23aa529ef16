//! What a generated `GpuModel` wraps.

mod adapter;
mod connection;
mod error;
mod gpu;
mod host_tensor;
mod interop;
mod keep_awake;
mod poller;
mod staging;
mod states;
mod status;
mod transfers;
mod wait;
mod waiter;

use std::collections::BTreeMap;

#[doc(hidden)]
pub use adapter::{OpenDevice, SoftwareAdapter, open_device};
use bytemuck::Pod;
use connection::Connection;
pub use error::GpuError;
use gpu::{Gpu, catch_errors};
use host_tensor::HostTensor;
pub use interop::Interop;
#[doc(hidden)]
pub use interop::{Baked, Ranged};
use keep_awake::KeepAwake;
use nnbake_runtime::RawModel;
use transfers::Before;
use wait::IN_BROWSER;
pub use wait::{Submission, WaitType};
#[doc(hidden)]
pub use wgpu;

use crate::plan::{Plan, RunSizes, Stage};

/// Runs a stage on the CPU, from the sizes of any ranges and its inputs to its outputs.
#[doc(hidden)]
pub type CpuStage =
    Box<dyn FnMut(&[usize], &[&[u8]], &mut [&mut [u8]]) -> Result<(), GpuError> + Send>;

#[doc(hidden)]
pub fn cpu_stage(mut model: Box<dyn RawModel + Send>) -> CpuStage {
    Box::new(move |_, inputs, outputs| Ok(model.run_raw(inputs, outputs)?))
}

/// The same for a model with ranges.
#[doc(hidden)]
pub fn sized_cpu_stage<M: Send + 'static>(
    mut model: Box<M>,
    run: impl Fn(&mut M, &[usize], &[&[u8]], &mut [&mut [u8]]) -> Result<(), nnbake_runtime::Error>
    + Send
    + 'static,
) -> CpuStage {
    Box::new(move |ranges, inputs, outputs| Ok(run(&mut model, ranges, inputs, outputs)?))
}

/// Runs a future of this crate on the current thread. Pass `blocking = true` to a method that has
/// it.
#[doc(hidden)]
pub fn block_on<T>(future: impl Future<Output = Result<T, GpuError>>) -> Result<T, GpuError> {
    if IN_BROWSER {
        return Err(GpuError::Usage(
            "a browser cannot block; call the async form".to_owned(),
        ));
    }
    pollster::block_on(future)
}

/// Where the outputs of the last run are.
#[derive(Clone, Copy, PartialEq)]
enum OutputLocation {
    Nowhere,
    Gpu,
    Host,
}

#[doc(hidden)]
pub struct Runner {
    // First, so that its thread has ended before anything else is dropped.
    keep_awake: Option<KeepAwake>,
    plan: Plan,
    cpu_stages: Vec<CpuStage>,
    /// `None` if no layer is placed there.
    gpu: Option<Gpu>,
    tensors: Vec<HostTensor>,
    /// Empty until a model with ranges has been [resized](Self::resize).
    sizes: RunSizes,
    /// The `kept` of the last run that stored its states.
    kept_sizes: Vec<Option<usize>>,
    /// The position of the state that random numbers are drawn from, and the seed that it was given.
    seeded: Option<(usize, [u8; 8])>,
    /// The buffer of each state on the GPU that starts afresh in the next run, by its position.
    restarting: BTreeMap<usize, usize>,
    wait: WaitType,
    outputs: OutputLocation,
    /// Counts the runs of stages on the GPU. A downloaded [`status`] has to show this number.
    last_run: u32,
    /// Whether the staging buffers are mapped or about to be. It stays set if a download is
    /// abandoned.
    is_mapping: bool,
    /// The stage on the GPU that runs next, and its commands. They are encoded while the GPU works
    /// on the stage before.
    encoded_ahead: Option<(usize, wgpu::CommandBuffer)>,
}

impl Runner {
    /// Takes the device that models share, if it needs one and is given none.
    pub async fn new(
        plan: Plan,
        cpu_stages: Vec<CpuStage>,
        device: Option<(wgpu::Device, wgpu::Queue)>,
    ) -> Result<Self, GpuError> {
        let uses_gpu = plan
            .stages
            .iter()
            .any(|stage| matches!(stage, Stage::Gpu { .. }));
        let gpu = if uses_gpu {
            let connection = match device {
                Some(given) => Connection::new(given),
                None => Connection::shared().await?,
            };
            Some(connection.noted(Gpu::new(&connection, &plan).await)?)
        } else {
            None
        };
        let tensors = plan
            .tensors
            .iter()
            .copied()
            .map(HostTensor::zeroed)
            .collect();
        let mut runner = Self {
            keep_awake: None,
            plan,
            cpu_stages,
            gpu,
            tensors,
            sizes: RunSizes::default(),
            kept_sizes: Vec::new(),
            wait: WaitType::default(),
            outputs: OutputLocation::Nowhere,
            last_run: 0,
            is_mapping: false,
            encoded_ahead: None,
            seeded: None,
            restarting: BTreeMap::new(),
        };
        runner.reset();
        if let Some(device) = runner.device().cloned() {
            catch_errors(&device, || runner.prepare_gpu(None)).await?;
        }
        Ok(runner)
    }

    /// `None` if no layer is placed on the GPU.
    pub fn device(&self) -> Option<&wgpu::Device> {
        self.gpu.as_ref().map(|gpu| &gpu.device)
    }

    /// Sets the sizes of the next runs. A model with ranges needs this before its first.
    pub fn resize(&mut self, sizes: RunSizes) {
        if sizes.ranges == self.sizes.ranges {
            return;
        }
        self.outputs = OutputLocation::Nowhere;
        self.encoded_ahead = None;
        for (tensor, &len) in self.tensors.iter_mut().zip(&sizes.tensor_bytes) {
            tensor.set_len(len);
        }
        for (repeated, &count) in self.plan.loops.iter_mut().zip(&sizes.iterations) {
            repeated.count = count;
        }
        if let Some(gpu) = &mut self.gpu {
            gpu.resize(&self.plan, &sizes);
        }
        self.sizes = sizes;
    }

    /// Whether the host has work to do after a run has started.
    fn needs_host(&self) -> bool {
        !matches!(self.plan.stages[..], [Stage::Gpu { .. }])
    }

    pub fn set_wait_type(&mut self, wait: WaitType) -> Result<(), GpuError> {
        if wait == WaitType::DoNotWait && self.needs_host() {
            return Err(GpuError::MixedDevices);
        }
        self.keep_awake = match &self.gpu {
            Some(gpu) if wait == WaitType::Aggressive => Some(KeepAwake::start(gpu)?),
            _ => None,
        };
        self.wait = wait;
        Ok(())
    }

    /// Runs every stage and brings the outputs to the host. The inputs have the plan's lengths.
    pub async fn run(&mut self, inputs: &[&[u8]], blocking: bool) -> Result<(), GpuError> {
        self.set_inputs(inputs);
        let mut cpu_stages_done = 0;
        for index in 0..self.plan.stages.len() {
            match &self.plan.stages[index] {
                Stage::Cpu { inputs, outputs } => {
                    let model = &mut self.cpu_stages[cpu_stages_done];
                    run_on_cpu(
                        model,
                        &self.sizes.ranges,
                        &mut self.tensors,
                        inputs,
                        outputs,
                    )?;
                    cpu_stages_done += 1;
                }
                Stage::Gpu { .. } => {
                    self.count_run();
                    self.download(index, Before::RunStage, blocking).await?;
                }
                Stage::Store { copies } => {
                    states::store_on_host(&mut self.tensors, copies);
                    self.keep_sizes();
                }
            }
        }
        self.outputs = OutputLocation::Host;
        Ok(())
    }

    /// Starts a run, and waits as the wait type says. The outputs stay on the GPU unless the host
    /// has a part in the run.
    pub fn submit(&mut self, inputs: &[&[u8]]) -> Result<Submission, GpuError> {
        if self.needs_host() {
            return block_on(self.run(inputs, true)).map(|()| Submission::done());
        }
        if IN_BROWSER && self.wait != WaitType::DoNotWait {
            return Err(GpuError::Usage(
                "a browser cannot block; choose `WaitType::DoNotWait`".to_owned(),
            ));
        }
        self.set_inputs(inputs);
        self.count_run();
        let mut submission = self.submit_only_stage()?;
        self.outputs = OutputLocation::Gpu;
        if self.wait != WaitType::DoNotWait {
            submission.block(self.wait)?;
        }
        Ok(submission)
    }

    /// Brings the outputs of the last run to the host.
    pub async fn fetch(&mut self, blocking: bool) -> Result<(), GpuError> {
        match self.outputs {
            OutputLocation::Nowhere => {
                return Err(GpuError::Usage("no run has left outputs".to_owned()));
            }
            OutputLocation::Gpu => self.download(0, Before::Nothing, blocking).await?,
            OutputLocation::Host => {}
        }
        self.outputs = OutputLocation::Host;
        Ok(())
    }

    pub fn output_bytes(&self, index: usize) -> &[u8] {
        self.tensors[self.plan.outputs[index]].bytes()
    }

    pub fn output<T: Pod, const N: usize>(&self, index: usize) -> &[T; N] {
        bytemuck::from_bytes(self.output_bytes(index))
    }

    pub fn output_slice<T: Pod>(&self, index: usize) -> &[T] {
        bytemuck::cast_slice(self.output_bytes(index))
    }

    /// For each stage that is queued on the GPU.
    fn count_run(&mut self) {
        self.last_run = self.last_run.wrapping_add(1);
        // A plan whose sizes depend on the outcome has a stage that stores them.
        if !self.needs_host() {
            self.keep_sizes();
        }
    }

    fn set_inputs(&mut self, inputs: &[&[u8]]) {
        self.outputs = OutputLocation::Nowhere;
        for (input, &tensor) in inputs.iter().zip(&self.plan.inputs) {
            self.tensors[tensor].bytes_mut()[..input.len()].copy_from_slice(input);
        }
    }
}

fn run_on_cpu(
    model: &mut CpuStage,
    ranges: &[usize],
    tensors: &mut [HostTensor],
    inputs: &[usize],
    outputs: &[usize],
) -> Result<(), GpuError> {
    // The outputs leave the list for a while, so that the inputs can be borrowed from it.
    let mut results: Vec<_> = outputs
        .iter()
        .map(|&tensor| std::mem::take(&mut tensors[tensor]))
        .collect();
    let input_bytes: Vec<_> = inputs
        .iter()
        .map(|&tensor| tensors[tensor].bytes())
        .collect();
    let mut output_bytes: Vec<_> = results.iter_mut().map(HostTensor::bytes_mut).collect();
    let outcome = model(ranges, &input_bytes, &mut output_bytes);
    for (&tensor, result) in outputs.iter().zip(results) {
        tensors[tensor] = result;
    }
    outcome
}
