//! Makes a native device run its callbacks, and notices if it is lost.
//!
//! `Device::poll` panics if the device is lost under it. Where a panic cannot be caught, an empty
//! submission takes its place: that also runs the callbacks that are due, and it reports a lost
//! device.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use wgpu::PollType;

use super::GpuError;
use super::error::device_lost;
use super::gpu::catch_errors;

/// Empty submissions queue up behind the work, so the pause between them grows with the wait. It is
/// the time so far divided by this, which also bounds how late the end of the work is noticed.
const WAIT_PER_PAUSE: u32 = 16;
const MIN_PAUSE: Duration = Duration::from_micros(20);

/// Polls a device during one wait.
#[derive(Clone, Debug)]
pub(super) struct Poller {
    device: wgpu::Device,
    queue: wgpu::Queue,
    can_catch_panics: bool,
    started: Instant,
    next_submission: Instant,
}

impl Poller {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let now = Instant::now();
        Self {
            device: device.clone(),
            queue: queue.clone(),
            can_catch_panics: cfg!(panic = "unwind"),
            started: now,
            next_submission: now,
        }
    }

    /// Never blocks.
    pub fn poll(&mut self) -> Result<(), GpuError> {
        if self.can_catch_panics {
            self.poll_device(PollType::Poll)
        } else {
            self.submit_nothing()
        }
    }

    /// Blocks without using the CPU. It may return before the work has ended.
    pub fn wait(&mut self) -> Result<(), GpuError> {
        if self.can_catch_panics {
            return self.poll_device(PollType::wait_indefinitely());
        }
        thread::sleep(
            self.next_submission
                .saturating_duration_since(Instant::now()),
        );
        self.submit_nothing()
    }

    fn poll_device(&self, how: PollType) -> Result<(), GpuError> {
        match catch_unwind(AssertUnwindSafe(|| self.device.poll(how))) {
            Ok(Ok(_)) => Ok(()),
            _ => Err(device_lost()),
        }
    }

    /// Never blocks, and never panics.
    pub fn submit_nothing(&mut self) -> Result<(), GpuError> {
        let now = Instant::now();
        if now < self.next_submission {
            return Ok(());
        }
        self.next_submission = now + MIN_PAUSE.max((now - self.started) / WAIT_PER_PAUSE);
        let submitted = pollster::block_on(catch_errors(&self.device, || self.queue.submit([])))?;
        submitted.map(drop).ok_or_else(device_lost)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::runner::gpu::create_staging_buffer;
    use crate::runner::{OpenDevice, SoftwareAdapter, open_device};

    #[test]
    fn without_unwinding_callbacks_run_and_a_lost_device_is_an_error() {
        let OpenDevice { device, queue, .. } =
            match pollster::block_on(open_device(SoftwareAdapter::Allowed)) {
                Ok(opened) => opened,
                Err(error) if std::env::var_os("NNBAKE_NO_SKIPS").is_some() => panic!("{error}"),
                Err(error) => return eprintln!("skipped: {error}"),
            };
        let mut poller = Poller {
            can_catch_panics: false,
            ..Poller::new(&device, &queue)
        };
        let staging = create_staging_buffer(&device, 4);
        queue.write_buffer(&staging, 0, &[1, 2, 3, 4]);
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| {
            sender.send(outcome).unwrap()
        });
        while mapped.try_recv().is_err() {
            poller.wait().unwrap();
        }
        assert_eq!(staging.get_mapped_range(..).unwrap()[..], [1, 2, 3, 4]);

        device.destroy();
        assert_eq!(poller.wait(), Err(device_lost()));
    }
}
