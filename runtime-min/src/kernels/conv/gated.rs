//! A pointwise layer of floats whose input is first multiplied by a factor for each channel, as
//! after a squeeze and excitation. With many pixels it is cheaper to multiply the weights instead.

use bytemuck::{cast, pod_read_unaligned};

use super::{Conv, FloatEpilogue, conv_f32};
use crate::kernels::product;
use crate::memory::{Memory, Place, fault};
use crate::simd::{self, LANES, Simd, SimdTask, VECTOR_BYTES};

/// A layer whose `panels` are its scratch space.
#[derive(Clone, Copy, Debug)]
pub struct Gated {
    /// The whole layer.
    pub layer: Conv<FloatEpilogue>,
    /// A float for each tap.
    pub factors: Place,
    /// The offset among the constants of the panels as they are.
    pub weights: usize,
    /// Whether those are `f16`.
    pub has_halves: bool,
}

/// Runs a [`Gated`] layer.
pub fn gated_conv_f32(gated: &Gated, memory: &mut Memory<'_>) {
    let layer = &gated.layer;
    let Place::Arena(scratch) = layer.panels else {
        fault()
    };
    let vector_count = product([layer.channels.div_ceil(LANES), layer.taps.len]);
    let tap_bytes = VECTOR_BYTES >> u8::from(gated.has_halves);
    let weights = memory.table(gated.weights, product([vector_count, tap_bytes]));
    let (panels, operands) = memory.split(scratch, vector_count);
    simd::run(Scale {
        weights,
        tap_bytes,
        factors: operands.get(gated.factors, layer.taps.len),
        panels,
    });
    conv_f32(layer, memory);
}

struct Scale<'a> {
    weights: &'a [u8],
    tap_bytes: usize,
    factors: &'a [f32],
    panels: &'a mut [[f32; LANES]],
}

impl SimdTask for Scale<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let mut taps = self.weights.chunks_exact(self.tap_bytes);
        for panel in self.panels.chunks_mut(self.factors.len()) {
            for ((scaled, &factor), tap) in panel.iter_mut().zip(self.factors).zip(&mut taps) {
                let weights = match tap.try_into() {
                    Ok(floats) => simd.vector(floats),
                    Err(_) => simd.widen_f16(pod_read_unaligned(tap)),
                };
                let product = simd.multiply_add(simd.splat(0), weights, simd.splat_float(factor));
                *scaled = cast(simd.bytes(product));
            }
        }
    }
}
