//! The ways to wait for the GPU.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};
use std::thread;

use futures_channel::oneshot;

use super::error::device_lost;
use super::poller::Poller;
use super::{Connection, GpuError};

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
pub(super) struct Reporter(Mutex<Option<oneshot::Sender<Outcome>>>);

impl Reporter {
    pub fn send(&self, outcome: Outcome) {
        let sender = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(sender) = sender {
            _ = sender.send(outcome);
        }
    }
}

/// The end of some work on the GPU. Poll it with [`Submission::is_done`], or await it.
#[derive(Debug)]
pub struct Submission {
    /// `None` for work that was done from the start.
    connection: Option<Arc<Connection>>,
    /// `None` in a browser, and for work that was done from the start.
    poller: Option<Poller>,
    /// Lives as long as the callback has not run.
    reporter: Weak<Reporter>,
    receiver: oneshot::Receiver<Outcome>,
    outcome: Option<Outcome>,
    /// Whether the device's thread polls for it.
    is_watched: bool,
}

impl Submission {
    /// Also gives a function for the work's callback to call. If that is dropped without a call,
    /// the device counts as lost.
    pub(super) fn new(connection: &Arc<Connection>) -> (Self, impl FnOnce(Outcome) + Send + use<>) {
        let (sender, receiver) = oneshot::channel();
        let reporter = Arc::new(Reporter(Mutex::new(Some(sender))));
        let submission = Self {
            connection: Some(connection.clone()),
            poller: (!IN_BROWSER).then(|| Poller::new(&connection.device, &connection.queue)),
            reporter: Arc::downgrade(&reporter),
            receiver,
            outcome: None,
            is_watched: false,
        };
        (submission, move |outcome| reporter.send(outcome))
    }

    pub(super) fn done() -> Self {
        Self {
            connection: None,
            poller: None,
            reporter: Weak::new(),
            receiver: oneshot::channel().1,
            outcome: Some(Ok(())),
            is_watched: false,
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
        self.checked_outcome().transpose().map(|end| end.is_some())
    }

    fn checked_outcome(&self) -> Option<Outcome> {
        let outcome = self.outcome.clone()?;
        Some(match &self.connection {
            Some(connection) => connection.noted(outcome),
            None => outcome,
        })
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
}

impl Future for Submission {
    type Output = Result<(), GpuError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_done()? {
            return Poll::Ready(Ok(()));
        }
        if !self.is_watched
            && let (Some(connection), Some(poller)) = (&self.connection, &self.poller)
        {
            connection
                .waiter
                .watch(poller.clone(), self.reporter.clone())?;
            self.is_watched = true;
        }
        let received = std::task::ready!(Pin::new(&mut self.receiver).poll(context));
        self.outcome = Some(received.unwrap_or_else(|oneshot::Canceled| Err(device_lost())));
        Poll::Ready(self.is_done().map(drop))
    }
}
