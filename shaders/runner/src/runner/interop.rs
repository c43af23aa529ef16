//! The part of a `GpuModel` that takes wgpu's types.

use wgpu::{Buffer, BufferUsages, CommandEncoder, Device, Queue};

use super::gpu::copy_size;
use super::{CpuStage, GpuError, OutputLocation, Runner, block_on};
use crate::plan::{Plan, Stage, Transfer};

/// What generated code implements.
#[allow(missing_docs)]
pub trait Baked: Sized {
    fn parts() -> (Plan, Vec<CpuStage>);
    fn wrap(runner: Runner) -> Self;
    fn runner(&mut self) -> &mut Runner;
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
        if plan.has_ranges {
            return Err(GpuError::Usage(
                "`record` is not implemented for a model with ranges".to_owned(),
            ));
        }
        check_buffers("input", inputs, &plan.inputs, BufferUsages::COPY_SRC, plan)?;
        check_buffers(
            "output",
            outputs,
            &plan.outputs,
            BufferUsages::COPY_DST,
            plan,
        )?;

        self.write_restarting(Some(encoder));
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
        let model_buffer = |transfers: &[Transfer], tensor: usize| {
            let transfer = transfers
                .iter()
                .find(|transfer| transfer.tensor == tensor)?;
            Some(&gpu.buffers[transfer.buffer])
        };
        for (input, &tensor) in inputs.iter().zip(&plan.inputs) {
            // An input that nothing reads has no buffer.
            if let Some(target) = model_buffer(uploads, tensor) {
                encoder.copy_buffer_to_buffer(input, 0, target, 0, copy_size(plan.tensors[tensor]));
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
            encoder.copy_buffer_to_buffer(source, 0, output, 0, copy_size(plan.tensors[tensor]));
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
    plan: &Plan,
) -> Result<(), GpuError> {
    if buffers.len() != tensors.len() {
        return Err(GpuError::Usage(format!(
            "expected {} {role} buffers, found {}",
            tensors.len(),
            buffers.len()
        )));
    }
    for (index, (buffer, &tensor)) in buffers.iter().zip(tensors).enumerate() {
        let size = copy_size(plan.tensors[tensor]);
        if buffer.size() < size || !buffer.usage().contains(usage) {
            return Err(GpuError::Usage(format!(
                "the buffer of {role} {index} needs {size} bytes and {usage:?}"
            )));
        }
    }
    Ok(())
}
