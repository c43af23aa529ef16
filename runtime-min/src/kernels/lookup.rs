//! Replaces each byte by its entry in a table.

use crate::memory::{Memory, Place};
use crate::simd::{self, Simd, SimdTask, VECTOR_BYTES};

/// Any function from one byte to another. It may work in place.
#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    /// The arguments.
    pub input: Place,
    /// An arena offset.
    pub output: usize,
    /// The number of elements.
    pub len: usize,
    /// The offset among the constants of the 256 results.
    pub table: usize,
}

/// Runs a [`Lookup`].
pub fn lookup_8bit(layer: &Lookup, memory: &mut Memory<'_>) {
    simd::run((layer, memory));
}

impl SimdTask for (&Lookup, &mut Memory<'_>) {
    #[cfg_attr(optimized, inline(always))]
    fn run<S: Simd>(self, simd: S) {
        let (&layer, memory) = self;
        let table = memory.aligned_source::<[u8; 256]>(Place::Constant(layer.table), 1);
        let input = memory.source(layer.input, layer.len);
        let output = memory.target(layer.output, layer.len);
        let mut done = 0;
        // SAFETY: all three were just checked.
        unsafe {
            while layer.len - done >= VECTOR_BYTES
                && let Some(entries) = simd.look_up(simd.load(input.add(done)), &*table)
            {
                simd.store(output.add(done), entries, 0..VECTOR_BYTES, VECTOR_BYTES);
                done += VECTOR_BYTES;
            }
            for index in done..layer.len {
                let argument = usize::from(input.add(index).read());
                output.add(index).write((*table)[argument]);
            }
        }
    }
}
