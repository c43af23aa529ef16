//! Queues a stage on the GPU, with its uploads and downloads.

use std::borrow::Cow;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use nnbake_runtime::kernels::ErrorSite;

use super::error::device_lost;
use super::gpu::{Gpu, catch_errors, create_staging_buffer};
use super::staging::{StagedDownload, Staging};
use super::{GpuError, Runner, Submission, status};
use crate::plan::Stage;

/// What [`Runner::download`] queues before the downloads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Before {
    /// The stage's uploads and dispatches.
    RunStage,
    /// The stage was queued earlier.
    Nothing,
}

const HAS_GPU: &str = "a plan with a stage on the GPU has a device";

impl Runner {
    pub(super) fn gpu(&self) -> &Gpu {
        self.gpu.as_ref().expect(HAS_GPU)
    }

    fn queue_uploads(&mut self, stage: usize) {
        self.prepare_gpu(None);
        let Stage::Gpu { uploads, .. } = &self.plan.stages[stage] else {
            return;
        };
        let gpu = self.gpu();
        for upload in uploads {
            let bytes = self.tensors[upload.tensor].padded_bytes();
            gpu.queue
                .write_buffer(&gpu.buffers[upload.buffer], 0, bytes);
        }
        gpu.start_run(self.last_run);
    }

    fn encode_dispatches(&self, stage: usize, encoder: &mut wgpu::CommandEncoder) {
        if let Stage::Gpu { dispatches, .. } = &self.plan.stages[stage] {
            self.gpu().encode(encoder, &self.plan, dispatches.clone());
        }
    }

