//! Products of many rows of floats with weights that arrive at run time, as in attention.

use super::{Conv, FloatEpilogue, conv_f32};
use crate::kernels::{Extent, product};
use crate::memory::{Memory, Place, fault};
use crate::simd::LANES;

/// A layer whose weights are packed at each run. Its `headers` are the start of its scratch space,
/// and its `panels` follow them.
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
    /// The scratch space that the headers take.
    pub fn header_bytes(channels: usize) -> usize {
        product([channels.next_multiple_of(LANES), size_of::<f32>()])
    }

    /// The scratch space that the headers and the panels take.
    pub fn scratch_bytes(channels: usize, depth: usize) -> usize {
        product([Self::header_bytes(channels), depth + 1])
    }
}

/// Runs a [`Repacked`] layer.
pub fn matmul_f32(repacked: &Repacked, memory: &mut Memory<'_>) {
    let whole = &repacked.layer;
    for batch in 0..whole.pixels.rows {
        pack(repacked, batch, memory);
        let layer = Conv {
            pixels: Extent {
                rows: 1,
                ..whole.pixels
            },
            input: whole.input.skip_rows(batch),
            output: whole.output.skip_rows(batch),
            ..*whole
        };
        conv_f32(&layer, memory);
    }
}

/// Writes the headers, and the panels of one batch.
fn pack(repacked: &Repacked, batch: usize, memory: &mut Memory<'_>) {
    let layer = &repacked.layer;
    let channels = layer.channels;
    let depth = layer.taps.len;
    let panel_count = channels.div_ceil(LANES);
    let Place::Arena(scratch) = layer.headers else {
        fault()
    };
    let vector_count = product([panel_count, depth + 1]);
    let (vectors, operands) = memory.split::<[f32; LANES]>(scratch, vector_count);
    let (headers, panels) = vectors.split_at_mut(panel_count);
    let up_to_batch = operands.get::<f32>(repacked.weights, product([batch + 1, channels, depth]));
    let weights = &up_to_batch[batch * channels * depth..];

    // Spare lanes are zeroed, since stale bytes could be denormal floats, which are slow.
    let (biases, spare) = headers.as_flattened_mut().split_at_mut(channels);
    biases.copy_from_slice(operands.get(repacked.bias, channels));
    spare.fill(0.0);
    let panels = panels.chunks_exact_mut(depth);
    for (panel, rows) in panels.zip(weights.chunks(LANES * depth)) {
        if rows.len() < LANES * depth {
            panel.fill([0.0; LANES]);
        }
        for (lane, row) in (0..LANES).zip(rows.chunks_exact(depth)) {
            for (vector, &weight) in panel.iter_mut().zip(row) {
                vector[lane] = weight;
            }
        }
    }
}
