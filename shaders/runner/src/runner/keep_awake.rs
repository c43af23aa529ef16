//! Keeps the GPU's clocks up between runs.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::gpu::{BoundPipeline, Gpu, catch_errors};
use super::{Connection, GpuError, Submission};
use crate::plan::Plan;

const INTERVAL: Duration = Duration::from_millis(1);

/// A thread that gives an idle GPU empty dispatches until this is dropped.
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
        let (stop, stopped) = mpsc::channel();
        let connection = gpu.connection.clone();
        let thread = std::thread::Builder::new()
            .name("nnbake-awake".to_owned())
            .spawn(move || {
                // A lost device ends the thread, and the next run reports it.
                _ = dispatch_until_stopped(&connection, &stopped);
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
fn dispatch_until_stopped(
    connection: &Arc<Connection>,
    stopped: &mpsc::Receiver<()>,
) -> Result<(), GpuError> {
    let Connection { device, queue, .. } = &**connection;
    let wgsl = format!(
        "@compute @workgroup_size(1) fn {}() {{}}",
        Plan::ENTRY_POINT
    );
    let empty = pollster::block_on(catch_errors(device, || {
        BoundPipeline::single(device, &wgsl, &[])
    }))?;
    let dispatch = || {
        let mut encoder = device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        empty.encode(&mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default()));
        queue.submit([encoder.finish()]);
        let (submission, finish) = Submission::new(connection);
        queue.on_submitted_work_done(move || finish(Ok(())));
        submission
    };
    // Only one is queued at a time, so they do not pile up behind a long run.
    let mut last_dispatch = Submission::done();
    while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
        if last_dispatch.is_done()? {
            last_dispatch = pollster::block_on(catch_errors(device, dispatch))?;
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