    /// Queues the plan's only stage, and downloads nothing but the status.
    pub(super) fn submit_only_stage(&mut self) -> Result<Submission, GpuError> {
        let connection = self.gpu().connection.clone();
        let run = self.last_run;
        let (submission, finish) = Submission::new(&connection);
        let queued = catch_errors(&connection.device, || {
            self.queue_uploads(0);
            let gpu = self.gpu();
            let mut encoder = gpu.encoder();
            self.encode_dispatches(0, &mut encoder);
            // Each run has its own staging buffer, since earlier runs may still be under way.
            let staging = create_staging_buffer(&gpu.device, status::BYTES);
            gpu.copy_status(&mut encoder, &staging);
            gpu.queue.submit([encoder.finish()]);
            staging
                .clone()
                .map_async(wgpu::MapMode::Read, .., move |mapping| {
                    finish(match mapping {
                        Ok(()) => check_finished(&staging, run),
                        Err(_) => Err(device_lost()),
                    });
                });
        });
        // Errors are known at once, except in a browser, where the mapping then fails.
        match pin!(queued).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(error)) => connection.noted(Err(error)),
            _ => Ok(submission),
        }
    }

    /// Brings a stage's results to the host's tensors, or reports the layer that failed.
    pub(super) async fn download(
        &mut self,
        stage: usize,
        before: Before,
        blocking: bool,
    ) -> Result<(), GpuError> {
        let outcome = self.map_and_read(stage, before, blocking).await;
        self.report(self.gpu().connection.noted(outcome)?)
    }

    /// Gives the index of a layer's failure, if any.
    async fn map_and_read(
        &mut self,
        stage: usize,
        before: Before,
        blocking: bool,
    ) -> Result<Option<usize>, GpuError> {
        if self.is_mapping {
            // An abandoned download left the staging buffers mapped, so replace them. After
            // `unmap`, wgpu would answer the next request as soon as the abandoned work ends.
            self.encoded_ahead = None;
            let gpu = self.gpu.as_mut().expect(HAS_GPU);
            gpu.staging =
                catch_errors(&gpu.device, || Staging::new(&gpu.device, &self.plan)).await?;
        }
        self.is_mapping = true;
        let device = self.gpu().device.clone();
        let queued = catch_errors(&device, || match before {
            Before::RunStage => self.queue_stage(stage),
            Before::Nothing => self.submit_and_map(stage, self.commands(stage, before)),
        });
        for mut mapping in queued.await? {
            if blocking {
                mapping.block(self.wait)?;
            } else {
                mapping.await?;
            }
        }
        let failure = self.read_mapped(stage)?;
        self.is_mapping = false;
        Ok(failure)
    }

    /// Queues all of a stage. Encoding takes about as long as a small model's dispatches do, so the
    /// next stage is encoded in the meantime. After the last stage, that is the first.
    fn queue_stage(&mut self, stage: usize) -> Vec<Submission> {
        self.queue_uploads(stage);
        let commands = match self.encoded_ahead.take() {
            Some((expected, commands)) if expected == stage => commands,
            _ => self.commands(stage, Before::RunStage),
        };
        let mappings = self.submit_and_map(stage, commands);

        let stages = &self.plan.stages;
        let mut later = (stage + 1..stages.len()).chain(0..stage);
        let next = later.find(|&index| matches!(stages[index], Stage::Gpu { .. }));
        let next = next.unwrap_or(stage);
        self.encoded_ahead = Some((next, self.commands(next, Before::RunStage)));
        mappings
    }

    fn commands(&self, stage: usize, before: Before) -> wgpu::CommandBuffer {
        let mut encoder = self.gpu().encoder();
        if before == Before::RunStage {
            self.encode_dispatches(stage, &mut encoder);
        }
        self.encode_downloads(stage, &mut encoder);
        encoder.finish()
    }

    fn encode_downloads(&self, stage: usize, encoder: &mut wgpu::CommandEncoder) {
        let gpu = self.gpu();
        for (staging, layout) in gpu.staging.of_stage(stage) {
            for &StagedDownload { transfer, offset } in &layout.downloads {
                let source = &gpu.buffers[transfer.buffer];
                let size = self.tensors[transfer.tensor].copy_size();
                encoder.copy_buffer_to_buffer(source, 0, staging, offset, size);
            }
        }
        // The status comes last, so that its arrival proves that the other copies ran.
        gpu.copy_status(encoder, gpu.staging.status_buffer());
    }

    /// Gives a submission for the mapping of each staging buffer.
    fn submit_and_map(&self, stage: usize, commands: wgpu::CommandBuffer) -> Vec<Submission> {
        let gpu = self.gpu();
        // The result says nothing in a browser. If it fails, so does a mapping or the status.
        gpu.queue.submit([commands]);
        let mut mappings = Vec::new();
        for (staging, layout) in gpu.staging.of_stage(stage) {
            let (submission, finish) = Submission::new(&gpu.connection);
            staging.map_async(wgpu::MapMode::Read, ..layout.bytes, move |mapping| {
                finish(mapping.map_err(|_| device_lost()));
            });
            mappings.push(submission);
        }
        mappings
    }

    /// Copies the mapped downloads to the host's tensors. Gives the index of a layer's failure, if
    /// any.
    fn read_mapped(&mut self, stage: usize) -> Result<Option<usize>, GpuError> {
        let gpu = self.gpu.as_ref().expect(HAS_GPU);
        let mut failure = None;
        for (index, (staging, layout)) in gpu.staging.of_stage(stage).enumerate() {
            let mapped = staging
                .get_mapped_range(..layout.bytes)
                .map_err(|_| device_lost())?;
            if index == 0 {
                failure = status::check(&mapped, self.last_run)?;
            }
            for &StagedDownload { transfer, offset } in &layout.downloads {
                self.tensors[transfer.tensor].fill_from(&mapped[offset as usize..]);
            }
            drop(mapped);
            staging.unmap();
        }
        Ok(failure)
    }

    fn report(&self, failure: Option<usize>) -> Result<(), GpuError> {
        use Cow::Borrowed;
        match failure.and_then(|index| self.plan.failures.get(index)) {
            None => Ok(()),
            Some([Borrowed(operator), Borrowed(layer), Borrowed(reason)]) => {
                Ok(ErrorSite { operator, layer }.check(Err(reason))?)
            }
            // The runtime's error needs static texts. Only the command line has a plan without
            // them.
            Some([operator, layer, reason]) => {
                Err(GpuError::Usage(format!("{operator} {layer:?}: {reason}")))
            }
        }
    }
}

/// Checks that `run` came to its end. A layer's failure is left for the call that reads the
/// outputs.
fn check_finished(staging: &wgpu::Buffer, run: u32) -> Result<(), GpuError> {
    let mapped = staging.get_mapped_range(..).map_err(|_| device_lost())?;
    status::check(&mapped, run).map(drop)
}
