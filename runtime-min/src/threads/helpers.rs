//! Threads of rayon's pool that spin from one layer to the next, since waking one can take as long
//! as a whole layer. The calling thread publishes each layer as a [`Job`], and works on it too.
//! Several models can run at once, and the helpers then work on the jobs of each in turn.
//!
//! Threads are numbered. The caller is 0, and the *helpers* are the others.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, TryLockError};
use std::time::{Duration, Instant};

/// Each part of a job has a bit in a `u64`.
const MAX_PARTS: usize = u64::BITS as usize;
/// So has each thread.
const MAX_THREADS: usize = u64::BITS as usize;

/// The callers that can have a job published at once. Any further one works alone meanwhile.
const MAX_CALLERS: usize = 16;

static BOARDS: [Board; MAX_CALLERS] = [const { Board::new() }; MAX_CALLERS];
/// How many of those have ever had a job, which are all that helpers look at.
static USED_BOARDS: AtomicUsize = AtomicUsize::new(0);
/// A bit for each helper that has been spawned and has not returned.
static LIVE_HELPERS: AtomicU64 = AtomicU64::new(0);

/// Where one caller publishes its jobs. It shares no cache line with another.
#[repr(align(128))]
struct Board {
    /// Held by the caller whose job is here.
    owner: Mutex<()>,
    /// Helpers hold it for reading while they work.
    job: RwLock<Option<&'static Job<'static>>>,
    /// Counts the jobs so far, so that idle helpers need not touch the lock.
    job_count: AtomicUsize,
}

impl Board {
    const fn new() -> Self {
        Self {
            owner: Mutex::new(()),
            job: RwLock::new(None),
            job_count: AtomicUsize::new(0),
        }
    }

    /// The first board that is free, which is the caller's until it drops the guard.
    fn take() -> Option<(&'static Self, MutexGuard<'static, ()>)> {
        BOARDS.iter().enumerate().find_map(|(index, board)| {
            let guard = match board.owner.try_lock() {
                Ok(guard) => guard,
                // It guards nothing that a panic could damage.
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => return None,
            };
            if USED_BOARDS.load(Relaxed) <= index {
                USED_BOARDS.fetch_max(index + 1, Relaxed);
            }
            Some((board, guard))
        })
    }
}

struct Job<'a> {
    body: &'a dyn Fn(Range<usize>),
    len: usize,
    part_len: usize,
    threads: usize,
    /// A bit for each part that a thread has claimed.
    claimed: AtomicU64,
}

// SAFETY: the promise of `share`'s caller, and `work` hands out each part once.
unsafe impl Sync for Job<'_> {}

impl Job<'_> {
    /// A thread starts at the same fraction of every layer, whose input is then still in its core's
    /// cache. It goes on to any unclaimed part, so that a late thread causes little delay.
    fn work(&self, thread: usize) {
        let parts = self.len.div_ceil(self.part_len);
        let first = thread * parts / self.threads;
        for offset in 0..parts {
            let part = (first + offset) % parts;
            let bit = 1 << part;
            if self.claimed.fetch_or(bit, Relaxed) & bit == 0 {
                let start = part * self.part_len;
                (self.body)(start..self.len.min(start + self.part_len));
            }
        }
    }
}

