//! The part of a `GpuModel` that takes wgpu's types.

use wgpu::{Buffer, BufferUsages, CommandEncoder, Device, Queue};

use super::{CpuStage, GpuError, HostTensor, OutputLocation, Runner, block_on};
use crate::plan::{Plan, Stage, Transfer};

/// What generated code implements.
#[allow(missing_docs)]
pub trait Baked: Sized {
    fn parts() -> (Plan, Vec<CpuStage>);
    fn wrap(runner: Runner) -> Self;
    fn runner(&mut self) -> &mut Runner;
}

/// What generated code also implements for a model with ranges.
#[allow(missing_docs)]
pub trait Ranged {
    type Dimensions;

    /// Checks the sizes of the next run, and gives them to the runner.
    fn resize(&mut self, dimensions: Self::Dimensions) -> Result<(), GpuError>;
}

/// Lets a `GpuModel` share a device, buffers and an encoder with the rest of a program.
pub trait Interop: Baked {
    /// Makes the model on this device, which needs WebGPU's default limits for compute and no
    /// feature.
    ///
    /// # Errors
    ///
    /// If the device refuses one of the model's buffers or shaders.
    fn with_device(device: &Device, queue: &Queue) -> Result<Self, GpuError> {
        block_on(Self::with_device_async(device, queue))
    }

    /// [`Self::with_device`], without blocking.
    fn with_device_async(
        device: &Device,
        queue: &Queue,
    ) -> impl Future<Output = Result<Self, GpuError>> {
        let (plan, cpu_stages) = Self::parts();
        async {
            Runner::new(plan, cpu_stages, Some((device.clone(), queue.clone())))
                .await
                .map(Self::wrap)
        }
    }

    /// Records a run into `encoder`, from one buffer for each input to one for each output.
    ///
    /// A tensor starts its buffer, in the bytes that `RawModel` uses, and the buffer's size is at
    /// least theirs rounded up to 4. Inputs need `COPY_SRC` and outputs `COPY_DST`. After the
    /// encoder is submitted, `outputs` reads the results back, and reports a layer that failed.
    ///
    /// A model's state passes from run to run in the order of submission. A `reset` or a `seed` is
    /// part of the run that follows it, so that run's encoder has to be submitted.
    ///
    /// # Errors
    ///
    /// If a layer is placed on the CPU, the model has ranges, or a buffer is missing or unfit.
    /// Nothing is recorded then.
    fn record(
        &mut self,
        encoder: &mut CommandEncoder,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<(), GpuError> {
        if self.runner().plan.has_ranges {
            return Err(GpuError::Usage(
                "a model with ranges needs `record_sized`".to_owned(),
            ));
        }
        self.runner().record(encoder, inputs, outputs)
    }

    /// [`Self::record`] for a model with ranges. Each tensor has the size that `dimensions` give it,
    /// and one encoder may hold runs of different sizes.
    ///
    /// # Errors
    ///
    /// As for `record`, and if the model does not take these sizes.
    fn record_sized(
        &mut self,
        encoder: &mut CommandEncoder,
        dimensions: <Self as Ranged>::Dimensions,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<(), GpuError>
    where
        Self: Ranged,
    {
        self.resize(dimensions)?;
        self.runner().record(encoder, inputs, outputs)
    }
}

impl<T: Baked> Interop for T {}

impl Runner {
    fn record(
        &mut self,
        encoder: &mut CommandEncoder,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<(), GpuError> {
        if self.needs_host() {
            return Err(GpuError::MixedDevices);
        }
        let plan = &self.plan;
        check_buffers(
            "input",
            inputs,
            &plan.inputs,
            BufferUsages::COPY_SRC,
            &self.tensors,
        )?;
        check_buffers(
            "output",
            outputs,
            &plan.outputs,
            BufferUsages::COPY_DST,
            &self.tensors,
        )?;

        self.prepare_gpu(Some(encoder));
        let plan = &self.plan;
        let Stage::Gpu {
            uploads,
            dispatches,
            downloads,
        } = &plan.stages[0]
        else {
            unreachable!("the host has no part in a run")
        };
        let gpu = self.gpu();
        let size = |tensor: usize| self.tensors[tensor].copy_size();
        let model_buffer = |transfers: &[Transfer], tensor: usize| {
            let transfer = transfers
                .iter()
                .find(|transfer| transfer.tensor == tensor)?;
            Some(&gpu.buffers[transfer.buffer])
        };
        for (input, &tensor) in inputs.iter().zip(&plan.inputs) {
            // An input that nothing reads has no buffer.
            if let Some(target) = model_buffer(uploads, tensor) {
                encoder.copy_buffer_to_buffer(input, 0, target, 0, size(tensor));
            }
        }
        // `start_run` clears the failure through the queue, which is before all of this encoder. But
        // the encoder may already hold a run that fails.
        encoder.clear_buffer(&gpu.buffers[Plan::STATUS], 0, Some(4));
        gpu.start_run(self.last_run.wrapping_add(1));
        gpu.encode(encoder, plan, dispatches.clone());
        for (output, &tensor) in outputs.iter().zip(&plan.outputs) {
            let source =
                model_buffer(downloads, tensor).expect("the only stage gives every output");
            encoder.copy_buffer_to_buffer(source, 0, output, 0, size(tensor));
        }
        self.count_run();
        self.outputs = OutputLocation::Gpu;
        Ok(())
    }
}

fn check_buffers(
    role: &str,
    buffers: &[&Buffer],
    tensors: &[usize],
    usage: BufferUsages,
    all: &[HostTensor],
) -> Result<(), GpuError> {
    if buffers.len() != tensors.len() {
        return Err(GpuError::Usage(format!(
            "expected {} {role} buffers, found {}",
            tensors.len(),
            buffers.len()
        )));
    }
    for (index, (buffer, &tensor)) in buffers.iter().zip(tensors).enumerate() {
        let size = all[tensor].copy_size();
        if buffer.size() < size || !buffer.usage().contains(usage) {
            return Err(GpuError::Usage(format!(
                "the buffer of {role} {index} needs {size} bytes and {usage:?}"
            )));
        }
    }
    Ok(())
}
