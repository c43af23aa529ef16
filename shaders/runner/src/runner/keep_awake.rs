//! Keeps the GPU's clocks up between runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::gpu::{Dispatch, Gpu, scoped};
use super::{GpuError, Submission};
use crate::plan::Plan;

const INTERVAL: Duration = Duration::from_millis(1);

/// A thread that nudges an idle GPU until this is dropped.
pub(super) struct KeepAwake {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl KeepAwake {
    #[cfg(target_family = "wasm")]
    pub fn start(_: &Gpu) -> Result<Self, GpuError> {
        Err(GpuError::Usage(
            "a browser has no thread to keep the GPU awake".to_owned(),
        ))
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn start(gpu: &Gpu) -> Result<Self, GpuError> {
        let ((stop, stopped), device, queue) =
            (mpsc::channel(), gpu.device.clone(), gpu.queue.clone());
        let thread = thread::Builder::new()
            .name("nnbake-awake".to_owned())
            .spawn(move || {
                // A lost device ends the thread, and the next run reports it.
                _ = nudge_until_stopped(&device, &queue, &stopped);
            });
        let thread =
            thread.map_err(|error| GpuError::Device(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

#[cfg_attr(target_family = "wasm", allow(dead_code))]
fn nudge_until_stopped(
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    stopped: &mpsc::Receiver<()>,
) -> Result<(), GpuError> {
    let wgsl = format!(
        "@compute @workgroup_size(1) fn {}() {{}}",
        Plan::ENTRY_POINT
    );
    let idle = pollster::block_on(scoped(device, || Dispatch::single(device, &wgsl, &[])))?;
    let nudge = || {
        let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        idle.encode(&mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default()));
        queue.submit([encoder.finish()]);
        let (submission, finish) = Submission::new(device, queue);
        queue.on_submitted_work_done(move || finish(Ok(())));
        submission
    };
    // A nudge that is behind a run is not done, so a busy GPU gets no more.
    let mut last_nudge = Submission::done();
    while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
        if last_nudge.is_done()? {
            last_nudge = pollster::block_on(scoped(device, nudge))?;
        }
    }
    Ok(())
}

impl Drop for KeepAwake {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}