/// When dropped, waits until no helper works on the board's job, and withdraws it.
struct JobGuard(&'static Board);

impl Drop for JobGuard {
    fn drop(&mut self) {
        /// The last part is about to end, unless its thread has been preempted.
        const SPINS: usize = 10_000;

        for _ in 0..SPINS {
            if let Ok(mut job) = self.0.job.try_write() {
                *job = None;
                return;
            }
            core::hint::spin_loop();
        }
        *self.0.job.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Calls `body` on parts that together are `0..len`, on several threads.
///
/// # Safety
///
/// Calls for different parts may run at once.
pub(super) unsafe fn share(len: usize, body: &dyn Fn(Range<usize>)) {
    let Some((board, _owner)) = Board::take() else {
        return body(0..len);
    };
    let threads = super::count().min(MAX_THREADS);
    let job = Job {
        body,
        len,
        part_len: part_len(len, threads),
        threads,
        claimed: AtomicU64::new(0),
    };

    let _guard = JobGuard(board);
    // SAFETY: `_guard` is dropped before `job`, and takes this reference from every helper.
    let published = unsafe { core::mem::transmute::<&Job<'_>, &'static Job<'static>>(&job) };
    *board.job.write().unwrap_or_else(PoisonError::into_inner) = Some(published);
    board.job_count.fetch_add(1, Relaxed);
    for thread in 1..threads {
        let bit = 1 << thread;
        if LIVE_HELPERS.load(Relaxed) & bit == 0 {
            LIVE_HELPERS.fetch_or(bit, Relaxed);
            rayon_core::spawn(move || help(thread));
        }
    }
    job.work(0);
}

/// Gives each thread up to four parts, and all together at most [`MAX_PARTS`].
fn part_len(len: usize, threads: usize) -> usize {
    /// Each part reads all of the weights, so a thread gets several only if they are this long.
    const MIN_LEN_FOR_SEVERAL: usize = 48;

    let max_parts = (4 * threads).min(MAX_PARTS);
    let min_len = len.div_ceil(max_parts).max(MIN_LEN_FOR_SEVERAL);
    let parts_per_thread = (len / threads / min_len).max(1);
    len.div_ceil(parts_per_thread * threads)
}

/// Works on each job that is published. It returns its thread to the pool when no more come, and
/// now and then in any case, so that the pool's other tasks get to run.
fn help(thread: usize) {
    const MAX_IDLE_TIME: Duration = Duration::from_micros(500);
    const MAX_TOTAL_TIME: Duration = Duration::from_millis(50);

    let start = Instant::now();
    let mut idle_since = start;
    let mut last_jobs = [None; MAX_CALLERS];
    while idle_since.elapsed() < MAX_IDLE_TIME && idle_since - start < MAX_TOTAL_TIME {
        for (board, last_job) in BOARDS
            .iter()
            .zip(&mut last_jobs)
            .take(USED_BOARDS.load(Relaxed))
        {
            let newest_job = Some(board.job_count.load(Relaxed));
            if newest_job != *last_job
                && let Ok(published) = board.job.try_read()
            {
                if let Some(job) = *published {
                    job.work(thread);
                }
                drop(published);
                *last_job = newest_job;
                idle_since = Instant::now();
            }
        }
        core::hint::spin_loop();
    }
    LIVE_HELPERS.fetch_and(!(1 << thread), Relaxed);
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicBool;
    use std::thread;

    use super::*;

    /// Whether a helper works on each of two jobs while both are published.
    fn both_get_help(pool: &rayon_core::ThreadPool) -> bool {
        let is_helped = [const { AtomicBool::new(false) }; 2];
        let are_both_helped = || is_helped.iter().all(|flag| flag.load(Relaxed));
        let both_published = Barrier::new(2);
        let run = |caller: usize| {
            let own_thread = thread::current().id();
            let has_waited = AtomicBool::new(false);
            let body = |_| {
                if thread::current().id() != own_thread {
                    is_helped[caller].store(true, Relaxed);
                } else if !has_waited.swap(true, Relaxed) {
                    let start = Instant::now();
                    while !are_both_helped() && start.elapsed() < Duration::from_secs(1) {
                        thread::yield_now();
                    }
                }
            };
            both_published.wait();
            // SAFETY: `body` only touches atomics.
            unsafe { share(4, &body) };
        };
        pool.join(|| run(0), || run(1));
        are_both_helped()
    }

    #[test]
    fn two_callers_at_once_both_get_helpers() {
        let pool = rayon_core::ThreadPoolBuilder::new()
            .num_threads(4)
            .build()
            .unwrap();
        // The helpers may go idle just before the second job comes.
        assert!((0..20).any(|_| both_get_help(&pool)));
    }
}
