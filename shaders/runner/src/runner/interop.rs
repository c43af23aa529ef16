//! The part of a `GpuModel` that speaks wgpu's types.

use wgpu::{Buffer, BufferUsages, CommandEncoder, Device, Queue};

use super::gpu::copy_size;
use super::{CpuStage, GpuError, Outputs, Runner, block_on};
use crate::plan::{Plan, Stage};

/// What generated code implements.
#[allow(missing_docs)]
pub trait Baked: Sized {
    fn parts() -> (Plan, Vec<CpuStage>);
    fn wrap(runner: Runner) -> Self;
    fn runner(&mut self) -> &mut Runner;
}

/// Lets a `GpuModel` share a device, buffers and an encoder with the rest of a program.
pub trait Interop: Baked {
    /// Makes the model on this device, which needs WebGPU's default limits for compute and no feature.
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
    /// # Errors
    ///
    /// If a layer is placed on the CPU, or a buffer is missing or unfit. Nothing is recorded then.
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
        let plan = &self.plan;
        let (
            Some(gpu),
            [
                Stage::Gpu {
                    uploads,
                    dispatches,
                    downloads,
                },
            ],
            [],
        ) = (&self.gpu, &plan.stages[..], &plan.states[..])
        else {
            return Err(GpuError::MixedDevices);
        };
        check("input", inputs, &plan.inputs, BufferUsages::COPY_SRC, plan)?;
        check(
            "output",
            outputs,
            &plan.outputs,
            BufferUsages::COPY_DST,
            plan,
        )?;
        let own = |transfers: &[(usize, usize)], tensor: usize| {
            let &(_, buffer) = transfers.iter().find(|transfer| transfer.0 == tensor)?;
            Some((&gpu.buffers[buffer], copy_size(plan.tensors[tensor])))
        };
        for (given, &tensor) in inputs.iter().zip(&plan.inputs) {
            if let Some((own, size)) = own(uploads, tensor) {
                encoder.copy_buffer_to_buffer(given, 0, own, 0, size);
            }
        }
        // The write that clears a failure comes before the whole encoder, which may hold an earlier run.
        encoder.clear_buffer(&gpu.buffers[Plan::STATUS], 0, Some(4));
        gpu.encode(encoder, dispatches.clone(), self.last_run.wrapping_add(1));
        for (given, &tensor) in outputs.iter().zip(&plan.outputs) {
            let (own, size) = own(downloads, tensor).expect("the only stage leaves every output");
            encoder.copy_buffer_to_buffer(own, 0, given, 0, size);
        }
        self.count_run();
        self.outputs = Outputs::OnGpu;
        Ok(())
    }
}

fn check(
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
