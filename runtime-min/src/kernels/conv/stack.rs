//! Panels of floats that a layer prepares on the stack, in place of those that it has stored.
//!
//! No kernel puts more than 64 KiB there, so that a model runs on a thread with 128.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::FloatEpilogue;
use super::checked::CheckedConv;
use super::product::Product;
use crate::simd::VECTOR_BYTES;

/// These take 36 KiB.
pub(super) const MAX_VECTORS: usize = 576;

/// A value that starts at a cache line. An array of these is made in place, where a struct around
/// the array would take its stack twice in a dev build.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Aligned<T>(pub T);

pub(super) type Vector = MaybeUninit<Aligned<[u8; VECTOR_BYTES]>>;

impl<'a, P: Product> CheckedConv<'a, P, FloatEpilogue> {
    /// The same layer with other weights.
    ///
    /// # Safety
    ///
    /// The `taps` are among its own, and `Q` reads the input as `P` does. For each of its panels,
    /// `panels` has a written vector for each of those taps.
    #[inline]
    pub unsafe fn with_panels<Q>(
        self,
        taps: &'a [u32],
        panels: &'a [Vector],
    ) -> CheckedConv<'a, Q, FloatEpilogue> {
        CheckedConv {
            layer: self.layer,
            taps,
            input: self.input,
            output: self.output,
            residual: self.residual,
            activation: self.activation,
            headers: self.headers,
            panels: panels.as_ptr().cast(),
            panel_bytes: taps.len() * VECTOR_BYTES,
            window_bytes: self.window_bytes,
            slow_inputs: &[],
            is_large_product: false,
            product: PhantomData,
        }
    }
}
