//! How each channel of an 8-bit layer gets from its sum to its result.

use nnbake_compiler::ir::{Bounds, Data, ElementType, LinearLayer, Multiplier, Requantization};
use nnbake_runtime::kernels::{ByteRange, FloatRescale, fits_vector_rescale};
use nnbake_runtime::scalar::rescale;
use nnbake_runtime::simd::LANES;

use super::float_rescale;
use super::panels::QuantizedWeights;
use crate::kernels::numbers::{byte_range, runtime_multiplier};

/// The rescale of a constant channel, in both forms. Each is exact for multiples of 4.
const QUARTER: Multiplier = Multiplier {
    mantissa: 1 << 30,
    exponent: -1,
};
const FLOAT_QUARTER: FloatRescale = FloatRescale {
    slope: 0.25,
    origin: FloatRescale::WHOLE,
};

/// The words of a channel's header.
const HEADER_WORDS: usize = 3;

pub struct ByteChannels {
    headers: Vec<Header>,
    pub weights: QuantizedWeights,
    pub output: ByteRange,
    /// Whether some sum is too wide for the vector form of the rescale.
    pub has_wide_sums: bool,
}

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
            floats: floats.map(|it| it.header(bias)),
        }
    }
}

impl ByteChannels {
    pub fn new(
        layer: &LinearLayer<'_>,
        requantization: &Requantization,
        weights: &Data,
        biases: &Data,
    ) -> Self {
        let result = layer.element(layer.result());
        let Bounds { low, high } = layer.epilogue.clamp.then(result.range().into());
        let clamp = [low, high].map(|bound| bound as i32 - requantization.output_zero);
        let input_range = layer.element(layer.input).range();
        let inputs = [*input_range.start(), *input_range.end()]
            .map(|end| i64::from(end - requantization.input_zero));
        let mut channels = Self {
            headers: Vec::new(),
            weights: QuantizedWeights {
                is_unsigned: layer.element(layer.weights) == ElementType::U8,
                zero_point: requantization.weight_zero,
                constant_channels: Vec::new(),
            },
            output: byte_range(result, requantization.output_zero, layer.epilogue.clamp),
            has_wide_sums: false,
        };
        // Neighbouring channels often ask the same.
        let mut last_search = None;
        for (index, (row, &bias)) in weights
            .bytes()
            .chunks(layer.depth())
            .zip(biases.elements::<i32>())
            .enumerate()
        {
            let multiplier = requantization.multiplier(index);
            let sums = Sums::new(&channels.weights, row, bias, inputs);
            let results = result_of(sums.least, multiplier, clamp).zip(result_of(
                sums.greatest,
                multiplier,
                clamp,
            ));

            // Converters give a dead channel a tiny scale and so a huge bias. Its result never
            // changes, and as a constant it leaves the layer on the fast path.
            let constant = results.filter(|(low, high)| low == high);
            channels.weights.constant_channels.push(constant.is_some());
            if let Some((result, _)) = constant {
                channels
                    .headers
                    .push(Header::new(4 * result, QUARTER, Some(FLOAT_QUARTER)));
                continue;
            }

            let magnitude = sums.least.unsigned_abs().max(sums.greatest.unsigned_abs());
            let fits = fits_vector_rescale(magnitude, runtime_multiplier(multiplier));
            channels.has_wide_sums |= !fits;
            let floats = results.filter(|_| fits).and_then(|(low, high)| {
                let wanted = (multiplier, steps_to_prove(low, high, clamp));
                last_search.take_if(|(searched, _)| *searched != wanted);
                last_search
                    .get_or_insert_with(|| (wanted, float_rescale::find(wanted.0, wanted.1)))
                    .1
            });
            // The input's zero point folds into the bias, which wraps like the sum that it starts.
            let bias = i64::from(bias) - sums.weight_total * i64::from(requantization.input_zero);
            channels
                .headers
                .push(Header::new(bias as i32, multiplier, floats));
        }
        channels
    }

    /// The header of each panel, and if asked for one of zeros for the panel of the weights' zero point.
    pub fn headers(&self, joined_pixels: usize, has_zero_point_panel: bool) -> Vec<i32> {
        let lanes: Vec<_> = (0..joined_pixels).flat_map(|_| &self.headers).collect();
        let panels = lanes.len().div_ceil(LANES) + usize::from(has_zero_point_panel);
        let mut words = vec![0; panels * HEADER_WORDS * LANES];
        for (panel, words) in lanes
            .chunks(LANES)
            .zip(words.chunks_mut(HEADER_WORDS * LANES))
        {
            let has_floats = panel.iter().all(|header| header.floats.is_some());
            for (lane, header) in panel.iter().enumerate() {
                let header = header
                    .floats
                    .filter(|_| has_floats)
                    .unwrap_or(header.integers);
                for (vector, word) in header.into_iter().enumerate() {
                    words[vector * LANES + lane] = word;
                }
            }
        }
        words
    }
}

/// What a channel's sum can be, over all inputs.
struct Sums {
    least: i64,
    greatest: i64,
    /// Of the weights less their zero point.
    weight_total: i64,
}

impl Sums {
    /// `low` and `high` are the ends of the input less its zero point.
    fn new(weights: &QuantizedWeights, row: &[u8], bias: i32, [low, high]: [i64; 2]) -> Self {
        let mut positive = 0;
        let mut negative = 0;
        for &stored in row {
            let weight = weights.centred(stored) as i64;
            if weight > 0 {
                positive += weight
            } else {
                negative += weight
            }
        }
        let bias = i64::from(bias);
        Self {
            least: bias + low * positive + high * negative,
            greatest: bias + high * positive + low * negative,
            weight_total: positive + negative,
        }
    }
}

/// The result for a sum, unless something wraps on the way. Both it and the clamp are less the output's zero point.
fn result_of(
    sum: i64,
    Multiplier { mantissa, exponent }: Multiplier,
    [low, high]: [i32; 2],
) -> Option<i32> {
    let sum = i32::try_from(sum)
        .ok()
        .filter(|sum| sum.checked_mul(1 << exponent.max(0)).is_some())?;
    Some(rescale(sum, mantissa, exponent).clamp(low, high))
}

/// How many results below and above zero a [`FloatRescale`] has to get right, for a channel whose results go from `low`
/// to `high`: one past each of those, unless the clamp is there.
fn steps_to_prove(low: i32, high: i32, [floor, ceiling]: [i32; 2]) -> [i32; 2] {
    [-(low - 1).max(floor), (high + 1).min(ceiling)].map(|count| count.max(0))
}
