//! What the tuned kernels share. They take `i8` layers, with the weights in *blocks* of a few output channels.

use nnbake_compiler::ir::{ElementType, LinearLayer};

use super::sliding::Sliding;
use crate::descriptor::Call;
use crate::kernels::kernel::Site;
use crate::target::Kernels;

/// A slower kernel is better than more scratch space or padding of weights than this.
pub const MAX_WASTED_BYTES: usize = 2048;

pub struct TunedLayer<'a> {
    pub layer: LinearLayer<'a>,
    pub sliding: Sliding,
    pub weights: &'a [u8],
    pub biases: &'a [i32],
    pub input_zero: i8,
    has_dsp: bool,
}

impl<'a> TunedLayer<'a> {
    /// `None` unless all is `i8`, and the weights are one constant matrix with no zero point.
    pub fn of(site: &Site<'a, '_>) -> Option<Self> {
        let layer = site.layer.filter(|layer| !layer.is_batched())?;
        let requantization = layer
            .epilogue
            .requantization
            .as_ref()
            .filter(|it| it.weight_zero == 0)?;
        let (weights, biases) = layer.parameters()?;
        let is_i8 = [layer.input, layer.weights, layer.result()]
            .iter()
            .all(|&it| layer.element(it) == ElementType::I8);
        is_i8.then(|| Self {
            layer,
            sliding: Sliding::of_layer(&layer),
            weights: weights.bytes(),
            biases: biases.elements(),
            input_zero: requantization.input_zero as i8,
            has_dsp: site.target.kernels == Kernels::Compact { has_dsp: true },
        })
    }

    /// Whether it has so few rows that gathering them, which takes the room of six, would not pay.
    pub fn has_few_rows(&self) -> bool {
        let rows = self.layer.pixels();
        self.sliding.is_rows()
            && (rows < 3 || (rows < 6 && self.layer.depth() > MAX_WASTED_BYTES / 6))
    }

    /// The call of a plain kernel, or on a core with the DSP instructions of its twin `with_dsp`. Only a Cortex-M
    /// compiles that one, so the compiler cannot name it in a checked way.
    pub fn for_core(&self, plain: Call, with_dsp: &'static str) -> Call {
        if self.has_dsp {
            Call {
                function: with_dsp,
                ..plain
            }
        } else {
            plain
        }
    }
}

/// Blocks of `channels` whose words each hold two inputs' weights for a pair of them. Every `run`
/// weights start a new quad.
pub fn paired_blocks(weights: &[u8], biases: &[i32], channels: usize, run: usize) -> Vec<u8> {
    let padded = run.next_multiple_of(4);
    let runs = weights.len() / biases.len() / run;
    blocks(
        weights,
        biases,
        channels,
        runs * padded,
        |channel, index| {
            let at = index / run * padded + index % run;
            let word = (at / 4 * 2 + at % 2) * (channels / 2) + channel / 2;
            4 * word + at % 4 / 2 * 2 + channel % 2
        },
    )
}

/// Blocks of `channels`: their biases, then `depth` bytes for each. `place` says which of those
/// holds a channel's weight with some index.
pub fn blocks(
    weights: &[u8],
    biases: &[i32],
    channels: usize,
    depth: usize,
    place: impl Fn(usize, usize) -> usize,
) -> Vec<u8> {
    let block_bytes = channels * (4 + depth);
    let row = weights.len() / biases.len();
    let places: Vec<Vec<_>> = (0..channels)
        .map(|own| (0..row).map(|index| place(own, index)).collect())
        .collect();
    let mut blocks = vec![0; biases.len().div_ceil(channels) * block_bytes];
    for (channel, (weights, bias)) in weights.chunks(row).zip(biases).enumerate() {
        let block = &mut blocks[channel / channels * block_bytes..];
        let own = channel % channels;
        block[4 * own..][..4].copy_from_slice(&bias.to_le_bytes());
        for (&place, &weight) in places[own].iter().zip(weights) {
            block[4 * channels + place] = weight;
        }
    }
    blocks
}
