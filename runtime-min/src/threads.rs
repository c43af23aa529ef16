//! Shares a large layer between threads, with the feature `rayon`.

#[cfg(feature = "rayon")]
mod helpers;

use core::ops::Range;

/// How many threads a layer may get.
#[inline]
pub(crate) fn count() -> usize {
    #[cfg(feature = "rayon")]
    return rayon_core::current_num_threads();
    #[cfg(not(feature = "rayon"))]
    1
}

/// Calls `body` on parts that together are `0..len`. `work` estimates the vector operations of all
/// parts together.
///
/// # Safety
///
/// Unless `work` is 0, calls for different parts may run at once.
#[cfg_attr(optimized, inline(always))]
pub(crate) unsafe fn split(len: usize, work: usize, body: impl Fn(Range<usize>)) {
    /// Below this, moving the data between cores takes longer than sharing saves.
    const MIN_WORK: usize = 2_500;

    if cfg!(feature = "rayon") && work >= MIN_WORK {
        #[cfg(feature = "rayon")]
        // SAFETY: the caller's promise.
        return unsafe { helpers::share(len, &body) };
    }
    body(0..len);
}

/// The addresses of `len` bytes.
#[inline]
pub(crate) fn addresses(start: *const u8, len: usize) -> Range<usize> {
    start.addr()..start.addr().saturating_add(len)
}

/// Whether the `written` addresses are none of the `others`.
#[inline]
pub(crate) fn are_apart(written: &Range<usize>, others: &[Range<usize>]) -> bool {
    let is_apart = |other: &Range<usize>| other.end <= written.start || written.end <= other.start;
    others.iter().all(is_apart)
}
