//! From 32-bit sums to bytes.

use super::add::add;
use super::{STRIP, Strip};
use crate::kernels::{ByteRange, ByteSum};
use crate::memory::{Memory, Place};
use crate::scalar::rescale;

/// The end of an 8-bit layer.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    /// The offset among the constants of a mantissa and an exponent, once or for each channel.
    pub multipliers: usize,
    /// Whether each channel has its own.
    pub per_channel: bool,
    /// The layer's own result.
    pub output: ByteRange,
    /// A tensor to add, as the second term.
    pub residual: Option<(Place, ByteSum)>,
}

/// A [`Scaling`] whose pointers are good for all of the result.
pub(super) struct Finish<'a> {
    scaling: &'a Scaling,
    multipliers: *const [i32; 2],
    /// Whether the result is `i8`, and every multiplier is below 1/4, as in nearly all layers.
    is_usual: bool,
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
        let multipliers = memory.table::<[i32; 2]>(
            scaling.multipliers,
            if scaling.per_channel { channels } else { 1 },
        );
        Self {
            scaling,
            multipliers: multipliers.as_ptr(),
            is_usual: !scaling.output.unsigned
                && multipliers
                    .iter()
                    .all(|[_, exponent]| (-31..=-2).contains(exponent)),
            output: memory.target(output, len),
            residual: scaling
                .residual
                .as_ref()
                .map_or(core::ptr::null(), |&(place, _)| memory.source(place, len)),
        }
    }

    /// Writes the first `count` of the sums of the channels from `channel` on, from element `at` on.
    ///
    /// # Safety
    ///
    /// Those are among the channels and the results that `new` was given, and `count` is at most [`STRIP`].
    #[inline(never)]
    pub unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, at: usize) {
        let mut own = core::mem::MaybeUninit::<[u8; STRIP]>::uninit();
        let (range, step) = (self.scaling.output, usize::from(self.scaling.per_channel));
        let twice_zero_point = 2 * i32::from(range.zero_point);
        // SAFETY: the caller's promise. `add` reads the `count` bytes of `own` that were just written.
        unsafe {
            let (sums, output) = (sums.get_unchecked(..count), self.output.add(at));
            let to = if self.scaling.residual.is_some() {
                own.as_mut_ptr().cast()
            } else {
                output
            };
            let multipliers = self.multipliers.add(channel * step);
            if !self.is_usual {
                each(sums, multipliers, step, to, |sum, [mantissa, exponent]| {
                    range.byte(rescale(sum, mantissa, exponent))
                });
            } else if range.clamp == [i8::MIN, i8::MAX] {
                // A constant range is one instruction on Arm.
                each(sums, multipliers, step, to, |sum, by| {
                    rescale_down(sum, by, twice_zero_point).clamp(-128, 127) as u8
                });
            } else {
                let [low, high] = range.clamp.map(i32::from);
                each(sums, multipliers, step, to, |sum, by| {
                    rescale_down(sum, by, twice_zero_point).max(low).min(high) as u8
                });
            }
            if let Some((_, sum)) = &self.scaling.residual {
                add(sum, [to, self.residual.add(at)], output, count);
            }
        }
    }
}

/// # Safety
///
/// For each sum there is a writable byte at `to`, and a multiplier, `step` after the one before.
#[cfg_attr(optimized, inline(always))]
unsafe fn each(
    sums: &[i32],
    mut multiplier: *const [i32; 2],
    step: usize,
    mut to: *mut u8,
    byte: impl Fn(i32, [i32; 2]) -> u8,
) {
    for &sum in sums {
        // SAFETY: the caller's promise.
        unsafe {
            to.write(byte(sum, multiplier.read()));
            (to, multiplier) = (to.add(1), multiplier.add(step));
        }
    }
}

/// [`rescale`] plus a zero point, for an exponent from -31 to -2. Both roundings are then decided by
/// the upper word of one product: the first adds 2^30, and the second takes 2^31 off a negative one.
#[cfg_attr(optimized, inline(always))]
fn rescale_down(sum: i32, [mantissa, exponent]: [i32; 2], twice_zero_point: i32) -> i32 {
    let nudge = i64::from((sum & i32::MIN) | 1 << 30);
    let upper = ((i64::from(sum) * i64::from(mantissa) + nudge) >> 32) as i32;
    let halves = upper.wrapping_shr((-2 - exponent) as u32);
    (halves + 1 + twice_zero_point) >> 1
}
