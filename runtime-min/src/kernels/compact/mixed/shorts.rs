//! From 32-bit sums to `i16`.

use super::{Epilogue, Store};
use crate::kernels::compact::finish::{StoredMultiplier, round_twice, shift_down, write_results};
use crate::kernels::compact::rolling::{Band, InBands};
use crate::kernels::compact::{Sliding, Strip};
use crate::memory::Memory;

/// The epilogue of a layer whose result is `i16`.
#[derive(Clone, Copy, Debug)]
pub struct ShortScaling {
    /// The offset among the constants of a mantissa and an exponent, once or for each channel. The
    /// factor is `mantissa * 2^(exponent - 31)`.
    pub multipliers: usize,
    /// Whether each channel has its own multiplier.
    pub per_channel: bool,
    /// Of a sum times its factor.
    pub rounding: ShortRounding,
    /// Added before the clamp.
    pub zero_point: i16,
    /// The least and the greatest result.
    pub clamp: [i16; 2],
}

impl ShortScaling {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn checked_multipliers(
        &self,
        channels: usize,
        memory: &Memory<'_>,
    ) -> *const StoredMultiplier {
        let count = if self.per_channel { channels } else { 1 };
        memory.table(self.multipliers, count).as_ptr()
    }
}

impl InBands for ShortScaling {
    fn narrow(&mut self, _: &Band) {}
}

/// How a [`ShortScaling`] rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShortRounding {
    /// As an 8-bit layer does.
    Twice,
    /// Once, with ties upward.
    Upward,
    /// Once, with ties away from zero.
    AwayFromZero,
}

/// A [`ShortScaling`] whose pointers have been checked for all of the result.
struct ShortFinish<'a> {
    scaling: &'a ShortScaling,
    multipliers: *const StoredMultiplier,
    output: *mut i16,
}

impl Epilogue for ShortScaling {
    fn checked(&self, sliding: &Sliding, memory: &Memory<'_>) -> impl Store {
        ShortFinish {
            scaling: self,
            multipliers: self.checked_multipliers(sliding.output_channels, memory),
            output: memory.aligned_target(sliding.output, sliding.output_len()),
        }
    }
}

impl Store for ShortFinish<'_> {
    #[inline(never)]
    unsafe fn store(&self, sums: &Strip, count: usize, channel: usize, index: usize) {
        let scaling = self.scaling;
        let step = usize::from(scaling.per_channel);
        let zero_point = i32::from(scaling.zero_point);
        let low = i32::from(scaling.clamp[0]) - zero_point;
        let high = i32::from(scaling.clamp[1]) - zero_point;
        let clamped = |value: i32| (value.max(low).min(high) + zero_point) as i16;
        let only_saturates = zero_point == 0 && scaling.clamp == [i16::MIN, i16::MAX];
        // SAFETY: the caller's promise.
        unsafe {
            let sums = sums.get_unchecked(..count);
            let multipliers = self.multipliers.add(channel * step);
            let to = self.output.add(index);
            match scaling.rounding {
                // The gates of an LSTM. Clamping to a constant range is one instruction on Arm.
                ShortRounding::Twice if only_saturates => {
                    write_results(sums, multipliers, step, to, |sum, multiplier| {
                        round_twice(sum, multiplier).clamp(-32768, 32767) as i16
                    });
                }
                ShortRounding::Twice => {
                    write_results(sums, multipliers, step, to, |sum, multiplier| {
                        clamped(round_twice(sum, multiplier))
                    });
                }
                ShortRounding::Upward => {
                    write_results(sums, multipliers, step, to, |sum, multiplier| {
                        clamped(round_upward(sum.into(), multiplier))
                    });
                }
                ShortRounding::AwayFromZero => {
                    write_results(sums, multipliers, step, to, |sum, multiplier| {
                        let magnitude = round_upward(sum.unsigned_abs().into(), multiplier);
                        clamped(if sum < 0 { -magnitude } else { magnitude })
                    });
                }
            }
        }
    }
}

/// For a sum of at most 2^31 in magnitude. A result far outside `i16` may saturate.
#[cfg_attr(optimized, inline(always))]
fn round_upward(sum: i64, [mantissa, exponent]: StoredMultiplier) -> i32 {
    const LIMIT: i64 = 1 << 21;

    let product = sum * i64::from(mantissa);
    let shift = shift_down(exponent);
    let twice_result = if shift < i32::BITS {
        (product >> 32) as i32 >> shift
    } else {
        let shifted = product.wrapping_shr((30 - exponent).cast_unsigned());
        shifted.clamp(-LIMIT, LIMIT) as i32
    };
    (twice_result + 1) >> 1
}
