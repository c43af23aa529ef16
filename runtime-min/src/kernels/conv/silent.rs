//! Leaves out the channels of a pointwise layer's input that are zero in every pixel.
//!
//! Training often leaves many channels that a ReLU always turns to zero, above all in networks of
//! depthwise layers. The weights of the others are copied together onto the stack.

use super::checked::{CheckedConv, are_consecutive};
use super::product::DenseFloats;
use super::stack::{Aligned, MAX_VECTORS, Vector};
use super::{Conv, FloatEpilogue, run_dense_floats};
use crate::memory::Memory;
use crate::simd::{LANES, VECTOR_BYTES, dispatch};

/// With fewer channels or pixels, too little could be saved.
const MIN_CHANNELS: usize = 32;
const MIN_PIXELS: usize = 8;

const MAX_CHANNELS: usize = 1024;

type Layer<'a> = CheckedConv<'a, DenseFloats, FloatEpilogue>;

/// A quarter of the channels have to be left out.
fn is_worthwhile(live: usize, channels: usize) -> bool {
    4 * live <= 3 * channels
}

impl Layer<'_> {
    pub(super) fn may_have_silent_channels(&self) -> bool {
        (MIN_CHANNELS..=MAX_CHANNELS).contains(&self.taps.len())
            && self.layer.pixels.count() >= MIN_PIXELS
            && self.layer.epilogue.activation.is_none()
            && self.starts_with_zeros()
    }

    /// A quick look at the first pixel, which rules out layers that follow no ReLU.
    fn starts_with_zeros(&self) -> bool {
        let mut bits = [0; MIN_CHANNELS];
        for (bits, &tap) in bits.iter_mut().zip(self.taps) {
            // SAFETY: `CheckedConv::new` checked each tap.
            *bits = unsafe { self.input.add(tap as usize).cast::<u32>().read_unaligned() };
        }
        bits.contains(&0) && are_consecutive(self.taps)
    }

    /// Combines the bits of all pixels in each channel. Returns false as soon as too few are zero.
    ///
    /// # Safety
    ///
    /// The taps are consecutive, and `bits` has an element for each.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn combine_pixels(&self, bits: &mut [u32]) -> bool {
        /// Between two counts.
        const PIXELS: usize = 8;

        let Conv { pixels, input, .. } = self.layer;
        let first_channel = self.input.wrapping_add(self.taps[0] as usize);
        let has_enough_zeros = |bits: &[u32]| {
            let live: u32 = bits.iter().map(|&bits| u32::from(bits != 0)).sum();
            is_worthwhile(live as usize, bits.len())
        };
        for [image, row] in pixels.positions(0..pixels.images * pixels.rows) {
            for column in 0..pixels.columns {
                let pixel = first_channel.wrapping_add(input.offset([image, row, column]));
                for (channel, bits) in bits.iter_mut().enumerate() {
                    // SAFETY: `CheckedConv::new` checked each tap of each pixel.
                    *bits |= unsafe { pixel.cast::<u32>().add(channel).read_unaligned() };
                }
                if column % PIXELS == 0 && !has_enough_zeros(bits) {
                    return false;
                }
            }
        }
        has_enough_zeros(bits)
    }
}

/// Runs a layer that [`Layer::may_have_silent_channels`], so its taps are consecutive.
#[inline(never)]
pub(super) fn run_live_channels(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    let conv = Layer::new(layer, memory);
    let mut words = [0; MAX_CHANNELS];
    let words = &mut words[..conv.taps.len()];
    let mut has_enough_zeros = false;
    dispatch(
        words,
        // SAFETY: `conv_f32` found the taps consecutive.
        #[cfg_attr(optimized, inline(always))]
        |bits| has_enough_zeros = unsafe { conv.combine_pixels(bits) },
    );
    if !has_enough_zeros {
        return run_dense_floats(conv);
    }

    // The taps of the live channels take the place of the bits. A layer needs at least one.
    let first_tap = conv.taps[0];
    let mut live = 0;
    for channel in 0..words.len() {
        let is_live = words[channel] != 0;
        words[live] = conv.taps[channel];
        live += usize::from(is_live);
    }
    let taps = &words[..live.max(1)];
    if taps.len() > MAX_VECTORS {
        return run_dense_floats(conv);
    }

    let block_channels = MAX_VECTORS / taps.len() * LANES;
    let mut stack = [Vector::uninit(); MAX_VECTORS];
    for first in (0..layer.channels).step_by(block_channels) {
        let mut block = layer.channels_from(first, block_channels);
        block.panels = layer
            .panels
            .after(first / LANES * layer.taps.len * VECTOR_BYTES);
        let conv = Layer::new(&block, memory);
        let panels = &mut stack[..conv.panel_count() * taps.len()];
        for (panel, vectors) in panels.chunks_mut(taps.len()).enumerate() {
            let weights = conv.panel(panel).cast::<[u8; VECTOR_BYTES]>();
            for (vector, tap) in vectors.iter_mut().zip(taps) {
                // SAFETY: the taps are consecutive floats, and the panel has a vector for each.
                let stored = unsafe { weights.add((tap - first_tap) as usize / 4).read() };
                vector.write(Aligned(stored));
            }
        }
        // SAFETY: these are some of the layer's own taps, and each panel has a vector for each.
        run_dense_floats(unsafe { conv.with_panels(taps, panels) });
    }
}
