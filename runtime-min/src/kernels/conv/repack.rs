//! Products of many rows of floats with weights that arrive at run time, as in attention.

use super::{Conv, FloatEpilogue, conv_f32};
use crate::kernels::product;
use crate::memory::{Memory, Place, fault};
use crate::simd::LANES;

/// A layer that first packs its headers and then its panels, one after the other in scratch space.
#[derive(Clone, Copy, Debug)]
pub struct Repacked {
    /// For each batch, a row for each channel, with a float for each tap.
    pub weights: Place,
    /// A float for each channel.
    pub bias: Place,
    /// The products. Each row of its pixels is a batch, with weights of its own.
    pub layer: Conv<FloatEpilogue>,
}

impl Repacked {
    /// The room that the headers need.
    pub fn header_bytes(channels: usize) -> usize {
        product([channels.next_multiple_of(LANES), size_of::<f32>()])
    }

    /// The room that they need with the panels.
    pub fn scratch_bytes(channels: usize, depth: usize) -> usize {
        product([Self::header_bytes(channels), depth + 1])
    }
}

/// Runs a [`Repacked`] layer.
pub fn matmul_f32(repacked: &Repacked, memory: &mut Memory<'_>) {
    let whole = &repacked.layer;
    let [images, batches, rows] = whole.pixels;
    for batch in 0..batches {
        pack(repacked, batch, memory);
        let layer = Conv {
            pixels: [images, 1, rows],
            input: whole.input.below(batch),
            output: whole.output.below(batch),
            ..*whole
        };
        conv_f32(&layer, memory);
    }
}

/// Writes the headers, and the panels of one batch.
fn pack(repacked: &Repacked, batch: usize, memory: &mut Memory<'_>) {
    let layer = &repacked.layer;
    let channels = layer.channels;
    let depth = layer.taps.1;
    let panel_count = channels.div_ceil(LANES);
    let Place::Arena(scratch) = layer.headers else {
        fault()
    };
    let (vectors, operands) =
        memory.split::<[f32; LANES]>(scratch, product([panel_count, depth + 1]));
    let (headers, panels) = vectors.split_at_mut(panel_count);
    let up_to_batch = operands.get::<f32>(repacked.weights, product([batch + 1, channels, depth]));
    let weights = &up_to_batch[batch * channels * depth..];

    // What is left in spare lanes could be denormal, and slow.
    let (biases, spare) = headers.as_flattened_mut().split_at_mut(channels);
    biases.copy_from_slice(operands.get(repacked.bias, channels));
    spare.fill(0.0);
    for (panel, rows) in panels
        .chunks_exact_mut(depth)
        .zip(weights.chunks(LANES * depth))
    {
        if rows.len() < LANES * depth {
            panel.fill([0.0; LANES]);
        }
        for (lane, row) in (0..LANES).zip(rows.chunks_exact(depth)) {
            panel
                .iter_mut()
                .zip(row)
                .for_each(|(vector, &weight)| vector[lane] = weight);
        }
    }
}
