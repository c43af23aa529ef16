//! From 32-bit sums to bytes.

use core::hint::assert_unchecked;
use core::mem::MaybeUninit;

use super::add::add;
use super::{STRIP, Strip};
use crate::kernels::{ByteRange, ByteSum};
use crate::memory::{Memory, Place};
use crate::scalar::{multiply_fractions, rescale};

/// The epilogue of an 8-bit layer.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    /// The offset among the constants of a mantissa and an exponent, once or for each channel.
    pub multipliers: usize,
    /// Whether each channel has its own multiplier.
    pub per_channel: bool,
    /// The layer's own result.
    pub output: ByteRange,
    /// A tensor to add to that.
    pub residual: Option<ByteAddend>,
}

/// A tensor that is added to an 8-bit layer's result.
#[derive(Clone, Copy, Debug)]
pub struct ByteAddend {
    /// It has the shape of the result.
    pub tensor: Place,
    /// The tensor is the second term.
    pub sum: ByteSum,
}

/// A mantissa, then an exponent, as the constants hold them.
pub(super) type StoredMultiplier = [i32; 2];

/// A [`Scaling`] whose pointers have been checked for all of the result.
pub(super) struct Finish<'a> {
    scaling: &'a Scaling,
    multipliers: *const StoredMultiplier,
    /// Whether the result is the kernel's usual type of bytes and every multiplier is below 1/4, as
    /// in nearly all layers.
    has_fast_path: bool,
    output: *mut u8,
    residual: *const u8,
}

impl<'a> Finish<'a> {
    /// For `len` results from the arena offset `output` on. It is fastest if they are `i8`.
    #[inline(never)]
    pub fn new(
        scaling: &'a Scaling,
        memory: &Memory<'_>,
        output: usize,
        len: usize,
        channels: usize,
    ) -> Self {
        Self::checked::<false>(scaling, memory, output, len, channels)
    }

    /// [`Self::new`], but fastest for `u8` if `FOR_U8`.
    #[cfg_attr(optimized, inline(always))]
    pub fn checked<const FOR_U8: bool>(
        scaling: &'a Scaling,
        memory: &Memory<'_>,
        output: usize,
        len: usize,
        channels: usize,
    ) -> Self {
        let multiplier_count = if scaling.per_channel { channels } else { 1 };
        let multipliers = memory.table(scaling.multipliers, multiplier_count);
        let is_small = |[_, exponent]: &StoredMultiplier| (-31..=-2).contains(exponent);
        Self {
            scaling,
            multipliers: multipliers.as_ptr(),
            has_fast_path: scaling.output.unsigned == FOR_U8 && multipliers.iter().all(is_small),
            output: memory.target(output, len),
            residual: match &scaling.residual {
                Some(residual) => memory.source(residual.tensor, len),
                None => core::ptr::null(),
            },
        }
    }

