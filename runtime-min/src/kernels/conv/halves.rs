//! Layers of floats whose weights are stored as `f16`.
//!
//! A tile can widen them as it loads them, but that takes the place of a multiply-add. So a layer
//! with many pixels and few weights widens them all first, onto the stack.

use super::checked::CheckedConv;
use super::product::{F16Weights, Product};
use super::stack::{Aligned, MAX_VECTORS, Vector};
use super::{Conv, FloatEpilogue, run_dense_floats, run_depthwise_floats};
use crate::memory::Memory;
use crate::simd::{self, LANES, Simd, SimdTask};

/// Widening first does not pay for fewer.
const MIN_PIXELS: usize = 48;

/// Runs a [`Conv`] over floats, with weights in `f16`.
pub fn conv_f16(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    run(CheckedConv::new(layer, memory), run_dense_floats);
}

/// Runs a depthwise [`Conv`] over floats, with weights in `f16`.
pub fn depthwise_f16(layer: &Conv<FloatEpilogue>, memory: &mut Memory<'_>) {
    run(CheckedConv::new(layer, memory), run_depthwise_floats);
}

type RunWide<P> = fn(CheckedConv<'_, P, FloatEpilogue>);

fn run<P: Product>(conv: CheckedConv<'_, F16Weights<P>, FloatEpilogue>, run_wide: RunWide<P>) {
    let vector_count = conv.panel_count() * conv.taps.len();
    if conv.layer.pixels.count() >= MIN_PIXELS && vector_count <= MAX_VECTORS {
        widen_and_run(conv, vector_count, run_wide);
    } else {
        simd::run(conv);
    }
}

/// A function of its own, so that other layers do without its stack.
#[inline(never)]
fn widen_and_run<P: Product>(
    conv: CheckedConv<'_, F16Weights<P>, FloatEpilogue>,
    vector_count: usize,
    run_wide: RunWide<P>,
) {
    let mut stack = [Vector::uninit(); MAX_VECTORS];
    let floats = &mut stack[..vector_count];
    simd::run(Widen {
        halves: conv.panels,
        floats,
    });
    let taps = conv.taps;
    // SAFETY: each vector of each panel has been widened.
    run_wide(unsafe { conv.with_panels(taps, floats) });
}

struct Widen<'a> {
    /// Half a readable vector for each of `floats`.
    halves: *const u8,
    floats: &'a mut [Vector],
}

impl SimdTask for Widen<'_> {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let halves = self.halves.cast::<[u16; LANES]>();
        for (index, floats) in self.floats.iter_mut().enumerate() {
            // SAFETY: `CheckedConv::new` checked all panels, which have that many vectors.
            let halves = unsafe { halves.add(index).read_unaligned() };
            floats.write(Aligned(simd.bytes(simd.widen_f16(halves))));
        }
    }
}
