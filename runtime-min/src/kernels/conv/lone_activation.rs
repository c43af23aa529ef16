//! An activation that follows no layer of floats, such as one after a quantized product.

use super::activation::{Activation, CheckedActivation};
use crate::kernels::product;
use crate::memory::{Memory, Place, require};
use crate::simd::{self, Simd, SimdTask};

/// A function of each float, other than [`Activation::Leaky`].
#[derive(Clone, Copy, Debug)]
pub struct LoneActivation {
    /// It may be the output.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
    /// What each goes through.
    pub function: Activation,
}

/// Runs a [`LoneActivation`].
pub fn activation_f32(layer: &LoneActivation, memory: &mut Memory<'_>) {
    require(!matches!(layer.function, Activation::Leaky { .. }));
    let bytes = product([layer.len, size_of::<f32>()]);
    if layer.input != Place::Arena(layer.output) {
        let (output, operands) = memory.split::<u8>(layer.output, bytes);
        output.copy_from_slice(operands.get(layer.input, bytes));
    }
    simd::run(InPlace {
        activation: layer.function.check(layer.len, memory),
        floats: memory.target(layer.output, bytes),
    });
}

struct InPlace {
    activation: CheckedActivation,
    floats: *mut u8,
}

impl SimdTask for InPlace {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: all floats are one pixel, which `activation_f32` checked.
        unsafe { self.activation.apply(simd, self.floats, &[0]) };
    }
}
