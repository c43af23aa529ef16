//! Lets layers with equal weights and different biases read the same blocks.

use super::Strip;
use crate::memory::{Memory, required};

/// A tuned layer whose blocks were stored for another layer, and so hold that one's biases.
///
/// It has kernels of its own, so a model that shares no blocks pays neither flash nor time.
#[derive(Clone, Copy, Debug)]
pub struct SharedBlocks<L> {
    /// A [`Gathered`](super::Gathered), [`Matvec`](super::Matvec) or
    /// [`Depthwise`](super::Depthwise).
    pub layer: L,
    /// The offset among the constants of an `i32` for each channel: this layer's bias less the one
    /// in the blocks, wrapping.
    pub corrections: usize,
}

/// The checked table of [`SharedBlocks::corrections`], if the layer has one.
#[derive(Clone, Copy)]
pub(super) struct Corrections<'a>(Option<&'a [i32]>);

impl<'a> Corrections<'a> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(offset: Option<usize>, channels: usize, memory: &Memory<'a>) -> Self {
        match offset {
            Some(offset) => Self(Some(memory.table(offset, channels))),
            None => Self(None),
        }
    }

    /// Corrects the sums of the channels from `first_channel` on.
    #[cfg_attr(optimized, inline(always))]
    pub fn apply(self, sums: &mut Strip, first_channel: usize) {
        let Some(table) = self.0 else { return };
        for (sum, &correction) in sums.iter_mut().zip(required(table.get(first_channel..))) {
            *sum = sum.wrapping_add(correction);
        }
    }
}
