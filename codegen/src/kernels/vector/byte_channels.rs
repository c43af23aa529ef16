//! How each channel of an 8-bit layer gets from its sum to its result, which is what the headers of
//! its panels say.
//!
//! Results and clamps in this file are less the output's zero point.

use nnbake_compiler::ir::{Data, ElementType, LinearLayer, Multiplier, Requantization};
use nnbake_runtime::kernels::{ByteRange, FloatRescale, fits_vector_rescale};
use nnbake_runtime::scalar::rescale;
use nnbake_runtime::simd::LANES;

use super::float_rescale::{self, Coverage};
use super::panels::{Format, QuantizedWeights};
use crate::kernels::numbers::{byte_range, runtime_multiplier};
use crate::target::Target;

/// The words of a channel's header.
const HEADER_WORDS: usize = 3;

pub struct ByteChannels {
    headers: Vec<Header>,
    pub weights: QuantizedWeights,
    pub output: ByteRange,
    /// Whether some sum is too large for the vector form of the rescale.
    pub sums_are_wide: bool,
}

impl ByteChannels {
    pub fn new(
        layer: &LinearLayer<'_>,
        requantization: &Requantization,
        weights: &Data,
        biases: &Data,
        target: &Target,
    ) -> Self {
        let Requantization {
            input_zero,
            output_zero,
            ..
        } = *requantization;
        let result_type = layer.element(layer.result());
        let clamp = layer.epilogue.clamp.then(result_type.range().into());
        let clamp = Interval {
            low: clamp.low as i32 - output_zero,
            high: clamp.high as i32 - output_zero,
        };
        let input_range = layer.element(layer.input).range();
        let inputs = Interval {
            low: i64::from(input_range.start() - input_zero),
            high: i64::from(input_range.end() - input_zero),
        };

        let mut channels = Self {
            headers: Vec::new(),
            weights: QuantizedWeights {
                is_unsigned: layer.element(layer.weights) == ElementType::U8,
                zero_point: requantization.weight_zero,
                constant_channels: Vec::new(),
            },
            output: byte_range(result_type, output_zero, layer.epilogue.clamp),
            sums_are_wide: false,
        };
        let wants_floats = target.rescales_in_floats();
        let mut search = CachedSearch::default();
        let rows = weights.bytes().chunks(layer.depth());
        for (channel, (row, &bias)) in rows.zip(biases.elements::<i32>()).enumerate() {
            let multiplier = requantization.multiplier(channel);
            let totals = WeightTotals::new(&channels.weights, row);
            let sums = totals.possible_sums(bias, inputs);
            let results = possible_results(sums, multiplier, clamp);

            // Converters give a dead channel a tiny scale and so a huge bias. Its result never
            // changes, and as a constant it does not make the layer's sums wide.
            let constant = results.filter(|results| results.low == results.high);
            channels.weights.constant_channels.push(constant.is_some());
            if let Some(results) = constant {
                channels
                    .headers
                    .push(Header::constant(results.low, wants_floats));
                continue;
            }

            let magnitude = sums.low.unsigned_abs().max(sums.high.unsigned_abs());
            let fits = fits_vector_rescale(magnitude, runtime_multiplier(multiplier));
            channels.sums_are_wide |= !fits;
            let floats = match results {
                Some(results) if fits && wants_floats => {
                    search.find(multiplier, coverage(results, clamp))
                }
                _ => None,
            };
            // The input's zero point folds into the bias, which wraps like the sum that it starts.
            let zero_point_sum = (totals.positive + totals.negative) * i64::from(input_zero);
            let bias = (i64::from(bias) - zero_point_sum) as i32;
            channels.headers.push(Header::new(bias, multiplier, floats));
        }
        channels
    }

