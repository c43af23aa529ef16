//! Turns a layer's window into the flat table of taps that the convolution kernel walks.
//!
//! A layer with few channels would leave most lanes of a panel empty. So neighbouring output pixels
//! can be *joined*: the kernel takes them for one pixel with their channels side by side, whose
//! window covers all of theirs.

use nnbake_runtime::kernels::Taps;
use nnbake_runtime::simd::LANES;

use crate::kernels::packer::Packer;

/// Bytes of input in a tap of a dense layer, and bytes of a panel's lane for any tap.
const TAP_BYTES: usize = 4;

/// Roughly the taps that take as long as finishing a panel.
const EPILOGUE_COST: usize = 6;

/// Layers with more channels leave too few lanes empty to matter.
const MAX_CHANNELS_TO_JOIN: usize = 40;

/// The most channels of a joined pixel.
const MAX_JOINED_CHANNELS: usize = 2 * MAX_CHANNELS_TO_JOIN;

/// What one output pixel reads, in bytes.
pub struct Footprint {
    /// The offset of each input pixel of the window, in the order of the weights.
    pub pixel_offsets: Vec<usize>,
    /// The size of an input pixel.
    pub pixel_bytes: usize,
    /// From one window of a row to the next.
    pub window_step: usize,
    pub is_depthwise: bool,
}

/// The taps of one or more joined pixels, and where their weights go.
pub struct TapLayout {
    pub offsets: Vec<u32>,
    /// For each joined pixel, and each input pixel of its window: the byte at which its weights
    /// start, in a lane that has four bytes for each tap.
    pub slots: Vec<Vec<usize>>,
}

pub fn store_taps(offsets: &[u32], packer: &mut Packer<'_>) -> Taps {
    Taps {
        offset: packer.store(offsets),
        len: offsets.len(),
    }
}

/// A tap for each of `count` floats in a row.
pub fn consecutive_floats(count: usize) -> Vec<u32> {
    (0..count).map(|tap| (TAP_BYTES * tap) as u32).collect()
}

impl Footprint {
    /// The best number of pixels to join, which divides the output's `columns`.
    pub fn pixels_to_join(&self, channels: usize, columns: usize, is_float: bool) -> usize {
        // Channels that are side by side in a depthwise layer's output must be so in its input.
        let can_join = columns > 1 && (!self.is_depthwise || self.window_step == self.pixel_bytes);
        let wastes_lanes = !channels.is_multiple_of(LANES) && channels <= MAX_CHANNELS_TO_JOIN;
        if !(can_join && wastes_lanes) {
            return 1;
        }
        let row_cost = |joined: usize| {
            // Some CPUs skip the empty half of a panel, so this is the mean of both kinds. Bytes
            // gain too little from that.
            let steps = if is_float {
                [LANES, LANES / 2]
            } else {
                [LANES; 2]
            };
            let lanes = steps.map(|step| (joined * channels).next_multiple_of(step));
            let taps = self.layout(joined).offsets.len();
            (taps + EPILOGUE_COST) * (lanes[0] + lanes[1]) * (columns / joined)
        };
        let mut best = 1;
        let mut best_cost = row_cost(1);
        for joined in 2..=LANES {
            if !columns.is_multiple_of(joined) || joined * channels > MAX_JOINED_CHANNELS {
                continue;
            }
            // Joining multiplies the weights, so each larger count has to gain an eighth.
            let cost = row_cost(joined);
            if 8 * cost <= 7 * best_cost {
                best = joined;
                best_cost = cost;
            }
        }
        best
    }

    pub fn layout(&self, joined_pixels: usize) -> TapLayout {
        if self.is_depthwise {
            self.depthwise_layout(joined_pixels)
        } else {
            self.dense_layout(joined_pixels)
        }
    }

    /// A tap for each pixel of the window.
    fn depthwise_layout(&self, joined_pixels: usize) -> TapLayout {
        let offsets: Vec<_> = self
            .pixel_offsets
            .iter()
            .map(|&offset| offset as u32)
            .collect();
        let slots = (0..offsets.len()).map(|tap| tap * TAP_BYTES).collect();
        TapLayout {
            offsets,
            slots: vec![slots; joined_pixels],
        }
    }

    /// Covers all input pixels with taps, in ascending order. A tap may straddle two that touch.
    fn dense_layout(&self, joined_pixels: usize) -> TapLayout {
        // Where each input pixel starts, for which joined pixel, and its index in that window.
        let mut inputs = Vec::new();
        for joined in 0..joined_pixels {
            for (index, offset) in self.pixel_offsets.iter().enumerate() {
                inputs.push((offset + joined * self.window_step, joined, index));
            }
        }
        inputs.sort_unstable();

        let mut offsets = Vec::new();
        let mut slots = vec![vec![0; self.pixel_offsets.len()]; joined_pixels];
        // The end of the input that the taps so far cover.
        let mut covered = 0;
        for (start, joined, index) in inputs {
            covered = covered.max(start);
            slots[joined][index] = offsets.len() * TAP_BYTES - (covered - start);
            while covered < start + self.pixel_bytes {
                offsets.push(covered as u32);
                covered += TAP_BYTES;
            }
        }
        TapLayout { offsets, slots }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_pixels_of_eight_channels_share_their_overlap() {
        // A 1x3 window over RGB bytes, at stride 2.
        let footprint = Footprint {
            pixel_offsets: vec![0, 3, 6],
            pixel_bytes: 3,
            window_step: 6,
            is_depthwise: false,
        };
        assert_eq!(footprint.pixels_to_join(8, 48, false), 2);
        assert_eq!(footprint.pixels_to_join(8, 47, false), 1);
        let layout = footprint.layout(2);
        assert_eq!(layout.offsets, [0, 4, 8, 12]);
        assert_eq!(layout.slots, [[0, 3, 6], [6, 9, 12]]);
        assert_eq!(footprint.layout(1).offsets, [0, 4, 8]);
    }
}
