//! A Winograd layer whose weights are stored as narrow as their file has them. Each run transforms
//! them into scratch space first.

use bytemuck::{cast, pod_read_unaligned};

use super::transforms::weight_transform;
use super::{POSITIONS, Winograd, winograd_f32};
use crate::kernels::conv::stored;
use crate::kernels::product;
use crate::memory::{Memory, Place, fault};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

const WINDOW_PIXELS: usize = 3 * 3;

/// A layer whose `panels` are scratch space.
#[derive(Clone, Copy, Debug)]
pub struct NarrowWinograd {
    /// The whole layer.
    pub layer: Winograd,
    /// The offset among the constants of the panels that a [`Conv`](crate::kernels::Conv) would have.
    pub weights: usize,
    /// Of a weight: 16 for `f16`, and 8 or 4 for integers.
    pub bits: usize,
    /// For integers: as in a [`Scaled`](crate::kernels::Scaled) layer.
    pub scalings: Option<usize>,
}

/// Runs a [`NarrowWinograd`].
pub fn narrow_winograd_f32(narrow: &NarrowWinograd, memory: &mut Memory<'_>) {
    let layer = &narrow.layer;
    let Place::Arena(scratch) = layer.panels else {
        fault()
    };
    let inputs = layer.input_channels;
    let outputs = layer.output_channels;
    let weight_bytes = product([outputs, WINDOW_PIXELS, inputs, narrow.bits]) / 8;
    let weights = memory.table(narrow.weights, weight_bytes);
    let scalings = narrow
        .scalings
        .map(|offset| memory.table(offset, outputs / LANES));
    let vector_count = Winograd::panels_bytes(inputs, outputs) / VECTOR_BYTES;
    simd::run(Transform {
        weights,
        tap_bytes: LANES * narrow.bits / 8,
        scalings,
        inputs,
        transformed: memory.split(scratch, vector_count).0,
    });
    winograd_f32(layer, memory);
}

struct Transform<'a> {
    /// `[panel][pixel of the window][input][lane]`
    weights: &'a [u8],
    tap_bytes: usize,
    scalings: Option<&'a [[[f32; LANES]; 2]]>,
    inputs: usize,
    /// `[position][panel][input]`
    transformed: &'a mut [[u8; VECTOR_BYTES]],
}

impl SimdTask for Transform<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let Self {
            tap_bytes, inputs, ..
        } = self;
        let position_len = self.transformed.len() / POSITIONS;
        let zero = simd.splat(0);
        for (panel, taps) in self
            .weights
            .chunks(WINDOW_PIXELS * inputs * tap_bytes)
            .enumerate()
        {
            let [zero_points, scales] = self.scalings.map_or([[0.0; LANES]; 2], |all| all[panel]);
            let offsets = stored::offsets(simd, zero_points);
            let scales = simd.vector(cast(scales));

            for input in 0..inputs {
                let mut columns = [[zero; 3]; 3];
                for pixel in 0..WINDOW_PIXELS {
                    let tap = &taps[(pixel * inputs + input) * tap_bytes..][..tap_bytes];
                    columns[pixel % 3][pixel / 3] = real_weights(simd, tap, offsets, scales);
                }
                let mut rows = [[zero; 3]; 6];
                for (x, column) in columns.into_iter().enumerate() {
                    for (row, value) in rows.iter_mut().zip(weight_transform(simd, column)) {
                        row[x] = value;
                    }
                }
                let mut index = panel * inputs + input;
                for row in rows {
                    for value in weight_transform(simd, row) {
                        self.transformed[index] = simd.bytes(value);
                        index += position_len;
                    }
                }
            }
        }
    }
}

/// The length of the `tap` says what it holds.
#[cfg_attr(optimized, inline(always))]
fn real_weights<S: Simd>(simd: S, tap: &[u8], offsets: S::Vector, scales: S::Vector) -> S::Vector {
    let centred = if let Ok(bytes) = <[u8; LANES]>::try_from(tap) {
        stored::centred(simd, bytes, offsets)
    } else if let Ok(nibbles) = <[u8; LANES / 2]>::try_from(tap) {
        stored::centred(simd, nibbles, offsets)
    } else {
        return simd.widen_f16(pod_read_unaligned(tap));
    };
    simd.multiply_add(simd.splat(0), centred, scales)
}
