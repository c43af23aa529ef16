//! The thread that polls a native device while its work is awaited. Callbacks run only while
//! someone does.

#![cfg_attr(target_family = "wasm", allow(dead_code, unused_imports))]

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError, Weak};
use std::thread;

use super::GpuError;
use super::poller::Poller;
use super::wait::Reporter;

/// Work that has ended once its reporter is gone.
type Awaited = (Poller, Weak<Reporter>);

/// Its thread starts on first need, and ends after this is dropped.
#[derive(Debug, Default)]
pub(super) struct Waiter(Mutex<Option<Sender<Awaited>>>);

impl Waiter {
    /// Has the device polled until the work's callback has run, or the device is lost.
    pub fn watch(&self, poller: Poller, reporter: Weak<Reporter>) -> Result<(), GpuError> {
        let mut sender = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A waker or a callback that panics ends the thread.
        let unsent = match &*sender {
            Some(sender) => sender.send((poller, reporter)).err().map(|error| error.0),
            None => Some((poller, reporter)),
        };
        if let Some(awaited) = unsent {
            *sender = Some(start(awaited)?);
        }
        Ok(())
    }
}

#[cfg(not(target_family = "wasm"))]
fn start(first: Awaited) -> Result<Sender<Awaited>, GpuError> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .name("nnbake-wait".to_owned())
        .spawn(move || wait_for_each(first, receiver))
        .map_err(|error| GpuError::Device(format!("cannot start a thread to wait: {error}")))?;
    Ok(sender)
}

#[cfg(target_family = "wasm")]
fn start(_: Awaited) -> Result<Sender<Awaited>, GpuError> {
    unreachable!("a browser runs callbacks by itself")
}

fn wait_for_each(first: Awaited, later: Receiver<Awaited>) {
    for (mut poller, reporter) in [first].into_iter().chain(later) {
        while let Some(reporter) = reporter.upgrade() {
            if let Err(error) = poller.wait() {
                reporter.send(Err(error));
                break;
            }
            thread::yield_now();
        }
    }
}
