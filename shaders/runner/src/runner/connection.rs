//! A device with its queue, and what the models on it share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::poller::Poller;
use super::wait::IN_BROWSER;
use super::waiter::Waiter;
use super::{GpuError, SoftwareAdapter, open_device};

/// Each model and each [`Submission`](super::Submission) on the device holds this.
#[derive(Debug)]
pub(super) struct Connection {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub waiter: Waiter,
    /// Once it is set, no later model gets this device.
    has_failed: Arc<AtomicBool>,
}

/// The device that models share, for as long as one of them lives, and how it was chosen.
type Shared = Option<(Weak<Connection>, SoftwareAdapter)>;

fn with_shared<T>(work: impl FnOnce(&mut Shared) -> T) -> T {
    let locked =
        |shared: &Mutex<Shared>| work(&mut shared.lock().unwrap_or_else(PoisonError::into_inner));
    // A browser's devices cannot leave their thread.
    #[cfg(target_family = "wasm")]
    {
        thread_local!(static SHARED: Mutex<Shared> = const { Mutex::new(None) });
        SHARED.with(locked)
    }
    #[cfg(not(target_family = "wasm"))]
    {
        static SHARED: Mutex<Shared> = Mutex::new(None);
        locked(&SHARED)
    }
}

impl Connection {
    #[cfg_attr(target_family = "wasm", allow(clippy::arc_with_non_send_sync))]
    pub fn new((device, queue): (wgpu::Device, wgpu::Queue)) -> Arc<Self> {
        Arc::new(Self {
            device,
            queue,
            waiter: Waiter::default(),
            has_failed: Arc::default(),
        })
    }

    /// The device that other models have, unless it has failed. Otherwise a new one.
    pub async fn shared() -> Result<Arc<Self>, GpuError> {
        let software = SoftwareAdapter::from_env();
        let usable = |shared: &Shared| {
            let (connection, _) = shared.as_ref().filter(|(_, chosen)| *chosen == software)?;
            connection.upgrade().filter(|connection| connection.works())
        };
        if let Some(connection) = with_shared(|shared| usable(shared)) {
            return Ok(connection);
        }
        let opened = Self::new(open_device(software).await?.handles());
        let has_failed = opened.has_failed.clone();
        opened
            .device
            .set_device_lost_callback(move |_, _| has_failed.store(true, Ordering::Relaxed));
        // Another model may have opened one in the meantime.
        Ok(with_shared(|shared| {
            usable(shared).unwrap_or_else(|| {
                *shared = Some((Arc::downgrade(&opened), software));
                opened
            })
        }))
    }

    /// A native device tells of its loss only when it is used.
    fn works(&self) -> bool {
        let answers = || {
            Poller::new(&self.device, &self.queue)
                .submit_nothing()
                .is_ok()
        };
        !self.has_failed.load(Ordering::Relaxed) && (IN_BROWSER || answers())
    }

    /// Passes an outcome on, and notes a failure of the device. After a run that Metal has dropped,
    /// it may drop all later ones of that queue.
    pub fn noted<T>(&self, outcome: Result<T, GpuError>) -> Result<T, GpuError> {
        if matches!(outcome, Err(GpuError::Device(_))) {
            self.has_failed.store(true, Ordering::Relaxed);
        }
        outcome
    }
}
