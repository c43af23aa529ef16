//! The ways to wait for the GPU.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};
use std::thread;

use futures_channel::oneshot;

use super::GpuError;
use super::error::device_lost;
use super::poller::Poller;

/// A browser runs callbacks by itself, and has no thread that may block.
pub(super) const IN_BROWSER: bool = cfg!(target_family = "wasm");

/// How a `GpuModel` waits for the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitType {
    /// Blocks without using the CPU.
    #[default]
    Passive,
    /// Spins, for the lowest latency.
    Active,
    /// Spins, and between runs keeps the GPU from idling with a tiny dispatch every millisecond.
    /// That ends when the model is dropped or gets another wait type.
    Aggressive,
    /// `submit` returns as soon as the work is queued. Calls that return outputs wait passively.
    DoNotWait,
}

type Outcome = Result<(), GpuError>;

/// Sends an outcome once. The work's callback and a thread that finds the device lost both report
/// here, and the first wins.
#[derive(Debug)]
struct Reporter(Mutex<Option<oneshot::Sender<Outcome>>>);

impl Reporter {
    fn send(&self, outcome: Outcome) {
        let sender = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(sender) = sender {
            _ = sender.send(outcome);
        }
    }
}

/// The end of some work on the GPU. Poll it with [`Submission::is_done`], or await it.
#[derive(Debug)]
#[cfg_attr(target_family = "wasm", allow(dead_code))]
pub struct Submission {
    /// `None` in a browser, and for work that was done from the start.
    poller: Option<Poller>,
    /// Lives as long as the callback has not run.
    reporter: Weak<Reporter>,
    receiver: oneshot::Receiver<Outcome>,
    outcome: Option<Outcome>,
    has_polling_thread: bool,
}

impl Submission {
    /// Also gives a function for the work's callback to call. If that is dropped without a call,
    /// the device counts as lost.
    pub(super) fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> (Self, impl FnOnce(Outcome) + Send + use<>) {
        let (sender, receiver) = oneshot::channel();
        let reporter = Arc::new(Reporter(Mutex::new(Some(sender))));
        let submission = Self {
            poller: (!IN_BROWSER).then(|| Poller::new(device, queue)),
            reporter: Arc::downgrade(&reporter),
            receiver,
            outcome: None,
            has_polling_thread: false,
        };
        (submission, move |outcome| reporter.send(outcome))
    }

    pub(super) fn done() -> Self {
        Self {
            poller: None,
            reporter: Weak::new(),
            receiver: oneshot::channel().1,
            outcome: Some(Ok(())),
            has_polling_thread: false,
        }
    }

    /// Whether the work has ended. It never blocks.
    ///
    /// # Errors
    ///
    /// If the device is lost, or did not finish the work.
    pub fn is_done(&mut self) -> Result<bool, GpuError> {
        self.advance(Poller::poll)
    }

    /// Polls the device once, and says whether the work has ended.
    fn advance(&mut self, poll: fn(&mut Poller) -> Outcome) -> Result<bool, GpuError> {
        if self.outcome.is_none() {
            let polled = self.poller.as_mut().map_or(Ok(()), poll);
            self.outcome = match self.receiver.try_recv() {
                Ok(Some(outcome)) => Some(outcome),
                Ok(None) => polled.err().map(Err),
                Err(oneshot::Canceled) => Some(Err(device_lost())),
            };
        }
        match &self.outcome {
            None => Ok(false),
            Some(Ok(())) => Ok(true),
            Some(Err(error)) => Err(error.clone()),
        }
    }

    pub(super) fn block(&mut self, wait: WaitType) -> Outcome {
        let poll = match wait {
            WaitType::Active | WaitType::Aggressive => Poller::poll,
            WaitType::Passive | WaitType::DoNotWait => Poller::wait,
        };
        while !self.advance(poll)? {
            // Another thread may be about to call back, and a software adapter needs the core.
            thread::yield_now();
        }
        Ok(())
    }

    /// Callbacks run only while someone polls the device.
    #[cfg(not(target_family = "wasm"))]
    fn start_polling_thread(&self) -> Outcome {
        let Some(mut poller) = self.poller.clone() else {
            return Ok(());
        };
        let reporter = self.reporter.clone();
        let polling = thread::Builder::new().spawn(move || {
            while let Some(reporter) = reporter.upgrade() {
                if let Err(error) = poller.wait() {
                    return reporter.send(Err(error));
                }
                thread::yield_now();
            }
        });
        polling
            .map(drop)
            .map_err(|error| GpuError::Device(format!("cannot start a thread to wait: {error}")))
    }
}

impl Future for Submission {
    type Output = Result<(), GpuError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_done()? {
            return Poll::Ready(Ok(()));
        }
        #[cfg(not(target_family = "wasm"))]
        if !self.has_polling_thread {
            self.start_polling_thread()?;
            self.has_polling_thread = true;
        }
        let received = std::task::ready!(Pin::new(&mut self.receiver).poll(context));
        let outcome = received.unwrap_or_else(|oneshot::Canceled| Err(device_lost()));
        Poll::Ready(self.outcome.insert(outcome).clone())
    }
}
