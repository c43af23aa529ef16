//! Asks for memory before it is needed.

/// Starts to load the cache line at any `address` into the L2 cache.
#[cfg_attr(optimized, inline(always))]
#[allow(unused_variables, reason = "not every target has the instruction")]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(x86_vectors)]
    // SAFETY: the target has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(arm_vectors)]
    // SAFETY: a prefetch neither faults nor changes memory.
    unsafe {
        core::arch::asm!(
            "prfm pldl2keep, [{}]",
            in(reg) address,
            options(readonly, nostack, preserves_flags)
        );
    }
}
