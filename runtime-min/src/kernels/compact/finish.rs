//! From 32-bit sums to bytes.

use core::mem::MaybeUninit;

use super::add::add;
use super::{STRIP, Strip};
use crate::kernels::{ByteRange, ByteSum};
use crate::memory::{Memory, Place};
use crate::scalar::rescale;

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
type StoredMultiplier = [i32; 2];

/// A [`Scaling`] whose pointers have been checked for all of the result.
pub(super) struct Finish<'a> {
    scaling: &'a Scaling,
    multipliers: *const StoredMultiplier,
    /// Whether the result is `i8` and every multiplier is below 1/4, as in nearly all layers.
    has_fast_path: bool,
    output: *mut u8,
    residual: *const u8,
}

impl<'a> Finish<'a> {
    /// For `len` results from the arena offset `output` on.
    pub fn new(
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
            has_fast_path: !scaling.output.unsigned && multipliers.iter().all(is_small),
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
    /// Those are among the channels and the results that `new` was given, and `count` is at most
    /// [`STRIP`].
    #[inline(never)]
    pub unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, index: usize) {
        // The result may lie over the residual, so the layer's own bytes wait here for the sum.
        let mut first_terms = MaybeUninit::<[u8; STRIP]>::uninit();
        let range = self.scaling.output;
        let step = usize::from(self.scaling.per_channel);
        let twice_zero_point = 2 * i32::from(range.zero_point);
        // SAFETY: the caller's promise. `add` reads only the `count` first terms just written.
        unsafe {
            let sums = sums.get_unchecked(..count);
            let output = self.output.add(index);
            let to = if self.scaling.residual.is_some() {
                first_terms.as_mut_ptr().cast()
            } else {
                output
            };
            let multipliers = self.multipliers.add(channel * step);
            if !self.has_fast_path {
                write_bytes(sums, multipliers, step, to, |sum, [mantissa, exponent]| {
                    range.byte(rescale(sum, mantissa, exponent))
                });
            } else if range.clamp == [i8::MIN, i8::MAX] {
                // Clamping to a constant range is one instruction on Arm.
                write_bytes(sums, multipliers, step, to, |sum, multiplier| {
                    rescale_down(sum, multiplier, twice_zero_point).clamp(-128, 127) as u8
                });
            } else {
                let [low, high] = range.clamp.map(i32::from);
                write_bytes(sums, multipliers, step, to, |sum, multiplier| {
                    let value = rescale_down(sum, multiplier, twice_zero_point);
                    value.max(low).min(high) as u8
                });
            }
            if let Some(residual) = &self.scaling.residual {
                add(&residual.sum, [to, self.residual.add(index)], output, count);
            }
        }
    }
}

/// Writes the `byte` of each sum and its multiplier.
///
/// # Safety
///
/// For each sum there is a writable byte at `to`, and a multiplier, `step` after the one before.
#[cfg_attr(optimized, inline(always))]
unsafe fn write_bytes(
    sums: &[i32],
    mut multiplier: *const StoredMultiplier,
    step: usize,
    mut to: *mut u8,
    byte: impl Fn(i32, StoredMultiplier) -> u8,
) {
    for &sum in sums {
        // SAFETY: the caller's promise.
        unsafe {
            to.write(byte(sum, multiplier.read()));
            to = to.add(1);
            multiplier = multiplier.add(step);
        }
    }
}

/// [`rescale`] plus a zero point, for an exponent from -31 to -2.
///
/// Both roundings then follow from the upper word of one product. The first adds 2^30 to it, and
/// the second, whose ties go away from zero, subtracts 2^31 if it is negative.
#[cfg_attr(optimized, inline(always))]
fn rescale_down(sum: i32, [mantissa, exponent]: StoredMultiplier, twice_zero_point: i32) -> i32 {
    let rounding = i64::from((sum & i32::MIN) | 1 << 30);
    let upper = ((i64::from(sum) * i64::from(mantissa) + rounding) >> 32) as i32;
    let twice_result = upper.wrapping_shr((-2 - exponent) as u32);
    (twice_result + 1 + twice_zero_point) >> 1
}
