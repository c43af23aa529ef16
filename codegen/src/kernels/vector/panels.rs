//! Packs weights into the panels that the runtime's `kernels::conv` describes, and the headers that go with them.
//!
//! This runs unoptimized on every weight, so it moves whole rows and words where it can.

use std::borrow::Cow;

use nnbake_compiler::ir::Data;
use nnbake_runtime::simd::LANES;

use crate::weights::Packing;

/// Gives each channel of each joined pixel a lane, 16 to a panel, with a word for each tap.
#[derive(PartialEq)]
pub struct Panels {
    pub format: Format,
    pub channels: usize,
    pub taps: usize,
    /// For each joined pixel, and each pixel of its window: where its weights go in a lane of four bytes per tap.
    pub slots: Vec<Vec<usize>>,
}

/// What a tap's word holds.
#[derive(PartialEq)]
pub enum Format {
    Float,
    /// One `f16`. Two lanes then share a word.
    Half,
    /// Two `i8` for a pair of `i16` inputs. Two lanes then share a word.
    BytePair,
    /// One `i8` as an `i16`, and a zero.
    Short,
    Quantized(QuantizedWeights, ByteOrder),
}

/// The weights of an 8-bit layer.
#[derive(Clone, PartialEq)]
pub struct QuantizedWeights {
    pub is_unsigned: bool,
    pub zero_point: i32,
    /// The channels whose result never changes. Their weights count as zero.
    pub constant_channels: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ByteOrder {
    /// Four `i8` for four inputs. If the weights have a zero point, a last panel holds that for each.
    Dense,
    /// One weight less its zero point, as an `i16`, and a zero.
    Depthwise,
    /// The three weights of a column of a 3×3 window less their zero point, as `i8`, and a zero. These are the
    /// numbers of the taps, row by row.
    Columns([usize; 9]),
}

impl QuantizedWeights {
    /// The zero point of the weights as `i8`.
    pub fn signed_zero_point(&self) -> i8 {
        (self.zero_point - if self.is_unsigned { 128 } else { 0 }) as i8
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
}

impl Panels {
    fn has_zero_point_panel(&self) -> bool {
        matches!(&self.format, Format::Quantized(weights, ByteOrder::Dense) if weights.signed_zero_point() != 0)
    }

    fn shares_words(&self) -> bool {
        matches!(self.format, Format::Half | Format::BytePair)
    }

    /// A channel's weights with the same number of bytes for each pixel of the window, before any words are shared.
    fn row<'w>(&self, channel: usize, stored: &'w [u8]) -> Cow<'w, [u8]> {
        match &self.format {
            Format::Float => stored.into(),
            Format::Half => stored
                .chunks(2)
                .flat_map(|half| [half[0], half[1], 0, 0])
                .collect(),
            Format::BytePair => widened(stored, 1),
            Format::Short => widened(stored, 2),
            Format::Quantized(weights, order) if weights.constant_channels[channel] => {
                let zeros = vec![weights.zero_point as u8; stored.len()];
                quantized_row(weights, *order, &zeros).into_owned().into()
            }
            Format::Quantized(weights, order) => quantized_row(weights, *order, stored),
        }
    }

    /// Appends the panels of some rows.
    fn interleave(&self, rows: &[Cow<'_, [u8]>], panels: &mut Vec<u32>) {
        let start = panels.len();
        panels.resize(
            start + (rows.len() * self.slots.len()).next_multiple_of(LANES) * self.taps,
            0,
        );
        let mut words = vec![0_u32; self.taps];
        let lanes = self
            .slots
            .iter()
            .flat_map(|slots| rows.iter().map(move |row| (slots, row)));
        for (lane, (slots, row)) in lanes.enumerate() {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
            bytes.fill(0);
            for (&slot, weights) in slots.iter().zip(row.chunks(row.len() / slots.len())) {
                bytes[slot..][..weights.len()].copy_from_slice(weights);
            }
            let column = &mut panels[start + lane / LANES * LANES * self.taps + lane % LANES..];
            let mut at = 0;
            for &word in &words {
                column[at] = word;
                at += LANES;
            }
        }
    }
}

impl Packing for Panels {
    fn packed_bytes(&self) -> usize {
        let panels = (self.channels * self.slots.len()).div_ceil(LANES)
            + usize::from(self.has_zero_point_panel());
        let word_bytes = if self.shares_words() { 2 } else { 4 };
        (panels * LANES * word_bytes).saturating_mul(self.taps)
    }

    fn pack(&self, constant: &Data) -> Vec<u32> {
        let row_bytes = constant.bytes().len() / self.channels;
        let stored = constant.bytes().chunks(row_bytes).enumerate();
        let rows: Vec<_> = stored
            .map(|(channel, stored)| self.row(channel, stored))
            .collect();
        let mut panels = Vec::new();
        self.interleave(&rows, &mut panels);
        match &self.format {
            Format::Quantized(weights, _) if self.has_zero_point_panel() => {
                let zero_points = vec![weights.signed_zero_point().cast_unsigned(); row_bytes];
                self.interleave(&[zero_points.into()], &mut panels);
            }
            Format::BytePair => panels
                .iter_mut()
                .for_each(|pair| *pair = *pair & 0xFF | *pair >> 8 & 0xFF00),
            _ => {}
        }
        if self.shares_words() {
            panels
                .chunks(2)
                .map(|lanes| lanes[0] | lanes[1] << 16)
                .collect()
        } else {
            panels
        }
    }
}

/// Each `i8` as an `i16`, at the start of so many `shorts`.
fn widened(bytes: &[u8], shorts: usize) -> Cow<'static, [u8]> {
    let mut widened = vec![0_i16; bytes.len() * shorts];
    for (index, &byte) in bytes.iter().enumerate() {
        widened[index * shorts] = byte as i8 as i16;
    }
    bytemuck::cast_slice(&widened).to_vec().into()
}

fn quantized_row<'w>(
    weights: &QuantizedWeights,
    order: ByteOrder,
    stored: &'w [u8],
) -> Cow<'w, [u8]> {
    match order {
        ByteOrder::Dense if weights.is_unsigned => {
            stored.iter().map(|weight| weight ^ 0x80).collect()
        }
        ByteOrder::Dense => stored.into(),
        ByteOrder::Depthwise => stored
            .iter()
            .flat_map(|&weight| u32::from(weights.centred(weight) as u16).to_le_bytes())
            .collect(),
        ByteOrder::Columns(taps) => {
            let mut columns = vec![0; 12];
            for (place, tap) in taps.into_iter().enumerate() {
                columns[place % 3 * 4 + place / 3] = weights.centred(stored[tap]) as u8;
            }
            columns.into()
        }
    }
}

/// The headers of a layer whose panels start from their biases alone.
pub fn bias_headers(biases: &Data, joined_pixels: usize) -> Vec<u32> {
    let mut lanes = biases.elements::<u32>().repeat(joined_pixels);
    lanes.resize(lanes.len().next_multiple_of(LANES), 0);
    lanes
}
