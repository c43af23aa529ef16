//! Finds NEON on 32-bit Arm, where most targets do not promise it.
//!
//! Stable Rust has neither its intrinsics nor its registers, so it cannot be a [`Simd`](super::Simd).
//! The portable kernels run instead, and hand their hot loops to assembly.

use core::ffi::c_ulong;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::Level;

/// Linux's key for the CPU's capabilities, and two of their bits.
const AT_HWCAP: c_ulong = 16;
const HWCAP_NEON: usize = 1 << 12;
const HWCAP_VFPV4: usize = 1 << 16;

unsafe extern "C" {
    safe fn getauxval(key: c_ulong) -> c_ulong;
}

/// Holding a value proves that the CPU has NEON.
#[derive(Clone, Copy)]
pub(crate) struct Neon32 {
    capabilities: usize,
}

impl Neon32 {
    #[inline]
    pub(super) fn detect() -> Option<Self> {
        /// 0 until it is known.
        static CAPABILITIES: AtomicUsize = AtomicUsize::new(0);

        let mut capabilities = CAPABILITIES.load(Ordering::Relaxed);
        if capabilities == 0 {
            capabilities = getauxval(AT_HWCAP) as usize;
            CAPABILITIES.store(capabilities, Ordering::Relaxed);
        }
        (capabilities & HWCAP_NEON != 0).then_some(Self { capabilities })
    }

    /// Present if the CPU has it, and no ceiling rules it out.
    #[inline]
    pub fn get() -> Option<Self> {
        Self::detect().filter(|_| Level::Neon.is_allowed())
    }

    /// Whether it converts `f16`, which a Cortex-A8 does not.
    #[inline]
    pub fn widens_f16(self) -> bool {
        self.capabilities & HWCAP_VFPV4 != 0
    }
}
