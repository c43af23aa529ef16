//! Threads of rayon's pool that stay awake from one layer to the next, since waking one takes as long
//! as a whole layer may. The calling thread posts each layer on a board, and works on it too.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError, RwLock, TryLockError};
use std::time::{Duration, Instant};

/// Of parts and of threads, which each have a bit in a word.
const MOST: usize = u64::BITS as usize;

/// Held by the thread whose layer is on the board. Any other works alone meanwhile.
static LEAD: Mutex<()> = Mutex::new(());
/// Helpers hold it for reading while they work.
static BOARD: RwLock<Option<&'static Job<'static>>> = RwLock::new(None);
/// Counts the jobs, so that waiting helpers need not touch the lock.
static POSTED: AtomicUsize = AtomicUsize::new(0);
/// The seats that have a helper.
static SEATS: AtomicU64 = AtomicU64::new(0);

struct Job<'a> {
    body: &'a dyn Fn(Range<usize>),
    len: usize,
    part: usize,
    threads: usize,
    taken: AtomicU64,
}

// SAFETY: the promise of `share`'s caller, and `work` hands out each part once.
unsafe impl Sync for Job<'_> {}

impl Job<'_> {
    /// A seat starts at the same share of every layer, which is then still in its core's cache. It goes on to
    /// whatever is left, so that a late thread delays little.
    fn work(&self, seat: usize) {
        let parts = self.len.div_ceil(self.part);
        for index in (0..parts).map(|turn| (seat * parts / self.threads + turn) % parts) {
            if self.taken.fetch_or(1 << index, Relaxed) & 1 << index == 0 {
                (self.body)(index * self.part..self.len.min((index + 1) * self.part));
            }
        }
    }
}

/// Takes the job off the board when dropped, once no helper is at it.
struct Posting;

impl Drop for Posting {
    fn drop(&mut self) {
        /// The last part is about to end, unless its thread has lost its core.
        const SPINS: usize = 10_000;

        let spun = (0..SPINS).find_map(|_| {
            BOARD
                .try_write()
                .inspect_err(|_| core::hint::spin_loop())
                .ok()
        });
        *spun.unwrap_or_else(|| BOARD.write().unwrap_or_else(PoisonError::into_inner)) = None;
    }
}

/// # Safety
///
/// Calls for different parts may run at once.
pub(super) unsafe fn share(len: usize, body: &dyn Fn(Range<usize>)) {
    /// Each part passes over all of the weights, so only a long layer gets more parts than threads.
    const SHORTEST_EXTRA_PART: usize = 48;

    // A poisoned lock is held all the same, and guards nothing that a panic could damage.
    let lead = LEAD.try_lock();
    if matches!(lead, Err(TryLockError::WouldBlock)) {
        return body(0..len);
    }
    let threads = super::count().min(MOST);
    let extra = len
        .div_ceil((4 * threads).min(MOST))
        .max(SHORTEST_EXTRA_PART);
    let rounds = (len / threads / extra).max(1);
    let job = Job {
        body,
        len,
        part: len.div_ceil(rounds * threads),
        threads,
        taken: AtomicU64::new(0),
    };

    let _posting = Posting;
    // SAFETY: `_posting` is dropped before `job`, and takes this reference from every helper.
    let lasting = unsafe { core::mem::transmute::<&Job<'_>, &'static Job<'static>>(&job) };
    *BOARD.write().unwrap_or_else(PoisonError::into_inner) = Some(lasting);
    POSTED.fetch_add(1, Relaxed);
    for seat in (1..threads).filter(|seat| SEATS.load(Relaxed) & 1 << seat == 0) {
        SEATS.fetch_or(1 << seat, Relaxed);
        rayon_core::spawn(move || help(seat));
    }
    job.work(0);
}

/// Gives the thread back to the pool when no more layers come, and now and then in any case.
fn help(seat: usize) {
    const PATIENCE: Duration = Duration::from_micros(500);
    const SHIFT: Duration = Duration::from_millis(50);

    let (start, mut seen) = (Instant::now(), None);
    let mut idle_since = start;
    while idle_since.elapsed() < PATIENCE && idle_since - start < SHIFT {
        let posted = Some(POSTED.load(Relaxed));
        if posted != seen
            && let Ok(board) = BOARD.try_read()
        {
            board.inspect(|job| job.work(seat));
            drop(board);
            (seen, idle_since) = (posted, Instant::now());
        }
        core::hint::spin_loop();
    }
    SEATS.fetch_and(!(1 << seat), Relaxed);
}
