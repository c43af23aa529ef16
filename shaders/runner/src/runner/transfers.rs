//! Queues a GPU stage, with its uploads and downloads.

use std::borrow::Cow;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use nnbake_runtime::kernels::Site;

use super::error::lost;
use super::gpu::{Gpu, buffer, copy_size, scoped};
use super::staging::Staging;
use super::{GpuError, Runner, Submission, status};
use crate::plan::{Plan, Stage};

impl Runner {
    fn gpu(&self) -> &Gpu {
        self.gpu
            .as_ref()
            .expect("a plan with a GPU stage has a device")
    }

    fn encode_run(&self, stage: usize, encoder: &mut wgpu::CommandEncoder) {
        let Stage::Gpu {
            uploads,
            dispatches,
            ..
        } = &self.plan.stages[stage]
        else {
            return;
        };
        let gpu = self.gpu();
        for &(tensor, buffer) in uploads {
            let padded = &bytemuck::cast_slice(&self.tensors[tensor])
                [..copy_size(self.plan.tensors[tensor]) as usize];
            gpu.queue.write_buffer(&gpu.buffers[buffer], 0, padded);
        }
        gpu.encode(encoder, dispatches.clone(), self.last_run);
    }

    /// Queues the only stage, and downloads nothing.
    pub(super) fn queue_alone(&self) -> Result<Submission, GpuError> {
        let gpu = self.gpu();
        let (submission, finish) = Submission::new(&gpu.device, &gpu.queue);
        let queued = scoped(&gpu.device, || {
            let mut encoder = gpu.encoder();
            self.encode_run(0, &mut encoder);
            // Each run has a buffer of its own for its status, since earlier ones may still be under way.
            let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
            let staging = buffer(&gpu.device, status::BYTES, usage);
            encoder.copy_buffer_to_buffer(
                &gpu.buffers[Plan::STATUS],
                0,
                &staging,
                0,
                status::BYTES,
            );
            gpu.queue.submit([encoder.finish()]);
            let run = self.last_run;
            staging
                .clone()
                .map_async(wgpu::MapMode::Read, .., move |mapped| {
                    finish(
                        mapped
                            .map_err(|_| lost())
                            .and_then(|()| check_finished(&staging, run)),
                    );
                });
        });
        // Errors are known at once, except in a browser, where the mapping then fails.
        match pin!(queued).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(error)) => Err(error),
            _ => Ok(submission),
        }
    }

    /// Downloads what a stage leaves, after running it if `runs` is set.
    pub(super) async fn exchange(
        &mut self,
        stage: usize,
        runs: bool,
        blocking: bool,
    ) -> Result<(), GpuError> {
        if let (true, Some(gpu)) = (std::mem::replace(&mut self.is_mapping, true), &mut self.gpu) {
            // Not `unmap`: wgpu would answer the next request when the abandoned one's work ends.
            gpu.staging = scoped(&gpu.device, || Staging::new(&gpu.device, &self.plan)).await?;
        }
        let gpu = self.gpu();
        let loads = || gpu.staging.buffers.iter().zip(&gpu.staging.loads[stage]);
        let queued = scoped(&gpu.device, || {
            let mut encoder = gpu.encoder();
            if runs {
                self.encode_run(stage, &mut encoder);
            }
            for (staging, load) in loads() {
                for &(tensor, buffer, offset) in &load.downloads {
                    let size = copy_size(self.plan.tensors[tensor]);
                    encoder.copy_buffer_to_buffer(&gpu.buffers[buffer], 0, staging, offset, size);
                }
            }
            // Last, so that it vouches for the other copies.
            let status_buffer = &gpu.buffers[Plan::STATUS];
            encoder.copy_buffer_to_buffer(
                status_buffer,
                0,
                &gpu.staging.buffers[0],
                0,
                status::BYTES,
            );
            // Its result says nothing in a browser. If it fails, so do the mappings or the check of the status.
            gpu.queue.submit([encoder.finish()]);
            let mappings = loads().map(|(staging, load)| {
                let (submission, finish) = Submission::new(&gpu.device, &gpu.queue);
                staging.map_async(wgpu::MapMode::Read, ..load.bytes, move |mapped| {
                    finish(mapped.map_err(|_| lost()))
                });
                submission
            });
            mappings.collect::<Vec<_>>()
        });
        for mut mapping in queued.await? {
            if blocking {
                mapping.block(self.wait)
            } else {
                mapping.await
            }?;
        }
        let failure = self.copy_mapped(stage)?;
        self.is_mapping = false;
        self.report(failure)
    }

    /// Moves a stage's downloads to the host's tensors, and returns the failure that a layer reported.
    fn copy_mapped(&mut self, stage: usize) -> Result<Option<usize>, GpuError> {
        let Staging { buffers, loads } = &self
            .gpu
            .as_ref()
            .expect("it has just run the stage")
            .staging;
        let mut failure = None;
        for (index, (staging, load)) in buffers.iter().zip(&loads[stage]).enumerate() {
            let mapped = staging.get_mapped_range(..load.bytes).map_err(|_| lost())?;
            if index == 0 {
                failure = status::check(&mapped, self.last_run)?;
            }
            for &(tensor, _, offset) in &load.downloads {
                let own = &mapped[offset as usize..][..self.plan.tensors[tensor]];
                bytemuck::cast_slice_mut(&mut self.tensors[tensor])[..own.len()]
                    .copy_from_slice(own);
            }
            drop(mapped);
            staging.unmap();
        }
        Ok(failure)
    }

    fn report(&self, failure: Option<usize>) -> Result<(), GpuError> {
        match failure.and_then(|index| self.plan.failures.get(index)) {
            None => Ok(()),
            Some(
                [
                    Cow::Borrowed(operator),
                    Cow::Borrowed(layer),
                    Cow::Borrowed(reason),
                ],
            ) => Ok(Site { operator, layer }.check(Err(reason))?),
            // Only the command line has a plan that is not static.
            Some([operator, layer, reason]) => {
                Err(GpuError::Usage(format!("{operator} {layer:?}: {reason}")))
            }
        }
    }
}

/// A layer's failure is left for the call that reads the outputs.
fn check_finished(mapped: &wgpu::Buffer, run: u32) -> Result<(), GpuError> {
    let downloaded = mapped.get_mapped_range(..).map_err(|_| lost())?;
    status::check(&downloaded, run).map(drop)
}
