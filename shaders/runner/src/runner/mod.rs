//! What a generated `GpuModel` wraps.

mod adapter;
mod error;
mod gpu;
mod interop;
mod keep_awake;
mod poller;
mod staging;
mod status;
mod transfers;
mod wait;

#[doc(hidden)]
pub use adapter::{OpenDevice, SoftwareAdapter, open_device};
use bytemuck::Pod;
pub use error::GpuError;
use gpu::Gpu;
#[doc(hidden)]
pub use interop::Baked;
pub use interop::Interop;
use keep_awake::KeepAwake;
use nnbake_runtime::RawModel;
use wait::IN_BROWSER;
pub use wait::{Submission, WaitType};
#[doc(hidden)]
pub use wgpu;

use crate::plan::{Plan, Stage};

/// Runs a stage on the CPU, from its inputs to its outputs.
#[doc(hidden)]
pub type CpuStage = Box<dyn FnMut(&[&[u8]], &mut [&mut [u8]]) -> Result<(), GpuError> + Send>;

#[doc(hidden)]
pub fn cpu_stage(mut model: Box<dyn RawModel + Send>) -> CpuStage {
    Box::new(move |inputs, outputs| Ok(model.run_raw(inputs, outputs)?))
}

/// Runs the future of a method whose `blocking` is set.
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
enum Outputs {
    Nowhere,
    OnGpu,
    OnHost,
}

#[doc(hidden)]
pub struct Runner {
    // First, so that its thread has ended before anything else is dropped.
    keep_awake: Option<KeepAwake>,
    plan: Plan,
    cpu_stages: Vec<CpuStage>,
    /// `None` if no layer is placed there.
    gpu: Option<Gpu>,
    /// In words, which aligns them for any element and pads them for any copy.
    tensors: Vec<Vec<u64>>,
    wait: WaitType,
    outputs: Outputs,
    /// The number of the last run of a stage on the GPU, which its [`status`] has to show.
    last_run: u32,
    /// Whether the staging buffers are mapped or about to be. A future that is dropped leaves them so.
    is_mapping: bool,
}

impl Runner {
    /// Opens a device of its own if it needs one and is given none.
    pub async fn new(
        plan: Plan,
        cpu_stages: Vec<CpuStage>,
        device: Option<(wgpu::Device, wgpu::Queue)>,
    ) -> Result<Self, GpuError> {
        let mut gpu = None;
        if plan
            .stages
            .iter()
            .any(|stage| matches!(stage, Stage::Gpu { .. }))
        {
            let (device, queue) = match device {
                Some(given) => given,
                None => open_device(SoftwareAdapter::from_env()).await?.handles(),
            };
            gpu = Some(Gpu::new(device, queue, &plan).await?);
        }
        let tensors = plan
            .tensors
            .iter()
            .map(|bytes| vec![0; bytes.div_ceil(8)])
            .collect();
        let mut runner = Self {
            keep_awake: None,
            plan,
            cpu_stages,
            gpu,
            tensors,
            wait: WaitType::default(),
            outputs: Outputs::Nowhere,
            last_run: 0,
            is_mapping: false,
        };
        runner.reset();
        Ok(runner)
    }

    pub fn reset(&mut self) {
        for state in &self.plan.states {
            let initial = &self.plan.weights[state.initial..][..self.plan.tensors[state.tensor]];
            bytemuck::cast_slice_mut(&mut self.tensors[state.tensor])[..initial.len()]
                .copy_from_slice(initial);
        }
    }

    /// Whether the host has work to do after a run has started.
    fn needs_host(&self) -> bool {
        !self.cpu_stages.is_empty() || !self.plan.states.is_empty()
    }

    pub fn set_wait_type(&mut self, wait: WaitType) -> Result<(), GpuError> {
        if wait == WaitType::DoNotWait && self.needs_host() {
            return Err(GpuError::MixedDevices);
        }
        self.keep_awake = self
            .gpu
            .as_ref()
            .filter(|_| wait == WaitType::Aggressive)
            .map(KeepAwake::start)
            .transpose()?;
        self.wait = wait;
        Ok(())
    }

    /// Runs every stage and brings the outputs to the host. The inputs have the plan's lengths.
    pub async fn run(&mut self, inputs: &[&[u8]], blocking: bool) -> Result<(), GpuError> {
        self.set_inputs(inputs);
        let mut cpu_stage = 0;
        for index in 0..self.plan.stages.len() {
            if let Stage::Cpu { inputs, outputs } = &self.plan.stages[index] {
                let mut taken: Vec<_> = outputs
                    .iter()
                    .map(|&tensor| std::mem::take(&mut self.tensors[tensor]))
                    .collect();
                let inputs: Vec<_> = inputs
                    .iter()
                    .map(|&tensor| bytes(&self.plan, &self.tensors, tensor))
                    .collect();
                let lengths = outputs.iter().map(|&tensor| self.plan.tensors[tensor]);
                let views = taken
                    .iter_mut()
                    .zip(lengths)
                    .map(|(words, len)| &mut bytemuck::cast_slice_mut(words)[..len]);
                let outcome = self.cpu_stages[cpu_stage](&inputs, &mut views.collect::<Vec<_>>());
                outputs
                    .iter()
                    .zip(taken)
                    .for_each(|(&tensor, words)| self.tensors[tensor] = words);
                outcome?;
                cpu_stage += 1;
            } else {
                self.count_run();
                self.exchange(index, true, blocking).await?;
            }
        }
        for state in &self.plan.states {
            let [kept, next] = self
                .tensors
                .get_disjoint_mut([state.tensor, state.next])
                .expect("a stage made `next`");
            kept.copy_from_slice(next);
        }
        self.outputs = Outputs::OnHost;
        Ok(())
    }

    /// Starts a run and waits as the wait type says. Only a plan on the GPU alone leaves its outputs there.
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
        let mut submission = self.queue_alone()?;
        self.outputs = Outputs::OnGpu;
        if self.wait != WaitType::DoNotWait {
            submission.block(self.wait)?;
        }
        Ok(submission)
    }

    /// Brings the outputs of the last run to the host.
    pub async fn fetch(&mut self, blocking: bool) -> Result<(), GpuError> {
        match self.outputs {
            Outputs::Nowhere => return Err(GpuError::Usage("no run has left outputs".to_owned())),
            Outputs::OnGpu => self.exchange(0, false, blocking).await?,
            Outputs::OnHost => {}
        }
        self.outputs = Outputs::OnHost;
        Ok(())
    }

    pub fn output_bytes(&self, index: usize) -> &[u8] {
        bytes(&self.plan, &self.tensors, self.plan.outputs[index])
    }

    pub fn output<T: Pod, const N: usize>(&self, index: usize) -> &[T; N] {
        bytemuck::from_bytes(self.output_bytes(index))
    }

    fn count_run(&mut self) {
        self.last_run = self.last_run.wrapping_add(1);
    }

    fn set_inputs(&mut self, inputs: &[&[u8]]) {
        self.outputs = Outputs::Nowhere;
        for (input, &tensor) in inputs.iter().zip(&self.plan.inputs) {
            bytemuck::cast_slice_mut(&mut self.tensors[tensor])[..input.len()]
                .copy_from_slice(input);
        }
    }
}

fn bytes<'a>(plan: &Plan, tensors: &'a [Vec<u64>], tensor: usize) -> &'a [u8] {
    &bytemuck::cast_slice(&tensors[tensor])[..plan.tensors[tensor]]
}
