//! Picks an instruction set at run time.

use super::Simd;
use super::portable::Portable;

/// Work that any instruction set can do: a closure that is generic over [`Simd`].
pub(crate) trait SimdTask {
    /// Whether it uses integer dot products. Only then is it compiled for the levels whose only
    /// extension is those.
    #[allow(dead_code, reason = "not every target has such a level")]
    const USES_DOT: bool = false;

    /// Called inside [`Simd::enter`], so implementations are forced inline.
    fn run<S: Simd>(self, simd: S);
}

/// Takes the tuned instruction sets, fastest first, each with the `cfg` that it is compiled under,
/// and perhaps a constant of [`SimdTask`] that has to be true.
macro_rules! levels {
    ($($(#[$docs:meta])* $level:ident if $cfg:ident $(&& $is_wanted:ident)? => $simd:ty,)*) => {
        /// The instruction sets that have kernels. Within an architecture, the faster comes first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Level {
            $($(#[$docs])* $level,)*
            /// Plain Rust.
            Portable,
        }

        impl Level {
            /// The levels that this CPU can run, slowest first.
            pub fn available() -> impl Iterator<Item = Self> {
                let all = [
                    $(#[cfg($cfg)] <$simd>::detect().map(|_| Self::$level),)*
                    Some(Self::Portable),
                ];
                all.into_iter().rev().flatten()
            }
        }

        /// Runs `kernel` with the best instruction set.
        #[cfg_attr(optimized, inline(always))]
        pub(crate) fn run<K: SimdTask>(kernel: K) {
            $(
                #[cfg($cfg)]
                if const { true $(&& K::$is_wanted)? }
                    && let Some(simd) = <$simd>::detect()
                    && Level::$level.is_allowed()
                {
                    return enter(simd, kernel);
                }
            )*
            enter(Portable, kernel);
        }
    };
}

levels! {
    /// AVX-512 with VNNI.
    Vnni if x86_vectors && USES_DOT => super::avx512::Avx512::<true>,
    /// AVX-512 F, BW, DQ and VL.
    Avx512 if x86_vectors => super::avx512::Avx512::<false>,
    /// AVX2 and AVX-VNNI.
    AvxVnni if x86_vectors && USES_DOT => super::avx2::Avx2::<true>,
    /// AVX2, FMA and F16C.
    Avx2 if x86_vectors => super::avx2::Avx2::<false>,
    /// NEON and the dot product extension.
    NeonDot if arm_vectors && USES_DOT => super::neon::Neon::<true>,
    /// NEON.
    Neon if arm_vectors => super::neon::Neon::<false>,
    /// WebAssembly's simd128.
    Simd128 if wasm_vectors => super::wasm::Simd128,
}

#[cfg(any(x86_vectors, arm_vectors))]
static CEILING: core::sync::atomic::AtomicU8 = core::sync::atomic::AtomicU8::new(0);

impl Level {
    /// Keeps every thread at or below this level, so that one machine can test and time them all.
    /// WebAssembly has only the level that it is built for, which keeps the other out of the
    /// download.
    pub fn set_as_ceiling(self) {
        #[cfg(any(x86_vectors, arm_vectors))]
        CEILING.store(self as u8, core::sync::atomic::Ordering::Relaxed);
    }

    #[cfg(any(x86_vectors, arm_vectors))]
    #[inline]
    fn is_allowed(self) -> bool {
        self as u8 >= CEILING.load(core::sync::atomic::Ordering::Relaxed)
    }

    #[cfg(wasm_vectors)]
    fn is_allowed(self) -> bool {
        true
    }
}

#[cfg_attr(optimized, inline(always))]
fn enter(simd: impl Simd, kernel: impl SimdTask) {
    simd.enter(
        #[cfg_attr(optimized, inline(always))]
        move || kernel.run(simd),
    );
}

/// Like [`dispatch`], and a third time for AVX-512. That only pays for a compute-bound loop.
#[cfg_attr(optimized, inline(always))]
pub fn dispatch_widest<T: ?Sized>(output: &mut T, body: impl FnOnce(&mut T)) {
    #[cfg(x86_vectors)]
    #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
    #[inline(never)]
    fn with_avx512<T: ?Sized>(output: &mut T, body: impl FnOnce(&mut T)) {
        body(output);
    }

    #[cfg(x86_vectors)]
    if super::avx512::Avx512::<false>::detect().is_some() && Level::Avx512.is_allowed() {
        // SAFETY: `detect` found these features.
        return unsafe { with_avx512(output, body) };
    }
    dispatch(output, body);
}

/// Runs plain loops, compiled a second time for AVX2 where the CPU may have it. The closure must be
/// `#[inline(always)]`. The output is a parameter, since only that tells LLVM that nothing else
/// points into it.
#[cfg_attr(optimized, inline(always))]
pub fn dispatch<T: ?Sized>(output: &mut T, body: impl FnOnce(&mut T)) {
    #[cfg(x86_vectors)]
    #[target_feature(enable = "avx2,fma")]
    #[inline(never)]
    fn with_avx2<T: ?Sized>(output: &mut T, body: impl FnOnce(&mut T)) {
        body(output);
    }
    #[inline(never)]
    fn without<T: ?Sized>(output: &mut T, body: impl FnOnce(&mut T)) {
        body(output);
    }

    #[cfg(x86_vectors)]
    if super::avx2::Avx2::<false>::detect().is_some() && Level::Avx2.is_allowed() {
        // SAFETY: `detect` found these features.
        return unsafe { with_avx2(output, body) };
    }
    without(output, body);
}
