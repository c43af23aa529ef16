//! Tells weights that come from training from those that come from a formula, as a blur's or an
//! edge detector's do.
//!
//! A model may rely on exactly what a hand-made filter does: a blur of squares is never negative,
//! and a box filter counts. Nothing relies on that from a trained layer. In doubt, a layer counts
//! as hand-made.

use crate::ir::{ElementType, Graph, NodeId, float16};

/// A sample of the filters keeps the time independent of their number.
const SAMPLED_FILTERS: usize = 16;

/// Of the input, for each output. A depthwise layer has one, and a conversion of colours three.
const MIN_CHANNELS: usize = 8;

/// A long trained filter has more distinct magnitudes than this, even if rounded to 8 bits.
const FEW_MAGNITUDES: usize = 16;

/// Whether a node is a layer of floats that mixes many channels with irregular weights.
pub fn is_trained_layer(graph: &Graph, id: NodeId) -> bool {
    let Some(layer) = graph.linear_layer(id) else {
        return false;
    };
    let Some(data) = graph.constant(layer.weights) else {
        return false;
    };
    let ty = graph.ty(layer.weights);
    let filters = layer.batches() * layer.outputs();
    let depth = layer.depth();
    let magnitudes = |filter: usize| -> Vec<f32> {
        let range = filter * depth..(filter + 1) * depth;
        match ty.element {
            ElementType::F32 => data.elements::<f32>()[range]
                .iter()
                .map(|weight| weight.abs())
                .collect(),
            ElementType::F16 => data.elements()[range]
                .iter()
                .map(|&bits| float16::widen(bits).abs())
                .collect(),
            _ => match &layer.epilogue.weight_scaling {
                Some(scaling) => data.elements()[range]
                    .iter()
                    .map(|&weight| scaling.real(filter, weight).abs())
                    .collect(),
                None => Vec::new(),
            },
        }
    };
    let sample: Vec<_> = (0..filters)
        .step_by(filters.div_ceil(SAMPLED_FILTERS))
        .map(magnitudes)
        .collect();
    are_trained(&sample, layer.group_channels())
}

/// Each of the `filters` has the magnitudes of its weights, with `channels` for each tap.
fn are_trained(filters: &[Vec<f32>], channels: usize) -> bool {
    let is_irregular = |&index: &usize| {
        let filter = &filters[index];
        has_many_magnitudes(filter)
            && !is_symmetric(filter, channels)
            && !filters[..index].contains(filter)
    };
    let irregular = (0..filters.len()).filter(is_irregular).count();
    // Half are enough, since training leaves some filters dead.
    channels >= MIN_CHANNELS && 2 * irregular >= filters.len()
}

/// Whole numbers do not count.
fn has_many_magnitudes(filter: &[f32]) -> bool {
    let few = FEW_MAGNITUDES.min(filter.len() * 3 / 4);
    let mut distinct = Vec::new();
    for &magnitude in filter {
        if magnitude.fract() != 0.0 && !distinct.contains(&magnitude) {
            distinct.push(magnitude);
        }
        if distinct.len() > few {
            return true;
        }
    }
    false
}

/// Whether its window is the same when rotated by 180 degrees.
fn is_symmetric(filter: &[f32], channels: usize) -> bool {
    filter.len() > channels && filter.chunks(channels).eq(filter.chunks(channels).rev())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether four filters are trained, given the weight for each filter, tap and channel.
    fn is_trained(taps: u8, channels: u8, weight: impl Fn(f32, f32, f32) -> f32) -> bool {
        let filter = |filter: u8| {
            let places = (0..taps).flat_map(|tap| (0..channels).map(move |channel| (tap, channel)));
            places
                .map(|(tap, channel)| weight(filter.into(), tap.into(), channel.into()).abs())
                .collect()
        };
        are_trained(&[0, 1, 2, 3].map(filter), channels.into())
    }

    fn irregular(filter: f32, tap: f32, channel: f32) -> f32 {
        (1.0 + 144.0 * filter + 16.0 * tap + channel).sin()
    }

    #[test]
    fn irregular_weights_are_trained_even_if_rounded_to_8_bits() {
        assert!(is_trained(9, 16, irregular));
        assert!(is_trained(1, 16, irregular));
        assert!(is_trained(9, 16, |filter, tap, channel| (irregular(
            filter, tap, channel
        ) * 127.0)
            .round()
            * 0.003));
    }

    #[test]
    fn box_filters_whole_numbers_and_single_channels_are_not() {
        assert!(!is_trained(9, 16, |_, _, _| 1.0 / 144.0));
        assert!(!is_trained(9, 16, |filter, tap, channel| filter
            + 16.0 * tap
            + channel));
        assert!(!is_trained(9, 16, |filter, tap, channel| {
            if channel == 3.0 {
                irregular(filter, tap, 0.0)
            } else {
                0.0
            }
        }));
    }

    #[test]
    fn symmetric_repeated_and_narrow_filters_are_not() {
        let gaussians = |filter: f32, tap: f32, channel: f32| {
            (-(tap - 4.0).powi(2) / (1.1 + filter + channel)).exp()
        };
        assert!(!is_trained(9, 16, gaussians));
        assert!(!is_trained(9, 16, |_, tap, channel| irregular(
            0.0, tap, channel
        )));
        assert!(!is_trained(121, 1, irregular));
        assert!(!is_trained(1, 3, irregular));
    }
}
