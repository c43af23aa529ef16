//! Packs weights into the panels that the runtime's `kernels::conv` describes.
//!
//! This runs unoptimized on every weight, so it moves whole rows and words where it can.

use std::borrow::Cow;

use nnbake_compiler::ir::{Bounds, ElementType, Multiplier, Requantization};
use nnbake_runtime::kernels::{FloatRescale, fits_vector_rescale};
use nnbake_runtime::scalar::rescale;
use nnbake_runtime::simd::LANES;

use super::windows::Taps;
use super::{float_rescale, runtime_multiplier, unsigned_excess};

/// The rescale of a constant channel, in both forms. Each is exact for multiples of 4.
const QUARTER: Multiplier = Multiplier { mantissa: 1 << 30, exponent: -1 };
const FLOAT_QUARTER: FloatRescale = FloatRescale { slope: 0.25, origin: FloatRescale::WHOLE };

/// One output channel, ready to be spread over its lane.
pub(super) struct Channel<'a> {
    header: Vec<i32>,
    /// A faster header, which a panel gets if all of its channels have one.
    float_header: Option<[i32; 3]>,
    /// The same number of bytes for each pixel of the window.
    weights: Cow<'a, [u8]>,
}

impl Channel<'_> {
    /// A 3×3 depthwise channel of bytes with a word for each column, if its weights fit `i8`. `order` has its taps row by row.
    pub fn by_columns(&self, order: [usize; 9]) -> Option<Channel<'static>> {
        let mut weights = vec![0; 12];
        for (place, tap) in order.into_iter().enumerate() {
            let weight = i16::from_le_bytes([self.weights[4 * tap], self.weights[4 * tap + 1]]);
            weights[place % 3 * 4 + place / 3] = i8::try_from(weight).ok()?.cast_unsigned();
        }
        Some(Channel {
            header: self.header.clone(),
            float_header: self.float_header,
            weights: weights.into(),
        })
    }
}

/// Each `f16` in the low half of a word, so that it is packed like an `f32`.
pub(super) fn spread_halves(halves: &[u16]) -> Vec<u32> {
    halves.iter().map(|&half| half.into()).collect()
}

/// Takes the high halves out of panels of such words, whose header is one vector.
pub(super) fn close_up_halves(panels: &[i32], taps: usize) -> Vec<i32> {
    let mut closed = Vec::new();
    for panel in panels.chunks((1 + taps) * LANES) {
        closed.extend(&panel[..LANES]);
        closed.extend(panel[LANES..].chunks(2).map(|pair| pair[0] | pair[1] << 16));
    }
    closed
}

/// Each `i8` as `copies` halves of a word: itself as an `i16`, and then any zero.
pub(super) fn spread_bytes(bytes: &[i8], copies: usize) -> Vec<i16> {
    let mut shorts = vec![0; bytes.len() * copies];
    for (index, &byte) in bytes.iter().enumerate() {
        shorts[index * copies] = byte.into();
    }
    shorts
}

/// Makes the two `i16` of each word after the header two bytes again, as the low half of that word.
pub(super) fn narrow_pairs(panels: &mut [i32], taps: usize) {
    for panel in panels.chunks_mut((1 + taps) * LANES) {
        for word in &mut panel[LANES..] {
            *word = *word & 0xFF | *word >> 8 & 0xFF00;
        }
    }
}

/// Channels whose header is their bias alone.
pub(super) fn plain_channels<'a>(weights: &'a [u8], biases: &[i32]) -> Vec<Channel<'a>> {
    let rows = weights.chunks(weights.len() / biases.len());
    rows.zip(biases)
        .map(|(weights, &bias)| Channel { header: vec![bias], float_header: None, weights: weights.into() })
        .collect()
}

/// An 8-bit layer, apart from its weights and biases.
pub(super) struct ByteLayer<'a> {
    pub requantization: &'a Requantization,
    pub input: ElementType,
    pub weights: ElementType,
    /// The range of the result.
    pub clamp: Bounds,
    pub depthwise: bool,
}

