//! Packs weights into the panels that the runtime's `kernels::conv` describes.
//!
//! This runs unoptimized on every weight, so it moves whole rows and words where it can.

use std::borrow::Cow;

use bytemuck::Pod;
use nnbake_compiler::ir::{Data, LinearLayer};
use nnbake_runtime::simd::LANES;

use crate::weights::Packing;

/// Gives each channel of each joined pixel a lane, 16 to a panel, with a 32-bit word or a part of
/// one for each tap.
#[derive(PartialEq)]
pub struct Panels {
    pub format: Format,
    /// Of the layer, before any pixels are joined.
    pub channels: usize,
    pub taps: usize,
    /// See [`TapLayout::slots`](super::taps::TapLayout::slots).
    pub slots: Vec<Vec<usize>>,
}

/// What a lane holds for one tap.
#[derive(Clone, PartialEq)]
pub enum Format {
    F32,
    /// One `f16`, in half a word.
    F16,
    /// One `i8` for a float, in a quarter of a word.
    ScaledI8,
    /// Two `i8` for a pair of `i16` inputs, in half a word.
    I8Pair,
    /// One `i8` as an `i16`, and a zero.
    I16,
    Quantized(QuantizedWeights, ByteLayout),
}

/// How to read the weights of an 8-bit layer.
#[derive(Clone, PartialEq)]
pub struct QuantizedWeights {
    pub is_unsigned: bool,
    pub zero_point: i32,
    /// For each channel, whether its result never changes. Its weights then count as zero.
    pub constant_channels: Vec<bool>,
}

/// What a lane of an 8-bit layer holds for one tap.
#[derive(Clone, Copy, PartialEq)]
pub enum ByteLayout {
    /// Four `i8` for four inputs. These have no room to subtract a zero point, so an extra panel
    /// holds that in the place of each weight.
    Dense,
    /// One weight less its zero point, as an `i16`, and a zero.
    Depthwise,
    /// A column of a 3×3 window: three weights less their zero point, as `i8`, and a zero.
    Depthwise3x3 {
        /// The index among a channel's weights of each tap of the kernel's window, row by row.
        tap_order: [usize; 9],
    },
}

impl Format {
    pub fn has_zero_point_panel(&self) -> bool {
        match self {
            Self::Quantized(weights, ByteLayout::Dense) => weights.signed_zero_point() != 0,
            _ => false,
        }
    }

    /// The bytes of a lane for each tap.
    pub fn lane_bytes(&self) -> usize {
        match self {
            Self::ScaledI8 => 1,
            Self::F16 | Self::I8Pair => 2,
            _ => 4,
        }
    }

    /// Converts the `stored` weights of a channel to the bytes of its lane.
    fn encode<'w>(&self, channel: usize, stored: &'w [u8]) -> Cow<'w, [u8]> {
        match self {
            Self::F32 | Self::F16 | Self::ScaledI8 | Self::I8Pair => stored.into(),
            Self::I16 => stored
                .iter()
                .flat_map(|&weight| i16_word(weight.cast_signed().into()))
                .collect(),
            Self::Quantized(weights, layout) if weights.constant_channels[channel] => {
                let zeros = vec![weights.zero_point as u8; stored.len()];
                weights.encode(*layout, &zeros).into_owned().into()
            }
            Self::Quantized(weights, layout) => weights.encode(*layout, stored),
        }
    }
}

impl QuantizedWeights {
    /// The zero point of the weights as `i8`.
    fn signed_zero_point(&self) -> i8 {
        let shift = if self.is_unsigned { 128 } else { 0 };
        (self.zero_point - shift) as i8
    }

    /// A stored weight less the zero point.
    pub fn centred(&self, stored: u8) -> i32 {
        let weight = if self.is_unsigned {
            stored as i32
        } else {
            stored as i8 as i32
        };
        weight - self.zero_point
    }