    /// Rescales the first `count` sums, which belong to the channels from `channel` on, and writes
    /// them to the result from element `index` on.
    ///
    /// # Safety
    ///
    /// Those are among the channels and the results that were checked, and `count` is at most
    /// [`STRIP`].
    #[inline(never)]
    pub unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, index: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.store_as::<false>(sums, count, channel, index) }
    }

    /// [`Self::store`], with the `FOR_U8` that [`Self::checked`] was given.
    ///
    /// # Safety
    ///
    /// As for that.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn store_as<const FOR_U8: bool>(
        &self,
        sums: &Strip,
        count: usize,
        channel: usize,
        index: usize,
    ) {
        // The result may lie over the residual, so the layer's own bytes wait here for the sum.
        let mut first_terms = MaybeUninit::<[u8; STRIP]>::uninit();
        let range = self.scaling.output;
        let step = usize::from(self.scaling.per_channel);
        let excess = if FOR_U8 { 128 } else { 0 };
        let twice_zero_point = 2 * (i32::from(range.zero_point) + excess);
        // SAFETY: the caller's promise. `add` reads only the `count` first terms just written.
        // Only the fast path calls `rescaled`, and its exponents were checked.
        unsafe {
            let sums = sums.get_unchecked(..count);
            let output = self.output.add(index);
            let to = if self.scaling.residual.is_some() {
                first_terms.as_mut_ptr().cast()
            } else {
                output
            };
            let multipliers = self.multipliers.add(channel * step);
            let rescaled = |sum, [mantissa, exponent]: StoredMultiplier| {
                let shift = shift_down(exponent);
                assert_unchecked(shift < i32::BITS);
                rescale_down(sum, mantissa, shift, twice_zero_point)
            };
            if !self.has_fast_path {
                write_results(sums, multipliers, step, to, |sum, [mantissa, exponent]| {
                    range.byte(rescale(sum, mantissa, exponent))
                });
            } else if range.clamp == [i8::MIN, i8::MAX] {
                // Clamping to a constant range is one instruction on Arm.
                write_results(sums, multipliers, step, to, |sum, multiplier| {
                    let value = rescaled(sum, multiplier);
                    if FOR_U8 {
                        value.clamp(0, 255) as u8
                    } else {
                        value.clamp(-128, 127) as u8
                    }
                });
            } else {
                let low = i32::from(range.clamp[0]) + excess;
                let high = i32::from(range.clamp[1]) + excess;
                write_results(sums, multipliers, step, to, |sum, multiplier| {
                    let value = rescaled(sum, multiplier);
                    value.max(low).min(high) as u8
                });
            }
            if let Some(residual) = &self.scaling.residual {
                add(&residual.sum, [to, self.residual.add(index)], output, count);
            }
        }
    }
}

/// Writes the `result` of each sum and its multiplier.
///
/// # Safety
///
/// For each sum there is a writable element at `to`, and a multiplier, `step` after the one before.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn write_results<T>(
    sums: &[i32],
    mut multiplier: *const StoredMultiplier,
    step: usize,
    mut to: *mut T,
    result: impl Fn(i32, StoredMultiplier) -> T,
) {
    for &sum in sums {
        // SAFETY: the caller's promise.
        unsafe {
            to.write(result(sum, multiplier.read()));
            to = to.add(1);
            multiplier = multiplier.add(step);
        }
    }
}

/// How far to shift the upper word of a product for twice its rescaled value. It is below 32 for an
/// exponent from -33 to -2.
#[cfg_attr(optimized, inline(always))]
pub(super) fn shift_down(exponent: i32) -> u32 {
    (-2_i32).wrapping_sub(exponent).cast_unsigned()
}

/// [`rescale`] plus a zero point, for the [`shift_down`] of an exponent from -31 to -2.
///
/// Both roundings then follow from the upper word of one product. The first adds 2^30 to it, and
/// the second, whose ties go away from zero, subtracts 2^31 if it is negative.
#[cfg_attr(optimized, inline(always))]
fn rescale_down(sum: i32, mantissa: i32, shift: u32, twice_zero_point: i32) -> i32 {
    let rounding = i64::from((sum & i32::MIN) | 1 << 30);
    let upper = ((i64::from(sum) * i64::from(mantissa) + rounding) >> 32) as i32;
    let twice_result = upper.wrapping_shr(shift);
    (twice_result + 1 + twice_zero_point) >> 1
}

/// [`rescale`], with a short path for each kind of exponent.
#[cfg_attr(optimized, inline(always))]
pub(super) fn round_twice(sum: i32, [mantissa, exponent]: StoredMultiplier) -> i32 {
    let shift = shift_down(exponent);
    if shift < i32::BITS {
        rescale_down(sum, mantissa, shift, 0)
    } else if exponent == -1 {
        rescale(sum, mantissa, -1)
    } else {
        multiply_fractions(sum.wrapping_shl(exponent.cast_unsigned()), mantissa)
    }
}
