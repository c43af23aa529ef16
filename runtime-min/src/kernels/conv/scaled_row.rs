//! A [`Scaled`] layer with a single pixel. That reads each weight once, so it widens them in
//! registers, and skips those of inputs that are zero.

use core::ops::Range;
use core::slice;

use bytemuck::{cast, cast_slice_mut};

use super::tiles::WIDEST;
use super::{Conv, Scaled, Taps, conv_f32, stored};
use crate::kernels::product;
use crate::memory::{Memory, Place, fault, require};
use crate::scalar::sums::PRODUCT_BLOCK;
use crate::simd::{self, LANES, Registers, Simd, SimdTask, VECTOR_BYTES};
use crate::threads;

/// An input that is not zero: the number of its tap, and its bits.
type Input = [u32; 2];

impl Scaled {
    /// The scratch space of [`scaled_row_f32`]: the sums, and then the inputs.
    pub fn row_scratch_bytes(channels: usize, taps: usize) -> usize {
        product([channels.div_ceil(LANES), VECTOR_BYTES])
            .saturating_add(product([taps, size_of::<Input>()]))
    }
}

/// Runs a [`Scaled`] layer with a single pixel.
pub fn scaled_row_f32(scaled: &Scaled, memory: &mut Memory<'_>) {
    let layer = &scaled.narrow.layer;
    require(layer.pixels.is_one_pixel());
    let Place::Arena(scratch) = layer.panels else {
        fault()
    };
    let taps = layer.taps.get(memory);
    let panel_count = layer.channels.div_ceil(LANES);
    let panel_bytes = product([taps.len(), LANES]) >> u8::from(scaled.has_nibbles);
    let weights = memory.table(scaled.narrow.weights, product([panel_count, panel_bytes]));
    let scalings = memory.table(scaled.scalings, panel_count);

    let (room, operands) = memory.split::<u8>(
        scratch,
        Scaled::row_scratch_bytes(layer.channels, taps.len()),
    );
    let (sums, inputs) = room.split_at_mut(panel_count * VECTOR_BYTES);
    sums.copy_from_slice(operands.get(layer.headers, sums.len()));
    // The taps ascend.
    let furthest = taps.last().map_or(0, |&offset| offset as usize);
    let window = operands.get::<u32>(layer.input.place, furthest / size_of::<f32>() + 1);
    let inputs: &mut [Input] = cast_slice_mut(inputs);
    let mut len = 0;
    for (tap, &offset) in (0..).zip(taps) {
        // Without a branch, which could not be predicted.
        let bits = window[offset as usize / size_of::<f32>()];
        inputs[len] = [tap, bits];
        len += usize::from(bits != 0);
    }
    let inputs = &inputs[..len];
    let sums = cast_slice_mut::<u8, [u8; VECTOR_BYTES]>(sums).as_mut_ptr();
    let compute = |groups: Range<usize>| {
        let panels = groups.start * WIDEST..panel_count.min(groups.end * WIDEST);
        // A long sum of floats drifts, so each block starts afresh.
        for inputs in inputs.chunks(PRODUCT_BLOCK) {
            simd::run(Row {
                inputs,
                weights: &weights[panels.start * panel_bytes..],
                panel_bytes,
                has_nibbles: scaled.has_nibbles,
                scalings: &scalings[panels.clone()],
                // SAFETY: there are sums for each panel, and no other part has these panels.
                sums: unsafe { slice::from_raw_parts_mut(sums.add(panels.start), panels.len()) },
            });
        }
    };
    // SAFETY: a part writes only the sums of its own panels.
    unsafe {
        threads::split(
            panel_count.div_ceil(WIDEST),
            product([panel_count, len]),
            compute,
        )
    };

    // With the sums as its biases and no taps, the general kernel is only the epilogue.
    let epilogue = Conv {
        headers: layer.panels,
        taps: Taps {
            len: 0,
            ..layer.taps
        },
        ..*layer
    };
    conv_f32(&epilogue, memory);
}

/// Adds the products of some inputs to the sums.
struct Row<'a> {
    /// Each tap lies within a panel.
    inputs: &'a [Input],
    /// `panel_bytes` for each of the sums.
    weights: &'a [u8],
    panel_bytes: usize,
    has_nibbles: bool,
    scalings: &'a [[[f32; LANES]; 2]],
    sums: &'a mut [[u8; VECTOR_BYTES]],
}

impl SimdTask for Row<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(mut self, simd: S) {
        if self.has_nibbles {
            self.add_widest_groups::<S, { LANES / 2 }>(simd);
        } else {
            self.add_widest_groups::<S, LANES>(simd);
        }
    }
}

impl Row<'_> {
    /// A sum waits for its last multiply-add, so as many panels take turns as fit the registers.
    #[cfg_attr(optimized, inline(always))]
    fn add_widest_groups<S: Simd, const TAP_BYTES: usize>(&mut self, simd: S) {
        if const { matches!(S::REGISTERS, Registers::Many) } {
            self.add_panels::<S, 4, TAP_BYTES>(simd);
        } else if const { matches!(S::REGISTERS, Registers::Few) } {
            self.add_panels::<S, 2, TAP_BYTES>(simd);
        } else {
            self.add_panels::<S, 1, TAP_BYTES>(simd);
        }
    }

    /// Takes `WIDTH` panels at a time, each with `TAP_BYTES` for a tap.
    #[cfg_attr(optimized, inline(always))]
    fn add_panels<S: Simd, const WIDTH: usize, const TAP_BYTES: usize>(&mut self, simd: S) {
        let count = self.sums.len();
        for first in (0..count).step_by(WIDTH) {
            let mut panels = [self.weights; WIDTH];
            let mut offsets = [simd.splat(0); WIDTH];
            unrolled!(index < WIDTH => {
                // The last panel is repeated to fill the group.
                let panel = (first + index).min(count - 1);
                panels[index] = &self.weights[panel * self.panel_bytes..][..self.panel_bytes];
                let [zero_points, _] = self.scalings[panel];
                offsets[index] = stored::offsets(simd, zero_points);
            });

            let mut sums = [simd.splat(0); WIDTH];
            for &[tap, bits] in self.inputs {
                let input = simd.splat(bits.cast_signed());
                unrolled!(index < WIDTH => {
                    // SAFETY: `scaled_row_f32` lists only taps of the layer, and a panel has
                    // `TAP_BYTES` for each of those.
                    let weights = unsafe { panels[index].as_ptr().cast::<[u8; TAP_BYTES]>().add(tap as usize).read() };
                    let centred = stored::centred(simd, weights, offsets[index]);
                    sums[index] = simd.multiply_add(sums[index], input, centred);
                });
            }

            for (panel, sum) in (first..count).zip(sums) {
                let [_, scales] = self.scalings[panel];
                let total = simd.multiply_add(
                    simd.vector(self.sums[panel]),
                    sum,
                    simd.vector(cast(scales)),
                );
                self.sums[panel] = simd.bytes(total);
            }
        }
    }
}
