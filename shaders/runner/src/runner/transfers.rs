//! Queues a stage on the GPU, with its uploads and downloads.

use std::borrow::Cow;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use nnbake_runtime::kernels::ErrorSite;

use super::error::device_lost;
use super::gpu::{Gpu, catch_errors, copy_size, create_staging_buffer};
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

    /// Queues a stage's uploads, and encodes its dispatches.
    fn encode_stage(&self, stage: usize, encoder: &mut wgpu::CommandEncoder) {
        let Stage::Gpu {
            uploads,
            dispatches,
            ..
        } = &self.plan.stages[stage]
        else {
            return;
        };
        let gpu = self.gpu();
        for upload in uploads {
            let bytes = self.tensors[upload.tensor].padded_bytes();
            gpu.queue
                .write_buffer(&gpu.buffers[upload.buffer], 0, bytes);
        }
        gpu.encode(encoder, dispatches.clone(), self.last_run);
    }

    /// Queues the plan's only stage, and downloads nothing but the status.
    pub(super) fn submit_only_stage(&self) -> Result<Submission, GpuError> {
        let gpu = self.gpu();
        let run = self.last_run;
        let (submission, finish) = Submission::new(&gpu.device, &gpu.queue);
        let queued = catch_errors(&gpu.device, || {
            let mut encoder = gpu.encoder();
            self.encode_stage(0, &mut encoder);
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
            Poll::Ready(Err(error)) => Err(error),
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
        if self.is_mapping {
            // An abandoned download left the staging buffers mapped, so replace them. After
            // `unmap`, wgpu would answer the next request as soon as the abandoned work ends.
            let gpu = self.gpu.as_mut().expect(HAS_GPU);
            gpu.staging =
                catch_errors(&gpu.device, || Staging::new(&gpu.device, &self.plan)).await?;
        }
        self.is_mapping = true;
        let queued = catch_errors(&self.gpu().device, || {
            let mut encoder = self.gpu().encoder();
            if before == Before::RunStage {
                self.encode_stage(stage, &mut encoder);
            }
            self.encode_downloads(stage, &mut encoder);
            // The result says nothing in a browser. If it fails, so does a mapping or the status.
            self.gpu().queue.submit([encoder.finish()]);
            self.start_mapping(stage)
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
        self.report(failure)
    }

    fn encode_downloads(&self, stage: usize, encoder: &mut wgpu::CommandEncoder) {
        let gpu = self.gpu();
        for (staging, layout) in gpu.staging.of_stage(stage) {
            for &StagedDownload { transfer, offset } in &layout.downloads {
                let source = &gpu.buffers[transfer.buffer];
                let size = copy_size(self.plan.tensors[transfer.tensor]);
                encoder.copy_buffer_to_buffer(source, 0, staging, offset, size);
            }
        }
        // The status comes last, so that its arrival proves that the other copies ran.
        gpu.copy_status(encoder, gpu.staging.status_buffer());
    }

    /// Gives a submission for the mapping of each staging buffer.
    fn start_mapping(&self, stage: usize) -> Vec<Submission> {
        let gpu = self.gpu();
        let mut mappings = Vec::new();
        for (staging, layout) in gpu.staging.of_stage(stage) {
            let (submission, finish) = Submission::new(&gpu.device, &gpu.queue);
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