impl ByteLayer<'_> {
    /// The weights' zero point as the kernel has to subtract it. Depthwise weights are wide enough
    /// to have it subtracted here.
    pub fn remaining_zero_point(&self) -> i8 {
        if self.depthwise {
            0
        } else {
            (self.requantization.weight_zero - unsigned_excess(self.weights)) as i8
        }
    }

    /// The channels, and whether any of their sums is too wide for the vector rescale.
    pub fn channels<'w>(&self, weights: &'w [u8], biases: &[i32]) -> (Vec<Channel<'w>>, bool) {
        let (mut wide, mut last_search) = (false, None);
        let rows = weights.chunks(weights.len() / biases.len()).zip(biases).enumerate();
        let channels = rows.map(|(index, (weights, &bias))| {
            let multiplier = self.requantization.multiplier(index);
            let (total, [least, most]) = self.sums(weights, bias);
            let results = self.result(least, multiplier).zip(self.result(most, multiplier));
            // Converters give a dead channel a tiny scale and so a huge bias. Its result never
            // changes, and as a constant it leaves the layer on the fast path.
            if let Some((result, _)) = results.filter(|(low, high)| low == high) {
                let zeros = vec![self.requantization.weight_zero as u8; weights.len()];
                return self.channel(zeros.into(), 4 * result, QUARTER, Some(FLOAT_QUARTER));
            }
            let magnitude = least.unsigned_abs().max(most.unsigned_abs());
            let fits = fits_vector_rescale(magnitude, runtime_multiplier(multiplier));
            wide |= !fits;
            let floats = results.filter(|_| fits).and_then(|(low, high)| {
                let wanted = (multiplier, self.steps_to_prove(low, high));
                last_search.take_if(|(searched, _)| *searched != wanted);
                last_search.get_or_insert_with(|| (wanted, float_rescale::find(wanted.0, wanted.1))).1
            });
            // The bias wraps like the sum that it starts.
            let bias = i64::from(bias) - total * i64::from(self.requantization.input_zero);
            self.channel(weights.into(), bias as i32, multiplier, floats)
        });
        (channels.collect(), wide)
    }

    /// The steps below and above zero that decide results from `low` to `high`: one past each, unless the clamp is there.
    fn steps_to_prove(&self, low: i32, high: i32) -> [i32; 2] {
        let [floor, ceiling] = self.centred_clamp();
        [-(low - 1).max(floor), (high + 1).min(ceiling)].map(|count| count.max(0))
    }

    fn centred_clamp(&self) -> [i32; 2] {
        [self.clamp.low, self.clamp.high].map(|bound| bound as i32 - self.requantization.output_zero)
    }

    /// The channel of the extra panel.
    pub fn zero_point_channel(&self, depth: usize) -> Channel<'static> {
        Channel {
            header: vec![0; 3],
            float_header: None,
            weights: vec![self.remaining_zero_point().cast_unsigned(); depth].into(),
        }
    }

    /// A stored weight less the zero point.
    fn centring(&self) -> impl Fn(u8) -> i64 {
        let excess = 128 - unsigned_excess(self.weights);
        let zero = i64::from(self.requantization.weight_zero + excess);
        move |stored| (stored ^ excess as u8) as i64 - zero
    }

    /// The total of the centred weights, and the least and the greatest sum that any input gives.
    fn sums(&self, weights: &[u8], bias: i32) -> (i64, [i64; 2]) {
        let (centred, mut positive, mut negative) = (self.centring(), 0, 0);
        for &stored in weights {
            let weight = centred(stored);
            if weight > 0 { positive += weight } else { negative += weight }
        }
        let [low, high] = [*self.input.range().start(), *self.input.range().end()]
            .map(|end| i64::from(end - self.requantization.input_zero));
        let bias = i64::from(bias);
        (
            positive + negative,
            [bias + low * positive + high * negative, bias + high * positive + low * negative],
        )
    }

    /// The result for a sum, less the zero point, unless something wraps on the way.
    fn result(&self, sum: i64, Multiplier { mantissa, exponent }: Multiplier) -> Option<i32> {
        let sum = i32::try_from(sum).ok().filter(|sum| sum.checked_mul(1 << exponent.max(0)).is_some())?;
        let [low, high] = self.centred_clamp();
        Some(rescale(sum, mantissa, exponent).clamp(low, high))
    }

    fn channel<'w>(
        &self,
        stored: Cow<'w, [u8]>,
        bias: i32,
        multiplier: Multiplier,
        floats: Option<FloatRescale>,
    ) -> Channel<'w> {
        let centred = self.centring();
        let weights = match self.weights {
            _ if self.depthwise => {
                stored.iter().flat_map(|&w| u32::from(centred(w) as u16).to_le_bytes()).collect()
            }
            ElementType::U8 => stored.iter().map(|weight| weight ^ 0x80).collect(),
            _ => stored,
        };
        let float_header = floats.map(|floats| floats.header(bias));
        Channel { header: vec![bias, multiplier.mantissa, multiplier.exponent], float_header, weights }
    }
}

/// The number of words that [`pack`] returns.
pub(super) fn packed_len(channels: &[Channel<'_>], taps: &Taps) -> usize {
    let lanes = (channels.len() * taps.slots.len()).next_multiple_of(LANES);
    lanes.saturating_mul(channels[0].header.len() + taps.offsets.len())
}

/// Gives each channel of each joined pixel a lane, 16 to a panel.
pub(super) fn pack(channels: &[Channel<'_>], taps: &Taps) -> Vec<i32> {
    let header_len = channels[0].header.len();
    let mut panels = vec![0; packed_len(channels, taps)];
    let mut lane_words = vec![0; header_len + taps.offsets.len()];
    let lanes = taps.slots.iter().flat_map(|slots| channels.iter().map(move |channel| (slots, channel)));
    let lanes: Vec<_> = lanes.collect();
    let has_floats: Vec<_> =
        lanes.chunks(LANES).map(|panel| panel.iter().all(|(_, it)| it.float_header.is_some())).collect();
    for (lane, (slots, channel)) in lanes.into_iter().enumerate() {
        lane_words[..header_len].copy_from_slice(match &channel.float_header {
            Some(header) if has_floats[lane / LANES] => header,
            _ => &channel.header,
        });
        let row: &mut [u8] = bytemuck::cast_slice_mut(&mut lane_words[header_len..]);
        row.fill(0);
        for (&slot, weights) in slots.iter().zip(channel.weights.chunks(channel.weights.len() / slots.len()))
        {
            row[slot..][..weights.len()].copy_from_slice(weights);
        }
        let (column, mut at) = (&mut panels[lane / LANES * LANES * lane_words.len() + lane % LANES..], 0);
        for &word in &lane_words {
            column[at] = word;
            at += LANES;
        }
    }
    panels
}
