//! The weights of a pruned layer of floats, for the kernel that skips their zeros.

use nnbake_compiler::ir::{Data, ElementType, LinearLayer};
use nnbake_runtime::kernels::{Sparse, widen_f16};
use nnbake_runtime::simd::LANES;

use crate::descriptor::descriptor;

/// The time for each weight that is not zero, where a dense layer takes 1 for each weight.
const WEIGHT_COST: f64 = 1.4;

/// The same for transposing a channel of the input or the output.
const CHANNEL_COST: f64 = 5.0;

/// The share of the dense layer's time that is worth the change.
const MAX_COST: f64 = 0.85;

/// So many weights at the start rule out most layers, without a pass over all.
const SAMPLE: usize = 256;

/// A weight's bits, and the index of its tap.
type Weight = (u32, u16);

/// The panels that [`Sparse`] describes.
pub struct SparsePanels {
    pub words: Vec<u32>,
    pub panel_words: usize,
}

impl SparsePanels {
    /// Present if that kernel takes the layer, and is the faster one. Its `weights` are floats.
    pub fn new(layer: &LinearLayer<'_>, weights: &Data) -> Option<Self> {
        let [depth, outputs, pixels] = [layer.depth(), layer.outputs(), layer.pixels()];
        let has_kernel = layer.groups() == 1
            && layer.group_channels().is_multiple_of(LANES)
            && depth <= Sparse::MAX_TAPS
            && !layer.graph.has_ranged_port(layer.node);
        let used_lanes = pixels as f64 / pixels.next_multiple_of(Sparse::RUN) as f64;
        let budget = MAX_COST * used_lanes * (depth * outputs) as f64;
        let max_weights = (budget - CHANNEL_COST * (depth + outputs) as f64) / WEIGHT_COST;
        if !has_kernel || max_weights <= 0.0 {
            return None;
        }

        let has_halves = layer.element(layer.weights) == ElementType::F16;
        let weight = |index: usize| {
            if has_halves {
                widen_f16(weights.elements()[index])
            } else {
                weights.elements::<f32>()[index]
            }
        };
        let sample = SAMPLE.min(depth * outputs);
        if (0..sample).filter(|&index| weight(index) == 0.0).count() < sample / 8 {
            return None;
        }
        let mut channels = vec![Vec::new(); outputs.next_multiple_of(LANES)];
        let mut count = 0;
        for index in 0..depth * outputs {
            let weight = weight(index);
            if weight != 0.0 {
                channels[index / depth].push((weight.to_bits(), (index % depth) as u16));
                count += 1;
            }
        }
        (f64::from(count) <= max_weights).then(|| Self::pack(&channels))
    }

    fn pack(channels: &[Vec<Weight>]) -> Self {
        let mut panels: Vec<_> = channels.chunks(LANES).map(panel).collect();
        let panel_words = panels.iter().map(Vec::len).fold(0, usize::max);
        for panel in &mut panels {
            panel.resize(panel_words, 0);
        }
        Self {
            words: panels.concat(),
            panel_words,
        }
    }
}

/// A pair takes as many steps as its fuller channel, so channels pair up in order of their counts.
fn panel(channels: &[Vec<Weight>]) -> Vec<u32> {
    let mut lanes: Vec<_> = (0..LANES).collect();
    lanes.sort_by_key(|&lane| channels[lane].len());
    let mut pairs = Vec::new();
    let mut steps = Vec::new();
    for &[emptier, fuller] in lanes.as_chunks().0 {
        pairs.push((emptier | fuller << 8 | channels[fuller].len() << 16) as u32);
        for (step, &(weight, tap)) in channels[fuller].iter().enumerate() {
            let (other_weight, other_tap) =
                channels[emptier].get(step).copied().unwrap_or((0, tap));
            steps.extend([
                other_weight,
                weight,
                u32::from(other_tap) | u32::from(tap) << 16,
            ]);
        }
    }
    [pairs, steps].concat()
}

descriptor!(Sparse { layer, panel_words });