    fn encode<'w>(&self, layout: ByteLayout, stored: &'w [u8]) -> Cow<'w, [u8]> {
        match layout {
            ByteLayout::Dense if self.is_unsigned => {
                stored.iter().map(|weight| weight ^ 0x80).collect()
            }
            ByteLayout::Dense => stored.into(),
            ByteLayout::Depthwise => {
                let word = |&weight: &u8| i16_word(self.centred(weight));
                stored.iter().flat_map(word).collect()
            }
            ByteLayout::Depthwise3x3 { tap_order } => {
                let mut columns = [[0; 4]; 3];
                for (tap, index) in tap_order.into_iter().enumerate() {
                    columns[tap % 3][tap / 3] = self.centred(stored[index]) as u8;
                }
                columns.concat().into()
            }
        }
    }
}

impl Packing for Panels {
    fn packed_bytes(&self) -> usize {
        let lanes = self.channels * self.slots.len();
        let panels = lanes.div_ceil(LANES) + usize::from(self.format.has_zero_point_panel());
        (panels * LANES * self.format.lane_bytes()).saturating_mul(self.taps)
    }

    fn pack(&self, constant: &Data) -> Vec<u32> {
        let row_bytes = constant.bytes().len() / self.channels;
        let mut rows = Vec::with_capacity(self.channels);
        for (channel, stored) in constant.bytes().chunks(row_bytes).enumerate() {
            rows.push(self.format.encode(channel, stored));
        }
        let mut words = Vec::with_capacity(self.packed_bytes() / size_of::<u32>());
        self.append_panels(&rows, &mut words);
        if let Format::Quantized(weights, _) = &self.format
            && self.format.has_zero_point_panel()
        {
            let zero_points = vec![weights.signed_zero_point().cast_unsigned(); row_bytes];
            self.append_panels(&[zero_points.into()], &mut words);
        }
        words
    }
}

impl Panels {
    /// For a kernel that takes one weight for each tap, in the order of the layer's own filters.
    pub fn in_filter_order(format: Format, layer: &LinearLayer<'_>) -> Self {
        Self {
            format,
            channels: layer.outputs(),
            taps: layer.depth(),
            slots: vec![vec![0]],
        }
    }

    /// Appends whole panels, with a lane for each of the encoded `rows` in each joined pixel.
    fn append_panels(&self, rows: &[Cow<'_, [u8]>], words: &mut Vec<u32>) {
        let start = words.len();
        let lanes = (rows.len() * self.slots.len()).next_multiple_of(LANES);
        let lane_bytes = self.format.lane_bytes();
        words.resize(start + lanes * self.taps * lane_bytes / size_of::<u32>(), 0);
        let panels = &mut words[start..];
        match lane_bytes {
            1 => self.fill::<u8>(rows, bytemuck::cast_slice_mut(panels)),
            2 => self.fill::<u16>(rows, bytemuck::cast_slice_mut(panels)),
            _ => self.fill::<u32>(rows, panels),
        }
    }

    /// A `T` is what a lane has for one tap.
    fn fill<T: Pod>(&self, rows: &[Cow<'_, [u8]>], panels: &mut [T]) {
        let mut taps = vec![T::zeroed(); self.taps];
        for (pixel, slots) in self.slots.iter().enumerate() {
            for (channel, row) in rows.iter().enumerate() {
                let lane_bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut taps);
                lane_bytes.fill(0);
                for (&slot, weights) in slots.iter().zip(row.chunks(row.len() / slots.len())) {
                    // A slot counts the input's bytes, of which a tap has a word.
                    let start = slot * size_of::<T>() / size_of::<u32>();
                    lane_bytes[start..][..weights.len()].copy_from_slice(weights);
                }

                let lane = pixel * rows.len() + channel;
                let panel = &mut panels[lane / LANES * LANES * self.taps..];
                let mut index = lane % LANES;
                for &tap in &taps {
                    panel[index] = tap;
                    index += LANES;
                }
            }
        }
    }
}

/// A weight as an `i16`, and a zero.
fn i16_word(weight: i32) -> [u8; 4] {
    u32::from(weight as u16).to_le_bytes()
}

/// The headers of a layer that has nothing but the biases in them.
pub fn bias_headers(biases: &Data, joined_pixels: usize) -> Vec<u32> {
    let mut lanes = biases.elements::<u32>().repeat(joined_pixels);
    lanes.resize(lanes.len().next_multiple_of(LANES), 0);
    lanes
}