    /// The header of each panel in this `format`. That of a zero point's panel is all zeros.
    pub fn headers(&self, joined_pixels: usize, format: &Format) -> Vec<i32> {
        let lanes: Vec<_> = (0..joined_pixels).flat_map(|_| &self.headers).collect();
        let panels = lanes.len().div_ceil(LANES) + usize::from(format.has_zero_point_panel());
        let mut words = vec![0; panels * HEADER_WORDS * LANES];
        let panel_words = words.chunks_mut(HEADER_WORDS * LANES);
        for (panel, words) in lanes.chunks(LANES).zip(panel_words) {
            let all_have_floats = panel.iter().all(|header| header.floats.is_some());
            for (lane, header) in panel.iter().enumerate() {
                let header = match header.floats {
                    Some(floats) if all_have_floats => floats,
                    _ => header.integers,
                };
                for (vector, word) in header.into_iter().enumerate() {
                    words[vector * LANES + lane] = word;
                }
            }
        }
        words
    }
}

/// One channel's lane of each vector of a header.
struct Header {
    /// The bias, the mantissa and the exponent.
    integers: [i32; HEADER_WORDS],
    /// A faster form, which a panel gets if all of its channels have one.
    floats: Option<[i32; HEADER_WORDS]>,
}

impl Header {
    fn new(bias: i32, multiplier: Multiplier, floats: Option<FloatRescale>) -> Self {
        Self {
            integers: [bias, multiplier.mantissa, multiplier.exponent],
            floats: floats.map(|rescale| rescale.header(bias)),
        }
    }

    /// For a channel without weights: a quarter of four times the result, which both forms give
    /// exactly.
    fn constant(result: i32, wants_floats: bool) -> Self {
        let quarter = Multiplier {
            mantissa: 1 << 30,
            exponent: -1,
        };
        let float_quarter = FloatRescale {
            slope: 0.25,
            origin: FloatRescale::WHOLE,
        };
        Self::new(4 * result, quarter, wants_floats.then_some(float_quarter))
    }
}

/// Both ends are included.
#[derive(Clone, Copy)]
struct Interval<T> {
    low: T,
    high: T,
}

/// The sums of a channel's positive and of its negative weights, less their zero point.
struct WeightTotals {
    positive: i64,
    negative: i64,
}

impl WeightTotals {
    fn new(weights: &QuantizedWeights, row: &[u8]) -> Self {
        let mut positive = 0;
        let mut negative = 0;
        for &stored in row {
            let weight = weights.centred(stored) as i64;
            if weight > 0 {
                positive += weight;
            } else {
                negative += weight;
            }
        }
        Self { positive, negative }
    }

    /// `inputs` are less their zero point.
    fn possible_sums(&self, bias: i32, inputs: Interval<i64>) -> Interval<i64> {
        let bias = i64::from(bias);
        Interval {
            low: bias + inputs.low * self.positive + inputs.high * self.negative,
            high: bias + inputs.high * self.positive + inputs.low * self.negative,
        }
    }
}

/// `None` if a sum may wrap on the way to its result.
fn possible_results(
    sums: Interval<i64>,
    multiplier: Multiplier,
    clamp: Interval<i32>,
) -> Option<Interval<i32>> {
    let Multiplier { mantissa, exponent } = multiplier;
    let result = |sum: i64| {
        let sum = i32::try_from(sum).ok()?;
        // A positive exponent shifts the sum to the left first.
        sum.checked_mul(1 << exponent.max(0))?;
        Some(rescale(sum, mantissa, exponent).clamp(clamp.low, clamp.high))
    };
    Some(Interval {
        low: result(sums.low)?,
        high: result(sums.high)?,
    })
}

/// What a [`FloatRescale`] has to get right: the possible `results`, and one more at each end
/// unless the clamp is there.
fn coverage(results: Interval<i32>, clamp: Interval<i32>) -> Coverage {
    let lowest = (results.low - 1).max(clamp.low);
    let highest = (results.high + 1).min(clamp.high);
    Coverage {
        below: (-lowest).max(0),
        above: highest.max(0),
    }
}

/// Remembers the last search, since neighbouring channels often ask for the same.
#[derive(Default)]
struct CachedSearch {
    question: Option<(Multiplier, Coverage)>,
    answer: Option<FloatRescale>,
}

impl CachedSearch {
    fn find(&mut self, multiplier: Multiplier, coverage: Coverage) -> Option<FloatRescale> {
        if self.question != Some((multiplier, coverage)) {
            self.question = Some((multiplier, coverage));
            self.answer = float_rescale::find(multiplier, coverage);
        }
        self.answer
    }
}
