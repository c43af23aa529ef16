//! Turns a layer's window into the flat table of taps that the convolution kernel walks.

use nnbake_runtime::simd::LANES;

/// Bytes of input in a tap of a dense layer.
const TAP_BYTES: usize = 4;

/// Roughly the taps that take as long as finishing a panel.
const EPILOGUE_COST: usize = 6;

/// Wider layers leave too few lanes empty to matter.
const MAX_JOINED_CHANNELS: usize = 40;

/// What one output pixel reads, in bytes.
pub struct Footprint {
    /// The offset of each input pixel of the window, in the order of the weights.
    pub pixels: Vec<usize>,
    /// The size of an input pixel.
    pub pixel_bytes: usize,
    /// From one window of a row to the next.
    pub advance: usize,
    pub depthwise: bool,
}

/// The taps of one or more neighbouring output pixels, which the kernel takes for a single one with
/// their channels side by side. That fills a panel when a layer has few channels.
pub struct Taps {
    pub offsets: Vec<u32>,
    /// For each of those pixels, and each pixel of its window: where its weights go in a row of
    /// four bytes per tap.
    pub slots: Vec<Vec<usize>>,
}

/// A tap for each of so many floats in a row.
pub fn consecutive_floats(count: usize) -> Vec<u32> {
    (0..count).map(|tap| (TAP_BYTES * tap) as u32).collect()
}

impl Footprint {
    /// The best number of pixels to join, for a layer with so many `channels`. It divides `width`.
    pub fn pixels_to_join(&self, channels: usize, width: usize) -> usize {
        // Side by side in a depthwise layer's output must mean side by side in its input.
        let can_join = !self.depthwise || self.advance == self.pixel_bytes;
        if !can_join
            || channels.is_multiple_of(LANES)
            || channels > MAX_JOINED_CHANNELS
            || width == 1
        {
            return 1;
        }
        let cost = |pixels: usize| {
            let panels = (pixels * channels).div_ceil(LANES);
            (self.taps(pixels).offsets.len() + EPILOGUE_COST) * panels * (width / pixels)
        };
        let counts = (2..=LANES).filter(|&pixels| {
            width.is_multiple_of(pixels) && pixels * channels <= 2 * MAX_JOINED_CHANNELS
        });
        let mut best = 1;
        let mut best_cost = cost(1);
        for pixels in counts {
            // Joining multiplies the weights, so each step has to gain an eighth.
            let own_cost = cost(pixels);
            if 8 * own_cost <= 7 * best_cost {
                best = pixels;
                best_cost = own_cost;
            }
        }
        best
    }

    /// The taps of so many joined pixels.
    pub fn taps(&self, pixels: usize) -> Taps {
        if self.depthwise {
            self.depthwise_taps(pixels)
        } else {
            self.dense_taps(pixels)
        }
    }

    fn depthwise_taps(&self, pixels: usize) -> Taps {
        let slots = (0..self.pixels.len()).map(|tap| tap * TAP_BYTES).collect();
        Taps {
            offsets: self.pixels.iter().map(|&offset| offset as u32).collect(),
            slots: vec![slots; pixels],
        }
    }

    /// Covers all input pixels in ascending order. A tap may straddle two that touch.
    fn dense_taps(&self, pixels: usize) -> Taps {
        let starts = |pixel: usize| {
            self.pixels
                .iter()
                .enumerate()
                .map(move |(i, at)| (at + pixel * self.advance, pixel, i))
        };
        let mut starts: Vec<_> = (0..pixels).flat_map(starts).collect();
        starts.sort_unstable();

        let mut taps = Taps {
            offsets: Vec::new(),
            slots: vec![vec![0; self.pixels.len()]; pixels],
        };
        // The end of the input that the taps so far cover.
        let mut covered = 0;
        for (start, pixel, index) in starts {
            covered = covered.max(start);
            taps.slots[pixel][index] = taps.offsets.len() * TAP_BYTES - (covered - start);
            while covered < start + self.pixel_bytes {
                taps.offsets.push(covered as u32);
                covered += TAP_BYTES;
            }
        }
        taps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_pixels_of_eight_channels_share_their_overlap() {
        // A 1x3 window over RGB bytes, at stride 2.
        let footprint = Footprint {
            pixels: vec![0, 3, 6],
            pixel_bytes: 3,
            advance: 6,
            depthwise: false,
        };
        assert_eq!(
            [48, 47].map(|width| footprint.pixels_to_join(8, width)),
            [2, 1]
        );
        let taps = footprint.taps(2);
        assert_eq!(taps.offsets, [0, 4, 8, 12]);
        assert_eq!(taps.slots, [[0, 3, 6], [6, 9, 12]]);
        assert_eq!(footprint.taps(1).offsets, [0, 4, 8]);
    }
}
